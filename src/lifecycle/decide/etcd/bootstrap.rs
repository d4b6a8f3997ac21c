//! Whether to bootstrap, and where. No I/O.
//!
//! Talos checks only that the node which is asked has no data. Asking a second node, or one that was rebuilt after
//! the loss of the others, starts a second etcd without a word.

use super::Etcd;

/// What is on record about a cluster's bootstrap.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// Nothing, or only the choice of a node whose VM is proven absent.
    None,
    /// The node with this hostname was chosen. `by_all` once every listed control plane says so.
    Chosen { hostname: String, by_all: bool },
    /// A node was chosen whose VM cannot be read.
    ChosenUnseen,
    /// It has happened, and there is no snapshot to restore.
    Done,
}

/// What to do next. After anything but `Done`, look again.
#[derive(Debug, PartialEq)]
pub enum Next {
    /// etcd exists.
    Done,
    /// Record this choice on every control plane.
    Choose(String),
    /// Bootstrap this node.
    Call(String),
    /// Not everything is known yet.
    Wait(String),
    /// The chosen node has left the list, but its VM is not gone yet.
    Departing(String),
    /// etcd has existed, and every copy of its data is gone.
    Lost,
}

/// `listed` are the hostnames of the control planes that the user named.
pub fn next(etcd: &Etcd, listed: &[&str], record: &Record) -> Next {
    if etcd.machines.values().any(|machine| machine.condition.has_data()) {
        return Next::Done;
    }
    let chosen = if let Record::Chosen { hostname, .. } = record { Some(hostname.as_str()) } else { None };
    for hostname in listed.iter().copied().chain(chosen) {
        match etcd.machines.get(hostname).map(|machine| &machine.condition) {
            Some(condition) if condition.is_empty() => {}
            Some(condition) => return Next::Wait(format!("{hostname}: {condition}")),
            None => return Next::Wait(format!("{hostname}: its VM cannot be read")),
        }
    }
    match (record, listed.iter().min()) {
        (Record::Done, _) => Next::Lost,
        (Record::Chosen { hostname, .. }, _) if !listed.contains(&hostname.as_str()) => {
            Next::Departing(hostname.clone())
        }
        (Record::Chosen { hostname, by_all: true }, _) => Next::Call(hostname.clone()),
        (Record::Chosen { hostname, .. }, _) => Next::Choose(hostname.clone()),
        (Record::None, Some(first)) => Next::Choose((*first).to_owned()),
        (Record::None, None) => Next::Wait("there is no control plane".to_owned()),
        (Record::ChosenUnseen, _) => Next::Wait("the VM that was chosen for bootstrap cannot be read".to_owned()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn decide(letters: &str, record: &Record) -> Next {
        next(&Etcd::sketch(letters), &["cp-2", "cp-1", "cp-3"], record)
    }

    fn chosen(by_all: bool) -> Record {
        Record::Chosen { hostname: "cp-2".into(), by_all }
    }

    #[test]
    fn the_choice_is_recorded_everywhere_before_the_call_and_then_kept() {
        assert_eq!(decide("EEE", &Record::None), Next::Choose("cp-1".into()));
        assert_eq!(decide("EEE", &chosen(false)), Next::Choose("cp-2".into()));
        assert_eq!(decide("EEE", &chosen(true)), Next::Call("cp-2".into()));
    }

    #[test]
    fn one_silent_control_plane_holds_everything() {
        for letters in ["EEu", "EES", "EE"] {
            assert!(matches!(decide(letters, &chosen(true)), Next::Wait(_)), "{letters}");
        }
        assert!(matches!(decide("EEE", &Record::ChosenUnseen), Next::Wait(_)));
    }

    #[test]
    fn data_anywhere_means_that_it_has_happened() {
        assert_eq!(decide("EEEA", &Record::None), Next::Done);
    }

    #[test]
    fn an_empty_etcd_never_takes_the_place_of_a_lost_one() {
        assert_eq!(decide("EEE", &Record::Done), Next::Lost);
    }
}
