//! Moving a disk to another storage, under a running guest or not.

use serde_json::Value;

use super::Handler::Write;
use super::Route;
use super::qemu::unlocked;
use crate::Pve;
use crate::proxmox::call::Call;
use crate::proxmox::error::{Result, fail};
use crate::proxmox::params::Kind::{Bool, MaxLength, Named, OneOf, Pattern};
use crate::proxmox::params::{COUNT, optional, required};
use crate::proxmox::task::Task;
use crate::proxmox::vm::Pending;
use crate::proxmox::{Drive, Volume};
use crate::world::World;

pub const ROUTES: &[Route] =
    &[Route::new("POST /nodes/{node}/qemu/{vmid}/move_disk", Write(move_disk)).on_vm("VM.Config.Disk").takes(&[&[
        required("disk", Pattern("(ide|sata|scsi|virtio|efidisk|tpmstate|unused)[0-9]+")),
        required("storage", Named("pve-storage-id")),
        optional("format", OneOf(&["raw", "qcow2", "vmdk"])),
        optional("delete", Bool),
        optional("digest", MaxLength(40)),
        optional("bwlimit", COUNT),
    ]])];

fn move_disk(world: &mut World, call: &Call) -> Result<Value> {
    call.caller.need(&format!("/storage/{}", call.text("storage")), "Datastore.AllocateSpace")?;
    movable(world, call)?;
    Ok(Task::spawn(world, call, "qmmove", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        task.work().await?;
        call.sim.change(|world| carry_out(world, &call))
    }))
}

fn movable(world: &World, call: &Call) -> Result<Drive> {
    let (key, storage) = (call.text("disk"), call.text("storage"));
    let drive = unlocked(world, call)?.get(key).map(Drive::read);
    let drive = drive.ok_or_else(|| fail(format!("disk '{key}' does not exist")))?;
    if drive.is_cdrom() {
        return Err(fail("you can't move a cdrom"));
    }
    let volume = world.pve.volume(call.host(), &drive.file)?;
    // 8 reads the format off the name, and takes a name without one for any format.
    let is_any = world.pve.release == Pve::V8 && !world.pve.storage(volume.storage())?.file_based;
    if volume.storage() == storage && call.get("format").is_none_or(|format| is_any || format == volume.format()) {
        return Err(fail("you can't move to the same storage with same format"));
    }
    world.pve.check_takes_disks(storage)?;
    // From machine version 10 on, a drive that names no `aio` changes it on the way.
    let by_default = world.pve.release == Pve::V8 && !world.pve.storage(volume.storage())?.shuns_io_uring;
    let uses_io_uring = drive.options.get("aio").map_or(by_default, |aio| aio == "io_uring");
    if uses_io_uring && world.pve.storage(storage)?.shuns_io_uring && world.guests.contains_key(&call.vmid()) {
        return Err(fail("target storage is known to cause issues with aio=io_uring (used by current drive)"));
    }
    if key == "tpmstate0" && world.guests.contains_key(&call.vmid()) {
        return Err(fail("cannot move TPM state while VM is running"));
    }
    Ok(drive)
}

fn carry_out(world: &mut World, call: &Call) -> Result<()> {
    let (host, id, source) = (call.host(), call.vmid(), movable(world, call)?.file);
    relocate(world, id, (host, &source), (host, call.text("storage")), call.get("format"))?;
    if call.flag("delete") {
        world.free_volume(host, &source);
        return Ok(());
    }
    let vm = world.pve.vm_mut(host, id)?;
    let unused = (0..256).map(|n| format!("unused{n}")).find(|key| vm.get(key).is_none());
    vm.config.extend(unused.map(|key| (key, source)));
    Ok(())
}

/// Copies a VM's disk to a storage of some host, under a new name, and points the VM at the copy.
///
/// A running guest holds its disk by `VolumeId`, so that goes with the new name and the source is left as the copy.
pub fn relocate(
    world: &mut World,
    vm: u32,
    (host, source): (&str, &str),
    (target, storage): (&str, &str),
    format: Option<&str>,
) -> Result<()> {
    let missing = || fail(format!("volume '{source}' does not exist"));
    let (live, old) = world.pve.find_volume(host, source).ok_or_else(missing)?;
    let format = world.pve.format_on(storage, format.unwrap_or(old.format()))?;
    let size = if Drive::read(source).is_cloud_init() { "cloudinit" } else { "0" };
    let allocated = world.pve.realize_drive(target, vm, "scsi0", &format!("{storage}:{size},format={format}"))?;
    let volid = Drive::read(&allocated).file;
    let (spare, _) = world.pve.find_volume(target, &volid).ok_or_else(missing)?;

    let volumes = &mut world.pve.volumes;
    let (new, old) = volumes.remove(&spare).zip(volumes.remove(&live)).ok_or_else(missing)?;
    volumes.insert(live, Volume { size: old.size, bytes: old.bytes.clone(), system: old.system.clone(), ..new });
    volumes.insert(spare, old);

    let vm = world.pve.vm_mut(host, vm)?;
    let pending = vm.pending.values_mut().filter_map(|change| match change {
        Pending::Set(value) => Some(value),
        Pending::Delete { .. } => None,
    });
    for value in vm.config.values_mut().chain(pending).filter(|value| value.split(',').next() == Some(source)) {
        value.replace_range(..source.len(), &volid);
    }
    Ok(())
}
