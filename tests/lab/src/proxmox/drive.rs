//! Drive values: checking them, allocating what they ask for, and rewriting them.

use super::error::{ApiError, Result, fail};
use super::params::{Kind, Props, matches};
use super::{Datacenter, Volume, keys};
use crate::factory::{Format, Image};
use crate::talos::System;

const UNITS: [(char, u64); 4] = [('T', 1 << 40), ('G', 1 << 30), ('M', 1 << 20), ('K', 1 << 10)];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bus {
    Ide,
    Scsi,
    Virtio,
    Sata,
}

impl Bus {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ide => "ide",
            Self::Scsi => "scsi",
            Self::Virtio => "virtio",
            Self::Sata => "sata",
        }
    }
}

pub struct Drive {
    pub file: String,
    pub options: Props,
}

impl Drive {
    pub fn read(value: &str) -> Self {
        Self::from(Props::read(value, "file"))
    }

    fn from(mut options: Props) -> Self {
        Self { file: options.0.remove("file").unwrap_or_default(), options }
    }

    pub fn is_cloud_init(&self) -> bool {
        let name = self.file.rsplit([':', '/']).next().unwrap_or_default();
        let stem = name.split('.').next().unwrap_or_default();
        stem == "cloudinit" || (stem.starts_with("vm-") && stem.ends_with("-cloudinit"))
    }

    pub fn is_cdrom(&self) -> bool {
        self.options.get("media") == Some("cdrom") || self.is_cloud_init()
    }

    /// Absent for an empty drive and for a path on the host.
    pub fn storage(&self) -> Option<&str> {
        self.file.split_once(':').map(|(storage, _)| storage).filter(|_| !self.file.starts_with('/'))
    }

    /// The GiB asked for by `STORAGE:SIZE`.
    pub(super) fn new_size(&self) -> Option<f64> {
        let size = self.file.split_once(':')?.1;
        size.parse().ok().filter(|_| size.chars().all(|c| c.is_ascii_digit() || c == '.'))
    }

    pub(super) fn print(&self) -> String {
        self.options.print(&self.file)
    }
}

/// In the largest unit that divides it exactly.
pub fn print_size(bytes: u64) -> String {
    let unit = UNITS.into_iter().find(|&(_, unit)| bytes > 0 && bytes.is_multiple_of(unit));
    unit.map_or(bytes.to_string(), |(letter, unit)| format!("{}{letter}", bytes / unit))
}

/// A bare number is bytes.
pub fn parse_size(text: &str) -> Option<u64> {
    let scaled = UNITS.into_iter().find_map(|(letter, unit)| Some((text.strip_suffix(letter)?, unit)));
    let (number, unit) = scaled.unwrap_or((text, 1));
    Some((number.parse::<f64>().ok()? * unit as f64) as u64)
}

impl Datacenter {
    /// What Proxmox checks of a drive before it starts a task.
    pub(super) fn check_drive(&self, key: &str, drive: &Drive) -> Result<()> {
        let refuse = |why: &str| Err(ApiError::parameter(key, why));
        if drive.is_cdrom() && key.starts_with("virtio") {
            return refuse("unable to parse drive options");
        }
        let source = drive.options.get("import-from");
        if source.is_some() && drive.new_size() != Some(0.0) {
            return refuse("'import-from' requires special syntax - use <storage ID>:0,import-from=<source>");
        }
        let Some(name) = drive.storage() else { return Ok(()) };
        let storage = self.storage(name)?;
        if drive.new_size().is_some() || drive.is_cloud_init() {
            self.check_takes_disks(name)?;
        } else if let Some((_, volume)) = drive.file.split_once(':')
            && storage.is_lvm()
            && !matches(r"(vm|base)-[0-9]+-\S+", volume)
        {
            return Err(fail(format!("unable to parse lvm volume name '{volume}'")));
        } else if drive.file.contains(":iso/") && !drive.is_cdrom() {
            return refuse("explicit 'media=cdrom' is required for iso images");
        } else if [":import/", ":snippets/", ":vztmpl/"].iter().any(|content| drive.file.contains(content)) {
            return refuse("content type needs to be 'images' or 'iso'");
        }
        match source {
            Some(source) if source.contains(":iso/") => {
                refuse(&format!("{source} has wrong type 'iso' - needs to be 'images' or 'import'"))
            }
            _ => Ok(()),
        }
    }

