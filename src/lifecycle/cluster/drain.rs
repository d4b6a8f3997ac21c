//! Moving the pods off a node, by eviction, so that disruption budgets hold.

use std::collections::BTreeSet;
use std::time::Duration;

use super::permit::{claim, peers};
use super::snapshot::before_disruption;
use super::{etcd, nodes};
use crate::kubernetes::{Client, KubernetesError};
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::gate::{self, Verdict};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, Phase, Step};

/// For a cluster that may be destroyed, whose pods may have nowhere to go.
const SHORT_DRAIN: Duration = Duration::from_secs(5);

/// Cordons a node that is mid-step and evicts its pods.
pub async fn drain(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    limit: Duration,
) -> Result<(), Error> {
    let (api, hostname) = (cluster.kubernetes()?, &owned.marker.hostname);
    let wait = op.wait(format!("{hostname} to be drained"));
    let mut pods = None;
    loop {
        let seen = match attempt(dc, &api, owned, &mut pods).await {
            Ok(None) => return Ok(()),
            Ok(Some(seen)) => seen,
            Err(Error::Kubernetes(error)) => error.to_string(),
            Err(error) => return Err(error),
        };
        if wait.elapsed() > limit {
            let detail = format!(
                "{hostname} was not drained within {}: {seen}\n\nIt is still running. Let the pod go, or raise \
                 `rollout.drain_timeout`, and apply again; or take the edit back, and the next apply lifts the cordon.",
                humantime::format_duration(limit)
            );
            return Err(Error::refused("The drain is stuck", detail));
        }
        wait.not_yet(seen).await;
    }
}

/// One round. Only the `pods` that were there once the node was cordoned count: any later one tolerates the cordon.
async fn attempt(
    dc: &Datacenter,
    api: &Client,
    owned: &OwnedVm,
    pods: &mut Option<BTreeSet<String>>,
) -> Result<Option<String>, Error> {
    let nodes = api.nodes().await?;
    let Some(node) = nodes::find(&nodes, &owned.marker.hostname) else { return Ok(None) };
    if !node.is_cordoned() {
        dc.index.update_marker(owned, |marker| marker.step.iter_mut().for_each(|step| step.cordoned = true)).await?;
        api.set_cordon(node.name(), true).await?;
    }
    let mut left = api.pods_on(node.name()).await?;
    let counted = pods.get_or_insert_with(|| left.iter().map(|pod| pod.uid().to_owned()).collect());
    left.retain(|pod| pod.is_evictable() && counted.contains(pod.uid()));
    let mut seen = left.first().map(|pod| format!("the pod {pod} is still terminating"));
    for pod in left.iter().filter(|pod| !pod.is_terminating()) {
        if let Err(error) = api.evict(pod).await {
            seen = Some(format!("the pod {pod} cannot be evicted: {error}"));
        }
    }
    Ok(seen)
}

/// Lifts a node's cordon.
pub async fn uncordon(op: &Operation, cluster: &ClusterSpec, hostname: &str) -> Result<(), Error> {
    let api = cluster.kubernetes()?;
    let wait = op.wait(format!("Kubernetes to uncordon {hostname}"));
    let lift = async || -> Result<(), KubernetesError> {
        match nodes::find(&api.nodes().await?, hostname) {
            Some(node) => api.set_cordon(node.name(), false).await,
            None => Ok(()),
        }
    };
    while let Err(error) = lift().await {
        wait.not_yet(error).await;
    }
    Ok(())
}

/// Takes a running node out of service before its deletion. When the cluster `may_go`, nothing here holds it up.
pub async fn vacate(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    may_go: bool,
) -> Result<(), Error> {
    let (marker, listing) = (&owned.marker, dc.index.cached(Clone::clone).await?);
    let answers = match marker.address {
        Some(address) => cluster.talos()?.dial(address).await.map(drop),
        None => Ok(()),
    };
    if let (Err(error), Some(address)) = (answers, marker.address) {
        let is_down =
            may_go || etcd::peers_reach(cluster, &listing, address, Duration::from_secs(25)).await == Some(false);
        let detail = format!(
            "{} was left as it is: {}. If it is beyond repair, stop its VM.",
            marker.hostname,
            gate::Hold::Unreachable(error.to_string())
        );
        return if is_down { Ok(()) } else { Err(Error::refused("The node cannot be reached", detail)) };
    }
    if etcd::observe(dc, cluster, &listing).await?.members.is_none() {
        return Ok(());
    }
    if may_go {
        let snapshot = before_disruption(dc, op, cluster).await;
        for error in [snapshot, drain(dc, op, cluster, owned, SHORT_DRAIN).await].into_iter().filter_map(Result::err) {
            tracing::warn!("{}: going on, as the cluster may be destroyed: {error}", marker.hostname);
        }
        return Ok(());
    }

    let tolerated = vec!["nodeReady".to_owned()];
    let step = Step { phase: Phase::Begun, boot_id: String::new(), had_quorum: true, tolerated, cordoned: false };
    let wait = op.wait("room to take it down");
    let claimed = loop {
        let (peers, limit) = peers(&dc.index.reload().await?, cluster, marker);
        match gate::room(&peers, limit, marker.step.is_some()) {
            Verdict::Go => match claim(dc, cluster, owned, &step).await? {
                Some(claimed) => break claimed,
                None => wait.not_yet("another apply is at work").await,
            },
            Verdict::Wait(hold) => op.queue(wait.not_yet(hold)).await,
            Verdict::Refuse(hold) if wait.elapsed() < Duration::from_secs(3) => wait.not_yet(hold).await,
            Verdict::Refuse(hold) => {
                return Err(Error::refused(
                    "The node was left as it is",
                    format!("{} was not deleted: {hold}.", marker.hostname),
                ));
            }
            Verdict::Evict(_) => {}
        }
    };
    before_disruption(dc, op, cluster).await?;
    drain(dc, op, cluster, &claimed, cluster.rollout.drain_timeout).await
}
