//! Changing etcd's members. Callers hold the cluster's lock.

use std::time::Duration;

use super::etcd::observe;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::etcd::removal::{self, Hold, Next, Removal};
use crate::lifecycle::decide::etcd::{Condition, Etcd};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{AllowDestroy, ClusterSpec};

/// How long etcd may refuse a change, or lack a leader after one. It wants its members connected for five seconds.
const SETTLING: Duration = Duration::from_secs(45);

/// Fails now if [`withdraw`] would refuse, so that a node which has to stay is not drained first.
pub async fn check_removal(dc: &Datacenter, cluster: &ClusterSpec, removal: Removal<'_>) -> Result<(), Error> {
    let etcd = observe(dc, cluster, &dc.index.reload().await?).await?;
    let initial_voters = dc.clusters.get(cluster.id()).initial_voters.get().copied().unwrap_or_default();
    match removal::next(&etcd, Removal { initial_voters, ..removal }) {
        Next::Refuse(hold) => Err(refusal(cluster, &etcd, removal, &hold)),
        _ => Ok(()),
    }
}

/// Takes a control plane out of etcd, or says why it has to stay. `initial_voters` is filled in here.
pub async fn withdraw(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    removal: Removal<'_>,
) -> Result<(), Error> {
    let (hostname, work) = (removal.hostname, dc.clusters.get(cluster.id()));
    let listing = dc.index.reload().await?;
    let wait = op.wait(format!("{hostname} to leave etcd"));
    let mut had_quorum = false;
    loop {
        let etcd = observe(dc, cluster, &listing).await?;
        if had_quorum && etcd.members.is_none() && wait.elapsed() < SETTLING {
            wait.not_yet("etcd is electing a leader").await;
            continue;
        }
        had_quorum = etcd.members.is_some();
        let initial_voters = work.initial_voters.get().copied().unwrap_or_default();
        let attempt = match removal::next(&etcd, Removal { initial_voters, ..removal }) {
            Next::Proceed => return Ok(()),
            Next::Leave => leave(cluster, &etcd, hostname).await,
            Next::Evict(id) => evict(cluster, &etcd, id).await,
            Next::Wait(hold) if wait.elapsed() < SETTLING => {
                wait.not_yet(hold).await;
                continue;
            }
            Next::Wait(hold) | Next::Refuse(hold) => return Err(refusal(cluster, &etcd, removal, &hold)),
        };
        match attempt {
            Ok(()) => wait.not_yet("etcd still lists it").await,
            Err(error) if wait.elapsed() < SETTLING => wait.not_yet(error).await,
            Err(error) if removal.allowed && !removal.is_replacement => {
                tracing::warn!("{hostname}: going without leaving etcd, as the cluster may be destroyed: {error}");
                return Ok(());
            }
            Err(error) => return Err(error),
        }
    }
}

fn refusal(cluster: &ClusterSpec, etcd: &Etcd, removal: Removal<'_>, hold: &Hold) -> Error {
    let (name, hostname) = (cluster.name(), removal.hostname);
    let mut detail = format!("{hostname} was left as it is: {hold}. The control planes: {}.", etcd.summary());
    if !removal.allowed {
        detail += &format!(
            "\n\nTearing the cluster down needs no quorum, and loses its data. {}",
            AllowDestroy::advice(name)
        );
    }
    Error::refused("Deleting this control plane would endanger etcd", detail)
}

async fn leave(cluster: &ClusterSpec, etcd: &Etcd, hostname: &str) -> Result<(), Error> {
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

/// Removes the members whose machines are gone: etcd takes no new member while a voter is down.
pub async fn evict_members_without_vm(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let work = dc.clusters.get(cluster.id());
    let _lock = op.queue(work.lock.lock()).await;
    op.step("looking for etcd members whose VM is gone");
    let etcd = observe(dc, cluster, &dc.index.reload().await?).await?;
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
    let wait = op.wait(format!("{} to join etcd", hostnames.join(", ")));
    loop {
        let etcd = observe(dc, cluster, &dc.index.cached(Clone::clone).await?).await?;
        let laggard =
            hostnames.iter().find_map(|hostname| match (etcd.member(hostname), etcd.machines.get(*hostname)) {
                (Some(member), _) if member.is_learner => Some(format!("{hostname} is still a learner")),
                (Some(_), Some(machine)) if machine.condition == Condition::Healthy => None,
                _ => Some(etcd.summary()),
            });
        match laggard {
            Some(seen) => wait.not_yet(seen).await,
            None => return Ok(()),
        }
    }
}
