//! Whether a node's kubelet and static pods have followed its config. Talos answers before any of them has, and calls
//! a node ready whose pods have not been reported yet.

use std::time::Duration;

use crate::lifecycle::Error;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::{Applying, Node, Service, TalosError};

/// How long Talos may take to work out from a config what a component has to run.
const SETTLING: Duration = Duration::from_secs(3);

/// What applying a config has done.
#[derive(Clone, Copy, PartialEq)]
pub enum Applied {
    /// Nothing: the node takes it only at a boot.
    Not,
    Quietly,
    /// A static pod is going to restart.
    ToPods,
}

/// What a config is known to restart.
#[derive(Clone, Copy, PartialEq)]
pub enum Restarts {
    Nothing,
    /// The kubelet or a static pod, by its settings.
    Something,
    /// The kubelet and any static pods, by their CAs. Its settings do not show that.
    Kubelet,
}

/// Applies a config at once, and waits for the kubelet if that restarts.
pub async fn apply(op: &Operation, node: &Node, config: &str, expected: Restarts) -> Result<Applied, Error> {
    let (before, was) = tokio::try_join!(node.components(), kubelet(node))?;
    op.step("applying its config");
    if !node.apply(config, Applying::Now).await? {
        return Ok(Applied::Not);
    }
    let before = &before;
    let shows = expected == Restarts::Something || (expected == Restarts::Kubelet && !before.pods.is_empty());
    let look = |waited: Waited| async move {
        match node.components().await.map_err(not_yet)? {
            now if now == *before && shows && waited.is_within(SETTLING) => Err(not_yet("nothing has changed yet")),
            now => Ok(now),
        }
    };
    let after = op.wait("Talos to take its config in").until(look).await?;
    if let Some(was) =
        was.filter(|was| was.healthy && (after.kubelet != before.kubelet || expected == Restarts::Kubelet))
    {
        let (was, is_certain) = (&was, after.kubelet != before.kubelet);
        let is_back = |waited: Waited| async move {
            let is_new = |now: &Service| now.since != was.since || !(is_certain || waited.is_within(10 * SETTLING));
            let is_back = kubelet(node).await.map_err(not_yet)?.is_some_and(|now| now.healthy && is_new(&now));
            is_back.then_some(()).ok_or_else(|| not_yet("it is not healthy with its new settings"))
        };
        op.wait("its kubelet to restart").advising("`talosctl logs kubelet` says why.").until(is_back).await?;
    }
    Ok(if after.pods == before.pods { Applied::Quietly } else { Applied::ToPods })
}

async fn kubelet(node: &Node) -> Result<Option<Service>, TalosError> {
    Ok(node.services().await?.into_iter().find(|service| service.id == "kubelet"))
}

/// Why a control plane's pods are not all Ready; `None` once they are. Where one `may_be_old`, it has to carry the
/// versions that Talos gave it too, which only Kubernetes shows.
pub async fn lag(cluster: &ClusterSpec, node: &Node, may_be_old: bool) -> Option<String> {
    let look = async {
        let (wanted, name) = tokio::try_join!(node.components(), node.node_name())?;
        let mirrors = if may_be_old { cluster.kubernetes()?.pods_on(&name).await? } else { Vec::new() };
        for (component, annotations) in &wanted.pods {
            let is_new = mirrors.iter().any(|pod| pod.runs(component) && pod.carries(annotations) && pod.is_ready());
            if (may_be_old && !is_new) || node.static_pod_is_ready(component, &name).await? != Some(true) {
                return Ok(Some(format!("{component} is not ready with its config")));
            }
        }
        Ok::<_, Error>(wanted.pods.is_empty().then(|| "its static pods have not been made".to_owned()))
    };
    look.await.unwrap_or_else(|error| Some(error.to_string()))
}
