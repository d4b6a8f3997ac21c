//! The COSI resources that a node has, each in both of the encodings that Talos sends.

use std::net::IpAddr;

use ipnet::IpNet;
use prost::Message;
use serde_json::{Value, json};

use super::control_plane;
use super::wire::{self, cosi};
use crate::talos::{Component, Config, Os};
use crate::world::World;
use crate::yaml::Loose;

pub struct Kind {
    pub namespace: &'static str,
    pub name: &'static str,
    /// What `talosctl get` also knows it by. The first is its name in tables.
    aliases: &'static [&'static str],
    pub sensitive: bool,
    /// The minor of Talos that introduced it.
    pub since: u32,
    pub items: fn(&World, u32, &Os) -> Vec<Item>,
}

#[derive(PartialEq)]
pub struct Item {
    pub id: String,
    /// The least that its version is. The store counts changes on from there.
    pub version: u64,
    pub proto: Vec<u8>,
    pub yaml: Value,
}

const fn kind(
    namespace: &'static str,
    name: &'static str,
    aliases: &'static [&'static str],
    items: fn(&World, u32, &Os) -> Vec<Item>,
) -> Kind {
    Kind { namespace, name, aliases, sensitive: false, since: 0, items }
}

pub static KINDS: [Kind; 29] = [
    kind("meta", "ResourceDefinitions.meta.cosi.dev", &["ResourceDefinition", "rd"], definitions),
    Kind {
        sensitive: true,
        ..kind("config", "MachineConfigs.config.talos.dev", &["MachineConfig", "mc"], machine_configs)
    },
    kind("runtime", "MachineStatuses.runtime.talos.dev", &["MachineStatus"], machine_status),
    kind("runtime", "ExtensionStatuses.runtime.talos.dev", &["ExtensionStatus", "extensions"], extensions),
    kind("runtime", "PlatformMetadatas.talos.dev", &["PlatformMetadata"], platform_metadata),
    kind("runtime", "SecurityStates.talos.dev", &["SecurityState"], security_state),
    kind("hardware", "SystemInformations.hardware.talos.dev", &["SystemInformation"], system_information),
    kind("runtime", "Services.v1alpha1.talos.dev", &["Service", "svc"], services),
    kind("runtime", "Disks.block.talos.dev", &["Disk"], disks),
    kind("runtime", "SystemDisks.block.talos.dev", &["SystemDisk"], system_disk),
    kind("runtime", "VolumeStatuses.block.talos.dev", &["VolumeStatus"], volumes),
    kind("runtime", "Diagnostics.runtime.talos.dev", &["Diagnostic"], diagnostics),
    kind(
        "controlplane",
        "BootstrapManifestsConfigs.kubernetes.talos.dev",
        &["BootstrapManifestsConfig"],
        manifests_config,
    ),
    kind("network", "NodeAddresses.net.talos.dev", &["NodeAddress"], node_addresses),
    kind("network", "HostnameStatuses.net.talos.dev", &["HostnameStatus", "hostname"], hostname),
    kind("k8s", "Nodenames.kubernetes.talos.dev", &["Nodename"], nodename),
    kind("k8s", "NodeStatuses.kubernetes.talos.dev", &["NodeStatus"], node_status),
    Kind { sensitive: true, ..kind("k8s", "KubeletSpecs.kubernetes.talos.dev", &["KubeletSpec"], kubelet_spec) },
    Kind { sensitive: true, ..kind("k8s", "KubeletConfigs.kubernetes.talos.dev", &["KubeletConfig"], kubelet_config) },
    kind("k8s", "StaticPods.kubernetes.talos.dev", &["StaticPod"], control_plane::static_pod_specs),
    kind(
        "k8s",
        "StaticPodStatuses.kubernetes.talos.dev",
        &["StaticPodStatus", "podstatus"],
        control_plane::static_pods,
    ),
    kind("cluster", "Members.cluster.talos.dev", &["Member"], control_plane::members),
    kind("controlplane", "Manifests.kubernetes.talos.dev", &["Manifest"], control_plane::manifests),
    Kind {
        sensitive: true,
        ..kind("controlplane", "APIServerConfigs.kubernetes.talos.dev", &["APIServerConfig"], control_plane::api_server)
    },
    kind(
        "controlplane",
        "ControllerManagerConfigs.kubernetes.talos.dev",
        &["ControllerManagerConfig"],
        control_plane::controller_manager,
    ),
    kind("controlplane", "SchedulerConfigs.kubernetes.talos.dev", &["SchedulerConfig"], control_plane::scheduler),
    Kind { since: 14, ..kind("runtime", "BootIDs.runtime.talos.dev", &["BootID"], boot_id) },
    Kind {
        since: 14,
        ..kind("runtime", "ImageFactorySchematics.runtime.talos.dev", &["ImageFactorySchematic"], schematic)
    },
    kind("etcd", "EtcdMembers.etcd.talos.dev", &["EtcdMember"], etcd_member),
];

