//! Changing a node that exists, as the planner decides.

use std::net::IpAddr;

use super::look::Observation;
use super::{create, predecessor};
use crate::lifecycle::cluster::{Permit, Procedure, View};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::planner::{self, Action, Progress, Situation};
use crate::lifecycle::decide::{Hold, Mandate, Next, Request, diff};
use crate::lifecycle::error::Finding;
use crate::lifecycle::operation::{Operation, Setback};
use crate::lifecycle::spec::{Drift, Memo, NetworkSource, NodeSpec, VmRef};
use crate::lifecycle::{Error, vm};
use crate::talos::config::Role;
use crate::talos::version::TalosVersion;

/// Turns `known` into `wanted` and mends its drift, as far as its plan has named that. Returns its address.
pub async fn update(
    dc: &Datacenter,
    op: &Operation,
    (known, wanted): (&NodeSpec, &NodeSpec),
    (vm, memo): (&VmRef, &Memo),
    mut address: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    let NodeSpec { cluster, hostname, .. } = wanted;
    let work = dc.clusters.get(cluster.id());
    let _arrival = memo.has(&Drift::OutsideEtcd).then(|| work.vacancies.arrive(hostname, wanted.role));
    dc.allow_destroy.guard_disks(Some(cluster.name()), hostname, &wanted.vm, &known.vm.dropped_disks(&wanted.vm))?;
    predecessor::require_room(dc, (known, wanted), vm.id).await?;
    let edits = diff::of_node(known, wanted, address, memo);
    let mandate = Mandate::of(&edits, memo, wanted.is_held());
    if memo.has(&Drift::Unfinished) {
        address = Box::pin(create::finish(dc, op, known, vm)).await?.or(address);
    }
    let known = &if wanted.vm.started { memo.recall(known) } else { known.clone() };
    let update = Update { known, wanted, vm, address, memo, mode: Mode::Edit };
    if diff::reinstalls(&edits, memo) {
        Box::pin(update.reinstall(dc, op, mandate)).await?;
    } else if wanted.is_held() {
        let wanted = &held(known, wanted, memo);
        return Update { wanted, mode: Mode::Hold, ..update }.carry_out(dc, op, mandate).await.map(|()| address);
    } else {
        update.carry_out(dc, op, mandate).await?;
    }
    if update.is_renumbered() || diff::reinstalls(&edits, memo) {
        address = dc.index.cached(|listing| listing.owned.get(&vm.id)?.marker.address).await?;
    }
    if (&known.image.build, &known.vm.host) != (&wanted.image.build, &wanted.vm.host)
        && let Some(owned) = dc.index.cached(|listing| listing.owned.get(&vm.id).cloned()).await?
    {
        dc.release_image(op, &owned, &known.blueprint()).await;
    }
    Ok(address)
}

/// What a node is to be while its reboots are held. A VM that is off can have all of its new hardware.
fn held(known: &NodeSpec, wanted: &NodeSpec, memo: &Memo) -> NodeSpec {
    let (interfaces, primary) = match wanted.network_source() {
        NetworkSource::Config => (wanted.interfaces.clone(), wanted.primary),
        NetworkSource::Seed | NetworkSource::Drive => (known.interfaces.clone(), known.primary),
    };
    let vm =
        if known.vm.started { diff::without_restart(&known.vm, wanted, &memo.limits, true) } else { wanted.vm.clone() };
    NodeSpec { vm, interfaces, primary, ..wanted.clone() }
}

/// An edit to a node, or the mending of its drift.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    /// What its state says.
    pub known: &'a NodeSpec,
    pub wanted: &'a NodeSpec,
    pub vm: &'a VmRef,
    /// Where it was last seen.
    pub address: Option<IpAddr>,
    /// What the refresh before the plan found.
    pub memo: &'a Memo,
    pub mode: Mode,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Edit,
    /// Whatever needs a restart is left undone.
    Adoption,
    /// The same, and its config gets those edits that need none.
    Hold,
    /// Proxmox has refused an edit of the stopped VM. It is only made to run again.
    WayBack,
}

/// What this run has done, and has learnt that no look at the node would tell.
#[derive(Default)]
pub struct Memory {
    pub progress: Progress,
    pub vm_configured: bool,
    pub labelled: bool,
    pub booted_twice: bool,
    /// The release whose installer it has pulled last, and in which boot.
    pub pulled: Option<(TalosVersion, String)>,
    /// The release that it has installed last.
    pub installed: Option<TalosVersion>,
    /// Its drain has left pods that had nowhere to go.
    pub has_pods: bool,
    /// The node would not take its config without a boot.
    pub must_boot: bool,
    /// What its upgrade was to give its kernel, and has not.
    pub unheeded: Option<Finding>,
    /// Its static pods have yet to follow a config.
    pub pods_restart: bool,
    /// It is off in the middle of a step, and Proxmox has refused what was to follow.
    pub is_stranded: bool,
}

