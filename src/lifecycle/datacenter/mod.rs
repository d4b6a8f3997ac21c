//! Everything that the resources of one provider process share.

mod index;
mod inventory;
mod needs;

use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};

use self::index::VmIndex;
pub use self::index::{Found, Lookup, OwnedVm, VmListing};
pub use self::inventory::HostFacts;
use self::inventory::Inventory;
pub use self::needs::Needs;
use crate::lifecycle::operation::Keyed;
use crate::lifecycle::spec::{AllowDestroy, ClusterId, Token};
use crate::proxmox::{self, HostName, VmId, VolumeId};
use crate::talos::factory::Factory;

/// One Proxmox cluster, and what this process knows and is doing there.
pub struct Datacenter {
    /// Its API.
    pub proxmox: proxmox::Client,
    /// Where images come from.
    pub factory: Arc<Factory>,
    /// What may be lost.
    pub allow_destroy: AllowDestroy,
    /// Names this process in its leases.
    pub holder: Token,
    pub inventory: Inventory,
    pub index: VmIndex,
    /// The ids that this process is giving to VMs, has given, or has found taken.
    pub vm_ids: tokio::sync::Mutex<BTreeSet<VmId>>,
    /// Files that are known to be on a host; on every host, for a shared storage.
    pub files: Keyed<(Option<HostName>, VolumeId), tokio::sync::OnceCell<()>>,
    pub clusters: Keyed<ClusterId, ClusterWork>,
    /// Talos nodes that we cannot ask about their cluster restart one at a time, and none after one has not come back.
    pub restarts: tokio::sync::Mutex<Option<String>>,
}

/// What this process is doing to one cluster.
#[derive(Default)]
pub struct ClusterWork {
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
            restarts: Default::default(),
        }
    }
}
