//! Nodes as Kubernetes knows them.

use std::time::Duration;

use super::etcd;
use crate::kubernetes::{Client, KubernetesError, Node, NodeTaint};
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::{ClusterSpec, Member, NodeSpec, short_name};
use crate::talos::config::Role;

/// How long the API of a cluster with quorum may be away, as while the VIP moves.
const API_PATIENCE: Duration = Duration::from_secs(30);
/// How long a new worker may take from its boot to being Ready.
const SERVICE_PATIENCE: Duration = Duration::from_secs(300);

/// A node's Node, which goes by its hostname with or without a domain.
pub fn find<'a>(nodes: &'a [Node], hostname: &str) -> Option<&'a Node> {
    let exact = nodes.iter().find(|node| node.name() == hostname);
    exact.or_else(|| {
        let has_one_domain = |node: &Node| node.name().contains('.') != hostname.contains('.');
        nodes.iter().find(|node| has_one_domain(node) && short_name(node.name()) == short_name(hostname))
    })
}

/// Sets the labels that a member's kubelet may not, as soon as it has registered.
pub async fn label(op: &Operation, cluster: &ClusterSpec, member: &Member) -> Result<(), Error> {
    if member.admin_labels.is_empty() {
        return Ok(());
    }
    let api = cluster.kubernetes()?;
    let attempt = |_| async {
        api.label_node(registered(&api, &member.hostname).await?.name(), &member.admin_labels).await.map_err(not_yet)
    };
    op.wait(format!("{} to register with Kubernetes, to label it", member.hostname)).until(attempt).await
}

/// Whether a Node lacks a label or a taint of ours that Talos would not put back.
pub fn has_lost_labels(nodes: &[Node], node: &NodeSpec) -> bool {
    // Talos gives a control plane its role and its taints in one write.
    let is_dressed = |found: &&Node| node.role == Role::Worker || found.is_control_plane();
    find(nodes, &node.hostname).filter(is_dressed).is_some_and(|found| {
        !(node.admin_labels().iter().all(|(key, value)| found.has_label(key, value))
            && taints(node).all(|taint| found.has_taint(&taint)))
    })
}

fn taints(node: &NodeSpec) -> impl Iterator<Item = NodeTaint> {
    node.taints.iter().map(|(key, taint)| NodeTaint::new(key, taint.value(), taint.effect()))
}

/// Brings a node's restricted labels and its taints from `known` to `wanted`. A worker's kubelet may change neither.
pub async fn set_labels(op: &Operation, known: &NodeSpec, wanted: &NodeSpec) -> Result<(), Error> {
    let dropped = known.admin_labels().into_keys().map(|key| (key, None));
    let labels = dropped.chain(wanted.admin_labels().into_iter().map(|(key, value)| (key, Some(value)))).collect();
    let api = wanted.cluster.kubernetes()?;
    let wait = op.wait(format!("Kubernetes to take the labels and taints of {}", wanted.hostname));
    let is_ours = |key: &String| known.taints.contains_key(key) || wanted.taints.contains_key(key);
    wait.until(|_| async {
        let node = registered(&api, &wanted.hostname).await?;
        let others = node.taints().iter().filter(|taint| !is_ours(&taint.key)).cloned();
        let taints: Vec<_> = others.chain(taints(wanted)).collect();
        api.set_labels_and_taints(&node, &labels, &taints).await.map_err(not_yet)
    })
    .await
}

async fn registered(api: &Client, hostname: &str) -> Result<Node, Setback> {
    find(&api.nodes().await.map_err(not_yet)?, hostname).cloned().ok_or_else(|| not_yet("there is no such Node"))
}

/// Waits until a new worker takes pods, and says whether it came to that. Without a CNI no Node is Ready.
pub async fn await_service(op: &Operation, cluster: &ClusterSpec, hostname: &str) -> Result<bool, Error> {
    let api = &cluster.kubernetes()?;
    let look = |waited: Waited| async move {
        let nodes = api.nodes().await.unwrap_or_default();
        let has_cni = nodes.iter().any(|node| node.unreadiness().is_none());
        match find(&nodes, hostname)
            .map_or(Some("it has not registered"), |node| node.unreadiness().filter(|_| has_cni))
        {
            Some(reason) if waited.is_within(SERVICE_PATIENCE) => Err(not_yet(reason)),
            reason => Ok(reason.is_none()),
        }
    };
    op.wait(format!("{hostname} to be Ready")).until(look).await
}

/// Deletes the Node of a machine that is gone. Talos never does.
pub async fn delete(api: &Client, hostname: &str) -> Result<(), KubernetesError> {
    match find(&api.nodes().await?, hostname) {
        Some(node) => api.delete_node(node.name()).await,
        None => Ok(()),
    }
}

/// Deletes the Node that a machine of this name has left, if it `is_stale`. The new kubelet would take it over with its
/// cordon, and the marker that said whose that was goes with the old installation.
pub async fn forget(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    hostname: &str,
    is_stale: fn(&Node) -> bool,
) -> Result<(), Error> {
    let api = &cluster.kubernetes()?;
    let forget = move || async move {
        match find(&api.nodes().await?, hostname).filter(|node| is_stale(node)) {
            Some(node) => api.delete_node(node.name()).await,
            None => Ok(()),
        }
    };
    let attempt = |waited: Waited| async move {
        let Err(error) = forget().await else { return Ok(()) };
        // The API may be waiting for this very node.
        if etcd::look(dc, cluster).await?.members.is_some() && waited.is_within(API_PATIENCE) {
            return Err(not_yet(error));
        }
        tracing::warn!("{hostname}: going on without a look for an earlier Node: {error}");
        Ok(())
    };
    op.wait(format!("Kubernetes to forget an earlier {hostname}")).until(attempt).await
}
