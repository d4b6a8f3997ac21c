//! Logins, versions, hosts and the cluster-wide listings.

use std::time::Instant;

use serde_json::{Map, Value, json};

use super::Handler::Read;
use super::{Route, sparse};
use crate::Pve;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result};
use crate::proxmox::params::Kind::{Bool, MaxLength, OneOf, Text};
use crate::proxmox::params::{VMID, optional, required};
use crate::proxmox::vm::Listed;
use crate::proxmox::{Host, Vm, cpu};
use crate::world::World;

pub const ROUTES: &[Route] = &[
    Route::new("POST /access/ticket", Read(log_in)).takes(&[&[
        required("username", MaxLength(64)),
        required("password", Text),
        optional("realm otp", Text),
        optional("new-format", Bool),
    ]]),
    Route::new("GET /access/permissions", Read(permissions)).takes(&[&[optional("path", Text)]]),
    Route::new("GET /version", Read(version)),
    Route::new(
        "GET /nodes",
        Read(|world, call| Ok(world.pve.hosts.iter().map(|host| host_entry(call, host)).collect())),
    ),
    Route::new("GET /nodes/{node}/version", Read(version)),
    Route::new("GET /nodes/{node}/capabilities/qemu/cpu", Read(|_, _| Ok(cpu::models()))),
    Route::new("GET /cluster/status", Read(status)).needs("/", "Sys.Audit"),
    Route::new("GET /cluster/nextid", Read(next_id)).takes(&[&[optional("vmid", VMID)]]),
    Route::new("GET /cluster/resources", Read(resources))
        .takes(&[&[optional("type", OneOf(&["vm", "storage", "node", "sdn"]))]]),
    Route::new("GET /cluster/mapping/pci", Read(pci_mappings)).takes(&[&[optional("check-node", Text)]]),
];

fn log_in(world: &World, call: &Call) -> Result<Value> {
    let user = match (call.text("username"), call.get("realm")) {
        (name, Some(realm)) if !name.contains('@') => format!("{name}@{realm}"),
        (name, _) => name.into(),
    };
    let (ticket, csrf) = world.pve.access.log_in(&user, call.text("password"))?;
    Ok(json!({ "username": user, "ticket": ticket, "CSRFPreventionToken": csrf, "cap": {}, "clustername": "lab" }))
}

fn permissions(_: &World, call: &Call) -> Result<Value> {
    let held: Map<_, _> = call.caller.privileges.iter().map(|privilege| (privilege.clone(), json!(1))).collect();
    let top_level = ["/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms"];
    let paths = call.get("path").map_or(top_level.to_vec(), |path| vec![path]);
    Ok(paths.into_iter().map(|path| (path, held.clone())).collect())
}

fn version(world: &World, _: &Call) -> Result<Value> {
    let (version, release) = match world.pve.release {
        Pve::V8 => ("8.4.21", "8.4"),
        Pve::V9 => ("9.2.11", "9.2"),
    };
    Ok(json!({ "version": version, "release": release, "repoid": "0123456789abcdef" }))
}

fn host_entry(call: &Call, host: &Host) -> Value {
    let is_measured = host.online && call.caller.may("Sys.Audit");
    sparse(json!({
        "id": format!("node/{}", host.name),
        "type": "node",
        "node": host.name,
        "status": if host.online { "online" } else { "offline" },
        "maxcpu": is_measured.then_some(Host::CPUS),
        "maxmem": is_measured.then_some(host.memory_gib << 30),
    }))
}

fn status(world: &World, call: &Call) -> Result<Value> {
    let hosts = &world.pve.hosts;
    let (is_cluster, quorate) = (hosts.len() > 1, u8::from(!world.pve.quorum.is_lost));
    let cluster =
        json!({ "type": "cluster", "id": "cluster", "name": "lab", "nodes": hosts.len(), "quorate": quorate });
    let members = hosts.iter().zip(usize::from(is_cluster)..).map(|(host, number)| {
        json!({
            "type": "node",
            "id": format!("node/{}", host.name),
            "name": host.name,
            "nodeid": number,
            "ip": host.address.ip(),
            "online": u8::from(host.online),
            "local": u8::from(host.name == call.via),
        })
    });
    Ok(is_cluster.then_some(cluster).into_iter().chain(members).collect())
}

