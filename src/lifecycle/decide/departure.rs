//! The one next thing to do to a node that goes: out of Kubernetes' service, etcd and Proxmox, in that order.

use std::time::Duration;

use super::etcd::Etcd;
use super::etcd::removal::Hold::{NoQuorum, Unknown, WouldLoseQuorum};
use super::etcd::removal::{self, Removal};
use super::gate::{self, Request, Standing};
use super::{Hold, Leave, Next};

/// How long etcd may refuse a change, or lack a leader after one. It wants its members connected for five seconds.
const SETTLING: Duration = Duration::from_secs(45);

/// A node that is to be deleted.
#[derive(Clone, Copy)]
pub struct Departure<'a> {
    pub removal: Removal<'a>,
    /// It is a control plane, and has been started.
    pub has_etcd: bool,
    /// It was shut out of etcd when this began, or is to return and was down already. Whoever has the turn may be waiting
    /// for it to join or to go.
    pub is_outside: bool,
    /// It runs in a cluster that may have given it pods.
    pub is_serving: bool,
    /// Its VM stays, and Talos is installed on it anew before anyone else may go.
    pub returns: bool,
}

/// Whether a node that is serving can be drained.
#[derive(Clone, Debug, PartialEq)]
pub enum Reach {
    Answers,
    /// It does not answer, and that is no obstacle.
    Down,
    /// It does not answer us, and nobody says that it is down.
    Unreachable(String),
}

/// What this run has done to the node so far.
#[derive(Clone, Debug, Default)]
pub struct Progress {
    pub drained: bool,
    /// How the latest request to change etcd's members ended.
    pub asked: Option<Result<(), String>>,
    pub destroyed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    Drain,
    Leave,
    /// Have a healthy member of etcd remove this one.
    Evict(u64),
    Destroy,
}

