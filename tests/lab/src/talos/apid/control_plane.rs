//! The COSI resources that show the Kubernetes control plane: its settings, its pods and its manifests.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::resources::{Item, item};
use super::wire::cosi::value::Kind;
use super::wire::cosi::{self};
use crate::kubernetes::pod_status;
use crate::talos::{Component, Os};
use crate::world::World;
use crate::yaml::Loose;

pub fn api_server(_: &World, _: u32, os: &Os) -> Vec<Item> {
    settings(os, Component::ApiServer)
}

pub fn controller_manager(_: &World, _: u32, os: &Os) -> Vec<Item> {
    settings(os, Component::ControllerManager)
}

pub fn scheduler(_: &World, _: u32, os: &Os) -> Vec<Item> {
    settings(os, Component::Scheduler)
}

/// The resource's version is what the pod carries as `talos.dev/config-version` once it has caught up. A component
/// that is turned off has one too.
fn settings(os: &Os, component: Component) -> Vec<Item> {
    let wanted = os.processes.get(&component).map(|process| &process.wanted);
    let version = wanted.map(|wanted| wanted.number).or(os.disabled.get(&component).copied());
    let Some(version) = version else { return Vec::new() };
    let (enabled, image) = (wanted.is_some(), wanted.map(|wanted| wanted.launch.image.clone()).unwrap_or_default());
    let named = |id: String| match component {
        Component::ApiServer => item(id, cosi::Text { value: image.clone() }, json!({ "image": image })),
        _ => item(id, cosi::Enabled { enabled, image: image.clone() }, json!({ "enabled": enabled, "image": image })),
    };
    let rendered = (os.version().minor >= 14).then(|| format!("final-{}", component.name()));
    let ids = rendered.into_iter().chain([component.name().into()]);
    ids.map(|id| Item { version, ..named(id) }).collect()
}

/// What the kubelet is told to run, which is nothing until etcd has been healthy.
pub fn static_pod_specs(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let pods = os.processes.iter().filter(|&(&component, _)| component != Component::Kubelet);
    let items = pods.filter(|_| os.api_server_at.is_some()).map(|(&component, process)| {
        let (name, launch) = (component.name(), &process.wanted.launch);
        let command = [vec![format!("/usr/local/bin/{name}")], launch.extra_flags()].concat();
        let pod = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": { "name": name, "namespace": "kube-system", "annotations": process.wanted.annotations(component) },
            "spec": { "containers": [{ "name": name, "image": launch.image, "command": command }] },
        });
        item(name, wrapped(&pod), pod)
    });
    items.collect()
}

pub fn static_pods(world: &World, vm: u32, os: &Os) -> Vec<Item> {
    let items = world.static_pods(vm).into_iter().map(|(component, running, ready)| {
        let status = pod_status(component.name(), &running.launch.image, ready);
        item(format!("kube-system/{}-{}", component.name(), os.nodename()), wrapped(&status), status)
    });
    items.collect()
}

pub fn manifests(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let items =
        os.config.iter().flat_map(|config| &config.manifests).map(|(id, objects)| {
            item(id, cosi::Manifest { items: objects.iter().map(wrapped).collect() }, json!(objects))
        });
    items.collect()
}

fn wrapped(object: &Value) -> cosi::Wrapped {
    cosi::Wrapped { object: Some(structure(object)) }
}

fn structure(object: &Value) -> cosi::Struct {
    cosi::Struct { fields: object.entries().map(|(key, member)| (key.clone(), value(member))).collect() }
}

/// A Struct has no integers: a client must turn `53.0` back into `53` before Kubernetes takes it.
fn value(json: &Value) -> cosi::Value {
    let kind = match json {
        Value::Null => Kind::Null(0),
        Value::Bool(flag) => Kind::Flag(*flag),
        Value::Number(number) => Kind::Number(number.as_f64().unwrap_or_default()),
        Value::String(text) => Kind::Text(text.clone()),
        Value::Array(items) => Kind::List(cosi::List { values: items.iter().map(value).collect() }),
        Value::Object(_) => Kind::Object(structure(json)),
    };
    cosi::Value { kind: Some(kind) }
}

/// The running nodes of its cluster that have the discovery service on, if it has too.
pub fn discovered<'a>(world: &'a World, own: &'a Os) -> impl Iterator<Item = &'a Os> {
    let announced = |os: &'a Os| os.config.as_ref()?.cluster.discovery_id.as_ref();
    let cluster = announced(own);
    world.nodes().map(|(_, os)| os).filter(move |os| cluster.is_some() && announced(os) == cluster)
}

pub fn members(world: &World, _: u32, own: &Os) -> Vec<Item> {
    let member = |os: &Os| {
        let addresses: Vec<_> = os.own_addresses().map(|address| address.addr()).collect();
        let ips = addresses.iter().map(|address| match address {
            IpAddr::V4(ip) => cosi::Ip { ip: ip.octets().into() },
            IpAddr::V6(ip) => cosi::Ip { ip: ip.octets().into() },
        });
        let (machine_type, name) = if os.is_control_plane() { (2, "controlplane") } else { (3, "worker") };
        let proto = cosi::Member { addresses: ips.collect(), hostname: os.hostname().into(), machine_type };
        item(os.nodename(), proto, json!({ "addresses": addresses, "hostname": os.hostname(), "machineType": name }))
    };
    discovered(world, own).map(member).collect()
}
