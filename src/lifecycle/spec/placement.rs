//! What an owner leaves to us of where a guest goes: its host, and addresses from a pool.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};
use std::ops::RangeInclusive;

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};
use serde::{Deserialize, Serialize};

use crate::proxmox::HostName;

/// What was left to us.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Placement {
    pub hosts: Hosts,
    pub drawn: Vec<Drawn>,
}

/// Where a VM may be.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Hosts {
    /// On its `host` alone.
    #[default]
    Named,
    Any,
    Among(BTreeSet<HostName>),
}

/// A fixed address of a NIC, such as one from a pool. Markers hold it, so the names of its fields are fixed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drawn {
    pub nic: usize,
    pub address: IpAddr,
    pub prefix: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gateway: Option<IpAddr>,
}

/// Addresses of one subnet that guests may be given.
#[derive(Clone, Debug, PartialEq)]
pub struct AddressPool {
    /// In order of their starts.
    ranges: Vec<RangeInclusive<IpAddr>>,
    pub subnet: IpNet,
    pub gateway: Option<IpAddr>,
}

impl AddressPool {
    pub fn new(mut ranges: Vec<RangeInclusive<IpAddr>>, subnet: IpNet, gateway: Option<IpAddr>) -> Self {
        ranges.sort_by_key(|range| *range.start());
        Self { ranges, subnet, gateway }
    }

    /// Whether a guest could be given this address.
    pub fn offers(&self, address: IpAddr) -> bool {
        let subnet = self.subnet;
        let is_edge = address == subnet.network() || (address.is_ipv4() && address == subnet.broadcast());
        let has_edges = subnet.prefix_len() + 2 <= subnet.max_prefix_len();
        !(is_edge && has_edges)
            && Some(address) != self.gateway
            && self.ranges.iter().any(|range| range.contains(&address))
    }

    /// Each such address, lowest first. Where ranges overlap, some come twice.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let walk = |range: &RangeInclusive<IpAddr>| match (*range.start(), *range.end()) {
            (IpAddr::V4(first), IpAddr::V4(last)) => IpAddrRange::from(Ipv4AddrRange::new(first, last)),
            (IpAddr::V6(first), IpAddr::V6(last)) => Ipv6AddrRange::new(first, last).into(),
            _ => Ipv4AddrRange::new(Ipv4Addr::BROADCAST, Ipv4Addr::UNSPECIFIED).into(),
        };
        self.ranges.iter().flat_map(walk).filter(|address| self.offers(*address))
    }
}
