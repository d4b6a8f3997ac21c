//! A VM's drives: the media in its CD-ROM drives, and what it boots from.

use super::hardware::{Bus, features};
use super::{ApiError, ConfigEdit, Content, Properties, Vm, VmConfig, VolumeId};

impl Vm {
    /// Takes the ISOs that `which` selects out of their drives.
    pub async fn eject(&self, which: impl Fn(&VolumeId) -> bool + Send + Sync) -> Result<(), ApiError> {
        let is_selected = |file: &VolumeId| file.content() == Some(Content::Iso) && which(file);
        self.edit(|live| {
            let loaded = live.cdroms().filter(|(_, medium)| medium.as_ref().is_some_and(is_selected));
            loaded.fold(ConfigEdit::default(), |edit, (key, _)| edit.with_cdrom(key, None))
        })
        .await
    }
}

impl VmConfig {
    /// The CD-ROM drives with their media, Proxmox's cloud-init drive among them.
    pub fn cdroms(&self) -> impl Iterator<Item = (&str, Option<VolumeId>)> {
        let is_drive =
            |key: &str| ["ide", "sata", "scsi"].contains(&key.trim_end_matches(|c: char| c.is_ascii_digit()));
        let is_cdrom = |value: &str| Properties::parse(value, "file").get("media") == Some("cdrom");
        let drives = self.0.iter().filter(move |(key, value)| is_drive(key) && is_cdrom(value));
        drives.map(|(key, _)| (key.as_str(), self.volume(key)))
    }

    /// Whether a file is in one of them.
    pub fn holds(&self, file: &VolumeId) -> bool {
        self.cdroms().any(|(_, medium)| medium.as_ref() == Some(file))
    }

    /// The medium in a slot, if that is a CD-ROM drive.
    pub fn medium(&self, key: &str) -> Option<VolumeId> {
        self.cdroms().find(|(own, _)| *own == key)?.1
    }

    /// The slots that hold anything, be it a disk, a device of the host or a CD-ROM drive.
    pub fn slots(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str).filter(|key| Bus::of_key(key).is_some())
    }

    /// Every volume that it refers to, but for ISOs.
    pub fn volumes(&self) -> impl Iterator<Item = (&str, VolumeId)> {
        let state = ["efidisk0", "tpmstate0"].into_iter().filter_map(|key| Some((key, self.volume(key)?)));
        self.disks().chain(state).chain(self.cloud_init_drive())
    }

    /// Whether it takes a new disk while it runs.
    pub fn plugs_disks(&self) -> bool {
        features(self.get("hotplug").unwrap_or("1")).contains("disk")
    }

    /// The slot of the disk that it boots from: the first in its order, the `bootdisk` of a VM from before there were
    /// orders, or its only one.
    pub fn boot_disk(&self) -> Option<String> {
        let disks = Vec::from_iter(self.slots().filter(|key| self.cdroms().all(|(drive, _)| drive != *key)));
        let mut order = self.boot_order();
        if order.is_empty() {
            order.extend(self.get("bootdisk").map(str::to_owned));
        }
        let only = if let [only] = disks[..] { Some(only.to_owned()) } else { None };
        order.into_iter().find(|key| disks.contains(&key.as_str())).or(only)
    }

    /// The drives that it boots from, in turn, unless it has only the letters of old.
    pub fn boot_order(&self) -> Vec<String> {
        let order = Properties::parse(self.get("boot").unwrap_or_default(), "legacy").remove("order");
        order.iter().flat_map(|order| order.split(';')).map(str::to_owned).collect()
    }
}
