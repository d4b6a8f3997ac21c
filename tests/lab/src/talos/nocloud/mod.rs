//! The NoCloud platform: what Talos takes from a volume labelled `cidata`.

mod types;

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::network::{Layer, LinkSpec, Selector, Shape};
use super::{Version, iso};
use crate::factory::decompress;
use crate::proxmox::Vm;
use crate::yaml::{self, Loose};

/// The files of a `cidata` volume.
pub struct Seed(pub BTreeMap<String, Vec<u8>>);

/// What the platform gives a node besides its config. It is cached on disk for boots without a seed.
#[derive(Clone, Debug, Default)]
pub struct Platform {
    pub network: Layer,
    pub instance_id: String,
    /// The document that `network` was read from.
    pub network_config: String,
}

impl Seed {
    pub fn from_iso(image: &[u8]) -> Option<Self> {
        iso::read(image).filter(|iso| ["cidata", "CIDATA"].contains(&iso.label.as_str())).map(|iso| Self(iso.files))
    }

    /// What Proxmox has written to its own cloud-init drive.
    pub fn from_cloud_init(vm: &Vm) -> Self {
        Self(vm.cloud_init.clone())
    }

    fn text(&self, file: &str) -> Option<String> {
        let bytes = self.0.get(file)?;
        Some(String::from_utf8_lossy(decompress("gz", bytes).as_ref().unwrap_or(bytes)).into_owned())
    }

    /// `user-data`, if it is meant as a machine config. An empty file is, which is why it stalls the node.
    pub fn machine_config(&self, version: Version) -> Option<String> {
        self.text("user-data").filter(|text| match version.minor {
            9 => !text.starts_with("#cloud-config"),
            _ => text.lines().next().map(str::trim) != Some("#cloud-config"),
        })
    }

    /// Without `network-config` there is nothing, not even a hostname, and one bad value discards everything.
    pub fn platform(&self, version: Version) -> Result<Option<Platform>, String> {
        let Some(text) = self.text("network-config") else { return Ok(None) };
        let document = yaml::document(&text)?;
        let document = document.get("network").unwrap_or(&document);
        types::check(document)?;
        let links = match document["version"].as_u64().unwrap_or_default() {
            1 => version_1(document)?,
            2 => version_2(document, version)?,
            other => return Err(format!("network-config metadata version={other} is not supported")),
        };

        let lenient = |file| self.text(file).and_then(|text| yaml::document(&text).ok()).unwrap_or_default();
        let hostname = |data: &Value| data["hostname"].text().or_else(|| data["local-hostname"].text());
        let meta = lenient("meta-data");
        let hostname = hostname(&meta).or_else(|| hostname(&lenient("user-data")));
        let instance_id = meta["instance-id"].text().unwrap_or_default();
        Ok(Some(Platform { network: Layer { hostname, links, ..Layer::default() }, instance_id, network_config: text }))
    }
}

fn parse<T: std::str::FromStr>(what: &str, text: &str) -> Result<T, String> {
    text.parse().map_err(|_| format!("failed to parse {what} {text:?}"))
}

fn check_ip(what: &str, value: &Value) -> Result<(), String> {
    value.text().map_or(Ok(()), |text| parse::<IpAddr>(what, &text).map(drop))
}

fn check_nameservers(addresses: &Value) -> Result<(), String> {
    let mut given = addresses.items().iter().filter(|address| !address.is_null());
    given.try_for_each(|address| parse::<IpAddr>("nameserver", &address.text().unwrap_or_default()).map(drop))
}

fn version_1(document: &Value) -> Result<Vec<LinkSpec>, String> {
    let mut physical = BTreeMap::new();
    let mut links = Vec::new();
    for entry in document["config"].items() {
        let text = |key: &str| entry[key].text().unwrap_or_default();
        let translated = |name: String| physical.get(&name).cloned().unwrap_or(Selector::Name(name));
        let mut link = LinkSpec::new(match text("type").as_str() {
            "physical" => {
                let selector = Selector::Mac { mac: text("mac_address"), name: text("name") };
                physical.insert(text("name"), selector.clone());
                Shape::Existing(selector)
            }
            "vlan" => {
                Shape::Vlan { name: Some(text("name")), parent: translated(text("vlan_link")), id: text("vlan_id") }
            }
            "bond" => {
                let members = entry["bond_interfaces"].texts().into_iter().map(translated).collect();
                Shape::Aggregate { name: text("name"), members }
            }
            "nameserver" => {
                check_nameservers(&entry["address"])?;
                continue;
            }
            _ => continue,
        });
        link.mtu = entry["mtu"].as_u64();
        for subnet in entry["subnets"].items() {
            match subnet["type"].as_str().unwrap_or_default() {
                "static" | "static6" => {
                    check_ip("gateway", &subnet["gateway"])?;
                    link.addresses.push(subnet_address(subnet)?);
                }
                "dhcp" | "dhcp4" => link.dhcp = true,
                _ => {}
            }
        }
        links.push(link);
    }
    Ok(links)
}

