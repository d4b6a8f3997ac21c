//! The shape of work that goes over all nodes in steps.
//!
//! A campaign keeps no progress. What is due is read from the nodes, and each step looks before it acts, so one that
//! was cut off is simply conducted again.

use std::collections::VecDeque;
use std::net::IpAddr;

use futures::future::join_all;

use crate::lifecycle::cluster::versions::{Configured, read};
use crate::lifecycle::cluster::{Permit, Procedure, View, etcd};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::{Etcd, Hold, Leave, Next, Request, gate};
use crate::lifecycle::operation::{Operation, Setback};
use crate::lifecycle::spec::{ClusterSpec, Marker, Stage};
use crate::lifecycle::{Error, Finding, Subject};

/// A node that takes part, as it was found.
pub struct Participant {
    pub owned: OwnedVm,
    pub address: IpAddr,
    pub found: Configured,
}

pub trait Campaign: Sync {
    /// What is done to one node before the next one's turn, such as moving one component.
    type Stage: Clone + Send + Sync;

    /// The headline of an error that comes before anything was changed.
    const NOT_DONE: &'static str;

    /// Whether there is work, to judge by the nodes that answer.
    fn is_due(&self, cluster: &ClusterSpec, nodes: &[Participant]) -> bool;

    /// Each stage with the nodes that go through it, in order; or why the work cannot be done. Control planes come
    /// first in `nodes`. No I/O.
    fn steps<'a>(
        &self,
        cluster: &ClusterSpec,
        nodes: &'a [Participant],
    ) -> Result<VecDeque<(Self::Stage, &'a Participant)>, String>;

    /// What becomes of a worker that is off; the error if it cannot be left out.
    fn leave_out(&self, hostname: &str) -> Result<String, String>;

    /// Takes a node through a stage, unless it is there, and waits until it is well.
    fn advance(
        &self,
        permit: &Permit<'_>,
        stage: Self::Stage,
        node: &Participant,
    ) -> impl Future<Output = Result<(), Error>> + Send;
}

/// Reads every finished node with the cluster's marker, control planes first. Returns those that answer, and the others.
pub async fn participants<'a>(
    cluster: &ClusterSpec,
    listing: &'a VmListing,
) -> (Vec<Participant>, Vec<(&'a OwnedVm, Error)>) {
    let id = cluster.id();
    let finished = listing.owned.values().filter(|each| each.marker.is_in(&id) && each.marker.stage == Stage::Ready);
    let mut all = Vec::from_iter(finished.filter_map(|each| Some((each, each.marker.address?))));
    all.sort_by_key(|(each, _)| (!each.marker.is_control_plane(), &each.marker.hostname));
    let readings = join_all(all.iter().map(|(_, address)| read(cluster, *address))).await;
    let (mut nodes, mut silent) = (Vec::new(), Vec::new());
    for ((owned, address), reading) in all.into_iter().zip(readings) {
        match reading {
            Ok(found) => nodes.push(Participant { owned: owned.clone(), address, found }),
            Err(error) => silent.push((owned, error)),
        }
    }
    (nodes, silent)
}

/// Does what is due on each of them, and returns what the user should know.
pub async fn conduct<C: Campaign>(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    campaign: &C,
) -> Result<Vec<Finding>, Error> {
    let (listing, mut findings) = (dc.index.cached(Clone::clone).await?, Vec::new());
    let (nodes, silent) = participants(cluster, &listing).await;
    if !campaign.is_due(cluster, &nodes) {
        return Ok(findings);
    }
    op.step("checking that every node can take part");
    for (OwnedVm { vm, marker }, error) in silent {
        let is_running = vm.is_running().await?;
        if marker.is_control_plane() || is_running {
            let cause =
                if is_running { error.to_string() } else { "its VM is off. Start it, and apply again".to_owned() };
            return Err(refuse::<C>(format!("{} has to answer first: {cause}.", marker.hostname)));
        }
        let detail = campaign.leave_out(&marker.hostname).map_err(refuse::<C>)?;
        findings.push(Finding::warning(Subject::Whole, "A node was left out", detail));
    }
    if let Some(Marker { hostname, .. }) =
        nodes.iter().map(|node| &node.owned.marker).find(|marker| marker.is_mid_step())
    {
        return Err(refuse::<C>(format!("A change to {hostname} has not ended. Apply again once it has.")));
    }
    let steps = campaign.steps(cluster, &nodes).map_err(refuse::<C>)?;
    let mut etcd = etcd::observe(dc, cluster, &listing).await?;
    if let Some(alarm) = etcd.alarms.pop_first() {
        return Err(refuse::<C>(format!("Nothing was changed: {}.", Hold::Alarm(alarm))));
    }
    if !listing.unread.is_empty() && !etcd.machines.values().all(|machine| machine.has_vm) {
        return Err(refuse::<C>("The VM of a control plane cannot be read. Bring its host online.".to_owned()));
    }
    if let Some(Participant { owned: first, .. }) = nodes.first() {
        Permit::follow((dc, op, cluster), first.vm.id, Conducting { campaign, first, steps }).await?;
    }
    Ok(findings)
}

fn refuse<C: Campaign>(detail: String) -> Error {
    Error::about("cluster", C::NOT_DONE, detail)
}

/// It holds the lease of the `first` control plane throughout, so that no process takes any node down meanwhile.
struct Conducting<'a, C: Campaign> {
    campaign: &'a C,
    first: &'a OwnedVm,
    steps: VecDeque<(C::Stage, &'a Participant)>,
}

impl<'a, C: Campaign> Procedure for Conducting<'a, C> {
    type Seen = ();
    type Action = (C::Stage, &'a Participant);

    async fn observe(&self, Permit { dc, .. }: &Permit<'_>, is_waiting: bool) -> Result<(View, ()), Error> {
        let listing = dc.index.listing(is_waiting).await?;
        let owned = listing.owned.get(&self.first.vm.id).unwrap_or(self.first).clone();
        Ok((View { owned, listing, etcd: Etcd::default(), step: None, is_exclusive: true }, ()))
    }

    fn next(&self, request: Request<'_>, _: &View, (): &()) -> Next<Self::Action> {
        match self.steps.front() {
            None => Next::Done,
            Some(step) if request.standing.claimed => Next::Do(step.clone()),
            Some(_) => gate::leave(&request, false)
                .unwrap_or(Next::Ask(Leave::Claim { stops: false }))
                .patiently(request.waited),
        }
    }

    async fn act(
        &mut self,
        permit: &Permit<'_>,
        (stage, node): Self::Action,
        _: &View,
        (): &(),
    ) -> Result<(), Setback> {
        permit.snapshot().await?;
        self.campaign.advance(permit, stage, node).await?;
        self.steps.pop_front();
        Ok(())
    }

    fn awaits(&self) -> String {
        "other work on the control planes to end".to_owned()
    }

    fn refusal(&self, hold: Hold, _: &View) -> Error {
        refuse::<C>(format!("Nothing was changed: {hold}."))
    }
}
