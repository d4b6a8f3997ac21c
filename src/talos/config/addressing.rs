//! A node's links and its VIP, in the form that the contract wants.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value as Json, json};

use super::generate::document;
use super::{Link, LinkRef, NodeSettings};

/// The name by which documents refer to the link that carries the VIP.
const PRIMARY_ALIAS: &str = "primary";
/// How such a name begins for a link that only a former VIP needs.
pub(super) const FORMER_ALIAS: &str = "former-vip";

/// The entries of `machine.network.interfaces`.
pub(super) fn interfaces(node: &NodeSettings, vip: Option<IpAddr>) -> Json {
    // VLANs share their parent's MAC address, and would get its settings too.
    let by_mac = |mac: &str| json!({ "deviceSelector": { "hardwareAddr": mac, "physical": true } });
    let mut vip = vip.map(|vip| json!({ "ip": vip }));
    let mut entries = Vec::new();
    for link in node.links.iter().filter(|link| !link.is_default()) {
        let mut entry = by_mac(&link.mac);
        let mut settings = json!({ "dhcp": link.dhcp || link.dhcp6 });
        if link.dhcp6 {
            settings["dhcpOptions"] = json!({ "ipv4": link.dhcp, "ipv6": true });
        }
        link.on_link.iter().for_each(|via| push(&mut settings["routes"], json!({ "network": IpNet::from(*via) })));
        if !link.addresses.is_empty() {
            settings["addresses"] = json!(link.addresses);
        }
        for gateway in &link.gateways {
            let network = if gateway.is_ipv4() { "0.0.0.0/0" } else { "::/0" };
            push(&mut settings["routes"], json!({ "network": network, "gateway": gateway }));
        }
        if let Some(vip) = vip.take_if(|_| link.reference() == node.primary_link) {
            settings["vip"] = vip;
        }
        link.mtu.inspect(|mtu| entry["mtu"] = json!(mtu));
        match &link.vlan {
            Some((_, id)) => entry["vlans"] = json!([joined(json!({ "vlanId": id }), settings)]),
            None => entry = joined(entry, settings),
        }
        entries.push(entry);
    }
    // This names the link and nothing more, so that its addresses stay those of the seed.
    entries.extend(vip.map(|vip| match &node.primary_link {
        LinkRef::Name(name) => json!({ "interface": name, "vip": vip }),
        LinkRef::Mac(mac) => joined(by_mac(mac), json!({ "vip": vip })),
    }));
    entries.into()
}

/// The network documents. One `LinkConfig` switches off default DHCP on every link, so either all get one or none.
pub(super) fn documents(node: &NodeSettings, vip: Option<IpAddr>) -> Vec<Json> {
    let links = if node.links.iter().all(Link::is_default) { &[][..] } else { &node.links };
    let mut documents = Vec::new();
    for (index, link) in links.iter().enumerate() {
        let is_primary = link.reference() == node.primary_link && link.vlan.is_none();
        let parent = if is_primary { PRIMARY_ALIAS.to_owned() } else { format!("net{index}") };
        let mut settings = json!({});
        link.addresses.iter().for_each(|address| push(&mut settings["addresses"], json!({ "address": address })));
        link.on_link.iter().for_each(|via| push(&mut settings["routes"], json!({ "destination": IpNet::from(*via) })));
        link.gateways.iter().for_each(|gateway| push(&mut settings["routes"], json!({ "gateway": gateway })));
        let mut physical = json!({ "name": parent, "up": true });
        link.mtu.inspect(|mtu| physical["mtu"] = json!(mtu));
        documents.push(alias(&parent, &link.mac));
        match &link.vlan {
            Some((name, id)) => documents.extend([
                document("LinkConfig", physical),
                document("VLANConfig", joined(json!({ "name": name, "vlanID": id, "parent": parent }), settings)),
            ]),
            None => documents.push(document("LinkConfig", joined(physical, settings))),
        }
        let name = link.vlan.as_ref().map_or(&parent, |(name, _)| name);
        documents.extend(link.dhcp.then(|| document("DHCPv4Config", json!({ "name": name }))));
        documents.extend(link.dhcp6.then(|| document("DHCPv6Config", json!({ "name": name }))));
    }
    if let Some(vip) = vip {
        let name = match &node.primary_link {
            LinkRef::Name(name) => name,
            LinkRef::Mac(mac) => {
                documents.extend(links.is_empty().then(|| alias(PRIMARY_ALIAS, mac)));
                PRIMARY_ALIAS
            }
        };
        documents.push(document("Layer2VIPConfig", json!({ "name": vip, "link": name })));
    }
    documents
}

/// The documents for the VIPs that stay beside a new one for a while. A link has one alias, which may be among `others`.
pub(super) fn former_vips(node: &NodeSettings, others: &[Json]) -> Vec<Json> {
    let mut documents = Vec::<Json>::new();
    for (index, (vip, link)) in node.former_vips.iter().enumerate() {
        let name = match link {
            LinkRef::Name(name) => json!(name),
            LinkRef::Mac(mac) => {
                let own = alias(&format!("{FORMER_ALIAS}{index}"), mac);
                let found = others.iter().chain(&documents).find(|other| other["selector"] == own["selector"]).cloned();
                documents.extend(found.is_none().then(|| own.clone()));
                found.unwrap_or(own)["name"].take()
            }
        };
        documents.push(document("Layer2VIPConfig", json!({ "name": vip, "link": name })));
    }
    documents
}

fn alias(name: &str, mac: &str) -> Json {
    let selector = json!({ "match": format!("mac(link.permanent_addr) == {}", json!(mac)) });
    document("LinkAliasConfig", json!({ "name": name, "selector": selector }))
}

impl Link {
    /// Whether it is what Talos makes of a link that nothing mentions.
    fn is_default(&self) -> bool {
        self.dhcp && !self.dhcp6 && self.addresses.is_empty() && self.vlan.is_none()
    }

    fn reference(&self) -> LinkRef {
        self.vlan.as_ref().map_or_else(|| LinkRef::Mac(self.mac.clone()), |(name, _)| LinkRef::Name(name.clone()))
    }
}

fn push(list: &mut Json, item: Json) {
    match list {
        Json::Array(items) => items.push(item),
        _ => *list = json!([item]),
    }
}

fn joined(mut object: Json, more: Json) -> Json {
    if let (Json::Object(fields), Json::Object(more)) = (&mut object, more) {
        fields.extend(more);
    }
    object
}
