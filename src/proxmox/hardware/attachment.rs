//! Disks that exist already and are not the VM's own. They are attached, and never made, grown, moved or destroyed.

use std::fmt;
use std::str::FromStr;

use super::{Bus, DriveOptions};
use crate::proxmox::{Properties, VmConfig, VolumeId};

/// What is behind such a disk.
#[derive(Clone, Debug, PartialEq)]
pub enum Backing {
    /// A volume on a storage.
    Volume(VolumeId),
    /// A block device of the host, by its path. Only `root@pam` may name one.
    Device(String),
}

impl FromStr for Backing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_device = text.starts_with("/dev/") && Properties::can_hold(text);
        let volume = text.parse::<VolumeId>().ok().filter(|volume| volume.content().is_none());
        // To Proxmox, `STORAGE:32` asks for a new disk.
        let volume = volume.filter(|volume| volume.file_name().parse::<f64>().is_err());
        is_device.then(|| Self::Device(text.to_owned())).or(volume.map(Self::Volume)).ok_or(
            "write a volume, such as tank:vm-9999-data, or a device of the host, such as /dev/disk/by-id/ata-ST4000_Z1",
        )
    }
}

impl fmt::Display for Backing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Volume(volume) => volume.fmt(f),
            Self::Device(path) => f.write_str(path),
        }
    }
}

/// One such disk in a VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Attachment {
    /// What is behind it.
    pub backing: Backing,
    /// How it is attached.
    pub bus: Bus,
    /// Its place on that bus.
    pub slot: u8,
    /// How the guest gets it.
    pub options: DriveOptions,
}

impl Attachment {
    /// Its key in the VM's configuration.
    pub fn key(&self) -> String {
        format!("{}{}", self.bus, self.slot)
    }

    /// The volume behind it, unless that is a device.
    pub fn volume(&self) -> Option<&VolumeId> {
        if let Backing::Volume(volume) = &self.backing { Some(volume) } else { None }
    }

    /// The disk in a slot, whoever's it is.
    pub fn discover(live: &VmConfig, key: &str) -> Option<Self> {
        let ((bus, slot), found) = (Bus::of_key(key)?, Properties::parse(live.get(key)?, "file"));
        let backing = found.get("file").filter(|_| found.get("media") != Some("cdrom"))?.parse().ok()?;
        Some(Self { backing, bus, slot, options: DriveOptions::default().observe(&found) })
    }

    pub(super) fn properties(&self, serial: &str) -> Properties {
        self.options.properties(Some(serial)).with("file", Some(&self.backing))
    }

    /// `None` unless its slot still holds it.
    pub fn observe(&self, live: &VmConfig) -> Option<Self> {
        let found = Properties::parse(live.get(&self.key())?, "file");
        let is_there = found.get("file") == Some(&self.backing.to_string());
        is_there.then(|| Self { options: self.options.observe(&found), ..self.clone() })
    }
}
