//! Taking a node out of its cluster and out of Proxmox, without losing etcd or data that nobody said could go.

use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::OnceCell;

use crate::lifecycle::cluster::{Drained, Permit, Procedure, View, etcd, membership, nodes, vip};
use crate::lifecycle::datacenter::{Datacenter, Lookup, OwnedVm, VmListing};
use crate::lifecycle::decide::departure::{Action, Departure, Progress, Reach};
use crate::lifecycle::decide::etcd::Condition;
use crate::lifecycle::decide::etcd::removal::{self, Removal};
use crate::lifecycle::decide::{Etcd, Hold, Next, Request};
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::{AllowDestroy, ClusterSpec, Drift, Memo, NodeSpec, Phase, Stage, Step, Successor, VmRef};
use crate::lifecycle::{Error, Finding, vm};
use crate::talos::config::Role;

/// How long a guest gets to shut down, in which Talos evicts its pods.
const GRACE: Duration = Duration::from_secs(60);
/// The same when the cluster may be destroyed, and its pods may have nowhere to go.
const SHORT_GRACE: Duration = Duration::from_secs(10);
const SHORT_DRAIN: Duration = Duration::from_secs(5);

/// Why a node is deleted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Deletion {
    /// It is no longer wanted.
    Removal,
    /// Another VM is going to take its place.
    Replacement,
}

/// Deletes the node, and returns what the user should know.
pub async fn delete(
    dc: &Datacenter,
    op: &Operation,
    node: &NodeSpec,
    vm: &VmRef,
    (why, memo): (Deletion, &Memo),
) -> Result<Option<Finding>, Error> {
    let cluster = &node.cluster;
    op.step(format!("looking for VM {}", vm.id));
    let found = match dc.index.locate(vm).await? {
        Lookup::Present(found) => found,
        gone => {
            if node.role == Role::ControlPlane && dc.index.is_bootstrapped(cluster).await? {
                membership::evict_members_without_vm(dc, op, cluster).await?;
            }
            return Ok(vm::left_alone(&gone, vm, &node.hostname));
        }
    };
    let marker = found.notes.marker.clone().unwrap_or_else(|| node.lost_marker(vm, &found.config));
    let mut owned = OwnedVm { vm: found.vm.clone(), marker };
    vm::condemn(dc, op, &found, (&owned.marker, &node.vm), memo).await?;
    if found.notes.marker.is_none() {
        // Its siblings are found by their markers, and so is it.
        owned = dc.index.update_marker(&owned, |_| {}).await?;
    }
    // A cluster that gets other secrets ends, although each of its nodes has a successor.
    let home = memo.successor.as_ref().and_then(|successor| successor.cluster.as_ref());
    let ends = home.is_some_and(|(name, id)| name == cluster.name() && *id != cluster.id());
    let warning = vm::forgotten_jobs(dc, &owned, memo).await;
    remove(dc, op, cluster, &owned, (if ends { Deletion::Removal } else { why }, memo)).await?;
    vm::release_image(dc, op, (&owned, &node.blueprint()), memo).await;
    Ok(warning)
}

pub async fn remove(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    (why, memo): (Deletion, &Memo),
) -> Result<(), Error> {
    // The API may be gone for good. If it is only away, the cluster's own resource deletes the Node later.
    if depart((dc, op, cluster), (owned, memo), why, None).await?
        && let Err(error) = nodes::delete(&cluster.kubernetes()?, &owned.marker.hostname).await
    {
        tracing::info!("{}: its Node was not deleted: {error}", owned.marker.hostname);
    }
    Ok(())
}

/// What becomes of a node that has left its cluster, in the place of being destroyed.
pub trait Return: Sync {
    /// Fails if it had better stay as it is.
    fn check(&self, owned: &OwnedVm) -> Result<(), Error>;

    /// It has the node's turn and its lease.
    fn come_back<'a>(&'a self, permit: &'a Permit<'_>, view: &'a View) -> BoxFuture<'a, Result<(), Error>>;
}

