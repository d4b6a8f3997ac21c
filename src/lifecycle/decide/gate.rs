//! Whether the rest of the cluster can spare a node. No I/O.

use std::time::Duration;

use super::etcd::{Condition, Etcd};
use super::next::GRACE;
use super::{Hold, Leave, Next, Waited};
use crate::lifecycle::Unplanned;

/// How long etcd may be without a leader when a control plane goes down.
const ELECTION: Duration = Duration::from_secs(45);

/// Another node that counts as down because of us.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub hostname: String,
    pub absence: Absence,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Absence {
    /// Some process is at work on it.
    Attended,
    /// The same, of the other role, where the two exclude each other.
    Exclusive,
    /// Its change has failed or was interrupted.
    Stalled,
    /// It was deleted, and nobody is making its successor.
    Vacant,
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
    /// It serves nothing that going down would end, as a control plane outside etcd.
    pub is_idle: bool,
    /// Another process holds its lease.
    pub is_taken: bool,
    pub peers: &'a [Peer],
    /// How many of its role may be down.
    pub limit: usize,
    /// The control planes that this process is bringing into etcd.
    pub coming: &'a [String],
    pub waited: Waited,
}

/// What stands between a node and its claim, whatever is to be done to it.
pub fn leave<A>(request: &Request<'_>, in_rollout: bool) -> Option<Next<A>> {
    // A node that is down already skips the queue, where those that wait for it may be holding the turn.
    let is_down = request.has_step || request.is_idle;
    if !request.standing.queued && !is_down {
        return Some(Next::Ask(Leave::Turn { in_rollout }));
    }
    if request.is_taken {
        return Some(Next::Wait(Hold::Busy(request.hostname.to_owned())));
    }
    room(request.peers, request.limit, is_down)
}

/// The same for work that takes nothing down. It has its turn, and is not held up by a change that has failed.
pub fn visit<A>(request: &Request<'_>) -> Option<Next<A>> {
    if !request.standing.queued {
        return Some(Next::Ask(Leave::Turn { in_rollout: false }));
    }
    leave(&Request { is_idle: true, ..*request }, false)
}

/// What keeps etcd from doing without any one member for a moment.
pub fn all_well<A>(etcd: &Etcd) -> Option<Next<A>> {
    let Some(members) = &etcd.members else { return Some(Next::Refuse(Hold::NoQuorum(etcd.summary()))) };
    let unwell = members.iter().find(|member| member.is_learner || !etcd.is_healthy(member))?;
    let why = match etcd.machine_of(unwell) {
        Some((_, machine)) if !unwell.is_learner => machine.condition.to_string(),
        _ => "it is no healthy voter".to_owned(),
    };
    Some(Next::Refuse(Hold::Unwell(unwell.hostname.clone(), why)))
}

/// What keeps a role from having one more node down. A node that `is_down` itself takes no more room, and has only to
/// keep out of the way of those at work.
pub fn room<A>(peers: &[Peer], limit: usize, is_down: bool) -> Option<Next<A>> {
    let those = |kinds: &[Absence]| Vec::from_iter(peers.iter().filter(|peer| kinds.contains(&peer.absence)));
    let (stalled, attended) =
        (those(if is_down { &[] } else { &[Absence::Stalled, Absence::Vacant] }), those(&[Absence::Attended]));
    match (stalled.first(), attended.first()) {
        (Some(Peer { hostname, absence }), _) if stalled.len() >= limit => {
            Some(Next::Refuse(if *absence == Absence::Vacant { Hold::Vacant } else { Hold::Stalled }(hostname.clone())))
        }
        (_, Some(peer)) if stalled.len() + attended.len() >= limit => {
            Some(Next::Wait(Hold::Busy(peer.hostname.clone())))
        }
        _ => excluded(peers),
    }
}

fn excluded<A>(peers: &[Peer]) -> Option<Next<A>> {
    let peer = peers.iter().find(|peer| peer.absence == Absence::Exclusive)?;
    Some(Next::Wait(Hold::Busy(peer.hostname.clone())))
}

/// Under an alarm nothing can be cordoned, evicted or reported, and a restart may be a member's last.
pub fn alarm<A>(etcd: &Etcd) -> Option<Next<A>> {
    etcd.alarms.first().map(|alarm| Next::Refuse(Hold::Alarm(alarm.clone())))
}

