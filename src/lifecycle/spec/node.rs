//! A node as its owner describes it, and what follows from that without asking anyone.

use std::collections::BTreeMap;
use std::net::IpAddr;

use super::adopted::Adopted;
use super::blueprint::{Blueprint, Origin};
use super::cluster::{ClusterSpec, Member};
use super::image::ImageSpec;
use super::marker::{Marker, Token};
use super::vm::{VmRef, VmSpec, fixed_address};
use super::{Drain, Reboots, Stage};
use crate::nocloud::{self, Interface, Network, Seed};
use crate::proxmox::{VmConfig, VmId};
use crate::talos::config::{self, Rendered, Role, Taint};
use crate::talos::factory::Install;

/// One node.
#[derive(Clone)]
pub struct NodeSpec {
    pub cluster: ClusterSpec,
    pub vm: VmSpec,
    /// The guest's side of each NIC.
    pub interfaces: Vec<Interface>,
    /// Which of them gives its address.
    pub primary: usize,
    pub hostname: String,
    pub role: Role,
    pub image: ImageSpec,
    /// Raising it has Talos installed anew.
    pub install_generation: u64,
    /// Its own way to be drained, which its `cluster` then has too.
    pub drain: Option<Drain>,
    pub nameservers: Vec<IpAddr>,
    pub labels: BTreeMap<String, String>,
    pub taints: BTreeMap<String, Taint>,
    /// Its own patches, which come last.
    pub patches: Vec<String>,
    /// `None` unless it was adopted.
    pub adopted: Option<Adopted>,
}

/// A hostname without its domain, which is what etcd goes by, and Kubernetes unless it is told otherwise.
pub fn short_name(hostname: &str) -> &str {
    hostname.split('.').next().unwrap_or(hostname)
}

impl NodeSpec {
    /// The name that Kubernetes will give it.
    pub fn node_name(&self) -> &str {
        let keeps_domain = || self.render().is_ok_and(|(rendered, _)| rendered.config().registers_with_domain());
        if self.hostname.contains('.') && keeps_domain() { &self.hostname } else { short_name(&self.hostname) }
    }

    /// Its address; `None` if DHCP decides.
    pub fn static_address(&self) -> Option<IpAddr> {
        fixed_address(self.interfaces.get(self.primary))
    }

    /// The node as any other guest.
    pub fn blueprint(&self) -> Blueprint {
        Blueprint {
            vm: self.vm.clone(),
            interfaces: self.interfaces.clone(),
            primary: self.primary,
            hostname: self.hostname.clone(),
            origin: Origin::Talos(Box::new(self.image.clone())),
            cdrom: None,
            secure_boot: self.image.build.secure_boot,
            template: false,
            seed: None,
            has_own_seed: true,
            drive: None,
            nameservers: Vec::new(),
        }
    }

    /// Its labels that a kubelet may not give its own Node.
    pub fn admin_labels(&self) -> BTreeMap<String, String> {
        let restricted = |(key, _): &(String, String)| self.role == Role::Worker && !config::worker_may_set_label(key);
        self.labels.clone().into_iter().filter(restricted).collect()
    }

    /// Whether its edits are to reboot nothing for now. Stopping it is no reboot.
    pub fn is_held(&self) -> bool {
        self.cluster.rollout.reboots == Reboots::Hold && self.vm.started
    }

    pub fn member(&self, vm: VmRef, address: IpAddr) -> Member {
        Member {
            vm,
            hostname: self.hostname.clone(),
            role: self.role,
            address,
            admin_labels: self.admin_labels(),
            drain: self.drain,
        }
    }

    pub fn marker(&self, id: VmId, token: Token) -> Marker {
        let mut marker = Marker::new(id, token, self.hostname.clone());
        (marker.address, marker.cluster) = (self.static_address(), Some(self.cluster.membership(self.role)));
        marker.adopted.clone_from(&self.adopted);
        marker.list_addresses(&self.blueprint());
        marker
    }

    /// The marker of a finished node whose notes have none.
    pub fn lost_marker(&self, vm: &VmRef, config: &VmConfig) -> Marker {
        let mut marker = self.marker(vm.id, vm.token.clone());
        (marker.stage, marker.seed) = (Stage::Ready, marker.seed_in(config));
        marker
    }

    /// Its first seed. Name servers are left to the config, where an edit reaches them without a reboot.
    pub fn seed(&self, config: &Rendered) -> Seed {
        Seed { user_data: config.text().to_owned(), ..self.network_seed() }
    }

    /// A seed with no secret in it, which replaces the network settings that Talos has cached.
    pub fn network_seed(&self) -> Seed {
        Seed {
            user_data: "#cloud-config\n".to_owned(),
            meta_data: nocloud::meta_data(&self.hostname, &self.hostname),
            network_config: Some(
                Network { interfaces: self.interfaces.clone(), nameservers: Vec::new() }.to_document(),
            ),
            vendor_data: None,
        }
    }

    /// What to look at when its API does not open.
    pub fn boot_advice(&self) -> String {
        let install = match self.image.install {
            Install::Iso => format!(
                "It has to pull {} and install that on {}; a failure there leaves the API closed. ",
                self.image.installer,
                self.vm.hardware.boot_device()
            ),
            Install::DiskImage => String::new(),
        };
        format!(
            "{install}The VM's console says what Talos is doing. If Talos runs, check the route from \
             here to its port 50000."
        )
    }
}
