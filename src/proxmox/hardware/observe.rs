//! From Proxmox's keys to hardware.

use std::collections::BTreeMap;

use super::{Hardware, Nic, PciDevice, extra, nic};
use crate::proxmox::VmConfig;

impl Hardware {
    /// What has become of this hardware. Only the disks, NICs, devices and extra keys that it has are looked at, so
    /// whatever others attached stays theirs.
    #[must_use]
    pub fn observe(&self, live: &VmConfig) -> Self {
        let live_nics = || (0..self.nics.len()).map_while(|index| live.get(&format!("net{index}")));
        let is_as_meant = |(nic, text): (&Nic, &str)| nic.is_exempt || nic::parse(text).flag("firewall") == Some(true);
        Self {
            name: live.get("name").unwrap_or_default().to_owned(),
            settings: self.settings.observe(live),
            disk: live.get(&self.disk.key()).and_then(|text| self.disk.observe(text)).unwrap_or(self.disk.clone()),
            data_disks: (self.data_disks.iter())
                .filter_map(|(serial, disk)| Some((serial.clone(), disk.observe(live.get(&disk.key())?)?)))
                .collect(),
            attached: self
                .attached
                .iter()
                .filter_map(|(serial, disk)| Some((serial.clone(), disk.observe(live)?)))
                .collect(),
            nics: self.nics.iter().zip(live_nics()).map(|(nic, text)| nic.observe(text, self.filtered)).collect(),
            filtered: self.filtered && self.nics.iter().zip(live_nics()).all(is_as_meant),
            pci: (0..self.pci.len())
                .map_while(|index| PciDevice::observe(live.get(&format!("hostpci{index}"))?))
                .collect(),
            extra: extra::observe(&self.extra, &self.extra, live),
        }
    }

    /// The same, with the extra keys and options of `wanted` too, which the VM may turn out to have already.
    #[must_use]
    pub fn observe_beside(&self, wanted: &Self, live: &VmConfig) -> Self {
        let mut outline = self.clone();
        outline.extra.extend(wanted.extra.clone());
        let mut wanted = wanted.clone();
        let wanted = BTreeMap::from_iter(wanted.options());
        for (key, options) in outline.options() {
            options.extend(wanted.get(&key).into_iter().flat_map(|options| (*options).clone()));
        }
        Self { extra: extra::observe(&outline.extra, &self.extra, live), ..outline.observe(live) }
    }
}
