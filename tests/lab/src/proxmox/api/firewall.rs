//! A VM's firewall. It is stored and checked as Proxmox does; no packet is filtered.

use std::collections::BTreeMap;
use std::net::IpAddr;

use ipnet::IpNet;
use serde::Serialize;
use serde_json::{Value, json};

use super::Handler::{Read, Write};
use super::{Route, sparse};
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::formats::{address_family, is_reference};
use crate::proxmox::params::Kind::{self, Bool, MaxLength, Named, OneOf, Pattern, Text};
use crate::proxmox::params::{COUNT, Field, optional, required};
use crate::world::World;

type Fields = BTreeMap<String, String>;

/// A VM's firewall, with values as the client sent them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Firewall {
    /// The options that are set.
    pub options: BTreeMap<String, String>,
    /// The rules, from position 0.
    pub rules: Vec<BTreeMap<String, String>>,
    /// The IP sets by name.
    pub ipsets: BTreeMap<String, IpSet>,
}

/// A named set of addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct IpSet {
    /// The set's comment.
    pub comment: Option<String>,
    /// The fields of each entry, by its address or network.
    pub entries: BTreeMap<String, BTreeMap<String, String>>,
}

const READ: &str = "VM.Audit";
const WRITE: &str = "VM.Config.Network";
const LOG_LEVEL: Kind = OneOf(&["emerg", "alert", "crit", "err", "warning", "notice", "info", "debug", "nolog"]);
const NAME: Kind = Pattern("[A-Za-z][A-Za-z0-9_-]{1,63}");
const ACTION: Kind = Pattern("[A-Za-z][A-Za-z0-9_-]{1,19}");
const DIRECTION: Kind = OneOf(&["in", "out", "forward", "group"]);
/// Proxmox has more of them.
const MACROS: &str = "BGP Ceph DNS HTTP HTTPS NTP Ping PostgreSQL SMTP SSH Web";
const DIGEST: &[Field] = &[optional("digest", MaxLength(64))];
const DELETE: &[Field] = &[optional("delete", Named("pve-configid-list"))];
const OPTIONS: &[Field] = &[
    optional("enable dhcp ipfilter macfilter ndp radv", Bool),
    optional("log_level_in log_level_out", LOG_LEVEL),
    optional("policy_in policy_out", OneOf(&["ACCEPT", "REJECT", "DROP"])),
];
const RULE: &[Field] = &[
    optional("source dest", Named("pve-fw-addr-spec")),
    optional("sport dport", Named("pve-fw-dport-spec")),
    optional("proto", Named("pve-fw-protocol-spec")),
    optional("comment icmp-type macro", Text),
    optional("iface", Pattern("net[0-9]+")),
    optional("enable", COUNT),
    optional("log", LOG_LEVEL),
];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/qemu/{vmid}/firewall/options", Read(options)).on_vm(READ),
    Route::new("PUT /nodes/{node}/qemu/{vmid}/firewall/options", Write(set_options))
        .on_vm(WRITE)
        .takes(&[OPTIONS, DELETE, DIGEST]),
    Route::new("GET /nodes/{node}/qemu/{vmid}/firewall/rules", Read(rules)).on_vm(READ),
    Route::new("POST /nodes/{node}/qemu/{vmid}/firewall/rules", Write(add_rule)).on_vm(WRITE).takes(&[
        RULE,
        DIGEST,
        &[required("type", DIRECTION), required("action", ACTION), optional("pos", COUNT)],
    ]),
    Route::new("GET /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}", Read(rule)).on_vm(READ),
    Route::new("PUT /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}", Write(update_rule)).on_vm(WRITE).takes(&[
        RULE,
        DIGEST,
        DELETE,
        &[optional("type", DIRECTION), optional("action", ACTION), optional("moveto", COUNT)],
    ]),
    Route::new("DELETE /nodes/{node}/qemu/{vmid}/firewall/rules/{pos}", Write(delete_rule))
        .on_vm(WRITE)
        .takes(&[DIGEST]),
    Route::new("GET /nodes/{node}/qemu/{vmid}/firewall/ipset", Read(sets)).on_vm(READ),
    Route::new("POST /nodes/{node}/qemu/{vmid}/firewall/ipset", Write(add_set))
        .on_vm(WRITE)
        .takes(&[DIGEST, &[required("name", NAME), optional("comment", Text)]]),
    Route::new("GET /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}", Read(entries)).on_vm(READ),
    Route::new("POST /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}", Write(add_entry)).on_vm(WRITE).takes(&[&[
        required("cidr", Text),
        optional("comment", Text),
        optional("nomatch", Bool),
    ]]),
    Route::new("DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}", Write(delete_set))
        .on_vm(WRITE)
        .takes(&[&[optional("force", Bool)]]),
    Route::new("DELETE /nodes/{node}/qemu/{vmid}/firewall/ipset/{name}/{cidr*}", Write(delete_entry))
        .on_vm(WRITE)
        .takes(&[DIGEST]),
];

