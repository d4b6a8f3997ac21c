//! The parts that hardware has or lacks. A VM is looked at only for those that its state has, so one that an edit adds
//! would be nobody's if that edit never reached the state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Disk, Extra, Hardware, Nic, PciDevice};
use crate::proxmox::{Properties, VmConfig};

/// One such part. Markers hold it, so its form is fixed.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Part {
    /// The NIC at this position.
    Nic(usize),
    /// The PCI device at this position.
    Pci(usize),
    /// The data disk with this serial.
    Disk(String),
    /// Any other key.
    Key(String),
    /// An option, after the key of its disk or NIC.
    Option(String, String),
    /// The firewall.
    Firewall,
}

impl Hardware {
    /// The parts that it has.
    pub fn parts(&self) -> BTreeSet<Part> {
        let settings = ["protection", "startup"].into_iter().filter(|key| self.settings.has_key(key));
        let keys = self.extra.keys().map(String::as_str).chain(settings).map(|key| Part::Key(key.to_owned()));
        let mut parts = BTreeSet::from_iter(keys.chain(self.filtered.then_some(Part::Firewall)));
        parts.extend((0..self.nics.len()).map(Part::Nic).chain((0..self.pci.len()).map(Part::Pci)));
        parts.extend(self.data_disks.keys().cloned().map(Part::Disk));
        for (key, options) in self.clone().options() {
            parts.extend(options.keys().map(|option| Part::Option(key.clone(), option.clone())));
        }
        parts
    }

    /// What has become of it, and of those of the `added` parts that the VM has.
    #[must_use]
    pub fn observe_with(&self, added: &BTreeSet<Part>, live: &VmConfig) -> Self {
        let mut outline = self.clone();
        for part in added.difference(&self.parts()) {
            match part {
                Part::Nic(at) if *at == outline.nics.len() => {
                    outline.nics.extend(live.get(&format!("net{at}")).and_then(Nic::discover));
                }
                Part::Pci(at) if *at == outline.pci.len() => {
                    outline.pci.extend(live.get(&format!("hostpci{at}")).and_then(PciDevice::observe));
                }
                Part::Nic(_) | Part::Pci(_) => {}
                Part::Disk(serial) => {
                    let slot = live.disks().find(|(key, _)| live.serial(key).as_ref() == Some(serial));
                    let disk = slot.and_then(|(key, _)| Disk::discover(live, key));
                    outline.data_disks.extend(disk.map(|disk| (serial.clone(), disk)));
                }
                Part::Key(key) => outline.extra.extend(live.get(key).map(|value| (key.clone(), value.to_owned()))),
                Part::Option(key, option) => {
                    let value = Properties::parse(live.get(key).unwrap_or_default(), "").remove(option);
                    let options = outline.options().filter(|(own, _)| own == key);
                    options.for_each(|(_, options)| options.extend(value.clone().map(|value| (option.clone(), value))));
                }
                Part::Firewall => outline.filtered = true,
            }
        }
        outline.observe(live)
    }

    /// The `extra` of each disk and NIC, by its key.
    fn options(&mut self) -> impl Iterator<Item = (String, &mut Extra)> {
        let disks = self.data_disks.values_mut().chain([&mut self.disk]).map(|disk| (disk.key(), &mut disk.extra));
        disks.chain(self.nics.iter_mut().enumerate().map(|(at, nic)| (format!("net{at}"), &mut nic.extra)))
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{disk, sample};
    use super::*;

    #[test]
    fn what_was_added_is_seen_and_so_can_be_taken_back() {
        let mut edited = sample();
        edited.nics.push(Nic { mac: "02:00:00:00:00:02".parse().unwrap(), ..edited.nics[0].clone() });
        edited.nics[0].extra.insert("rate".into(), "5".into());
        edited.data_disks.insert("data".into(), disk(1));
        edited.extra.insert("keyboard".into(), "de".into());
        let mut live = VmConfig(edited.creation(None).set);
        live.0.entry("virtio1".into()).and_modify(|disk| disk.push_str(",size=32G"));
        live.0.insert("tablet".into(), "0".into());

        assert_eq!(sample().observe(&live), sample());
        assert_eq!(sample().observe_with(&(&edited.parts() - &sample().parts()), &live), edited);
    }
}
