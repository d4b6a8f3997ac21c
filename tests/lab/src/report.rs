//! What happened in a lab, and which promises were broken.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Write};
use std::net::IpAddr;
use std::path::Path;

use serde::{Serialize, Serializer};

/// A lab's tally. Only what came through an API counts, never what a test did by hand.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Report {
    /// Requests that reached a Proxmox host.
    pub proxmox_calls: usize,
    /// Files that Proxmox fetched with `download-url`.
    pub downloads: usize,
    /// VMs whose creation finished.
    pub vms_created: usize,
    /// VMs destroyed.
    pub vms_deleted: usize,
    /// Reboots, resets and stops followed by a start, by VM name. An installer's own reboot is not one.
    pub reboots: BTreeMap<String, usize>,
    /// The most voting members of one etcd that were down at the same time.
    pub max_control_planes_down: usize,
    /// A hostname for each time that a node went down with a pod that a drain would have moved.
    pub undrained_reboots: Vec<String>,
    /// The hostname of each control plane that left etcd while it held the VIP.
    pub vip_lapses: Vec<String>,
    /// Each worker whose kubelet was cut off from an API server that ran, and why.
    pub cut_off: BTreeSet<String>,
    /// The sorted hostnames of the members of every etcd that still has data somewhere.
    pub etcd_members: Vec<String>,
    /// Storage files that hold a machine config's secrets, as `HOST/VOLID`, or `VOLID` on shared storage.
    pub files_with_secrets: Vec<String>,
    /// Broken promises, in order. In JSON each is a sentence.
    pub violations: Vec<Violation>,
}

impl Report {
    /// Replaces the file by renaming, so that a reader never sees half a report.
    pub(crate) fn write(&self, path: &Path) -> io::Result<()> {
        let directory = path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        writeln!(file, "{}", serde_json::to_string_pretty(self)?)?;
        file.persist(path)?;
        Ok(())
    }
}

/// A promise that a client broke.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Violation {
    /// An etcd of three or more voters lost its quorum, or one of two voters lost its data while still a member.
    #[error("etcd lost quorum: of {voters} voters, these were down: {}", down.join(", "))]
    QuorumLost {
        /// How many voters it had.
        voters: usize,
        /// The hostnames of those that were down.
        down: Vec<String>,
    },
    /// A node was bootstrapped although its cluster already had an etcd.
    #[error("{node} was bootstrapped into a second etcd")]
    SecondEtcd {
        /// The node's hostname.
        node: String,
    },
    /// A VM that a test planted was destroyed.
    #[error("foreign VM {id} was deleted")]
    ForeignVmDeleted {
        /// The VM's id.
        id: u32,
    },
    /// A disk that a test planted was destroyed.
    #[error("foreign disk {volume} was deleted")]
    ForeignDiskDeleted {
        /// The disk's volume id.
        volume: String,
    },
    /// A client that took a configured node for one in maintenance mode sent it a config.
    #[error("a config was sent to {node}, which is configured, over unverified TLS")]
    UnverifiedConfig {
        /// The node's hostname.
        node: String,
    },
    /// A kubelet ran a newer minor of Kubernetes than an API server of its cluster.
    #[error("the kubelet on {node} was newer than the API server on {api_server}")]
    KubeletTooNew {
        /// The hostname of the kubelet's node.
        node: String,
        /// The hostname of the API server's node.
        api_server: String,
    },
    /// An API server with data went up by more than one minor.
    #[error("the API server on {node} skipped a minor of Kubernetes")]
    SkippedMinor {
        /// The node's hostname.
        node: String,
    },
    /// Two running VMs had one address.
    #[error("VMs {} and {} both had the address {address}", vms[0], vms[1])]
    DuplicateAddress {
        /// The address.
        address: IpAddr,
        /// The ids of the VMs.
        vms: [u32; 2],
    },
}

impl Serialize for Violation {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}
