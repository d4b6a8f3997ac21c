//! What a cluster and a node say about a machine config, apart from patches.

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::Taint;
use crate::talos::version::{Contract, KubernetesVersion, TalosVersion};

/// A node's machine type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Runs etcd and the Kubernetes control plane, and holds the CA keys.
    ControlPlane,
    /// Runs workloads only.
    Worker,
}

impl FromStr for Role {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "controlplane" => Ok(Self::ControlPlane),
            "worker" => Ok(Self::Worker),
            _ => Err(format!("{text:?} is not a role; write \"controlplane\" or \"worker\"")),
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "controlplane",
            Self::Worker => "worker",
        })
    }
}

/// The pod network that Talos installs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cni {
    /// Talos's default.
    Flannel,
    /// Nothing: nodes stay NotReady until a CNI is installed by other means.
    None,
}

/// How a config finds a network link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LinkRef {
    /// The physical link with this MAC address, lower-case and colon-separated.
    Mac(String),
    /// The link of this name, such as a VLAN's.
    Name(String),
}

/// A NIC whose addresses the config sets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Link {
    /// Its MAC address, lower-case and colon-separated.
    pub mac: String,
    /// The name and id of a VLAN on it, which then carries the addresses.
    pub vlan: Option<(String, u16)>,
    /// `None` leaves it to the NIC.
    pub mtu: Option<u16>,
    /// Whether it asks for an IPv4 lease.
    pub dhcp: bool,
    /// Whether it asks for an IPv6 lease.
    pub dhcp6: bool,
    /// Its fixed addresses.
    pub addresses: Vec<IpNet>,
    /// Its default routes.
    pub gateways: Vec<IpAddr>,
    /// Those of them that lie outside its subnets.
    pub on_link: Vec<IpAddr>,
}

/// What all nodes of a cluster share.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterSettings {
    /// The cluster's name.
    pub name: String,
    /// The Kubernetes API's URL.
    pub endpoint: url::Url,
    /// The issuer and the audience of service account tokens; `None` leaves them to follow the endpoint.
    pub issuer: Option<String>,
    /// Which layout and defaults to generate.
    pub contract: Contract,
    /// The tag of the Kubernetes images.
    pub kubernetes_version: KubernetesVersion,
    /// An address that the control planes share.
    pub vip: Option<IpAddr>,
    /// The pod network.
    pub cni: Cni,
    /// Whether Talos installs kube-proxy.
    pub kube_proxy: bool,
    /// The pod subnets; empty for Talos's default.
    pub pod_subnets: Vec<IpNet>,
    /// The service subnets; empty for Talos's default.
    pub service_subnets: Vec<IpNet>,
    /// The cluster's DNS domain.
    pub dns_domain: String,
    /// Extra names for the certificates of the Talos and Kubernetes APIs.
    pub cert_sans: Vec<String>,
    /// Whether control planes take ordinary pods.
    pub schedule_on_control_planes: bool,
}

/// What sets one node apart.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeSettings {
    /// The machine type.
    pub role: Role,
    /// The Talos that will read the config, which decides what is valid and how patches merge.
    pub talos_version: TalosVersion,
    /// The hostname, and so the Node's name.
    pub hostname: String,
    /// The path of the disk to install to.
    pub install_disk: String,
    /// The image that installs and upgrades Talos.
    pub installer_image: String,
    /// The kernel arguments in that image.
    pub kernel_args: Vec<String>,
    /// Every NIC, or none where a seed sets them up.
    pub links: Vec<Link>,
    /// The link that carries the VIP.
    pub primary_link: LinkRef,
    /// The VIPs that it still stands for while the cluster moves to another, each with its link.
    pub former_vips: Vec<(IpAddr, LinkRef)>,
    /// Where etcd and the kubelet pick their address; `!cidr` excludes. Empty leaves the choice to Talos.
    pub advertised_subnets: Vec<String>,
    /// DNS servers; empty leaves those of the seed or DHCP.
    pub nameservers: Vec<IpAddr>,
    /// DNS search domains.
    pub search_domains: Vec<String>,
    /// Node labels. A worker's config gets only those that [`super::worker_may_set_label`] allows.
    pub labels: BTreeMap<String, String>,
    /// Node taints. A worker only registers with them, since it may not change its taints afterwards.
    pub taints: BTreeMap<String, Taint>,
}
