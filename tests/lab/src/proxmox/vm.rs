//! A VM's configuration file, and what the lab remembers beside it.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::error::{Result, fail};
use super::keys::{self, NIC_MODELS};
use super::params::{Props, list};
use super::{Bus, Drive};

#[derive(Default)]
pub struct Vm {
    pub id: u32,
    pub host: String,
    /// The values in effect.
    pub config: BTreeMap<String, String>,
    /// Changes that wait for a new QEMU process.
    pub pending: BTreeMap<String, Pending>,
    /// The configuration that each snapshot holds, by its name.
    pub snapshots: BTreeMap<String, BTreeMap<String, String>>,
    pub pool: Option<String>,
    /// Planted by a test, so no client may delete it.
    pub foreign: bool,
    /// What `/cluster/resources` last learned.
    pub listed: Option<Listed>,
    /// Mounted files that have since been deleted. QEMU holds them open until it exits.
    pub unlinked: BTreeMap<String, Bytes>,
    /// Whether a client switched it off, which makes its next start a reboot.
    pub stopped_by_api: bool,
    /// Whether Talos has enrolled its keys for Secure Boot on the EFI disk.
    pub has_keys: bool,
    pub boots: usize,
    /// The files on its cloud-init drive, as last built.
    pub cloud_init: BTreeMap<String, Vec<u8>>,
    pub last_seed: Option<BTreeMap<String, String>>,
    /// The guest's hostname when it last ran.
    pub hostname: Option<String>,
    /// What someone at the VM's screen would have read.
    pub console: Vec<String>,
    /// What a real Proxmox last started it with.
    pub command_line: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Pending {
    Set(String),
    Delete { force: bool },
}

pub struct Listed {
    pub name: String,
    pub running: bool,
}

pub struct Nic {
    pub model: String,
    /// In upper case. Empty only in a value that has not been stored yet.
    pub mac: String,
    pub options: Props,
}

impl Nic {
    pub fn read(value: &str) -> Self {
        let mut options = Props::read(value, "model");
        let mut model = options.0.remove("model").unwrap_or_default();
        let mut mac = options.0.remove("macaddr").unwrap_or_default();
        for &name in NIC_MODELS {
            if let Some(address) = options.0.remove(name) {
                (model, mac) = (name.into(), address);
            }
        }
        Self { model, mac: mac.to_uppercase(), options }
    }
}

impl Vm {
    pub fn get(&self, key: &str) -> Option<&str> {
        self.config.get(key).map(String::as_str)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key) == Some("1")
    }

    pub fn props(&self, key: &str, default_key: &str) -> Props {
        Props::read(self.get(key).unwrap_or_default(), default_key)
    }

    pub fn name(&self) -> String {
        self.get("name").map_or_else(|| format!("VM {}", self.id), String::from)
    }

    pub fn has_agent_port(&self) -> bool {
        self.props("agent", "enabled").flag("enabled")
    }

    pub fn cpus(&self) -> u64 {
        let count = |key| self.get(key).and_then(|count| count.parse::<u64>().ok()).unwrap_or(1);
        count("cores").saturating_mul(count("sockets"))
    }

    pub fn memory_mib(&self) -> u64 {
        self.props("memory", "current").get("current").and_then(|mib| mib.parse().ok()).unwrap_or(512)
    }

    /// The configuration as if nothing were pending.
    pub fn intended(&self) -> BTreeMap<String, String> {
        let mut config = self.config.clone();
        for (key, change) in &self.pending {
            match change {
                Pending::Set(value) => config.insert(key.clone(), value.clone()),
                Pending::Delete { .. } => config.remove(key),
            };
        }
        config
    }

    pub fn digest(&self) -> String {
        crate::digest::sha1(format!("{:?}{:?}", self.config, self.pending))
    }

    pub fn check_digest(&self, expected: Option<&str>) -> Result<()> {
        match expected {
            Some(digest) if digest != self.digest() => Err(fail("checksum mismatch (file change by other user?)")),
            _ => Ok(()),
        }
    }

    pub fn check_unlocked(&self) -> Result<()> {
        self.get("lock").map_or(Ok(()), |lock| Err(fail(format!("VM is locked ({lock})"))))
    }

    /// The keys `STEM0`, `STEM1` and so on that are set, in order of their numbers.
    pub fn numbered(&self, stem: &str) -> Vec<(u32, &str)> {
        let numbered = self.config.iter().filter_map(|(key, value)| match keys::split(key) {
            (own, Some(index)) if own == stem => Some((index, value.as_str())),
            _ => None,
        });
        BTreeMap::from_iter(numbered).into_iter().collect()
    }

    /// Disks and CD-ROMs, in the order in which Proxmox looks through them.
    pub fn drives(&self) -> Vec<(String, Bus, Drive)> {
        let on_bus = |bus: Bus| {
            let drives = self.numbered(bus.name()).into_iter();
            drives.map(move |(index, value)| (format!("{}{index}", bus.name()), bus, Drive::read(value)))
        };
        [Bus::Ide, Bus::Scsi, Bus::Virtio, Bus::Sata].into_iter().flat_map(on_bus).collect()
    }

    pub fn nics(&self) -> Vec<Nic> {
        self.numbered("net").into_iter().map(|(_, value)| Nic::read(value)).collect()
    }

    /// The `boot` order, or else the `bootdisk` or the first disk, the first CD-ROM and the first NIC.
    pub fn boot_order(&self) -> Vec<String> {
        if let Some(order) = self.get("boot").and_then(explicit_order) {
            return order;
        }
        let drives = self.drives();
        let first = |cdrom| drives.iter().find(|(_, _, drive)| drive.is_cdrom() == cdrom).map(|(key, ..)| key.clone());
        let nic = self.numbered("net").first().map(|(index, _)| format!("net{index}"));
        [self.get("bootdisk").map(String::from).or(first(false)), first(true), nic].into_iter().flatten().collect()
    }

    /// Whether any key, pending ones included, refers to the volume.
    pub fn uses(&self, volid: &str) -> bool {
        let intended = self.intended();
        let mut values = self.config.iter().chain(&intended);
        values.any(|(key, value)| refers_to_volume(key) && Drive::read(value).file == volid)
    }

    /// The volume that a change would destroy, although a snapshot holds it.
    pub fn held_volume(&self, key: &str, change: &Pending) -> Option<String> {
        let destroys = matches!(change, Pending::Delete { force } if *force || key.starts_with("unused"));
        let volume = Drive::read(self.get(key).filter(|_| destroys && refers_to_volume(key))?).file;
        let mut held = self.snapshots.values().flatten().filter(|(key, _)| keys::is_drive(key));
        held.any(|(_, value)| Drive::read(value).file == volume).then_some(volume)
    }

    /// Writes to the console, unless that would only repeat its last line.
    pub fn print(&mut self, line: String) {
        if self.console.last() != Some(&line) {
            self.console.push(line);
        }
    }
}

pub fn refers_to_volume(key: &str) -> bool {
    keys::is_drive(key) || keys::split(key).0 == "unused"
}

pub fn explicit_order(boot: &str) -> Option<Vec<String>> {
    Some(list(Props::read(boot, "legacy").get("order")?).map(String::from).collect())
}

/// An empty order is a single space.
pub fn print_order(order: &[String]) -> String {
    if order.is_empty() { " ".into() } else { format!("order={}", order.join(";")) }
}
