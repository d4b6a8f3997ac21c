//! A host's network. Writes go to one staging file that all users share, and a reload applies everyone's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::footprint::bare_address;
use super::request::{Request, segments};
use super::{ApiError, BridgeName, Client, HostName, reply};

/// The settings of a Linux bridge.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BridgeSettings {
    /// The host's interfaces in it.
    pub ports: BTreeSet<String>,
    /// Whether it filters by VLAN.
    pub vlan_aware: bool,
    /// The host's own address on it.
    pub address: Option<Ipv4Net>,
    /// The host's default route.
    pub gateway: Option<Ipv4Addr>,
    /// `None` leaves it to the kernel.
    pub mtu: Option<u16>,
    /// Without white space at its ends.
    pub comment: String,
}

type Fields = BTreeMap<String, String>;

/// A host's interfaces as they would be after a reload.
pub struct HostNetwork {
    interfaces: BTreeMap<String, Fields>,
    /// The diff of what is staged and not applied.
    pub staged: Option<String>,
}

impl HostNetwork {
    /// The host's own addresses, and those of its gateways.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let fields = self
            .interfaces
            .values()
            .flat_map(|own| ["address", "address6", "gateway", "gateway6"].map(|name| own.get(name)));
        fields.flatten().filter_map(|text| bare_address(text))
    }

    /// The type of an interface, such as `bridge` or `eth`.
    pub fn kind(&self, name: &str) -> Option<&str> {
        self.interfaces.get(name)?.get("type").map(String::as_str)
    }

    /// A Linux bridge by name.
    pub fn bridge(&self, name: &BridgeName) -> Option<BridgeSettings> {
        let name = name.to_string();
        let fields = self.interfaces.get(&name).filter(|_| self.kind(&name) == Some("bridge"))?;
        let field = |name: &str| fields.get(name).map_or("", String::as_str);
        Some(BridgeSettings {
            ports: field("bridge_ports").split_whitespace().filter(|port| *port != "none").map(str::to_owned).collect(),
            vlan_aware: field("bridge_vlan_aware") == "1",
            address: field("cidr").parse().ok(),
            gateway: field("gateway").parse().ok(),
            mtu: field("mtu").parse().ok(),
            comment: field("comments").trim().to_owned(),
        })
    }

    /// How the host gets an address on an interface by itself, such as `dhcp`. Any write through the API switches that off.
    pub fn dynamic_method(&self, name: &BridgeName) -> Option<&str> {
        let fields = self.interfaces.get(&name.to_string())?;
        let methods = ["method", "method6"].into_iter().filter_map(|key| fields.get(key)).map(String::as_str);
        methods.into_iter().find(|method| !["static", "manual"].contains(method))
    }

    /// Whether the host has a default route through an interface, or may get one there.
    pub fn routes(&self, name: &BridgeName) -> bool {
        let has_gateway = |fields: &Fields| fields.contains_key("gateway") || fields.contains_key("gateway6");
        self.interfaces.get(&name.to_string()).is_some_and(has_gateway) || self.dynamic_method(name).is_some()
    }

    /// The interfaces whose settings differ from those in another reading.
    pub fn differences<'a>(&'a self, other: &'a Self) -> BTreeSet<&'a str> {
        let names = self.interfaces.keys().chain(other.interfaces.keys());
        names.filter(|name| self.interfaces.get(*name) != other.interfaces.get(*name)).map(String::as_str).collect()
    }
}

impl Client {
    /// The interfaces of a host. Bridges that we may neither use nor audit are left out.
    pub async fn network(&self, host: &HostName) -> Result<HostNetwork, ApiError> {
        /// What changes without anyone having edited that interface.
        const INCIDENTAL: [&str; 4] = ["priority", "active", "exists", "autostart"];
        let request = Request::get(segments!["nodes", host, "network"]);
        let listing = self.call_for_envelope::<Vec<BTreeMap<String, Value>>>(&request).await?;
        let interfaces = listing.data.into_iter().filter_map(|raw| {
            let settings = raw.into_iter().filter(|(key, _)| !INCIDENTAL.contains(&key.as_str()));
            let fields: Fields = settings.filter_map(|(key, value)| Some((key, reply::text(value)?))).collect();
            Some((fields.get("iface")?.clone(), fields))
        });
        let staged = listing.changes.and_then(reply::text).filter(|diff| !diff.is_empty());
        Ok(HostNetwork { interfaces: interfaces.collect(), staged })
    }

    /// Stages a bridge with these settings, or its removal. One that has them already is left alone.
    pub async fn stage_bridge(
        &self,
        host: &HostName,
        name: &BridgeName,
        wanted: Option<&BridgeSettings>,
    ) -> Result<(), ApiError> {
        let mut tries = 0;
        loop {
            let network = self.network(host).await?;
            if network.bridge(name).as_ref() == wanted {
                return Ok(());
            }
            let request = match wanted {
                Some(wanted) => write(host, name, wanted, network.interfaces.get(&name.to_string())),
                None => Request::delete(segments!["nodes", host, "network", name]),
            };
            tries += 1;
            match self.call::<IgnoredAny>(&request).await {
                Err(error) if self.may_retry(tries, &error).await => {}
                result => return result.map(drop),
            }
        }
    }

    /// Applies whatever is staged on a host, by anyone. A failure rolls nothing back.
    pub async fn reload_network(&self, host: &HostName) -> Result<(), ApiError> {
        self.run(&Request::put(segments!["nodes", host, "network"]).repeatable()).await
    }
}

fn write(host: &HostName, name: &BridgeName, wanted: &BridgeSettings, live: Option<&Fields>) -> Request {
    let filled = |text: String| Some(text).filter(|text| !text.is_empty());
    let settings = [
        ("bridge_ports", filled(wanted.ports.iter().cloned().collect::<Vec<_>>().join(" "))),
        ("bridge_vlan_aware", wanted.vlan_aware.then(|| "1".to_owned())),
        ("cidr", wanted.address.map(|address| address.to_string())),
        ("gateway", wanted.gateway.map(|gateway| gateway.to_string())),
        ("mtu", wanted.mtu.map(|mtu| mtu.to_string())),
        ("comments", filled(wanted.comment.clone())),
    ];
    let request = match live {
        None => Request::post(segments!["nodes", host, "network"]).with("iface", name),
        Some(live) => {
            let unset = settings.iter().filter(|(key, value)| value.is_none() && live.contains_key(*key));
            // An address that is not sent again is switched off.
            Request::put(segments!["nodes", host, "network", name])
                .with_some("delete", filled(unset.map(|(key, _)| *key).collect::<Vec<_>>().join(",")))
                .with_some("cidr6", live.get("cidr6"))
                .with_some("gateway6", live.get("gateway6"))
        }
    };
    let set = settings.into_iter().filter_map(|(key, value)| Some((key, value?)));
    request.with("type", "bridge").with("autostart", 1).with_all(set)
}
