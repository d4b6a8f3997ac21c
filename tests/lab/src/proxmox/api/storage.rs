//! Listing storages, and listing and deleting what is on them.

use serde_json::{Value, json};

use super::Handler::{Read, Slow, Write};
use super::{Route, sparse};
use crate::Storage;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::params::Kind::{Bool, Int, Named};
use crate::proxmox::params::{VMID, optional};
use crate::proxmox::task::{Task, linger};
use crate::world::World;

const READ: &str = "Datastore.Audit|Datastore.AllocateSpace";
const CAPACITY: u64 = 16 << 40;

pub const ROUTES: &[Route] = &[
    Route::new("GET /storage", Read(definitions)),
    Route::new("GET /nodes/{node}/storage", Slow(|call| Box::pin(probe(call)))).takes(&[&[
        optional("content", Named("pve-storage-content-list")),
        optional("storage", Named("pve-storage-id")),
        optional("enabled", Bool),
    ]]),
    Route::new("GET /nodes/{node}/storage/{storage}/content", Write(content))
        .needs("/storage/{storage}", READ)
        .takes(&[&[optional("content", Named("pve-storage-content")), optional("vmid", VMID)]]),
    Route::new("GET /nodes/{node}/storage/{storage}/content/{volume*}", Read(volume)).needs("/storage/{storage}", READ),
    Route::new("GET /storage/{storage}", Read(definition)).needs("/storage/{storage}", "Datastore.Allocate"),
    Route::new("DELETE /nodes/{node}/storage/{storage}/content/{volume*}", Slow(|call| Box::pin(delete(call))))
        .needs("/storage/{storage}", "Datastore.Allocate")
        .takes(&[&[optional("delay", Int(1, 30))]]),
];

async fn probe(call: Call) -> Result<Value> {
    tokio::time::sleep(call.sim.read(|world| world.pve.probe_time(call.host(), call.get("storage")))).await;
    call.sim.read(|world| storages(world, &call))
}

fn storages(world: &World, call: &Call) -> Result<Value> {
    let content = call.list("content");
    let visible = world.pve.storages.iter().filter(|storage| {
        call.caller.may(READ)
            && (storage.is_on(call.host()) || !call.flag("enabled"))
            && call.get("storage").is_none_or(|name| name == storage.name)
            && (content.is_empty() || content.iter().any(|kind| storage.takes(kind)))
    });
    let entries = visible.map(|storage| {
        let volumes = world.pve.volumes.values().filter(|v| v.storage() == storage.name && v.is_on(call.host()));
        let used = volumes.fold(0u64, |used, volume| used.saturating_add(volume.size));
        json!({
            "storage": storage.name,
            "type": storage.plugin(),
            "content": storage.content.join(","),
            "shared": u8::from(storage.shared),
            "active": u8::from(storage.is_on(call.host())),
            "enabled": u8::from(storage.is_on(call.host())),
            "total": CAPACITY,
            "used": used,
            "avail": CAPACITY.saturating_sub(used),
        })
    });
    Ok(entries.collect())
}

/// It probes nothing.
fn definitions(world: &World, call: &Call) -> Result<Value> {
    Ok(world.pve.storages.iter().filter(|_| call.caller.may(READ)).map(|storage| define(world, storage)).collect())
}

fn definition(world: &World, call: &Call) -> Result<Value> {
    Ok(define(world, world.pve.storage(call.text("storage"))?))
}

fn define(world: &World, storage: &Storage) -> Value {
    sparse(json!({
        "storage": storage.name,
        "type": storage.plugin(),
        "content": storage.content.join(","),
        "path": storage.file_based.then(|| world.storage_path(&storage.name)),
        "shared": storage.shared.then_some(1),
        "nodes": (!storage.hosts.is_empty()).then(|| storage.hosts.join(",")),
    }))
}

fn volume(world: &World, call: &Call) -> Result<Value> {
    let volid = volid(call)?;
    let missing = |_| fail(format!("volume_size_info on '{volid}' failed - no format"));
    let volume = world.pve.volume(call.host(), &volid).map_err(missing)?;
    let format = volume.image_format();
    Ok(json!({ "path": world.volume_path(volume)?, "format": format, "size": volume.virtual_size(), "used": 0 }))
}

fn content(world: &mut World, call: &Call) -> Result<Value> {
    world.scan_snippets();
    let storage = world.pve.storage_on(call.host(), call.text("storage"))?;
    let volumes = world.pve.volumes.values().filter(|volume| {
        volume.storage() == storage.name
            && volume.is_on(call.host())
            && storage.takes(&volume.content)
            && call.get("content").is_none_or(|content| content == volume.content)
            && call.number("vmid").is_none_or(|id| volume.owner == Some(id))
    });
    let entries = volumes.map(|volume| {
        sparse(json!({
            "volid": volume.volid,
            "content": volume.content,
            "format": volume.format(),
            "size": volume.size,
            "ctime": if storage.is_lvm() { json!(volume.created.to_string()) } else { json!(volume.created) },
            "vmid": volume.owner,
        }))
    });
    Ok(entries.collect())
}

fn volid(call: &Call) -> Result<String> {
    let name = call.text("storage");
    match call.text("volume").split_once(':') {
        Some((other, _)) if other != name => {
            Err(ApiError::parameter("volume", format!("storage ID mismatch ({other} != {name})\n")))
        }
        Some(_) => Ok(call.text("volume").to_owned()),
        None => Ok(format!("{name}:{}", call.text("volume"))),
    }
}

async fn delete(call: Call) -> Result<Value> {
    let (name, volid) = (call.text("storage"), volid(&call)?);
    let upid = call.sim.change(|world| {
        let file_based = world.pve.storage(name)?.file_based;
        Ok(Task::spawn(world, &call, "imgdel", name, |call, task| async move {
            task.work().await?;
            call.sim.change(|world| {
                if !file_based {
                    world.pve.volume(call.host(), &volid)?;
                }
                world.free_volume(call.host(), &volid);
                Ok(())
            })
        }))
    })?;
    linger(&call.sim, upid, call.number("delay")).await
}
