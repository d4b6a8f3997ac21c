//! The lab's state, the one lock around it, and the clock that moves it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use rustls::ServerConfig;
use tokio::runtime::Handle;

use crate::audit::Ledger;
use crate::factory::Factory;
use crate::faults::Faults;
use crate::net::{Addresses, Switchboard};
use crate::proxmox::Datacenter;
use crate::reports::Reports;
use crate::talos::{Etcd, Guest, Os};
use crate::{Options, kubernetes};

/// How often the clock moves the world, and how often a waiting call looks again.
pub const TICK: Duration = Duration::from_millis(15);

/// Who made a change. Only what an API call sets off can break a promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Api,
    Hand,
}

/// A defect that a test gave to a node by name, possibly before the node exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Quirk {
    IgnoresShutdown,
    DeadAgent,
    BlackHole,
    InstallFails,
    BootstrapFails,
    InstallerFails,
    UpgradeBreaks,
    DiesOnUpgrade,
    Unreachable,
    LatePods,
    SlowResize,
    /// The one that is given to a pod.
    Unevictable,
}

/// Everything that is simulated.
pub struct World {
    pub options: Options,
    pub addresses: Addresses,
    pub pve: Datacenter,
    pub factory: Factory,
    /// What runs in each powered-on VM, by VM id.
    pub guests: BTreeMap<u32, Guest>,
    /// Every etcd that was ever bootstrapped. None is removed, so an index names one for good.
    pub etcds: Vec<Etcd>,
    pub quirks: BTreeSet<(Quirk, String)>,
    /// By the name of a node or its VM.
    pub reports: BTreeMap<String, Reports>,
    pub ledger: Ledger,
}

impl World {
    /// The unit of a guest's time: a boot takes four. It is never so short that a reply could lose the race against
    /// the shutdown that it announces.
    pub fn beat(&self) -> Duration {
        (self.options.boot / 4).max(2 * TICK)
    }

    pub fn os(&self, vm: u32) -> Option<&Os> {
        self.guests.get(&vm)?.os()
    }

    pub fn os_mut(&mut self, vm: u32) -> Option<&mut Os> {
        self.guests.get_mut(&vm)?.os_mut()
    }

    /// Every running Talos, with its VM's id.
    pub fn nodes(&self) -> impl Iterator<Item = (u32, &Os)> {
        self.guests.iter().filter_map(|(&vm, guest)| Some((vm, guest.os()?)))
    }

    /// Whether `name` is the VM's name or the hostname of its guest.
    pub fn is_called(&self, vm: u32, name: &str) -> bool {
        self.pve.vms.get(&vm).is_some_and(|vm| vm.get("name") == Some(name) || vm.hostname.as_deref() == Some(name))
    }

    pub fn has_quirk(&self, vm: u32, quirk: Quirk) -> bool {
        self.quirks.iter().any(|(given, name)| *given == quirk && self.is_called(vm, name))
    }

    fn advance(&mut self, now: Instant) {
        if self.is_listing_due(now) {
            self.refresh_listing(now);
        }
        self.run_ha(now);
        for vm in self.guests.keys().copied().collect::<Vec<_>>() {
            self.advance_guest(vm, now);
        }
        for etcd in 0..self.etcds.len() {
            self.elect(etcd);
            // A real API server holds the Nodes itself; its supervisor runs the kubelets against it.
            if !self.options.real_kubernetes {
                self.run_kubelets(etcd, now);
            }
        }
    }
}

/// The world together with what serves it. Every task of the lab holds one of these.
pub struct Sim {
    pub options: Options,
    pub faults: Faults,
    pub proxmox_tls: Arc<ServerConfig>,
    pub runtime: Handle,
    /// Dropped before the world, whose claim on the subnet has to outlast every socket in it.
    switchboard: Mutex<Switchboard>,
    world: Mutex<World>,
}

impl Sim {
    pub fn new(world: World, proxmox_tls: Arc<ServerConfig>, runtime: Handle) -> Arc<Self> {
        Arc::new(Self {
            options: world.options.clone(),
            faults: Faults::default(),
            proxmox_tls,
            runtime,
            world: Mutex::new(world),
            switchboard: Mutex::default(),
        })
    }

    pub fn read<T>(&self, look: impl FnOnce(&World) -> T) -> T {
        look(&self.world.lock())
    }

    /// Changes something that neither the audit nor the sockets depend on, such as a log.
    pub fn note<T>(&self, write: impl FnOnce(&mut World) -> T) -> T {
        write(&mut self.world.lock())
    }

    /// Changes the world on behalf of an API call.
    pub fn change<T>(self: &Arc<Self>, change: impl FnOnce(&mut World) -> T) -> T {
        self.change_as(Cause::Api, change)
    }

    /// Changes the world. The audit and the sockets follow under the same lock, so the blame is exact and no client
    /// can see a stopped VM whose port is still open.
    pub fn change_as<T>(self: &Arc<Self>, cause: Cause, change: impl FnOnce(&mut World) -> T) -> T {
        let mut world = self.world.lock();
        let result = change(&mut world);
        world.audit(cause);
        self.switchboard.lock().rewire(self, &world);
        result
    }

    /// Waits, without a deadline, until `look` finds something.
    pub async fn until<T>(&self, mut look: impl FnMut(&World) -> Option<T>) -> T {
        loop {
            if let Some(found) = self.read(&mut look) {
                return found;
            }
            tokio::time::sleep(TICK).await;
        }
    }

    /// The network's share of a call's time.
    pub async fn travel(&self) {
        if !self.options.latency.is_zero() {
            tokio::time::sleep(self.options.latency).await;
        }
    }

    /// The first socket that could not be opened, if any.
    pub fn blocked_socket(&self) -> Option<(std::net::SocketAddr, std::io::ErrorKind)> {
        self.switchboard.lock().blocked()
    }

    /// Moves the world and keeps the report file current, for as long as the runtime lives.
    pub async fn run_clock(self: Arc<Self>) {
        let mut supervised = 0;
        let mut written = None;
        loop {
            tokio::time::sleep(TICK).await;
            // What a test does by hand takes effect at once, so whatever falls due later was asked for by a client.
            let etcds = self.change(|world| {
                world.advance(Instant::now());
                world.etcds.len()
            });
            while self.options.real_kubernetes && supervised < etcds {
                tokio::spawn(kubernetes::supervise(self.clone(), supervised));
                supervised += 1;
            }
            if let Some(path) = &self.options.report_file {
                let report = self.read(World::report);
                if written.as_ref() != Some(&report) && report.write(path).is_ok() {
                    written = Some(report);
                }
            }
        }
    }
}

/// Seconds since 1970.
pub fn unix_time() -> i64 {
    SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64)
}

/// A random UUID.
pub fn uuid() -> String {
    let hex = format!("{:032x}", fastrand::u128(..));
    format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
}
