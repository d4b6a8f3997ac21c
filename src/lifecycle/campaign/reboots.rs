//! Rebooting nodes as they are, each in its turn.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;

use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, Marker, Member};
use crate::lifecycle::{Error, Finding, Subject, node};

/// Reboots those of these nodes that run, and returns what the user should know.
pub async fn reboot(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    members: &[Member],
) -> Result<Vec<Finding>, Error> {
    op.step("looking for the nodes");
    dc.require_quorum().await?;
    let (listing, mut due, mut findings) = (dc.index.reload().await?, BTreeMap::new(), Vec::new());
    for Member { vm, hostname, address, .. } in members {
        let Some(owned) = listing.owned.get(&vm.id).filter(|owned| owned.marker.token == vm.token) else {
            let detail = format!(
                "Nothing was rebooted: VM {} of {hostname} is gone, cannot be read, or has lost its marker. Mend that with \
                 an apply, or leave the node out.",
                vm.id
            );
            return Err(Error::about("nodes", "A node is missing", detail));
        };
        if owned.vm.is_running().await? {
            due.insert(vm.id, (owned, owned.marker.address.unwrap_or(*address)));
        } else {
            findings.push(Finding::warning(
                Subject::Whole,
                "A node was left out",
                format!("{hostname} is off, and stays so."),
            ));
        }
    }
    reboot_each((dc, op, cluster), members, due.into_values().collect(), |_| {}).await.map(|()| findings)
}

/// Each is drained as its entry in `members` says, if it has one. A `record` is made in its marker once it is back.
pub(super) async fn reboot_each(
    (dc, op, cluster): (&Datacenter, &Operation, &ClusterSpec),
    members: &[Member],
    nodes: Vec<(&OwnedVm, IpAddr)>,
    record: impl Fn(&mut Marker) + Copy + Send + Sync,
) -> Result<(), Error> {
    let reboot = |op: Arc<Operation>, (owned, address): (OwnedVm, IpAddr)| async move {
        let mut cluster = cluster.clone();
        let own = members.iter().find(|member| member.vm.id == owned.vm.id).and_then(|member| member.drain);
        cluster.rollout.drain = own.unwrap_or(cluster.rollout.drain);
        node::reboot((dc, &op, &cluster), (&owned, address), &record).await?;
        op.tell("rebooted, and well again");
        Ok(())
    };
    let named = nodes.into_iter().map(|(owned, address)| (owned.marker.hostname.as_str(), (owned.clone(), address)));
    op.on_each(Vec::from_iter(named), reboot).await
}

/// A warning for a plan, if the cluster cannot spare a control plane while that `does` something.
pub async fn outage(dc: &Datacenter, cluster: &ClusterSpec, does: &str) -> Option<Finding> {
    let id = cluster.id();
    let count = |listing: &VmListing| listing.of(&id).filter(|each| each.marker.is_control_plane()).count();
    matches!(dc.index.cached(count).await, Ok(1 | 2)).then(|| {
        let detail = format!("With fewer than three control planes, Kubernetes does not answer while one {does}.");
        Finding::warning(Subject::Whole, "This is an outage", detail)
    })
}