/// What keeps a worker from being drained. It goes without that only if quorum was lost by no step of ours.
pub fn api<A>(etcd: &Etcd, request: &Request<'_>) -> Option<Next<A>> {
    let ours = etcd.machines.iter().find(|(_, machine)| machine.is_mid_step && etcd.members.is_none());
    let lost = ours.map(|(name, machine)| match request.waited.is_within(ELECTION) {
        true => Next::Wait(Hold::Unwell(name.clone(), machine.condition.to_string())),
        false => Next::Refuse(Hold::Stalled(name.clone())),
    });
    excluded(request.peers).or(alarm(etcd)).or(lost)
}

/// What keeps etcd from sparing a control plane; `for_good` if it is to stay off.
pub fn quorum<A>(etcd: &Etcd, hostname: &str, for_good: bool) -> Option<Next<A>> {
    let own = etcd.machines.get(hostname).map(|machine| &machine.condition);
    if etcd.members.is_none() {
        // With no leader to lose, a node that says so itself costs nothing. An unknown reading could hide a quorum.
        let is_idle = matches!(own, Some(Condition::Ailing | Condition::Stopped));
        let has_hidden = etcd.machines.values().any(|machine| matches!(machine.condition, Condition::Unknown(_)));
        let is_safe = own.is_some_and(Condition::is_empty) || (is_idle && !has_hidden);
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

/// Whether the node is a voter that quorum cannot do without.
fn is_needed(etcd: &Etcd, request: &Request<'_>) -> bool {
    etcd.voters().count() < 3 && etcd.member(request.hostname).is_some_and(|member| !member.is_learner)
}

/// A control plane on its way into etcd, after which quorum could do without the node.
pub fn third<'a>(etcd: &Etcd, request: &Request<'a>) -> Option<&'a String> {
    request.coming.first().filter(|_| is_needed(etcd, request) && etcd.voters().count() + request.coming.len() >= 3)
}

/// What keeps a voter up while quorum needs it. A third that is coming is waited for, and otherwise the plan has to
/// have warned.
pub fn outage<A>(etcd: &Etcd, request: &Request<'_>, is_warned: bool) -> Option<Next<A>> {
    let unwell = |name: &str| Next::Wait(Hold::Unwell(name.to_owned(), "it is yet to join etcd".to_owned()));
    match third(etcd, request) {
        _ if !is_needed(etcd, request) || etcd.members_without_vm().next().is_some() => None,
        Some(third) if !request.standing.claimed => Some(Next::Wait(Hold::Busy(third.clone()))),
        // That one may be waiting for this node's claim to end.
        Some(third) if !is_warned => Some(unwell(third)),
        _ if !is_warned => Some(Next::Refuse(Hold::Unplanned(Unplanned::Outage))),
        _ => etcd.candidate().filter(|_| !request.standing.claimed && request.waited.time < GRACE).map(unwell),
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
        let stalled = [Peer { hostname: "w-1".into(), absence: Absence::Stalled }];
        assert_eq!(room::<()>(&stalled, 1, false), Some(Next::Refuse(Hold::Stalled("w-1".into()))));
        assert_eq!((room::<()>(&stalled, 2, false), room::<()>(&stalled, 1, true)), (None, None));
    }

    #[test]
    fn two_voters_wait_for_a_third_and_go_down_without_one_only_if_the_plan_warned() {
        let decide = |letters, coming: &[String], is_warned| {
            let (standing, waited) = (Standing::default(), Waited { time: GRACE, limit: ELECTION });
            let (has_step, is_idle, is_taken) = Default::default();
            let request = Request {
                hostname: "cp-1",
                standing,
                has_step,
                is_idle,
                is_taken,
                peers: &[],
                limit: 1,
                coming,
                waited,
            };
            outage::<()>(&Etcd::sketch(letters), &request, is_warned)
        };
        assert_eq!(decide("HHE", &["cp-3".into()], true), Some(Next::Wait(Hold::Busy("cp-3".into()))));
        assert_eq!(decide("HHE", &[], false), Some(Next::Refuse(Hold::Unplanned(Unplanned::Outage))));
        assert_eq!([decide("HH", &[], true), decide("HHH", &[], false), decide("lHH", &[], false)], [None, None, None]);
    }
}