impl Update<'_> {
    /// Carries it out, in the node's turn if it needs one.
    pub async fn carry_out(self, dc: &Datacenter, op: &Operation, mandate: Mandate) -> Result<(), Error> {
        let mut memory = Memory::default();
        let result = self.follow(dc, op, mandate, &mut memory).await;
        if memory.is_stranded && self.wanted.vm.started {
            op.recover(&self.wanted.hostname, Box::pin(self.put_back(dc, op))).await;
        }
        result?;
        memory.unheeded.map_or(Ok(()), |fault| Err(fault.into()))
    }

    async fn follow(self, dc: &Datacenter, op: &Operation, mandate: Mandate, memory: &mut Memory) -> Result<(), Error> {
        let found = dc.index.require(self.vm).await?;
        let owned = self.restore_marker(dc, op, &found).await?;
        vm::prepare(dc, op, (&found, &owned), (&self.known.blueprint(), &self.wanted.vm), self.memo).await?;
        Permit::follow((dc, op, &self.wanted.cluster), self.vm.id, Changing(self, memory, mandate)).await
    }

    pub(super) async fn put_back(self, dc: &Datacenter, op: &Operation) -> Result<(), Error> {
        let (tried, back) = vm::way_back(&self.known.vm, &self.wanted.vm, &dc.index.require(self.vm).await?);
        let (interfaces, primary) = (self.known.interfaces.clone(), self.known.primary);
        let known = &NodeSpec { vm: tried, ..self.wanted.clone() };
        let wanted = &NodeSpec { vm: back, interfaces, primary, ..self.wanted.clone() };
        let update = Update { known, wanted, memo: &Memo::default(), mode: Mode::WayBack, ..self };
        update.follow(dc, op, Mandate::ANY, &mut Memory::default()).await
    }
}

struct Changing<'a>(Update<'a>, &'a mut Memory, Mandate);

impl Procedure for Changing<'_> {
    type Seen = Observation;
    type Action = Action;

    async fn observe(&self, permit: &Permit<'_>, is_waiting: bool) -> Result<(View, Observation), Error> {
        self.0.look(permit, self.1, is_waiting).await
    }

    fn next(&self, request: Request<'_>, view: &View, seen: &Observation) -> Next<Action> {
        // The plan has named a change from one version, and not from whichever the node has by now.
        let (Self(Update { known, wanted, .. }, memory, _), live) = (self, seen.live.as_ref().map(|(live, _)| live));
        let ends = [known, wanted].map(|node| node.image.build.version.clone());
        let hops = diff::hops(&ends[0], wanted);
        let is_as_planned = live.is_none_or(|live| ends.contains(&live.version) || hops.contains(&live.version));
        // One that has got to a release on its way begins anew there.
        let has_hopped =
            |version: &TalosVersion| hops.contains(version) && live.is_some_and(|live| live.version == *version);
        let progress = Progress {
            pulled: live.is_some_and(|live| {
                memory.pulled == Some((live.next_image(wanted).build.version, live.boot_id.clone()))
            }),
            upgraded: memory.installed.as_ref().is_some_and(|version| !has_hopped(version)),
            ..memory.progress
        };
        planner::next(&Situation {
            request,
            should_run: self.0.wanted.vm.started,
            presence: seen.presence.clone(),
            gaps: seen.gaps,
            progress,
            step: view.step_taken(live.map(|live| &*live.boot_id)),
            lock: seen.found.config.passing_lock(),
            mandate: Mandate { system: self.2.system && is_as_planned, ..self.2 },
            is_control_plane: self.0.wanted.role == Role::ControlPlane,
            etcd: &view.etcd,
        })
    }

    async fn act(
        &mut self,
        permit: &Permit<'_>,
        action: Action,
        view: &View,
        seen: &Observation,
    ) -> Result<(), Setback> {
        Ok(self.0.act(permit, action, view, seen, self.1).await?)
    }

    fn awaits(&self) -> String {
        format!("{} and its cluster to be well", self.0.wanted.hostname)
    }

    fn refusal(&self, hold: Hold, _: &View) -> Error {
        let hostname = &self.0.wanted.hostname;
        match hold {
            Hold::RolledBack => Error::refused("The upgrade failed", format!("{hostname} was upgraded, but {hold}.")),
            Hold::Unplanned(what) => Error::Unplanned(hostname.clone(), what),
            _ => Error::refused("The node was left as it is", format!("{hostname} cannot be changed now: {hold}.")),
        }
    }
}
