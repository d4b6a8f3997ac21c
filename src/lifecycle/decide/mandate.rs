//! What a plan has named, and so what its apply may do. Both work it out from the state, the configuration and the memo.

use super::diff::{self, Edit, Effect};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Drift, Memo};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mandate {
    pub restart: bool,
    /// One for the VM, beside one that an upgrade makes by itself.
    pub second_restart: bool,
    /// To go from the Talos in the state to the one that is wanted.
    pub system: bool,
    pub migration: bool,
    /// To take down a control plane that quorum needs.
    pub outage: bool,
}

impl Mandate {
    /// For putting back what an edit has begun.
    pub const ANY: Self = Self { restart: true, second_restart: true, system: true, migration: true, outage: true };

    pub fn of(edits: &[Edit], memo: &Memo, is_held: bool) -> Self {
        let about = |name| edits.iter().filter(move |edit| edit.subject == Subject::Setting(name));
        // A node that does not serve is mended even while reboots are held.
        let is_due = |drift: &&Drift| !is_held || drift.is_outage();
        let restart = diff::restarts(edits) || memo.drift.iter().filter(is_due).any(Drift::may_restart);
        Self {
            restart,
            second_restart: memo.has(&Drift::Step)
                || edits.iter().any(|edit| edit.subject == Subject::Whole && edit.effect == Effect::Restart),
            system: about("talos_version").any(|edit| edit.effect == Effect::Restart)
                || (memo.has(&Drift::HeldInstaller) && !is_held),
            migration: about("host").next().is_some(),
            // One that is outside etcd restarts in order to join it, and at no cost.
            outage: restart && memo.foresees_outage() && !memo.has(&Drift::OutsideEtcd),
        }
    }
}
