//! Whether the rest of the cluster can spare a node. No I/O.

use super::etcd::{Condition, Etcd};

/// Another node of the same role that counts as down because of us.
#[derive(Clone, Debug, PartialEq)]
pub struct Peer {
    pub hostname: String,
    /// Some process holds its lease. Without one, its change has failed or was interrupted.
    pub is_attended: bool,
}

/// Why a node is left as it is.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Hold {
    #[error("{0} is being changed")]
    Busy(String),
    #[error("an earlier change to {0} has not ended well. Apply again to mend that node; or replace or remove it")]
    Stalled(String),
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
}

impl Hold {
    /// Whether it is someone else's work that has to end, which no timeout should count.
    pub fn is_queue(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Go,
    Evict(u64),
    Wait(Hold),
    Refuse(Hold),
}

/// Whether a role has room for one more node to be down. A node that is mid-step itself takes no more room, and has
/// only to keep out of the way of those at work.
pub fn room(peers: &[Peer], limit: usize, is_mid_step: bool) -> Verdict {
    let stalled: Vec<_> = peers.iter().filter(|peer| !peer.is_attended && !is_mid_step).collect();
    let attended: Vec<_> = peers.iter().filter(|peer| peer.is_attended).collect();
    match (stalled.first(), attended.first()) {
        (Some(peer), _) if stalled.len() >= limit => Verdict::Refuse(Hold::Stalled(peer.hostname.clone())),
        (_, Some(peer)) if stalled.len() + attended.len() >= limit => Verdict::Wait(Hold::Busy(peer.hostname.clone())),
        _ => Verdict::Go,
    }
}

/// Whether etcd can spare a control plane; `for_good` if it is to stay off.
pub fn quorum(etcd: &Etcd, hostname: &str, for_good: bool) -> Verdict {
    let own = etcd.machines.get(hostname).map(|machine| &machine.condition);
    if etcd.members.is_none() {
        // With no leader to lose, a node that says so itself costs nothing. An unknown reading could hide a quorum.
        let is_idle = matches!(own, Some(Condition::Empty | Condition::Ailing | Condition::Stopped));
        let has_hidden = etcd.machines.values().any(|machine| matches!(machine.condition, Condition::Unknown(_)));
        let is_safe = own == Some(&Condition::Empty) || (is_idle && !has_hidden);
        return if is_safe { Verdict::Go } else { Verdict::Refuse(Hold::NoQuorum(etcd.summary())) };
    }
    if let Some(ghost) = etcd.members_without_vm().next() {
        return Verdict::Evict(ghost.id);
    }
    let Some(member) = etcd.member(hostname).filter(|member| !member.is_learner) else { return Verdict::Go };
    let others: Vec<_> = etcd.members.iter().flatten().filter(|other| other.id != member.id).collect();
    let healthy = others.iter().filter(|other| !other.is_learner && etcd.is_healthy(other)).count();
    if !etcd.is_healthy(member) && 2 * healthy > etcd.voters().count() {
        return Verdict::Go;
    }
    if for_good && etcd.voters().count() < 3 {
        return Verdict::Refuse(Hold::Needed);
    }
    let Some(unwell) = others.into_iter().find(|other| other.is_learner || !etcd.is_healthy(other)) else {
        return Verdict::Go;
    };
    match etcd.machine_of(unwell) {
        Some((name, machine)) if machine.condition.has_data() => {
            Verdict::Wait(Hold::Unwell(name.to_owned(), "its etcd is catching up".to_owned()))
        }
        Some((name, machine)) => Verdict::Refuse(Hold::Unwell(name.to_owned(), machine.condition.to_string())),
        None => Verdict::Refuse(Hold::Unwell(unwell.hostname.clone(), "its VM cannot be read".to_owned())),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_control_plane_goes_down_only_while_all_others_are_well() {
        let may = |letters| quorum(&Etcd::sketch(letters), "cp-1", false) == Verdict::Go;
        for letters in ["HHH", "H", "HH", "AHH", "EEE", "EHH", "ASS"] {
            assert!(may(letters), "{letters}");
        }
        for letters in ["HHS", "HHU", "HHA", "HHL", "HHHHS", "UHS", "UUU", "AUU"] {
            assert!(!may(letters), "{letters}");
        }
        assert_eq!(quorum(&Etcd::sketch("HHG"), "cp-1", false), Verdict::Evict(3));
        assert_eq!(quorum(&Etcd::sketch("HH"), "cp-1", true), Verdict::Refuse(Hold::Needed));
    }

    #[test]
    fn a_stalled_node_counts_against_the_limit_but_not_against_its_own_mending() {
        let stalled = [Peer { hostname: "w-1".into(), is_attended: false }];
        assert_eq!(room(&stalled, 1, false), Verdict::Refuse(Hold::Stalled("w-1".into())));
        assert_eq!((room(&stalled, 2, false), room(&stalled, 1, true)), (Verdict::Go, Verdict::Go));
    }
}
