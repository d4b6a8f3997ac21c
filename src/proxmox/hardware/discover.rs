//! The hardware of a VM that we did not describe: one that is imported, or cloned from.

use super::{Bus, Disk, Extra, Hardware, Nic, PciDevice, Settings, nic};
use crate::proxmox::VmConfig;

impl Hardware {
    /// Everything in a configuration that has a field here, but its data disks, which stay whoever's they are. `None`
    /// if it has no disk on a bus that we know.
    pub fn discover(live: &VmConfig) -> Option<Self> {
        let numbered = |stem: &'static str| (0..).map_while(move |index| live.get(&format!("{stem}{index}")));
        let is_filtered = |text| nic::parse(text).flag("firewall") == Some(true);
        let is_exempt = |text| !is_filtered(text) && numbered("net").any(is_filtered);
        let outline = Self {
            disk: boot_disk(live)?,
            nics: numbered("net")
                .map_while(|text| Some(Nic { is_exempt: is_exempt(text), ..Nic::discover(text)? }))
                .collect(),
            pci: numbered("hostpci").map_while(PciDevice::observe).collect(),
            filtered: true,
            name: String::new(),
            settings: Settings::default(),
            data_disks: Default::default(),
            attached: Default::default(),
            extra: Extra::new(),
        };
        let mut found = outline.observe(live);
        found.filtered &= !found.nics.is_empty();
        Some(found)
    }
}

/// The disk that it boots from, or failing that its first.
fn boot_disk(live: &VmConfig) -> Option<Disk> {
    let keys = live.boot_disk().into_iter().chain(live.disks().map(|(key, _)| key.to_owned()));
    keys.into_iter().find_map(|key| Disk::discover(live, &key))
}

impl Nic {
    /// The NIC that a key describes; `None` if it is plugged into nothing.
    pub(super) fn discover(text: &str) -> Option<Self> {
        let options = nic::parse(text);
        let (bridge, mac) = (options.get("bridge")?.parse().ok()?, options.get("macaddr")?.parse().ok()?);
        Some(Self { bridge, mac, vlan: None, mtu: None, is_exempt: false, extra: Extra::new() })
    }
}

impl Disk {
    /// The disk in a slot; `None` if that is on no bus that we know.
    pub fn discover(live: &VmConfig, key: &str) -> Option<Self> {
        let ((bus, slot), storage) = (Bus::of_key(key)?, live.volume(key)?.storage);
        let outline = Self { storage, size_gib: 0, bus, slot, format: None, options: Default::default() };
        outline.observe(live.get(key)?)
    }
}
