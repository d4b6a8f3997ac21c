//! What Talos's decoder demands of each value of a `network-config`.

use serde_json::Value;

use crate::yaml::Loose;

const MODES: &str = "balance-rr active-backup balance-xor broadcast 802.3ad balance-tlb balance-alb";
const POLICIES: &str = "layer2 layer2+3 layer3+4 encap2+3 encap3+4";

/// Fails at the first value that does not fit. Keys that Talos does not know may hold anything.
pub fn check(document: &Value) -> Result<(), String> {
    fits("document", "", document)
}

/// `section` is the key that holds the map which `key` is in. An item of a list, or a named link, has the key `*`.
fn fits(key: &str, section: &str, value: &Value) -> Result<(), String> {
    let number = |most: u32| value.as_u64().is_some_and(|number| number <= most.into());
    let word = |words: &str| value.as_str().is_some_and(|it| it.is_empty() || words.split(' ').any(|word| word == it));
    let (list, map) = (value.is_array(), value.is_object());
    let is_right = match (section, key) {
        _ if value.is_null() => true,
        (_, "document" | "ethernets" | "bonds" | "vlans") => {
            let name = |name| if key == "document" { name } else { "*" };
            value.entries().try_for_each(|(each, value)| fits(name(each.as_str()), key, value))?;
            map
        }
        ("config" | "subnets" | "ethernets" | "bonds" | "vlans" | "routes" | "routing-policy", "*") => {
            value.entries().try_for_each(|(key, value)| fits(key, section, value))?;
            map
        }
        (_, "params" | "parameters" | "match" | "nameservers") => {
            value.entries().try_for_each(|(each, value)| fits(each, key, value))?;
            map
        }
        ("subnets", "routes") => true,
        ("config", "address")
        | ("nameservers", "search")
        | (_, "config" | "subnets" | "bond_interfaces" | "interfaces" | "addresses" | "routes" | "routing-policy") => {
            value.items().iter().try_for_each(|item| fits("*", key, item))?;
            list
        }
        (_, "dhcp4" | "dhcp6" | "on-link") => {
            let is_false = |text: String| matches!(text.to_lowercase().as_str(), "false" | "no" | "off" | "n");
            value.is_true() || value.text().is_some_and(is_false)
        }
        ("config", "vlan_id") | ("vlans", "id") => number(u16::MAX.into()),
        (_, "mtu" | "metric" | "table" | "bond-miimon" | "mii-monitor-interval" | "up-delay" | "down-delay") => {
            number(u32::MAX)
        }
        ("params", "bond-mode") | ("parameters", "mode") => word(MODES),
        ("params", "bond-lacp-rate") | ("parameters", "lacp-rate") => word("slow fast"),
        ("params", "bond-xmit-hash-policy") | ("parameters", "transmit-hash-policy") => word(POLICIES),
        ("config", "type" | "name" | "mac_address" | "vlan_link")
        | ("subnets", "type" | "address" | "netmask" | "gateway")
        | ("match", "name" | "macaddress")
        | (_, "*" | "gateway4" | "gateway6" | "to" | "via" | "from" | "link") => !list && !map,
        _ => true,
    };
    if is_right { Ok(()) } else { Err(format!("cannot decode {key} of {section}")) }
}
