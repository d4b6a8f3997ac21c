//! The hardware of a VM that we did not describe: one that is imported, or cloned from.

use super::{Bus, Disk, Extra, Hardware, Nic, PciDevice, Settings, nic};
use crate::proxmox::VmConfig;

impl Hardware {
    /// Everything in a configuration that has a field here, but its data disks, which stay whoever's they are. `None`
    /// if it has no disk on a bus that we know.
    pub fn discover(live: &VmConfig) -> Option<Self> {
        let numbered = |stem: &'static str| (0..).map_while(move |index| live.get(&format!("{stem}{index}")));
        let outline = Self {
            disk: boot_disk(live)?,
            nics: numbered("net").map_while(Nic::discover).collect(),
            pci: numbered("hostpci").map_while(PciDevice::observe).collect(),
            filtered: true,
            name: String::new(),
            settings: Settings::default(),
            data_disks: Default::default(),
            extra: Extra::new(),
        };
        Some(outline.observe(live))
    }
}

/// The first disk in the boot order, or else the first disk.
fn boot_disk(live: &VmConfig) -> Option<Disk> {
    let order = live.boot_order();
    let mut disks: Vec<_> = live.disks().collect();
    disks.sort_by_key(|(key, _)| order.iter().position(|listed| listed == key).unwrap_or(usize::MAX));
    disks.into_iter().find_map(|(key, _)| Disk::discover(live, key))
}

impl Nic {
    /// The NIC that a key describes; `None` if it is plugged into nothing.
    pub(super) fn discover(text: &str) -> Option<Self> {
        let options = nic::parse(text);
        let (bridge, mac) = (options.get("bridge")?.parse().ok()?, options.get("macaddr")?.parse().ok()?);
        Some(Self { bridge, mac, vlan: None, mtu: None, extra: Extra::new() })
    }
}

impl Disk {
    /// The disk in a slot; `None` if that is on no bus that we know.
    pub fn discover(live: &VmConfig, key: &str) -> Option<Self> {
        let (bus, slot) = key.split_at(key.find(|c: char| c.is_ascii_digit())?);
        let outline = Self {
            storage: live.volume(key)?.storage,
            size_gib: 0,
            bus: bus.parse::<Bus>().ok()?,
            slot: slot.parse().ok()?,
            format: None,
            cache: None,
            discard: false,
            ssd: false,
            iothread: false,
            extra: Extra::new(),
            keeps_serial: false,
        };
        outline.observe(live.get(key)?)
    }
}