pub fn item(id: impl Into<String>, proto: impl Message, yaml: Value) -> Item {
    Item { id: id.into(), version: 1, proto: proto.encode_to_vec(), yaml }
}

/// A spec whose only field is text.
fn text_item(id: &str, key: &str, value: String) -> Item {
    item(id, cosi::Text { value: value.clone() }, json!({ key: value }))
}

fn definitions(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let definition = |kind: &Kind| {
        let names = kind.aliases.iter().copied().chain(kind.name.split('.').take(1));
        let aliases: Vec<_> = names.map(str::to_lowercase).collect();
        let yaml = json!({ "type": kind.name, "defaultNamespace": kind.namespace, "aliases": aliases });
        let definition = cosi::Definition {
            resource_type: kind.name.into(),
            display_type: kind.aliases[0].into(),
            default_namespace: kind.namespace.into(),
            all_aliases: aliases.clone(),
            aliases,
            sensitivity: kind.sensitive.into(),
        };
        item(kind.name.to_lowercase(), definition, yaml)
    };
    KINDS.iter().filter(|kind| kind.since <= os.version().minor).map(definition).collect()
}

fn machine_configs(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let saved = os.persisted.as_ref().filter(|_| os.version().minor >= 10);
    let configs = [("persistent", saved), ("v1alpha1", os.config.as_ref())].into_iter();
    let configs = configs.filter_map(|(id, config)| {
        let config = config?;
        let yaml = if os.version().minor >= 12 { config.text.as_str().into() } else { config.v1alpha1.clone() };
        Some(item(id, cosi::Text { value: config.text.clone() }, yaml))
    });
    configs.collect()
}

fn machine_status(world: &World, vm: u32, os: &Os) -> Vec<Item> {
    let unmet = world.unmet_conditions(vm);
    let listed = Vec::from_iter(unmet.iter().map(|(name, reason)| json!({ "name": name, "reason": reason })));
    let yaml = json!({ "stage": os.stage.name(), "status": { "ready": unmet.is_empty(), "unmetConditions": listed } });
    let status = wire::Readiness {
        ready: unmet.is_empty(),
        unmet_conditions: unmet
            .into_iter()
            .map(|(name, reason)| wire::Condition { name: name.into(), reason })
            .collect(),
    };
    vec![item("machine", wire::MachineStatus { stage: os.stage as i32, status: Some(status) }, yaml)]
}

fn extensions(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let official =
        os.image.extensions().iter().map(|name| (name.trim_start_matches("siderolabs/"), "1.0.0", "Sidero Labs", ""));
    let schematic =
        os.image.schematic.iter().map(|schematic| ("schematic", &*schematic.id, "Image Factory", &*schematic.yaml));
    let items = official.chain(schematic).enumerate().map(|(index, (name, version, author, extra_info))| {
        let yaml =
            json!({ "metadata": { "name": name, "version": version, "author": author, "extraInfo": extra_info } });
        let [name, version, author, extra_info] = [name, version, author, extra_info].map(String::from);
        let metadata = Some(cosi::ExtensionMetadata { name, version, author, extra_info });
        item(index.to_string(), cosi::Extension { metadata }, yaml)
    });
    items.collect()
}

fn security_state(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let secure_boot = os.is_verified;
    vec![item("securitystate", cosi::SecurityState { secure_boot }, json!({ "secureBoot": secure_boot }))]
}

fn system_information(world: &World, vm: u32, _: &Os) -> Vec<Item> {
    let uuid = world.pve.vms.get(&vm).and_then(|vm| vm.props("smbios1", "").get("uuid").map(str::to_owned));
    let uuid = uuid.unwrap_or_default();
    vec![item("systeminformation", cosi::SystemInformation { uuid: uuid.clone() }, json!({ "uuid": uuid }))]
}

