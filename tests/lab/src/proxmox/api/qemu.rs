//! Creating, configuring and destroying VMs.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Handler::{Read, Slow, Write};
use super::{Route, power, sparse};
use crate::proxmox::call::Call;
use crate::proxmox::drive::{parse_size, print_size};
use crate::proxmox::edit::Edit;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::params::Kind::{Bool, Int, MaxLength, Named, Pattern};
use crate::proxmox::params::{Field, VMID, optional, required};
use crate::proxmox::task::{Task, linger};
use crate::proxmox::vm::{Pending, explicit_order, print_order};
use crate::proxmox::{Drive, Vm, keys};
use crate::world::{Quirk, World, unix_time, uuid};
use crate::{Pve, Violation};

const ANY_CONFIG: &str = "VM.Config.Disk|VM.Config.CDROM|VM.Config.CPU|VM.Config.Memory|VM.Config.Network|\
    VM.Config.HWType|VM.Config.Options|VM.Config.Cloudinit";
const GUARDS: &[Field] = &[optional("digest", MaxLength(40)), optional("skiplock", Bool)];
const UPDATE: &[Field] =
    &[optional("delete revert", Named("pve-configid-list")), optional("force", Bool).requires("delete")];
const IMPORT: &[Field] = &[optional("import-working-storage", Named("pve-storage-id"))];
const CREATE: &[Field] = &[required("vmid", VMID), optional("pool", Named("pve-poolid")), optional("start", Bool)];
const RESIZE: &[Field] = &[
    required("disk", Pattern("(ide|sata|scsi|virtio|efidisk|tpmstate)[0-9]+")),
    required("size", Pattern(r"\+?[0-9]+(\.[0-9]+)?[KMGT]?")),
];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/qemu", Read(list)).takes(&[&[optional("full", Bool)]]),
    Route::new("POST /nodes/{node}/qemu", Write(create)).takes(&[CREATE, IMPORT]).and_vm_keys(),
    Route::new("DELETE /nodes/{node}/qemu/{vmid}", Write(destroy))
        .on_vm("VM.Allocate")
        .takes(&[&[optional("purge destroy-unreferenced-disks skiplock", Bool)]]),
    Route::new("GET /nodes/{node}/qemu/{vmid}/config", Read(config))
        .on_vm("VM.Audit")
        .takes(&[&[optional("current", Bool), optional("snapshot", Named("pve-configid"))]]),
    Route::new("PUT /nodes/{node}/qemu/{vmid}/config", Slow(|call| Box::pin(update_now(call))))
        .on_vm(ANY_CONFIG)
        .takes(&[GUARDS, UPDATE])
        .and_vm_keys(),
    Route::new("POST /nodes/{node}/qemu/{vmid}/config", Slow(|call| Box::pin(update_in_task(call))))
        .on_vm(ANY_CONFIG)
        .takes(&[GUARDS, UPDATE, IMPORT, &[optional("background_delay", Int(1, 30))]])
        .and_vm_keys(),
    Route::new("PUT /nodes/{node}/qemu/{vmid}/cloudinit", Write(rebuild_cloud_init)).on_vm("VM.Config.Cloudinit"),
    Route::new("GET /nodes/{node}/qemu/{vmid}/pending", Read(pending)).on_vm("VM.Audit"),
    Route::new("PUT /nodes/{node}/qemu/{vmid}/resize", Write(resize)).on_vm("VM.Config.Disk").takes(&[GUARDS, RESIZE]),
];

fn list(world: &World, call: &Call) -> Result<Value> {
    let visible = world.pve.vms.values().filter(|vm| vm.host == call.host() && call.caller.may("VM.Audit"));
    Ok(visible.map(|vm| power::summary(world, vm)).collect())
}

fn edit_of(call: &Call) -> Edit {
    let mut set = call.params.clone();
    set.retain(|key, _| keys::lookup(key, call.sim.options.pve).is_some());
    Edit { set, delete: call.list("delete"), revert: call.list("revert"), force: call.flag("force") }
}

/// The call's VM, unless a `lock` key or a stale digest forbids touching it.
pub fn unlocked<'a>(world: &'a World, call: &Call) -> Result<&'a Vm> {
    let vm = world.pve.vm(call.host(), call.vmid())?;
    vm.check_digest(call.get("digest"))?;
    if !call.flag("skiplock") {
        vm.check_unlocked()?;
    }
    Ok(vm)
}

