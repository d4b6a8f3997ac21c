//! Changing a VM's configuration: what is refused, how values are rewritten, and what has to wait for a restart.

use std::collections::{BTreeMap, BTreeSet};

use super::access::Caller;
use super::api::TapRefusal;
use super::authority::{authorize_key, authorize_nic, authorize_volume};
use super::error::{ApiError, Result, fail};
use super::params::{Props, UNKNOWN, list, matches};
use super::vm::{Nic, Pending, explicit_order, print_order, refers_to_volume};
use super::{Datacenter, Drive, Vm, cpu, keys};
use crate::Pve;
use crate::net::http::percent_decode;
use crate::world::{World, uuid};

/// One request's changes to one VM.
#[derive(Clone, Default)]
pub struct Edit {
    pub set: BTreeMap<String, String>,
    pub delete: Vec<String>,
    pub revert: Vec<String>,
    /// Destroy the disks that `delete` detaches.
    pub force: bool,
}

impl Edit {
    /// What Proxmox checks of the keys and values before it starts a task. `current` is empty for a new VM.
    pub fn check(&self, pve: &Datacenter, caller: &Caller, current: &Vm) -> Result<()> {
        for (parameter, listed) in [("delete", &self.delete), ("revert", &self.revert)] {
            for key in listed {
                if self.set.contains_key(key) {
                    let why = format!("you can't use '-{key}' and -{parameter} {key}' at the same time");
                    return Err(ApiError::parameter(parameter, why));
                }
                let unknown = || ApiError::parameter(parameter, format!("unknown option '{key}'"));
                let (class, _) = keys::lookup(key, pve.release).ok_or_else(unknown)?;
                authorize_key(caller, current.id, class, key)?;
            }
        }
        for (key, value) in &self.set {
            let (class, _) = keys::lookup(key, pve.release).ok_or_else(|| ApiError::parameter(key, UNKNOWN))?;
            authorize_key(caller, current.id, class, key)?;
            check_value(pve, caller, key, value)?;
        }
        Ok(())
    }

    /// Only an update that names one of the two compares them.
    pub fn check_balloon(&self, current: &Vm) -> Result<()> {
        let config = current.intended();
        let mebibytes = |key| {
            let value = self.set.get(key).or(config.get(key))?;
            Props::read(value, "current").get("current")?.parse::<u64>().ok()
        };
        let is_named = self.set.contains_key("balloon") || self.set.contains_key("memory");
        if is_named && mebibytes("balloon") > mebibytes("memory").or(Some(512)) {
            return Err(fail("balloon value too large (must be smaller than assigned memory)"));
        }
        Ok(())
    }
}

fn check_value(pve: &Datacenter, caller: &Caller, key: &str, value: &str) -> Result<()> {
    let is_key = |line: &str| line.trim().is_empty() || matches(r"#.*|.*(ssh|ecdsa|sk)-\S+ \S+.*", line);
    match keys::split(key).0 {
        _ if keys::is_drive(key) => {
            let drive = Drive::read(value);
            authorize_volume(caller, &drive).and_then(|()| pve.check_drive(key, &drive))
        }
        "net" => match Nic::read(value) {
            nic if nic.model.is_empty() => {
                let why =
                    format!("invalid format - format error\n{key}.model: property is missing and it is not optional\n");
                Err(ApiError::parameter(key, why))
            }
            nic if nic.options.get("bridge").is_none() && pve.release == Pve::V8 && !caller.is_root() => {
                Err(fail("no sdn vnet ID specified"))
            }
            nic => authorize_nic(caller, &nic),
        },
        "cpu" => cpu::check(value, pve.release),
        "sshkeys" if !percent_decode(value).lines().all(is_key) => Err(fail("SSH public key validation error")),
        "machine" if value.contains("viommu=intel") && !value.contains("q35") => {
            Err(fail("to use Intel vIOMMU please set the machine type to q35"))
        }
        _ => Ok(()),
    }
}

