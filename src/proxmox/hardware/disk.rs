//! Disks.

use super::{Extra, extra};
use crate::keyword::keywords;
use crate::proxmox::{Properties, StorageName, VolumeId};

keywords! {
    /// How a disk is attached.
    pub enum Bus {
        Virtio = "virtio",
        Scsi = "scsi",
        Sata = "sata",
        Ide = "ide",
    }
}

keywords! {
    /// The format of a disk's file.
    pub enum Format {
        Raw = "raw",
        Qcow2 = "qcow2",
        Vmdk = "vmdk",
    }
}

keywords! {
    /// How the host caches a disk.
    pub enum Cache {
        None = "none",
        DirectSync = "directsync",
        WriteThrough = "writethrough",
        WriteBack = "writeback",
        Unsafe = "unsafe",
    }
}

impl Bus {
    /// The highest slot.
    pub fn last_slot(self) -> u8 {
        match self {
            Self::Virtio => 15,
            Self::Scsi => 30,
            Self::Sata => 5,
            Self::Ide => 3,
        }
    }

    /// Whether it is an emulated controller, which has no I/O threads and takes no disk while the VM runs.
    pub fn is_emulated(self) -> bool {
        matches!(self, Self::Sata | Self::Ide)
    }

    /// The bus and the slot that a key such as `scsi1` stands for.
    pub fn of_key(key: &str) -> Option<(Self, u8)> {
        let (bus, slot) = key.split_at(key.find(|c: char| c.is_ascii_digit())?);
        bus.parse().ok().zip(slot.parse().ok())
    }
}

/// One disk of a VM.
#[derive(Clone, Debug, PartialEq)]
pub struct Disk {
    /// Where it lives.
    pub storage: StorageName,
    /// Its size, rounded down.
    pub size_gib: u32,
    /// How it is attached.
    pub bus: Bus,
    /// Its place on that bus.
    pub slot: u8,
    /// `None` leaves it to the storage.
    pub format: Option<Format>,
    /// How the guest gets it.
    pub options: DriveOptions,
}

/// How a guest gets a disk, whoever's that is.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DriveOptions {
    /// `None` leaves it to Proxmox.
    pub cache: Option<Cache>,
    /// Whether the guest's trims free space.
    pub discard: bool,
    /// Whether the guest sees an SSD.
    pub ssd: bool,
    /// Whether it has an I/O thread of its own.
    pub iothread: bool,
    /// Any other option.
    pub extra: Extra,
    /// It was found in its slot with another serial than its name, or none, and stays so.
    pub keeps_serial: bool,
}

impl DriveOptions {
    pub(super) fn properties(&self, serial: Option<&str>) -> Properties {
        Properties::from(self.extra.clone())
            .with("cache", self.cache)
            .with("discard", self.discard.then_some("on"))
            .with("ssd", self.ssd.then_some(1))
            .with("iothread", self.iothread.then_some(1))
            .with("serial", serial.filter(|_| !self.keeps_serial))
    }

    pub(super) fn observe(&self, live: &Properties) -> Self {
        Self {
            cache: live.get("cache").and_then(|cache| cache.parse().ok()),
            discard: live.get("discard") == Some("on"),
            ssd: live.flag("ssd") == Some(true),
            iothread: live.flag("iothread") == Some(true),
            extra: extra::observe_options(&self.extra, live),
            keeps_serial: self.keeps_serial,
        }
    }
}

impl Disk {
    /// Options that the fields stand for, and that `extra` therefore may not set.
    pub const MODELLED: &[&str] =
        &["file", "volume", "size", "format", "cache", "discard", "ssd", "iothread", "import-from", "media"];

    /// Its key in the VM's configuration, such as `virtio0`.
    pub fn key(&self) -> String {
        format!("{}{}", self.bus, self.slot)
    }

    /// The value that makes a new disk: blank, or a copy of an image and of that image's size.
    pub(super) fn allocation(&self, serial: Option<&str>, image: Option<&VolumeId>) -> String {
        let size = if image.is_some() { 0 } else { self.size_gib };
        let options = self.options.properties(serial).with("format", self.format).with("import-from", image);
        options.with("file", Some(format!("{}:{size}", self.storage))).spell("file")
    }

    /// The disk in this one's slot; `None` if that holds no volume.
    pub(super) fn observe(&self, live: &str) -> Option<Self> {
        let live = Properties::parse(live, "file");
        let volume: VolumeId = live.get("file")?.parse().ok()?;
        let extension = volume.file_name().rsplit_once('.').and_then(|(_, extension)| extension.parse().ok());
        Some(Self {
            size_gib: live.get("size").and_then(whole_gib).unwrap_or(self.size_gib),
            format: self.format.map(|_| extension.unwrap_or(Format::Raw)),
            options: self.options.observe(&live),
            storage: volume.storage,
            ..self.clone()
        })
    }
}

/// Proxmox writes a size in the largest unit that divides it, or in bytes.
pub(in crate::proxmox) fn whole_gib(size: &str) -> Option<u32> {
    let digits = size.trim_end_matches(['K', 'M', 'G', 'T']);
    let shift = ["", "K", "M", "G", "T"].iter().position(|unit| Some(*unit) == size.strip_prefix(digits))?;
    let bytes = digits.parse::<u64>().ok()?.checked_mul(1 << (10 * shift))?;
    (bytes >> 30).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_in_every_unit() {
        let sizes = ["32G", "2T", "4248M", "1073741824", "528K", "", "G", "1GG", "99999999999T"].map(whole_gib);
        assert_eq!(sizes, [Some(32), Some(2048), Some(4), Some(1), Some(0), None, None, None, None]);
    }
}
