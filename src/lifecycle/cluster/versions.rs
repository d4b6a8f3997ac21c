//! The versions of Kubernetes that nodes run.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use super::nodes;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::{ClusterSpec, Member, Stage};
use crate::talos::api::{self, Applying};
use crate::talos::config::{Component, Config, Release};
use crate::talos::version::{KubernetesVersion, TalosVersion};

/// The parts that run another version than the cluster's, for a plan; `None` if the API does not say at once.
pub async fn version_drift(cluster: &ClusterSpec, members: &[Member]) -> Option<Vec<String>> {
    let (api, wanted) = (cluster.kubernetes().ok()?, &cluster.settings.kubernetes_version);
    let ask = tokio::time::timeout(Duration::from_secs(1), async { tokio::try_join!(api.version(), api.nodes()) });
    let (server, nodes) = ask.await.ok()?.ok()?;
    let kubelets = members.iter().filter_map(|member| nodes::find(&nodes, &member.hostname));
    // No apply could move that of a node which is off.
    let kubelets = kubelets.filter(|node| !node.is_silent());
    let parts = kubelets.map(|node| (format!("the kubelet of {}", node.name()), node.kubelet_version()));
    let other = |(part, version): (String, &str)| {
        version
            .parse::<KubernetesVersion>()
            .ok()
            .filter(|version| version != wanted)
            .map(|version| format!("{part} is at {version}"))
    };
    Some(parts.chain([("the API server".to_owned(), server.as_str())]).filter_map(other).collect())
}

pub struct Configured {
    pub api: api::Node,
    pub talos: TalosVersion,
    pub config: Config,
}

pub async fn read(cluster: &ClusterSpec, address: IpAddr) -> Result<Configured, Error> {
    let api = cluster.talos()?.dial(address).await?;
    let (talos, text) = tokio::try_join!(api.version(), api.config())?;
    let unreadable = |_| {
        Error::refused(
            "Unreadable config",
            format!("The config of the node at {address} cannot be read. Upgrade the provider."),
        )
    };
    let config = Config::parse(Release::nearest(talos.contract()), &text).map_err(unreadable)?;
    Ok(Configured { api, talos, config })
}

impl Configured {
    /// Images are pulled first, so that a version which does not exist fails while the old one still runs.
    pub async fn set(mut self, components: &[Component], version: &KubernetesVersion) -> Result<(), Error> {
        let mut is_changed = false;
        for component in components {
            if self.config.kubernetes_version(*component).is_some_and(|has| has != *version) {
                self.config.set_kubernetes_version(*component, version);
                // kube-proxy may be switched off, and its image out of reach.
                if let Some(image) = self.config.kubernetes_image(*component).filter(|_| *component != Component::Proxy)
                {
                    self.api.pull_component(*component, image).await?;
                }
                is_changed = true;
            }
        }
        if is_changed && !self.api.apply(&self.config.to_yaml(), Applying::Now).await? {
            return Err(Error::refused(
                "Kubernetes was not upgraded",
                "A node would take its new image only with a reboot.",
            ));
        }
        Ok(())
    }
}

/// The config of the control plane with the oldest API server. A new node must not be ahead of that, in its version, its
/// CAs or its endpoint. `None` where there is nothing to be ahead of.
pub async fn to_join(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<Option<Config>, Error> {
    let id = &cluster.id();
    if !cluster.has_past() && !dc.index.is_bootstrapped(cluster).await? {
        return Ok(None);
    }
    let wait = op.wait("a control plane to say which Kubernetes it runs");
    wait.until(|waited| async move {
        let listing = dc.index.cached(Clone::clone).await?;
        let ready: Vec<&OwnedVm> =
            listing.of(id).filter(|each| each.marker.is_control_plane() && each.marker.stage == Stage::Ready).collect();
        let answers =
            join_all(ready.iter().filter_map(|each| each.marker.address).map(|address| read(cluster, address))).await;
        let (mut configs, mut silence) = (Vec::new(), None);
        for answer in answers {
            match answer {
                Ok(node) => configs.push(node.config),
                Err(error) => silence = silence.or(Some(error)),
            }
        }
        let oldest = configs.into_iter().min_by_key(|config| config.kubernetes_version(Component::ApiServer));
        let Some(error) = silence.filter(|_| oldest.is_none()) else { return Ok(oldest) };
        let powers = join_all(ready.iter().map(|each| each.vm.is_running())).await;
        if !powers.into_iter().any(|running| running.unwrap_or(false)) {
            return Ok(None);
        }
        if !waited.is_within(Duration::from_secs(180)) {
            let detail = format!(
                "No VM was made: the cluster's control planes are running, but {error}. Check the route from here."
            );
            return Err(Error::refused("The cluster cannot be reached", detail).into());
        }
        Err(not_yet(error))
    })
    .await
}
