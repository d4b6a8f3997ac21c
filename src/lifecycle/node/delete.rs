//! Deleting a node without losing etcd, or data that nobody said could go.

use std::time::Duration;

use crate::lifecycle::cluster::{self, Turn, membership, nodes};
use crate::lifecycle::datacenter::{Datacenter, Lookup, OwnedVm};
use crate::lifecycle::decide::etcd::removal::Removal;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, NodeSpec, Stage, VmRef};
use crate::lifecycle::{Error, Finding, vm};
use crate::talos::config::Role;

/// How long a guest gets to shut down, in which Talos evicts its pods.
const GRACE: Duration = Duration::from_secs(60);
/// The same when the cluster may be destroyed, and its pods may have nowhere to go.
const SHORT_GRACE: Duration = Duration::from_secs(10);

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
    why: Deletion,
) -> Result<Option<Finding>, Error> {
    let cluster = &node.cluster;
    op.step(format!("looking for VM {}", vm.id));
    let found = match dc.index.locate(vm).await? {
        Lookup::Present(found) => found,
        gone => {
            let id = cluster.id();
            if node.role == Role::ControlPlane && dc.index.cached(|listing| listing.is_bootstrapped(&id)).await? {
                membership::evict_members_without_vm(dc, op, cluster).await?;
            }
            return Ok(vm::left_alone(&gone, vm, &node.hostname));
        }
    };
    let marker = found.notes.marker.clone().unwrap_or_else(|| node.lost_marker(vm));
    let mut owned = OwnedVm { vm: found.vm.clone(), marker };
    if found.notes.marker.is_none() {
        // Its siblings are found by their markers, and so is it.
        owned = dc.index.update_marker(&owned, |_| {}).await?;
    }
    vm::condemn(dc, &found, &owned.marker, &node.vm).await?;
    remove(dc, op, cluster, &owned, why).await.map(|()| None)
}

/// Takes a marked VM out of Kubernetes' service, etcd and Proxmox, in that order.
pub async fn remove(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    why: Deletion,
) -> Result<(), Error> {
    let (id, marker) = (cluster.id(), &owned.marker);
    let allowed = dc.allow_destroy.names(cluster.name());
    let was_attempted = dc.index.cached(|listing| listing.of(&id).any(|each| each.marker.bootstrap.is_some())).await?;
    let removal = Removal {
        hostname: &marker.hostname,
        allowed,
        is_replacement: why == Deletion::Replacement,
        never_finished: !marker.stage.is_finished() && !was_attempted,
        initial_voters: 0,
    };
    let is_teardown = allowed && !removal.is_replacement;
    let has_etcd = marker.is_control_plane() && marker.stage != Stage::Allocated;
    let is_serving = was_attempted && marker.stage == Stage::Ready && owned.vm.is_running().await?;
    let grace = match marker.stage {
        Stage::Ready if allowed => SHORT_GRACE,
        Stage::Ready => GRACE,
        _ => Duration::ZERO,
    };

    // The turn lasts until the VM is gone: a control plane that has left etcd would rejoin at its next boot.
    let work = dc.clusters.get(id);
    let mut turn = None;
    if has_etcd || (is_serving && !is_teardown) {
        // Others may have failed for this very node's sake, so their failure does not stop one that is down.
        let is_rollout = !is_teardown && is_serving && !marker.is_mid_step();
        turn = Some(Turn::take(op, &work, cluster, marker, is_rollout).await?);
    }
    if has_etcd {
        membership::check_removal(dc, cluster, removal).await?;
    }
    let retire = async {
        if is_serving {
            cluster::vacate(dc, op, cluster, owned, allowed).await?;
        }
        if has_etcd {
            membership::withdraw(dc, op, cluster, removal).await?;
        }
        vm::destroy(dc, op, owned, grace).await
    };
    cluster::under_lease(dc, owned.vm.id, retire).await?;
    turn.into_iter().for_each(Turn::finish);

    // The API may be gone for good. If it is only away, the cluster's own resource deletes the Node later.
    if was_attempted && let Err(error) = nodes::delete(&cluster.kubernetes()?, &marker.hostname).await {
        tracing::info!("{}: its Node was not deleted: {error}", marker.hostname);
    }
    Ok(())
}
