//! Leases in the markers, by which processes see each other's work.

use std::time::{Duration, SystemTime};

use super::permit::View;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, VmListing};
use crate::lifecycle::decide::gate::{self, Absence, Peer};
use crate::lifecycle::spec::{ClusterSpec, Lease, Marker, Step};
use crate::proxmox::VmId;

/// How long a lease outlives a process that was killed.
const LEASE: Duration = Duration::from_secs(20);

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A fresh lease for this process.
pub fn fresh(dc: &Datacenter, exclusive: bool) -> Option<Lease> {
    Some(Lease { holder: dc.holder.clone(), expires: now() + LEASE.as_secs(), exclusive })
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

/// The others that count as down for a node, and how many of its role may be. Work on a control plane that
/// `is_exclusive` and work on a worker keep out of each other's way.
pub fn peers(
    dc: &Datacenter,
    listing: &VmListing,
    cluster: &ClusterSpec,
    own: &Marker,
    is_exclusive: bool,
) -> (Vec<Peer>, usize) {
    let (id, is_control_plane) = (cluster.id(), own.is_control_plane());
    let markers = || listing.of(&id).map(|each| &each.marker);
    let peer = |other: &Marker| {
        // A worker that was down through no step of ours blocks nobody, even while it is being mended.
        let counts =
            other.is_mid_step() || (other.is_attended() && (other.is_control_plane() || !other.stage.is_finished()));
        let excludes = is_exclusive || other.lease.as_ref().is_some_and(|lease| lease.exclusive);
        let absence = match (other.is_control_plane() == is_control_plane, other.is_attended()) {
            (true, true) => Absence::Attended,
            (true, false) => Absence::Stalled,
            (false, true) if excludes => Absence::Exclusive,
            (false, _) => return None,
        };
        (counts && other.vm_id != own.vm_id).then(|| Peer { hostname: other.hostname.clone(), absence })
    };
    let mut peers = Vec::from_iter(markers().filter_map(peer));
    if is_control_plane {
        return (peers, 1);
    }
    let workers =
        Vec::from_iter(markers().filter(|marker| !marker.is_control_plane()).map(|marker| marker.hostname.as_str()));
    let mut vacant = dc.clusters.get(id.clone()).vacancies.workers(&workers);
    vacant.retain(|seat| seat.hostname != own.hostname && peers.iter().all(|peer| peer.hostname != seat.hostname));
    peers.extend(vacant);
    (peers, cluster.rollout.max_unavailable_workers)
}

/// Takes a node's lease and records a step, and says whether that worked: another process may get in first.
///
/// Each process writes first and then reads every other marker. Proxmox orders all writes, so of two that race at
/// least one sees the other. Whoever does steps back.
pub async fn claim(dc: &Datacenter, cluster: &ClusterSpec, view: &View) -> Result<bool, Error> {
    let (View { owned, step, is_exclusive, .. }, earlier) = (view, view.owned.marker.step.clone());
    let take = |marker: &mut Marker| {
        if !marker.is_taken(dc) {
            // A parked step counts for nothing but its cordon.
            let cordoned = marker.step.as_ref().is_some_and(|step| step.cordoned);
            if !marker.is_mid_step() && step.is_some() {
                marker.step = step.clone().map(|step| Step { cordoned, ..step });
            }
            marker.lease = fresh(dc, *is_exclusive);
        }
    };
    let claimed = dc.index.update_marker(owned, take).await?;
    if !claimed.marker.is_leased_by(dc) {
        return Ok(false);
    }
    let (peers, limit) = peers(dc, &dc.index.reload().await?, cluster, &claimed.marker, *is_exclusive);
    if gate::room::<()>(&peers, limit, earlier.is_some() || view.is_idle()).is_none() {
        return Ok(true);
    }
    dc.index.update_marker(&claimed, |marker| (marker.lease, marker.step) = (None, earlier.clone())).await?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    Ok(false)
}

/// Runs work on a node, keeps alive any lease that it takes, and gives that up when the work ends.
pub async fn keep<T>(dc: &Datacenter, id: VmId, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
    let renew = async |goes_on: bool| {
        let held =
            dc.index.cached(|listing| listing.owned.get(&id).filter(|each| each.marker.is_leased_by(dc)).cloned());
        let Some(owned) = held.await? else { return Ok(()) };
        let renewal = |marker: &mut Marker| {
            if marker.is_leased_by(dc) {
                marker.lease = marker.lease.take().filter(|_| goes_on).and_then(|lease| fresh(dc, lease.exclusive));
            }
        };
        dc.index.update_marker(&owned, renewal).await.map(drop)
    };
    let heartbeat = async {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            // A failure here does no harm: the lease runs out, and the step still counts.
            let _ = renew(true).await;
        }
    };
    let result = tokio::select! { result = work => result, never = heartbeat => never };
    let ended = renew(false).await;
    result.and_then(|value| ended.map(|()| value))
}
