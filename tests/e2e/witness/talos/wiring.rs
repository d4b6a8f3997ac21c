//! A node's network: what the HCL asks for, and what Talos has made.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv6Addr};

use ipnet::{IpNet, Ipv6Net};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::node::Node;

/// What a NIC with `mtu = 1` tells its driver.
pub const BRIDGE_MTU: u32 = 9000;
/// What the router advertises on a link whose `address6` is not fixed, and what DHCPv6 gives there.
pub const PREFIX6: Ipv6Net = Ipv6Net::new_assert(Ipv6Addr::new(0x2001, 0xdb8, 0xa, 0, 0, 0, 0, 0), 64);
pub const LEASE6: Ipv6Addr = Ipv6Addr::new(0x2001, 0xdb8, 0xa, 0, 0, 0, 0, 0x99);
const ROUTER6: Ipv6Addr = Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1);

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Address6 {
    Auto,
    Dhcp,
    #[serde(untagged)]
    Fixed(IpNet),
}

/// An entry of `network`. As JSON it is HCL too.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Nic {
    pub primary: Option<bool>,
    pub guest_vlan: Option<u16>,
    pub mtu: Option<u32>,
    pub dhcp: Option<bool>,
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub address6: Option<Address6>,
    pub gateway6: Option<IpAddr>,
}

impl Nic {
    pub fn uses_dhcp(&self) -> bool {
        self.dhcp.unwrap_or(self.address.is_none() && !matches!(self.address6, Some(Address6::Fixed(_))))
    }

    pub fn needs_router6(&self) -> bool {
        matches!(self.address6, Some(Address6::Auto | Address6::Dhcp))
    }

    /// Its MTU if the seed sets none.
    pub fn own_mtu(&self) -> u32 {
        if self.mtu == Some(1) { BRIDGE_MTU } else { 1500 }
    }

    fn ipv6(&self, mac: &str) -> Option<IpNet> {
        Some(match self.address6? {
            Address6::Fixed(address) => address,
            Address6::Dhcp => IpAddr::from(LEASE6).into(),
            Address6::Auto => {
                let mac = u128::from_str_radix(&mac.replace(':', ""), 16).unwrap();
                let eui64 = ((mac >> 24 << 40) | (0xfffe << 24) | (mac & 0xff_ffff)) ^ (1 << 57);
                Ipv6Net::new_assert((PREFIX6.addr().to_bits() | eui64).into(), 64).into()
            }
        })
    }

    /// Its gateways that no subnet of the link holds.
    fn distant_gateways(&self, mac: &str) -> impl Iterator<Item = IpAddr> {
        let pairs = [self.address.zip(self.gateway), self.ipv6(mac).zip(self.gateway6)].into_iter().flatten();
        pairs.filter(|(net, via)| !net.contains(via) && *via != ROUTER6).map(|(_, via)| via)
    }
}

/// A link, by the place of its NIC in the HCL and by its VLAN, whatever the kernel calls it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Port {
    pub nic: usize,
    pub vlan: Option<u16>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Link {
    pub is_up: bool,
    pub mtu: u32,
    pub addresses: BTreeSet<IpNet>,
    /// Each route that is not that of an address, as its destination and its gateway.
    pub routes: BTreeSet<(String, Option<IpAddr>)>,
    pub operators: BTreeSet<Operator>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(tag = "operator", rename_all = "lowercase")]
