//! Which host and which address a guest gets. No I/O.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::lifecycle::spec::AddressPool;
use crate::proxmox::{Footprint, HostName, MappingName};
use crate::talos::config::Role;

/// A guest that is on a host, or is about to be.
#[derive(Clone, Debug)]
pub struct Tenant {
    pub host: HostName,
    /// The name of its cluster and its role, if it is a node.
    pub group: Option<(String, Role)>,
    pub footprint: Footprint,
}

/// A host that has the storages and the bridges that a guest needs.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub host: HostName,
    pub memory_mib: u64,
    /// How many devices each mapping has there.
    pub devices: BTreeMap<MappingName, usize>,
}

impl Candidate {
    fn tenants<'a>(&self, all: &'a [Tenant]) -> impl Iterator<Item = &'a Tenant> {
        all.iter().filter(|tenant| tenant.host == self.host)
    }

    /// A mapping of which it has too few devices left for a guest.
    pub fn shortage<'a>(&self, wanted: &'a Footprint, tenants: &[Tenant]) -> Option<&'a MappingName> {
        let taken =
            Vec::from_iter(self.tenants(tenants).flat_map(|tenant| &tenant.footprint.devices).chain(&wanted.devices));
        let count = |name: &MappingName| taken.iter().filter(|each| **each == name).count();
        wanted.devices.iter().find(|name| count(name) > self.devices.get(name).copied().unwrap_or_default())
    }
}

/// Of the hosts with devices to spare: the fewest nodes of its group, then the most memory not promised, then the name.
pub fn host<'a>(
    (group, wanted): (Option<&(String, Role)>, &Footprint),
    candidates: &'a [Candidate],
    tenants: &[Tenant],
) -> Option<&'a HostName> {
    let rank = |candidate: &&'a Candidate| {
        let fellows = candidate.tenants(tenants).filter(|tenant| group.is_some() && tenant.group.as_ref() == group);
        let promised: i128 = candidate.tenants(tenants).map(|tenant| i128::from(tenant.footprint.memory_mib)).sum();
        (fellows.count(), Reverse(i128::from(candidate.memory_mib) - promised), &candidate.host)
    };
    let fitting = candidates.iter().filter(|candidate| candidate.shortage(wanted, tenants).is_none());
    fitting.min_by_key(rank).map(|candidate| &candidate.host)
}

/// The lowest address of a pool that nothing holds.
pub fn address(pool: &AddressPool, is_held: impl Fn(&IpAddr) -> bool) -> Option<IpAddr> {
    pool.addresses().find(|address| !is_held(address))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;
    use std::net::{Ipv4Addr, Ipv6Addr};

    use fastrand::Rng;
    use ipnet::IpNet;

    use super::*;

    fn gpu() -> MappingName {
        "gpu".parse().unwrap()
    }

    fn draw_hosts(random: &mut Rng) -> Vec<Candidate> {
        let host = |n| Candidate {
            host: format!("pve{n}").parse().unwrap(),
            memory_mib: 1024 << random.u8(4..7),
            devices: [(gpu(), random.usize(..3))].into(),
        };
        (0..5).map(host).collect()
    }

    fn draw_footprint(random: &mut Rng, gpus: usize) -> Footprint {
        Footprint { memory_mib: 1024 << random.u8(..4), devices: vec![gpu(); gpus], ..Footprint::default() }
    }

    #[test]
    fn each_group_is_spread_evenly_and_ties_go_to_the_most_free_memory_in_any_order_of_hosts() {
        for seed in 0..300 {
            let random = &mut Rng::with_seed(seed);
            let (mut hosts, mut tenants) = (draw_hosts(random), Vec::<Tenant>::new());
            hosts.truncate(random.usize(1..=5));
            let groups = [None, Some(("a", Role::ControlPlane)), Some(("a", Role::Worker)), Some(("b", Role::Worker))];
            for _ in 0..30 {
                let group = groups[random.usize(..4)].map(|(name, role)| (name.to_owned(), role));
                let footprint = draw_footprint(random, 0);
                let chosen = host((group.as_ref(), &footprint), &hosts, &tenants).unwrap().clone();
                random.shuffle(&mut hosts);
                assert_eq!(host((group.as_ref(), &footprint), &hosts, &tenants), Some(&chosen), "seed {seed}");

                let fellows =
                    |at: &Candidate| at.tenants(&tenants).filter(|it| group.is_some() && it.group == group).count();
                let free = |at: &Candidate| {
                    at.tenants(&tenants)
                        .fold(at.memory_mib as i64, |left, it| left - i64::from(it.footprint.memory_mib))
                };
                let own = hosts.iter().find(|each| each.host == chosen).unwrap();
                for other in &hosts {
                    assert!((0..=1).contains(&(fellows(other) as i64 - fellows(own) as i64)), "seed {seed}");
                    assert!(fellows(other) > fellows(own) || free(other) <= free(own), "seed {seed}");
                }
                tenants.push(Tenant { host: chosen, group, footprint });
            }
        }
    }

    #[test]
    fn no_device_is_promised_twice_and_none_is_passed_over() {
        for seed in 0..300 {
            let random = &mut Rng::with_seed(seed);
            let (hosts, mut tenants) = (draw_hosts(random), Vec::<Tenant>::new());
            for _ in 0..12 {
                let gpus = random.usize(1..3);
                let footprint = draw_footprint(random, gpus);
                let left = |at: &Candidate| {
                    at.devices[&gpu()].strict_sub(at.tenants(&tenants).map(|it| it.footprint.devices.len()).sum())
                };
                let chosen = host((None, &footprint), &hosts, &tenants).cloned();
                let roomy = Vec::from_iter(hosts.iter().filter(|at| left(at) >= gpus).map(|at| at.host.clone()));
                assert!(chosen.as_ref().map_or(roomy.is_empty(), |host| roomy.contains(host)), "seed {seed}");
                tenants.extend(chosen.map(|host| Tenant { host, group: None, footprint }));
            }
        }
    }

    #[test]
    fn a_pool_gives_each_usable_address_once_and_the_lowest_first() {
        for seed in 0..500 {
            let random = &mut Rng::with_seed(seed);
            let is_ipv4 = random.bool();
            let nth = |n: u8| match is_ipv4 {
                true => IpAddr::from(Ipv4Addr::new(192, 0, 2, n)),
                false => Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, n.into()).into(),
            };
            let mut range = || {
                let first = random.u8(..32);
                first..=random.u8(first..32)
            };
            let ranges = [range(), range(), range()];
            let (gateway, others) = (random.u8(..32), [(); 6].map(|()| random.u8(..32)));
            let subnet = IpNet::new(nth(0), if is_ipv4 { 27 } else { 123 }).unwrap();
            let pool = AddressPool::new(
                ranges.iter().map(|range| nth(*range.start())..=nth(*range.end())).collect(),
                subnet,
                Some(nth(gateway)),
            );
            let (mut held, mut given) = (BTreeSet::from(others.map(nth)), Vec::new());
            while let Some(next) = address(&pool, |address| held.contains(address)) {
                held.insert(next);
                given.push(next);
            }
            let is_usable =
                |n: &u8| *n != gateway && !others.contains(n) && ranges.iter().any(|range| range.contains(n));
            let expected = (1..if is_ipv4 { 31 } else { 32 }).filter(is_usable).map(nth);
            assert_eq!(given, Vec::from_iter(expected), "seed {seed}");
        }
    }
}
