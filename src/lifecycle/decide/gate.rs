//! Whether the rest of the cluster can spare a node. No I/O.

use super::etcd::{Condition, Etcd};
use super::{Hold, Leave, Next, Waited};

/// Another node of the same role that counts as down because of us.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub hostname: String,
    /// Some process holds its lease. Without one, its change has failed or was interrupted.
    pub is_attended: bool,
}

/// How far this process has got in asking for leave.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Standing {
    /// It has this process's turn for its role.
    pub queued: bool,
    /// Its marker holds our lease.
    pub claimed: bool,
}

/// What every planner is told of the node that it is about.
pub struct Request<'a> {
    pub hostname: &'a str,
    pub standing: Standing,
    pub has_step: bool,
    /// Another process holds its lease.
    pub is_taken: bool,
    pub peers: &'a [Peer],
    /// How many of its role may be down.
    pub limit: usize,
    pub waited: Waited,
}

/// What stands between a node and its claim, whatever is to be done to it.
pub fn leave<A>(request: &Request<'_>, in_rollout: bool) -> Option<Next<A>> {
    // A node that is mid-step skips the queue, where those that wait for it may be holding the turn.
    if !request.standing.queued && !request.has_step {
        return Some(Next::Ask(Leave::Turn { in_rollout }));
    }
    if request.is_taken {
        return Some(Next::Wait(Hold::Busy(request.hostname.to_owned())));
    }
    room(request.peers, request.limit, request.has_step)
}

/// What keeps a role from having one more node down. A node that is mid-step itself takes no more room, and has
/// only to keep out of the way of those at work.
pub fn room<A>(peers: &[Peer], limit: usize, is_mid_step: bool) -> Option<Next<A>> {
    let stalled: Vec<_> = peers.iter().filter(|peer| !peer.is_attended && !is_mid_step).collect();
    let attended: Vec<_> = peers.iter().filter(|peer| peer.is_attended).collect();
    match (stalled.first(), attended.first()) {
        (Some(peer), _) if stalled.len() >= limit => Some(Next::Refuse(Hold::Stalled(peer.hostname.clone()))),
        (_, Some(peer)) if stalled.len() + attended.len() >= limit => {
            Some(Next::Wait(Hold::Busy(peer.hostname.clone())))
        }
        _ => None,
    }
}

/// What keeps etcd from sparing a control plane; `for_good` if it is to stay off.
pub fn quorum<A>(etcd: &Etcd, hostname: &str, for_good: bool) -> Option<Next<A>> {
    let own = etcd.machines.get(hostname).map(|machine| &machine.condition);
    if etcd.members.is_none() {
        // With no leader to lose, a node that says so itself costs nothing. An unknown reading could hide a quorum.
        let is_idle = matches!(own, Some(Condition::Empty | Condition::Ailing | Condition::Stopped));
        let has_hidden = etcd.machines.values().any(|machine| matches!(machine.condition, Condition::Unknown(_)));
        let is_safe = own == Some(&Condition::Empty) || (is_idle && !has_hidden);
        return if is_safe { None } else { Some(Next::Refuse(Hold::NoQuorum(etcd.summary()))) };
    }
    if let Some(ghost) = etcd.members_without_vm().next() {
        return Some(Next::Ask(Leave::Evict(ghost.id)));
    }
    let member = etcd.member(hostname).filter(|member| !member.is_learner)?;
    let others: Vec<_> = etcd.members.iter().flatten().filter(|other| other.id != member.id).collect();
    let healthy = others.iter().filter(|other| !other.is_learner && etcd.is_healthy(other)).count();
    if !etcd.is_healthy(member) && 2 * healthy > etcd.voters().count() {
        return None;
    }
    if for_good && etcd.voters().count() < 3 {
        return Some(Next::Refuse(Hold::Needed));
    }
    let unwell = others.into_iter().find(|other| other.is_learner || !etcd.is_healthy(other))?;
    match etcd.machine_of(unwell) {
        Some((name, machine)) if machine.condition.has_data() => {
            Some(Next::Wait(Hold::Unwell(name.to_owned(), "its etcd is catching up".to_owned())))
        }
        Some((name, machine)) => Some(Next::Refuse(Hold::Unwell(name.to_owned(), machine.condition.to_string()))),
        None => Some(Next::Refuse(Hold::Unwell(unwell.hostname.clone(), "its VM cannot be read".to_owned()))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_goes_down_only_while_all_others_are_well() {
        let may = |letters| quorum::<()>(&Etcd::sketch(letters), "cp-1", false).is_none();
        for letters in ["HHH", "H", "HH", "AHH", "EEE", "EHH", "ASS"] {
            assert!(may(letters), "{letters}");
        }
        for letters in ["HHS", "HHU", "HHA", "HHL", "HHHHS", "UHS", "UUU", "AUU"] {
            assert!(!may(letters), "{letters}");
        }
        assert_eq!(quorum::<()>(&Etcd::sketch("HHG"), "cp-1", false), Some(Next::Ask(Leave::Evict(3))));
        assert_eq!(quorum::<()>(&Etcd::sketch("HH"), "cp-1", true), Some(Next::Refuse(Hold::Needed)));
    }

    #[test]
    fn a_stalled_node_counts_against_the_limit_but_not_against_its_own_mending() {
        let stalled = [Peer { hostname: "w-1".into(), is_attended: false }];
        assert_eq!(room::<()>(&stalled, 1, false), Some(Next::Refuse(Hold::Stalled("w-1".into()))));
        assert_eq!((room::<()>(&stalled, 2, false), room::<()>(&stalled, 1, true)), (None, None));
    }
}
