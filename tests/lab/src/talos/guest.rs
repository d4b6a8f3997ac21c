//! The state of a powered-on VM, and of the Talos installed on a disk.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ipnet::IpNet;
use rustls::ServerConfig;
use rustls::pki_types::CertificateDer;

use super::apid::Store;
use super::components::{Component, Process};
use super::etcd::{Membership, Service};
use super::network::Link;
use super::nocloud::Platform;
use super::sequence::Step;
use super::{Config, Version};
use crate::factory::Image;
use crate::kubernetes::Registry;
use crate::net::pki::Authority;
use crate::proxmox::VolumeId;
use crate::world::{Cause, uuid};

/// What a disk with Talos on it holds. All of it survives reboots and power loss.
#[derive(Clone)]
pub struct System {
    pub image: Image,
    /// On the STATE partition.
    pub config: Option<Arc<Config>>,
    /// On the STATE partition.
    pub platform: Option<Platform>,
    /// On the EPHEMERAL partition.
    pub etcd: Option<Membership>,
    /// An etcd snapshot that was uploaded for recovery, on the EPHEMERAL partition.
    pub snapshot: Option<Vec<u8>>,
    /// The CA of the kubelet's client certificate, on the EPHEMERAL partition.
    pub kubelet_ca: Option<CertificateDer<'static>>,
    /// What the other boot slot holds.
    pub previous: Option<Image>,
    /// Whether `image` has yet to reach `running` and ready. Until then a failure switches back.
    pub on_trial: bool,
    /// An upgrade to install during the next boot.
    pub staged: Option<Image>,
}

impl System {
    pub fn new(image: Image) -> Self {
        Self {
            image,
            config: None,
            platform: None,
            etcd: None,
            snapshot: None,
            kubelet_ca: None,
            previous: None,
            on_trial: false,
            staged: None,
        }
    }
}

/// A QEMU process.
pub struct Guest {
    pub started: Instant,
    pub started_by: Cause,
    pub phase: Phase,
}

pub enum Phase {
    /// On its way to an operating system. After a kexec that is the one on this disk, whatever the boot order.
    Firmware {
        until: Instant,
        kexec: Option<VolumeId>,
    },
    Unbootable,
    /// An operating system that is not Talos. All it does is obey the power button.
    Other {
        off_at: Option<Instant>,
    },
    Talos(Box<Os>),
}

impl Guest {
    pub fn os(&self) -> Option<&Os> {
        if let Phase::Talos(os) = &self.phase { Some(os) } else { None }
    }

    pub fn os_mut(&mut self) -> Option<&mut Os> {
        if let Phase::Talos(os) = &mut self.phase { Some(os) } else { None }
    }
}

/// A Talos machine's stage, numbered as on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Some service is not up yet: on a control plane, etcd before the bootstrap.
    Booting = 1,
    /// Installing from an ISO.
    Installing = 2,
    /// Waiting for a config.
    Maintenance = 3,
    /// Every service has come up.
    Running = 4,
    /// About to reboot.
    Rebooting = 5,
    /// About to power off.
    ShuttingDown = 6,
    /// About to wipe itself.
    Resetting = 7,
    /// Draining and installing for the older Upgrade call.
    Upgrading = 8,
}

impl Stage {
    /// The stage as Talos spells it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Booting => "booting",
            Self::Installing => "installing",
            Self::Maintenance => "maintenance",
            Self::Running => "running",
            Self::Rebooting => "rebooting",
            Self::ShuttingDown => "shutting down",
            Self::Resetting => "resetting",
            Self::Upgrading => "upgrading",
        }
    }
}

/// What listens on port 50000.
#[derive(Clone)]
pub enum Api {
    Closed,
    Maintenance,
    Secured(Certification),
}

/// Where apid has its certificate from, and whose clients it admits. A worker gets both from a control plane's trustd.
#[derive(Clone)]
pub struct Certification {
    pub authority: Arc<Authority>,
    pub client_cas: Vec<CertificateDer<'static>>,
    /// The CAs in the node's own config at that time. It asks again only when they change.
    pub asked_with: Vec<CertificateDer<'static>>,
}