impl World {
    /// Carries out an edit one key at a time, so an error leaves the earlier ones in place.
    pub(super) fn edit_vm(&mut self, host: &str, id: u32, edit: &Edit) -> Result<()> {
        let vm = self.pve.vm(host, id)?;
        // A pending order is overlooked.
        let mut order = vm.get("boot").and_then(explicit_order).unwrap_or_default();
        let (undone, dropped): (Vec<_>, Vec<_>) = edit.revert.iter().partition(|&key| vm.config.contains_key(key));
        for key in undone {
            self.pve.vm_mut(host, id)?.pending.remove(key);
        }
        for key in edit.delete.iter().chain(dropped) {
            let vm = self.pve.vm(host, id)?;
            let drive = vm.intended().get(key).filter(|_| refers_to_volume(key)).map(|value| Drive::read(value));
            if let Some(drive) = drive.as_ref().filter(|_| vm.flag("protection")) {
                let what = if keys::is_drive(key) {
                    format!("drive '{key}'")
                } else {
                    format!("unused disk '{}'", drive.file)
                };
                return Err(fail(format!("can't remove {what} - protection mode enabled")));
            }
            // A disk that was only pending becomes unused, whatever `force` says.
            let unplugged = drive.filter(|_| !vm.config.contains_key(key));
            self.change_key(host, id, key, Pending::Delete { force: edit.force })?;
            unplugged.map_or(Ok(()), |drive| self.release(host, id, &drive, false))?;
            if order.contains(key) {
                order.retain(|device| device != key);
                self.change_key(host, id, "boot", Pending::Set(print_order(&order)))?;
            }
        }
        for (key, value) in edit.set.iter().filter(|(key, _)| *key != "boot") {
            let value = self.rewrite(host, id, key, value)?;
            let is_cdrom = keys::is_drive(key) && Drive::read(&value).is_cdrom();
            let is_blank = value.is_empty() || (key == "description" && value == "0");
            self.change_key(
                host,
                id,
                key,
                if is_blank { Pending::Delete { force: false } } else { Pending::Set(value) },
            )?;
            if is_cdrom && !order.is_empty() && !order.contains(key) {
                order.push(key.clone());
                self.change_key(host, id, "boot", Pending::Set(print_order(&order)))?;
            }
        }
        if let Some(boot) = edit.set.get("boot") {
            let config = self.pve.vm(host, id)?.intended();
            if let Some(device) = explicit_order(boot).into_iter().flatten().find(|key| !config.contains_key(key)) {
                return Err(fail(format!("invalid bootorder: device '{device}' does not exist'")));
            }
            self.change_key(host, id, "boot", Pending::Set(boot.clone()))?;
        }
        self.pve.vm(host, id)?;
        Ok(())
    }

    /// Changes a VM as root would, for the control interface.
    pub fn edit_vm_by_hand(&mut self, id: u32, set: &[(&str, &str)], delete: &[&str]) -> Result<()> {
        let edit = Edit {
            set: set.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
            delete: delete.iter().map(|&key| key.into()).collect(),
            ..Edit::default()
        };
        let problems = super::params::problems(&[], &edit.set, |key| Some(keys::lookup(key, self.pve.release)?.1));
        if !problems.is_empty() {
            return Err(ApiError::parameters(problems));
        }
        let vm = self.pve.vms.get(&id).ok_or_else(|| fail("no such VM"))?;
        edit.check(&self.pve, &Caller::root(), vm)?;
        edit.check_balloon(vm)?;
        self.edit_vm(&vm.host.clone(), id, &edit)
    }

    /// Makes every pending change effective, as a start does, and a stop that Proxmox itself makes.
    pub(super) fn apply_pending(&mut self, host: &str, id: u32) -> Result<()> {
        let vm = self.pve.vm_mut(host, id)?;
        let all = std::mem::take(&mut vm.pending).into_iter();
        let (pending, stuck): (BTreeMap<_, _>, _) =
            all.partition(|(key, change)| vm.held_volume(key, change).is_none());
        vm.pending = stuck;
        pending.into_iter().try_for_each(|(key, change)| self.commit(host, id, &key, change))
    }

