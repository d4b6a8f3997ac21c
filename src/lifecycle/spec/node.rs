//! A node as its owner describes it, and what follows from that without asking anyone.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Stage;
use super::adopted::Adopted;
use super::blueprint::{Blueprint, Origin};
use super::cluster::{ClusterSpec, Member};
use super::image::ImageSpec;
use super::marker::{Marker, Token};
use super::vm::{VmRef, VmSpec, fixed_address};
use crate::lifecycle::{Finding, Subject};
use crate::nocloud::{self, Addressing, Interface, Network, Seed};
use crate::proxmox::{VmConfig, VmId};
use crate::talos::config::{self, LinkRef, NodeSettings, Problem, Rendered, Role, Taint};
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

    /// The labels that say where it is.
    fn topology(&self) -> impl Iterator<Item = (String, String)> {
        let place = self
            .cluster
            .region
            .iter()
            .flat_map(|region| [("region", region.clone()), ("zone", self.vm.host.to_string())]);
        place.map(|(key, value)| (format!("topology.kubernetes.io/{key}"), value))
    }

    /// Its labels that a kubelet may not give its own Node.
    pub fn admin_labels(&self) -> BTreeMap<String, String> {
        let restricted = |(key, _): &(String, String)| self.role == Role::Worker && !config::worker_may_set_label(key);
        self.labels.clone().into_iter().filter(restricted).collect()
    }

    pub fn member(&self, vm: VmRef, address: IpAddr) -> Member {
        Member { vm, hostname: self.hostname.clone(), role: self.role, address, admin_labels: self.admin_labels() }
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

    /// Its machine config, with warnings; or what is wrong with it.
    pub fn render(&self) -> Result<(Rendered, Vec<Finding>), Vec<Finding>> {
        let cluster = &self.cluster;
        let settings = NodeSettings {
            role: self.role,
            talos_version: self.image.build.version.clone(),
            hostname: self.hostname.clone(),
            install_disk: self.install_disk(),
            links: self.links(),
            installer_image: self.image.installer.clone(),
            kernel_args: self.image.kernel_args.clone(),
            primary_link: self.vip_link().map_err(|finding| vec![finding])?,
            advertised_subnets: self.advertised_subnets(),
            nameservers: self.nameservers.clone(),
            search_domains: cluster.search_domains.clone(),
            labels: self.topology().chain(self.labels.clone()).collect(),
            taints: self.taints.clone(),
        };
        let of_role = match self.role {
            Role::ControlPlane => (Some("control_plane_patches"), &cluster.control_plane_patches),
            Role::Worker => (Some("worker_patches"), &cluster.worker_patches),
        };
        let layers = [(Some("patches"), &cluster.patches), of_role, (None, &self.patches)];
        let (origins, patches): (Vec<_>, Vec<_>) = (layers.into_iter())
            .flat_map(|(list, patches)| {
                patches.iter().enumerate().map(move |(index, text)| ((list, index), text.as_str()))
            })
            .unzip();
        let locate = |problem: &Problem| match problem.patch.and_then(|patch| origins.get(patch)) {
            Some((Some(list), index)) => (
                Subject::Setting("cluster"),
                format!("In the cluster's {list}[{index}], for {}: {problem}", self.hostname),
            ),
            Some((None, index)) => {
                (Subject::Item("patches", *index), format!("In patches[{index}] of {}: {problem}", self.hostname))
            }
            None => (Subject::Whole, format!("In the machine config of {}: {problem}", self.hostname)),
        };
        match config::render(&cluster.settings, &settings, &cluster.secrets, &patches) {
            Ok(rendered) => {
                let warning = |(at, detail)| Finding::warning(at, "Doubtful Talos configuration", detail);
                let warnings = rendered.warnings.iter().map(locate).map(warning).collect();
                Ok((rendered, warnings))
            }
            Err(problems) => Err(problems
                .iter()
                .map(locate)
                .map(|(at, detail)| Finding::error(at, "Invalid Talos configuration", detail))
                .collect()),
        }
    }

    /// The link on the VIP's network, found by MAC so that no interface name is needed.
    fn vip_link(&self) -> Result<LinkRef, Finding> {
        let vip = self.cluster.settings.vip.filter(|_| self.role == Role::ControlPlane);
        let holds_vip = |nic: &Interface| vip.is_none_or(|vip| nic.statics().any(|fixed| fixed.address.contains(&vip)));
        let nics = self.interfaces.iter().enumerate();
        let mut primary_first = nics.clone().skip(self.primary).chain(nics);
        let found = primary_first.clone().find(|(_, nic)| holds_vip(nic));
        let found = found.or_else(|| primary_first.find(|(_, nic)| nic.ipv4 == Addressing::Dhcp));
        let link = found.and_then(|(index, nic)| {
            nic.vlan_link(index).map(LinkRef::Name).or(nic.mac.map(|mac| LinkRef::Mac(mac.lower())))
        });
        link.ok_or_else(|| {
            let detail = format!(
                "The cluster's `vip` {} is in no subnet of {}. Control planes announce it on their own network, so \
                 choose a free address there.",
                vip.map(|vip| vip.to_string()).unwrap_or_default(),
                self.hostname
            );
            Finding::error(Subject::Nic(self.primary, "address"), "The VIP is outside the node's subnets", detail)
        })
    }

    /// What makes etcd and the kubelet pick the primary NIC. With DHCP there, only the others can be ruled out.
    fn advertised_subnets(&self) -> Vec<String> {
        let Some(primary) = self.interfaces.get(self.primary) else { return Vec::new() };
        let others = self.interfaces.iter().filter(|nic| !std::ptr::eq(*nic, primary)).flat_map(Interface::statics);
        let excluded: Vec<String> = others.map(|fixed| format!("!{}", IpNet::from(fixed.address.addr()))).collect();
        let own = primary.statics().map(|fixed| fixed.address.trunc().to_string());
        match primary.ipv4 {
            Addressing::Dhcp if excluded.is_empty() => Vec::new(),
            Addressing::Dhcp => std::iter::once("0.0.0.0/0".to_owned()).chain(own).chain(excluded).collect(),
            _ => own.chain(excluded).collect(),
        }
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

    /// Its config for a node that runs `live`. Only `talos_kubernetes` moves Kubernetes, so each component keeps the
    /// version that it has.
    pub fn render_over(&self, live: &config::Config) -> Result<Rendered, Vec<Finding>> {
        let mut rendered = self.render()?.0;
        for component in config::Component::of(self.role) {
            live.kubernetes_version(*component).inspect(|version| rendered.set_kubernetes_version(*component, version));
        }
        Ok(rendered)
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
