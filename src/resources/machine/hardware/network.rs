//! `network`: each entry is a NIC on the host's side and an interface on the guest's.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use tf_provider::value::Value;

use super::parse::extra_options;
use super::record::{Note, note_extra};
use crate::nocloud::{Addressing, Autoconf, Interface, Network, Static};
use crate::proxmox::hardware::Nic;
use crate::resources::shared::placement::PoolModel;
use crate::resources::support::{Flag, Input, Number, Text, TextMap, Texts, Unset, items, syntax, text};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NicModel {
    pub bridge: Text,
    pub vlan: Number,
    pub guest_vlan: Number,
    pub mac: Text,
    pub mtu: Number,
    pub firewall: Flag,
    pub primary: Flag,
    pub dhcp: Flag,
    pub address: Text,
    pub gateway: Text,
    pub address6: Text,
    pub gateway6: Text,
    pub address_pool: Value<PoolModel>,
    pub address_pool6: Value<PoolModel>,
    pub extra: TextMap,
}

impl NicModel {
    pub fn fill(&mut self, prior: Option<&Self>) {
        if let Some(prior) = prior {
            self.bridge.inherit(&prior.bridge);
            self.mac.inherit(&prior.mac);
        }
        // An unknown address may yet turn out to be null.
        self.dhcp.inherit(&match (&self.address, &self.fixed_address6()) {
            (Value::Null, Value::Null) => true.into(),
            (Value::Value(_), _) | (_, Value::Value(_)) => false.into(),
            _ => Value::Unknown,
        });
    }

    fn autoconf(&self) -> Option<Autoconf> {
        self.address6.as_deref_option()?.parse().ok()
    }

    /// Its `address6`, unless that is `auto` or `dhcp`.
    pub fn fixed_address6(&self) -> Text {
        if self.autoconf().is_some() { Value::Null } else { self.address6.clone() }
    }

