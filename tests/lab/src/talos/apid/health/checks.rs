//! The checks of `talosctl health`, in Talos's order and under its names.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::super::{Role, machine, resources, route_to};
use super::Expected;
use crate::kubernetes::{Node, Pod, Registry};
use crate::talos::{Component, Etcd, Os, Stage};
use crate::world::{Quirk, World};

const MIB: u64 = 1 << 20;
const STATIC_PODS: [Component; 3] = [Component::ApiServer, Component::ControllerManager, Component::Scheduler];

pub enum Pass {
    Met,
    Skipped,
}

/// The error is what was found in place of health.
type Verdict = Result<Pass, String>;
type Check = fn(&Survey) -> Verdict;

pub const CHECKS: [(&str, Check); 16] = [
    ("etcd to be healthy", |survey| survey.service("etcd")),
    ("etcd members to be consistent across nodes", |survey| survey.etcd_agrees()),
    ("etcd members to be control plane nodes", |survey| survey.etcd_members()),
    ("apid to be ready", |survey| survey.reachable()),
    ("all nodes memory sizes", |survey| survey.memory()),
    ("all nodes disk sizes", |survey| survey.disks()),
    ("no diagnostics", |survey| survey.diagnostics()),
    ("kubelet to be healthy", |survey| survey.service("kubelet")),
    ("all nodes to finish boot sequence", |survey| survey.booted()),
    ("all k8s nodes to report", |survey| survey.registered(|_| true, |_| true)),
    ("all control plane static pods to be running", |survey| survey.static_pods()),
    ("all control plane components to be ready", |survey| survey.components()),
    ("all k8s nodes to report ready", |survey| survey.nodes_ready()),
    ("kube-proxy to report ready", |survey| survey.add_on("DaemonSet", "kube-proxy", "/status/desiredNumberScheduled")),
    ("coredns to report ready", |survey| survey.core_dns()),
    ("all k8s nodes to report schedulable", |survey| survey.schedulable()),
];

/// The cluster as one node sees it, with the rights of the client that asked.
pub struct Survey<'a> {
    pub world: &'a World,
    pub os: &'a Os,
    pub vm: u32,
    pub role: Option<Role>,
    pub expected: &'a [Expected],
    pub endpoint: Option<&'a str>,
}

fn unless(found: Option<String>) -> Verdict {
    found.map_or(Ok(Pass::Met), Err)
}

/// What Kubernetes holds, if it answers at this endpoint or else at the cluster's. A name is taken for a load balancer.
pub fn kubernetes<'a>(world: &'a World, os: &Os, endpoint: Option<&str>) -> Result<&'a Registry, String> {
    let config = machine::only_control_plane(os, "kubeconfig").map_err(|status| status.message().to_owned())?;
    let host = endpoint.map_or(&*config.cluster.endpoint_host, |endpoint| endpoint.trim_start_matches("https://"));
    let address = host.parse::<IpAddr>().or_else(|_| host.parse::<std::net::SocketAddr>().map(|both| both.ip())).ok();
    let is_there = |server: &Os| address.is_none_or(|wanted| server.addresses().any(|own| own.addr() == wanted));
    let servers = world.nodes().filter(|(_, server)| is_there(server)).filter_map(|(vm, _)| world.api_server(vm));
    match servers.map(|etcd| &world.etcds[etcd]).find(|etcd| etcd.serves(os)) {
        Some(etcd) if etcd.has_quorum() => Ok(&etcd.kubernetes),
        Some(_) => Err("etcdserver: request timed out".into()),
        None => Err(format!("dial tcp {host}: connect: connection refused")),
    }
}

