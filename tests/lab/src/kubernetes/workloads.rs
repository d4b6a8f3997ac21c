//! What happens to pods without any client: controllers make them, the scheduler binds them, and kubelets run and end
//! them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use serde_json::json;

use super::node::Effect;
use super::pod::{CORE_DNS, Controller, MIRROR, Phase, WORKLOAD};
use super::{Node, Pod, Registry, Taint, timestamp};
use crate::world::{Quirk, World, uuid};
use crate::yaml::Loose;
use crate::{Event, digest};

impl World {
    /// The pods that a budget keeps from being evicted.
    pub fn protected_pods(&self) -> BTreeSet<String> {
        self.quirks.iter().filter(|(quirk, _)| *quirk == Quirk::Unevictable).map(|(_, pod)| pod.clone()).collect()
    }

    /// The pods on a node that a drain should have moved.
    pub fn evictable_pods(&self, vm: u32) -> impl Iterator<Item = &Pod> {
        self.os(vm).into_iter().flat_map(|os| {
            let ours = self.etcds.iter().filter(|etcd| etcd.has_data() && etcd.serves(os));
            let node = os.nodename();
            ours.flat_map(|etcd| etcd.kubernetes.pods.values())
                .filter(move |pod| pod.is_on(&node) && pod.is_evictable())
        })
    }

    /// Whether they have somewhere to go.
    pub fn pods_can_leave(&self, vm: u32) -> bool {
        let Some(os) = self.os(vm) else { return false };
        let (name, mut ours) = (os.nodename(), self.etcds.iter().filter(|etcd| etcd.has_data() && etcd.serves(os)));
        ours.any(|etcd| etcd.kubernetes.has_room_beside(&name))
    }

    /// One round for the pods of one cluster. `kubelets` has the VM of every Node whose kubelet is at work.
    pub(super) fn run_pods(&mut self, etcd: usize, kubelets: &BTreeMap<String, u32>, now: Instant) {
        let (grace, protected) = (2 * self.beat(), self.protected_pods());
        let mirrors: Vec<_> = kubelets.iter().flat_map(|(node, &vm)| self.mirror_pods(vm, node)).collect();
        let is_draining = |vm: u32| self.os(vm).is_some_and(|os| os.drains);
        let draining = Vec::from_iter(kubelets.iter().filter(|&(_, &vm)| is_draining(vm)).map(|(node, _)| node));
        let registry = &mut self.etcds[etcd].kubernetes;

        registry.pods.retain(|_, pod| {
            let Some(name) = &pod.node else { return pod.deleted.is_none() };
            let Some(node) = registry.nodes.get(name) else { return false };
            let is_tended = kubelets.contains_key(name);
            if pod.deleted.is_some() {
                let due = registry.terminating.entry(pod.uid.clone()).or_insert_with(|| {
                    self.ledger.history.push(Event::Eviction { node: name.clone(), pod: pod.name.clone() });
                    now + grace
                });
                // Only the kubelet ends a pod, so on a node that is down it terminates for ever.
                return !is_tended || now < *due;
            }
            if is_tended && !pod.has_finished() && !pod.is_mirror() {
                (pod.phase, pod.ready) = (Phase::Running, true);
            }
            pod.ready &= is_tended || node.is_ready();
            let is_drained = draining.contains(&name) && node.spec.unschedulable;
            if is_drained && pod.is_evictable() && pod.controller.is_some() && !protected.contains(&pod.name) {
                pod.deleted = timestamp();
            }
            true
        });

        for wanted in mirrors {
            match registry.pods.get_mut(&wanted.key()) {
                Some(pod) if pod.annotations == wanted.annotations => {
                    (pod.phase, pod.ready, pod.host_ip) = (Phase::Running, wanted.ready, wanted.host_ip);
                }
                _ => drop(registry.pods.insert(wanted.key(), Pod { ready: false, ..wanted })),
            }
        }
        registry.run_daemon_sets();
        registry.count_daemons();
        registry.run_core_dns();
        registry.run_workloads();
        registry.schedule();
    }

    fn mirror_pods(&self, vm: u32, node: &str) -> Vec<Pod> {
        let Some(own) = self.kubernetes_node(vm) else { return Vec::new() };
        let pods = self.static_pods(vm).into_iter().map(|(component, running, ready)| {
            let (name, image) = (component.name(), &running.launch.image);
            let owner = Controller { kind: "Node".into(), name: node.into(), uid: own.metadata.uid.clone() };
            let labels = [("tier", "control-plane"), ("k8s-app", name), ("component", name)];
            let mut annotations = running.annotations(component);
            annotations.insert(MIRROR.into(), digest::sha1(format!("{image} {annotations:?}")));
            Pod {
                node: Some(node.into()),
                host_ip: own.internal_ip().map(String::from),
                container: name.into(),
                labels: labels.map(|(key, value)| (key.into(), value.into())).into(),
                annotations,
                ready,
                ..Pod::new("kube-system", &format!("{name}-{node}"), owner, image)
            }
        });
        pods.collect()
    }
}