fn platform_metadata(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let data = os.platform.clone().unwrap_or_default();
    let (platform, hostname) = (os.image.platform.name().to_owned(), data.network.hostname.unwrap_or_default());
    let yaml = json!({ "platform": platform, "hostname": hostname, "instanceId": data.instance_id });
    vec![item("platformmetadata", cosi::PlatformMetadata { platform, hostname, instance_id: data.instance_id }, yaml)]
}

fn services(world: &World, vm: u32, _: &Os) -> Vec<Item> {
    let running = world.services(vm).into_iter().filter(|service| service.state == "Running");
    let items = running.map(|service| {
        let (healthy, unknown) = (service.healthy == Some(true), service.healthy.is_none());
        let yaml = json!({ "running": true, "healthy": healthy, "unknown": unknown });
        item(service.id, cosi::Service { running: true, healthy, unknown }, yaml)
    });
    items.collect()
}

fn disks(world: &World, vm: u32, _: &Os) -> Vec<Item> {
    let given = world.reports(vm).find_map(|reports| reports.disks.clone());
    let specs = given.unwrap_or_else(|| world.disks(vm).iter().map(|disk| disk.spec()).collect());
    let mut items = Vec::from_iter(specs.into_iter().map(|spec| {
        let number = |key: &str| spec[key].as_u64().unwrap_or_default();
        let text = |key: &str| spec[key].text().unwrap_or_default();
        let texts = |key: &str| spec[key].items().iter().filter_map(Loose::text).collect();
        let proto = cosi::Disk {
            size: number("size"),
            io_size: number("io_size"),
            sector_size: number("sector_size"),
            readonly: spec["readonly"] == true,
            model: text("model"),
            serial: text("serial"),
            modalias: text("modalias"),
            wwid: text("wwid"),
            bus_path: text("bus_path"),
            sub_system: text("sub_system"),
            transport: text("transport"),
            rotational: spec["rotational"] == true,
            cdrom: spec["cdrom"] == true,
            dev_path: text("dev_path"),
            pretty_size: text("pretty_size"),
            secondary_disks: texts("secondary_disks"),
            uuid: text("uuid"),
            symlinks: texts("symlinks"),
        };
        item(text("dev_path").trim_start_matches("/dev/"), proto, spec.clone())
    }));
    items.sort_by(|a, b| a.id.cmp(&b.id));
    items
}

/// `EPHEMERAL` takes what the other partitions leave. The one for booting doubled in 1.11.
pub fn ephemeral_size(os: &Os) -> Option<u64> {
    let others: u64 = if os.version().minor >= 11 { 2204 << 20 } else { 1204 << 20 };
    (os.disk.is_some() && os.config.is_some()).then(|| os.disk_size.saturating_sub(others))
}

/// `EPHEMERAL`, and from 1.14 `ETCD`, which is a directory in that unless the config gives it a partition.
fn volumes(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let status = |id, size, location: &str| {
        let yaml = json!({ "phase": "ready", "size": size, "location": location });
        item(id, cosi::VolumeStatus { phase: 6, size, location: location.into() }, yaml)
    };
    let etcd =
        (os.version().minor >= 14).then(|| status("ETCD", 0, if os.has_etcd_partition() { "/dev/vda7" } else { "" }));
    ephemeral_size(os)
        .into_iter()
        .map(|size| status("EPHEMERAL", size, "/dev/vda6"))
        .chain(etcd.filter(|_| os.config.is_some()))
        .collect()
}

fn diagnostics(world: &World, vm: u32, _: &Os) -> Vec<Item> {
    let messages = world.reports(vm).flat_map(|reports| &reports.diagnostics).enumerate();
    messages.map(|(index, message)| text_item(&format!("lab-{index}"), "message", message.clone())).collect()
}

/// A node tells it from 1.13. To 1.14 every CNI but Flannel is `none`.
pub fn cni_name<'a>(os: &Os, config: &'a Config) -> &'a str {
    match os.version().minor {
        ..=12 => "",
        _ if config.manifests.contains_key("05-flannel") => "flannel",
        13 => config.v1alpha1["cluster"]["network"]["cni"]["name"].as_str().unwrap_or("none"),
        _ => "none",
    }
}

