//! Leave to disturb a node of a cluster: a turn in this process, a lease that other processes see, and the live check.
//!
//! Updates, deletes and campaigns all get it here. Each is a [`Procedure`], which [`Permit::follow`] takes through
//! look, decide and act until its planner is done. Only that function makes a permit, and a
//! procedure acts only through it.

use std::time::Duration;

use parking_lot::Mutex;

use super::{lease, membership, watch};
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::etcd::Condition;
use crate::lifecycle::decide::{Etcd, Hold, Leave, Next, Request, Standing, Waited};
use crate::lifecycle::operation::{Group, Operation, Setback, Turn, not_yet};
use crate::lifecycle::spec::{ClusterSpec, Marker, Phase, Step};
use crate::proxmox::VmId;

/// What every look shows.
pub struct View {
    /// The node that leave is asked for.
    pub owned: OwnedVm,
    pub listing: VmListing,
    pub etcd: Etcd,
    /// What its marker is to record once it is claimed.
    pub step: Option<Step>,
    /// Whether the work may take the Kubernetes API away, so that no worker may go down meanwhile.
    pub is_exclusive: bool,
}

impl View {
    /// The phase of the step in its marker, and whether the node has left that step's boot, as a silent one may have.
    pub fn step_taken(&self, boot_id: Option<&str>) -> Option<(Phase, bool)> {
        self.owned.marker.step.as_ref().map(|step| (step.phase, boot_id != Some(&step.boot_id)))
    }

    /// Whether it is a control plane that has left etcd.
    pub(super) fn is_idle(&self) -> bool {
        self.etcd.outsider(&self.owned.marker.hostname) == Some(&Condition::Left)
    }
}

/// Work that may disturb a node.
pub trait Procedure: Send + Sync {
    /// What else a look shows.
    type Seen: Send + Sync;
    type Action: Send;

    /// While it `is_waiting` to claim the node, it has to read the markers afresh to see what other processes do.
    fn observe(
        &self,
        permit: &Permit<'_>,
        is_waiting: bool,
    ) -> impl Future<Output = Result<(View, Self::Seen), Error>> + Send;

    /// Asks its planner, in `decide`.
    fn next(&self, request: Request<'_>, view: &View, seen: &Self::Seen) -> Next<Self::Action>;

    /// An action that ends in `NotYet` is part of a wait, whose time goes on.
    fn act(
        &mut self,
        permit: &Permit<'_>,
        action: Self::Action,
        view: &View,
        seen: &Self::Seen,
    ) -> impl Future<Output = Result<(), Setback>> + Send;

    fn awaits(&self) -> String;

    fn refusal(&self, hold: Hold, view: &View) -> Error;
}

/// One procedure's leave, as far as it has got.
pub struct Permit<'a> {
    pub dc: &'a Datacenter,
    pub op: &'a Operation,
    pub cluster: &'a ClusterSpec,
    standing: Mutex<Standing>,
    turn: Mutex<Option<Turn>>,
}

