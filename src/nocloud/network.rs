//! `network-config`, in the forms that both Talos and cloud-init parse.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Map, Value, json};

use crate::keyword::keywords;
use crate::mac::Mac;

/// A fixed address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Static {
    /// With its prefix.
    pub address: IpNet,
    /// The default route.
    pub gateway: Option<IpAddr>,
}

/// How a link gets its IPv4 address.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Addressing {
    /// It has none.
    None,
    /// From a DHCP server.
    Dhcp,
    /// From the seed.
    Static(Static),
}

impl Static {
    /// Its gateway, if that is outside its subnet, so that a route has to say that it is on the link.
    pub fn distant_gateway(self) -> Option<IpAddr> {
        let is_link_local = |via: &IpAddr| matches!(via, IpAddr::V6(via) if via.is_unicast_link_local());
        self.gateway.filter(|via| !self.address.contains(via) && !is_link_local(via))
    }
}

keywords! {
    /// How a link gets an IPv6 address that is not fixed.
    pub enum Autoconf {
        Slaac = "auto",
        Dhcp = "dhcp",
    }
}

/// One NIC, as the guest sets it up.
#[derive(Clone, Debug, PartialEq)]
pub struct Interface {
    /// How the guest finds it. Without one, it is the `ethN` of its position.
    pub mac: Option<Mac>,
    /// A VLAN that the guest tags itself. The addresses then sit on that VLAN's link.
    pub vlan: Option<u16>,
    /// `None` leaves it to the NIC.
    pub mtu: Option<u16>,
    /// Its IPv4 address.
    pub ipv4: Addressing,
    /// Its fixed IPv6 address.
    pub ipv6: Option<Static>,
    /// Instead of that.
    pub autoconf: Option<Autoconf>,
}

impl Interface {
    /// Its fixed addresses, IPv4 first.
    pub fn statics(&self) -> impl Iterator<Item = Static> {
        let ipv4 = if let Addressing::Static(ipv4) = self.ipv4 { Some(ipv4) } else { None };
        ipv4.into_iter().chain(self.ipv6)
    }

    /// The name of its VLAN's link, if it is the `index`th NIC.
    pub fn vlan_link(&self, index: usize) -> Option<String> {
        self.vlan.map(|vlan| format!("eth{index}.{vlan}"))
    }

    fn subnets(&self) -> Vec<Value> {
        let dhcp = (self.ipv4 == Addressing::Dhcp).then(|| json!({"type": "dhcp4"}));
        let fixed = self.statics().map(|Static { address, gateway }| {
            let kind = if address.addr().is_ipv4() { "static" } else { "static6" };
            without_nulls(json!({"type": kind, "address": address, "gateway": gateway}))
        });
        let autoconf = self.autoconf.map(|mode| match mode {
            Autoconf::Slaac => json!({"type": "ipv6_slaac"}),
            // Talos does not know `dhcp6`.
            Autoconf::Dhcp => json!({"type": "ipv6_dhcpv6-stateful"}),
        });
        dhcp.into_iter().chain(fixed).chain(autoconf).collect()
    }

    /// Its addresses and routes in version 2.
    fn addressing(&self) -> Value {
        let route = |fixed: Static| {
            let (via, is_distant) = (fixed.gateway?, fixed.distant_gateway().is_some());
            let to = if via.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            Some(without_nulls(json!({"to": to, "via": via, "on-link": is_distant.then_some(true)})))
        };
        let filled = |list: Vec<Value>| Some(list).filter(|list| !list.is_empty());
        json!({
            "dhcp4": self.ipv4 == Addressing::Dhcp,
            "dhcp6": self.autoconf == Some(Autoconf::Dhcp),
            "accept-ra": self.autoconf.map(|_| true),
            "addresses": filled(self.statics().map(|fixed| json!(fixed.address)).collect()),
            "routes": filled(self.statics().filter_map(route).collect()),
            "mtu": self.mtu,
        })
    }
}

/// A guest's whole network.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Network {
    /// In the order of the VM's NICs.
    pub interfaces: Vec<Interface>,
    /// DNS servers.
    pub nameservers: Vec<IpAddr>,
}

