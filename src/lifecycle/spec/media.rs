//! What is in a guest's CD-ROM drives, and the keys behind its cloud-init drive. No I/O.
//!
//! As with hardware, what neither the known nor the wanted guest mentions is left alone.

use super::blueprint::Blueprint;
use super::drift::Drift;
use super::vm::{INSTALLER_DRIVE, SEED_DRIVE};
use crate::proxmox::cloud_init::{CloudInit, IpConfig, PASSWORD};
use crate::proxmox::{ConfigEdit, VmConfig, VolumeId};

/// A guest, with the file that holds the seed that we made for it.
#[derive(Clone, Copy)]
pub struct Media<'a>(pub &'a Blueprint, pub Option<&'a VolumeId>);

/// A slot for a medium that is vacant or an empty drive, also after an edit: the `usual` one if that is.
pub fn free_drive(live: &VmConfig, edit: &ConfigEdit, usual: &'static str) -> &'static str {
    let is_free = |key: &&str| match edit.set.get(*key) {
        Some(value) => value.starts_with("none,"),
        None => live.get(key).is_none() || live.cdroms().any(|drive| drive == (*key, None)),
    };
    [usual, INSTALLER_DRIVE, SEED_DRIVE, "sata5", "sata4"].into_iter().find(is_free).unwrap_or("ide3")
}

impl<'a> Media<'a> {
    fn seed(self) -> Option<&'a VolumeId> {
        self.0.seed.as_ref().map_or(self.1, |seed| seed.iso.as_ref())
    }

    /// Removes a cloud-init drive that is no longer wanted there, or would carry the same label as a seed's ISO.
    pub fn clearing(self, known: Option<Self>, live: &VmConfig) -> ConfigEdit {
        let is_unwanted = |volume: &VolumeId| match &self.0.drive {
            Some(drive) => drive.storage.as_ref().is_some_and(|storage| *storage != volume.storage),
            None => self.seed().is_some() || known.is_some_and(|known| known.0.drive.is_some()),
        };
        let unwanted = live.cloud_init_drive().filter(|(_, volume)| is_unwanted(volume));
        ConfigEdit { delete: unwanted.map(|(key, _)| key.to_owned()).into_iter().collect(), ..ConfigEdit::default() }
    }

    /// Ejects what was known and is not wanted, and loads what is missing.
    pub fn loading(self, known: Option<Self>, live: &VmConfig) -> ConfigEdit {
        let wanted = [(self.seed(), SEED_DRIVE), (self.0.cdrom.as_ref(), INSTALLER_DRIVE)];
        let old = known.map_or([None; 2], |known| [known.seed(), known.0.cdrom.as_ref()]);
        let is_stale = |file: &VolumeId| old.contains(&Some(file)) && wanted.iter().all(|(new, _)| *new != Some(file));
        let mut edit = ConfigEdit::default();
        for (key, _) in live.cdroms().filter(|(_, medium)| medium.as_ref().is_some_and(is_stale)) {
            edit = edit.with_cdrom(key, None);
        }
        for (file, usual) in wanted.into_iter().filter_map(|(file, usual)| Some((file?, usual))) {
            if !live.holds(file) {
                let key = free_drive(live, &edit, usual);
                edit = edit.with_cdrom(key, Some(file));
            }
        }
        if let Some(drive) = self.0.drive.as_ref().filter(|_| live.cloud_init_drive().is_none()) {
            let (key, boot_disk) = (free_drive(live, &edit, SEED_DRIVE), &self.0.vm.hardware.disk);
            edit = edit.with(key, format!("{}:cloudinit", drive.storage.as_ref().unwrap_or(&boot_disk.storage)));
        }
        edit
    }

    /// Talos halts when it boots from an ISO although it is installed. A blank disk falls through to that ISO.
    pub fn disk_first(self, live: &VmConfig) -> ConfigEdit {
        let (disk, mut order) = (self.0.vm.hardware.disk.key(), live.boot_order());
        if order.first().is_none_or(|first| *first == disk) {
            return ConfigEdit::default();
        }
        order.retain(|drive| *drive != disk);
        ConfigEdit::default().with("boot", format!("order={disk};{}", order.join(";")))
    }

    /// Sets the cloud-init keys that differ. A password cannot be compared, and is sent when its description changes.
    pub fn keys(self, known: Option<Self>, live: &VmConfig) -> ConfigEdit {
        let (old, new) = (known.and_then(|known| known.0.drive.as_ref()), self.0.drive.as_ref());
        let [old_keys, mut set] = [old, new].map(|drive| drive.map(|drive| drive.settings.keys()).unwrap_or_default());
        let nics = new.map_or(&[][..], |drive| &drive.settings.addresses);
        let is_of_nic = |key: &String| (0..nics.len()).any(|nic| *key == format!("ipconfig{nic}"));
        set.retain(|key, _| !is_of_nic(key));
        let is_dropped = |key: &String| !set.contains_key(key) && !is_of_nic(key) && live.get(key).is_some();
        let delete = old_keys.into_keys().filter(is_dropped).collect();
        let [old_password, new_password] = [old, new].map(|drive| drive.map(|drive| &drive.settings.password));
        set.retain(|key, value| {
            (key == PASSWORD && old_password != new_password)
                || !live.get(key).is_some_and(|live| CloudInit::reads_back_as(key, value, live))
        });
        let mut edit = ConfigEdit { set, delete };
        for (nic, wanted) in nics.iter().enumerate() {
            let known = old.and_then(|drive| drive.settings.addresses.get(nic).copied()).unwrap_or_default();
            if [known, *wanted] != [IpConfig::default(); 2] {
                wanted.write(known, (live, nic), &mut edit);
            }
        }
        edit
    }

    /// How the live VM differs from this description of it, in ways that the guest notices only at a boot.
    pub fn boot_drift(self, live: &VmConfig) -> Vec<Drift> {
        let keys = self.keys(Some(self), live).set.into_keys().map(Drift::DriveKey);

        let drives = [
            (self.seed().is_some_and(|seed| !live.holds(seed)), Drift::SeedEjected),
            (self.0.drive.is_some() && live.cloud_init_drive().is_none(), Drift::DriveMissing),
            (!self.clearing(Some(self), live).is_empty(), Drift::DriveMisplaced),
        ];
        keys.chain(drives.into_iter().filter(|(differs, _)| *differs).map(|(_, drift)| drift)).collect()
    }
}
