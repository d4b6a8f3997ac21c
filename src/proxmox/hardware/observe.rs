//! From Proxmox's keys to hardware.

use super::{Extra, Hardware, PciDevice, nic};
use crate::proxmox::{Properties, VmConfig};

impl Hardware {
    /// What has become of this hardware. Only the disks, NICs, devices and extra keys that it has are looked at, so
    /// whatever others attached stays theirs.
    #[must_use]
    pub fn observe(&self, live: &VmConfig) -> Self {
        let live_nics = || (0..self.nics.len()).map_while(|index| live.get(&format!("net{index}")));
        let filtered = |text| nic::parse(text).flag("firewall") == Some(true);
        Self {
            name: live.get("name").unwrap_or_default().to_owned(),
            settings: self.settings.observe(live),
            disk: live.get(&self.disk.key()).and_then(|text| self.disk.observe(text)).unwrap_or(self.disk.clone()),
            data_disks: (self.data_disks.iter())
                .filter_map(|(serial, disk)| Some((serial.clone(), disk.observe(live.get(&disk.key())?)?)))
                .collect(),
            nics: self.nics.iter().zip(live_nics()).map(|(nic, text)| nic.observe(text)).collect(),
            filtered: self.filtered && live_nics().all(filtered),
            pci: (0..self.pci.len())
                .map_while(|index| PciDevice::observe(live.get(&format!("hostpci{index}"))?))
                .collect(),
            extra: observe_extra(&self.extra, |key| live.get(key)),
        }
    }

    /// The same, with the extra keys and options of `wanted` too, which the VM may turn out to have already.
    #[must_use]
    pub fn observe_beside(&self, wanted: &Self, live: &VmConfig) -> Self {
        let mut outline = self.clone();
        outline.extra.extend(wanted.extra.clone());
        outline.disk.extra.extend(wanted.disk.extra.clone());
        for (serial, disk) in &mut outline.data_disks {
            disk.extra.extend(wanted.data_disks.get(serial).into_iter().flat_map(|disk| disk.extra.clone()));
        }
        outline.nics.iter_mut().zip(&wanted.nics).for_each(|(nic, wanted)| nic.extra.extend(wanted.extra.clone()));
        outline.observe(live)
    }
}

/// The live values of the keys in `known`, in their known spelling where Proxmox only respelled them.
pub(super) fn observe_extra<'a>(known: &Extra, live: impl Fn(&str) -> Option<&'a str>) -> Extra {
    let observed = known.iter().filter_map(|(key, sent)| {
        let live = live(key)?;
        Some((key.clone(), if Properties::reads_back_as(sent, live) { sent.clone() } else { live.to_owned() }))
    });
    observed.collect()
}