fn create(world: &mut World, call: &Call) -> Result<Value> {
    let id = call.vmid();
    world.pve.quorum.check()?;
    if !call.caller.may("VM.Allocate") {
        return Err(ApiError::forbidden_unexplained());
    }
    if let Some(pool) = call.get("pool").filter(|&pool| !world.options.pools.iter().any(|known| known == pool)) {
        return Err(ApiError::forbidden(format_args!("pool '{pool}' does not exist")));
    }
    if call.flag("start") {
        call.caller.need(&format!("/vms/{id}"), "VM.PowerMgmt")?;
    }
    let edit = edit_of(call);
    let mut stub = Vm { id, host: call.host().into(), ..Vm::default() };
    edit.check(&world.pve, &call.caller, &stub)?;
    edit.authorize_devices(&call.caller, &stub)?;
    if let Some(host) = world.pve.holder(id) {
        return Err(fail(format!("unable to create VM {id} - VM {id} already exists on node '{host}'")));
    }
    stub.config.insert("lock".into(), "create".into());
    world.pve.vms.insert(id, stub);

    Ok(Task::spawn(world, call, "qmcreate", &id.to_string(), |call, task| async move {
        let worked = task.work().await;
        call.sim.change(|world| {
            let built = worked.and_then(|()| furnish(world, &call, edit));
            if built.is_err() {
                free_disks(world, call.host(), id, false);
                remove(world, id);
            }
            built.map_err(|error| fail(format!("unable to create VM {id} - {error}")))
        })?;
        if call.flag("start")
            && let Err(error) = call.sim.change(|world| world.start_vm(id, crate::world::Cause::Api))
        {
            task.log(error.to_string());
        }
        Ok(())
    }))
}

fn furnish(world: &mut World, call: &Call, mut edit: Edit) -> Result<()> {
    // Unlike an update, a create takes its boot order as given.
    let boot = edit.set.remove("boot");
    world.edit_vm(call.host(), call.vmid(), &edit)?;
    let vm = world.pve.vm_mut(call.host(), call.vmid())?;
    if call.sim.options.pve == Pve::V8 {
        vm.config.extend(edit.set.remove_entry("tags"));
    }
    let boot = boot.unwrap_or_else(|| print_order(&vm.boot_order()));
    let meta = format!("creation-qemu=10.0.2,ctime={}", unix_time());
    for (key, value) in [("boot", boot), ("meta", meta), ("smbios1", format!("uuid={}", uuid())), ("vmgenid", uuid())] {
        vm.config.entry(key.into()).or_insert(value);
    }
    vm.config.remove("lock");
    vm.pool = call.get("pool").map(String::from);
    world.ledger.vms_created += 1;
    Ok(())
}

fn destroy(world: &mut World, call: &Call) -> Result<Value> {
    let id = call.vmid();
    let check_stopped = move |world: &World| match world.guests.contains_key(&id) {
        true => Err(fail(format!("VM {id} is running - destroy failed"))),
        false => Ok(()),
    };
    if world.pve.vm(call.host(), id)?.flag("protection") {
        return Err(fail(format!("can't remove VM {id} - protection mode enabled")));
    }
    if world.pve.ha.services.contains_key(&id) && !call.flag("purge") {
        return Err(fail(format!("unable to remove VM {id} - used in HA resources and purge parameter not set.")));
    }
    check_stopped(world)?;
    Ok(Task::spawn(world, call, "qmdestroy", &id.to_string(), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| {
            let foreign = unlocked(world, &call)?.foreign;
            check_stopped(world)?;
            if foreign {
                world.ledger.violated(Violation::ForeignVmDeleted { id });
            }
            // The disks go first, so without a quorum the VM is left without them.
            free_disks(world, call.host(), id, call.flag("destroy-unreferenced-disks"));
            world.pve.quorum.write_config(call.host(), id)?;
            remove(world, id);
            world.pve.jobs.retain(|job| job.vm != id || !call.flag("purge"));
            world.ledger.vms_deleted += 1;
            Ok(())
        })
    }))
}

fn remove(world: &mut World, id: u32) {
    world.pve.vms.remove(&id);
    world.pve.firewalls.remove(&id);
    world.pve.ha.services.remove(&id);
}

/// Frees the disks that a VM owns.
fn free_disks(world: &mut World, host: &str, id: u32, unreferenced_too: bool) {
    let Some(vm) = world.pve.vms.get(&id) else { return };
    let owned = world.pve.volumes.values().filter(|volume| volume.owner == Some(id) && volume.is_on(host));
    let doomed: Vec<_> =
        owned.map(|volume| volume.volid.clone()).filter(|volid| unreferenced_too || vm.uses(volid)).collect();
    for volid in doomed {
        world.free_volume(host, &volid);
    }
}

fn shown(key: &str, value: &str) -> Value {
    match value.parse::<i64>() {
        _ if key == "cipassword" => "**********".into(),
        Ok(number) if keys::is_numeric(key) => number.into(),
        _ => value.into(),
    }
}

fn config(world: &World, call: &Call) -> Result<Value> {
    let vm = world.pve.vm(call.host(), call.vmid())?;
    let config = match call.get("snapshot") {
        Some(name) => vm.snapshots.get(name).ok_or_else(|| fail(format!("snapshot '{name}' does not exist")))?.clone(),
        None if call.flag("current") => vm.config.clone(),
        None => vm.intended(),
    };
    let values = config.iter().map(|(key, value)| (key.as_str(), shown(key, value)));
    Ok(values.chain([("digest", vm.digest().into())]).collect())
}