    fn rewrite(&mut self, host: &str, id: u32, key: &str, value: &str) -> Result<String> {
        Ok(match keys::split(key).0 {
            _ if keys::is_drive(key) => {
                let (vm, new) = (self.pve.vm(host, id)?, Drive::read(value));
                let other = vm.drives().into_iter().find(|(other, _, drive)| other != key && drive.is_cloud_init());
                if let Some((other, ..)) = other.filter(|_| new.is_cloud_init()) {
                    return Err(fail(format!("{key} - cloud-init drive is already attached at '{other}'")));
                }
                let old = vm.get(key).map(Drive::read).filter(|old| key == "tpmstate0" && old.file == new.file);
                if old.is_some_and(|old| old.options.get("version") != new.options.get("version")) {
                    return Err(fail("cannot change TPM state version after creation"));
                }
                let value = match new.options.get("import-from").filter(|source| source.starts_with('/')) {
                    // Only root gets this far with a path, and nothing looks at the content type behind it.
                    Some(path) => value.replace(path, &self.volume_at(host, path)?.volid),
                    None => value.into(),
                };
                if let Some((storage, name)) =
                    new.options.get("import-from").and_then(|source| source.split_once(":import/"))
                    && self.pve.find_volume(host, &format!("{storage}:import/{name}")).is_none()
                {
                    return Err(fail(format!("failed to stat '{}/import/{name}'", self.storage_path(storage))));
                }
                self.pve.realize_drive(host, id, key, &value)?
            }
            "net" => {
                let Nic { model, mut mac, mut options } = Nic::read(value);
                if mac.is_empty() {
                    let [a, b, c, _] = fastrand::u32(..).to_le_bytes();
                    mac = format!("BC:24:11:{a:02X}:{b:02X}:{c:02X}");
                } else if let Some(start) = value.to_ascii_uppercase().find(&mac) {
                    // It stays in the case that it came in.
                    mac = value[start..][..mac.len()].into();
                }
                for flag in ["firewall", "link_down"] {
                    if options.get(flag).is_some() {
                        options.set(flag, u8::from(options.flag(flag)).to_string());
                    }
                }
                options.print(&format!("{model}={mac}"))
            }
            "tags" if list(value).next().is_none() => " ".into(),
            "tags" => Vec::from_iter(list(&value.to_lowercase()).collect::<BTreeSet<_>>()).join(";"),
            "description" => value.trim_end().into(),
            "vmgenid" if value == "1" => uuid(),
            _ => value.into(),
        })
    }

    fn change_key(&mut self, host: &str, id: u32, key: &str, change: Pending) -> Result<()> {
        self.pve.quorum.write_config(host, id)?;
        let running = self.guests.contains_key(&id);
        let new = if let Pending::Set(value) = &change { Some(value.as_str()) } else { None };
        let nic = new.filter(|_| running && keys::split(key).0 == "net").map(Nic::read);
        let refusal = nic.and_then(|nic| self.pve.host(host)?.refuses_tap(&nic.options));
        let vm = self.pve.vm_mut(host, id)?;
        vm.pending.remove(key);
        if vm.get(key) == new {
            return Ok(());
        }
        if running && !is_hot(vm, key, new) {
            vm.pending.insert(key.into(), change);
            return Ok(());
        }
        if let Some(volume) = vm.held_volume(key, &change) {
            vm.pending.insert(key.into(), change);
            let stage =
                if running { "hotplug problem -".into() } else { format!("unable to apply pending change {key} :") };
            let why = format!("{stage} unable to delete '{volume}' - volume is still in use (snapshot?)\n");
            return Err(ApiError::parameter(key, why));
        }
        if let Some(refusal) = refusal {
            let why = match refusal {
                _ if !is_same_nic(vm.get(key), new) => format!("VM {id} qmp command 'netdev_add' failed - {refusal}"),
                TapRefusal::NoBridge(bridge) => format!("interface {bridge} does not exist"),
                TapRefusal::NoPort(_) => refusal.to_string(),
            };
            vm.pending.insert(key.into(), change);
            return Err(ApiError::parameter(key, format!("hotplug problem - {why}\n")));
        }
        self.commit(host, id, key, change)
    }

