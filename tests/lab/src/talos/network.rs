//! A node's links and addresses, from what its platform and its machine config ask for.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::{Value, json};

use super::cel;
use crate::yaml::Loose;

/// One layer of network settings.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    pub hostname: Option<String>,
    pub links: Vec<LinkSpec>,
    /// Other names for physical links, each with the CEL that selects it.
    pub aliases: Vec<(String, String)>,
    /// Links that nothing configures then get no DHCP either.
    pub stops_default_dhcp: bool,
}

#[derive(Clone, Debug)]
pub struct LinkSpec {
    pub shape: Shape,
    pub addresses: Vec<IpNet>,
    pub dhcp: bool,
    pub mtu: Option<u64>,
    pub vip: Option<IpAddr>,
    /// A VIP document names a link without configuring it.
    pub configures: bool,
}

impl LinkSpec {
    pub fn new(shape: Shape) -> Self {
        Self { shape, addresses: Vec::new(), dhcp: false, mtu: None, vip: None, configures: true }
    }
}

#[derive(Clone, Debug)]
pub enum Shape {
    /// A bond or a bridge.
    Aggregate {
        name: String,
        members: Vec<Selector>,
    },
    /// Without a name of its own it is called `PARENT.ID`.
    Vlan {
        name: Option<String>,
        parent: Selector,
        id: String,
    },
    Existing(Selector),
}

#[derive(Clone, Debug)]
pub enum Selector {
    Name(String),
    /// A physical link by its address, or else by name.
    Mac {
        mac: String,
        name: String,
    },
    /// A legacy `deviceSelector`.
    Device(Value),
}

#[derive(Clone, Debug, Default)]
pub struct Link {
    pub name: String,
    /// In lower case.
    pub mac: String,
    pub addresses: Vec<IpNet>,
    pub vips: Vec<IpAddr>,
    /// Absent until something sets it.
    pub mtu: Option<u64>,
    /// Empty for a virtual link.
    driver: String,
    vlan: String,
    alias: Option<String>,
    configured: bool,
    dhcp: bool,
}

impl Link {
    pub fn physical(name: String, mac: &str, model: &str) -> Self {
        let driver = if model == "virtio" { "virtio_net" } else { model }.into();
        Self { name, mac: mac.to_lowercase(), driver, ..Self::default() }
    }

    fn is_physical(&self) -> bool {
        !self.driver.is_empty()
    }

    fn matches_device(&self, selector: &Value) -> bool {
        selector.entries().all(|(key, wanted)| {
            let like = |actual: &str| cel::glob(&wanted.text().unwrap_or_default().to_lowercase(), actual);
            match key.as_str() {
                // A VLAN inherits its parent's address but has no permanent one.
                "hardwareAddr" => like(&self.mac),
                "permanentAddr" => self.is_physical() && like(&self.mac),
                "driver" => like(&self.driver),
                "physical" => wanted.is_true() == self.is_physical(),
                "busPath" => self.is_physical() && like("0000:00:12.0"),
                _ => false,
            }
        })
    }

    pub fn cel_variables(&self) -> Value {
        let (mac, driver) = (&self.mac, &self.driver);
        json!({ "link": { "permanent_addr": mac, "hardware_addr": mac, "driver": driver, "kind": "", "type": 1 } })
    }
}

fn select(links: &[Link], selector: &Selector) -> Vec<usize> {
    let all = |wanted: &dyn Fn(&Link) -> bool| Vec::from_iter((0..links.len()).filter(|&n| wanted(&links[n])));
    match selector {
        Selector::Name(name) => all(&|link| link.name == *name || link.alias.as_ref() == Some(name)),
        Selector::Device(selector) => all(&|link| link.matches_device(selector)),
        Selector::Mac { mac, name } => match all(&|link| link.is_physical() && link.mac.eq_ignore_ascii_case(mac)) {
            none if none.is_empty() => select(links, &Selector::Name(name.clone())),
            found => found,
        },
    }
}

/// Applies `layers` to the physical `links`. Settings for a link that does not exist do nothing, silently.
pub fn resolve(mut links: Vec<Link>, layers: &[&Layer], mut lease: impl FnMut(&str) -> Option<IpNet>) -> Vec<Link> {
    for (alias, condition) in layers.iter().flat_map(|layer| &layer.aliases) {
        let mut selected = links.iter_mut().filter(|link| cel::holds(condition, &link.cel_variables()) == Some(true));
        if let (Some(link), None) = (selected.next(), selected.next()) {
            link.alias = Some(alias.clone());
        }
    }

    let specs = || layers.iter().flat_map(|layer| &layer.links);
    for spec in specs() {
        let Shape::Aggregate { name, members } = &spec.shape else { continue };
        let members: Vec<_> = members.iter().flat_map(|member| select(&links, member)).collect();
        members.iter().for_each(|&member| links[member].configured = true);
        if let Some(mac) = members.first().map(|&first| links[first].mac.clone()) {
            configure(virtual_link(&mut links, name, mac), spec);
        }
    }
    for spec in specs() {
        let Shape::Vlan { name, parent, id } = &spec.shape else { continue };
        let Some(parent) = select(&links, parent).first().map(|&parent| links[parent].clone()) else { continue };
        let name = name.clone().unwrap_or_else(|| format!("{}.{id}", parent.name));
        let link = virtual_link(&mut links, &name, parent.mac);
        link.vlan.clone_from(id);
        configure(link, spec);
    }
    for spec in specs() {
        let Shape::Existing(selector) = &spec.shape else { continue };
        select(&links, selector).into_iter().for_each(|link| configure(&mut links[link], spec));
    }

    let default_dhcp = layers.iter().all(|layer| !layer.stops_default_dhcp);
    for link in &mut links {
        if link.dhcp || (default_dhcp && link.is_physical() && !link.configured) {
            link.addresses.extend(lease(&format!("{}/{}", link.mac, link.vlan)));
        }
    }
    links
}