fn stored(world: &World, call: &Call) -> Firewall {
    world.pve.firewalls.get(&call.vmid()).cloned().unwrap_or_default()
}

fn stored_mut<'a>(world: &'a mut World, call: &Call) -> Result<&'a mut Firewall> {
    world.pve.quorum.lock(&format!("firewall-vm-{}", call.vmid()))?;
    Ok(world.pve.firewalls.entry(call.vmid()).or_default())
}

fn digest(section: &impl std::fmt::Debug) -> String {
    crate::digest::sha1(format!("{section:?}"))
}

fn check_digest(call: &Call, section: &impl std::fmt::Debug) -> Result<()> {
    if call.get("digest").is_some_and(|expected| expected != digest(section)) {
        return Err(fail("detected modified configuration - file changed by other user? Try again."));
    }
    Ok(())
}

fn merged(mut fields: Fields, call: &Call) -> Fields {
    fields.extend(call.params.clone());
    fields.entry("comment".into()).and_modify(|comment| *comment = comment.trim().into());
    let deleted = call.list("delete");
    fields.retain(|name, value| {
        !value.is_empty() && !deleted.contains(name) && !["digest", "delete", "pos"].contains(&name.as_str())
    });
    fields
}

fn shown(fields: &Fields, digest: String) -> Value {
    let is_flag = |name: &str| name == "nomatch" || OPTIONS[0].is_called(name);
    let values = fields.iter().map(|(name, value)| match value.parse::<u64>() {
        Ok(number) if is_flag(name) => (name.as_str(), Value::from(number)),
        _ => (name.as_str(), value.as_str().into()),
    });
    values.chain([("digest", digest.into())]).collect()
}

fn options(world: &World, call: &Call) -> Result<Value> {
    let options = stored(world, call).options;
    Ok(shown(&options, digest(&options)))
}

fn set_options(world: &mut World, call: &Call) -> Result<Value> {
    let options = &mut stored_mut(world, call)?.options;
    check_digest(call, options)?;
    *options = merged(options.clone(), call);
    Ok(Value::Null)
}

fn rules(world: &World, call: &Call) -> Result<Value> {
    let rules = stored(world, call).rules;
    let rows = rules.iter().enumerate().map(|(position, rule)| {
        let mut row = shown(rule, digest(&rules));
        row["pos"] = position.into();
        row
    });
    Ok(rows.collect())
}

fn position(firewall: &Firewall, call: &Call) -> Result<usize> {
    check_digest(call, &firewall.rules)?;
    let position = call.number("pos").filter(|&position| position < firewall.rules.len());
    position.ok_or_else(|| fail(format!("no rule at position {}", call.text("pos"))))
}

fn rule(world: &World, call: &Call) -> Result<Value> {
    let firewall = stored(world, call);
    let mut row = shown(&firewall.rules[position(&firewall, call)?], digest(&firewall.rules));
    row["pos"] = call.text("pos").into();
    Ok(row)
}

fn verified(firewall: &Firewall, mut rule: Fields) -> Result<Fields> {
    if let Some(name) = rule.get_mut("macro") {
        let known = MACROS.split(' ').find(|known| known.eq_ignore_ascii_case(name));
        *name = known.ok_or_else(|| ApiError::parameter("macro", format!("unknown macro '{name}'")))?.into();
    }
    let field = |name: &str| rule.get(name).map_or("", String::as_str);
    if field("type") != "group" && !["ACCEPT", "REJECT", "DROP"].contains(&field("action")) {
        return Err(ApiError::parameter("action", format!("unknown action '{}'", field("action"))));
    }
    for port in ["dport", "sport"].into_iter().filter(|&port| rule.contains_key(port)) {
        match field("proto") {
            "" => {
                return Err(ApiError::parameter(
                    "proto",
                    format!("missing property - '{port}' requires this property"),
                ));
            }
            "tcp" | "udp" | "udplite" | "sctp" | "dccp" | "6" | "17" | "136" | "132" | "33" => {}
            "icmp" | "icmpv6" | "ipv6-icmp" if port == "dport" => {}
            other => return Err(ApiError::parameter(port, format!("protocol '{other}' does not support ports"))),
        }
    }
    let mut family = match field("proto") {
        "icmp" => Some(4),
        "icmpv6" | "ipv6-icmp" => Some(6),
        _ => None,
    };
    for end in ["source", "dest"].into_iter().filter(|&end| rule.contains_key(end)) {
        let own = address_family(field(end)).unwrap_or_default();
        let why = match field(end).strip_prefix('+').map(|set| set.trim_start_matches("guest/")) {
            Some(set) if firewall.ipsets.contains_key(&set.to_lowercase()) => continue,
            Some(set) => format!("no such ipset '{set}'"),
            None if is_reference(field(end)) => format!("no such alias '{}'", field(end)),
            None if std::mem::replace(&mut family, own).is_none_or(|other| Some(other) == own) => continue,
            None => "detected mixed ipv4/ipv6 addresses in rule".into(),
        };
        return Err(ApiError::parameter(end, why));
    }
    Ok(rule)
}