    fn commit(&mut self, host: &str, id: u32, key: &str, change: Pending) -> Result<()> {
        let vm = self.pve.vm_mut(host, id)?;
        let (old, destroy) = match change {
            Pending::Set(value) => {
                if keys::is_drive(key) {
                    let file = Drive::read(&value).file;
                    vm.config.retain(|key, unused| !(key.starts_with("unused") && *unused == file));
                }
                (vm.config.insert(key.into(), value), false)
            }
            Pending::Delete { force } => (vm.config.remove(key), force || key.starts_with("unused")),
        };
        match old.filter(|_| refers_to_volume(key)).map(|old| Drive::read(&old)) {
            Some(old) if !vm.uses(&old.file) => self.release(host, id, &old, destroy),
            _ => Ok(()),
        }
    }

    /// Destroys a detached disk or keeps it as `unusedN`. One that the VM does not own is merely forgotten.
    fn release(&mut self, host: &str, id: u32, drive: &Drive, destroy: bool) -> Result<()> {
        if self.pve.find_volume(host, &drive.file).is_none_or(|(_, volume)| volume.owner != Some(id)) {
            return Ok(());
        }
        if destroy || drive.is_cloud_init() {
            self.free_volume(host, &drive.file);
        } else {
            let config = &mut self.pve.vm_mut(host, id)?.config;
            let free = (0..).map(|n| format!("unused{n}")).find(|key| !config.contains_key(key));
            config.extend(free.map(|key| (key, drive.file.clone())));
        }
        Ok(())
    }
}

/// Whether a running VM takes this change without a restart.
fn is_hot(vm: &Vm, key: &str, new: Option<&str>) -> bool {
    let hotplug = vm.get("hotplug").filter(|&features| features != "1").unwrap_or("network,disk,usb");
    match keys::split(key).0 {
        "name" | "description" | "tags" | "onboot" | "protection" | "startup" | "shares" | "lock" | "unused" => true,
        "cpulimit" | "cpuunits" | "hookscript" | "vmstatestorage" | "migrate_downtime" | "migrate_speed" => true,
        "ciuser" | "cipassword" | "citype" | "ciupgrade" | "cicustom" => true,
        "ipconfig" | "nameserver" | "searchdomain" | "sshkeys" => true,
        "hotplug" => {
            !["cpu", "memory"].iter().any(|cold| hotplug.contains(cold) || new.is_some_and(|new| new.contains(cold)))
        }
        "tablet" => hotplug.contains("usb"),
        "balloon" => (vm.get(key) == Some("0")) == (new == Some("0")),
        "net" => hotplug.contains("network") || is_same_nic(vm.get(key), new),
        bus @ ("ide" | "sata" | "scsi" | "virtio") => match (vm.get(key).map(Drive::read), new.map(Drive::read)) {
            (Some(old), Some(new)) if old.is_cdrom() && new.is_cdrom() => true,
            (Some(old), Some(new)) if old.file == new.file => {
                let cold = ["cache", "discard", "iothread", "ssd", "aio", "ro", "queues"];
                cold.iter().all(|option| old.options.get(option) == new.options.get(option))
            }
            _ => matches!(bus, "scsi" | "virtio") && hotplug.contains("disk"),
        },
        _ => false,
    }
}

/// Whether the guest keeps its device, and only the host's end of it changes.
fn is_same_nic(old: Option<&str>, new: Option<&str>) -> bool {
    let device = |value| {
        let Nic { model, mac, options } = Nic::read(value);
        (model, mac, ["mtu", "queues"].map(|option| options.get(option).map(String::from)))
    };
    old.map(device) == new.map(device)
}
