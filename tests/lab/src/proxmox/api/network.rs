//! A host's network: one staging file that every user edits, and a reload that applies it.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Handler::{ReadEnvelope, Write};
use super::{Route, sparse};
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::params::Kind::{Bool, Int, Named, OneOf, Text};
use crate::proxmox::params::{Field, list, optional, required};
use crate::proxmox::task::Task;
use crate::proxmox::{Host, Props};
use crate::world::World;

/// A host's interfaces by name, each with its settings as the API names them.
pub type Interfaces = BTreeMap<String, BTreeMap<String, String>>;

const TYPES: &[&str] =
    &["bridge", "bond", "eth", "alias", "vlan", "OVSBridge", "vnet", "any_bridge", "any_local_bridge"];
const SETTINGS: &[Field] = &[
    required("type", OneOf(&["bridge", "bond", "eth", "alias", "vlan", "OVSBridge"])),
    optional("autostart bridge_vlan_aware", Bool),
    optional("bridge_ports bridge_vids comments comments6", Text),
    optional("cidr", Named("CIDRv4")),
    optional("cidr6", Named("CIDRv6")),
    optional("gateway", Named("ipv4")),
    optional("gateway6", Named("ipv6")),
    optional("mtu", Int(1280, 65520)),
];
const NAME: &[Field] = &[required("iface", Named("pve-iface"))];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/network", ReadEnvelope(index)).takes(&[&[optional("type", OneOf(TYPES))]]),
    Route::new("POST /nodes/{node}/network", Write(create))
        .needs("/nodes/{node}", "Sys.Modify")
        .takes(&[NAME, SETTINGS]),
    Route::new("PUT /nodes/{node}/network", Write(reload)).needs("/nodes/{node}", "Sys.Modify"),
    Route::new("DELETE /nodes/{node}/network", Write(revert)).needs("/nodes/{node}", "Sys.Modify"),
    Route::new("PUT /nodes/{node}/network/{iface}", Write(update))
        .needs("/nodes/{node}", "Sys.Modify")
        .takes(&[SETTINGS, &[optional("delete", Named("pve-configid-list"))]]),
    Route::new("DELETE /nodes/{node}/network/{iface}", Write(delete)).needs("/nodes/{node}", "Sys.Modify"),
];

/// Four NICs, and these bridges, of which the first carries the host's address.
pub fn installed(bridges: &[String], address: String, gateway: impl ToString) -> Interfaces {
    let fields =
        |pairs: &[(&str, &str)]| pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    let mut interfaces: Interfaces = (1..=4).map(|n| (format!("eno{n}"), fields(&[("type", "eth")]))).collect();
    for (index, name) in bridges.iter().enumerate() {
        let common = [("type", "bridge"), ("autostart", "1"), ("bridge_vlan_aware", "1")];
        let uplink = [("bridge_ports", "eno1"), ("cidr", &address), ("gateway", &gateway.to_string())];
        interfaces.insert(name.clone(), fields(&[&common[..], if index == 0 { &uplink } else { &[] }].concat()));
    }
    interfaces
}

/// Why a NIC's tap cannot join a bridge.
#[derive(Debug, thiserror::Error)]
pub enum TapRefusal {
    #[error("bridge '{0}' does not exist")]
    NoBridge(String),
    #[error("no physical interface on bridge '{0}'")]
    NoPort(String),
}

impl Host {
    /// The staging file, which the first edit copies from the one in effect.
    pub fn staging(&mut self) -> &mut Interfaces {
        self.staged.get_or_insert_with(|| self.interfaces.clone())
    }

    /// A bridge that is not VLAN-aware gets a tag from a VLAN on each of its ports.
    pub fn refuses_tap(&self, nic: &Props) -> Option<TapRefusal> {
        let bridge = nic.get("bridge")?;
        if !self.bridges.iter().any(|known| known == bridge) {
            return Some(TapRefusal::NoBridge(bridge.into()));
        }
        let fields = self.interfaces.get(bridge)?;
        let can_tag = fields.get("bridge_vlan_aware").is_some_and(|aware| aware == "1") || !ports(fields).is_empty();
        (nic.get("tag").is_some() && !can_tag).then(|| TapRefusal::NoPort(bridge.into()))
    }

    fn intended(&self) -> Interfaces {
        self.staged.as_ref().unwrap_or(&self.interfaces).clone()
    }
}

fn host<'a>(world: &'a mut World, call: &Call) -> Result<&'a mut Host> {
    world.pve.hosts.iter_mut().find(|host| host.name == call.host()).ok_or_else(|| fail("no such node"))
}

fn index(world: &World, call: &Call) -> Result<Value> {
    let host = world.pve.host(call.host()).ok_or_else(|| fail("no such node"))?;
    let (intended, wanted) =
        (host.intended(), call.get("type").map(|kind| if kind.starts_with("any_") { "bridge" } else { kind }));
    let visible = intended.iter().filter(|(_, fields)| {
        wanted.is_none_or(|kind| fields["type"] == kind)
            && (fields["type"] != "bridge" || call.caller.may("SDN.Audit|SDN.Use"))
    });
    let rows = visible.zip(1..).map(|((name, fields), priority)| {
        let mut row = describe(fields);
        row["iface"] = name.as_str().into();
        row["priority"] = priority.into();
        // A NIC is up while a bridge has it.
        let is_port = host.interfaces.values().any(|bridge| ports(bridge).contains(name));
        row["active"] =
            (is_port || (fields["type"] != "eth" && host.interfaces.contains_key(name))).then_some(1).into();
        sparse(row)
    });
    let only_in = |sign, one: &Interfaces, other: &Interfaces| -> String {
        let changed = one.iter().filter(|(name, fields)| other.get(*name) != Some(fields));
        changed.map(|(name, fields)| format!("{sign}iface {name} {fields:?}\n")).collect()
    };
    let diff = only_in('-', &host.interfaces, &intended) + &only_in('+', &intended, &host.interfaces);
    let changes =
        (!diff.is_empty()).then(|| format!("--- /etc/network/interfaces\n+++ /etc/network/interfaces.new\n{diff}"));
    Ok(sparse(json!({ "data": Vec::from_iter(rows), "changes": changes })))
}