/// Always inserts at the top, whatever `pos` says, and leaves the rule off unless told otherwise.
fn add_rule(world: &mut World, call: &Call) -> Result<Value> {
    let firewall = stored_mut(world, call)?;
    let rule = verified(firewall, merged(Fields::from([("enable".into(), "0".into())]), call))?;
    firewall.rules.insert(0, rule);
    Ok(Value::Null)
}

fn update_rule(world: &mut World, call: &Call) -> Result<Value> {
    let firewall = stored_mut(world, call)?;
    let from = position(firewall, call)?;
    match call.number::<usize>("moveto").filter(|&to| to != from) {
        // The target is counted before the rule is taken out.
        Some(to) => {
            let rule = firewall.rules.remove(from);
            firewall.rules.insert((to - usize::from(to > from)).min(firewall.rules.len()), rule);
        }
        None => {
            let mut rule = merged(firewall.rules[from].clone(), call);
            rule.remove("moveto");
            firewall.rules[from] = verified(firewall, rule)?;
        }
    }
    Ok(Value::Null)
}

fn delete_rule(world: &mut World, call: &Call) -> Result<Value> {
    let firewall = stored_mut(world, call)?;
    firewall.rules.remove(position(firewall, call)?);
    Ok(Value::Null)
}

fn sets(world: &World, call: &Call) -> Result<Value> {
    let sets = stored(world, call).ipsets;
    let rows = sets.iter().map(|(name, set)| json!({ "name": name, "comment": set.comment, "digest": digest(&sets) }));
    Ok(rows.map(sparse).collect())
}

fn add_set(world: &mut World, call: &Call) -> Result<Value> {
    let (sets, name) = (&mut stored_mut(world, call)?.ipsets, call.text("name").to_lowercase());
    if sets.contains_key(&name) {
        return Err(ApiError::parameter("name", format!("IPSet '{name}' already exists")));
    }
    sets.insert(name, IpSet { comment: call.get("comment").map(String::from), ..IpSet::default() });
    Ok(Value::Null)
}

fn set_of<'a>(firewall: &'a mut Firewall, call: &Call) -> Result<&'a mut IpSet> {
    let name = call.text("name");
    firewall.ipsets.get_mut(&name.to_lowercase()).ok_or_else(|| fail(format!("no such IPSet '{name}'")))
}

fn delete_set(world: &mut World, call: &Call) -> Result<Value> {
    let firewall = stored_mut(world, call)?;
    if !set_of(firewall, call)?.entries.is_empty() && !call.flag("force") {
        return Err(fail(format!("IPSet '{}' is not empty", call.text("name"))));
    }
    firewall.ipsets.remove(&call.text("name").to_lowercase());
    Ok(Value::Null)
}

fn entries(world: &World, call: &Call) -> Result<Value> {
    let entries = set_of(&mut stored(world, call), call)?.entries.clone();
    Ok(entries.values().map(|entry| shown(entry, digest(&entries))).collect())
}

fn add_entry(world: &mut World, call: &Call) -> Result<Value> {
    let refuse = |why: String| Err(ApiError::parameter("cidr", why));
    let text = call.text("cidr");
    let cidr = match text.parse::<IpNet>().or(text.parse::<IpAddr>().map(IpNet::from)) {
        Ok(net) if net.prefix_len() == 0 => return refuse("a zero prefix is not allowed in ipset entries".into()),
        Ok(net) if net.prefix_len() == net.max_prefix_len() => net.addr().to_string(),
        Ok(net) => net.trunc().to_string(),
        Err(_) => return refuse(format!("no such alias '{text}'")),
    };
    let entries = &mut set_of(stored_mut(world, call)?, call)?.entries;
    if entries.contains_key(&cidr) {
        return refuse(format!("address '{cidr}' already exists"));
    }
    let mut entry = merged(Fields::new(), call);
    entry.insert("cidr".into(), cidr.clone());
    entries.insert(cidr, entry);
    Ok(Value::Null)
}

fn delete_entry(world: &mut World, call: &Call) -> Result<Value> {
    let entries = &mut set_of(stored_mut(world, call)?, call)?.entries;
    check_digest(call, entries)?;
    entries.remove(call.text("cidr"));
    Ok(Value::Null)
}