fn manifests_config(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let items = os.config.iter().filter(|config| config.control_plane).map(|config| {
        let name = cni_name(os, config);
        item("manifests", cosi::ManifestsConfig { cni_name: name.into() }, json!({ "cniName": name }))
    });
    items.collect()
}

fn system_disk(world: &World, vm: u32, os: &Os) -> Vec<Item> {
    let disks = world.disks(vm).into_iter().filter(|disk| os.disk.is_some() && disk.volume == os.disk);
    let items = disks.map(|disk| {
        let yaml = json!({ "diskID": disk.name, "devPath": disk.path() });
        item("system-disk", cosi::SystemDisk { dev_path: disk.path(), disk_id: disk.name }, yaml)
    });
    items.collect()
}

fn node_addresses(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let list = |id: &str, mut addresses: Vec<IpNet>| {
        addresses.sort_by_key(IpNet::addr);
        let prefixes = addresses.iter().map(|net| cosi::Prefix {
            ip: match net.addr() {
                IpAddr::V4(ip) => ip.octets().into(),
                IpAddr::V6(ip) => ip.octets().into(),
            },
            prefix_length: net.prefix_len().into(),
        });
        item(id, cosi::NodeAddress { addresses: prefixes.collect() }, json!({ "addresses": addresses }))
    };
    let lists = ["accumulative", "accumulative-no-k8s", "current", "current-no-k8s", "routed", "routed-no-k8s"];
    let default = os.own_addresses().min_by_key(IpNet::addr).map(|address| list("default", vec![address]));
    lists.into_iter().map(|id| list(id, os.addresses().collect())).chain(default).collect()
}

fn hostname(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let (hostname, domainname) = os.fqdn.split_once('.').unwrap_or((&os.fqdn, ""));
    let yaml = json!({ "hostname": hostname, "domainname": domainname });
    vec![item("hostname", cosi::Hostname { hostname: hostname.into(), domainname: domainname.into() }, yaml)]
}

fn nodename(_: &World, _: u32, os: &Os) -> Vec<Item> {
    os.config.iter().map(|_| text_item("nodename", "nodename", os.nodename())).collect()
}

fn node_status(world: &World, vm: u32, _: &Os) -> Vec<Item> {
    let items = world.kubernetes_node(vm).map(|node| {
        let status = cosi::NodeStatus {
            nodename: node.metadata.name.clone(),
            node_ready: node.is_ready(),
            unschedulable: node.spec.unschedulable,
            labels: node.metadata.labels.clone(),
            annotations: node.metadata.annotations.clone(),
        };
        let yaml = json!({
            "nodename": status.nodename,
            "nodeReady": status.node_ready,
            "unschedulable": status.unschedulable,
            "labels": node.metadata.labels,
            "annotations": node.metadata.annotations,
        });
        item(&node.metadata.name, status, yaml)
    });
    items.into_iter().collect()
}

fn kubelet_spec(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let launches = os.config.iter().filter_map(|config| config.launches.get(&Component::Kubelet));
    let items = launches.map(|launch| {
        let (image, args) = (launch.image.clone(), launch.extra_flags());
        let yaml = json!({ "image": image, "args": args });
        let version = os.processes.get(&Component::Kubelet).map_or(1, |kubelet| kubelet.wanted.number);
        Item { version, ..item("kubelet", cosi::KubeletSpec { image, args }, yaml) }
    });
    items.collect()
}

fn kubelet_config(_: &World, _: u32, os: &Os) -> Vec<Item> {
    let launches = os.config.iter().filter_map(|config| config.launches.get(&Component::Kubelet));
    launches.map(|launch| text_item("kubelet", "image", launch.image.clone())).collect()
}

fn boot_id(_: &World, _: u32, os: &Os) -> Vec<Item> {
    vec![text_item("boot-id", "bootID", os.boot_id.clone())]
}

fn schematic(_: &World, _: u32, os: &Os) -> Vec<Item> {
    os.image.schematic.iter().map(|own| text_item("image-factory-schematic", "schematicId", own.id.clone())).collect()
}

/// Talos keeps this resource only while etcd is healthy, so its absence does not show that a node never joined.
fn etcd_member(world: &World, vm: u32, os: &Os) -> Vec<Item> {
    let own = os.membership().filter(|_| world.etcd_is_healthy(vm));
    own.map(|own| text_item("local", "memberID", format!("{:016x}", own.member))).into_iter().collect()
}
