//! Containers. They are listed and read, and nothing runs in them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Handler::Read;
use super::Route;
use crate::proxmox::call::Call;
use crate::proxmox::error::{Result, fail};
use crate::world::World;

pub struct Container {
    pub host: String,
    pub config: BTreeMap<String, String>,
}

pub const ROUTES: &[Route] = &[Route::new("GET /nodes/{node}/lxc/{vmid}/config", Read(config)).on_vm("VM.Audit")];

fn config(world: &World, call: &Call) -> Result<Value> {
    let (host, id) = (call.host(), call.vmid());
    let found = world.pve.containers.get(&id).filter(|container| container.host == host);
    let missing = || fail(format!("Configuration file 'nodes/{host}/lxc/{id}.conf' does not exist"));
    found.map(|container| json!(container.config)).ok_or_else(missing)
}

pub fn entries(world: &World) -> impl Iterator<Item = Value> {
    world.pve.containers.iter().map(|(id, Container { host, .. })| {
        let status = if world.pve.is_online(host) { "running" } else { "unknown" };
        json!({ "id": format!("lxc/{id}"), "type": "lxc", "vmid": id, "node": host, "status": status })
    })
}
