//! A node's network: what the HCL asks for, and what Talos has made.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::node::Node;

/// An entry of `network`. As JSON it is HCL too.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Nic {
    pub primary: Option<bool>,
    pub guest_vlan: Option<u16>,
    pub mtu: Option<u32>,
    pub dhcp: Option<bool>,
    pub address: Option<IpNet>,
    pub gateway: Option<IpAddr>,
    pub address6: Option<IpNet>,
    pub gateway6: Option<IpAddr>,
}

impl Nic {
    pub fn uses_dhcp(&self) -> bool {
        self.dhcp.unwrap_or(self.address.is_none() && self.address6.is_none())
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
pub fn links(nics: &[Nic], lease: Option<(IpNet, IpAddr)>) -> BTreeMap<Port, Link> {
    let mut links = BTreeMap::new();
    for (index, nic) in nics.iter().enumerate() {
        let bare = Link { is_up: true, mtu: nic.mtu.unwrap_or(1500), ..Link::default() };
        let (leased, router) = lease.filter(|_| nic.uses_dhcp()).unzip();
        let gateways = [nic.gateway, nic.gateway6, router].into_iter().flatten();
        let addressed = Link {
            addresses: [nic.address, nic.address6, leased].into_iter().flatten().collect(),
            routes: gateways.map(|gateway| ("default".to_owned(), Some(gateway))).collect(),
            operators: nic.uses_dhcp().then_some(Operator::Dhcp4).into_iter().collect(),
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
