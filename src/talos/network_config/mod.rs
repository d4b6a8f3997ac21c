//! What Talos makes of a NoCloud `network-config`. It reads less than cloud-init does, and says so only on its console.

mod shape;

use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;

use super::yaml::{self, Node, Value};

/// The settings of a bond that are one of a few words: their keys in versions 1 and 2, and the words.
const BOND_WORDS: [([&str; 2], &[&str]); 3] = [
    (
        ["params.bond-mode", "parameters.mode"],
        &["balance-rr", "active-backup", "balance-xor", "broadcast", "802.3ad", "balance-tlb", "balance-alb"],
    ),
    (["params.bond-lacp-rate", "parameters.lacp-rate"], &["slow", "fast"]),
    (
        ["params.bond-xmit-hash-policy", "parameters.transmit-hash-policy"],
        &["layer2", "layer2+3", "layer3+4", "encap2+3", "encap3+4"],
    ),
];

/// A document as Talos reads it. No message quotes a value.
#[derive(Debug, Default, PartialEq)]
pub struct Reading {
    /// The fixed addresses, in the order of the document.
    pub addresses: Vec<IpAddr>,
    /// Faults for which Talos discards the whole document, and the hostname with it.
    pub fatal: Vec<String>,
    /// Settings that Talos passes over.
    pub ignored: Vec<String>,
}

impl Reading {
    /// Reads a document of version 1 or 2, bare or under a `network` key.
    pub fn of(text: &str) -> Self {
        let mut reading = Self::default();
        let documents = yaml::read(text, None).unwrap_or_default();
        let Some(root) = documents.first().map(|root| root.get("network").unwrap_or(root)) else {
            reading.fatal.push("it is not a YAML document".to_owned());
            return reading;
        };
        reading.fatal = shape::faults(root);
        match root.get("version").map(Node::resolved).as_deref() {
            _ if !reading.fatal.is_empty() => {}
            Some(Value::Int(1)) => {
                list(root, "config").for_each(|(index, entry)| reading.entry(&format!("config[{index}]"), entry));
            }
            Some(Value::Int(2)) => reading.version_2(root),
            _ => reading.fatal.push("`version` is not the number 1 or 2".to_owned()),
        }
        reading
    }

    fn entry(&mut self, at: &str, entry: &Node) {
        match word(entry, "type").as_str() {
            kind @ ("physical" | "vlan" | "bond") => {
                if kind == "bond" {
                    BOND_WORDS.iter().for_each(|([key, _], words)| self.one_of(at, entry, key, words));
                }
                list(entry, "subnets")
                    .for_each(|(index, subnet)| self.subnet(&format!("{at}.subnets[{index}]"), subnet));
            }
            "nameserver" => {
                self.each::<IpAddr>(at, entry, "address", "IP addresses");
                self.passes_over(at, entry, &["search"]);
            }
            _ => self.ignored.push(format!("`{at}`, for its type")),
        }
    }

    fn subnet(&mut self, at: &str, subnet: &Node) {
        match word(subnet, "type").as_str() {
            "static" | "static6" => {
                let address = word(subnet, "address");
                let masked = || word(subnet, "netmask").parse::<IpAddr>().and(address.parse()).ok();
                match address.parse::<IpNet>().ok().map(|net| net.addr()).or_else(masked) {
                    Some(address) => self.addresses.push(address),
                    None => self.fatal.push(format!("`{at}.address` is no address with a prefix or a `netmask`")),
                }
                self.optional_ip(at, subnet, "gateway");
            }
            "dhcp" | "dhcp4" | "ipv6_dhcpv6-stateful" | "manual" => {}
            _ => self.ignored.push(format!("`{at}`, for its type")),
        }
        self.passes_over(at, subnet, &["routes", "dns_nameservers", "dns_search"]);
    }

    fn version_2(&mut self, root: &Node) {
        for section in ["ethernets", "bonds", "vlans"] {
            for link in root.get(section).map(Node::entries).unwrap_or_default() {
                let at = format!("{section}.{}", link.key);
                if section == "bonds" {
                    BOND_WORDS.iter().for_each(|([_, key], words)| self.one_of(&at, &link.node, key, words));
                }
                self.link(&at, &link.node);
            }
        }
        self.ignored.extend(root.get("bridges").map(|_| "`bridges`".to_owned()));
    }

