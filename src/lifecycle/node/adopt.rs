//! Making a running node one of a cluster's, without taking it down.

use super::boot::remove_seed;
use super::candidate::Candidate;
use super::update::{Mode, Update};
use crate::lifecycle::cluster::etcd;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::{Mandate, diff};
use crate::lifecycle::operation::{Group, Operation};
use crate::lifecycle::spec::{Bootstrap, Limits, Marker, Memo, NodeSpec, VmRef, VmSpec};
use crate::lifecycle::{Error, Severity};
use crate::talos::api;
use crate::talos::config::Role;

impl Candidate {
    /// Marks its VM, and makes the changes that need no restart. The next refresh finds the others.
    pub async fn adopt(
        &self,
        dc: &Datacenter,
        op: &Operation,
        (has, node): (&VmSpec, &NodeSpec),
        vm: &VmRef,
    ) -> Result<(), Error> {
        let (cluster, mut refusals) = (&node.cluster, self.judge(node, has));
        refusals.retain(|finding| finding.severity == Severity::Error);
        if !refusals.is_empty() {
            return Err(Error::Refused(refusals));
        }
        let is_member = self.found.notes.marker.as_ref().is_some_and(|marker| marker.cluster.is_some());
        if !is_member {
            self.enrol(dc, op, node, vm).await?;
        }
        let (Some(_), Some(address)) = (&self.answer, self.address) else { return Ok(()) };
        let id = cluster.id();
        let (owned, has_api) =
            dc.index.cached(|listing| (listing.owned.get(&vm.id).cloned(), listing.is_bootstrapped(&id))).await?;
        // A later state may come to have the revision that this was for.
        if let Some(owned) = &owned {
            dc.index.record(owned, |marker| drop(marker.reinstall.take_if(|reinstall| reinstall.is_done))).await?;
        }
        // Talos remembers what a seed has told it.

        if let Some(owned) = owned.filter(|owned| owned.marker.seed.is_some() && owned.marker.step.is_none()) {
            remove_seed(dc, op, cluster, owned, address, &node.boot_advice()).await?;
        }
        let mut known = NodeSpec { vm: has.clone(), ..node.clone() };
        if has_api {
            (known.labels, known.taints) = Default::default();
        }
        let wanted = &NodeSpec { vm: diff::without_restart(has, node, &Limits::default(), false), ..node.clone() };
        let update =
            Update { known: &known, wanted, vm, address: Some(address), memo: &Memo::default(), mode: Mode::Adoption };
        Box::pin(update.carry_out(dc, op, Mandate::default())).await
    }

    async fn enrol(&self, dc: &Datacenter, op: &Operation, node: &NodeSpec, vm: &VmRef) -> Result<(), Error> {
        let (cluster, id, found) = (&node.cluster, node.cluster.id(), &self.found);
        let _turn = dc.turns.take(op, Group::Cluster(id.clone())).await;
        op.step(format!("marking {} as a node of {}", found.vm, cluster.name()));
        let mut listing = dc.index.cached(Clone::clone).await?;
        if let Some(twin) = listing.of(&id).find(|each| each.marker.hostname == node.hostname) {
            let detail =
                format!("{} is the node {} of this cluster already. Remove one of them.", twin.vm, node.hostname);
            return Err(Error::about("hostname", "Two nodes have one hostname", detail));
        }
        let mut marker = node.lost_marker(vm, &found.config);
        marker.address = self.address;
        marker.seed = found.notes.marker.as_ref().and_then(|old| old.seed.clone()).or(marker.seed);
        let mut owned = OwnedVm { vm: found.vm.clone(), marker };
        listing.owned.insert(vm.id, owned.clone());

        // A worker's boot ends only once it has found a cluster to serve.
        let mut has_served = self.answer.as_ref().is_some_and(|answer| answer.live.stage == api::Stage::Running);
        let mut own_member = None;
        if node.role == Role::ControlPlane {
            let etcd = etcd::observe(dc, cluster, &listing).await?;
            has_served = etcd.machines.values().any(|machine| machine.condition.has_data());
            if has_served && etcd.members.is_none() {
                let detail = format!("{} was left as it is: {}. Mend etcd first.", node.hostname, etcd.summary());
                return Err(Error::refused("etcd has no quorum", detail));
            }
            let is_unmarked = |member: &&api::EtcdMember| {
                let runs_there = etcd.machine_of(member).map(|(hostname, _)| hostname);
                !listing.of(&id).any(|each| Some(each.marker.hostname.as_str()) == runs_there)
            };
            owned.marker.unadopted = etcd.members.iter().flatten().filter(is_unmarked).map(|each| each.id).collect();
            own_member = etcd.member(&node.hostname).map(|member| member.id);
        }
        owned.marker.bootstrap = (has_served || listing.is_bootstrapped(&id)).then_some(Bootstrap::Done);

        let lists_it = |each: &&OwnedVm| own_member.is_some_and(|own| each.marker.unadopted.contains(&own));
        dc.index.update_marker(&owned, |marker| marker.clone_from(&owned.marker)).await?;
        for sibling in listing.of(&id).filter(lists_it) {
            let strike = |marker: &mut Marker| marker.unadopted.retain(|member| Some(*member) != own_member);
            dc.index.update_marker(sibling, strike).await?;
        }
        Ok(())
    }
}
