//! The value formats that Proxmox's schema knows only by name.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::keys;
use super::params::Kind::{Bool, Int, Named, OneOf, Pattern, Text};
use super::params::{Field, Props, list, matches, optional, required};

const BOOT: &[Field] = &[optional("legacy", Pattern("[acdn]{1,4}")), optional("order", Named("boot-device-list"))];
const CICUSTOM: &[Field] = &[optional("meta network user vendor", Named("pve-volume-id"))];
const CPU: &[Field] = &[
    optional("cputype", Text),
    optional("flags", Pattern("[+-][a-z0-9_.-]+(;[+-][a-z0-9_.-]+)*")),
    optional("hidden", Bool),
    optional("hv-vendor-id", Pattern("[a-zA-Z0-9]{1,12}")),
    optional("phys-bits guest-phys-bits reported-model level", Text),
];
const HOSTPCI: &[Field] = &[
    optional("host", Pattern(r"(([a-f0-9]{4,}:)?[a-f0-9]{2}:[a-f0-9]{2}(\.[a-f0-9])?;?)+")),
    optional("mapping", Named("pve-configid")),
    optional("pcie rombar x-vga legacy-igd", Bool),
    optional("mdev romfile", Text),
    optional("driver", OneOf(&["vfio", "keep"])),
    optional("vendor-id device-id sub-vendor-id sub-device-id", Pattern("0x[0-9a-fA-F]{4}")),
];
const IPCONFIG: &[Field] = &[
    optional("ip", Named("pve-ipv4-config")),
    optional("gw", Named("ipv4")).requires("ip"),
    optional("ip6", Named("pve-ipv6-config")),
    optional("gw6", Named("ipv6")).requires("ip6"),
];
const RNG: &[Field] = &[
    required("source", OneOf(&["/dev/urandom", "/dev/random", "/dev/hwrng"])),
    optional("max_bytes period", Int(0, i64::MAX)),
];
const SMBIOS: &[Field] = &[
    optional("uuid", Pattern("[a-fA-F0-9]{8}(-[a-fA-F0-9]{4}){3}-[a-fA-F0-9]{12}")),
    optional("serial manufacturer product version sku family", Pattern("[A-Za-z0-9+/]+={0,2}")),
    optional("base64", Bool),
];
const STARTUP: &[Field] = &[optional("order", Int(0, i64::MAX)), optional("up down", Int(0, i64::MAX))];
const WATCHDOG: &[Field] = &[
    optional("model", OneOf(&["i6300esb", "ib700"])),
    optional("action", OneOf(&["reset", "shutdown", "poweroff", "pause", "debug", "none"])),
];

const DNS_NAME: &str = r"([a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?\.)*[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?";