    /// Allocates or imports what the value asks for, and returns it as the configuration will hold it.
    pub(super) fn realize_drive(&mut self, host: &str, vm: u32, key: &str, value: &str) -> Result<String> {
        let Some((_, Kind::Properties(fields))) = keys::lookup(key, self.release) else { return Ok(value.into()) };
        let mut drive = Drive::from(Props::parse(fields, value).map_err(|why| ApiError::parameter(key, why))?);
        let Some(storage) = drive.storage().map(String::from) else { return Ok(drive.print()) };
        let mut disk = Volume { content: "images".into(), owner: Some(vm), ..Volume::default() };

        if drive.file.ends_with(":cloudinit") {
            let format = drive.options.0.remove("format");
            let format = self.format_on(&storage, format.as_deref().unwrap_or("qcow2"))?;
            disk.size = 4 << 20;
            drive.file = self.allocate(host, &storage, Some("cloudinit"), &format, disk)?;
            drive.options.set("media", "cdrom");
            return Ok(drive.print());
        }
        if let Some(gib) = drive.new_size() {
            let mut format = drive.options.0.remove("format");
            disk.size = match key {
                "efidisk0" if drive.options.get("efitype") == Some("4m") => 528 << 10,
                "efidisk0" => 128 << 10,
                "tpmstate0" => 4 << 20,
                _ => (gib * f64::from(1 << 30)) as u64,
            };
            if let Some(volid) = drive.options.0.remove("import-from") {
                let source = self.volume(host, &volid)?;
                format = Some(self.format_on(&storage, format.as_deref().unwrap_or(source.image_format()))?);
                disk.size = if source.owner.is_some() { source.size } else { Format::virtual_size(&source.bytes) };
                disk.system = source.system.clone().or_else(|| Image::read(&source.bytes).map(System::new));
                disk.bytes = source.bytes.clone();
            }
            drive.file = self.allocate(host, &storage, None, format.as_deref().unwrap_or("raw"), disk)?;
        }
        drive.options.set("size", print_size(self.volume(host, &drive.file)?.virtual_size()));
        Ok(drive.print())
    }

    /// The format of a copy, which falls back to raw where the storage has no other. That of a blank disk does not.
    pub(super) fn format_on(&self, storage: &str, wanted: &str) -> Result<String> {
        Ok(if self.storage(storage)?.file_based { wanted } else { "raw" }.into())
    }

    /// Names the disk after its owner and `suffix`, by default the first free number, and returns its volid.
    fn allocate(&mut self, host: &str, on: &str, suffix: Option<&str>, format: &str, disk: Volume) -> Result<String> {
        let (storage, vm) = (self.storage(on)?, disk.owner.unwrap_or_default());
        if format != "raw" && !storage.file_based {
            return Err(fail(format!("unsupported format '{format}'")));
        }
        let stem = |suffix: &str| match storage.file_based {
            true => format!("{on}:{vm}/vm-{vm}-{suffix}"),
            false => format!("{on}:vm-{vm}-{suffix}"),
        };
        let is_taken = |stem: &str| {
            let mut volids = self.volumes.values().filter(|volume| volume.is_on(host)).map(|volume| &volume.volid);
            volids.any(|volid| volid.strip_prefix(stem).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')))
        };
        let numbered = || (0..).map(|n| stem(&format!("disk-{n}"))).find(|stem| !is_taken(stem)).unwrap_or_default();
        let stem = suffix.map_or_else(numbered, stem);
        let volid = if storage.file_based { format!("{stem}.{format}") } else { stem };
        self.add_volume(host, Volume { volid: volid.clone(), size: storage.rounded(disk.size), ..disk })?;
        Ok(volid)
    }
}
