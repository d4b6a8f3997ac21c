//! Moving a VM to another host. The guest runs on, and pending changes stay pending.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Handler::{Read, Write};
use super::move_disk::relocate;
use super::qemu::unlocked;
use super::{Route, ha};
use crate::Event;
use crate::proxmox::call::Call;
use crate::proxmox::error::{ApiError, Result, fail};
use crate::proxmox::ha::Command;
use crate::proxmox::params::Kind::{Bool, OneOf, Text};
use crate::proxmox::params::{COUNT, list, optional, required};
use crate::proxmox::task::Task;
use crate::proxmox::{Drive, Props, Vm, Volume};
use crate::world::World;

const ROOT_ONLY: [&str; 3] = ["force", "migration_type", "migration_network"];

pub const ROUTES: &[Route] = &[
    Route::new("GET /nodes/{node}/qemu/{vmid}/migrate", Read(preview))
        .on_vm("VM.Migrate")
        .takes(&[&[optional("target", Text)]]),
    Route::new("POST /nodes/{node}/qemu/{vmid}/migrate", Write(migrate)).on_vm("VM.Migrate").takes(&[&[
        required("target", Text),
        optional("online with-local-disks force", Bool),
        optional("targetstorage migration_network", Text),
        optional("migration_type", OneOf(&["secure", "insecure"])),
        optional("bwlimit", COUNT),
    ]]),
];

fn local_volumes<'a>(world: &'a World, vm: &'a Vm) -> impl Iterator<Item = &'a Volume> {
    world.pve.volumes.values().filter(|volume| volume.host.as_ref() == Some(&vm.host) && vm.uses(&volume.volid))
}

/// Each PCI key, with its mapping unless it names a device of the host.
fn devices(vm: &Vm) -> Vec<(String, Option<String>)> {
    let devices = vm.numbered("hostpci").into_iter();
    devices.map(|(n, value)| (format!("hostpci{n}"), Props::read(value, "host").0.remove("mapping"))).collect()
}

/// The PCI keys whose mapping has no device on `host`.
fn unavailable(world: &World, vm: &Vm, host: &str) -> Vec<String> {
    let mappings = &world.options.pci_mappings;
    let is_there = |name: &String| mappings.iter().any(|m| m.name == *name && m.hosts.iter().any(|own| own == host));
    devices(vm).into_iter().filter(|(_, name)| name.as_ref().is_some_and(|name| !is_there(name))).map(|d| d.0).collect()
}

fn check_target(world: &World, call: &Call, target: &str) -> Result<()> {
    if target == call.host() {
        return Err(ApiError::parameter("target", "target is local node."));
    }
    world.pve.host(target).map(drop).ok_or_else(|| fail(format!("no such cluster node '{target}'")))
}

fn preview(world: &World, call: &Call) -> Result<Value> {
    let vm = world.pve.vm(call.host(), call.vmid())?;
    let disks = local_volumes(world, vm).map(|volume| {
        let is_unused = vm.numbered("unused").iter().any(|(_, volid)| *volid == volume.volid);
        let cdrom = volume.content == "iso" || Drive::read(&volume.volid).is_cloud_init();
        let [cdrom, is_unused] = [cdrom, is_unused].map(u8::from);
        json!({ "volid": volume.volid, "size": volume.size, "cdrom": cdrom, "is_unused": is_unused })
    });
    let others = world.pve.hosts.iter().filter(|host| host.name != vm.host);
    let (allowed, refused): (BTreeMap<_, _>, BTreeMap<_, _>) =
        others.map(|host| (&host.name, unavailable(world, vm, &host.name))).partition(|(_, keys)| keys.is_empty());
    let refused = refused.into_iter().map(|(host, keys)| (host, json!({ "unavailable-resources": keys })));
    let (mapped, raw): (BTreeMap<_, _>, BTreeMap<_, _>) = devices(vm).into_iter().partition(|(_, name)| name.is_some());
    Ok(json!({
        "running": u8::from(world.guests.contains_key(&vm.id)),
        "allowed_nodes": Vec::from_iter(allowed.keys()),
        "not_allowed_nodes": Value::from_iter(refused),
        "local_disks": Vec::from_iter(disks),
        "local_resources": Vec::from_iter(raw.keys()),
        "mapped-resources": Vec::from_iter(mapped.keys()),
        "mapped-resource-info": Value::from_iter(mapped.iter().map(|(key, name)| (key, json!({ "name": name })))),
    }))
}

fn migrate(world: &mut World, call: &Call) -> Result<Value> {
    check_target(world, call, call.text("target"))?;
    if let Some(option) =
        ROOT_ONLY.into_iter().find(|o| call.get(o).is_some_and(|v| v != "0") && !call.caller.is_root())
    {
        return Err(ApiError::parameter(option, "Only root may use this option."));
    }
    let id = unlocked(world, call)?.id;
    if world.guests.contains_key(&id) && !call.flag("online") {
        return Err(fail("can't migrate running VM without --online"));
    }
    if let Some(task) = ha::pass_on(world, call, "hamigrate", Some(Command::Migrate(call.text("target").into()))) {
        return Ok(task);
    }
    Ok(Task::spawn(world, call, "qmigrate", call.text("vmid"), |call, task| async move {
        let _lock = call.lock_vm().await?;
        call.sim.change(|world| {
            unlocked(world, &call)?;
            world.pve.vm_mut(call.host(), id).map(|vm| vm.config.insert("lock".into(), "migrate".into()))
        })?;
        let worked = task.work().await;
        let moved = call.sim.change(|world| {
            world.pve.vm_mut(call.host(), id)?.config.remove("lock");
            worked.map(|()| Move::of(&call).carry_out(world))
        })?;
        // The reason is in the log alone.
        moved.map_err(|why| {
            task.log(format!("ERROR: {why}"));
            fail("migration aborted")
        })
    }))
}