fn subnet_address(subnet: &Value) -> Result<IpNet, String> {
    let address = subnet["address"].text().unwrap_or_default();
    if address.contains('/') {
        return parse("address", &address);
    }
    let netmask = parse("netmask", &subnet["netmask"].text().unwrap_or_default())?;
    IpNet::with_netmask(parse("address", &address)?, netmask).map_err(|error| error.to_string())
}

fn version_2(document: &Value, version: Version) -> Result<Vec<LinkSpec>, String> {
    let ethernet = |key: &String| {
        let mac = document["ethernets"][key]["match"]["macaddress"].text().unwrap_or_default();
        Selector::Mac { mac, name: key.clone() }
    };
    let mut links = Vec::new();
    for (key, settings) in document["ethernets"].entries() {
        links.push(addressed(Shape::Existing(ethernet(key)), settings, version)?);
    }
    for (key, settings) in document["bonds"].entries() {
        let members = settings["interfaces"].texts().iter().map(ethernet).collect();
        links.push(addressed(Shape::Aggregate { name: key.clone(), members }, settings, version)?);
    }
    for (key, settings) in document["vlans"].entries() {
        // `link` is the kernel's name, whatever an ethernet of that key was matched to.
        let parent = Selector::Name(settings["link"].text().unwrap_or_default());
        let id = settings["id"].text().unwrap_or_default();
        links.push(addressed(Shape::Vlan { name: Some(key.clone()), parent, id }, settings, version)?);
    }
    Ok(links)
}

fn addressed(shape: Shape, settings: &Value, version: Version) -> Result<LinkSpec, String> {
    check_ip("gateway4", &settings["gateway4"])?;
    check_ip("gateway6", &settings["gateway6"])?;
    check_nameservers(&settings["nameservers"]["addresses"])?;
    for route in settings["routes"].items().iter().filter(|route| !route.is_null()) {
        parse::<IpAddr>("route gateway", &route["via"].text().unwrap_or_default())?;
        if route["to"] != "default" || version < (Version { minor: 11, patch: 2 }) {
            parse::<IpNet>("route destination", &route["to"].text().unwrap_or_default())?;
        }
    }
    let given = settings["addresses"].items().iter().filter(|address| !address.is_null());
    let addresses =
        given.map(|address| parse("address", &address.text().unwrap_or_default())).collect::<Result<_, _>>()?;
    Ok(LinkSpec { addresses, dhcp: settings["dhcp4"].is_true(), mtu: settings["mtu"].as_u64(), ..LinkSpec::new(shape) })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_network_config_is_discarded_where_talos_discards_it() -> Result<(), Box<dyn std::error::Error>> {
        let whole: Vec<Value> = serde_json::from_str(include_str!("../../../data/network-configs.json"))?;
        let mut rows =
            include_str!("../../../data/network-configs.tsv").lines().map(|row| Vec::from_iter(row.split('\t')));
        let (spoilers, mut disputed) = (rows.next().ok_or("no header")?, Vec::new());
        for row in rows {
            for (spoiler, theirs) in spoilers.iter().zip(&row).skip(2) {
                let mut document = whole[row[0].parse::<usize>()? - 1].clone();
                *document.pointer_mut(row[1]).ok_or(row[1])? = spoiler.parse()?;
                let seed = Seed([("network-config".into(), document.to_string().into())].into());
                let links =
                    seed.platform(Version { minor: 13, patch: 9 }).ok().flatten().map(|read| read.network.links);
                let count = links.map(|links| BTreeSet::from_iter(links.iter().flat_map(|link| &link.addresses)).len());
                if count != theirs.parse().ok() {
                    disputed.push(format!("{} = {spoiler}: {theirs}, not {count:?}", row[1]));
                }
            }
        }
        assert_eq!(disputed, [""; 0]);
        Ok(())
    }
}