/// Reserves nothing, and answers with a string although the schema says integer.
fn next_id(world: &World, call: &Call) -> Result<Value> {
    let is_free = |id: &u32| world.pve.holder(*id).is_none();
    match call.number("vmid") {
        Some(id) if !is_free(&id) => Err(ApiError::parameter("vmid", format!("VM {id} already exists"))),
        asked => Ok(asked.or_else(|| (100..).find(is_free)).unwrap_or_default().to_string().into()),
    }
}

fn resources(world: &World, call: &Call) -> Result<Value> {
    let wanted = |kind| call.get("type").is_none_or(|asked| asked == kind);
    let mut entries = Vec::new();
    if wanted("vm") && call.caller.may("VM.Audit") {
        entries.extend(
            world.pve.vms.values().map(|vm| vm_entry(world, call, vm)).chain(super::containers::entries(world)),
        );
    }
    if wanted("node") {
        entries.extend(world.pve.hosts.iter().map(|host| host_entry(call, host)));
    }
    if wanted("storage") && call.caller.may("Datastore.Audit") {
        for host in &world.pve.hosts {
            entries.extend(world.pve.storages.iter().filter(|storage| storage.is_on(&host.name)).map(|storage| {
                json!({
                    "id": format!("storage/{}/{}", host.name, storage.name),
                    "type": "storage",
                    "node": host.name,
                    "storage": storage.name,
                    "plugintype": storage.plugin(),
                    "content": storage.content.join(","),
                    "shared": u8::from(storage.shared),
                    "status": if host.online { "available" } else { "unknown" },
                })
            }));
        }
    }
    Ok(entries.into())
}

pub fn vm_entry(world: &World, call: &Call, vm: &Vm) -> Value {
    let listed = vm.listed.as_ref();
    sparse(json!({
        "id": format!("qemu/{}", vm.id),
        "type": "qemu",
        "vmid": vm.id,
        "node": vm.host,
        "tags": vm.get("tags"),
        "lock": vm.get("lock"),
        "hastate": world.pve.ha.services.get(&vm.id).map(|it| it.state.as_ref().map_or(it.wanted(), |state| state.name())),
        "pool": vm.pool.as_ref().filter(|_| call.caller.may("Pool.Audit")),
        "name": listed.map(|listed| &listed.name),
        "template": listed.map(|_| u8::from(vm.flag("template"))),
        "status": match listed.filter(|_| world.pve.is_online(&vm.host)) {
            Some(Listed { running: true, .. }) => "running",
            Some(_) => "stopped",
            None => "unknown",
        },
    }))
}

fn pci_mappings(world: &World, call: &Call) -> Result<Value> {
    let visible = world.options.pci_mappings.iter().filter(|_| call.caller.may("Mapping.Audit|Mapping.Use"));
    let entries = visible.map(|mapping| {
        let devices = mapping.hosts.iter().enumerate().map(|(at, host)| {
            let earlier = mapping.hosts[..at].iter().filter(|other| *other == host).count();
            format!("id=10de:2204,iommugroup={},node={host},path=0000:{:02x}:00.0", 14 + earlier, 1 + earlier)
        });
        let checks = call.get("check-node").map(|host| match mapping.hosts.iter().any(|known| known == host) {
            true => json!([]),
            false => json!([{ "severity": "warning", "message": format!("No mapping for node {host}.") }]),
        });
        sparse(json!({ "id": mapping.name, "type": "pci", "map": Vec::from_iter(devices), "checks": checks }))
    });
    Ok(entries.collect())
}

impl World {
    pub fn is_listing_due(&self, now: Instant) -> bool {
        now >= self.pve.listed_at + self.options.status_lag
    }

    /// pvestatd's round: the only moment at which `/cluster/resources` learns names and states.
    pub fn refresh_listing(&mut self, now: Instant) {
        self.pve.listed_at = now;
        for vm in self.pve.vms.values_mut() {
            vm.listed = Some(Listed { name: vm.name(), running: self.guests.contains_key(&vm.id) });
        }
    }
}
