//! Every VM at one moment, by what its notes say.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::lifecycle::spec::{Bootstrap, ClusterId, Marker, Notes};
use crate::mac::Mac;
use crate::proxmox::{Footprint, Vm, VmConfig, VmId};

/// A VM of ours.
#[derive(Clone)]
pub struct OwnedVm {
    pub vm: Vm,
    pub marker: Marker,
}

/// A VM without a marker: someone else's, or one of ours whose notes were overwritten.
#[derive(Clone)]
pub struct Unmarked {
    pub vm: Vm,
    pub name: String,
    pub uuid: Option<String>,
    /// That of its first NIC.
    pub mac: Option<Mac>,
}

#[derive(Clone, Default)]
pub struct VmListing {
    pub owned: BTreeMap<VmId, OwnedVm>,
    /// VMs whose marker could not be read, as on a host that is offline. While there are any, nothing is proven absent.
    pub unread: BTreeSet<VmId>,
    /// They never gain a marker but through us, so they are read only once.
    pub unmarked: BTreeMap<VmId, Unmarked>,
    /// Of every VM that was read.
    pub footprints: BTreeMap<VmId, Arc<Footprint>>,
    /// Counts the readings of this process. None overlaps a write of its own.
    pub serial: u64,
}

/// What asking for one VM's configuration gave.
pub(super) enum Reading {
    Config(VmConfig),
    Unreadable,
    Gone,
}

impl VmListing {
    pub fn of<'a>(&'a self, cluster: &'a ClusterId) -> impl Iterator<Item = &'a OwnedVm> {
        self.owned.values().filter(|each| each.marker.is_in(cluster))
    }

    pub fn is_bootstrapped(&self, cluster: &ClusterId) -> bool {
        self.of(cluster).any(|each| matches!(each.marker.bootstrap, Some(Bootstrap::Done | Bootstrap::Restoring(_))))
    }

    pub(super) fn has(&self, id: VmId) -> bool {
        self.owned.contains_key(&id) || self.unread.contains(&id) || self.unmarked.contains_key(&id)
    }

    pub(super) fn record(&mut self, vm: Vm, reading: Reading) {
        self.forget(vm.id);
        let config = match reading {
            Reading::Config(config) => config,
            Reading::Unreadable => {
                self.unread.insert(vm.id);
                return;
            }
            Reading::Gone => return,
        };
        self.footprints.insert(vm.id, config.footprint().into());
        match Notes::parse(config.description(), vm.id) {
            Notes { marker: Some(marker), .. } => self.enter(OwnedVm { vm, marker }),
            Notes { unreadable: true, .. } => {
                self.unread.insert(vm.id);
            }
            _ => {
                let name = config.get("name").unwrap_or_default().to_owned();
                let mac = config.mac("net0");
                self.unmarked.insert(vm.id, Unmarked { vm, name, uuid: config.uuid(), mac });
            }
        }
    }

    pub(super) fn enter(&mut self, owned: OwnedVm) {
        self.unread.remove(&owned.vm.id);
        self.unmarked.remove(&owned.vm.id);
        self.owned.insert(owned.vm.id, owned);
    }

    pub(super) fn forget(&mut self, id: VmId) {
        self.owned.remove(&id);
        self.unread.remove(&id);
        self.unmarked.remove(&id);
        self.footprints.remove(&id);
    }
}
