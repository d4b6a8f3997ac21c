//! A Proxmox VE cluster: its state here, its endpoints in [`api`].

mod access;
mod api;
mod authority;
mod call;
mod cloud_init;
mod cpu;
mod drive;
mod edit;
mod error;
mod formats;
mod ha;
mod keys;
mod multipart;
mod params;
mod quorum;
mod server;
mod storage;
mod task;
mod vm;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

pub use self::access::{Access, TOKEN_ID, all_privileges};
pub use self::api::{Container, Firewall, IpSet, Job, PING};
pub use self::drive::{Bus, Drive};
use self::error::{ApiError, Result, fail};
pub use self::formats::check_named;
pub use self::params::Props;
pub use self::server::{Request, serve};
pub use self::storage::{Volume, VolumeId};
pub use self::vm::Vm;
use crate::net::Addresses;
use crate::{Options, Pve, Storage};

pub struct Host {
    pub name: String,
    pub address: SocketAddr,
    pub online: bool,
    /// The bridges that are up.
    pub bridges: Vec<String>,
    pub interfaces: api::Interfaces,
    /// What a reload would make of them, once anyone has edited them.
    pub staged: Option<api::Interfaces>,
    /// The kind of its CPU.
    pub cpu: String,
    pub memory_gib: u64,
    /// The three processes that answer calls.
    workers: Arc<tokio::sync::Semaphore>,
}

impl Host {
    const CPUS: u64 = 64;
}

pub struct Datacenter {
    pub release: Pve,
    pub hosts: Vec<Host>,
    pub access: Access,
    pub quorum: quorum::Quorum,
    pub storages: Vec<Storage>,
    /// How long some of them take to answer a probe.
    pub probes: BTreeMap<String, Duration>,
    pub jobs: Vec<Job>,
    pub volumes: BTreeMap<VolumeId, Volume>,
    pub vms: BTreeMap<u32, Vm>,
    pub containers: BTreeMap<u32, Container>,
    pub ha: ha::Manager,
    /// Apart from the VMs, because Proxmox keeps rules for an id whether or not a VM has it.
    pub firewalls: BTreeMap<u32, Firewall>,
    tasks: Vec<task::Record>,
    file_locks: BTreeMap<u32, Arc<tokio::sync::Mutex<()>>>,
    volumes_made: u64,
    listed_at: Instant,
}

impl Datacenter {
    pub fn new(options: &Options, addresses: &Addresses) -> Self {
        let host = |index: usize| Host {
            name: options.host_name(index),
            address: addresses.host(index),
            online: true,
            bridges: options.bridges.clone(),
            interfaces: api::installed(
                &options.bridges,
                format!("{}/{}", addresses.host(index).ip(), addresses.subnet.prefix_len()),
                addresses.nth(1),
            ),
            staged: None,
            cpu: String::new(),
            memory_gib: 512,
            workers: Arc::new(tokio::sync::Semaphore::new(3)),
        };
        Self {
            release: options.pve,
            hosts: (0..options.hosts).map(host).collect(),
            access: Access::new(options.pve),
            quorum: quorum::Quorum::default(),
            storages: options.storages.clone(),
            probes: BTreeMap::new(),
            jobs: Vec::new(),
            volumes: BTreeMap::new(),
            vms: BTreeMap::new(),
            containers: BTreeMap::new(),
            ha: ha::Manager::default(),
            firewalls: BTreeMap::new(),
            tasks: Vec::new(),
            file_locks: BTreeMap::new(),
            volumes_made: 0,
            listed_at: Instant::now(),
        }
    }

    pub fn host(&self, name: &str) -> Option<&Host> {
        self.hosts.iter().find(|host| host.name == name)
    }

    pub fn is_online(&self, host: &str) -> bool {
        self.host(host).is_some_and(|host| host.online)
    }

    /// The host of the VM or container that has an id.
    pub fn holder(&self, id: u32) -> Option<&str> {
        self.vms.get(&id).map(|vm| vm.host.as_str()).or(self.containers.get(&id).map(|it| it.host.as_str()))
    }

    /// Takes a host off the network or puts it back. Those that are left need to be a majority.
    pub fn set_online(&mut self, index: usize, online: bool) {
        self.hosts[index].online = online;
        self.quorum.is_lost = 2 * self.hosts.iter().filter(|host| host.online).count() <= self.hosts.len();
    }

    /// A VM as one host sees it. One that has moved elsewhere is as missing as one that never was.
    fn vm(&self, host: &str, id: u32) -> Result<&Vm> {
        self.vms.get(&id).filter(|vm| vm.host == host).ok_or_else(|| missing_vm(host, id))
    }

    /// What Proxmox says of a missing VM where it first looks for its process.
    fn check_present(&self, host: &str, id: u32) -> Result<()> {
        let missing = |_| fail(format!("unable to find configuration file for VM {id} on node '{host}'"));
        self.vm(host, id).map(drop).map_err(missing)
    }

    fn vm_mut(&mut self, host: &str, id: u32) -> Result<&mut Vm> {
        self.vms.get_mut(&id).filter(|vm| vm.host == host).ok_or_else(|| missing_vm(host, id))
    }
}

fn missing_vm(host: &str, id: u32) -> ApiError {
    fail(format!("Configuration file 'nodes/{host}/qemu-server/{id}.conf' does not exist"))
}
