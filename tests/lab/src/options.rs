//! What a lab is built from.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

/// The shape and the speed of a lab.
#[derive(Clone, Debug)]
pub struct Options {
    /// How many Proxmox hosts there are.
    pub hosts: usize,
    /// What the first of them are called. The others are `pve1`, `pve2` and so on, by their place.
    pub host_names: Vec<String>,
    /// Whether nodes answer at any IPv4 address, and not only on loopback. It takes a network namespace in which every
    /// address is local.
    pub is_isolated: bool,
    /// The Proxmox release on every host.
    pub pve: Pve,
    /// From power-on until a node's services run. Installs, joins and shutdowns take their time in proportion.
    pub boot: Duration,
    /// How long a Proxmox task works.
    pub task: Duration,
    /// Added to every Proxmox, Talos and factory call.
    pub latency: Duration,
    /// The `/20` of an earlier lab, which this one waits for while another has it. Otherwise any that is free.
    pub subnet: Option<ipnet::Ipv4Net>,
    /// Whether the network has a DHCP server.
    pub dhcp: bool,
    /// Serve Kubernetes with `etcd` and `kube-apiserver` from `PATH` instead of the simulation.
    pub real_kubernetes: bool,
    /// Supply only the nodes and the factory, to a real Proxmox whose `kvm` is
    /// [the stand-in](crate::stand_in_for_kvm) and connects to this address.
    pub kvm: Option<SocketAddr>,
    /// Where to keep the [`Report`](crate::Report) as JSON.
    pub report_file: Option<PathBuf>,
    /// The storages of every host.
    pub storages: Vec<Storage>,
    /// A real directory under which each storage has its own, with a `snippets` folder that an SSH server can write
    /// to. Every host sees the same snippets there.
    pub storage_root: Option<PathBuf>,
    /// The bridges of every host.
    pub bridges: Vec<String>,
    /// The pools that exist.
    pub pools: Vec<String>,
    /// The PCI resource mappings that exist.
    pub pci_mappings: Vec<PciMapping>,
    /// How often `/cluster/resources` catches up with the names and states of VMs.
    pub status_lag: Duration,
    /// How long a 401 is held back. Proxmox takes three seconds.
    pub unauthorized_delay: Duration,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            hosts: 3,
            host_names: Vec::new(),
            is_isolated: false,
            pve: Pve::V9,
            boot: Duration::from_millis(300),
            task: Duration::from_millis(30),
            latency: Duration::ZERO,
            subnet: None,
            dhcp: true,
            real_kubernetes: false,
            kvm: None,
            report_file: None,
            storages: vec![Storage::directory("local", &["iso", "import", "snippets"]), Storage::block("local-lvm")],
            storage_root: None,
            bridges: vec!["vmbr0".into()],
            pools: Vec::new(),
            pci_mappings: Vec::new(),
            status_lag: Duration::from_secs(10),
            unauthorized_delay: Duration::from_millis(100),
        }
    }
}

impl Options {
    pub(crate) fn host_name(&self, index: usize) -> String {
        self.host_names.get(index).cloned().unwrap_or_else(|| format!("pve{}", index + 1))
    }
}

/// A Proxmox VE release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pve {
    /// 8.4.
    V8,
    /// 9.
    V9,
}

/// A Proxmox storage.
#[derive(Clone, Debug)]
pub struct Storage {
    /// The storage id.
    pub name: String,
    /// The content types that it takes, such as `iso`, `import` and `images`.
    pub content: Vec<String>,
    /// Whether all hosts see the same volumes. Otherwise each host has its own under the one id.
    pub shared: bool,
    /// Whether it holds files. Block storages take no uploads and only raw disks.
    pub file_based: bool,
    /// The hosts that have it; all of them if there are none.
    pub hosts: Vec<String>,
    /// Whether it is thick LVM or a CIFS share, which Proxmox keeps `io_uring` away from.
    pub shuns_io_uring: bool,
}

impl Storage {
    /// A directory on each host.
    pub fn directory(name: &str, content: &[&str]) -> Self {
        let content = content.iter().map(|&kind| kind.into()).collect();
        Self { name: name.into(), content, shared: false, file_based: true, hosts: Vec::new(), shuns_io_uring: false }
    }

    /// An LVM thin pool on each host.
    pub fn block(name: &str) -> Self {
        Self { file_based: false, ..Self::directory(name, &["images", "rootdir"]) }
    }

    /// Thick LVM on each host.
    pub fn thick(name: &str) -> Self {
        Self { shuns_io_uring: true, ..Self::block(name) }
    }

    /// The same storage on these hosts alone.
    #[must_use]
    pub fn on(self, hosts: &[&str]) -> Self {
        Self { hosts: hosts.iter().map(|&host| host.into()).collect(), ..self }
    }

    /// `local` with Proxmox's built-in content types, which do not include `import`.
    pub fn stock_local() -> Self {
        Self::directory("local", &["iso", "vztmpl", "backup"])
    }

    /// The same storage shared by all hosts: NFS for a directory, RBD for a block storage.
    #[must_use]
    pub fn shared(self) -> Self {
        Self { shared: true, ..self }
    }

    pub(crate) fn takes(&self, content: &str) -> bool {
        self.content.iter().any(|kind| kind == content)
    }

    pub(crate) fn is_on(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.iter().any(|own| own == host)
    }

    pub(crate) fn is_lvm(&self) -> bool {
        !self.file_based && !self.shared
    }

    /// What a disk of at least this size takes: LVM hands out whole extents.
    pub(crate) fn rounded(&self, bytes: u64) -> u64 {
        bytes.checked_next_multiple_of(if self.is_lvm() { 4 << 20 } else { 1 << 10 }).unwrap_or(bytes)
    }

    pub(crate) fn plugin(&self) -> &'static str {
        match (self.file_based, self.shared) {
            (true, _) if self.shuns_io_uring => "cifs",
            (false, _) if self.shuns_io_uring => "lvm",
            (true, false) => "dir",
            (true, true) => "nfs",
            (false, false) => "lvmthin",
            (false, true) => "rbd",
        }
    }
}

/// A PCI resource mapping.
#[derive(Clone, Debug)]
pub struct PciMapping {
    /// The mapping's id.
    pub name: String,
    /// The host of each device.
    pub hosts: Vec<String>,
}

impl PciMapping {
    /// A mapping with one device on each of `hosts`.
    pub fn new(name: &str, hosts: &[&str]) -> Self {
        Self { name: name.into(), hosts: hosts.iter().map(|&host| host.into()).collect() }
    }
}
