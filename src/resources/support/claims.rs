//! What the resources of one plan lay claim to.
//!
//! The CLI plans each instance alone and never says which it is. But one process sees them all, so it can notice that
//! two want the same thing before either is made.

use std::collections::HashMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::lifecycle::host::Delivery;
use crate::mac::Mac;
use crate::proxmox::VmId;

/// Something that only one resource can have.
#[derive(Clone, Debug, PartialEq, Eq, Hash, thiserror::Error)]
pub enum Claim {
    #[error("the hostname {hostname}")]
    Hostname { cluster: String, hostname: String },
    #[error("the name {name} in etcd")]
    Member { cluster: String, name: String },
    #[error("the name {0}")]
    Cluster(String),
    #[error("the name {name} on {host}")]
    Name { host: String, name: String },
    #[error("the host {host}")]
    Host { cluster: String, host: String },
    #[error("the address {0}")]
    Address(IpAddr),
    #[error("the VM id {0}")]
    VmId(VmId),
    #[error("the MAC address {0}")]
    Mac(Mac),
    #[error("the disk {0}")]
    Disk(String),
    #[error("the files of the seed {0}")]
    Seed(String, Delivery),
}

/// What a plan does with the instance that makes a claim.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fate {
    Created,
    Kept,
    Destroyed,
    /// It stays, and leaves the address that it claims.
    Moved,
}

/// An instance that has made a claim.
#[derive(Clone, Debug, PartialEq)]
pub struct Claimant {
    pub name: String,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Claims {
    made: Mutex<HashMap<Claim, Vec<Claimant>>>,
    is_applying: AtomicBool,
}

impl Claims {
    /// From here on a destroy claims nothing: an apply plans one only for the old half of a replacement that it has
    /// already made.
    pub fn begin_apply(&self) {
        self.is_applying.store(true, Relaxed);
    }

    /// Makes a claim, and returns an earlier claimant that it cannot be shared with.
    ///
    /// Nothing orders the delete of one instance before the create of another, so those two conflict as well. One that
    /// is destroyed beside one that is kept is the deposed half of a finished replacement.
    pub fn make(&self, claim: Claim, claimant: Claimant) -> Option<Claimant> {
        use Fate::{Destroyed, Kept, Moved};
        if claimant.fate == Destroyed && self.is_applying.load(Relaxed) {
            return None;
        }
        let mut claims = self.made.lock();
        let claimants = claims.entry(claim).or_default();
        let conflicts = |other: &&Claimant| {
            !matches!((other.fate, claimant.fate), (Destroyed, Destroyed | Kept | Moved) | (Kept | Moved, Destroyed))
        };
        let rival = claimants.iter().find(conflicts).cloned();
        claimants.push(claimant);
        rival
    }
}
