//! Who may make an edit. Proxmox checks keys, storages and bridges at once, and drives and devices only as it gets to
//! them.

use super::access::Caller;
use super::edit::Edit;
use super::error::{ApiError, Result, fail};
use super::keys::{self, Class};
use super::params::Props;
use super::vm::{Nic, refers_to_volume};
use super::{Drive, Vm};

fn is_device(key: &str) -> bool {
    refers_to_volume(key) || matches!(keys::split(key).0, "serial" | "usb" | "hostpci")
}

pub fn authorize_key(caller: &Caller, vm: u32, class: Class, key: &str) -> Result<()> {
    match class.privilege() {
        _ if caller.is_root() || is_device(key) => Ok(()),
        None => Err(fail(format!("only root can set '{key}' config"))),
        Some(privilege) => {
            caller.need(&format!("/vms/{vm}"), privilege)?;
            if key == "startup" { caller.need("/", "Sys.Modify") } else { Ok(()) }
        }
    }
}

pub fn authorize_nic(caller: &Caller, nic: &Nic) -> Result<()> {
    let path: Vec<_> = ["bridge", "tag"].into_iter().map_while(|key| nic.options.get(key)).collect();
    caller.need(&format!("/sdn/zones/localnetwork/{}", path.join("/")), "SDN.Use")
}

pub fn authorize_volume(caller: &Caller, drive: &Drive) -> Result<()> {
    let allocates = drive.new_size().is_some() || drive.file.ends_with(":cloudinit");
    for (volid, allocates) in [(Some(drive.file.as_str()), allocates), (drive.options.get("import-from"), false)] {
        let Some(volid) = volid else { continue };
        if volid.starts_with('/') && !caller.is_root() {
            return Err(fail(
                "Only root can pass arbitrary filesystem paths. at /usr/share/perl5/PVE/Storage.pm line 651.",
            ));
        }
        if let Some((storage, _)) = volid.split_once(':') {
            let needed = if allocates { "Datastore.AllocateSpace" } else { "Datastore.AllocateSpace|Datastore.Audit" };
            caller.need(&format!("/storage/{storage}"), needed)?;
        }
    }
    Ok(())
}

impl Edit {
    /// It takes the right to what a key held, as well as to what it is to hold.
    pub fn authorize_devices(&self, caller: &Caller, vm: &Vm) -> Result<()> {
        let config = vm.intended();
        let old = self.delete.iter().chain(self.set.keys()).filter_map(|key| config.get_key_value(key));
        let mut values = old.chain(&self.set).filter(|_| !caller.is_root());
        values.try_for_each(|(key, value)| authorize_device(caller, vm.id, key, value))
    }

    /// A disk that it would destroy on a storage where the caller may not, with the refusal.
    pub fn unauthorized_wipe(&self, caller: &Caller, vm: &Vm) -> Option<(&str, ApiError)> {
        self.delete.iter().filter(|key| self.force && keys::is_drive(key)).find_map(|key| {
            let disk = vm.get(key).map(Drive::read).filter(|drive| !drive.is_cdrom())?;
            let refusal = caller.need(&format!("/storage/{}", disk.storage()?), "Datastore.AllocateSpace").err()?;
            Some((key.as_str(), refusal))
        })
    }
}

fn authorize_device(caller: &Caller, vm: u32, key: &str, value: &str) -> Result<()> {
    let need = |privilege| caller.need(&format!("/vms/{vm}"), privilege);
    let only_root = |verb, kind| Err(fail(format!("only root can {verb} '{key}' config for {kind} devices")));
    let (drive, device) = (Drive::read(value), Props::read(value, "host"));
    match keys::split(key).0 {
        "net" => authorize_nic(caller, &Nic::read(value)),
        _ if !is_device(key) => Ok(()),
        "serial" if value != "socket" => only_root("modify", "real"),
        "usb" if device.get("host").is_some_and(|host| host != "spice") => only_root("set", "real"),
        "serial" | "usb" => need("VM.Config.HWType"),
        "hostpci" => match device.get("mapping") {
            _ if device.get("host").is_some() => only_root("set", "non-mapped"),
            _ if device.get("romfile").is_some() => {
                Err(ApiError::parameter(key, "only root@pam can set 'romfile' option"))
            }
            Some(mapping) => {
                caller.need(&format!("/mapping/pci/{mapping}"), "Mapping.Use").and(need("VM.Config.HWType"))
            }
            None => Err(fail("either 'host' or 'mapping' must be set.")),
        },
        _ if drive.is_cloud_init() => need("VM.Config.Cloudinit").and(need("VM.Config.CDROM")),
        _ if drive.is_cdrom() => need("VM.Config.CDROM"),
        _ => need("VM.Config.Disk"),
    }
}
