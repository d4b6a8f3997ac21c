//! Seeing the claims of other processes in a large cluster, without reading every marker at every turn.
//!
//! A process that has read them all leaves its name in one, as `watcher`. Whoever else claims a node erases that name, and
//! reads all markers again, before going on. So as long as the name stands, the nodes that were at rest still are: either
//! the watcher finds it gone, or its own claim was written before the erasure and the other process sees that.

use std::sync::Arc;

use futures::future::try_join_all;

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::spec::{ClusterSpec, Marker};
use crate::proxmox::VmId;

/// With fewer marked VMs, reading them all costs little more.
const LARGE: usize = 16;

/// The markers as they are now, as far as the cluster's turns depend on them.
pub async fn look(dc: &Datacenter, cluster: &ClusterSpec) -> Result<VmListing, Error> {
    let work = dc.clusters.get(cluster.id());
    let watched = undisturbed(dc, cluster, &mut work.watch.lock().await.post).await?;
    match watched {
        Some(listing) => Ok(listing),
        None => dc.index.reload().await,
    }
}

/// The same once a claim has been written to `own`. From then on, every other process sees that claim. Claims that
/// are written at the same time share one reading.
pub async fn after_claim(dc: &Datacenter, cluster: &ClusterSpec, own: &OwnedVm) -> Result<VmListing, Error> {
    let (work, before) = (dc.clusters.get(cluster.id()), dc.index.cached(|listing| listing.serial).await?);
    let mut watch = work.watch.lock().await;
    if watch.confirmed > before {
        return dc.index.listing(false).await;
    }
    let listing = confirm(dc, cluster, own, &mut watch.post).await?;
    watch.confirmed = listing.serial;
    Ok(listing)
}

async fn confirm(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    own: &OwnedVm,
    post: &mut Option<VmId>,
) -> Result<VmListing, Error> {
    if let Some(listing) = undisturbed(dc, cluster, post).await? {
        return Ok(listing);
    }
    let id = cluster.id();
    let (watches, mut has_told) = (dc.index.cached(may_be_watched).await?, false);
    let sign = |marker: &mut Marker| marker.watcher = Some(dc.holder.clone());
    if watches {
        dc.index.update_marker(own, sign).await?;
    }
    loop {
        let listing = dc.index.reload().await?;
        let erase = |marker: &mut Marker| drop(marker.watcher.take_if(|watcher| *watcher != dc.holder));
        let rivals = listing.of(&id).filter(|each| has_rival(dc, &each.marker));
        if !try_join_all(Vec::from_iter(rivals.map(|each| dc.index.update_marker(each, erase)))).await?.is_empty() {
            continue;
        }
        // A name may stand in a marker that cannot be read now. Its bearer reads the control planes, and finds ours there.
        let control_plane =
            listing.of(&id).find(|each| each.marker.is_control_plane() && watches && !listing.unread.is_empty());
        match control_plane.filter(|each| each.marker.watcher.is_none() && !std::mem::replace(&mut has_told, true)) {
            Some(each) => dc.index.update_marker(each, sign).await.map(drop)?,
            None => {
                *post = watches.then_some(own.vm.id);
                return Ok(listing);
            }
        }
    }
}

fn has_rival(dc: &Datacenter, marker: &Marker) -> bool {
    marker.watcher.as_ref().is_some_and(|watcher| *watcher != dc.holder)
}

/// Whether any process may be watching.
pub fn may_be_watched(listing: &VmListing) -> bool {
    listing.owned.len() + listing.unread.len() >= LARGE
}

/// A new reading of the nodes that are not at rest, if this process's name still stands at its `post`, and no other.
async fn undisturbed(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    post: &mut Option<VmId>,
) -> Result<Option<VmListing>, Error> {
    let (Some(vm), id) = (*post, cluster.id()) else { return Ok(None) };
    let is_at_rest = |marker: &Marker| {
        marker.stage.is_finished() && marker.step.is_none() && marker.lease.is_none() && !marker.is_control_plane()
    };
    let listing =
        dc.index.reload_but(|marker| marker.vm_id != vm && (is_at_rest(marker) || !marker.is_in(&id))).await?;
    let stands = listing.owned.get(&vm).is_some_and(|owned| owned.marker.watcher.as_ref() == Some(&dc.holder))
        && !listing.of(&id).any(|each| has_rival(dc, &each.marker));
    post.take_if(|_| !stands);
    Ok(stands.then_some(listing))
}

/// Runs work on a node. The last to end takes the name away, which spares the next process the erasure.
pub async fn during<T>(dc: &Datacenter, cluster: &ClusterSpec, work: impl Future<Output = T>) -> T {
    let shared = dc.clusters.get(cluster.id());
    let presence = shared.watch.clone();
    let result = work.await;
    drop(presence);
    if Arc::strong_count(&shared.watch) == 1
        && let Some(vm) = shared.watch.lock().await.post.take()
        && let Ok(Some(owned)) = dc.index.cached(|listing| listing.owned.get(&vm).cloned()).await
    {
        // One that stays does no harm.
        let _ = dc.index.record(&owned, |marker| drop(marker.watcher.take_if(|watcher| *watcher == dc.holder))).await;
    }
    result
}
