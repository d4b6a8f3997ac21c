//! The way from one pair of versions to another. No I/O.

use crate::talos::config::Role;
use crate::talos::version::{Contract, KubernetesVersion, TalosVersion};

/// The release by which each minor is passed. They are fixed, so that a plan and its apply agree.
const TALOS: [&str; 5] = ["1.10.9", "1.11.6", "1.12.11", "1.13.9", "1.14.0"];
/// Each is the default of a release of Talos, which therefore has a kubelet for it.
const KUBERNETES: [&str; 9] =
    ["1.28.3", "1.29.7", "1.30.5", "1.31.4", "1.32.4", "1.33.6", "1.34.1", "1.35.4", "1.36.3"];

fn talos_stops() -> impl Iterator<Item = TalosVersion> {
    TALOS.into_iter().filter_map(|version| version.parse().ok())
}

/// The release whose etcd 3.5.26 mends the records of members, if it lies between these. On the stale records of earlier
/// ones, its own or those in a peer's snapshot, 3.6 takes voters for learners.
fn etcd_mender(from: &TalosVersion, to: &TalosVersion) -> Option<TalosVersion> {
    talos_stops().find(|stop| stop.contract() == Contract::new(1, 10) && from < stop && stop.contract() < to.contract())
}

/// The releases that a node passes between two, each with a reboot.
pub fn talos_hops(from: &TalosVersion, to: &TalosVersion, role: Role) -> Vec<TalosVersion> {
    let mender = etcd_mender(from, to).filter(|_| role == Role::ControlPlane);
    let is_between = |stop: &TalosVersion| from.contract() < stop.contract() && stop.contract() < to.contract();
    talos_stops().filter(|stop| is_between(stop) || mender.as_ref() == Some(stop)).collect()
}

/// Why a member of etcd cannot go ahead of its peers from one release to another, in words that follow "would have to".
pub fn peers_obstacle(from: &TalosVersion, to: &TalosVersion) -> Option<String> {
    etcd_mender(from, to).map(|mender| format!("run etcd 3.6 before every member has had the etcd of Talos {mender}"))
}

/// The releases of Kubernetes that a cluster passes between two.
pub fn kubernetes_hops(from: &KubernetesVersion, to: &KubernetesVersion) -> Vec<KubernetesVersion> {
    let stops = KUBERNETES.into_iter().filter_map(|version| version.parse::<KubernetesVersion>().ok());
    stops.filter(|stop| from.minor() < stop.minor() && stop.minor() < to.minor()).collect()
}

/// Why Kubernetes cannot go from one version to another.
pub fn kubernetes_obstacle(from: &KubernetesVersion, to: &KubernetesVersion) -> Option<String> {
    let ((old_major, old_minor, _), (major, minor, _)) = (from.numbers(), to.numbers());
    let known = old_minor + 1 + kubernetes_hops(from, to).len() as u64;
    match () {
        () if old_major != major || minor < old_minor => {
            Some(format!("from {from}, Kubernetes cannot go back to an older minor"))
        }
        () if minor > known => {
            Some(format!("this provider knows no release of {major}.{known} to pass through. Go there first"))
        }
        () => None,
    }
}

/// A cluster's versions.
#[derive(Clone, Debug, PartialEq)]
pub struct Versions {
    pub talos: TalosVersion,
    pub kubernetes: KubernetesVersion,
}

impl Versions {
    /// Why a node with these cannot get to a newer Talos within one turn, in words that follow "would have to". Talos moves
    /// first in an apply, and newer installers check none of this. It `can_hop` if there is an installer for each minor.
    pub fn obstacle(&self, to: &TalosVersion, can_hop: bool) -> Option<String> {
        let (from, hops) = (&self.talos, talos_hops(&self.talos, to, Role::Worker));
        let ((old_major, old_minor), (major, minor)) = (from.contract().numbers(), to.contract().numbers());
        let passed = if can_hop { hops.len() as u64 } else { 0 };
        if old_major != major || minor + 1 < old_minor || minor > old_minor + 1 + passed {
            let why = if can_hop { "" } else { ", and its `installer_image` has only one release" };
            return Some(format!("skip a minor between Talos {from} and {to}{why}"));
        }
        if to.etcd_minor() > from.etcd_minor() + 1 {
            return Some(format!("run etcd 3.{} beside members of 3.{}", to.etcd_minor(), from.etcd_minor()));
        }
        let (talos, fault) =
            hops.iter().chain([to]).find_map(|talos| Some((talos, talos.supports(&self.kubernetes).err()?)))?;
        Some(format!("run Talos {talos} with the Kubernetes that it has now: {}", fault.cause()))
    }

