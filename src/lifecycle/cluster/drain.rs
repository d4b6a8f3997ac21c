//! Moving the pods off a node, by eviction, so that disruption budgets hold.

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use super::nodes;
use super::permit::Permit;
use crate::kubernetes::{Client, Pod};
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::{Etcd, Waited};
use crate::lifecycle::operation::not_yet;
use crate::lifecycle::spec::Drain;

/// How far a drain has got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Drained {
    Wholly,
    /// Some pods had nowhere to go. A Node may register at any moment, so the drain is repeated last thing.
    InPart,
}

impl Permit<'_> {
    /// Whether there is a Kubernetes to ask. It may have a quorum that we cannot see.
    pub async fn has_api(&self, etcd: &Etcd) -> Result<bool, Error> {
        Ok(etcd.members.is_some() || self.cluster.kubernetes()?.check_ready().await.is_ok())
    }

    /// Cordons a node that is mid-step and evicts its pods, as far as they have somewhere to go.
    pub async fn drain(&self, owned: &OwnedVm, limit: Duration) -> Result<Drained, Error> {
        let manner = self.cluster.rollout.drain;
        if manner == Drain::Skip {
            return Ok(Drained::Wholly);
        }
        let (api, hostname, pods) = (&self.cluster.kubernetes()?, &owned.marker.hostname, &OnceLock::new());
        let round = |waited: Waited| async move {
            let seen = match attempt(self.dc, api, owned, pods).await {
                Ok(Ok(drained)) => return Ok(drained),
                Ok(Err(seen)) => seen,
                Err(Error::Kubernetes(error)) => error.to_string(),
                Err(error) => return Err(error.into()),
            };
            if waited.time > limit && manner == Drain::Force {
                tracing::warn!("{hostname}: going on, although {seen}");
                return Ok(Drained::Wholly);
            }
            let detail = format!(
                "{hostname} was not drained within {}: {seen}\n\nIt is still running. Let the pod go, raise \
                 `rollout.drain_timeout` or set `drain = \"force\"`, and apply again; or take the edit back, and the next \
                 apply lifts the cordon.",
                humantime::format_duration(limit)
            );
            Err(if waited.time > limit { Error::refused("The drain is stuck", detail).into() } else { not_yet(seen) })
        };
        self.op.wait(format!("{hostname} to be drained")).until(round).await
    }

    pub async fn uncordon(&self, hostname: &str) -> Result<(), Error> {
        let api = self.cluster.kubernetes()?;
        let lift = |_| async {
            match nodes::find(&api.nodes().await.map_err(not_yet)?, hostname) {
                Some(node) => api.set_cordon(node.name(), false).await.map_err(not_yet),
                None => Ok(()),
            }
        };
        self.op.wait(format!("Kubernetes to uncordon {hostname}")).until(lift).await
    }
}

/// One round, which ends the drain or says what holds it up. Only the `pods` that were there once the node was
/// cordoned count: any later one tolerates the cordon.
async fn attempt(
    dc: &Datacenter,
    api: &Client,
    owned: &OwnedVm,
    pods: &OnceLock<BTreeSet<String>>,
) -> Result<Result<Drained, String>, Error> {
    let mut nodes = api.nodes().await?;
    let Some(node) = nodes::find(&nodes, &owned.marker.hostname).cloned() else { return Ok(Ok(Drained::Wholly)) };
    if nodes.len() == 1 {
        return Ok(Ok(Drained::InPart));
    }
    if !node.is_cordoned() {
        dc.index.update_marker(owned, |marker| marker.step.iter_mut().for_each(|step| step.cordoned = true)).await?;
        api.set_cordon(node.name(), true).await?;
        nodes = api.nodes().await?;
    }
    let mut left = api.pods_on(node.name()).await?;
    let counted = pods.get_or_init(|| left.iter().map(|pod| pod.uid().to_owned()).collect());
    // A budget that counts on a pod's coming back elsewhere would hold any other for ever.
    let can_move = |pod: &Pod| nodes.iter().any(|other| other.name() != node.name() && pod.may_go_to(other));
    left.retain(|pod| pod.is_evictable() && counted.contains(pod.uid()));
    let drained = if left.iter().all(can_move) { Drained::Wholly } else { Drained::InPart };
    left.retain(can_move);
    let mut seen = left.first().map(|pod| format!("the pod {pod} is still terminating"));
    for pod in left.iter().filter(|pod| !pod.is_terminating()) {
        if let Err(error) = api.evict(pod).await {
            seen = Some(format!("the pod {pod} cannot be evicted: {error}"));
        }
    }
    Ok(seen.map_or(Ok(drained), Err))
}