/// An interface as Proxmox reads it back from the file, in which it has filled in defaults.
fn describe(fields: &BTreeMap<String, String>) -> Value {
    let method = |key| if fields.contains_key(key) { "static" } else { "manual" };
    let has_6 = fields.contains_key("cidr6");
    let families = [("inet", fields.contains_key("cidr") || !has_6), ("inet6", has_6)];
    let mut row = match fields["type"].as_str() {
        "bridge" => json!({ "bridge_fd": "0", "bridge_ports": "", "bridge_stp": "off" }),
        "eth" => json!({ "exists": 1 }),
        _ => json!({}),
    };
    (row["method"], row["method6"]) = (method("cidr").into(), method("cidr6").into());
    row["families"] = families.into_iter().filter_map(|(family, has)| has.then_some(family)).collect();
    row["bridge_vids"] = fields.get("bridge_vlan_aware").filter(|aware| *aware == "1").map(|_| "2-4094").into();
    for (key, value) in fields {
        row[key] = match key.as_str() {
            "autostart" | "bridge_vlan_aware" => (value == "1").then_some(1).into(),
            "comments" => format!("{value}\n").into(),
            _ => value.as_str().into(),
        };
        if let Some((suffix, (address, prefix))) = key.strip_prefix("cidr").zip(value.split_once('/')) {
            row[format!("address{suffix}")] = address.into();
            row[format!("netmask{suffix}")] = prefix.into();
        }
    }
    row
}

fn ports(fields: &BTreeMap<String, String>) -> Vec<String> {
    list(fields.get("bridge_ports").map_or("", String::as_str)).map(String::from).collect()
}

fn create(world: &mut World, call: &Call) -> Result<Value> {
    let host = host(world, call)?;
    if host.intended().contains_key(call.text("iface")) {
        return Err(ApiError::parameter("iface", "interface already exists"));
    }
    stage(host, call, BTreeMap::new())
}

fn update(world: &mut World, call: &Call) -> Result<Value> {
    let host = host(world, call)?;
    let mut fields = existing(host, call)?;
    // An address that is not sent again is switched off: IPv6 is dropped, and IPv4 is still listed.
    let deleted = call.list("delete");
    fields.retain(|key, _| !deleted.contains(key) && !["cidr6", "method", "method6"].contains(&key.as_str()));
    if call.get("cidr6").is_none() {
        fields.remove("gateway6");
    }
    if call.get("cidr").is_none() && fields.contains_key("cidr") {
        fields.insert("method".into(), "manual".into());
    }
    stage(host, call, fields)
}

fn existing(host: &Host, call: &Call) -> Result<BTreeMap<String, String>> {
    host.intended().remove(call.text("iface")).ok_or_else(|| ApiError::parameter("iface", "interface does not exist"))
}

fn stage(host: &mut Host, call: &Call, mut fields: BTreeMap<String, String>) -> Result<Value> {
    let name = call.text("iface");
    fields.extend(call.params.clone().into_iter().filter(|(key, _)| !["iface", "delete"].contains(&key.as_str())));
    let intended = host.intended();
    for (other, theirs) in intended.iter().filter(|(other, _)| *other != name) {
        if let Some(port) = ports(&fields).into_iter().find(|port| ports(theirs).contains(port)) {
            return Err(ApiError::parameter("bridge_ports", format!("{port} is already used on interface '{other}'.")));
        }
        if fields.contains_key("gateway") && theirs.contains_key("gateway") {
            return Err(ApiError::parameter(
                "gateway",
                format!("Default gateway already exists on interface '{other}'."),
            ));
        }
    }
    // A VLAN of any name passes for a port.
    if let Some(port) = ports(&fields).iter().find(|port| !intended.contains_key(*port) && !port.contains('.')) {
        return Err(fail(format!("bridge '{name}' - unable to find bridge port '{port}'")));
    }
    host.staging().insert(name.into(), fields);
    Ok(Value::Null)
}

/// Does not look for VMs on the bridge.
fn delete(world: &mut World, call: &Call) -> Result<Value> {
    let host = host(world, call)?;
    existing(host, call)?;
    host.staging().remove(call.text("iface"));
    Ok(Value::Null)
}

fn revert(world: &mut World, call: &Call) -> Result<Value> {
    host(world, call)?.staged = None;
    Ok(Value::Null)
}

/// The file is committed before the interfaces come up, so a failure rolls nothing back.
fn reload(world: &mut World, call: &Call) -> Result<Value> {
    let own = host(world, call)?;
    (own.interfaces, own.staged) = (own.intended(), None);
    Ok(Task::spawn(world, call, "srvreload", "networking", |call, task| async move {
        task.work().await?;
        call.sim.change(|world| {
            let host = host(world, &call)?;
            let bridges = host.interfaces.iter().filter(|(_, fields)| fields["type"] == "bridge");
            host.bridges = bridges.map(|(name, _)| name.clone()).collect();
            Ok(())
        })
    }))
}
