//! Deleting a node without losing etcd, or data that nobody said could go.

use super::remove::{Deletion, remove};
use crate::lifecycle::cluster::membership;
use crate::lifecycle::datacenter::{Datacenter, Lookup, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{NodeSpec, VmRef};
use crate::lifecycle::{Error, Finding, vm};
use crate::talos::config::Role;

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
