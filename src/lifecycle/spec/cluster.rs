//! A cluster as its owner describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use url::Url;

use super::marker::Membership;
use super::vm::VmRef;
use super::{Drain, Rollout};
use crate::talos::config;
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
    /// Where its API has been, newest first. Its nodes may still go by one of these.
    pub former: Vec<Access>,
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

/// Where a cluster's API is.
#[derive(Clone, Debug, PartialEq)]
pub struct Access {
    pub endpoint: Url,
    pub vip: Option<IpAddr>,
}

impl Access {
    /// The name or the address that a certificate has to have for it.
    pub fn host(&self) -> String {
        self.endpoint.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned()
    }
}

impl ClusterSpec {
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub fn id(&self) -> ClusterId {
        ClusterId(self.secrets.cluster_id().to_owned())
    }

    pub fn access(&self) -> Access {
        Access { endpoint: self.settings.endpoint.clone(), vip: self.settings.vip }
    }

    /// Whether its nodes may have other CAs or another endpoint than it is to have.
    pub fn has_past(&self) -> bool {
        self.secrets.is_rotated() || !self.former.is_empty()
    }

    /// Whether this is an endpoint that it has left.
    pub fn has_left(&self, endpoint: &Url) -> bool {
        *endpoint != self.settings.endpoint && self.former.iter().any(|former| former.endpoint == *endpoint)
    }

    /// The VIPs that it has left.
    pub fn former_vips(&self) -> Vec<IpAddr> {
        let vips = BTreeSet::from_iter(self.former.iter().filter_map(|former| former.vip));
        vips.into_iter().filter(|vip| Some(*vip) != self.settings.vip).collect()
    }

    pub fn issuer(&self) -> &str {
        self.settings.issuer.as_deref().unwrap_or(config::spelled(&self.settings.endpoint))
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
    /// Its own way to be drained, if it has one.
    pub drain: Option<Drain>,
}
