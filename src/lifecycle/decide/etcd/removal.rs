//! Whether a control plane may go, and what must happen first. No I/O.

use super::{Condition, Etcd};

/// A control plane that is about to be deleted.
#[derive(Clone, Copy, Debug)]
pub struct Removal<'a> {
    pub hostname: &'a str,
    /// The user has said that the cluster may be destroyed.
    pub allowed: bool,
    /// The user has named this very node as one that may be destroyed.
    pub is_named: bool,
    /// Another VM is going to take its place, so the user does not mean to end the cluster, whatever they allowed.
    pub is_replacement: bool,
    /// Its creation never ended, and no VM records any attempt to bootstrap.
    pub never_finished: bool,
    /// How many voters etcd had when this apply was planned or began, whichever is more.
    pub initial_voters: usize,
}

impl Removal<'_> {
    /// Whether the user means to end the cluster.
    pub fn is_teardown(self) -> bool {
        self.allowed && !self.is_replacement
    }
}

/// What to do next. After anything but `Proceed`, look again.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// etcd does not need it: destroy the VM.
    Proceed,
    Leave,
    /// Have another member remove this one.
    Evict(u64),
    /// It may be safe in a moment.
    Wait(Hold),
    Refuse(Hold),
}

/// Why a control plane has to stay.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("etcd has no quorum that we can see, so this may hold the last good copy of its data")]
    NoQuorum,
    #[error(
        "{0} is running but does not answer, so etcd may well have quorum; if that node is beyond repair, stop its VM"
    )]
    Unknown(String),
    #[error("that would leave {healthy} healthy etcd members, and quorum needs {needed}")]
    WouldLoseQuorum { healthy: usize, needed: usize },
    #[error(
        "this apply began with {initial} etcd members and keeps at least {floor} of them. Apply again to take the next \
         one, once etcd is healthy"
    )]
    Majority { initial: usize, floor: usize },
    #[error("it is the last member of etcd, and all of the cluster's data would go with it")]
    LastMember,
    #[error("that would leave etcd one member, while {0} is yet to join it. Apply again once that has joined or gone")]
    Joining(String),
}

pub fn next(etcd: &Etcd, removal: Removal<'_>) -> Next {
    let is_teardown = removal.is_teardown();
    if etcd.members.is_none() {
        return without_quorum(etcd, removal, is_teardown);
    }
    if let Some(ghost) = etcd.members_without_vm().next() {
        return Next::Evict(ghost.id);
    }
    let Some(member) = etcd.member(removal.hostname) else { return Next::Proceed };
    if member.is_learner {
        return Next::Evict(member.id);
    }
    let others: Vec<_> = etcd.voters().filter(|other| other.id != member.id).collect();
    if others.is_empty() {
        return if is_teardown { Next::Proceed } else { Next::Refuse(Hold::LastMember) };
    }
    let initial = removal.initial_voters;
    let floor = if initial == 2 || (removal.is_named && !removal.is_replacement) { 1 } else { majority(initial) };
    if !is_teardown && others.len() < floor {
        return Next::Refuse(Hold::Majority { initial, floor });
    }
    // Two members may become one, but not two that are three with one that is being replaced.
    if let Some(candidate) = etcd.candidate().filter(|_| !is_teardown && others.len() == 1) {
        return Next::Wait(Hold::Joining(candidate.to_owned()));
    }

    let is_mid_step = |other| !is_teardown && etcd.machine_of(other).is_some_and(|(_, machine)| machine.is_mid_step);
    let unhealthy: Vec<_> = others.iter().filter(|other| !etcd.is_healthy(other) || is_mid_step(other)).collect();
    let (healthy, needed) = (others.len() - unhealthy.len(), majority(others.len()));
    let hold = Hold::WouldLoseQuorum { healthy, needed };
    let is_recovering =
        |other: &&&_| etcd.machine_of(other).is_some_and(|(_, machine)| machine.condition == Condition::Ailing);
    match unhealthy.first() {
        _ if healthy >= needed && etcd.is_healthy(member) => Next::Leave,
        _ if healthy >= needed => Next::Evict(member.id),
        // Dropping the dead first keeps etcd alive for as long as anything of the cluster is left.
        Some(dead) if is_teardown => Next::Evict(dead.id),
        _ if unhealthy.iter().any(is_recovering) => Next::Wait(hold),
        _ => Next::Refuse(hold),
    }
}

