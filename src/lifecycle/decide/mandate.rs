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

    pub fn of(edits: &[Edit], memo: &Memo) -> Self {
        let about = |name| edits.iter().filter(move |edit| edit.subject == Subject::Setting(name));
        let restart = diff::restarts(edits) || memo.drift.iter().any(Drift::may_restart);
        Self {
            restart,
            second_restart: memo.has(&Drift::Step)
                || edits.iter().any(|edit| edit.subject == Subject::Whole && edit.effect == Effect::Restart),
            system: about("talos_version").any(|edit| edit.effect == Effect::Restart),
            migration: about("host").next().is_some(),
            // One that is outside etcd restarts in order to join it, and at no cost.
            outage: restart && memo.foresees_outage() && !memo.has(&Drift::OutsideEtcd),
        }
    }
}
