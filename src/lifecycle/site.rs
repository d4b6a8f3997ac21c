//! Everything that the resources of one provider process share.

use std::collections::{BTreeSet, HashMap};
use std::fmt::Display;
use std::hash::Hash;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use super::fleet::VmIndex;
use super::inventory::Inventory;
use super::{ClusterId, Finding, Subject, Token};
use crate::proxmox::{self, HostName, VmId, VolumeId};
use crate::talos::factory::Factory;

/// The data that the user has agreed to lose: clusters as `prod`, and the data disks of nodes as `prod/w-1`.
#[derive(Clone, Debug, Default)]
pub struct AllowDestroy(pub BTreeSet<String>);

impl AllowDestroy {
    /// Whether this very name is listed.
    pub fn names(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Refuses to lose data disks of `owner` unless `name` is listed.
    pub(super) fn guard_disks(&self, name: &str, owner: impl Display, disks: &[String]) -> Result<(), Finding> {
        if disks.is_empty() || self.names(name) {
            return Ok(());
        }
        let detail = format!("This destroys data disks of {owner}: {}. {}", disks.join(", "), Self::advice(name));
        Err(Finding::error(Subject::Whole, "This would destroy data", detail))
    }

    /// How to list a name, as the end of an error message.
    pub fn advice(name: &str) -> String {
        let word = crate::shell::quote(name);
        format!(
            "If that is what you want, run the command again with\n\n  TALOS_ALLOW_DESTROY={word}\n\nin its \
             environment, or add \"{name}\" to `allow_destroy` in the provider block."
        )
    }
}

/// One Proxmox cluster, and what this process knows and is doing there.
pub struct Datacenter {
    /// Its API.
    pub proxmox: proxmox::Client,
    /// Where images come from.
    pub factory: Arc<Factory>,
    /// What may be lost.
    pub allow_destroy: AllowDestroy,
    /// Names this process in its leases.
    pub(super) holder: Token,
    pub(super) inventory: Inventory,
    pub(super) index: VmIndex,
    /// The ids that this process is giving to VMs, has given, or has found taken.
    pub(super) vm_ids: tokio::sync::Mutex<BTreeSet<VmId>>,
    /// Files that are known to be on a host; on every host, for a shared storage.
    pub(super) files: Keyed<(Option<HostName>, VolumeId), tokio::sync::OnceCell<()>>,
    pub(super) clusters: Keyed<ClusterId, ClusterWork>,
}

/// What this process is doing to one cluster.
#[derive(Default)]
pub(super) struct ClusterWork {
    /// Held by whatever changes etcd's members or takes a control plane down. It only orders; the live check that its
    /// holder makes is what protects.
    pub lock: tokio::sync::Mutex<()>,
    /// How many voters etcd had when this process first looked.
    pub initial_voters: OnceLock<usize>,
    /// A permit for each worker that may be down.
    pub workers: OnceLock<tokio::sync::Semaphore>,
    /// The first node whose turn failed. Nobody gets a turn after it.
    pub failed: OnceLock<String>,
    /// Set once this apply has its snapshot.
    pub snapshot: tokio::sync::OnceCell<()>,
}

impl Datacenter {
    /// Nothing is asked of Proxmox yet. VMs on `lost_hosts` count as gone while their host is offline.
    pub fn new(
        proxmox: proxmox::Client,
        factory: Arc<Factory>,
        allow_destroy: AllowDestroy,
        lost_hosts: BTreeSet<HostName>,
    ) -> Self {
        Self {
            holder: Token::generate(),
            inventory: Inventory::new(proxmox.brief(), factory.clone()),
            index: VmIndex::new(proxmox.clone(), lost_hosts),
            proxmox,
            factory,
            allow_destroy,
            vm_ids: tokio::sync::Mutex::default(),
            files: Keyed::default(),
            clusters: Keyed::default(),
        }
    }
}

/// One shared value per key, made on first use.
pub(super) struct Keyed<K, V>(Mutex<HashMap<K, Arc<V>>>);

impl<K, V> Default for Keyed<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Default> Keyed<K, V> {
    pub fn get(&self, key: K) -> Arc<V> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(key).or_default().clone()
    }

    pub fn clear(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).clear();
    }
}