    /// The fewest applies that get to `goal`, the last of which is that; `None` if there is no way.
    pub fn route(&self, goal: &Self, can_hop: bool) -> Option<Vec<Self>> {
        let (mut at, mut route) = (self.clone(), Vec::new());
        while at != *goal {
            let stops = talos_hops(&at.talos, &goal.talos, Role::ControlPlane).into_iter().chain([goal.talos.clone()]);
            let is_open = |to: &TalosVersion| at.obstacle(to, can_hop).or(peers_obstacle(&at.talos, to)).is_none();
            let talos = stops.rev().find(is_open).unwrap_or(at.talos.clone());
            let stops = kubernetes_hops(&at.kubernetes, &goal.kubernetes).into_iter().chain([goal.kubernetes.clone()]);
            let fits = |to: &KubernetesVersion| {
                talos.supports(to).is_ok() && kubernetes_obstacle(&at.kubernetes, to).is_none()
            };
            let kubernetes = stops.rev().find(fits).unwrap_or(at.kubernetes.clone());
            at = Some(Self { talos, kubernetes }).filter(|next| *next != at)?;
            route.push(at.clone());
        }
        Some(route)
    }

    /// That route as a list to work through.
    pub fn directions(&self, goal: &Self, can_hop: bool) -> Option<String> {
        let line = |(number, Self { talos, kubernetes })| {
            format!("\n  {number}. talos_version = \"{talos}\", kubernetes_version = \"{kubernetes}\"")
        };
        Some((1..).zip(self.route(goal, can_hop)?).map(line).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pair(talos: &str, kubernetes: &str) -> Versions {
        Versions { talos: talos.parse().unwrap(), kubernetes: kubernetes.parse().unwrap() }
    }

    #[test]
    fn the_oldest_pair_takes_three_applies_and_with_an_installer_of_its_own_five() {
        let (from, goal) = (pair("1.9.5", "1.30.3"), pair("1.14.1", "1.36.2"));
        assert_eq!(
            from.route(&goal, true),
            Some(vec![pair("1.10.9", "1.33.6"), pair("1.13.9", "1.36.2"), goal.clone()])
        );
        assert_eq!(from.route(&goal, false).map(|route| route.len()), Some(5));
    }

    #[test]
    fn every_supported_pair_has_a_route_whose_every_apply_is_allowed() {
        let all = (9..=14).flat_map(|talos| {
            (27..=37).map(move |kubernetes| pair(&format!("1.{talos}.1"), &format!("1.{kubernetes}.1")))
        });
        let all = Vec::from_iter(all.filter(|pair| pair.talos.supports(&pair.kubernetes).is_ok()));
        for (from, goal) in all.iter().flat_map(|from| all.iter().map(move |goal| (from, goal))) {
            if goal.talos >= from.talos && goal.kubernetes >= from.kubernetes {
                let route = [vec![from.clone()], from.route(goal, true).unwrap()].concat();
                assert!(route.len() <= 5 && route.last() == Some(goal), "{route:?}");
                for [old, new] in route.array_windows() {
                    assert_eq!(peers_obstacle(&old.talos, &new.talos), None);
                    assert_eq!((old.obstacle(&new.talos, true), new.talos.supports(&new.kubernetes)), (None, Ok(())));
                }
            }
        }
    }

    #[test]
    fn only_a_control_plane_stops_at_the_last_release_of_1_10() {
        let [from, to] = ["1.10.3", "1.11.6"].map(|version| version.parse().unwrap());
        assert_eq!(talos_hops(&from, &to, Role::ControlPlane), ["1.10.9".parse().unwrap()]);
        assert_eq!(talos_hops(&from, &to, Role::Worker), []);
    }
}
