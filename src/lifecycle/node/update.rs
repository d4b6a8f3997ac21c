//! Changing a node that exists, as the planner decides.

use std::net::IpAddr;

use async_trait::async_trait;

use super::look::Observation;
use crate::lifecycle::Error;
use crate::lifecycle::cluster::{Permit, Procedure, View};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::planner::{self, Action, Progress, Situation};
use crate::lifecycle::decide::{Hold, Next, Request};
use crate::lifecycle::operation::{Operation, Setback};
use crate::lifecycle::spec::{Drift, NodeSpec, VmRef};
use crate::talos::config::Role;

/// An edit to a node, or the mending of its drift.
pub struct Update<'a> {
    /// What its state says.
    pub known: &'a NodeSpec,
    pub wanted: &'a NodeSpec,
    pub vm: &'a VmRef,
    /// Where it was last seen.
    pub address: Option<IpAddr>,
    /// What the refresh before the plan found.
    pub drift: &'a [Drift],
    /// Whatever needs a restart is then left undone.
    pub is_adoption: bool,
}

/// What this run has done, and has learnt that no look at the node would tell.
#[derive(Default)]
pub struct Memory {
    pub progress: Progress,
    pub vm_configured: bool,
    pub labelled: bool,
    pub booted_twice: bool,
    /// The node would not take its config without a boot.
    pub must_boot: bool,
}

impl Update<'_> {
    /// Carries it out, in the node's turn if it needs one.
    pub async fn run(self, dc: &Datacenter, op: &Operation) -> Result<(), Error> {
        let (NodeSpec { cluster, hostname, vm, .. }, id) = (self.wanted, self.vm.id);
        dc.allow_destroy.guard_disks(Some(cluster.name()), hostname, vm, &self.known.vm.dropped_disks(vm))?;
        Permit::follow((dc, op, cluster), id, Changing(self, Memory::default())).await
    }
}

struct Changing<'a>(Update<'a>, Memory);

#[async_trait]
impl Procedure for Changing<'_> {
    type Seen = Observation;
    type Action = Action;

    async fn observe(&self, permit: &Permit<'_>, is_waiting: bool) -> Result<(View, Observation), Error> {
        self.0.look(permit.dc, permit.op, &self.1, is_waiting).await
    }

    fn next(&self, request: Request<'_>, view: &View, seen: &Observation) -> Next<Action> {
        let is_rebooted = |boot_id: &str| seen.live.as_ref().is_none_or(|(live, _)| live.boot_id != boot_id);
        planner::next(&Situation {
            request,
            should_run: self.0.wanted.vm.started,
            presence: seen.presence.clone(),
            gaps: seen.gaps,
            progress: self.1.progress,
            step: view.owned.marker.step.as_ref().map(|step| (step.phase, is_rebooted(&step.boot_id))),
            etcd: Some(&view.etcd).filter(|_| self.0.wanted.role == Role::ControlPlane),
        })
    }

    async fn act(
        &mut self,
        permit: &Permit<'_>,
        action: Action,
        view: &View,
        seen: &Observation,
    ) -> Result<(), Setback> {
        Ok(self.0.act(permit, action, view, seen, &mut self.1).await?)
    }

    fn awaits(&self) -> String {
        format!("{} and its cluster to be well", self.0.wanted.hostname)
    }

    fn refusal(&self, hold: Hold, _: &View) -> Error {
        let hostname = &self.0.wanted.hostname;
        match hold {
            Hold::RolledBack => Error::refused("The upgrade failed", format!("{hostname} was upgraded, but {hold}.")),
            _ => Error::refused("The node was left as it is", format!("{hostname} cannot be changed now: {hold}.")),
        }
    }
}