impl Network {
    /// The document. Only in version 1 does Talos follow a VLAN's parent through its MAC, and only in version 2 can a
    /// route be on-link. Every NIC is listed, since Talos runs DHCP on those that are not.
    pub fn to_document(&self) -> String {
        let is_on_link =
            self.interfaces.iter().flat_map(Interface::statics).any(|fixed| fixed.distant_gateway().is_some());
        format!("{:#}\n", if is_on_link { self.version_2() } else { self.version_1() })
    }

    fn version_2(&self) -> Value {
        let (mut ethernets, mut vlans) = (Map::new(), Map::new());
        let mut nameservers = Some(json!({"addresses": self.nameservers})).filter(|_| !self.nameservers.is_empty());
        for (index, interface) in self.interfaces.iter().enumerate() {
            let (name, mut link) = (format!("eth{index}"), interface.addressing());
            link["nameservers"] = nameservers.take_if(|_| interface.statics().next().is_some()).into();
            if let Some(tagged) = interface.vlan_link(index) {
                (link["id"], link["link"]) = (json!(interface.vlan), json!(name));
                vlans.insert(tagged, without_nulls(std::mem::replace(&mut link, json!({"mtu": interface.mtu}))));
            }
            if let Some(mac) = interface.mac {
                (link["match"], link["set-name"]) = (json!({"macaddress": mac.lower()}), json!(name));
            }
            ethernets.insert(name, without_nulls(link));
        }
        without_nulls(json!({"version": 2, "ethernets": ethernets, "vlans": Some(vlans).filter(|all| !all.is_empty())}))
    }

    fn version_1(&self) -> Value {
        let mut entries = Vec::new();
        for (index, interface) in self.interfaces.iter().enumerate() {
            let (name, mtu, subnets) = (format!("eth{index}"), interface.mtu, interface.subnets());
            let own_subnets = Some(&subnets).filter(|subnets| interface.vlan.is_none() && !subnets.is_empty());
            let mac = interface.mac.map(Mac::lower);
            entries.push(
                json!({"type": "physical", "name": name, "mac_address": mac, "mtu": mtu, "subnets": own_subnets}),
            );
            if let Some(link) = interface.vlan_link(index) {
                let id = interface.vlan;
                entries.push(json!({
                    "type": "vlan", "name": link, "vlan_link": name, "vlan_id": id, "mtu": mtu, "subnets": subnets,
                }));
            }
        }
        if !self.nameservers.is_empty() {
            entries.push(json!({"type": "nameserver", "address": self.nameservers}));
        }
        json!({"version": 1, "config": entries.into_iter().map(without_nulls).collect::<Vec<_>>()})
    }
}

fn without_nulls(mut entry: Value) -> Value {
    if let Some(fields) = entry.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    entry
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_sit_on_the_vlan_and_a_bare_nic_is_still_listed() {
        let fixed = Static { address: "192.0.2.5/24".parse().unwrap(), gateway: "192.0.2.1".parse().ok() };
        let bare = Interface {
            mac: None,
            vlan: None,
            mtu: None,
            ipv4: Addressing::None,
            ipv6: None,
            autoconf: Default::default(),
        };
        let mac = "02:AA:00:00:00:01".parse().ok();
        let tagged = Interface { mac, vlan: Some(7), ipv4: Addressing::Static(fixed), ..bare };
        let document = Network { interfaces: vec![tagged, bare], nameservers: vec![] }.to_document();
        let expected = json!({"version": 1, "config": [
            {"type": "physical", "name": "eth0", "mac_address": "02:aa:00:00:00:01"},
            {"type": "vlan", "name": "eth0.7", "vlan_link": "eth0", "vlan_id": 7,
             "subnets": [{"type": "static", "address": "192.0.2.5/24", "gateway": "192.0.2.1"}]},
            {"type": "physical", "name": "eth1"},
        ]});
        assert_eq!(serde_saphyr::from_str::<Value>(&document).unwrap(), expected);
    }
}
