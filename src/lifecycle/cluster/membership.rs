//! Changing etcd's members. Callers hold the turn of the control planes, unless the member has no VM.

use super::etcd;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::Etcd;
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::ClusterSpec;

/// Has a control plane leave etcd.
pub async fn leave(cluster: &ClusterSpec, etcd: &Etcd, hostname: &str) -> Result<(), Error> {
    tracing::info!("{hostname}: leaving etcd");
    let address = etcd.machines.get(hostname).and_then(|machine| machine.address).ok_or_else(nobody_to_ask)?;
    Ok(cluster.talos()?.dial(address).await?.leave_etcd().await?)
}

/// Has a healthy member remove another.
pub async fn evict(cluster: &ClusterSpec, etcd: &Etcd, id: u64) -> Result<(), Error> {
    let others = etcd.voters().filter(|member| member.id != id && etcd.is_healthy(member));
    let address = others.filter_map(|member| etcd.machine_of(member)?.1.address).next().ok_or_else(nobody_to_ask)?;
    tracing::info!("{}: removing member {id:x} from etcd", cluster.name());
    Ok(cluster.talos()?.dial(address).await?.remove_etcd_member(id).await?)
}

fn nobody_to_ask() -> Error {
    Error::refused("etcd cannot be changed", "No healthy member of etcd has an address that we know. Apply again.")
}

/// Removes the members whose machines are gone: etcd takes no new member while a voter is down. It takes no turn, since
/// whoever has that may be waiting for the new member.
pub async fn evict_members_without_vm(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let work = dc.clusters.get(cluster.id());
    let _alone = work.evicting.lock().await;
    op.step("looking for etcd members whose VM is gone");
    let etcd = etcd::observe(dc, cluster, &dc.index.reload().await?).await?;
    for ghost in etcd.members_without_vm() {
        evict(cluster, &etcd, ghost.id).await?;
    }
    Ok(())
}

/// Waits until these control planes are healthy voters.
pub async fn await_voters(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    hostnames: &[&str],
) -> Result<(), Error> {
    let look = |_| async {
        let etcd = etcd::look(dc, cluster).await?;
        hostnames.iter().find_map(|hostname| etcd.lag(hostname)).map_or(Ok(()), |lag| Err(not_yet(lag)))
    };
    op.wait(format!("{} to join etcd", hostnames.join(", "))).until(look).await
}