    /// Unless one says that it is primary, the first that does not say otherwise is.
    pub fn fill_primary(nics: &mut Value<Vec<Value<Self>>>) {
        let says: Vec<Flag> = nics.iter().flatten().map(|nic| nic.as_ref().and_then(|nic| nic.primary)).collect();
        let first_silent = says.iter().position(Flag::is_null);
        for (index, nic) in items(nics) {
            nic.primary.inherit(&match () {
                () if says.contains(&true.into()) => false.into(),
                () if says.iter().any(Flag::is_unknown) => Value::Unknown,
                () => (Some(index) == first_silent).into(),
            });
        }
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<(Nic, Interface, bool)> {
        let bridge = input.at("bridge").parse(&self.bridge);
        let vlan = input.at("vlan").optional(&self.vlan, vlan_id);
        let extra = extra_options(&mut input.at("extra"), &self.extra, Nic::MODELLED);
        let interface = self.interface(input)?;
        let (mtu, is_exempt) =
            (interface.mtu.or((self.mtu == 1.into()).then_some(1)), !self.firewall.or(true.into()).as_option()?);
        let nic = Nic { bridge: bridge?, vlan: vlan?, mac: interface.mac?, mtu, is_exempt, extra: extra? };
        Some((nic, interface, self.primary.as_option()?))
    }

    /// The guest's side.
    fn interface(&self, input: &mut Input<'_>) -> Option<Interface> {
        let guest_vlan = input.at("guest_vlan").optional(&self.guest_vlan, vlan_id);
        let mac = input.at("mac").optional(&self.mac, Input::parse);
        // The NIC tells the guest the bridge's MTU.
        let mtu = if self.mtu == 1.into() { Some(None) } else { input.at("mtu").maybe_number(&self.mtu, 576..=65520) };
        let ipv4 = fixed(input, ("address", &self.address), ("gateway", &self.gateway), true);
        let ipv6 = fixed(input, ("address6", &self.fixed_address6()), ("gateway6", &self.gateway6), false);
        let ipv4 = match (ipv4?, self.dhcp.as_option()?) {
            (Some(_), true) => {
                return input
                    .at("dhcp")
                    .fail("Conflicting addressing", "is true beside a fixed `address`; keep one of them");
            }
            (Some(fixed), false) => Addressing::Static(fixed),
            (None, true) => Addressing::Dhcp,
            (None, false) => Addressing::None,
        };
        Some(Interface { mac: mac?, vlan: guest_vlan?, mtu: mtu?, ipv4, ipv6: ipv6?, autoconf: self.autoconf() })
    }

    pub fn record(&mut self, known: &Nic, seen: &Nic) {
        self.bridge = text(&seen.bridge);
        self.mac.note(&known.mac, &seen.mac, text);
        (self.vlan, self.mtu) = (seen.vlan.map(i64::from).into(), seen.mtu.map(i64::from).into());
        self.firewall.note(&known.is_exempt, &seen.is_exempt, |is_exempt| (!is_exempt).into());
        note_extra(&mut self.extra, &known.extra, &seen.extra);
    }
}

pub type GuestNics = Value<Vec<Value<NicModel>>>;

/// The `network` and `nameservers` of a seed, and the fixed address of its primary NIC.
pub fn guest_network(
    input: &mut Input<'_>,
    nics: &GuestNics,
    nameservers: &Texts,
) -> Option<(Network, Option<IpAddr>)> {
    let mut nics = nics.clone();
    NicModel::fill_primary(&mut nics);
    items(&mut nics).for_each(|(_, nic)| nic.fill(None));
    let parsed = input.at("network").list(&nics, |input, nic| {
        let nic = input.known(nic)?;
        nic.interface(input).zip(nic.primary.as_option())
    });
    let nameservers = input.at("nameservers").each_with(nameservers, syntax::ip);
    let parsed = parsed?;
    let primary = parsed.iter().find(|(nic, is_primary)| *is_primary && nic.ipv4 != Addressing::Dhcp);
    let address = primary.and_then(|(nic, _)| nic.statics().next()).map(|fixed| fixed.address.addr());
    Some((Network { interfaces: parsed.into_iter().map(|(nic, _)| nic).collect(), nameservers: nameservers? }, address))
}

fn vlan_id(input: &mut Input<'_>, id: &Number) -> Option<u16> {
    input.number(id, 1..=4094)
}

type Named<'a> = (&'static str, &'a Text);

/// The fixed address of one family with its gateway; `Some(None)` if there is none.
fn fixed(input: &mut Input<'_>, address: Named<'_>, gateway: Named<'_>, is_ipv4: bool) -> Option<Option<Static>> {
    let family = |ip: IpAddr| match (ip.is_ipv4(), is_ipv4) {
        (true, false) => Err("write an IPv6 address; IPv4 goes in `address` and `gateway`"),
        (false, true) => Err("write an IPv4 address; IPv6 goes in `address6` and `gateway6`"),
        _ => Ok(()),
    };
    let is_written = input.at(address.0).is_written();
    let net = input.at(address.0).maybe_with(address.1, |text| {
        let fix = |fix| {
            if is_ipv4 { fix } else { "write `auto`, `dhcp`, or an address with its prefix, such as 2001:db8::11/64" }
        };
        let net = syntax::cidr(text).map_err(fix)?;
        family(net.addr()).and(if is_written { usable(net) } else { Ok(()) }).map(|()| net)
    });
    let via = input.at(gateway.0).maybe_with(gateway.1, |text| syntax::ip(text).and_then(|ip| family(ip).map(|()| ip)));
    let mut at_gateway = input.at(gateway.0);
    match (net?, via?) {
        (None, None) => Some(None),
        (None, Some(_)) => at_gateway
            .fail("Gateway without an address", format!("needs `{}` beside it; with DHCP, leave it out", address.0)),
        (Some(net), via) => {
            let fixed = Static { address: net, gateway: via };
            let detail = format!("is the same as `{}`; name the router", address.0);
            at_gateway.require(via != Some(net.addr()), "Gateway is the VM itself", detail)?;
            // With an address of its own, it cannot be anywhere else.
            let is_doubtful = (is_written || at_gateway.is_written()) && net.prefix_len() < net.max_prefix_len();
            if let Some(via) = fixed.distant_gateway().filter(|_| is_doubtful) {
                let detail = format!(
                    "is {via}, which is outside {}. It gets an on-link route; if it is a typo, correct it",
                    net.trunc()
                );
                at_gateway.warn("Gateway is outside the subnet", detail);
            }
            Some(Some(fixed))
        }
    }
}

fn usable(net: IpNet) -> Result<(), &'static str> {
    let is_edge = net.addr() == net.network() || (net.addr().is_ipv4() && net.addr() == net.broadcast());
    if (is_edge && net.prefix_len() + 2 <= net.max_prefix_len())
        || net.addr().is_multicast()
        || net.addr().is_unspecified()
    {
        Err("that is no address of a machine; write the VM's own address with its prefix, such as 192.0.2.11/24")
    } else {
        Ok(())
    }
}