fn pending(world: &World, call: &Call) -> Result<Value> {
    let vm = world.pve.vm(call.host(), call.vmid())?;
    let mut rows = BTreeMap::from([("digest", json!({ "key": "digest", "value": vm.digest() }))]);
    for key in vm.config.keys().chain(vm.pending.keys()) {
        let mut row = json!({ "key": key, "value": vm.get(key).map(|value| shown(key, value)) });
        match vm.pending.get(key) {
            Some(Pending::Set(value)) => row["pending"] = shown(key, value),
            Some(Pending::Delete { force }) => row["delete"] = (1 + u8::from(*force)).into(),
            None => {}
        }
        rows.insert(key, sparse(row));
    }
    Ok(rows.into_values().collect())
}

fn rebuild_cloud_init(world: &mut World, call: &Call) -> Result<Value> {
    world.build_cloud_init(call.host(), call.vmid()).map(|()| Value::Null)
}

fn checked_edit(world: &World, call: &Call) -> Result<Edit> {
    let edit = edit_of(call);
    if edit.set.is_empty() && edit.delete.is_empty() && edit.revert.is_empty() {
        return Err(fail("no options specified"));
    }
    edit.check(&world.pve, &call.caller, world.pve.vm(call.host(), call.vmid())?)?;
    edit.check_balloon(unlocked(world, call)?)?;
    Ok(edit)
}

/// What happens under the VM's file lock, where the digest and the `lock` key are checked a second time.
fn update(world: &mut World, call: &Call, edit: &Edit) -> Result<()> {
    let vm = unlocked(world, call)?;
    edit.authorize_devices(&call.caller, vm)?;
    let is_running = world.guests.contains_key(&vm.id);
    if let Some((key, why)) = edit.unauthorized_wipe(&call.caller, vm) {
        let order = vm.get("boot").and_then(explicit_order).filter(|order| order.iter().any(|device| device == key));
        let boot = order.map(|order| print_order(&Vec::from_iter(order.into_iter().filter(|device| device != key))));
        let rest = Edit { set: boot.map(|boot| ("boot".into(), boot)).into_iter().collect(), ..Edit::default() };
        world.edit_vm(call.host(), call.vmid(), &rest)?;
        world.pve.vm_mut(call.host(), call.vmid())?.pending.insert(key.into(), Pending::Delete { force: true });
        let stage =
            if is_running { "hotplug problem -".into() } else { format!("unable to apply pending change {key} :") };
        return Err(ApiError::parameter(key, format!("{stage} {why}\n")));
    }
    world.edit_vm(call.host(), call.vmid(), edit)?;
    if edit.set.iter().any(|(key, value)| keys::is_drive(key) && Drive::read(value).is_cloud_init()) {
        world.build_cloud_init(call.host(), call.vmid())?;
    }
    Ok(())
}

async fn update_now(call: Call) -> Result<Value> {
    let edit = call.sim.read(|world| checked_edit(world, &call))?;
    let _lock = call.lock_vm().await?;
    call.sim.change(|world| update(world, &call, &edit))?;
    Ok(Value::Null)
}

async fn update_in_task(call: Call) -> Result<Value> {
    let upid = call.sim.change(|world| {
        let edit = checked_edit(world, &call)?;
        Ok(Task::spawn(world, &call, "qmconfig", call.text("vmid"), |call, task| async move {
            let _lock = call.lock_vm().await?;
            task.work().await?;
            call.sim.change(|world| update(world, &call, &edit))
        }))
    })?;
    linger(&call.sim, upid, call.number("background_delay")).await
}

fn resize(world: &mut World, call: &Call) -> Result<Value> {
    Ok(Task::spawn(world, call, "resize", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| grow(world, &call))
    }))
}

fn grow(world: &mut World, call: &Call) -> Result<()> {
    let key = call.text("disk");
    let drive = unlocked(world, call)?.get(key).map(Drive::read);
    let mut drive = drive.ok_or_else(|| fail(format!("disk '{key}' does not exist")))?;
    let storage = drive.storage().ok_or_else(|| fail(format!("unable to parse volume ID '{}'", drive.file)))?;
    if drive.is_cdrom() {
        return Err(fail("you can't resize a cdrom"));
    }
    call.caller.need(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
    let old = world.pve.volume(call.host(), &drive.file)?.size;
    let (base, amount) = call.text("size").strip_prefix('+').map_or((0, call.text("size")), |more| (old, more));
    let new = base.saturating_add(parse_size(amount).unwrap_or_default());
    if new < old {
        return Err(fail("shrinking disks is not supported"));
    }
    if new == old {
        return Ok(());
    }
    if drive.file.ends_with(".vmdk") {
        return Err(fail("can't resize this image format"));
    }
    for volume in world.pve.volumes.values_mut().filter(|v| v.volid == drive.file && v.is_on(call.host())) {
        volume.size = new;
    }
    if world.has_quirk(call.vmid(), Quirk::SlowResize) {
        return Err(fail(format!("command '/usr/bin/qemu-img resize {} {new}' failed: got timeout", drive.file)));
    }
    world.pve.quorum.write_config(call.host(), call.vmid())?;
    drive.options.set("size", print_size(new));
    world.pve.vm_mut(call.host(), call.vmid())?.config.insert(key.into(), drive.print());
    Ok(())
}
