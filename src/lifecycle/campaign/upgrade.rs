//! The version of Kubernetes, which only this module moves: on every node with the cluster's marker, whichever state
//! holds it.

use std::collections::VecDeque;

use futures::future::try_join_all;

use super::conduct::{Campaign, Participant};
use crate::lifecycle::Error;
use crate::lifecycle::cluster::versions::read;
use crate::lifecycle::cluster::{Permit, manifests, nodes};
use crate::lifecycle::decide::etcd::{Condition, Etcd};
use crate::lifecycle::decide::route;
use crate::lifecycle::operation::not_yet;
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::config::{Component, Objects, Role};
use crate::talos::version::KubernetesVersion;

/// Before etcd exists nothing runs, so control planes can take any version at once.
pub async fn preset(cluster: &ClusterSpec, etcd: &Etcd) -> Result<(), Error> {
    let empty = etcd.machines.values().filter(|machine| machine.condition == Condition::Empty);
    let version = &cluster.settings.kubernetes_version;
    let preset =
        |address| async move { read(cluster, address).await?.set(Component::of(Role::ControlPlane), version).await };
    try_join_all(empty.filter_map(|machine| machine.address).map(preset)).await.map(drop)
}

/// Moves each component in turn, one node and one minor at a time, so that nothing is ever newer than an API server.
pub struct Upgrade {
    /// Asks for the waits and the manifests even if every config is there already, as after an interruption.
    pub is_due: bool,
    /// Whether kube-proxy, CoreDNS and the other objects of the manifests follow.
    pub syncs_manifests: bool,
}

#[derive(Clone)]
pub enum Stage {
    Move(Component, KubernetesVersion),
    ApplyManifests,
}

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
            let path = found
                .config
                .kubernetes_version(Component::ApiServer)
                .and_then(|from| route::kubernetes_obstacle(&from, wanted));
            if let Some(obstacle) = path.or(found.talos.supports(wanted).err().map(|fault| fault.to_string())) {
                return Err(format!("{} cannot go to Kubernetes {wanted}: {obstacle}.", owned.marker.hostname));
            }
        }
        let version = |node: &Participant, component| node.found.config.kubernetes_version(component);
        let oldest =
            nodes.iter().filter_map(|node| version(node, Component::ApiServer)).min().unwrap_or(wanted.clone());
        // What an interruption has left behind the API servers catches up with them first.
        let behind = (oldest.minor() < wanted.minor()).then(|| oldest.clone());
        let mut steps = VecDeque::new();
        for stop in behind.into_iter().chain(route::kubernetes_hops(&oldest, wanted)).chain([wanted.clone()]) {
            let is_due = |has: KubernetesVersion| match stop == oldest {
                _ if stop == *wanted => true,
                true => has.minor() < stop.minor(),
                false => has.minor() <= stop.minor(),
            };
            let before = steps.len();
            for &component in Component::of(Role::ControlPlane) {
                let runs_it =
                    |node: &&Participant| node.owned.marker.is_control_plane() || component == Component::Kubelet;
                let due = nodes.iter().filter(runs_it).filter(|node| version(node, component).is_none_or(is_due));
                steps.extend(due.map(|node| (Stage::Move(component, stop.clone()), node)));
            }
            let applies = self.syncs_manifests && steps.len() > before;
            steps.extend(nodes.first().filter(|_| applies).map(|node| (Stage::ApplyManifests, node)));
        }
        Ok(steps)
    }

    fn leave_out(&self, hostname: &str) -> Result<String, String> {
        Ok(format!("{hostname} is off, so its kubelet keeps its version until an apply after its start."))
    }

    async fn advance(&self, permit: &Permit<'_>, stage: Stage, node: &Participant) -> Result<(), Error> {
        match stage {
            Stage::Move(component, version) => move_component(permit, node, component, &version).await,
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
    wanted: &KubernetesVersion,
) -> Result<(), Error> {
    let (api, name, hostname) = (cluster.kubernetes()?, &component.to_string(), &node.owned.marker.hostname);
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
