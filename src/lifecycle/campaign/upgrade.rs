//! The version of Kubernetes, which only this module moves: on every node with the cluster's marker, whichever state
//! holds it.

use std::collections::VecDeque;

use async_trait::async_trait;
use futures::future::try_join_all;

use super::conduct::{Campaign, Participant};
use crate::lifecycle::Error;
use crate::lifecycle::cluster::versions::read;
use crate::lifecycle::cluster::{Permit, manifests, nodes};
use crate::lifecycle::decide::etcd::{Condition, Etcd};
use crate::lifecycle::operation::not_yet;
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::config::{Component, Objects, Role};
use crate::talos::version::KubernetesVersion;

/// Why Kubernetes cannot go from one version to another.
pub fn version_obstacle(from: &KubernetesVersion, to: &KubernetesVersion) -> Option<String> {
    let ((old_major, old_minor, _), (major, minor, _)) = (from.numbers(), to.numbers());
    let is_supported = old_major == major && (old_minor..=old_minor + 1).contains(&minor);
    (!is_supported).then(|| {
        format!(
            "from {from}, Kubernetes can only stay on {old_major}.{old_minor} or go to {old_major}.{}",
            old_minor + 1
        )
    })
}

/// Before etcd exists nothing runs, so control planes can take any version at once.
pub async fn preset(cluster: &ClusterSpec, etcd: &Etcd) -> Result<(), Error> {
    let empty = etcd.machines.values().filter(|machine| machine.condition == Condition::Empty);
    let version = &cluster.settings.kubernetes_version;
    let preset =
        |address| async move { read(cluster, address).await?.set(Component::of(Role::ControlPlane), version).await };
    try_join_all(empty.filter_map(|machine| machine.address).map(preset)).await.map(drop)
}

/// Moves each component in turn, one node at a time, so that nothing is ever newer than an API server.
pub struct Upgrade {
    /// Asks for the waits and the manifests even if every config is there already, as after an interruption.
    pub is_due: bool,
    /// Whether kube-proxy, CoreDNS and the other objects of the manifests follow.
    pub syncs_manifests: bool,
}

#[derive(Clone, Copy)]
pub enum Stage {
    Move(Component),
    ApplyManifests,
}

#[async_trait]
impl Campaign for Upgrade {
    type Stage = Stage;

    const NOT_DONE: &'static str = "Kubernetes was not upgraded";

    fn is_due(&self, cluster: &ClusterSpec, nodes: &[Participant]) -> bool {
        let lags = |node: &Participant| {
            let mut versions =
                Component::of(Role::ControlPlane).iter().filter_map(|each| node.found.config.kubernetes_version(*each));
            versions.any(|version| version != cluster.settings.kubernetes_version)
        };
        self.is_due || nodes.iter().any(lags)
    }

    fn steps<'a>(
        &self,
        cluster: &ClusterSpec,
        nodes: &'a [Participant],
    ) -> Result<VecDeque<(Stage, &'a Participant)>, String> {
        let wanted = &cluster.settings.kubernetes_version;
        for Participant { owned, found, .. } in nodes {
            let path =
                found.config.kubernetes_version(Component::ApiServer).and_then(|from| version_obstacle(&from, wanted));
            if let Some(obstacle) = path.or(found.talos.supports(wanted).err().map(|fault| fault.to_string())) {
                return Err(format!("{} cannot go to Kubernetes {wanted}: {obstacle}.", owned.marker.hostname));
            }
        }
        let moves = Component::of(Role::ControlPlane).iter().flat_map(|&component| {
            let runs_it =
                move |node: &&Participant| node.owned.marker.is_control_plane() || component == Component::Kubelet;
            nodes.iter().filter(runs_it).map(move |node| (Stage::Move(component), node))
        });
        Ok(moves
            .chain(nodes.first().filter(|_| self.syncs_manifests).map(|node| (Stage::ApplyManifests, node)))
            .collect())
    }

    fn leave_out(&self, hostname: &str) -> Result<String, String> {
        Ok(format!("{hostname} is off, so its kubelet keeps its version until an apply after its start."))
    }

    async fn advance(&self, permit: &Permit<'_>, stage: Stage, node: &Participant) -> Result<(), Error> {
        match stage {
            Stage::Move(component) => move_component(permit, node, component).await,
            Stage::ApplyManifests => {
                manifests::apply(permit.op, permit.cluster, &[node.address], &[Objects::All].into()).await
            }
        }
    }
}

async fn move_component(
    Permit { op, cluster, .. }: &Permit<'_>,
    node: &Participant,
    component: Component,
) -> Result<(), Error> {
    let (api, wanted, hostname) =
        (cluster.kubernetes()?, &cluster.settings.kubernetes_version, &node.owned.marker.hostname);
    let name = match component {
        Component::ApiServer => "kube-apiserver",
        Component::ControllerManager => "kube-controller-manager",
        Component::Scheduler => "kube-scheduler",
        Component::Proxy => "kube-proxy",
        Component::Kubelet => "kubelet",
    };
    // Whether it is there, or Ready, and whether it is at that version.
    let look = |_| async {
        let nodes = api.nodes().await.map_err(not_yet)?;
        let Some(node) = nodes::find(&nodes, hostname) else { return Ok((false, false)) };
        if component == Component::Kubelet {
            return Ok((node.unreadiness().is_none(), node.kubelet_version() == wanted.tag()));
        }
        let pods = api.pods_on(node.name()).await.map_err(not_yet)?;
        let pod = pods.iter().find(|pod| pod.runs(name));
        Ok((pod.is_some(), pod.is_some_and(|pod| pod.is_ready_at(&wanted.tag()))))
    };
    let wait = || op.wait(format!("{name} on {hostname} to run {wanted}"));
    let (was_well, _) = wait().until(look).await?;
    read(cluster, node.address).await?.set(&[component], wanted).await?;
    let has_moved = |waited| async move {
        match look(waited).await? {
            // No node is Ready without a CNI, and a scheduler can be switched off.
            (is_well, true) if is_well || !was_well => Ok(()),
            _ if !was_well && !matches!(component, Component::ApiServer | Component::Kubelet) => Ok(()),
            _ => Err(not_yet("it is not ready at that version")),
        }
    };
    wait().until(has_moved).await
}
