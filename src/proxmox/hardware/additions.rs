//! The parts that hardware has or lacks. A VM is looked at only for those that its state has, so one that an edit adds
//! would be nobody's if that edit never reached the state.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Attachment, Disk, Extra, Hardware, Nic, PciDevice, extra};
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
    /// An option, after its key.
    Option(String, String),
    /// The firewall.
    Firewall,
    /// The disk in this slot, which is not the VM's own.
    Attachment(String),
}

impl Hardware {
    /// The parts that it has.
    pub fn parts(&self) -> BTreeSet<Part> {
        let settings = ["protection", "startup"].into_iter().filter(|key| self.settings.has_key(key));
        let keys = self
            .extra
            .keys()
            .map(String::as_str)
            .filter(|key| extra::main_option(key).is_none())
            .chain(settings)
            .map(|key| Part::Key(key.to_owned()));
        let mut parts = BTreeSet::from_iter(keys.chain(self.filtered.then_some(Part::Firewall)));
        parts.extend((0..self.nics.len()).map(Part::Nic).chain((0..self.pci.len()).map(Part::Pci)));
        parts.extend(self.data_disks.keys().cloned().map(Part::Disk));
        parts.extend(self.attached.values().map(|disk| Part::Attachment(disk.key())));
        for (key, options) in self.extra.iter().filter_map(|(key, text)| Some((key, extra::options_of(key, text)?))) {
            parts.extend(options.iter().map(|(option, _)| Part::Option(key.clone(), option.to_owned())));
        }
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
                Part::Attachment(key) => outline.attached.extend(live.serial(key).zip(Attachment::discover(live, key))),
                Part::Option(key, option) => _ = outline.claim_option(key, option, live),
                Part::Firewall => outline.filtered = true,
            }
        }
        outline.observe(live)
    }

    /// Makes a live option one of its own.
    fn claim_option(&mut self, key: &str, option: &str, live: &VmConfig) -> Option<()> {
        let value = extra::options_of(key, live.get(key)?)?.remove(option)?;
        if let Some((_, options)) = self.options().find(|(own, _)| own == key) {
            options.insert(option.to_owned(), value);
            return Some(());
        }
        let (main, text) = (extra::main_option(key)?, self.extra.entry(key.to_owned()).or_default());
        *text = Properties::parse(text, main).with(option, Some(value)).spell(main);
        Some(())
    }

    /// The `extra` of each disk and NIC, by its key.
    pub(super) fn options(&mut self) -> impl Iterator<Item = (String, &mut Extra)> {
        let own =
            self.data_disks.values_mut().chain([&mut self.disk]).map(|disk| (disk.key(), &mut disk.options.extra));
        let disks = own.chain(self.attached.values_mut().map(|disk| (disk.key(), &mut disk.options.extra)));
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
