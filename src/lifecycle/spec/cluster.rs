//! A cluster as its owner describes it.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::marker::Membership;
use super::vm::VmRef;
use crate::talos::config::{ClusterSettings, Role};
use crate::talos::secrets::Secrets;
use crate::talos::version::TalosVersion;

/// What tells two clusters of one name apart: `cluster.id` of their secrets, which is itself no secret.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ClusterId(pub String);

/// Everything that a cluster's nodes share.
#[derive(Clone)]
pub struct ClusterSpec {
    /// What goes into every machine config.
    pub settings: ClusterSettings,
    /// Whether the owner has named the contract, and not left it to follow from the Talos version.
    pub contract_is_stated: bool,
    pub secrets: Secrets,
    /// For nodes that name none of their own.
    pub talos_version: TalosVersion,
    /// For nodes that name none of their own.
    pub nameservers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
    /// For every node.
    pub patches: Vec<String>,
    /// For control planes, after `patches`.
    pub control_plane_patches: Vec<String>,
    /// For workers, after `patches`.
    pub worker_patches: Vec<String>,
    pub rollout: Rollout,
    /// With one, each node is labelled with it, and with its host as its zone.
    pub region: Option<String>,
}

/// Limits on taking nodes down.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable_workers: usize,
    pub drain_timeout: Duration,
    pub snapshot_dir: Option<PathBuf>,
}

impl ClusterSpec {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn id(&self) -> ClusterId {
        ClusterId(self.secrets.cluster_id().to_owned())
    }

    pub fn membership(&self, role: Role) -> Membership {
        let (contract, vip) =
            (self.settings.contract.to_string(), self.settings.vip.filter(|_| role == Role::ControlPlane));
        Membership { name: self.name().to_owned(), id: self.id(), contract, role, vip }
    }
}

/// A finished node, as the rest of its cluster needs to know it.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub vm: VmRef,
    pub hostname: String,
    pub role: Role,
    pub address: IpAddr,
    /// Labels that its kubelet may not set, and that we set for it.
    pub admin_labels: BTreeMap<String, String>,
}
