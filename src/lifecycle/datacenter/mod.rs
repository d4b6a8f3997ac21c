//! Everything that the resources of one provider process share.

mod bookings;
mod index;
mod inventory;
mod listing;
mod lookup;
mod needs;
mod occupancy;
mod requisites;
mod strays;
mod vacancies;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

pub use self::bookings::{Booking, Where, Wish};
use self::index::VmIndex;
pub use self::inventory::HostFacts;
use self::inventory::Inventory;
pub use self::listing::{OwnedVm, VmListing};
pub use self::lookup::{Found, Lookup};
pub use self::needs::Needs;
pub use self::strays::Survey;
pub use self::vacancies::Arrival;
use self::vacancies::Vacancies;
use crate::lifecycle::operation::{Keyed, Turns};
use crate::lifecycle::spec::{AllowDestroy, ClusterId, Token};
use crate::proxmox::{self, HostName, VmId, VolumeId};
use crate::talos::factory::Factory;

/// One Proxmox cluster, and what this process knows and is doing there.
pub struct Datacenter {
    pub proxmox: proxmox::Client,
    pub factory: Arc<Factory>,
    pub allow_destroy: AllowDestroy,
    /// Names this process in its leases.
    pub holder: Token,
    pub inventory: Inventory,
    pub index: VmIndex,
    /// The ids that this process is giving to VMs, has given, or has found taken.
    pub vm_ids: tokio::sync::Mutex<BTreeSet<VmId>>,
    /// Files that are known to be on a host; on every host, for a shared storage.
    pub files: Keyed<(Option<HostName>, VolumeId), tokio::sync::OnceCell<()>>,
    pub images: Images,
    pub clusters: Keyed<ClusterId, ClusterWork>,
    pub turns: Turns,
    bookings: parking_lot::Mutex<bookings::Bookings>,
}

/// What this process knows of the factory's images that nodes are made from.
#[derive(Default)]
pub struct Images {
    /// Those that it wants to keep, by the host that has them unless they are shared. Locked while one there is deleted.
    pub wanted: Keyed<Option<HostName>, tokio::sync::Mutex<WantedImages>>,
    /// What markers call those that it has fetched, or has seen in the marker of a VM that is gone.
    pub fetched: parking_lot::Mutex<BTreeSet<String>>,
}

/// Each with what a marker would call it. Without that, someone else wants it.
pub type WantedImages = BTreeMap<VolumeId, Option<String>>;

/// What this process remembers of one cluster.
#[derive(Default)]
pub struct ClusterWork {
    /// How many voters etcd had when this process first looked.
    pub initial_voters: OnceLock<usize>,
    pub vacancies: Vacancies,
    /// Each node that is being worked on holds a clone.
    pub watch: Arc<tokio::sync::Mutex<Watch>>,
    /// Held while members without a VM are removed from etcd, which takes one change at a time.
    pub evicting: tokio::sync::Mutex<()>,
    /// Set once this apply has its snapshot.
    pub snapshot: tokio::sync::OnceCell<()>,
    /// Its Nodes, as one refresh has read them for all; none if the API did not say.
    pub nodes: tokio::sync::OnceCell<Vec<crate::kubernetes::Node>>,
}

/// How this process keeps up with the claims of others in one cluster.
#[derive(Default)]
pub struct Watch {
    /// The VM whose marker names this process as the watcher.
    pub post: Option<VmId>,
    /// The serial of the last listing that followed a claim. It stands for every claim that was written before it.
    pub confirmed: u64,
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
            images: Images::default(),
            clusters: Keyed::default(),
            turns: Turns::default(),
            bookings: Default::default(),
        }
    }
}
