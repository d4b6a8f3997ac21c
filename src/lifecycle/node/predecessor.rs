//! VMs that stand where a new node is to go: left by an interrupted run, or known to a state that is not this one.

use std::time::Duration;

use super::remove::{Deletion, remove};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::operation::{Group, Operation};
use crate::lifecycle::spec::{AllowDestroy, ClusterSpec, NodeSpec};
use crate::lifecycle::{Error, Finding, Subject, vm};

/// Removes what may be removed, and refuses what may not. Returns an unfinished VM that was being made from the same
/// `recipe`, and so can be resumed.
pub async fn resolve_conflicts(
    dc: &Datacenter,
    op: &Operation,
    node: &NodeSpec,
    recipe: &str,
) -> Result<Option<OwnedVm>, Error> {
    op.step("looking for VMs of this cluster");
    let cluster = &node.cluster;
    if !dc.index.cached(|listing| namesakes(listing, cluster)).await?.is_empty() {
        clear_namesakes(dc, op, cluster).await?;
    }
    let (twin, squatter) = dc.index.cached(|listing| neighbours(listing, node)).await?;
    if let Some(OwnedVm { vm, marker }) = squatter {
        let detail = format!(
            "{} ({vm}) has the address that {} is to get. Give one of them another.",
            marker.hostname, node.hostname
        );
        return Err(Finding::error(Subject::Nic(node.primary, "address"), "Address is in use", detail).into());
    }
    match twin {
        None => Ok(None),
        Some(twin) if twin.marker.stage.is_finished() => {
            let detail = vm::exists_already(&twin);
            Err(Error::about("hostname", "The node exists already", detail))
        }
        Some(twin) if twin.marker.recipe.as_deref() == Some(recipe) && twin.vm.host == node.vm.host => Ok(Some(twin)),
        Some(twin) => remove(dc, op, cluster, &twin, Deletion::Replacement).await.map(|()| None),
    }
}

/// The VM with this node's hostname, and another with its address.
fn neighbours(listing: &VmListing, node: &NodeSpec) -> (Option<OwnedVm>, Option<OwnedVm>) {
    let (id, address) = (node.cluster.id(), node.static_address());
    let is_twin = |each: &OwnedVm| each.marker.is_in(&id) && each.marker.hostname == node.hostname;
    let is_squatter = |each: &OwnedVm| !is_twin(each) && address.is_some() && each.marker.address == address;
    let find = |test: &dyn Fn(&OwnedVm) -> bool| listing.owned.values().find(|each| test(each)).cloned();
    (find(&is_twin), find(&is_squatter))
}

/// VMs of a cluster that has this one's name but other CAs.
fn namesakes(listing: &VmListing, cluster: &ClusterSpec) -> Vec<OwnedVm> {
    let id = cluster.id();
    let is_namesake =
        |each: &&OwnedVm| each.marker.cluster.as_ref().is_some_and(|of| of.name == cluster.name() && of.id != id);
    listing.owned.values().filter(is_namesake).cloned().collect()
}

/// A crash can lose freshly made CAs, which leaves VMs that are good for nothing. But an empty backend looks just the
/// same, so they go only on the user's word, and never if they may hold data.
async fn clear_namesakes(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let _turn = dc.turns.take(op, Group::Cluster(cluster.id())).await;
    let listing = dc.index.reload().await?;
    let (namesakes, name) = (namesakes(&listing, cluster), cluster.name());
    let way_out = if namesakes.is_empty() {
        return Ok(());
    } else if namesakes.iter().any(|each| each.marker.bootstrap.is_some()) {
        "That cluster has been bootstrapped, so it is never rebuilt. Restore its state or its `machine_secrets`, give \
         this one another name, or delete those VMs by hand."
            .to_owned()
    } else if !listing.unread.is_empty() {
        "They could be rebuilt if none of them was ever bootstrapped, but some VMs cannot be read. Bring every Proxmox \
         host online."
            .to_owned()
    } else if !dc.allow_destroy.names(name) {
        format!(
            "None of them was ever bootstrapped, so they can be destroyed and rebuilt. {}",
            AllowDestroy::advice(name)
        )
    } else {
        for namesake in &namesakes {
            vm::destroy(dc, op, namesake, Duration::ZERO).await?;
        }
        return Ok(());
    };
    let vms: Vec<String> = namesakes.iter().map(|each| format!("{} ({})", each.marker.hostname, each.vm)).collect();
    let detail = format!(
        "These VMs belong to a cluster that is also called {name} but has other CAs: {}. Is this the right state and \
         backend? Nothing was changed.\n\n{way_out}",
        vms.join(", ")
    );
    Err(Error::about("cluster", "Another cluster has this name", detail))
}