    fn link(&mut self, at: &str, link: &Node) {
        let addresses = self.each::<IpNet>(at, link, "addresses", "addresses with their prefix");
        self.addresses.extend(addresses.iter().map(IpNet::addr));
        self.optional_ip(at, link, "gateway4");
        self.optional_ip(at, link, "gateway6");
        self.each::<IpAddr>(at, link, "nameservers.addresses", "IP addresses");
        for (index, route) in list(link, "routes") {
            let (at, to) = (format!("{at}.routes[{index}]"), word(route, "to"));
            if word(route, "via").parse::<IpAddr>().is_err() {
                self.fatal.push(format!("`{at}.via` is missing or no IP address"));
            }
            if to == "default" {
                self.fatal
                    .push(format!("`{at}.to` is `default`, which it reads only from 1.11.2; write 0.0.0.0/0 or ::/0"));
            } else if to.parse::<IpNet>().is_err() {
                self.fatal.push(format!("`{at}.to` is no subnet"));
            }
            self.passes_over(&at, route, &["scope", "from"]);
        }
        let unread =
            ["match.name", "set-name", "nameservers.search", "routing-policy", "dhcp4-overrides", "macaddress"];
        self.passes_over(at, link, &unread);
    }

    fn each<T: FromStr>(&mut self, at: &str, node: &Node, key: &str, what: &str) -> Vec<T> {
        let parsed = list(node, key).map(|(_, item)| item.spelling()?.parse().ok()).collect::<Option<Vec<T>>>();
        parsed.unwrap_or_else(|| {
            self.fatal.push(format!("`{at}.{key}` is not a list of {what}"));
            Vec::new()
        })
    }

    fn one_of(&mut self, at: &str, node: &Node, key: &str, words: &[&str]) {
        let text = word(node, key);
        if !text.is_empty() && !words.contains(&text.as_str()) {
            self.fatal.push(format!("`{at}.{key}` is none of {}", words.join(", ")));
        }
    }

    fn optional_ip(&mut self, at: &str, node: &Node, key: &str) {
        let text = word(node, key);
        if !text.is_empty() && text.parse::<IpAddr>().is_err() {
            self.fatal.push(format!("`{at}.{key}` is no IP address"));
        }
    }

    fn passes_over(&mut self, at: &str, node: &Node, keys: &[&str]) {
        self.ignored.extend(keys.iter().filter(|key| node.find(key).is_some()).map(|key| format!("`{at}.{key}`")));
    }
}

fn word(node: &Node, key: &str) -> String {
    node.find(key).and_then(Node::spelling).unwrap_or_default().into_owned()
}

/// The items of a list with their indices. Talos drops those that are null.
fn list<'a>(node: &'a Node, key: &str) -> impl Iterator<Item = (usize, &'a Node)> + use<'a> {
    node.find(key).map(Node::items).unwrap_or_default().iter().enumerate().filter(|(_, item)| !item.is_null())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_fault_that_discards_the_document_is_named() {
        let cases = [
            ("[", "not a YAML document"),
            ("version: 3", "`version`"),
            ("{version: 1, config: [{type: nameserver, address: 192.0.2.1}]}", "`config[0].address` is not a list"),
            ("{version: 1, config: [{type: vlan, subnets: [{type: static, address: 192.0.2.5}]}]}", "`netmask`"),
            ("{version: 2, ethernets: {eth0: {addresses: [192.0.2.5]}}}", "`ethernets.eth0.addresses`"),
            ("network: {version: 2, vlans: {v: {routes: [{to: 192.0.2.0/24}]}}}", "`vlans.v.routes[0].via`"),
            ("{version: 2, bonds: {b: {routes: [{to: default, via: 192.0.2.1}]}}}", "1.11.2"),
        ];
        for (text, expected) in cases {
            let fatal = Reading::of(text).fatal;
            assert!(matches!(&fatal[..], [only] if only.contains(expected)), "{text}: {fatal:?}");
        }
    }

    #[test]
    fn addresses_are_found_and_unread_keys_listed() {
        let text = "{version: 2, ethernets: {a: {addresses: [192.0.2.5/24], set-name: lan, gateway4: 192.0.2.1}}}";
        let (addresses, ignored) = (vec!["192.0.2.5".parse().unwrap()], vec!["`ethernets.a.set-name`".to_owned()]);
        assert_eq!(Reading::of(text), Reading { addresses, fatal: vec![], ignored });
    }
}
