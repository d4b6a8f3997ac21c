//! Reading a running node, and holding what it says against what is wanted.

use std::net::IpAddr;

use crate::lifecycle::decide::diff::{etcd_obstacle, hops};
use crate::lifecycle::decide::planner::ConfigGap;
use crate::lifecycle::decide::route::Versions;
use crate::lifecycle::spec::{ClusterSpec, ImageSpec, NodeSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::{self, Stage, TalosError, Unmet};
use crate::talos::config::{Component, Config, Difference, Release, Rendered, Role};
use crate::talos::factory::SchematicId;
use crate::talos::version::TalosVersion;

/// What a node says of itself, all within one boot.
pub struct Live {
    pub api: api::Node,
    pub boot_id: String,
    pub stage: Stage,
    pub unmet: Vec<Unmet>,
    pub version: TalosVersion,
    pub schematic: Option<SchematicId>,
    config: String,
    saved_config: Option<String>,
}

/// The config that a node should have, and what stands between.
pub struct Comparison {
    pub wanted: Rendered,
    pub differences: Vec<Difference>,
    pub gap: ConfigGap,
}

impl Comparison {
    /// Whether applying it is known to restart the kubelet or a static pod.
    pub fn restarts_component(&self) -> bool {
        self.differences.iter().any(Difference::restarts_component)
    }
}

impl Live {
    pub async fn read(cluster: &ClusterSpec, address: IpAddr) -> Result<Self, TalosError> {
        let api = api::Dialer::new(&cluster.secrets)?.dial(address).await?;
        let (boot_id, (stage, unmet), version, schematic, config, saved_config) = tokio::try_join!(
            api.boot_id(),
            api.status(),
            api.version(),
            api.schematic(),
            api.config(),
            api.saved_config()
        )?;
        Ok(Self { api, boot_id, stage, unmet, version, schematic, config, saved_config })
    }

    /// Whether it runs another system than the node's. Only a factory's installer says which contents it has.
    pub fn runs_other_system(&self, node: &NodeSpec) -> bool {
        let build = &node.image.build;
        let names_contents = node.image.installer.contains(&build.schematic.to_string());
        self.version != build.version
            || (names_contents && self.schematic.as_ref().is_some_and(|id| *id != build.schematic))
    }

    /// The config in effect.
    pub fn active(&self, hostname: &str) -> Result<Config, Error> {
        Config::parse(Release::nearest(self.version.contract()), &self.config).map_err(|problems| {
            let problem = problems.first().map(ToString::to_string).unwrap_or_default();
            Error::refused("Unreadable config", format!("The config that {hostname} runs cannot be read: {problem}"))
        })
    }

    pub fn compare(&self, node: &NodeSpec) -> Result<Comparison, Error> {
        let active = self.active(&node.hostname)?;
        let release = active.release();
        let wanted = node.render_over(&active).map_err(Error::Refused)?;
        // A config that was staged by hand would take over at the next boot.
        let saved = self
            .saved_config
            .iter()
            .filter(|saved| **saved != self.config)
            .find_map(|saved| Config::parse(release, saved).ok());
        let is_staged = saved.is_some_and(|saved| !saved.differences(&active).is_empty());
        if wanted.text() == self.config && self.version == node.image.build.version && !is_staged {
            return Ok(Comparison { wanted, differences: Vec::new(), gap: ConfigGap::None });
        }
        let readable = Config::parse(release, wanted.text())
            .ok()
            .filter(|config| config.validate(&self.version).errors.is_empty());
        let differences = active.differences(readable.as_ref().unwrap_or(wanted.config()));
        let gap = match readable {
            None if self.version != node.image.build.version => ConfigGap::AfterUpgrade,
            _ if differences.iter().any(Difference::takes_boot) => ConfigGap::AtBoot,
            _ if differences.is_empty() && !is_staged => ConfigGap::None,
            _ => ConfigGap::Live,
        };
        Ok(Comparison { wanted, differences, gap })
    }

    /// Refuses a Talos whose etcd would not start on the node's data.
    pub async fn guard_etcd(&self, node: &NodeSpec) -> Result<(), Finding> {
        if node.role == Role::Worker || self.version.etcd_minor() == node.image.build.version.etcd_minor() {
            return Ok(());
        }
        let data_minor = self.api.etcd_status().await.ok().and_then(|status| status.data_minor);
        etcd_obstacle(&self.version, node, data_minor).map_or(Ok(()), |obstacle| Err(refused_upgrade(node, &obstacle)))
    }

    /// Refuses what would put an old CA back, or leave the node with a Talos that cannot run its Kubernetes.
    pub fn guard(&self, node: &NodeSpec, comparison: &Comparison) -> Result<(), Finding> {
        let hostname = &node.hostname;
        if let Some(Difference { path, .. }) = comparison.differences.iter().find(|each| each.replaces_key()) {
            let detail = format!(
                "{hostname} has another `{path}` than the cluster's secrets, and no CA or key is ever replaced from here. \
                 If it was rotated, give the cluster the new secrets as `machine_secrets`."
            );
            return Err(Finding::error(Subject::Setting("cluster"), "The node has other secrets", detail));
        }
        let config = comparison.wanted.config();
        let (image, talos) = (&node.image, &self.version);
        let running = Component::of(node.role).iter().filter_map(|each| config.kubernetes_version(*each));
        let mut running = running
            .map(|kubernetes| Versions { talos: talos.clone(), kubernetes })
            .filter(|_| *talos != image.build.version);
        match running.find_map(|versions| versions.obstacle(&image.build.version, image.is_factory_installer)) {
            Some(obstacle) => Err(refused_upgrade(node, &obstacle)),
            None => Ok(()),
        }
    }

    /// The system that it has to install next on the way to the node's.
    pub fn next_image(&self, node: &NodeSpec) -> ImageSpec {
        hops(&self.version, node).first().map_or_else(|| node.image.clone(), |hop| node.image.at(hop))
    }

    /// What is left of a comparison when all that takes a boot is left out.
    pub fn without_boot(&self, hostname: &str, mut comparison: Comparison) -> Result<Comparison, Error> {
        let active = self.active(hostname)?;
        let partial = active.with_live_edits_of(comparison.wanted.config()).ok();
        let partial = partial.filter(|config| config.validate(&self.version).errors.is_empty());
        if matches!(comparison.gap, ConfigGap::AtBoot | ConfigGap::AfterUpgrade) {
            // The rest may make sense only with what waits, and then waits too.
            comparison.wanted.edit(|config| *config = partial.unwrap_or_else(|| active.clone()));
            comparison.differences = active.differences(comparison.wanted.config());
            comparison.gap = if comparison.differences.is_empty() { ConfigGap::None } else { ConfigGap::Live };
        }
        Ok(comparison)
    }
}

fn refused_upgrade(node: &NodeSpec, obstacle: &str) -> Finding {
    let detail = format!("{} would have to {obstacle}.", node.hostname);
    Finding::error(Subject::Setting("talos_version"), "This upgrade is refused", detail)
}
