//! Templates and clones. A linked clone is modelled as a full one.

use serde_json::Value;

use super::Handler::Write;
use super::Route;
use super::qemu::unlocked;
use crate::proxmox::authority::authorize_nic;
use crate::proxmox::call::Call;
use crate::proxmox::edit::Edit;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::params::Kind::{Bool, MaxLength, Named};
use crate::proxmox::params::{VMID, optional, required};
use crate::proxmox::task::Task;
use crate::proxmox::vm::Nic;
use crate::proxmox::{Drive, Vm, keys};
use crate::world::{World, uuid};

pub const ROUTES: &[Route] = &[
    Route::new("POST /nodes/{node}/qemu/{vmid}/template", Write(template)).on_vm("VM.Allocate"),
    Route::new("POST /nodes/{node}/qemu/{vmid}/clone", Write(clone)).on_vm("VM.Clone").takes(&[&[
        required("newid", VMID),
        optional("name", Named("dns-name")),
        optional("description", MaxLength(8192)),
        optional("full", Bool),
        optional("pool", Named("pve-poolid")),
        optional("storage", Named("pve-storage-id")),
    ]]),
];

fn template(world: &mut World, call: &Call) -> Result<Value> {
    let id = call.vmid();
    if unlocked(world, call)?.flag("template") {
        return Err(fail("you can't convert a template to a template"));
    }
    if world.guests.contains_key(&id) {
        return Err(fail("you can't convert a VM to template if VM is running"));
    }
    Ok(Task::spawn(world, call, "qmtemplate", call.text("vmid"), move |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| {
            let rename =
                |text: &mut String| *text = text.replace(&format!("vm-{id}-disk-"), &format!("base-{id}-disk-"));
            let vm = world.pve.vm_mut(call.host(), id)?;
            vm.config.iter_mut().filter(|(key, _)| keys::is_drive(key)).for_each(|(_, value)| rename(value));
            vm.config.insert("template".into(), "1".into());
            world
                .pve
                .volumes
                .values_mut()
                .filter(|disk| disk.owner == Some(id))
                .for_each(|disk| rename(&mut disk.volid));
            Ok(())
        })
    }))
}

fn clone(world: &mut World, call: &Call) -> Result<Value> {
    let id = call.number("newid").unwrap_or_default();
    if !call.caller.may("VM.Allocate") {
        return Err(ApiError::forbidden_unexplained());
    }
    if let Some(pool) = call.get("pool").filter(|&pool| !world.options.pools.iter().any(|known| known == pool)) {
        return Err(ApiError::forbidden(format_args!("pool '{pool}' does not exist")));
    }
    world.pve.quorum.check()?;
    world.pve.check_present(call.host(), call.vmid())?;
    let source = unlocked(world, call)?;
    source.nics().iter().try_for_each(|nic| authorize_nic(&call.caller, nic))?;
    let is_linked = source.flag("template") && !call.flag("full");
    if let Some(storage) = call.get("storage") {
        if is_linked {
            return Err(fail("parameter 'storage' not allowed for linked clones"));
        }
        world.pve.check_takes_disks(storage)?;
        call.caller.need(&format!("/storage/{storage}"), "Datastore.AllocateSpace")?;
    }
    let check_free = move |world: &World| match world.pve.holder(id).is_some() {
        true => Err(fail(format!("unable to create VM {id}: config file already exists"))),
        false => Ok(()),
    };
    check_free(world)?;
    // The id is claimed only inside the task.
    Ok(Task::spawn(world, call, "qmclone", call.text("vmid"), move |call, task| async move {
        tokio::time::sleep(call.sim.options.task).await;
        let stub =
            Vm { id, host: call.host().into(), config: [("lock".into(), "clone".into())].into(), ..Vm::default() };
        call.sim.change(|world| check_free(world).map(|()| world.pve.vms.insert(id, stub)))?;
        let worked = task.work().await;
        call.sim.change(|world| {
            worked.and_then(|()| copy(world, &call, id)).map_err(|error| {
                world.pve.vms.remove(&id);
                world.pve.volumes.retain(|_, volume| volume.owner != Some(id));
                fail(format!("clone failed: {error}"))
            })
        })
    }))
}

/// Keys are copied unchecked, those that only root may set too.
fn copy(world: &mut World, call: &Call, id: u32) -> Result<()> {
    let source = world.pve.vm(call.host(), call.vmid())?;
    let mut set = source.config.clone();
    set.retain(|key, _| !["template", "lock"].contains(&key.as_str()) && !key.starts_with("unused"));
    for (key, value) in &mut set {
        if keys::split(key).0 == "net" {
            let nic = Nic::read(value);
            *value = nic.options.print(&nic.model);
        } else if keys::is_drive(key) {
            let mut drive = Drive::read(value);
            let storage = call.get("storage").or(drive.storage()).unwrap_or_default().to_owned();
            if drive.is_cloud_init() {
                let format = world.pve.volume(call.host(), &drive.file)?.format();
                *value = format!("{storage}:cloudinit,format={format},size=4M");
            } else if !drive.is_cdrom() {
                drive.options.set("import-from", &drive.file);
                *value = drive.options.print(&format!("{storage}:0"));
            }
        }
    }
    let name = format!("Copy-of-VM-{}", source.get("name").unwrap_or(call.text("vmid")));
    set.insert("name".into(), call.get("name").map_or(name, String::from));
    let mut smbios = source.props("smbios1", "");
    smbios.set("uuid", uuid());
    set.extend(call.get("description").map(|notes| ("description".into(), notes.into())));
    set.extend([("smbios1".into(), smbios.print("").split_off(1)), ("vmgenid".into(), uuid())]);
    let boot = set.remove("boot");
    world.edit_vm(call.host(), id, &Edit { set, ..Edit::default() })?;
    let vm = world.pve.vm_mut(call.host(), id)?;
    vm.config.extend(boot.map(|order| ("boot".into(), order)));
    vm.config.remove("lock");
    vm.pool = call.get("pool").map(String::from);
    if let Some(firewall) = world.pve.firewalls.get(&call.vmid()).cloned() {
        world.pve.firewalls.insert(id, firewall);
    }
    world.ledger.vms_created += 1;
    Ok(())
}