impl Departure<'_> {
    /// The turn lasts until the VM is gone: a control plane that has left etcd would rejoin at its next boot.
    fn takes_turn(self) -> bool {
        !self.is_outside && (self.has_etcd || (self.is_serving && !self.removal.is_teardown()))
    }

    /// Whether the next decision rests on the node's reach, and whether on etcd.
    pub fn needs(self, standing: Standing, progress: &Progress) -> (bool, bool) {
        let is_due = !progress.destroyed && (standing.queued || !self.takes_turn());
        let must_drain = is_due && self.is_serving && !progress.drained;
        (must_drain, must_drain || (is_due && self.has_etcd))
    }

    pub fn next(self, request: &Request<'_>, reach: &Reach, etcd: &Etcd, progress: &Progress) -> Next<Action> {
        let (is_teardown, is_settling) = (self.removal.is_teardown(), request.waited.time < SETTLING);
        // Others may have failed for this very node's sake, so their failure does not stop one that is down.
        let in_rollout = !is_teardown && self.is_serving && !request.has_step && !self.is_outside;
        match () {
            () if progress.destroyed => return Next::Done,
            () if self.takes_turn() && !request.standing.queued => return Next::Ask(Leave::Turn { in_rollout }),
            () if self.returns && request.is_taken => return Next::Wait(Hold::Busy(request.hostname.to_owned())),
            // Another that is on its way back would be counted as gone.
            () if self.returns
                && self.has_etcd
                && !request.standing.claimed
                && let Some(busy) = gate::room(request.peers, request.limit, true) =>
            {
                return busy;
            }
            () if progress.asked.is_some() && etcd.members.is_none() && is_settling => {
                return Next::Wait(Hold::Recovering("etcd is electing a leader".to_owned()));
            }
            () => {}
        }
        let verdict = if self.has_etcd { removal::next(etcd, self.removal) } else { removal::Next::Proceed };
        // Whether it may go at all shows only once the members without a VM have.
        let has_ghosts = self.has_etcd && etcd.members_without_vm().next().is_some();
        let must_drain = self.is_serving && !progress.drained && !has_ghosts;
        let is_live = verdict == removal::Next::Leave || (must_drain && *reach == Reach::Answers);
        // A node that has to stay is not drained first.
        match verdict {
            removal::Next::Wait(WouldLoseQuorum { .. }) | removal::Next::Refuse(WouldLoseQuorum { .. })
                if let Some(other) = gate::room(request.peers, request.limit, false).filter(|_| !is_teardown) =>
            {
                return other.patiently(request.waited);
            }
            // A node that is being mended skips the queue, and at two members its reboot takes quorum away.
            removal::Next::Refuse(NoQuorum | Unknown(_))
                if let Some(busy @ Next::Wait(_)) = gate::room(request.peers, request.limit, true) =>
            {
                return busy;
            }
            removal::Next::Wait(hold) if is_settling => return Next::Wait(Hold::Removal(hold)),
            removal::Next::Wait(hold) | removal::Next::Refuse(hold) => return Next::Refuse(Hold::Removal(hold)),
            _ => {}
        }
        if let Some(obstacle) = self.obstacle(request, etcd, in_rollout).filter(|_| is_live && !is_teardown) {
            return obstacle.patiently(request.waited);
        }
        match (verdict, reach, &progress.asked) {
            (_, Reach::Unreachable(seen), _) if must_drain => Next::Refuse(Hold::Unreachable(seen.clone())),
            (_, Reach::Answers, _) if must_drain => Next::Do(Action::Drain),
            (removal::Next::Proceed, ..) if self.returns && !request.standing.claimed => Next::Ask(Leave::Lease),
            (removal::Next::Proceed, ..) => Next::Do(Action::Destroy),
            (.., Some(Err(_))) if !is_settling && is_teardown => Next::Do(Action::Destroy),
            (.., Some(Err(error))) if !is_settling => Next::Refuse(Hold::Etcd(error.clone())),
            (removal::Next::Evict(id), ..) => Next::Do(Action::Evict(id)),
            _ => Next::Do(Action::Leave),
        }
    }

    /// What stands between a node that still serves and its going.
    fn obstacle(self, request: &Request<'_>, etcd: &Etcd, in_rollout: bool) -> Option<Next<Action>> {
        let live = if self.has_etcd { gate::alarm(etcd) } else { gate::api(etcd, request) };
        // Where nothing serves any more, nothing is left to take turns for.
        let must_claim = !request.standing.claimed && etcd.members.is_some();
        let third = gate::third(etcd, request).map(|third| Next::Wait(Hold::Busy(third.clone())));
        live.or_else(|| {
            let wait = gate::leave(request, in_rollout).or(third);
            must_claim.then(|| wait.unwrap_or(Next::Ask(Leave::Claim { stops: !request.has_step && !self.is_outside })))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::lifecycle::decide::Waited;
    use crate::lifecycle::decide::gate::{Absence, Peer};

    #[test]
    fn quorum_that_our_own_work_takes_away_is_waited_for() {
        let removal = Removal {
            is_named: false,
            hostname: "cp-1",
            allowed: false,
            is_replacement: true,
            never_finished: false,
            initial_voters: 2,
        };
        let departure = Departure { returns: false, removal, has_etcd: true, is_outside: false, is_serving: true };
        let beside = |absence| {
            let request = Request {
                hostname: "cp-1",
                standing: Standing { queued: true, claimed: false },
                has_step: false,
                is_idle: false,
                is_taken: false,
                peers: &[Peer { hostname: "cp-2".to_owned(), absence }],
                limit: 1,
                coming: &[],
                waited: Waited { time: SETTLING, limit: SETTLING * 10 },
            };
            departure.next(&request, &Reach::Answers, &Etcd::sketch("AU"), &Progress::default())
        };
        assert_eq!(beside(Absence::Attended), Next::Wait(Hold::Busy("cp-2".to_owned())));
        assert_eq!(beside(Absence::Stalled), Next::Refuse(Hold::Removal(NoQuorum)));
    }
}
