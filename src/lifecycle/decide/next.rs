//! What a planner answers. Whoever asks only obeys: how long to put up with something is decided here too.

use std::time::Duration;

use super::etcd::removal;
use crate::lifecycle::Unplanned;

/// How long a refusal waits for the work on the node that it is about, which may be starting in this very apply.
pub(super) const GRACE: Duration = Duration::from_secs(3);

/// The one next thing to do. After anything but `Refuse` and `Done`, look again.
#[derive(Debug, PartialEq)]
pub enum Next<Action> {
    Do(Action),
    Ask(Leave),
    Wait(Hold),
    Refuse(Hold),
    Done,
}

impl<Action> Next<Action> {
    /// Puts a refusal off until it has stood for a moment.
    pub fn patiently(self, waited: Waited) -> Self {
        match self {
            Self::Refuse(hold) if waited.time < GRACE => Self::Wait(hold),
            next => next,
        }
    }
}

/// A step towards leave to take a node down.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leave {
    /// Wait for this process's turn. In a rollout, the first failure stops all that follow.
    Turn { in_rollout: bool },
    /// Take the lease and record a step, unless another process got in first. If the work `stops` a node that is up, the
    /// cluster's checks have to hold.
    Claim { stops: bool },
    /// Take the lease for work that stops nothing, unless another process got in first.
    Visit,
    /// Take the lease alone, for a node that is down already.
    Lease,
    /// Remove this member of etcd, whose VM is gone.
    Evict(u64),
}

/// Why a node is left as it is.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("{0} is being changed")]
    Busy(String),
    #[error("an earlier change to {0} has not ended well. Apply again to mend that node; or replace or remove it")]
    Stalled(String),
    #[error(
        "the worker that is to replace {0} has not come up. Apply again. The CLI may not have begun it, if `-parallelism` \
         is lower than the number of nodes that change"
    )]
    Vacant(String),
    #[error(
        "etcd has the alarm {0}, and takes no writes. Run `talos_etcd_defragment`, or raise `quota-backend-bytes` and \
         run `talosctl etcd alarm disarm`; then apply again"
    )]
    Alarm(String),
    #[error("Proxmox has locked its VM for `{0}`. If no task holds that lock any more, `qm unlock` ends it")]
    Locked(String),
    #[error("{0}")]
    Unplanned(Unplanned),
    #[error("it was removed from etcd and has kept its data, with which it can never join again. `-replace` it")]
    Evicted,
    #[error("control planes go down one at a time, and {0} is not well: {1}")]
    Unwell(String, String),
    #[error("etcd has no quorum that we can see: {0}")]
    NoQuorum(String),
    #[error("etcd cannot do without it while it is stopped; that takes three members")]
    Needed,
    #[error("{0}. Neither Proxmox nor its peers say that it is down, so the fault may be on the way from here")]
    Unreachable(String),
    #[error(
        "it came back without the system that was installed: the installer refused it, or the node \
         rolled back. Its console says why"
    )]
    RolledBack,
    #[error("{0}")]
    Recovering(String),
    #[error("{0}")]
    Removal(removal::Hold),
    #[error("etcd did not take the change: {0}")]
    Etcd(String),
}

/// How long nothing has moved.
#[derive(Clone, Copy, Debug)]
pub struct Waited {
    pub time: Duration,
    /// How long the whole operation may take.
    pub limit: Duration,
}

impl Waited {
    /// Whether to go on waiting for what passes by itself in the `usual` time. Most of the limit is left for what follows.
    pub fn is_within(self, usual: Duration) -> bool {
        self.time < usual.min(self.limit / 4)
    }
}
