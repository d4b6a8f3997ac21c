//! Leases in the markers, by which processes see each other's work.

use std::time::{Duration, SystemTime};

use super::permit::View;
use super::watch;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::gate::{self, Absence, Peer};
use crate::lifecycle::operation::{Doing, Operation};
use crate::lifecycle::spec::{Activity, ClusterSpec, Lease, Marker, Step};
use crate::proxmox::VmId;

/// How long a lease outlives a process that was killed.
const LEASE: Duration = Duration::from_secs(20);

/// The same for a word that it waits, which is not worth frequent writes.
const WAITING: Duration = Duration::from_secs(120);
/// The characters of that word.
const MAX_WORDS: usize = 160;

fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs())
}

/// A fresh lease for this process.
pub fn fresh(dc: &Datacenter, exclusive: bool) -> Option<Lease> {
    Some(Lease { holder: dc.holder.clone(), expires: now() + LEASE.as_secs(), exclusive })
}

impl Marker {
    /// A lease from far in the future is a wrong clock's, and would never end.
    pub fn is_attended(&self) -> bool {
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

impl Activity {
    /// Whether its process is still there, to judge by these markers.
    pub fn is_current(&self, listing: &VmListing) -> bool {
        let is_held =
            |marker: &Marker| marker.is_attended() && marker.lease.iter().any(|lease| lease.holder == self.holder);
        now() < self.expires || listing.owned.values().any(|each| is_held(&each.marker))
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
/// least one sees the other. Whoever does steps back. Work that `takes_room` is also held up by a change that has failed.
pub async fn claim(dc: &Datacenter, cluster: &ClusterSpec, view: &View, takes_room: bool) -> Result<bool, Error> {
    let (View { owned, step, is_exclusive, .. }, earlier) = (view, view.owned.marker.step.clone());
    let take = |marker: &mut Marker| {
        if !marker.is_taken(dc) {
            // A parked step counts for nothing but its cordon.
            let cordoned = marker.step.as_ref().is_some_and(|step| step.cordoned);
            if !marker.is_mid_step() && step.is_some() {
                marker.step = step.clone().map(|step| Step { cordoned, ..step });
            }
            (marker.lease, marker.activity) = (fresh(dc, *is_exclusive), None);
        }
    };
    let claimed = dc.index.update_marker(owned, take).await?;
    if !claimed.marker.is_leased_by(dc) {
        return Ok(false);
    }
    let (peers, limit) =
        peers(dc, &watch::after_claim(dc, cluster, &claimed).await?, cluster, &claimed.marker, *is_exclusive);
    if gate::room::<()>(&peers, limit, !takes_room || earlier.is_some() || view.is_idle()).is_none() {
        return Ok(true);
    }
    dc.index.update_marker(&claimed, |marker| (marker.lease, marker.step) = (None, earlier.clone())).await?;
    tokio::time::sleep(Duration::from_millis(fastrand::u64(..1000))).await;
    Ok(false)
}

/// Runs work on a node, keeps alive any lease that it takes, and gives that up when the work ends. Meanwhile the marker
/// says what the work is at.
pub async fn keep<T>(
    (dc, op): (&Datacenter, &Operation),
    id: VmId,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    let heartbeat = async {
        loop {
            tokio::time::sleep(LEASE / 4).await;
            // A failure here does no harm: the lease runs out, and the step still counts.
            let _ = renew(dc, id, op.doing()).await;
        }
    };
    let result = tokio::select! { result = work => result, never = heartbeat => never };
    let ended = let_go(dc, id).await;
    result.and_then(|value| ended.map(|()| value))
}

async fn renew(dc: &Datacenter, id: VmId, Doing { words, is_waiting, is_queued }: Doing) -> Result<(), Error> {
    let (doing, expires) = (String::from_iter(words.chars().take(MAX_WORDS)), now() + WAITING.as_secs());
    let activity = Activity { holder: dc.holder.clone(), doing, is_queued, expires };
    let due = |listing: &VmListing| {
        let is_said =
            |said: &Activity| said.holder == dc.holder && said.doing == activity.doing && said.is_current(listing);
        let is_due = |OwnedVm { marker, .. }: &&OwnedVm| {
            marker.is_leased_by(dc) || (is_waiting && !marker.is_taken(dc) && !marker.activity.iter().any(is_said))
        };
        listing.owned.get(&id).filter(is_due).cloned()
    };
    let Some(owned) = dc.index.cached(due).await? else { return Ok(()) };
    let renewal = |marker: &mut Marker| {
        if marker.is_leased_by(dc) {
            marker.lease = marker.lease.take().and_then(|lease| fresh(dc, lease.exclusive));
            marker.activity = Some(Activity { expires: now() + LEASE.as_secs(), ..activity.clone() });
        } else if !marker.is_taken(dc) {
            marker.activity = Some(activity.clone());
        }
    };
    dc.index.update_marker(&owned, renewal).await.map(drop)
}

async fn let_go(dc: &Datacenter, id: VmId) -> Result<(), Error> {
    let Some(owned) = dc.index.cached(|listing| listing.owned.get(&id).cloned()).await? else { return Ok(()) };
    let clear = |marker: &mut Marker| {
        marker.lease.take_if(|lease| lease.holder == dc.holder);
        marker.activity.take_if(|activity| activity.holder == dc.holder || activity.expires <= now());
    };
    dc.index.record(&owned, clear).await.map(drop)
}