fn without_quorum(etcd: &Etcd, removal: Removal<'_>, is_teardown: bool) -> Next {
    let own = etcd.machines.get(removal.hostname).map(|machine| &machine.condition);
    let nobody_has_data = !etcd.machines.values().any(|machine| machine.condition.has_data());
    if is_teardown || own.is_none_or(Condition::is_empty) || (removal.never_finished && nobody_has_data) {
        return Next::Proceed;
    }
    // Not seeing a quorum is not the same as there being none: we may just have no route to the nodes.
    match etcd.machines.iter().find(|(_, machine)| matches!(machine.condition, Condition::Unknown(_))) {
        _ if !removal.allowed => Next::Refuse(Hold::NoQuorum),
        Some((hostname, _)) => Next::Refuse(Hold::Unknown(hostname.clone())),
        None => Next::Proceed,
    }
}

fn majority(voters: usize) -> usize {
    voters / 2 + 1
}

#[cfg(test)]
mod tests {
    use super::*;

    const SCALE_DOWN: Removal = Removal {
        is_named: false,
        hostname: "cp-1",
        allowed: false,
        is_replacement: false,
        never_finished: false,
        initial_voters: 3,
    };
    const TEARDOWN: Removal = Removal { allowed: true, ..SCALE_DOWN };
    const ALLOWED_REPLACEMENT: Removal = Removal { is_replacement: true, ..TEARDOWN };

    fn decide(letters: &str, removal: Removal<'_>) -> Next {
        next(&Etcd::sketch(letters), removal)
    }

    #[test]
    fn an_apply_keeps_a_majority_of_the_members_that_it_began_with() {
        let of_five = Removal { initial_voters: 5, ..SCALE_DOWN };
        assert_eq!(decide("HHHH", of_five), Next::Leave);
        assert_eq!(decide("HHH", of_five), Next::Refuse(Hold::Majority { initial: 5, floor: 3 }));
        assert_eq!(decide("HH", SCALE_DOWN), Next::Refuse(Hold::Majority { initial: 3, floor: 2 }));
        assert_eq!(decide("HH", Removal { initial_voters: 2, ..SCALE_DOWN }), Next::Leave);
        assert_eq!(decide("H", Removal { initial_voters: 1, ..SCALE_DOWN }), Next::Refuse(Hold::LastMember));
        let of_two = Removal { initial_voters: 2, ..SCALE_DOWN };
        assert_eq!(decide("HHE", of_two), Next::Wait(Hold::Joining("cp-3".into())));
    }

    #[test]
    fn a_healthy_member_stays_while_another_is_down() {
        let hold = || Hold::WouldLoseQuorum { healthy: 1, needed: 2 };
        assert_eq!(decide("HHS", SCALE_DOWN), Next::Refuse(hold()));
        assert_eq!(decide("HHU", SCALE_DOWN), Next::Refuse(hold()));
        assert_eq!(decide("HHA", SCALE_DOWN), Next::Wait(hold()));
        assert_eq!(decide("SHH", SCALE_DOWN), Next::Evict(1));
    }

    #[test]
    fn ghosts_go_first_but_only_when_proven() {
        assert_eq!(decide("HHG", SCALE_DOWN), Next::Evict(3));
        let unproven = Etcd { complete: false, ..Etcd::sketch("HHG") };
        assert!(matches!(next(&unproven, SCALE_DOWN), Next::Refuse(_)));
    }

    #[test]
    fn a_teardown_leaves_in_turn_and_needs_no_quorum() {
        let decisions = ["HHH", "HH", "H", "HHS", "ASS", "UUU"].map(|letters| decide(letters, TEARDOWN));
        assert_eq!(decisions, [Next::Leave, Next::Leave, Next::Proceed, Next::Evict(3), Next::Proceed, Next::Proceed]);
    }

    #[test]
    fn a_replacement_keeps_etcd_alive_whatever_is_allowed() {
        assert!(matches!(decide("HH", ALLOWED_REPLACEMENT), Next::Refuse(Hold::Majority { .. })));
        assert_eq!(decide("UUU", ALLOWED_REPLACEMENT), Next::Refuse(Hold::Unknown("cp-1".into())));
        assert_eq!(decide("ASS", ALLOWED_REPLACEMENT), Next::Proceed);
    }

    #[test]
    fn the_check_is_waived_only_where_there_is_no_etcd_to_protect() {
        assert_eq!(decide("EEu", SCALE_DOWN), Next::Proceed);
        assert_eq!(decide("EHH", SCALE_DOWN), Next::Proceed);
        assert_eq!(decide("uEE", Removal { never_finished: true, ..SCALE_DOWN }), Next::Proceed);
        assert_eq!(decide("uEE", SCALE_DOWN), Next::Refuse(Hold::NoQuorum));
        assert_eq!(decide("ASS", SCALE_DOWN), Next::Refuse(Hold::NoQuorum));
    }
}
