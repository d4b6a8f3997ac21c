//! What happens to Nodes without any client: kubelets register and report, Talos labels, and the controller taints.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Instant;

use super::node::{Address, Condition, Effect, Info, Metadata, Node, Spec, Status, Taint};
use super::timestamp;
use crate::talos::{Api, Component, Config, Os};
use crate::world::{World, uuid};

const CORDONED: &str = "talos.dev/cordoned";
const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";

impl World {
    /// One round for every Node of one cluster. Returns the names of those that changed.
    pub fn run_kubelets(&mut self, index: usize, now: Instant) -> Vec<String> {
        self.record_cordons(index);
        if !self.kubernetes_answers(index) {
            return Vec::new();
        }
        let (grace, shut_out) = (4 * self.beat(), self.shut_out(index));
        let is_lost = Vec::from_iter(self.etcds.iter().map(|etcd| !etcd.has_data()));
        let mut kubelets = BTreeMap::new();
        let etcd = &mut self.etcds[index];
        let registry = &mut etcd.kubernetes;
        let mut nodes = registry.nodes.clone();

        for (vm, os) in self.guests.iter_mut().filter_map(|(&vm, guest)| Some((vm, guest.os_mut()?))) {
            let Some(config) = os.config.clone().filter(|config| config.cluster.token == etcd.founder.cluster.token)
            else {
                continue;
            };
            // A kubelet that has outlived its etcd carries on with the one that was restored in its place.
            let home = os.membership().map(|own| own.etcd).or(os.kubelet.filter(|&old| !is_lost[old])).unwrap_or(index);
            if home != index || !can_run(os, &config) || shut_out.contains(&vm) {
                continue;
            }
            registry.has_cni |= config.control_plane && config.cluster.installs_cni;
            if os.manifests_of.replace(config.clone()).is_none_or(|old| !Arc::ptr_eq(&old, &config)) {
                registry.create_manifests(config.manifests.values().flatten(), os.version());
            }
            // A kubelet registers once. If its Node is deleted, it stays so until the kubelet restarts.
            if os.kubelet.replace(index).is_none() {
                nodes.entry(os.nodename()).or_insert_with(|| new_node(os, &config));
            }
            let Some(node) = nodes.get_mut(&os.nodename()) else { continue };
            let smbios = self.pve.vms.get(&vm).map(|vm| vm.props("smbios1", ""));
            let machine = smbios.as_ref().and_then(|smbios| smbios.get("uuid"));
            node.status = status(os, &config, registry.has_cni, machine.unwrap_or_default());
            registry.heartbeats.insert(os.nodename(), now);
            apply_config(node, &config);
            apply_cordon(node, os.drains);
            kubelets.insert(os.nodename(), vm);
        }

        for (name, node) in &mut nodes {
            // Until the grace period is over, a Node that is down still reads as Ready.
            if registry.heartbeats.get(name).is_none_or(|&last| now > last + grace) {
                node.status.conditions =
                    vec![ready("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")];
            }
            for (key, wanted) in [(NOT_READY, !node.is_ready()), (UNSCHEDULABLE, node.spec.unschedulable)] {
                node.spec.taints.retain(|taint| wanted || taint.key != key);
                if wanted && node.spec.taints.iter().all(|taint| taint.key != key) {
                    node.spec.taints.push(Taint { key: key.into(), value: String::new(), effect: Effect::NoSchedule });
                }
            }
        }

        nodes.retain(|name, node| registry.nodes.get(name) != Some(node));
        let changed = nodes.into_values().map(|node| registry.store(node).metadata.name).collect();
        self.record_cordons(index);
        self.run_pods(index, &kubelets, now);
        changed
    }
}

/// Talos lifts only a cordon that it set itself, which it knows by its annotation.
fn apply_cordon(node: &mut Node, wanted: bool) {
    let annotations = &mut node.metadata.annotations;
    if wanted && !node.spec.unschedulable {
        node.spec.unschedulable = true;
        annotations.insert(CORDONED.into(), "true".into());
    } else if !wanted && node.spec.unschedulable && annotations.remove(CORDONED).is_some() {
        node.spec.unschedulable = false;
    }
}

/// A kubelet exits when its flags ask for a label that it may not set.
fn can_run(os: &Os, config: &Config) -> bool {
    os.services_up
        && os.kubelet_is_up()
        && matches!(os.api, Api::Secured(_))
        && config.kubelet.registers
        && os.advertised(&config.kubelet.subnets).is_some()
        && !config.kubelet.initial_labels.keys().any(|label| is_restricted(label))
}