pub enum Operator {
    Dhcp4,
    Dhcp6,
    Vip { vip: Vip },
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub struct Vip {
    pub ip: IpAddr,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Resolvers {
    pub dns_servers: Vec<IpAddr>,
    pub search_domains: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Wiring {
    pub hostname: String,
    pub links: BTreeMap<Port, Link>,
    pub resolvers: Resolvers,
    /// The addresses that the kubelet gives its Node.
    pub kubelet: BTreeSet<IpAddr>,
    /// The addresses that etcd advertises.
    pub etcd: BTreeSet<IpAddr>,
}

/// The links that these NICs ask for, where DHCP gives `lease`: an address and a router.
pub fn links(nics: &[Nic], macs: &[String], lease: Option<(IpNet, IpAddr)>) -> BTreeMap<Port, Link> {
    let mut links = BTreeMap::new();
    for (index, (nic, mac)) in nics.iter().zip(macs).enumerate() {
        let mtu = nic.mtu.filter(|mtu| *mtu != 1).unwrap_or(nic.own_mtu());
        let bare = Link { is_up: true, mtu, ..Link::default() };
        let (leased, router) = lease.filter(|_| nic.uses_dhcp()).unzip();
        let gateways = [nic.gateway, nic.gateway6, router, nic.needs_router6().then_some(ROUTER6.into())];
        let defaults = gateways.into_iter().flatten().map(|gateway| ("default".to_owned(), Some(gateway)));
        let dhcp6 = (nic.address6 == Some(Address6::Dhcp)).then_some(Operator::Dhcp6);
        let addressed = Link {
            addresses: [nic.address, nic.ipv6(mac), leased].into_iter().flatten().collect(),
            routes: defaults.chain(nic.distant_gateways(mac).map(|gateway| (gateway.to_string(), None))).collect(),
            operators: nic.uses_dhcp().then_some(Operator::Dhcp4).into_iter().chain(dhcp6).collect(),
            ..bare.clone()
        };
        links.extend([(Port { nic: index, vlan: None }, bare), (Port { nic: index, vlan: nic.guest_vlan }, addressed)]);
    }
    links
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LinkStatus {
    index: u32,
    link_index: u32,
    kind: String,
    hardware_addr: String,
    vlan: Option<VlanStatus>,
}

#[derive(Deserialize)]
struct VlanStatus {
    #[serde(rename = "vlanID")]
    id: u16,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct OperatorSpec {
    link_name: String,
    #[serde(flatten)]
    operator: Operator,
}

#[derive(Deserialize)]
struct Addresses {
    #[serde(alias = "advertisedAddresses")]
    addresses: BTreeSet<IpAddr>,
}

#[derive(Deserialize)]
struct KernelLink {
    ifname: String,
    flags: Vec<String>,
    mtu: u32,
    addr_info: Vec<KernelAddress>,
}

#[derive(Deserialize)]
struct KernelAddress {
    local: IpAddr,
    prefixlen: u8,
    scope: String,
}

#[derive(Deserialize)]
struct KernelRoute {
    dst: String,
    gateway: Option<IpAddr>,
    protocol: Option<String>,
    dev: Option<String>,
    #[serde(default)]
    nexthops: Vec<Hop>,
}

#[derive(Deserialize)]
struct Hop {
    gateway: Option<IpAddr>,
    dev: String,
}

fn ip<T: DeserializeOwned>(node: &mut Node<'_>, arguments: &[&str]) -> Vec<T> {
    serde_json::from_str(&node.run("ip", &[&["-json"], arguments].concat()).succeeds().stdout).unwrap()
}

/// The port of each link that Talos knows, by name.
fn ports(node: &mut Node<'_>, macs: &[String]) -> BTreeMap<String, Port> {
    let statuses = node.resources::<LinkStatus>("network", "LinkStatuses.net");
    let port = |link: &LinkStatus| {
        let parent = statuses.values().map(|other| &other.spec).find(|other| other.index == link.link_index);
        let nic = if link.kind == "vlan" { parent? } else { link };
        let nic = macs.iter().position(|mac| mac.eq_ignore_ascii_case(&nic.hardware_addr))?;
        Some(Port { nic, vlan: link.vlan.as_ref().map(|vlan| vlan.id) })
    };
    statuses.iter().filter_map(|(name, link)| Some((name.clone(), port(&link.spec)?))).collect()
}

impl Wiring {
    /// Hostname, links, addresses and routes as the kernel has them, and the rest from Talos's resources. `macs` are in
    /// the order of the HCL.
    pub fn of(node: &mut Node<'_>, macs: &[String]) -> Self {
        let (ports, mut links) = (ports(node, macs), BTreeMap::<Port, Link>::new());
        for seen in ip::<KernelLink>(node, &["address"]) {
            let Some(port) = ports.get(&seen.ifname) else { continue };
            let global = seen.addr_info.iter().filter(|address| address.scope != "link");
            let addresses = global.map(|address| IpNet::new(address.local, address.prefixlen).unwrap()).collect();
            let is_up = seen.flags.iter().any(|flag| flag == "UP");
            links.insert(*port, Link { is_up, mtu: seen.mtu, addresses, ..Link::default() });
        }
        let routes = ["-4", "-6"].map(|family| ip::<KernelRoute>(node, &[family, "route"])).into_iter().flatten();
        for route in routes.filter(|route| route.protocol.as_deref() != Some("kernel")) {
            for hop in route.dev.map(|dev| Hop { gateway: route.gateway, dev }).into_iter().chain(route.nexthops) {
                let link = ports.get(&hop.dev).and_then(|port| links.get_mut(port));
                link.map(|link| link.routes.insert((route.dst.clone(), hop.gateway)));
            }
        }
        for operator in node.resources::<OperatorSpec>("network", "OperatorSpecs.net").into_values() {
            // An operator for a link that is not there has to show too.
            let port = ports.get(&operator.spec.link_name).copied().unwrap_or(Port { nic: usize::MAX, vlan: None });
            links.entry(port).or_default().operators.insert(operator.spec.operator);
        }
        let mut addresses = |namespace, kind| node.only::<Addresses>(namespace, kind).map(|found| found.addresses);
        Self {
            kubelet: addresses("k8s", "NodeIPs.kubernetes").unwrap_or_default(),
            etcd: addresses("etcd", "EtcdSpecs.etcd").unwrap_or_default(),
            resolvers: node.only("network", "ResolverStatuses.net").unwrap_or_default(),
            hostname: node.run("uname", &["--nodename"]).text(),
            links,
        }
    }
}
