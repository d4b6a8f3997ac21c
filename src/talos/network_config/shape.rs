//! The types that Talos decodes a `network-config` into. One value of another type discards the whole document.

use crate::talos::yaml::{Node, Value, old_bool};

type Fields = &'static [(&'static str, Shape)];

#[derive(Clone, Copy)]
enum Shape {
    Text,
    Flag,
    /// A whole number from 0 to this.
    UpTo(u32),
    List(&'static Shape),
    /// A map whose keys are names.
    Named(&'static Shape),
    /// A map with these keys. Others are not read.
    Object(&'static [Fields]),
}

use Shape::{Flag, List, Named, Object, Text, UpTo};

const NUMBER: Shape = UpTo(u32::MAX);
const VLAN_ID: Shape = UpTo(u16::MAX as u32);
const TEXTS: Shape = List(&Text);

/// The sections of both versions are decoded, whichever the document has.
const DOCUMENT: Fields = &[
    ("config", List(&Object(&[ENTRY]))),
    ("ethernets", Named(&Object(&[LINK]))),
    ("bonds", Named(&Object(&[LINK, &[("interfaces", TEXTS), ("parameters", Object(&[BOND_2, DELAYS]))]]))),
    ("vlans", Named(&Object(&[LINK, &[("id", VLAN_ID), ("link", Text)]]))),
];
const ENTRY: Fields = &[
    ("type", Text),
    ("name", Text),
    ("mac_address", Text),
    ("mtu", NUMBER),
    ("subnets", List(&Object(&[&[("type", Text), ("address", Text), ("netmask", Text), ("gateway", Text)]]))),
    ("address", TEXTS),
    ("bond_interfaces", TEXTS),
    ("vlan_id", VLAN_ID),
    ("vlan_link", Text),
    ("params", Object(&[BOND_1, DELAYS])),
];
const LINK: Fields = &[
    ("match", Object(&[&[("name", Text), ("macaddress", Text)]])),
    ("dhcp4", Flag),
    ("dhcp6", Flag),
    ("addresses", TEXTS),
    ("gateway4", Text),
    ("gateway6", Text),
    ("mtu", NUMBER),
    ("nameservers", Object(&[&[("search", TEXTS), ("addresses", TEXTS)]])),
    ("routes", List(&Object(&[ROUTE]))),
    ("routing-policy", List(&Object(&[&[("from", Text), ("table", NUMBER)]]))),
];
const ROUTE: Fields = &[("to", Text), ("via", Text), ("metric", NUMBER), ("table", NUMBER), ("on-link", Flag)];
const BOND_1: Fields =
    &[("bond-mode", Text), ("bond-lacp-rate", Text), ("bond-xmit-hash-policy", Text), ("bond-miimon", NUMBER)];
const BOND_2: Fields =
    &[("mode", Text), ("lacp-rate", Text), ("transmit-hash-policy", Text), ("mii-monitor-interval", NUMBER)];
const DELAYS: Fields = &[("up-delay", NUMBER), ("down-delay", NUMBER)];

/// A sentence for each value of a document that has the wrong type.
pub fn faults(root: &Node) -> Vec<String> {
    Object(&[DOCUMENT]).faults("", root)
}

impl Shape {
    fn faults(self, at: &str, node: &Node) -> Vec<String> {
        let inside = |key: &str| if at.is_empty() { key.to_owned() } else { format!("{at}.{key}") };
        let expected = match (self, &*node.resolved()) {
            (_, Value::Null) | (Flag, Value::Bool(_)) => return Vec::new(),
            (Flag, Value::Text(text)) if old_bool(text).is_some() => return Vec::new(),
            (Text, _) if node.spelling().is_some() => return Vec::new(),
            (UpTo(most), Value::Int(number)) if (0..=most.into()).contains(number) => return Vec::new(),
            (UpTo(most), Value::Float(number)) if (0.0..=most.into()).contains(number) => return Vec::new(),
            (List(shape), Value::List(items)) => {
                let items = items.iter().enumerate();
                return items.flat_map(|(index, item)| shape.faults(&format!("{at}[{index}]"), item)).collect();
            }
            (Named(shape), Value::Map(entries)) => {
                return entries.iter().flat_map(|entry| shape.faults(&inside(&entry.key), &entry.node)).collect();
            }
            (Object(groups), Value::Map(_)) => {
                let field = |(key, shape): &(&str, Self)| Some(shape.faults(&inside(key), node.get(key)?));
                return groups.iter().copied().flatten().filter_map(field).flatten().collect();
            }
            (Text, _) => "a string".to_owned(),
            (Flag, _) => "a boolean".to_owned(),
            (UpTo(most), _) => format!("an unquoted number from 0 to {most}"),
            (List(_), _) => "a list".to_owned(),
            (Named(_) | Object(_), _) => "a map".to_owned(),
        };
        vec![format!("`{at}` is not {expected}")]
    }
}