impl Registry {
    /// Whether another Node would take this one's pods, at the latest when that is back from a reboot.
    pub fn has_room_beside(&self, name: &str) -> bool {
        let repels =
            |taint: &Taint| taint.effect != Effect::PreferNoSchedule && !taint.key.starts_with("node.kubernetes.io/");
        self.nodes.iter().any(|(other, node)| other != name && !node.spec.taints.iter().any(repels))
    }

    /// Keeps a pod of each DaemonSet on every Node, cordoned or not, with the DaemonSet's image.
    fn run_daemon_sets(&mut self) {
        for (key, set) in self.objects.iter().filter(|(key, _)| key.resource.kind == "DaemonSet") {
            let template = &set["spec"]["template"];
            let Some(image) = template["spec"]["containers"][0]["image"].as_str() else { continue };
            for node in self.nodes.keys() {
                let name = format!("{}-{node}", key.name);
                if self.pods.get(&(key.namespace.clone(), name.clone())).is_none_or(|pod| pod.image != image) {
                    let uid = set["metadata"]["uid"].text().unwrap_or_default();
                    let owner = Controller { kind: "DaemonSet".into(), name: key.name.clone(), uid };
                    let labels = template["metadata"]["labels"].text_map();
                    let pod = Pod { node: Some(node.clone()), labels, ..Pod::new(&key.namespace, &name, owner, image) };
                    self.pods.insert(pod.key(), pod);
                }
            }
        }
    }

    fn count_daemons(&mut self) {
        let sets = self.objects.iter().filter(|(key, _)| key.resource.kind == "DaemonSet");
        let nodes = self.nodes.len();
        let status = json!({ "desiredNumberScheduled": nodes, "currentNumberScheduled": nodes });
        let stale = sets.filter(|(_, set)| set["status"]["desiredNumberScheduled"] != nodes);
        for (key, mut set) in Vec::from_iter(stale.map(|(key, set)| (key.clone(), set.clone()))) {
            set["status"] = status.clone();
            self.put(key, set);
        }
    }

    /// CoreDNS is the one Deployment with pods. They go to control planes for choice, and leave a Node as soon as it is
    /// cordoned or not Ready, so that a drain meets only the pods that a test has asked for.
    pub(super) fn run_core_dns(&mut self) {
        let mut old = BTreeMap::from_iter(self.pods.extract_if(.., |_, pod| pod.is_core_dns()));
        let found = self.objects.iter().find(|(key, _)| key.resource.kind == "Deployment" && key.name == CORE_DNS);
        let Some((key, deployment)) = found else { return };
        let template = &deployment["spec"]["template"];
        let Some(image) = template["spec"]["containers"][0]["image"].as_str() else { return };
        let is_open = |node: &&Node| node.is_ready() && !node.spec.unschedulable;
        let best = self.nodes.values().filter(is_open).min_by_key(|node| !node.is_control_plane());
        let can_stay = |pod: &Pod| match &pod.node {
            Some(node) => self.nodes.get(node).filter(is_open).is_some(),
            None => best.is_none(),
        };
        for replica in 0..deployment["spec"]["replicas"].as_u64().unwrap_or(1) {
            let name = format!("{CORE_DNS}-{replica}");
            let kept = old.remove(&(key.namespace.clone(), name.clone()));
            let pod = kept.filter(|pod| pod.image == image && can_stay(pod)).unwrap_or_else(|| {
                let uid = deployment["metadata"]["uid"].text().unwrap_or_default();
                let owner = Controller { kind: "ReplicaSet".into(), name: CORE_DNS.into(), uid };
                let (node, labels) = (best.map(|node| node.metadata.name.clone()), &template["metadata"]["labels"]);
                Pod { node, labels: labels.text_map(), ..Pod::new(&key.namespace, &name, owner, image) }
            });
            self.pods.insert(pod.key(), pod);
        }
    }

    /// A workload's pod comes back under its old name, as a StatefulSet's does: only the uid tells the two apart.
    fn run_workloads(&mut self) {
        for (name, first_node) in &mut self.workloads {
            let pod = self.pods.entry(("default".into(), name.clone())).or_insert_with(|| {
                let owner = Controller { kind: "StatefulSet".into(), name: name.clone(), uid: uuid() };
                let labels = [(WORKLOAD.into(), name.clone())].into();
                Pod {
                    node: first_node.clone(),
                    labels,
                    ..Pod::new("default", name, owner, "registry.k8s.io/pause:3.10")
                }
            });
            first_node.take_if(|node| pod.phase == Phase::Running || !self.nodes.contains_key(node));
        }
    }

    /// Binds each waiting pod to the emptiest Node that is Ready, schedulable and free of taints that repel.
    fn schedule(&mut self) {
        let waiting = self.pods.values().filter(|pod| pod.node.is_none() && pod.deleted.is_none());
        for key in Vec::from_iter(waiting.map(Pod::key)) {
            let open = self.nodes.iter().filter(|(_, node)| {
                let repels = node.spec.taints.iter().any(|taint| taint.effect != Effect::PreferNoSchedule);
                node.is_ready() && !node.spec.unschedulable && !repels
            });
            let load = |node: &&String| self.pods.values().filter(|pod| pod.is_on(node) && pod.is_evictable()).count();
            let node = open.map(|(name, _)| name).min_by_key(load).cloned();
            self.pods.entry(key).and_modify(|pod| pod.node = node);
        }
    }
}