pub async fn leave_and_return(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    node: (&OwnedVm, &Memo),
    then: &dyn Return,
) -> Result<(), Error> {
    depart((dc, op, cluster), node, Deletion::Replacement, Some(then)).await.map(drop)
}

/// Returns whether there may be a Kubernetes.
async fn depart(
    (dc, op, cluster): (&Datacenter, &Operation, &ClusterSpec),
    (owned, memo): (&OwnedVm, &Memo),
    why: Deletion,
    then: Option<&dyn Return>,
) -> Result<bool, Error> {
    let (id, marker) = (cluster.id(), &owned.marker);
    let was_attempted = dc.index.cached(|listing| listing.of(&id).any(|each| each.marker.bootstrap.is_some())).await?;
    // A node whose creation did not end may have joined and been given pods, which it takes no Talos API to move.
    let has_joined = marker.stage == Stage::Booting && was_attempted && {
        let registered = cluster.kubernetes()?.nodes().await.unwrap_or_default();
        nodes::find(&registered, &marker.hostname).is_some_and(|node| node.unreadiness().is_none())
    };
    let removal = Removal {
        hostname: &marker.hostname,
        allowed: dc.allow_destroy.names(cluster.name()) && then.is_none(),
        is_named: dc.allow_destroy.names(&format!("{}/{}", cluster.name(), marker.hostname)),
        is_replacement: why == Deletion::Replacement,
        never_finished: !marker.stage.is_finished() && !was_attempted,
        initial_voters: memo.voters.unwrap_or_default(),
    };
    let has_etcd = marker.is_control_plane() && marker.stage != Stage::Allocated;
    let departure = Departure {
        removal,
        has_etcd,
        returns: then.is_some(),
        is_outside: (then.is_some() && marker.is_mid_step())
            || (has_etcd
                && was_attempted
                && !removal.is_teardown()
                && etcd::look(dc, cluster).await?.is_shut_out(&marker.hostname)),
        is_serving: was_attempted && (marker.stage == Stage::Ready || has_joined) && owned.vm.is_running().await?,
    };
    let leaving = Leaving {
        cluster,
        owned,
        memo,
        then,
        departure,
        reach: OnceCell::new_with(has_joined.then_some(Reach::Answers)),
        progress: Progress::default(),
        has_resigned: false,
        has_pods: false,
    };
    Permit::follow((dc, op, cluster), owned.vm.id, leaving).await.map(|()| was_attempted)
}

struct Leaving<'a> {
    cluster: &'a ClusterSpec,
    owned: &'a OwnedVm,
    memo: &'a Memo,
    then: Option<&'a dyn Return>,
    departure: Departure<'a>,
    /// Asked once, in its turn.
    reach: OnceCell<Reach>,
    progress: Progress,
    /// It no longer stands for the VIP.
    has_resigned: bool,
    /// Its drain has left pods that had nowhere to go.
    has_pods: bool,
}

