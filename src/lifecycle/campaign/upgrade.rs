//! The version of Kubernetes, which only this module moves: on every node with the cluster's marker, whichever state
//! holds it.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use crate::lifecycle::cluster::versions::{Configured, read};
use crate::lifecycle::cluster::{self, etcd, nodes};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::etcd::{Condition, Etcd};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ClusterSpec, Stage};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::config::{Component, Role};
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

/// Moves each component in turn, one node at a time, so that nothing is ever newer than an API server. `is_due` asks
/// for the waits and the manifests even if every config is there already, as after an interruption.
pub async fn upgrade(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    is_due: bool,
) -> Result<Vec<Finding>, Error> {
    let (id, wanted) = (cluster.id(), &cluster.settings.kubernetes_version);
    let listing = dc.index.cached(Clone::clone).await?;
    let mut nodes: Vec<(&OwnedVm, IpAddr)> = listing
        .of(&id)
        .filter(|each| each.marker.stage == Stage::Ready)
        .filter_map(|each| Some((each, each.marker.address?)))
        .collect();
    nodes.sort_by_key(|(each, _)| (!each.marker.is_control_plane(), &each.marker.hostname));
    let readings = join_all(nodes.iter().map(|(_, address)| read(cluster, *address))).await;
    let versions = |node: &Configured| {
        Component::of(Role::ControlPlane)
            .iter()
            .filter_map(|each| node.config.kubernetes_version(*each))
            .collect::<Vec<_>>()
    };
    if !is_due && readings.iter().flatten().flat_map(versions).all(|version| version == *wanted) {
        return Ok(Vec::new());
    }

    op.step(format!("checking that the cluster can go to Kubernetes {wanted}"));
    let refuse = |detail: String| {
        Error::from(Finding::error(Subject::Setting("cluster"), "Kubernetes was not upgraded", detail))
    };
    let (mut findings, mut moving) = (Vec::new(), Vec::new());
    for ((OwnedVm { vm, marker }, address), reading) in nodes.into_iter().zip(readings) {
        let hostname = &marker.hostname;
        match reading {
            Err(_) if !marker.is_control_plane() && !vm.is_running().await? => {
                let detail =
                    format!("{hostname} is off, so its kubelet keeps its version until an apply after its start.");
                findings.push(Finding::warning(Subject::Whole, "A node was left out", detail));
            }
            Err(error) => return Err(refuse(format!("{hostname} has to answer first: {error}."))),
            Ok(_) if marker.is_mid_step() => {
                return Err(refuse(format!("A change to {hostname} has not ended. Apply again once it has.")));
            }
            Ok(node) => {
                let path = node
                    .config
                    .kubernetes_version(Component::ApiServer)
                    .and_then(|from| version_obstacle(&from, wanted));
                if let Some(obstacle) = path.or(node.talos.supports(wanted).err().map(|fault| fault.to_string())) {
                    return Err(refuse(format!("{hostname} cannot go to Kubernetes {wanted}: {obstacle}.")));
                }
                moving.push((hostname.as_str(), address, marker.is_control_plane()));
            }
        }
    }
    if !listing.unread.is_empty()
        && !etcd::observe(dc, cluster, &listing).await?.machines.values().all(|machine| machine.has_vm)
    {
        return Err(refuse("The VM of a control plane cannot be read. Bring its host online.".to_owned()));
    }

    let work = dc.clusters.get(id.clone());
    let _lock = op.queue(work.lock.lock()).await;
    cluster::before_disruption(dc, op, cluster).await?;
    for component in Component::of(Role::ControlPlane) {
        for (hostname, address, _) in
            moving.iter().filter(|(.., is_control_plane)| *is_control_plane || *component == Component::Kubelet)
        {
            move_component(op, cluster, hostname, *address, *component).await?;
        }
    }
    if let Some((_, address, _)) = moving.first() {
        apply_manifests(op, cluster, *address).await?;
    }
    Ok(findings)
}

async fn move_component(
    op: &Operation,
    cluster: &ClusterSpec,
    hostname: &str,
    address: IpAddr,
    component: Component,
) -> Result<(), Error> {
    let (api, wanted) = (cluster.kubernetes()?, &cluster.settings.kubernetes_version);
    let name = match component {
        Component::ApiServer => "kube-apiserver",
        Component::ControllerManager => "kube-controller-manager",
        Component::Scheduler => "kube-scheduler",
        Component::Proxy => "kube-proxy",
        Component::Kubelet => "kubelet",
    };
    let wait = op.wait(format!("{name} on {hostname} to run {wanted}"));
    // Whether it was there, or Ready, before: a scheduler can be switched off, and no node is Ready without a CNI.
    let mut before = None;
    loop {
        let look = async {
            let nodes = api.nodes().await?;
            let Some(node) = nodes::find(&nodes, hostname) else { return Ok((false, false)) };
            if component == Component::Kubelet {
                return Ok((node.unreadiness().is_none(), node.kubelet_version() == wanted.tag()));
            }
            let pods = api.pods_on(node.name()).await?;
            let pod = pods.iter().find(|pod| pod.runs(name));
            Ok::<_, Error>((pod.is_some(), pod.is_some_and(|pod| pod.is_ready_at(&wanted.tag()))))
        };
        match (look.await, before) {
            (Err(error), _) => wait.not_yet(error).await,
            (Ok((is_well, _)), None) => {
                read(cluster, address).await?.set(&[component], wanted).await?;
                before = Some(is_well);
            }
            (Ok((is_well, true)), Some(was_well)) if is_well || !was_well => return Ok(()),
            (Ok(_), Some(false)) if !matches!(component, Component::ApiServer | Component::Kubelet) => return Ok(()),
            _ => wait.not_yet("it is not ready at that version").await,
        }
    }
}

/// A node creates missing objects but never updates one, so kube-proxy, CoreDNS and Flannel would stay as they were.
async fn apply_manifests(op: &Operation, cluster: &ClusterSpec, address: IpAddr) -> Result<(), Error> {
    let (api, tag) = (cluster.kubernetes()?, cluster.settings.kubernetes_version.tag());
    let wait = op.wait("the bootstrap manifests to be applied");
    let is_stale = |object: &serde_json::Value| {
        let image = object.pointer("/spec/template/spec/containers/0/image").and_then(|image| image.as_str());
        object["metadata"]["name"] == "kube-proxy" && image.is_some_and(|image| !image.ends_with(&tag))
    };
    let objects = loop {
        match cluster.talos()?.dial(address).await?.manifests().await? {
            objects if objects.iter().any(is_stale) && wait.elapsed() < op.patience(Duration::from_secs(60)) => {
                wait.not_yet("the node has not rendered them anew").await;
            }
            objects => break objects,
        }
    };
    for object in &objects {
        while let Err(error) = api.apply(object).await {
            if matches!(&error, crate::kubernetes::KubernetesError::Refused(status, _) if status.is_client_error()) {
                return Err(error.into());
            }
            wait.not_yet(error).await;
        }
    }
    Ok(())
}