fn virtual_link<'a>(links: &'a mut Vec<Link>, name: &str, mac: String) -> &'a mut Link {
    let index = links.iter().position(|link| link.name == name).unwrap_or_else(|| {
        links.push(Link { name: name.into(), mac, ..Link::default() });
        links.len() - 1
    });
    &mut links[index]
}

fn configure(link: &mut Link, spec: &LinkSpec) {
    link.addresses.extend(&spec.addresses);
    link.addresses.sort();
    link.addresses.dedup();
    link.dhcp |= spec.dhcp;
    link.configured |= spec.configures;
    link.vips.extend(spec.vip.filter(|vip| !link.vips.contains(vip)));
    link.mtu = spec.mtu.or(link.mtu);
}

impl Layer {
    /// The settings of a machine config, from `machine.network` and from the documents that replace it.
    pub fn of_config(legacy: &Value, documents: &[Value]) -> Result<Self, String> {
        let mut layer = Self { hostname: legacy["hostname"].text(), ..Self::default() };
        for interface in legacy["interfaces"].items() {
            layer.add_legacy_interface(interface)?;
        }
        for document in documents {
            layer.add_document(document)?;
        }
        Ok(layer)
    }

    fn add_legacy_interface(&mut self, interface: &Value) -> Result<(), String> {
        let (name, device) = (interface["interface"].text(), &interface["deviceSelector"]);
        let selector = match (name.clone(), device.entries().count()) {
            (Some(name), 0) => Selector::Name(name),
            (None, 1..) => Selector::Device(device.clone()),
            _ => return Err("[networking.os.device]: exactly one of interface and deviceSelector is required".into()),
        };
        let spec = |shape, settings: &Value| {
            let addresses = settings["addresses"].texts().into_iter().chain(settings["cidr"].text());
            Ok::<_, String>(LinkSpec {
                addresses: addresses.map(|text| address(&text)).collect::<Result<_, _>>()?,
                dhcp: settings["dhcp"].is_true(),
                mtu: settings["mtu"].as_u64(),
                vip: settings["vip"]["ip"].text().map(|text| vip(&text)).transpose()?,
                ..LinkSpec::new(shape)
            })
        };
        let shape = match (name, interface.get("bond").or(interface.get("bridge"))) {
            (Some(name), Some(group)) => {
                let named = group["interfaces"].texts().into_iter().map(Selector::Name);
                let selected = group["deviceSelectors"].items().iter().cloned().map(Selector::Device);
                Shape::Aggregate { name, members: named.chain(selected).collect() }
            }
            _ => Shape::Existing(selector.clone()),
        };
        self.links.push(spec(shape, interface)?);
        for vlan in interface["vlans"].items() {
            let id = vlan["vlanId"].text().unwrap_or_default();
            self.links.push(spec(Shape::Vlan { name: None, parent: selector.clone(), id }, vlan)?);
        }
        Ok(())
    }

    fn add_document(&mut self, document: &Value) -> Result<(), String> {
        let text = |key: &str| document[key].text().unwrap_or_default();
        let (kind, name) = (text("kind"), text("name"));
        let shape = match kind.as_str() {
            "HostnameConfig" => {
                self.hostname = document["hostname"].text().or(self.hostname.take());
                return Ok(());
            }
            "LinkAliasConfig" => {
                let condition = document["selector"]["match"].text().unwrap_or_default();
                let valid = cel::holds(&condition, &Link::default().cel_variables());
                valid.ok_or_else(|| format!("LinkAliasConfig/{name}: link selector is invalid"))?;
                self.aliases.push((name, condition));
                return Ok(());
            }
            "Layer2VIPConfig" => {
                let link = LinkSpec::new(Shape::Existing(Selector::Name(text("link"))));
                self.links.push(LinkSpec { vip: Some(vip(&name)?), configures: false, ..link });
                return Ok(());
            }
            "LinkConfig" | "DHCPv4Config" | "DHCPv6Config" => Shape::Existing(Selector::Name(name)),
            "VLANConfig" => {
                Shape::Vlan { name: Some(name), parent: Selector::Name(text("parent")), id: text("vlanID") }
            }
            "BondConfig" | "BridgeConfig" => {
                Shape::Aggregate { name, members: document["links"].texts().into_iter().map(Selector::Name).collect() }
            }
            _ => return Ok(()),
        };
        let addresses =
            document["addresses"].items().iter().map(|item| address(&item["address"].text().unwrap_or_default()));
        let addresses = addresses.collect::<Result<_, _>>()?;
        let (dhcp, mtu) = (kind == "DHCPv4Config", document["mtu"].as_u64());
        self.links.push(LinkSpec { addresses, dhcp, mtu, ..LinkSpec::new(shape) });
        self.stops_default_dhcp = true;
        Ok(())
    }
}

fn address(text: &str) -> Result<IpNet, String> {
    text.parse().or(text.parse::<IpAddr>().map(IpNet::from)).map_err(|_| format!("invalid network address {text:?}"))
}

fn vip(text: &str) -> Result<IpAddr, String> {
    text.parse().map_err(|_| format!("failed to parse {text:?} as IP address"))
}
