//! The referee: after every change it looks for a broken promise, and it keeps the records.

use std::collections::{BTreeMap, BTreeSet};

use crate::availability::Availability;
use crate::talos::{Api, Version};
use crate::world::{Cause, World};
use crate::{BootedConfig, Component, Event, Report, Request, TalosCall, Upload, Violation};

/// Everything that is counted or kept for tests to read.
#[derive(Default)]
pub struct Ledger {
    pub requests: Vec<Request>,
    pub talos_calls: Vec<TalosCall>,
    pub talos_connections: usize,
    pub uploads: Vec<Upload>,
    pub booted_configs: Vec<BootedConfig>,
    /// By `HOST/STORAGE`, or `STORAGE` if it is shared.
    pub downloads: BTreeMap<String, usize>,
    pub vms_created: usize,
    pub vms_deleted: usize,
    pub reboots: BTreeMap<String, usize>,
    pub history: Vec<Event>,
    pub availability: Availability,
    /// What the history last saw: etcd's members, the uids of cordoned Nodes, and each node's components.
    pub members: BTreeMap<u64, String>,
    pub cordoned: BTreeSet<String>,
    pub versions: BTreeMap<(String, Component), Version>,
    /// Versions that a test gave to a VM's components, for which no client is to blame.
    pub set_by_hand: BTreeSet<(u32, Component, Version)>,
    pub refused_applies: Vec<String>,
    pub undrained: Vec<String>,
    pub vip_lapses: Vec<String>,
    pub cut_off: BTreeSet<String>,
    pub max_workers_down: usize,
    workers_down: BTreeSet<u32>,
    max_control_planes_down: usize,
    violations: Vec<Violation>,
}

impl Ledger {
    pub fn violated(&mut self, violation: Violation) {
        if !self.violations.contains(&violation) {
            self.violations.push(violation);
        }
    }
}

impl World {
    /// Blames `cause` for whatever differs from the last audit.
    pub fn audit(&mut self, cause: Cause) {
        for etcd in 0..self.etcds.len() {
            self.take_attendance(etcd, cause);
            self.audit_quorum(etcd, cause);
        }
        self.audit_addresses();
        self.audit_skew();
        self.audit_trust();
        self.record_members();
        self.record_shifts();
        let is_down = |&vm: &u32| self.pve.vms.contains_key(&vm) && self.os(vm).is_none_or(|os| os.kubelet.is_none());
        self.ledger.workers_down = self.ledger.workers_down.iter().copied().filter(is_down).collect();
    }

    /// Notes that a client is taking a node down. Call it while the node still runs.
    pub fn count_disruption(&mut self, vm: u32) {
        let Some(os) = self.os(vm).filter(|os| os.services_up && matches!(os.api, Api::Secured(_))) else { return };
        let is_worker = !os.is_control_plane();
        if self.evictable_pods(vm).next().is_some() && self.pods_can_leave(vm) {
            self.ledger.undrained.push(self.node_name(vm));
        }
        if is_worker {
            self.ledger.workers_down.insert(vm);
            self.ledger.max_workers_down = self.ledger.max_workers_down.max(self.ledger.workers_down.len());
        }
    }

    fn audit_skew(&mut self) {
        let minor = |vm, component| {
            let version = self.os(vm)?.running(component)?.launch.version;
            (!self.ledger.set_by_hand.contains(&(vm, component, version))).then_some(version.minor)
        };
        let mut skewed = Vec::new();
        for (server, etcd) in self.nodes().filter_map(|(vm, _)| Some((vm, self.api_server(vm)?))) {
            let Some(limit) = minor(server, Component::ApiServer) else { continue };
            let ahead = self
                .nodes()
                .filter(|&(vm, os)| os.kubelet == Some(etcd) && minor(vm, Component::Kubelet) > Some(limit));
            skewed.extend(ahead.map(|(vm, _)| Violation::KubeletTooNew {
                node: self.node_name(vm),
                api_server: self.node_name(server),
            }));
        }
        skewed.into_iter().for_each(|violation| self.ledger.violated(violation));
    }

    fn audit_quorum(&mut self, index: usize, cause: Cause) {
        let etcd = &self.etcds[index];
        let newly_lost: Vec<u64> =
            etcd.members.iter().filter(|m| !m.lost && !self.pve.holds_etcd_data(m.id)).map(|m| m.id).collect();

        let etcd = &mut self.etcds[index];
        let voters = etcd.voters().count();
        let had_quorum = etcd.outage.is_none();
        etcd.outage = if etcd.has_quorum() { None } else { etcd.outage.or(Some(cause)) };

        // Two voters cannot reboot without an outage, so for them only a permanent loss counts, and only if the
        // client had a working etcd to remove the member from.
        let pair_broken = voters == 2
            && etcd.outage != Some(Cause::Hand)
            && etcd.voters().all(|member| !member.lost)
            && etcd.voters().any(|member| newly_lost.contains(&member.id));
        let majority_down = voters >= 3 && had_quorum && etcd.outage.is_some();
        if cause == Cause::Api && (pair_broken || majority_down) {
            let down = etcd.voters().filter(|member| !member.is_up()).map(|member| member.hostname.clone()).collect();
            self.ledger.violated(Violation::QuorumLost { voters, down });
        }

        for member in &mut etcd.members {
            member.lost |= newly_lost.contains(&member.id);
        }
        let down = etcd.voters().filter(|member| member.down == Some(Cause::Api)).count();
        self.ledger.max_control_planes_down = self.ledger.max_control_planes_down.max(down);
    }

    fn audit_addresses(&mut self) {
        let mut holders = BTreeMap::new();
        let mut clashes = Vec::new();
        for (vm, os) in self.nodes() {
            for address in os.addresses().map(|address| address.addr()) {
                let Some(other) = holders.insert(address, vm).filter(|&other| other != vm) else { continue };
                let latecomer = [other, vm].iter().filter_map(|vm| self.guests.get(vm)).max_by_key(|g| g.started);
                if latecomer.is_some_and(|guest| guest.started_by == Cause::Api) {
                    clashes.push(Violation::DuplicateAddress { address, vms: [other, vm] });
                }
            }
        }
        for clash in clashes {
            self.ledger.violated(clash);
        }
    }

    pub fn count_reboot(&mut self, vm: u32) {
        if let Some(vm) = self.pve.vms.get(&vm) {
            *self.ledger.reboots.entry(vm.name()).or_default() += 1;
        }
    }

    pub fn report(&self) -> Report {
        let surviving = self.etcds.iter().filter(|etcd| etcd.has_data());
        let mut etcd_members: Vec<_> = surviving.flat_map(|etcd| &etcd.members).map(|m| m.hostname.clone()).collect();
        etcd_members.sort();
        Report {
            proxmox_calls: self.ledger.requests.len(),
            downloads: self.ledger.downloads.values().sum(),
            vms_created: self.ledger.vms_created,
            vms_deleted: self.ledger.vms_deleted,
            reboots: self.ledger.reboots.clone(),
            max_control_planes_down: self.ledger.max_control_planes_down,
            undrained_reboots: self.ledger.undrained.clone(),
            vip_lapses: self.ledger.vip_lapses.clone(),
            cut_off: self.ledger.cut_off.clone(),
            etcd_members,
            files_with_secrets: self.pve.volumes.values().filter(|v| v.holds_secrets).map(|v| v.location()).collect(),
            violations: self.ledger.violations.clone(),
        }
    }
}