impl<'a> Permit<'a> {
    /// Carries out a procedure on the node with this VM.
    pub async fn follow(
        (dc, op, cluster): (&'a Datacenter, &'a Operation, &'a ClusterSpec),
        id: VmId,
        procedure: impl Procedure,
    ) -> Result<(), Error> {
        let permit = Self { dc, op, cluster, standing: Mutex::default(), turn: Mutex::default() };
        let procedure = tokio::sync::Mutex::new(procedure);
        let round = |waited, is_waiting| {
            let (permit, procedure) = (&permit, &procedure);
            async move { permit.round(&mut *procedure.lock().await, waited, is_waiting).await }
        };
        let rounds = async {
            loop {
                let is_done = match round(op.waited(Duration::ZERO), false).await {
                    Ok(is_done) => is_done,
                    Err(Setback::Final(error)) => return Err(error),
                    Err(_) => {
                        let what = procedure.lock().await.awaits();
                        op.wait(what).until(|waited| round(waited, true)).await?
                    }
                };
                if is_done {
                    return Ok(());
                }
            }
        };
        watch::during(dc, cluster, lease::keep((dc, op), id, rounds)).await?;
        permit.turn.into_inner().into_iter().for_each(Turn::finish);
        Ok(())
    }

    /// Looks, decides and acts once. Returns whether the work is done.
    async fn round(&self, procedure: &mut impl Procedure, waited: Waited, is_waiting: bool) -> Result<bool, Setback> {
        let standing = self.standing();
        let (view, seen) = procedure.observe(self, is_waiting && !standing.claimed).await?;
        let marker = &view.owned.marker;
        let (peers, limit) = lease::peers(self.dc, &view.listing, self.cluster, marker, view.is_exclusive);
        let mut coming = self.dc.clusters.get(self.cluster.id()).vacancies.control_planes();
        coming.retain(|other| *other != marker.hostname);
        let (has_step, is_taken) = (marker.step.is_some(), marker.is_taken(self.dc));
        let (hostname, is_idle) = (&marker.hostname, view.is_idle());
        let request =
            Request { hostname, standing, has_step, is_idle, is_taken, peers: &peers, limit, coming: &coming, waited };
        match procedure.next(request, &view, &seen) {
            Next::Done => return Ok(true),
            Next::Do(action) => procedure.act(self, action, &view, &seen).await?,
            Next::Ask(leave) => self.grant(leave, &view).await?,
            Next::Wait(hold @ Hold::Busy(_)) => return Err(Setback::Queued(hold.to_string())),
            Next::Wait(hold) => return Err(not_yet(hold)),
            Next::Refuse(hold) => return Err(procedure.refusal(hold, &view).into()),
        }
        Ok(false)
    }

    async fn grant(&self, leave: Leave, view: &View) -> Result<(), Error> {
        let (Self { dc, cluster, .. }, View { owned, etcd, .. }) = (self, view);
        match leave {
            Leave::Turn { in_rollout } => self.await_turn(&owned.marker, in_rollout).await?,
            Leave::Claim { stops } => {
                // Without quorum there is no Kubernetes to ask, and nothing left for a check to protect.
                let is_checked = stops && !cluster.rollout.checks.is_empty() && etcd.members.is_some();
                if is_checked && !self.pass_checks(&owned.marker.hostname).await? {
                    return Ok(());
                }
                let claimed = lease::claim(dc, cluster, view, true).await?;
                self.standing.lock().claimed = claimed;
            }
            Leave::Visit => {
                let claimed = lease::claim(dc, cluster, view, false).await?;
                self.standing.lock().claimed = claimed;
            }
            Leave::Lease => {
                let leased =
                    dc.index.update_marker(owned, |marker| marker.lease = lease::fresh(dc, view.is_exclusive)).await?;
                // A step may follow, of which a watcher has to hear.
                if watch::may_be_watched(&view.listing) {
                    watch::after_claim(dc, cluster, &leased).await?;
                }
                self.standing.lock().claimed = true;
            }
            Leave::Evict(id) => membership::evict(cluster, etcd, id).await?,
        }
        Ok(())
    }

    /// Waits for this process's turn. In a rollout, the first failure stops all that follow.
    pub async fn await_turn(&self, marker: &Marker, in_rollout: bool) -> Result<(), Error> {
        let (Self { dc, op, cluster, .. }, group) = (self, Group::Cluster(self.cluster.id()));
        op.step("waiting for its turn");
        let mut turn = match marker.is_control_plane() {
            true => dc.turns.take(op, group).await,
            false => dc.turns.take_as_worker(op, group, cluster.rollout.max_unavailable_workers).await,
        };
        if in_rollout {
            turn.begin(&marker.hostname)?;
        }
        *self.turn.lock() = Some(turn);
        self.standing.lock().queued = true;
        Ok(())
    }

    /// The markers as this process knows them, or while it `is_waiting` as they are now.
    pub async fn listing(&self, is_waiting: bool) -> Result<VmListing, Error> {
        if is_waiting { watch::look(self.dc, self.cluster).await } else { self.dc.index.listing(false).await }
    }

    pub fn standing(&self) -> Standing {
        *self.standing.lock()
    }

    /// Records that a node which is claimed has to leave the boot with this id.
    pub async fn begin_restart(&self, View { owned, step, .. }: &View, boot_id: &str) -> Result<(), Error> {
        let begin = |marker: &mut Marker| {
            let step = marker.step.take().or(step.clone());
            marker.step = step.map(|step| Step { phase: Phase::Restarting, boot_id: boot_id.to_owned(), ..step });
        };
        self.dc.index.update_marker(owned, begin).await.map(drop)
    }

    /// Gives up the lease, and makes a `change` to the marker in the same write.
    pub async fn release(&self, owned: &OwnedVm, change: impl Fn(&mut Marker) + Send + Sync) -> Result<(), Error> {
        let clear = |marker: &mut Marker| {
            (marker.lease, marker.activity) = (None, None);
            change(marker);
        };
        self.dc.index.update_marker(owned, clear).await.map(|_| self.standing.lock().claimed = false)
    }
}