/// Whether NodeRestriction keeps a node from setting this label on itself.
fn is_restricted(label: &str) -> bool {
    let domain = label.split_once('/').map_or("", |(domain, _)| domain);
    let within = |parent: &str| domain.strip_suffix(parent).is_some_and(|rest| rest.is_empty() || rest.ends_with('.'));
    let well_known = ["kubernetes.io/hostname", "kubernetes.io/arch", "kubernetes.io/os"].contains(&label)
        || ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"].contains(&label);
    (within("kubernetes.io") || within("k8s.io"))
        && !within("node.kubernetes.io")
        && !within("kubelet.kubernetes.io")
        && !well_known
}

fn new_node(os: &Os, config: &Config) -> Node {
    let name = os.nodename();
    let own = [("hostname", name.as_str()), ("arch", "amd64"), ("os", "linux")];
    let mut labels = config.kubelet.initial_labels.clone();
    labels.extend(own.map(|(key, value)| (format!("kubernetes.io/{key}"), value.into())));
    Node {
        metadata: Metadata { name, uid: uuid(), creation_timestamp: timestamp(), labels, ..Metadata::default() },
        spec: Spec { taints: config.kubelet.initial_taints.clone(), unschedulable: false },
        status: Status::default(),
    }
}

fn ready(status: &str, reason: &str, message: &str) -> Condition {
    Condition { r#type: "Ready".into(), status: status.into(), reason: reason.into(), message: message.into() }
}

fn status(os: &Os, config: &Config, has_cni: bool, machine: &str) -> Status {
    let ip = os.advertised(&config.kubelet.subnets).map(|ip| ("InternalIP", ip.to_string()));
    let addresses = ip.into_iter().chain([("Hostname", os.nodename())]);
    Status {
        conditions: vec![match has_cni {
            true => ready("True", "KubeletReady", "kubelet is posting ready status"),
            false => {
                ready("False", "KubeletNotReady", "container runtime network not ready: cni plugin not initialized")
            }
        }],
        addresses: addresses.map(|(kind, address)| Address { r#type: kind.into(), address }).collect(),
        node_info: Info {
            kubelet_version: os
                .running(Component::Kubelet)
                .map(|own| own.launch.version.to_string())
                .unwrap_or_default(),
            os_image: format!("Talos ({})", os.version()),
            boot_id: os.boot_id.clone(),
            system_uuid: machine.into(),
        },
    }
}

/// Talos writes labels, annotations and taints in one update. A worker makes it as its kubelet, so one restricted
/// label or any change of taints has all of it refused.
fn apply_config(node: &mut Node, config: &Config) {
    let mut metadata = node.metadata.clone();
    let before: BTreeMap<_, _> = node.spec.taints.iter().map(|taint| (taint.key.clone(), taint.spec())).collect();
    let mut taints = before.clone();
    let wanted_taints = config.kubelet.taints.iter().map(|taint| (taint.key.clone(), taint.spec())).collect();

    let mut annotations = metadata.annotations.clone();
    for (kind, live, wanted) in [
        ("labels", &mut metadata.labels, &config.kubelet.labels),
        ("annotations", &mut annotations, &config.kubelet.annotations),
        ("taints", &mut taints, &wanted_taints),
    ] {
        let key = format!("talos.dev/owned-{kind}");
        let owned = metadata.annotations.get(&key).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default();
        let owned = reconcile(live, wanted, owned);
        metadata.annotations.remove(&key);
        metadata.annotations.extend((!owned.is_empty()).then(|| (key, serde_json::json!(owned).to_string())));
    }
    let is_ownership = |key: &String| key.starts_with("talos.dev/owned-");
    metadata.annotations.retain(|key, _| is_ownership(key));
    metadata.annotations.extend(annotations.into_iter().filter(|(key, _)| !is_ownership(key)));

    let (old, new) = (&node.metadata.labels, &metadata.labels);
    let forbidden =
        taints != before || old.keys().chain(new.keys()).any(|l| old.get(l) != new.get(l) && is_restricted(l));
    if config.control_plane || !forbidden {
        node.metadata = metadata;
        if taints != before {
            node.spec.taints = taints.iter().filter_map(|(key, spec)| Taint::new(key, spec)).collect();
        }
    }
}

/// Talos changes and removes only the keys that it owns, and takes over one that already has the value it wants.
fn reconcile(
    live: &mut BTreeMap<String, String>,
    wanted: &BTreeMap<String, String>,
    owned: BTreeSet<String>,
) -> BTreeSet<String> {
    live.retain(|key, _| !owned.contains(key));
    let taken = wanted.iter().filter(|&(key, value)| live.entry(key.clone()).or_insert_with(|| value.clone()) == value);
    taken.map(|(key, _)| key.clone()).collect()
}