/// One migration.
pub struct Move<'a> {
    pub id: u32,
    pub host: &'a str,
    pub target: &'a str,
    /// The parameter `targetstorage`.
    pub storages: &'a str,
    pub force: bool,
    pub with_local_disks: bool,
}

impl<'a> Move<'a> {
    fn of(call: &'a Call) -> Self {
        let (force, with_local_disks) = (call.flag("force"), call.flag("with-local-disks"));
        let (target, storages) = (call.text("target"), call.text("targetstorage"));
        Self { id: call.vmid(), host: call.host(), target, storages, force, with_local_disks }
    }

    /// Where the disks of one storage go: by a `SOURCE:TARGET` pair, by a lone name, or nowhere else.
    fn target_storage<'s>(&'s self, source: &'s str) -> &'s str {
        let entries = || list(self.storages);
        let paired = entries().find_map(|entry| entry.strip_prefix(source)?.strip_prefix(':'));
        paired.or_else(|| entries().find(|entry| !entry.contains(':') && *entry != "1")).unwrap_or(source)
    }

    fn check(&self, world: &World, vm: &Vm) -> Result<()> {
        let (target, running) = (self.target, world.guests.contains_key(&vm.id));
        let Some(host) = world.pve.host(target).filter(|host| host.online) else {
            return Err(fail("Can't connect to destination address using public key"));
        };
        for (key, mapping) in devices(vm) {
            if mapping.is_none() && (running || !self.force) {
                return Err(fail(format!("can't migrate VM which uses local devices: {key}")));
            }
            if running {
                return Err(fail(format!("can't migrate running VM which uses mapped devices: {key}")));
            }
        }
        if let Some(key) = unavailable(world, vm, target).first() {
            return Err(fail(format!("can't migrate to '{target}': missing mapped devices {key}")));
        }
        for (key, _, drive) in vm.drives().into_iter().filter(|(.., drive)| drive.file != "none") {
            match drive.storage() {
                Some(name) if world.pve.storage(name)?.shared => _ = world.pve.storage_on(target, name)?,
                Some(name) => _ = world.pve.storage_on(target, self.target_storage(name))?,
                None => {
                    return Err(fail(format!("can't migrate local disk '{}' ({key}): local file/device", drive.file)));
                }
            }
        }
        let has_hosts_cpu = matches!(vm.props("cpu", "cputype").get("cputype"), Some("host" | "max"));
        if running && has_hosts_cpu && world.pve.host(&vm.host).is_some_and(|own| own.cpu != host.cpu) {
            return Err(fail("online migrate failure - unable to parse migration status 'failed' - aborting"));
        }
        for volume in local_volumes(world, vm) {
            let (volid, storage) = (&volume.volid, self.target_storage(volume.storage()));
            let why = if volume.content == "iso" {
                "local cdrom image".into()
            } else if volume.owner != Some(vm.id) {
                format!("owned by other guest (owner = guest {})", volume.owner.unwrap_or_default())
            } else if volid.contains("base-") && volid.contains("vm-") {
                "it's a linked clone".into()
            } else if running && !self.with_local_disks && !Drive::read(volid).is_cloud_init() {
                "can't live migrate attached local disks without with-local-disks option".into()
            } else if !world.pve.storage(storage)?.takes("images") {
                format!("storage '{storage}' does not support vm images")
            } else {
                continue;
            };
            return Err(fail(format!("can't migrate local disk '{volid}': {why}")));
        }
        let refusal = vm.nics().iter().filter(|_| running).find_map(|nic| host.refuses_tap(&nic.options));
        refusal.map_or(Ok(()), |why| Err(fail(format!("[{target}] {why}"))))
    }

    pub fn carry_out(&self, world: &mut World) -> Result<()> {
        let (host, target, id) = (self.host, self.target, self.id);
        let vm = world.pve.vm(host, id)?;
        self.check(world, vm)?;
        // The target names its disks afresh, so a volid can change even on a storage of the same name.
        // They go in order, so that none takes the name of one that has yet to move.
        let mut sources = Vec::from_iter(local_volumes(world, vm).map(|volume| volume.volid.clone()));
        sources.sort_by_key(|volid| (volid.len(), volid.clone()));
        for source in sources {
            let drive = Drive::read(&source);
            relocate(
                world,
                id,
                (host, &source),
                (target, self.target_storage(drive.storage().unwrap_or_default())),
                None,
            )?;
            world.free_volume(host, &source);
        }
        world.pve.vm_mut(host, id)?.host = target.into();
        world.record(id, |node| Event::Migration { node, host: target.into() });
        Ok(())
    }
}