/// Checks `value` against a named format. A format that the lab does not know takes anything.
pub fn check_named(format: &str, value: &str) -> Result<(), String> {
    if let Some(item) = format.strip_suffix("-list") {
        return list(value).try_for_each(|value| check_named(item, value));
    }
    let properties = |fields| Props::parse(&[fields], value).map(drop);
    let like = |pattern| matches(pattern, value);
    // `{}` in a complaint stands for the value.
    let (valid, why) = match format {
        "pve-qm-boot" => return properties(BOOT),
        "pve-qm-cicustom" => return properties(CICUSTOM),
        "pve-vm-cpu-conf" => return properties(CPU),
        "pve-qm-hostpci" => return properties(HOSTPCI),
        "pve-qm-ipconfig" => return properties(IPCONFIG),
        "pve-qm-rng" => return properties(RNG),
        "pve-qm-smbios1" if value.len() > 512 => (false, "value may only be 512 characters long"),
        "pve-qm-smbios1" => return properties(SMBIOS),
        "pve-qm-watchdog" => return properties(WATCHDOG),
        "pve-startup-order" => return properties(STARTUP),
        "boot-device" => (keys::is_boot_device(value), "invalid boot device '{}'"),
        "dns-name" => (like(DNS_NAME), "value does not look like a valid DNS name"),
        "address" => {
            (value.parse::<IpAddr>().is_ok() || like(DNS_NAME), "value does not look like a valid address: {}")
        }
        "ipv4" => (value.parse::<Ipv4Addr>().is_ok(), "value does not look like a valid IPv4 address"),
        "ipv6" => (value.parse::<Ipv6Addr>().is_ok(), "value does not look like a valid IPv6 address"),
        "CIDRv4" => (value.parse::<Ipv4Net>().is_ok(), "value does not look like a valid IPv4 CIDR network"),
        "CIDRv6" => (value.parse::<Ipv6Net>().is_ok(), "value does not look like a valid IPv6 CIDR network"),
        "pve-ipv4-config" => (
            ["dhcp", "manual"].contains(&value) || value.parse::<Ipv4Net>().is_ok(),
            "value does not look like a valid ipv4 network configuration",
        ),
        "pve-ipv6-config" => (
            ["dhcp", "manual", "auto"].contains(&value) || value.parse::<Ipv6Net>().is_ok(),
            "value does not look like a valid ipv6 network configuration",
        ),
        "mac-addr" => (
            like("[a-fA-F0-9][02468aceACE](:[a-fA-F0-9]{2}){5}"),
            "value does not look like a valid unicast MAC address",
        ),
        "disk-size" => (like(r"[0-9]+(\.[0-9]+)?[KMGT]?"), "value does not look like a valid disk size"),
        "urlencoded" => (like(r"[-%a-zA-Z0-9_.!~*'()]*"), "invalid urlencoded string: {}"),
        "pve-tag" => (like("[a-zA-Z0-9_][a-zA-Z0-9_+.-]*"), "invalid characters in tag"),
        "pve-configid" => (like("[a-zA-Z][a-zA-Z0-9_-]+"), "invalid configuration ID"),
        "pve-iface" => (like(r"[a-zA-Z][a-zA-Z0-9_]{1,20}([:.][0-9]+)?"), "invalid network interface name '{}'"),
        "pve-bridge-id" => (like("[-_.a-zA-Z0-9]+"), "invalid bridge ID"),
        "pve-poolid" => (like("[A-Za-z0-9._-]+(/[A-Za-z0-9._-]+){0,2}"), "pool name contains invalid characters"),
        "pve-vmid" => (like("[1-9][0-9]{2,8}"), "value does not look like a valid VM ID"),
        "pve-storage-id" => (like("[a-zA-Z][a-zA-Z0-9._-]*[a-zA-Z0-9]"), "storage ID contains illegal characters"),
        "pve-storage-content" => {
            (like("images|rootdir|vztmpl|iso|backup|snippets|import"), "invalid content type '{}'")
        }
        "pve-volume-id" => (like("[a-zA-Z][a-zA-Z0-9._-]*[a-zA-Z0-9]:.+"), "unable to parse volume ID"),
        "pve-volume-id-or-qm-path" if like("none|cdrom|/.+") => return Ok(()),
        "pve-volume-id-or-absolute-path" if value.starts_with('/') => return Ok(()),
        "pve-volume-id-or-qm-path" | "pve-volume-id-or-absolute-path" => return check_named("pve-volume-id", value),
        "pve-hotplug-features" => {
            (like("[01]|((network|disk|cpu|memory|usb|cloudinit)[,; ]?)+"), "invalid hotplug feature")
        }
        // Proxmox checks only the fields of a rule that have a value.
        _ if format.starts_with("pve-fw-") && value.is_empty() => return Ok(()),
        "pve-fw-addr-spec" => return address_family(value).map(drop),
        "pve-fw-sport-spec" | "pve-fw-dport-spec" => return value.split(',').try_for_each(check_port_range),
        "pve-fw-protocol-spec" => (
            value.parse::<u8>().is_ok()
                || like("tcp|udp|udplite|sctp|dccp|icmp|icmpv6|ipv6-icmp|igmp|gre|esp|ah|vrrp|ospf|ipip|ipencap"),
            "unknown protocol '{}'",
        ),
        _ => return Ok(()),
    };
    if valid { Ok(()) } else { Err(why.replace("{}", value)) }
}

/// Whether a rule's source or destination names an alias or a `+set`.
pub fn is_reference(text: &str) -> bool {
    matches(r"\+?((dc|guest|sdn)/)?[A-Za-z][A-Za-z0-9_-]+", text)
}

/// 4 or 6 for a list of addresses and networks or for a range, and nothing for a reference.
pub fn address_family(text: &str) -> Result<Option<u8>, String> {
    if is_reference(text) {
        return Ok(None);
    }
    let mut families = BTreeSet::new();
    for item in text.split([',', '-']) {
        // A network may have no host bits.
        let network = item.parse::<IpNet>().ok().filter(|network| *network == network.trunc());
        let address = network.map(|network| network.addr()).or(item.parse().ok());
        families.insert(if address.ok_or(format!("invalid IP address: {item}"))?.is_ipv4() { 4 } else { 6 });
    }
    match families.len() {
        2 => Err(format!("detected mixed ipv4/ipv6 addresses in address list '{text}'")),
        _ if text.contains(',') && text.contains('-') => Err("you can't use a range in a list".into()),
        _ => Ok(families.pop_first()),
    }
}

/// A range is `FROM:TO`; a hyphen belongs to service names only.
fn check_port_range(text: &str) -> Result<(), String> {
    let port = |text: &str| text.parse::<u16>().map_err(|_| format!("invalid port '{text}'"));
    match text.split_once(':') {
        Some((from, to)) if port(from)? > port(to)? => {
            Err(format!("backwards range '{text}' not allowed, did you mean '{to}:{from}'?"))
        }
        None if !matches("[a-z][a-z0-9-]*", text) => port(text).map(drop),
        _ => Ok(()),
    }
}