impl Leaving<'_> {
    async fn reach(&self, listing: &VmListing) -> Result<Reach, Error> {
        let Some(address) = self.owned.marker.address else { return Ok(Reach::Answers) };
        let Err(error) = self.cluster.talos()?.dial(address).await else { return Ok(Reach::Answers) };
        let is_down = self.departure.removal.allowed
            || self.memo.has(&Drift::Reinstall)
            || etcd::peers_reach(self.cluster, listing, address, etcd::PEERS_PATIENCE).await == Some(false);
        Ok(if is_down { Reach::Down } else { Reach::Unreachable(error.to_string()) })
    }

    /// When the cluster may be destroyed, nothing here holds the node up.
    async fn drain(&mut self, permit: &Permit<'_>, etcd: &Etcd) -> Result<(), Error> {
        let owned = self.owned;
        if !permit.has_api(etcd).await? {
            return Ok(());
        }
        let snapshot = permit.snapshot().await;
        if !self.departure.removal.allowed {
            snapshot?;
            self.has_pods = permit.drain(owned, self.cluster.rollout.drain_timeout).await? == Drained::InPart;
            return Ok(());
        }
        for error in [snapshot.err(), permit.drain(owned, SHORT_DRAIN).await.err()].into_iter().flatten() {
            tracing::warn!("{}: going on, as the cluster may be destroyed: {error}", owned.marker.hostname);
        }
        Ok(())
    }

    /// Until its successor serves, a node that was claimed counts as down.
    async fn destroy(&self, permit: &Permit<'_>, listing: &VmListing) -> Result<(), Error> {
        let (Removal { hostname, allowed, is_replacement, .. }, id) = (self.departure.removal, self.cluster.id());
        let grace = match self.owned.marker.stage {
            Stage::Ready if allowed => SHORT_GRACE,
            Stage::Ready => GRACE,
            _ => Duration::ZERO,
        };
        vm::destroy(permit.dc, permit.op, self.owned, grace).await?;
        let successor = match &self.memo.successor {
            Some(Successor { hostname, cluster, .. }) => {
                cluster.as_ref().filter(|of| of.1 == id).map(|_| hostname.as_str())
            }
            None => Some(hostname),
        };
        // Under `create_before_destroy` it is there already.
        let is_due =
            |name: &&str| listing.of(&id).all(|each| each.vm.id == self.owned.vm.id || each.marker.hostname != *name);
        let role = if self.owned.marker.is_control_plane() { Role::ControlPlane } else { Role::Worker };
        let is_missed = is_replacement && (permit.standing().claimed || role == Role::ControlPlane);
        let successor = successor.filter(is_due).filter(|_| is_missed).map(|name| (name, role));
        permit.dc.clusters.get(id).vacancies.vacate(hostname, successor);
        Ok(())
    }
}

