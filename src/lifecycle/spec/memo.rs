//! What one call of the CLI hands to the next beside a guest's attributes.
//!
//! A plan is made again during its apply, so whatever an apply is held to has to come from the refresh before that.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::cluster::ClusterId;
use super::drift::Drift;
use super::node::NodeSpec;
use super::requisite::Requisite;
use crate::proxmox::hardware::Part;
use crate::proxmox::{HostName, StorageName, VolumeId};

/// A guest's private data. States hold it, so the names of its fields are fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memo {
    pub drift: Vec<Drift>,
    /// How many voters the etcd of a control plane had.
    pub voters: Option<usize>,
    /// The minor that its data was written for.
    pub etcd_minor: Option<u64>,
    pub missed: Option<Missed>,
    pub limits: Limits,
    /// What its VM keeps although its state has dropped it, since reboots were held. A refresh takes it back in.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub kept: BTreeSet<Part>,
    /// Only the delete of a replacement gets one.
    pub successor: Option<Successor>,
    /// Tells this state of the guest from each other.
    #[serde(skip)]
    pub revision: String,
}

/// What Proxmox would not do to a guest while that runs.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    /// Add a disk.
    pub plugs_no_disk: bool,
    /// Move a disk to one of these from elsewhere, unless it has an `aio` that suits them.
    pub cold_storages: BTreeSet<StorageName>,
}

/// What a stopped node still has, although its state has moved on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Missed {
    version: String,
    schematic: String,
    installer: String,
    /// Whether its config lacks something that takes a boot.
    pub config: bool,
}

/// The guest that is to take another's place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Successor {
    pub hostname: String,
    /// The name and the identity of its cluster, if it has one.
    pub cluster: Option<(String, ClusterId)>,
    pub host: HostName,
    pub requisites: Vec<Requisite>,
    /// The file that it is made from, if it is a node.
    #[serde(default)]
    pub image: Option<VolumeId>,
}

impl Memo {
    pub fn has(&self, drift: &Drift) -> bool {
        self.drift.contains(drift)
    }

    /// Whether a restart of this control plane was known to cost etcd its quorum.
    pub fn foresees_outage(&self) -> bool {
        self.voters.is_some_and(|voters| voters < 3)
    }

    /// A state's node with the Talos that is on its disk.
    pub fn recall(&self, known: &NodeSpec) -> NodeSpec {
        let mut node = known.clone();
        if let Some(Missed { version, schematic, installer, .. }) = &self.missed
            && let (Ok(version), Ok(schematic)) = (version.parse(), schematic.parse())
        {
            (node.image.build.version, node.image.build.schematic) = (version, schematic);
            node.image.installer.clone_from(installer);
        }
        node
    }

    /// The memo of a node that has gone from `known` to `wanted`, with or without a `config` that takes a boot.
    pub fn after(&self, known: &NodeSpec, wanted: &NodeSpec, config: bool) -> Self {
        let image = self.recall(known).image;
        let has_other_system = (&image.build, &image.installer) != (&wanted.image.build, &wanted.image.installer);
        // A node that is being stopped is given its config first, if its Talos can read that.
        let config =
            (config && (has_other_system || !known.vm.started)) || self.missed.as_ref().is_some_and(|it| it.config);
        let (version, schematic) = (image.build.version.to_string(), image.build.schematic.to_string());
        let missed = Missed { version, schematic, installer: image.installer, config };
        let missed = Some(missed).filter(|_| !wanted.vm.started && (has_other_system || config));
        Self { voters: self.voters, missed, limits: self.limits.clone(), ..Self::default() }
    }
}
