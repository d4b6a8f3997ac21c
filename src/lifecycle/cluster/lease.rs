//! Leases in the markers, by which processes see each other's work.

use std::time::{Duration, SystemTime};

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::gate::{self, Peer};
use crate::lifecycle::spec::{ClusterSpec, Lease, Marker, Step};
use crate::proxmox::VmId;

/// How long a lease outlives a process that was killed.
const LEASE: Duration = Duration::from_secs(20);

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A fresh lease for this process.
pub fn fresh(dc: &Datacenter) -> Option<Lease> {
    Some(Lease { holder: dc.holder.clone(), expires: now() + LEASE.as_secs() })
}

impl Marker {
    /// A lease from far in the future is a wrong clock's, and would never end.
    fn is_attended(&self) -> bool {
        self.lease.as_ref().is_some_and(|lease| (now()..now() + 30 * LEASE.as_secs()).contains(&lease.expires))
    }

    /// Whether a process other than this one is at work on the node.
    pub(super) fn is_taken(&self, dc: &Datacenter) -> bool {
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

/// Takes a node's lease and records a step, and says whether that worked: another process may get in first.
///
/// Each process writes first and then reads every other marker. Proxmox orders all writes, so of two that race at
/// least one sees the other. Whoever does steps back.
pub async fn claim(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    step: Option<&Step>,
) -> Result<bool, Error> {
    let earlier = owned.marker.step.clone();
    let take = |marker: &mut Marker| {
        if !marker.is_taken(dc) {
            (marker.lease, marker.step) = (fresh(dc), marker.step.take().or(step.cloned()));
        }
    };
    let claimed = dc.index.update_marker(owned, take).await?;
    if !claimed.marker.is_leased_by(dc) {
        return Ok(false);
    }
    let (peers, limit) = peers(&dc.index.reload().await?, cluster, &claimed.marker);
    if gate::room::<()>(&peers, limit, earlier.is_some()).is_none() {
        return Ok(true);
    }
    dc.index.update_marker(&claimed, |marker| (marker.lease, marker.step) = (None, earlier.clone())).await?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    Ok(false)
}

/// Runs work on a node, keeps alive any lease that it takes, and gives that up when the work ends.
pub async fn keep(dc: &Datacenter, id: VmId, work: impl Future<Output = Result<(), Error>>) -> Result<(), Error> {
    let renew = async |lease: Option<Lease>| {
        let held =
            dc.index.cached(|listing| listing.owned.get(&id).filter(|each| each.marker.is_leased_by(dc)).cloned());
        let Some(owned) = held.await? else { return Ok(()) };
        let renewal = |marker: &mut Marker| {
            if marker.is_leased_by(dc) {
                marker.lease = lease.clone();
            }
        };
        dc.index.update_marker(&owned, renewal).await.map(drop)
    };
    let heartbeat = async {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            // A failure here does no harm: the lease runs out, and the step still counts.
            let _ = renew(fresh(dc)).await;
        }
    };
    let result = tokio::select! { result = work => result, never = heartbeat => never };
    result.and(renew(None).await)
}
