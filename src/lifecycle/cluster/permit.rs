//! Whose turn it is: a queue within this process, and leases in the markers between processes.

use std::time::{Duration, SystemTime};

use tokio::sync::{MutexGuard, Semaphore, SemaphorePermit};

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{ClusterWork, Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::gate::{self, Peer, Verdict};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, Lease, Marker, Step, Token};
use crate::proxmox::VmId;

/// How long a lease outlives a process that was killed.
const LEASE: Duration = Duration::from_secs(20);

/// One node's turn. Dropped before [`Turn::finish`], by an error or a timeout, it stops the rollout.
pub struct Turn<'a> {
    work: &'a ClusterWork,
    culprit: Option<String>,
    _control_plane: Option<MutexGuard<'a, ()>>,
    _worker: Option<SemaphorePermit<'a>>,
}

impl<'a> Turn<'a> {
    /// Waits in the queue of the node's role. Outside a rollout, as in a teardown, failures stop nobody.
    pub async fn take(
        op: &Operation,
        work: &'a ClusterWork,
        cluster: &ClusterSpec,
        marker: &Marker,
        is_rollout: bool,
    ) -> Result<Self, Error> {
        op.step("waiting for its turn");
        let workers = work.workers.get_or_init(|| Semaphore::new(cluster.rollout.max_unavailable_workers));
        let (_control_plane, _worker) = match marker.is_control_plane() {
            true => (Some(op.queue(work.lock.lock()).await), None),
            false => (None, op.queue(workers.acquire()).await.ok()),
        };
        if let Some(culprit) = work.failed.get().filter(|_| is_rollout) {
            let detail = format!(
                "{} was not touched, because the change to {culprit} failed first. Mend that, and apply again.",
                marker.hostname
            );
            return Err(Error::refused("The rollout has stopped", detail));
        }
        Ok(Self { work, culprit: is_rollout.then(|| marker.hostname.clone()), _control_plane, _worker })
    }

    /// Lets the next node go.
    pub fn finish(mut self) {
        self.culprit = None;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(culprit) = self.culprit.take() {
            let _ = self.work.failed.set(culprit);
        }
    }
}

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A fresh lease for this process.
pub fn lease(dc: &Datacenter) -> Option<Lease> {
    Some(Lease { holder: dc.holder.clone(), expires: now() + LEASE.as_secs() })
}

impl Marker {
    /// A lease from far in the future is a wrong clock's, and would never end.
    fn is_attended(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| (now()..now() + 30 * LEASE.as_secs()).contains(&lease.expires))
    }

    /// Whether a process other than this one is at work on the node.
    pub fn is_taken(&self, dc: &Datacenter) -> bool {
        self.is_attended() && !self.is_leased_by(dc)
    }

    fn is_leased_by(&self, dc: &Datacenter) -> bool {
        self.lease.as_ref().is_some_and(|lease| lease.holder == dc.holder)
    }
}

/// The others of a node's role that count as down, and how many may be.
pub fn peers(listing: &VmListing, cluster: &ClusterSpec, own: &Marker) -> (Vec<Peer>, usize) {
    let (id, is_control_plane) = (cluster.id(), own.is_control_plane());
    let markers = listing.of(&id).map(|each| &each.marker);
    // A worker that was down through no step of ours blocks nobody, even while it is being mended.
    let peers = markers
        .filter(|other| other.vm_id != own.vm_id && other.is_control_plane() == is_control_plane)
        .filter(|other| other.is_mid_step() || (is_control_plane && other.is_attended()))
        .map(|other| Peer { hostname: other.hostname.clone(), is_attended: other.is_attended() });
    (peers.collect(), if is_control_plane { 1 } else { cluster.rollout.max_unavailable_workers })
}

/// Records a step under our lease; `None` if another process got in first.
///
/// Each process writes first and then reads every other marker. Proxmox orders all writes, so of two that race at
/// least one sees the other. Whoever does steps back.
pub async fn claim(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    step: &Step,
) -> Result<Option<OwnedVm>, Error> {
    let earlier = owned.marker.step.clone();
    let take = |marker: &mut Marker| {
        if !marker.is_taken(dc) {
            (marker.lease, marker.step) = (lease(dc), marker.step.take().or(Some(step.clone())));
        }
    };
    let claimed = dc.index.update_marker(owned, take).await?;
    if !claimed.marker.is_leased_by(dc) {
        return Ok(None);
    }
    let (peers, limit) = peers(&dc.index.reload().await?, cluster, &claimed.marker);
    if gate::room(&peers, limit, earlier.is_some()) == Verdict::Go {
        return Ok(Some(claimed));
    }
    dc.index.update_marker(&claimed, |marker| (marker.lease, marker.step) = (None, earlier.clone())).await?;
    let jitter = Token::generate().0.bytes().map(u64::from).sum::<u64>() % 50;
    tokio::time::sleep(Duration::from_millis(20 * jitter)).await;
    Ok(None)
}

/// Runs work on a node, keeps alive any lease that it takes, and gives that up when the work ends.
pub async fn under_lease<T>(
    dc: &Datacenter,
    id: VmId,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    // A failure here does no harm: the lease runs out, and the step still counts.
    let renew = async |lease: Option<Lease>| {
        let held =
            dc.index.cached(|listing| listing.owned.get(&id).filter(|each| each.marker.is_leased_by(dc)).cloned());
        if let Ok(Some(owned)) = held.await {
            let renewal = |marker: &mut Marker| {
                if marker.is_leased_by(dc) {
                    marker.lease = lease.clone();
                }
            };
            let _ = dc.index.update_marker(&owned, renewal).await;
        }
    };
    let heartbeat = async {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            renew(lease(dc)).await;
        }
    };
    let result = tokio::select! { result = work => result, never = heartbeat => never };
    if result.is_err() {
        renew(None).await;
    }
    result
}
