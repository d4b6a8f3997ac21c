//! Pools. Membership is not part of a VM's configuration.

use serde_json::{Value, json};

use super::Handler::{Read, Write};
use super::Route;
use super::cluster::vm_entry;
use crate::proxmox::call::Call;
use crate::proxmox::error::{Result, fail};
use crate::proxmox::params::Kind::{Bool, Named, OneOf, Text};
use crate::proxmox::params::{optional, required};
use crate::world::World;

const LOCK: &str = "file-user_cfg";

pub const ROUTES: &[Route] = &[
    Route::new("GET /pools", Read(read)).takes(&[&[
        optional("poolid", Named("pve-poolid")),
        optional("type", OneOf(&["qemu", "lxc", "storage"])).requires("poolid"),
    ]]),
    Route::new("POST /pools", Write(create))
        .needs("/pool/{poolid}", "Pool.Allocate")
        .takes(&[&[required("poolid", Named("pve-poolid")), optional("comment", Text)]]),
    Route::new("DELETE /pools", Write(delete))
        .needs("/pool/{poolid}", "Pool.Allocate")
        .takes(&[&[required("poolid", Named("pve-poolid"))]]),
    Route::new("PUT /pools", Write(update)).needs("/pool/{poolid}", "Pool.Allocate").takes(&[&[
        required("poolid", Named("pve-poolid")),
        optional("vms", Named("pve-vmid-list")),
        optional("delete allow-move", Bool),
    ]]),
];

fn read(world: &World, call: &Call) -> Result<Value> {
    let Some(pool) = call.get("poolid") else {
        let visible = world.options.pools.iter().filter(|_| call.caller.may("Pool.Audit"));
        return Ok(visible.map(|pool| json!({ "poolid": pool })).collect());
    };
    call.caller.need(&format!("/pool/{pool}"), "Pool.Audit")?;
    if !world.options.pools.iter().any(|known| known == pool) {
        return Err(fail(format!("pool '{pool}' does not exist")));
    }
    let wanted = call.get("type").is_none_or(|kind| kind == "qemu");
    let members = world.pve.vms.values().filter(|vm| wanted && vm.pool.as_deref() == Some(pool));
    Ok(json!([{ "poolid": pool, "members": Vec::from_iter(members.map(|vm| vm_entry(world, call, vm))) }]))
}

fn create(world: &mut World, call: &Call) -> Result<Value> {
    let (pool, pools) = (call.text("poolid"), &mut world.options.pools);
    let refuse = |why: String| fail(format!("create pool failed: {why}"));
    world.pve.quorum.lock(LOCK).map_err(|why| refuse(why.text))?;
    if pools.iter().any(|known| known == pool) {
        return Err(refuse(format!("pool '{pool}' already exists")));
    }
    if let Some((parent, _)) = pool.rsplit_once('/').filter(|(parent, _)| pools.iter().all(|known| known != parent)) {
        return Err(refuse(format!("parent '{parent}' of pool '{pool}' does not exist")));
    }
    pools.push(pool.into());
    Ok(Value::Null)
}

fn delete(world: &mut World, call: &Call) -> Result<Value> {
    let pool = call.text("poolid");
    let refuse = |why: String| fail(format!("delete pool failed: pool '{pool}' {why}"));
    world.pve.quorum.lock(LOCK).map_err(|why| fail(format!("delete pool failed: {why}")))?;
    if let Some(inner) = world.options.pools.iter().find(|known| known.starts_with(&format!("{pool}/"))) {
        return Err(refuse(format!("is not empty (contains pool '{inner}')")));
    }
    if let Some(vm) = world.pve.vms.values().find(|vm| vm.pool.as_deref() == Some(pool)) {
        return Err(refuse(format!("is not empty (contains VM {})", vm.id)));
    }
    let position = world.options.pools.iter().position(|known| known == pool);
    world.options.pools.remove(position.ok_or_else(|| refuse("does not exist".into()))?);
    Ok(Value::Null)
}

fn update(world: &mut World, call: &Call) -> Result<Value> {
    let refuse = |why: String| fail(format!("update pools failed: {why}"));
    let (pool, leaving) = (call.text("poolid"), call.flag("delete"));
    world.pve.quorum.lock(LOCK).map_err(|why| refuse(why.text))?;
    if !world.options.pools.iter().any(|known| known == pool) {
        return Err(refuse(format!("pool '{pool}' does not exist")));
    }
    let ids: Vec<u32> = call.list("vms").iter().filter_map(|id| id.parse().ok()).collect();
    for id in &ids {
        let allowed = call.caller.need(&format!("/vms/{id}"), "Permissions.Modify|VM.Allocate");
        allowed.map_err(|why| refuse(why.to_string()))?;
        // Nothing checks that the VM exists.
        match world.pve.vms.get(id).and_then(|vm| vm.pool.as_deref()) {
            current if leaving && current != Some(pool) => return Err(refuse(format!("VM {id} is not a pool member"))),
            _ if leaving => {}
            Some(current) if current == pool => return Err(refuse(format!("VM {id} is already a pool member"))),
            Some(other) if !call.flag("allow-move") => {
                return Err(refuse(format!("VM {id} belongs already to pool '{other}' and 'allow-move' is not set")));
            }
            _ => {}
        }
    }
    for vm in world.pve.vms.values_mut().filter(|vm| ids.contains(&vm.id)) {
        vm.pool = (!leaving).then(|| pool.into());
    }
    Ok(Value::Null)
}