pub enum Happening {
    Status { stage: Stage, ready: bool },
    Task(&'static str),
    Sequence { name: &'static str, locked: bool },
    Failure { sequence: &'static str, cause: String },
}

pub struct Event {
    pub what: Happening,
    /// The call that set it off, if any.
    pub actor: String,
}

/// One boot of Talos.
pub struct Os {
    pub image: Image,
    /// Absent when it runs from an ISO.
    pub disk: Option<VolumeId>,
    pub boot_id: String,
    pub stage: Stage,
    pub has_agent_port: bool,
    /// Whether the firmware has checked its signature.
    pub is_verified: bool,
    /// The size that its disk had when it set up its volumes, which grow at no other time.
    pub disk_size: u64,
    /// The active config, which a staged or a tried one sets apart from the saved one.
    pub config: Option<Arc<Config>>,
    pub booted_with: Option<Arc<Config>>,
    /// What was last saved during this boot. A config that was read from the disk is not saved again.
    pub persisted: Option<Arc<Config>>,
    pub platform: Option<Platform>,
    /// Possibly with a domain.
    pub fqdn: String,
    pub links: Vec<Link>,
    /// The VIPs that it was elected for.
    pub held_vips: Vec<IpAddr>,
    /// The one CA that the pods of this boot were given for the API.
    pub pods_ca: Option<CertificateDer<'static>>,
    pub api: Api,
    /// apid's TLS, and a description of what it was made for, so that it is made again when that changes.
    pub tls: Option<(String, Arc<ServerConfig>)>,
    /// Whether EPHEMERAL is mounted and the CRI runs. apid answers before that.
    pub services_up: bool,
    pub etcd: Service,
    /// When this node's kube-apiserver starts to listen.
    pub api_server_at: Option<Instant>,
    /// Whether the kubelet has reported the static pods yet. Until then no condition waits for them.
    pub reports_pods: bool,
    /// The etcd in whose Kubernetes the kubelet has registered during this boot.
    pub kubelet: Option<usize>,
    pub processes: BTreeMap<Component, Process>,
    /// The components that the config turns off, each with the version of the COSI resource that says so.
    pub disabled: BTreeMap<Component, u64>,
    /// The config whose manifests the node has created the missing objects of.
    pub manifests_of: Option<Arc<Config>>,
    /// Whether a sequence has it cordon its Node and evict its pods.
    pub drains: bool,
    /// What a bootstrap from a snapshot will find in etcd.
    pub recovered: Option<Registry>,
    /// Images by containerd driver and namespace and by name, each with the Talos that it installs.
    pub pulled: BTreeMap<((i32, i32), String), Option<Image>>,
    pub installing_until: Option<Instant>,
    pub next_step: Option<(Instant, Step)>,
    /// The config to go back to when a tried one expires.
    pub rollback: Option<(Instant, Arc<Config>)>,
    pub events: Vec<Event>,
    pub store: Store,
}

impl Os {
    pub fn new(image: Image, disk: Option<VolumeId>, has_agent_port: bool) -> Self {
        Self {
            image,
            disk,
            boot_id: uuid(),
            stage: Stage::Booting,
            has_agent_port,
            is_verified: false,
            disk_size: 0,
            config: None,
            platform: None,
            fqdn: String::new(),
            links: Vec::new(),
            held_vips: Vec::new(),
            pods_ca: None,
            api: Api::Closed,
            tls: None,
            services_up: false,
            etcd: Service::Absent,
            api_server_at: None,
            reports_pods: false,
            kubelet: None,
            booted_with: None,
            persisted: None,
            processes: BTreeMap::new(),
            disabled: BTreeMap::new(),
            manifests_of: None,
            drains: false,
            recovered: None,
            pulled: BTreeMap::new(),
            installing_until: None,
            next_step: None,
            rollback: None,
            events: Vec::new(),
            store: Store::default(),
        }
    }

    pub fn version(&self) -> Version {
        self.image.version
    }

    pub fn hostname(&self) -> &str {
        self.fqdn.split('.').next().unwrap_or_default()
    }

    pub fn nodename(&self) -> String {
        let with_fqdn = self.config.as_ref().is_some_and(|config| config.kubelet.registers_with_fqdn);
        if with_fqdn { &self.fqdn } else { self.hostname() }.to_lowercase()
    }

    pub fn is_control_plane(&self) -> bool {
        self.config.as_ref().is_some_and(|config| config.control_plane)
    }

    pub fn has_etcd_partition(&self) -> bool {
        self.version().minor >= 14
            && self.config.as_ref().is_some_and(|config| config.volumes.iter().any(|name| name == "ETCD"))
    }

    /// The release of its etcd, such as `3.6.5`.
    pub fn etcd_version(&self) -> String {
        let image = self.config.as_ref().and_then(|config| config.v1alpha1["cluster"]["etcd"]["image"].as_str());
        image.and_then(|image| image.rsplit_once(":v")).map_or(self.version().etcd(), |(_, tag)| tag).into()
    }

    /// The minor and the patch of that.
    pub fn etcd_release(&self) -> (u32, u32) {
        let number = |at| self.etcd_version().split('.').nth(at).and_then(|number| number.parse().ok());
        (number(1).unwrap_or_default(), number(2).unwrap_or_default())
    }

    pub fn agent_runs(&self) -> bool {
        self.has_agent_port && self.image.has_guest_agent()
    }

    /// The VIPs that this node would take if it were elected.
    pub fn vips(&self) -> Vec<IpAddr> {
        self.links.iter().flat_map(|link| link.vips.iter().copied()).collect()
    }

    pub fn own_addresses(&self) -> impl Iterator<Item = IpNet> {
        self.links.iter().flat_map(|link| link.addresses.iter().copied())
    }

    /// Its own addresses, and the VIPs that it holds.
    pub fn addresses(&self) -> impl Iterator<Item = IpNet> {
        self.own_addresses().chain(self.held_vips.iter().copied().map(IpNet::from))
    }

    /// The address that etcd or the kubelet advertises: the lowest that `subnets` admits, where `!` excludes.
    pub fn advertised(&self, subnets: &[String]) -> Option<IpAddr> {
        let covers =
            |subnet: &str, ip: &IpAddr| subnet.parse::<IpNet>().map_or(subnet.parse() == Ok(*ip), |n| n.contains(ip));
        let admitted = |ip: &IpAddr| {
            (subnets.is_empty() || subnets.iter().any(|subnet| covers(subnet, ip)))
                && !subnets.iter().filter_map(|subnet| subnet.strip_prefix('!')).any(|subnet| covers(subnet, ip))
        };
        self.own_addresses().map(|address| address.addr()).filter(admitted).min()
    }
}
