//! How a cluster's nodes are taken down.

use std::path::PathBuf;
use std::time::Duration;

use crate::keyword::keywords;
use crate::kubernetes::Check;

keywords! {
    /// What becomes of a node's pods before it goes down.
    #[derive(Default)]
    pub enum Drain {
        /// They are evicted, and one that stays past the timeout is an error.
        #[default]
        Wait = "wait",
        /// They are evicted, and one that stays past the timeout goes down with the node.
        Force = "force",
        /// Nothing.
        Skip = "skip",
    }
}

keywords! {
    /// Whether an edit may reboot a node.
    #[derive(Default)]
    pub enum Reboots {
        #[default]
        Allow = "allow",
        Hold = "hold",
    }
}

/// Limits on taking nodes down.
#[derive(Clone, Debug, PartialEq)]
pub struct Rollout {
    pub max_unavailable_workers: usize,
    pub drain: Drain,
    pub drain_timeout: Duration,
    pub reboots: Reboots,
    /// What has to hold before a node goes down.
    pub checks: Vec<Check>,
    pub check_timeout: Duration,
    pub snapshot_dir: Option<PathBuf>,
    /// `None` keeps them all.
    pub snapshots_kept: Option<usize>,
}
