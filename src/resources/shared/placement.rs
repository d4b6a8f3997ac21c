//! `hosts` and the address pools, which a cluster and a guest both take.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

use crate::lifecycle::spec::AddressPool;
use crate::plugin::attributes::{object, optional, required, strings};
use crate::proxmox::HostName;
use crate::resources::support::{Input, Number, Text, Texts, syntax};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PoolModel {
    ranges: Texts,
    prefix: Number,
    gateway: Text,
}

/// An address family.
#[derive(Clone, Copy, PartialEq)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    /// The attribute that holds a pool of it.
    pub fn pool(self) -> &'static str {
        if self == Self::V4 { "address_pool" } else { "address_pool6" }
    }

    fn check(self, address: IpAddr) -> Result<IpAddr, &'static str> {
        match (self, address.is_ipv4()) {
            (Self::V4, false) => Err("write IPv4 here; IPv6 goes in `address_pool6`"),
            (Self::V6, true) => Err("write IPv6 here; IPv4 goes in `address_pool`"),
            _ => Ok(address),
        }
    }
}

#[rustfmt::skip]
pub fn pool_schema() -> AttributeType {
    object([
        ("ranges", required(strings(), "Each is `FIRST-LAST`, a CIDR or one address. All lie in one subnet.")),
        ("prefix", required(AttributeType::Number, "The length of that subnet's prefix, such as `24`.")),
        ("gateway", optional(AttributeType::String, "The default route, in that subnet. Default: none.")),
    ])
}

/// Reads the pool of a family, in the object that holds it.
pub fn parse_pool(input: &mut Input<'_>, family: Family, pool: &Value<PoolModel>) -> Option<Option<AddressPool>> {
    input.at(family.pool()).optional(pool, |input, pool| input.known(pool)?.parse(input, family))
}

impl PoolModel {
    fn parse(&self, input: &mut Input<'_>, family: Family) -> Option<AddressPool> {
        let ranges = input.at("ranges").each_with(&self.ranges, |text| range(text, family));
        let prefix = input.at("prefix").number(&self.prefix, 1..=if family == Family::V4 { 32 } else { 128 });
        let gateway = input.at("gateway").maybe_with(&self.gateway, |text| family.check(syntax::ip(text)?));
        let (ranges, prefix, gateway) = (ranges?, prefix?, gateway?);
        let Some(first) = ranges.first() else {
            return input.at("ranges").fail("The address pool is empty", "needs at least one range");
        };
        let subnet = IpNet::new(*first.start(), prefix).ok()?.trunc();
        for (index, range) in ranges.iter().enumerate() {
            let detail = format!(
                "reaches outside {subnet}, the subnet that `prefix` makes of the pool's first address. Correct the range or \
                 `prefix`"
            );
            let is_inside = subnet.contains(range.start()) && subnet.contains(range.end());
            input.at("ranges").index(index).require(is_inside, "Range is outside the subnet", detail)?;
        }
        let is_near =
            |via: &IpAddr| subnet.contains(via) || matches!(via, IpAddr::V6(via) if via.is_unicast_link_local());
        if let Some(via) = gateway.filter(|via| !is_near(via)) {
            let detail = format!("is {via}, which is outside the pool's subnet {subnet}. Correct it or `prefix`");
            input.at("gateway").require(false, "Gateway is outside the subnet", detail)?;
        }
        let pool = AddressPool::new(ranges, subnet, gateway);
        let detail = "holds nothing but the subnet's own addresses and its gateway. Add to it";
        input.at("ranges").require(pool.addresses().next().is_some(), "The address pool is empty", detail)?;
        Some(pool)
    }
}

fn range(text: &str, family: Family) -> Result<RangeInclusive<IpAddr>, &'static str> {
    const FORMS: &str = "write two whole addresses with a dash, such as 192.0.2.11-192.0.2.49, a CIDR, or one address";
    let address = |text: &str| family.check(syntax::ip(text.trim()).map_err(|_| FORMS)?);
    let (first, last) = match (text.split_once('-'), syntax::cidr(text.trim())) {
        (Some((first, last)), _) => (address(first)?, address(last)?),
        (_, Ok(net)) if net != net.trunc() => {
            return Err("this CIDR has host bits. Write where it begins, or one address without a prefix");
        }
        (_, Ok(net)) => (family.check(net.network())?, net.broadcast()),
        _ => (address(text)?, address(text)?),
    };
    match () {
        () if first > last => Err("write the lower address first"),
        () if last.is_multicast() => Err("these are no addresses of machines"),
        () => Ok(first..=last),
    }
}

/// Reads `hosts`, in the object that holds it.
pub fn parse_hosts(input: &mut Input<'_>, hosts: &Texts) -> Option<Option<BTreeSet<HostName>>> {
    input.at("hosts").optional(hosts, |input, hosts| {
        let hosts = BTreeSet::from_iter(input.each_with(hosts, str::parse)?);
        input.require(!hosts.is_empty(), "No host", "is empty. Name at least one, or leave it out for all")?;
        Some(hosts)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_is_read_in_each_form_and_with_any_spaces() {
        let read = |text| range(text, Family::V4).map(|range| format!("{}..{}", range.start(), range.end()));
        for text in ["192.0.2.8-192.0.2.15", " 192.0.2.8 - 192.0.2.15\n", "192.0.2.8\t-192.0.2.15", "192.0.2.8/29 "] {
            assert_eq!(read(text).unwrap(), "192.0.2.8..192.0.2.15");
        }
        assert_eq!(read("192.0.2.8").unwrap(), "192.0.2.8..192.0.2.8");
        for text in [
            "",
            "-",
            "192.0.2.8-15",
            "192.0.2.9-192.0.2.8",
            "192.0.2.9/24",
            "192.0.2.8-::9",
            "fd00::/64",
            "224.0.0.0/24",
        ] {
            assert!(read(text).is_err(), "{text}");
        }
    }
}
