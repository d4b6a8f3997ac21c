//! What happened to the nodes, in order, so that a test can tell whether one step came before another.

use std::collections::BTreeMap;

use crate::Component;
use crate::world::World;

/// One entry of a lab's history, whoever caused it. `node` is a hostname, or the VM's name before it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Event {
    /// The Node became unschedulable.
    Cordon { node: String },
    /// The Node became schedulable again.
    Uncordon { node: String },
    /// `pod` began to terminate.
    Eviction { node: String, pod: String },
    /// The node accepted a config, other than in a dry run.
    ConfigApplied { node: String },
    /// An installer wrote Talos `version`, such as `v1.13.4`, to the disk. It runs from the next boot.
    Upgrade { node: String, version: String },
    /// An installed Talos restarted inside its QEMU process.
    Reboot { node: String },
    /// The QEMU process ended.
    PowerOff { node: String },
    /// A QEMU process started.
    PowerOn { node: String },
    /// The VM moved to `host`.
    Migration { node: String, host: String },
    /// The node gave out an etcd snapshot.
    Snapshot { node: String },
    /// The node's etcd began to defragment.
    Defragmentation { node: String },
    /// `component` was started at a `version` other than its last.
    ComponentVersion { node: String, component: Component, version: String },
    /// The node became a member of etcd, at first as a learner.
    MemberAdded { node: String },
    /// The node's member left etcd or was removed.
    MemberRemoved { node: String },
}

impl Event {
    /// The node that it happened to.
    pub fn node(&self) -> &str {
        match self {
            Self::Cordon { node }
            | Self::Uncordon { node }
            | Self::Eviction { node, .. }
            | Self::ConfigApplied { node }
            | Self::Upgrade { node, .. }
            | Self::Reboot { node }
            | Self::PowerOff { node }
            | Self::PowerOn { node }
            | Self::Migration { node, .. }
            | Self::Snapshot { node }
            | Self::Defragmentation { node }
            | Self::ComponentVersion { node, .. }
            | Self::MemberAdded { node }
            | Self::MemberRemoved { node } => node,
        }
    }
}

impl World {
    /// What the records call the node in a VM.
    pub fn node_name(&self, vm: u32) -> String {
        self.pve.vms.get(&vm).map(|vm| vm.hostname.clone().unwrap_or_else(|| vm.name())).unwrap_or_default()
    }

    pub fn record(&mut self, vm: u32, event: impl FnOnce(String) -> Event) {
        let event = event(self.node_name(vm));
        self.ledger.history.push(event);
    }

    /// Records how etcd's members differ from the last look, since there are many ways in and out.
    pub fn record_members(&mut self) {
        let members = self.etcds.iter().flat_map(|etcd| &etcd.members);
        let now: BTreeMap<_, _> = members.map(|member| (member.id, member.hostname.clone())).collect();
        let before = &self.ledger.members;
        let removed = before.iter().filter(|(id, _)| !now.contains_key(id));
        let added = now.iter().filter(|(id, _)| !before.contains_key(id));
        self.ledger.history.extend(removed.map(|(_, node)| Event::MemberRemoved { node: node.clone() }));
        self.ledger.history.extend(added.map(|(_, node)| Event::MemberAdded { node: node.clone() }));
        self.ledger.members = now;
    }

    /// Records how cordons differ from the last look, which is all that can be had of a real API server.
    pub fn record_cordons(&mut self, etcd: usize) {
        let registry = &self.etcds[etcd].kubernetes;
        for node in registry.nodes.values() {
            let (uid, name) = (&node.metadata.uid, node.metadata.name.clone());
            if node.spec.unschedulable && self.ledger.cordoned.insert(uid.clone()) {
                self.ledger.history.push(Event::Cordon { node: name });
            } else if !node.spec.unschedulable && self.ledger.cordoned.remove(uid) {
                self.ledger.history.push(Event::Uncordon { node: name });
            }
        }
    }
}