impl Procedure for Leaving<'_> {
    /// How many voters etcd had when this apply began.
    type Seen = usize;
    type Action = Action;

    async fn observe(&self, permit: &Permit<'_>, is_waiting: bool) -> Result<(View, usize), Error> {
        let (dc, (must_drain, needs_etcd)) = (permit.dc, self.departure.needs(permit.standing(), &self.progress));
        let is_stale =
            (must_drain && is_waiting) || (needs_etcd && self.departure.has_etcd && self.progress.asked.is_none());
        let listing = dc.index.listing(is_stale).await?;
        if must_drain {
            self.reach.get_or_try_init(|| self.reach(&listing)).await?;
        }
        let etcd = if needs_etcd || self.then.is_some() {
            etcd::observe(dc, self.cluster, &listing).await?
        } else {
            Etcd::default()
        };
        let listed = listing.owned.get(&self.owned.vm.id).filter(|each| each.marker.token == self.owned.marker.token);
        let tolerated = vec!["nodeReady".to_owned()];
        let step = Step { phase: Phase::Begun, boot_id: String::new(), had_quorum: true, tolerated, cordoned: false };
        let initial_voters = dc.clusters.get(self.cluster.id()).initial_voters.get().copied().unwrap_or_default();
        let view =
            View { owned: listed.unwrap_or(self.owned).clone(), listing, etcd, step: Some(step), is_exclusive: false };
        Ok((view, initial_voters.max(self.departure.removal.initial_voters)))
    }

    fn next(&self, request: Request<'_>, view: &View, &initial_voters: &usize) -> Next<Action> {
        let departure = Departure { removal: Removal { initial_voters, ..self.departure.removal }, ..self.departure };
        departure.next(&request, self.reach.get().unwrap_or(&Reach::Down), &view.etcd, &self.progress)
    }

    async fn act(&mut self, permit: &Permit<'_>, action: Action, view: &View, _: &usize) -> Result<(), Setback> {
        let (Permit { dc, op, .. }, hostname) = (permit, self.departure.removal.hostname);
        if self.progress.asked.is_none() && !self.progress.drained {
            // Its turn may have been long in coming.
            vm::require_successor(dc, self.memo).await?;
        }
        if let Some(then) = self.then.filter(|_| self.progress.asked.is_none()) {
            then.check(&view.owned)?;
        }
        if matches!(action, Action::Drain | Action::Leave) {
            let config = self.owned.vm.config().await.map_err(Error::from)?;
            vm::outlast_lock(op, &self.owned.vm, &config.unwrap_or_default()).await?;
        }
        if let Some(address) = self.owned.marker.address.filter(|_| action == Action::Leave && !self.has_resigned) {
            self.has_resigned = true;
            if let Err(error) = vip::hand_over(op, self.cluster, address).await {
                tracing::warn!("{hostname}: going on, although it may hold the VIP: {error}");
            }
            // That may have taken a while, so etcd is read again.
            return Ok(());
        }
        let change = match action {
            Action::Drain => return Ok(self.drain(permit, &view.etcd).await.map(|()| self.progress.drained = true)?),
            Action::Destroy => {
                if self.has_pods {
                    self.drain(permit, &view.etcd).await?;
                }
                match self.then {
                    Some(then) => then.come_back(permit, view).await?,
                    None => self.destroy(permit, &view.listing).await?,
                }
                self.progress.destroyed = true;
                return Ok(());
            }
            Action::Leave => membership::leave(self.cluster, &view.etcd, hostname).boxed(),
            Action::Evict(id) => membership::evict(self.cluster, &view.etcd, id).boxed(),
        };
        permit.op.step(format!("waiting for {hostname} to leave etcd"));
        let asked = self.progress.asked.insert(change.await.map_err(|error| error.to_string()));
        Err(not_yet(asked.clone().err().unwrap_or("etcd still lists it".to_owned())))
    }

    fn awaits(&self) -> String {
        match self.departure.is_serving && !self.progress.drained && self.progress.asked.is_none() {
            true => "room to take it down".to_owned(),
            false => format!("{} to leave etcd", self.owned.marker.hostname),
        }
    }

    fn refusal(&self, hold: Hold, view: &View) -> Error {
        let Removal { hostname, allowed, is_replacement, .. } = self.departure.removal;
        let left = format!("{hostname} was left as it is: {hold}.");
        match hold {
            Hold::Removal(_) if self.then.is_some() => Error::refused(
                "Reinstalling this control plane would endanger etcd",
                format!("{left} The control planes: {}.", view.etcd.summary()),
            ),
            Hold::Removal(hold) => {
                let is_any_off = view.etcd.machines.values().any(|machine| machine.condition == Condition::Stopped);
                let way_out = match hold {
                    removal::Hold::LastMember if is_replacement => {
                        " If an edit calls for its replacement, take that back."
                    }
                    removal::Hold::Majority { .. } if !is_replacement => {
                        " To go on in one apply, name each node that goes in `allow_destroy`, as CLUSTER/NODE."
                    }
                    removal::Hold::NoQuorum | removal::Hold::WouldLoseQuorum { .. } if is_any_off => {
                        " Start those that are off in Proxmox, and apply again."
                    }
                    _ => "",
                };
                let advice = AllowDestroy::advice(self.cluster.name());
                let teardown = format!("\n\nTearing the cluster down needs no quorum, and loses its data. {advice}");
                let detail = format!(
                    "{left} The control planes: {}.{way_out}{}",
                    view.etcd.summary(),
                    if allowed { "" } else { &teardown }
                );
                Error::refused("Deleting this control plane would endanger etcd", detail)
            }
            Hold::Unreachable(_) => {
                Error::refused("The node cannot be reached", format!("{left} If it is beyond repair, stop its VM."))
            }
            _ if self.then.is_some() => {
                Error::refused("The node was left as it is", format!("{hostname} was not reinstalled: {hold}."))
            }
            _ => Error::refused("The node was left as it is", format!("{hostname} was not deleted: {hold}.")),
        }
    }
}