impl Survey<'_> {
    /// Asks each of these nodes through apid, and fails at the first that does not answer or in which `look` finds fault.
    fn each(&self, which: fn(&Expected) -> bool, look: impl Fn(&Expected, u32, &Os) -> Option<String>) -> Verdict {
        unless(self.expected.iter().filter(|node| which(node)).find_map(|node| {
            let address = node.addresses[0];
            let found = match route_to(self.world, self.vm, &address.to_string()) {
                Ok(vm) if vm != self.vm && self.world.has_quirk(vm, Quirk::BlackHole) => {
                    Some("context deadline exceeded".into())
                }
                Ok(vm) => look(node, vm, self.world.os(vm)?),
                Err(status) => Some(format!("rpc error: code = {:?} desc = {}", status.code(), status.message())),
            };
            Some(format!("{address}: {}", found?))
        }))
    }

    fn reachable(&self) -> Verdict {
        self.each(|_| true, |_, _, _| None)
    }

    fn control_planes(&self, look: impl Fn(u32) -> Option<String>) -> Verdict {
        self.each(|node| node.is_control_plane, |_, vm, _| look(vm))
    }

    fn admin(&self) -> Result<(), String> {
        let refusal = || "rpc error: code = PermissionDenied desc = not authorized".into();
        (self.role == Some(Role::Admin)).then_some(()).ok_or_else(refusal)
    }

    fn service(&self, id: &str) -> Verdict {
        // From 1.14 these checks begin by reading from the config whether the service is wanted.
        if self.os.version().minor >= 14 {
            self.admin()?;
        }
        self.control_planes(|vm| match self.world.services(vm).into_iter().find(|service| service.id == id) {
            Some(service) if service.healthy == Some(true) => None,
            Some(service) if service.state == "Running" => Some(format!("service is not healthy: {id}")),
            Some(service) => {
                Some(format!("service {id:?} not in expected state \"Running\": current state [{}]", service.state))
            }
            None => Some(format!("no service {id:?}")),
        })
    }

    fn etcd(&self) -> Result<&Etcd, String> {
        let own = self.world.local_etcd(self.vm).filter(|(etcd, _)| etcd.has_quorum());
        own.map(|(etcd, _)| etcd).ok_or_else(|| "context deadline exceeded".into())
    }

    fn etcd_agrees(&self) -> Verdict {
        let own = self.etcd()?;
        self.control_planes(|vm| {
            let is_same = self.world.local_etcd(vm).is_some_and(|(etcd, _)| std::ptr::eq(etcd, own));
            (!is_same).then(|| "found unexpected etcd members".into())
        })
    }

    fn etcd_members(&self) -> Verdict {
        let listed = self.expected.iter().filter(|node| node.is_control_plane).flat_map(|node| &node.addresses);
        let listed = Vec::from_iter(listed.copied());
        let members = Vec::from_iter(self.etcd()?.members.iter().map(|member| member.address));
        let has_stranger = members.iter().any(|member| !listed.contains(member));
        unless(has_stranger.then(|| format!("etcd member ips {members:?} are not subset of control plane node ips")))
    }

    fn memory(&self) -> Verdict {
        self.each(
            |_| true,
            |node, vm, _| {
                let least = if node.is_control_plane { 1698 } else { 874 };
                let actual = machine::memory_kib(self.world, vm) / 1024;
                let why = "does not meet memory requirements";
                (actual < least).then(|| format!("{why}: expected at least {least} MiB, actual {actual} MiB"))
            },
        )
    }

    fn disks(&self) -> Verdict {
        self.each(
            |_| true,
            |_, _, os| {
                let size = resources::ephemeral_size(os).unwrap_or_default() / MIB;
                (size < 3932).then(|| format!("ephemeral partition is too small, actual {size} MiB"))
            },
        )
    }

    fn diagnostics(&self) -> Verdict {
        let first = |vm| self.world.reports(vm).flat_map(|reports| &reports.diagnostics).next().cloned();
        self.each(|_| true, |_, vm, _| first(vm)).map_err(|found| format!("active diagnostics: {found}"))
    }

    fn booted(&self) -> Verdict {
        self.reachable()?;
        let mut behind = BTreeMap::<_, Vec<_>>::new();
        for address in self.expected.iter().map(|node| node.addresses[0].to_string()) {
            let os = route_to(self.world, self.vm, &address).ok().and_then(|vm| self.world.os(vm));
            if let Some(os) = os.filter(|os| os.stage != Stage::Running) {
                behind.entry(os.stage.name()).or_default().push(address);
            }
        }
        let stages = Vec::from_iter(behind.iter().map(|(stage, nodes)| format!("{stage}: [{}]", nodes.join(" "))));
        unless((!stages.is_empty()).then(|| format!("nodes are not running: {}", stages.join(", "))))
    }

    fn kubernetes(&self) -> Result<&Registry, String> {
        self.admin()?;
        kubernetes(self.world, self.os, self.endpoint)
    }

    /// These Nodes and these expected nodes pair off by address.
    fn registered(&self, of_nodes: fn(&Node) -> bool, of_expected: fn(&Expected) -> bool) -> Verdict {
        let nodes = self.kubernetes()?.nodes.values().filter(|node| of_nodes(node));
        let mut left = Vec::from_iter(nodes.map(|node| node.internal_ip().unwrap_or_default()));
        for node in self.expected.iter().filter(|node| of_expected(node)) {
            let addresses = Vec::from_iter(node.addresses.iter().map(IpAddr::to_string));
            let index = left.iter().position(|own| addresses.iter().any(|address| address == own));
            left.remove(index.ok_or_else(|| format!("can't find expected node with IPs {addresses:?}"))?);
        }
        unless((!left.is_empty()).then(|| format!("unexpected nodes with IPs {left:?}")))
    }

    fn static_pods(&self) -> Verdict {
        self.control_planes(|vm| {
            let running = self.world.static_pods(vm);
            let missing = STATIC_PODS.into_iter().find(|wanted| running.iter().all(|(own, ..)| own != wanted));
            missing.map(|component| format!("missing static pods: [kube-system/{}]", component.name()))
        })
    }

    fn pods(&self, app: &str) -> Result<Vec<&Pod>, String> {
        let pods = self.kubernetes()?.pods.values().filter(|pod| pod.namespace == "kube-system");
        Ok(pods.filter(|pod| pod.labels.get("k8s-app").is_some_and(|own| own == app)).collect())
    }

    fn components(&self) -> Verdict {
        self.registered(Node::is_control_plane, |node| node.is_control_plane)?;
        let wanted = self.expected.iter().filter(|node| node.is_control_plane).count();
        for app in STATIC_PODS.map(Component::name) {
            let pods = self.pods(app)?;
            if pods.len() != wanted {
                return Err(format!("expected number of pods for {app} to be {wanted}, got {}", pods.len()));
            }
            let unready = pods.iter().find(|pod| !pod.ready);
            unless(unready.map(|pod| format!("some pods are not ready for {app}: [{}]", pod.name)))?;
        }
        Ok(Pass::Met)
    }

    /// Names only the first Node that is cordoned.
    fn schedulable(&self) -> Verdict {
        let cordoned = self.kubernetes()?.nodes.values().find(|node| node.spec.unschedulable);
        unless(cordoned.map(|node| format!("some nodes are not schedulable: [{}]", node.metadata.name)))
    }

    fn leaves_out_cni(&self) -> bool {
        self.os.config.as_ref().is_some_and(|config| resources::cni_name(self.os, config) == "none")
    }

    fn nodes_ready(&self) -> Verdict {
        if self.leaves_out_cni() {
            return Ok(Pass::Skipped);
        }
        let unready = self.kubernetes()?.nodes.values().filter(|node| !node.is_ready());
        let names = Vec::from_iter(unready.map(|node| node.metadata.name.as_str()));
        unless((!names.is_empty()).then(|| format!("some nodes are not ready: [{}]", names.join(" "))))
    }

    fn core_dns(&self) -> Verdict {
        if self.leaves_out_cni() { Ok(Pass::Skipped) } else { self.add_on("Deployment", "kube-dns", "/spec/replicas") }
    }

    /// The object with this label has as many ready pods as it says at `count`. Pods that have not started are left out.
    fn add_on(&self, kind: &str, app: &str, count: &str) -> Verdict {
        let found = self.kubernetes()?.objects.iter().find(|(key, object)| {
            key.resource.kind == kind
                && key.namespace == "kube-system"
                && object["metadata"]["labels"]["k8s-app"] == app
        });
        let Some((_, object)) = found else { return Ok(Pass::Skipped) };
        let wanted = object.pointer(count).and_then(|count| count.as_u64()).unwrap_or_default();
        let (pods, place) =
            (self.pods(app)?, format!("namespace \"kube-system\" and label selector \"k8s-app={app}\""));
        let (ready, unready): (Vec<&Pod>, Vec<_>) =
            pods.iter().filter(|pod| pod.is_running()).partition(|pod| pod.ready);
        unless(match unready.first() {
            _ if pods.is_empty() => Some(format!("no pods found for {place}")),
            _ if ready.is_empty() => Some(format!("no ready pods found for {place}")),
            Some(pod) => Some(format!("some pods are not ready: [{}]", pod.name)),
            None => {
                (ready.len() as u64 != wanted).then(|| format!("expected {wanted} ready pods, got {}", ready.len()))
            }
        })
    }
}
