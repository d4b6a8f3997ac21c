//! A VM's hardware as a typed value, and its translation to and from Proxmox's keys. No I/O.

mod additions;
mod attachment;
mod changes;
mod damage;
mod discover;
mod disk;
mod entries;
mod extra;
mod keys;
mod nic;
mod observe;
mod pci;
mod settings;

use std::collections::BTreeMap;

pub use additions::Part;
pub use attachment::{Attachment, Backing};
pub use changes::Changes;
pub use damage::Damage;
pub(super) use disk::whole_gib;
pub use disk::{Bus, Cache, Disk, DriveOptions, Format};
pub(super) use extra::features;
pub use extra::options_of;
pub use keys::{Access, KeyUse, key_access, key_use};
pub use nic::Nic;
pub use pci::{PciDevice, PciSource};
pub use settings::*;

/// Keys or options that have no field here, as text.
pub type Extra = BTreeMap<String, String>;

/// Everything in a VM's configuration that we manage, except its notes and its CD-ROM drives.
#[derive(Clone, Debug, PartialEq)]
pub struct Hardware {
    /// The name that Proxmox shows.
    pub name: String,
    /// All that is one value.
    pub settings: Settings,
    /// The boot disk.
    pub disk: Disk,
    /// Further disks, by serial.
    pub data_disks: BTreeMap<String, Disk>,
    /// Those that are not its own, by serial.
    pub attached: BTreeMap<String, Attachment>,
    /// `net0` onwards.
    pub nics: Vec<Nic>,
    /// Whether the NICs pass through the VM's firewall.
    pub filtered: bool,
    /// `hostpci0` onwards.
    pub pci: Vec<PciDevice>,
    /// Any other key.
    pub extra: Extra,
}

impl Hardware {
    /// The boot disk, then the data disks with their serials.
    pub fn disks(&self) -> impl Iterator<Item = (Option<&str>, &Disk)> {
        let data = self.data_disks.iter().map(|(serial, disk)| (Some(serial.as_str()), disk));
        std::iter::once((None, &self.disk)).chain(data)
    }

    /// The slot of the data disk with this serial, or of the boot disk.
    pub fn slot_of(&self, serial: Option<&str>) -> Option<String> {
        self.disks().find(|(own, _)| *own == serial).map(|(_, disk)| disk.key())
    }

    /// Gives the data disk with this serial, or the boot disk, the size that it has in `other`.
    pub fn keep_size(&mut self, serial: Option<&str>, other: &Self) {
        let own = serial.map_or(Some(&mut self.disk), |serial| self.data_disks.get_mut(serial));
        if let Some((own, (_, theirs))) = own.zip(other.disks().find(|(theirs, _)| *theirs == serial)) {
            own.size_gib = theirs.size_gib;
        }
    }

    /// The boot disk's name in Linux, which counts the disks of one driver in the order of their slots.
    pub fn boot_device(&self) -> String {
        let (own, is_virtio) = ((self.disk.bus, self.disk.slot), self.disk.bus == Bus::Virtio);
        let places = self.data_disks.values().map(|disk| (disk.bus, disk.slot));
        let places = places.chain(self.attached.values().map(|disk| (disk.bus, disk.slot)));
        let earlier = places.filter(|place| (place.0 == Bus::Virtio) == is_virtio && *place < own);
        let letter = ('a'..='z').nth(earlier.count()).unwrap_or('z');
        format!("/dev/{}d{letter}", if is_virtio { 'v' } else { 's' })
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use super::*;

    pub fn disk(slot: u8) -> Disk {
        Disk {
            storage: "lvm".parse().unwrap(),
            size_gib: 32,
            bus: Bus::Virtio,
            slot,
            format: None,
            options: DriveOptions { discard: true, iothread: true, ..DriveOptions::default() },
        }
    }

    pub fn sample() -> Hardware {
        let mac = "02:00:00:00:00:01".parse().unwrap();
        Hardware {
            name: "cp-1".into(),
            settings: Settings::default().observe(&Default::default()),
            disk: disk(0),
            data_disks: BTreeMap::new(),
            attached: BTreeMap::new(),
            nics: vec![Nic {
                bridge: "vmbr0".parse().unwrap(),
                vlan: None,
                mac,
                mtu: None,
                is_exempt: false,
                extra: Extra::new(),
            }],
            filtered: false,
            pci: vec![],
            extra: Extra::new(),
        }
    }

    #[test]
    fn the_boot_device_follows_the_bus_and_the_slots_before_it() {
        let mut hardware = sample();
        assert_eq!(hardware.boot_device(), "/dev/vda");
        hardware.disk.slot = 3;
        hardware.data_disks.insert("data".into(), disk(1));
        assert_eq!(hardware.boot_device(), "/dev/vdb");
        hardware.disk.bus = Bus::Scsi;
        assert_eq!(hardware.boot_device(), "/dev/sda");
    }
}
