//! From hardware to Proxmox's keys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Firmware, Hardware, extra, nic};
use crate::proxmox::{ConfigEdit, Properties, VolumeId};

/// What a new VM has unless `extra` says otherwise: a Linux guest with a serial console, and a SCSI controller per
/// disk, without which `iothread` does nothing.
pub(super) const BASELINE: [(&str, &str); 3] =
    [("ostype", "l26"), ("serial0", "socket"), ("scsihw", "virtio-scsi-single")];

/// Our part of one key.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    /// The whole value.
    Text(String),
    /// Some options of a property string whose bare value goes by this name.
    Options(&'static str, Properties),
    /// Some options of a NIC.
    Nic(Properties),
    /// Some options, as text, of a key that has no field. Its bare value goes by this name.
    Added(&'static str, String),
}

impl Entry {
    pub fn text(value: impl ToString) -> Option<Self> {
        Some(Self::Text(value.to_string()))
    }

    pub fn options(&self) -> Option<Properties> {
        match self {
            Self::Text(_) => None,
            Self::Options(_, options) | Self::Nic(options) => Some(options.clone()),
            Self::Added(main, text) => Some(Properties::parse(text, main)),
        }
    }

    /// The value that turns `old` into this entry, keeping the live options that neither mentions.
    pub fn over(&self, old: Option<&Self>, live: &str) -> String {
        let [mut old, new] = [old, Some(self)].map(|entry| entry.and_then(Self::options).unwrap_or_default());
        old.retain(|option| !extra::FIXED.contains(&option));
        let rewritten = |mut live: Properties| {
            live.rewrite(&old, &new);
            live
        };
        match self {
            Self::Text(text) => text.clone(),
            Self::Added(_, text) if live.is_empty() => text.clone(),
            Self::Options(main, _) | Self::Added(main, _) => rewritten(Properties::parse(live, main)).spell(main),
            Self::Nic(_) => nic::spell(rewritten(nic::parse(live))),
        }
    }

    /// What is left of a `live` value without this entry. Nothing is, once the device itself goes.
    pub fn remainder(&self, live: &str) -> Option<String> {
        let Self::Added(main, text) = self else { return None };
        let rest = Self::Added(main, String::new()).over(Some(self), live);
        Some(rest).filter(|rest| !rest.is_empty() && Properties::parse(text, main).get(main).is_none())
    }
}

impl Hardware {
    /// The configuration of a new VM. With an `image`, the boot disk is a copy of it and still has to be grown.
    /// Tags are left out: a token that is limited to a pool may set them only once the VM is in it.
    pub fn creation(&self, image: Option<&VolumeId>) -> ConfigEdit {
        let settings = self.entries().into_iter().filter(|(key, _)| key != "tags");
        let baseline = BASELINE.into_iter().map(|(key, value)| (key.to_owned(), value.to_owned()));
        let mut set = BTreeMap::from_iter(baseline.chain(settings.map(|(key, new)| (key, new.over(None, "")))));
        set.extend(self.allocations(image));
        ConfigEdit { set, delete: Vec::new() }
    }

    /// For each disk of its own, the value that makes it.
    pub(super) fn allocations(&self, image: Option<&VolumeId>) -> impl Iterator<Item = (String, String)> {
        let disks = self
            .disks()
            .map(move |(serial, disk)| (disk.key(), disk.allocation(serial, image.filter(|_| serial.is_none()))));
        disks.chain(self.state_disks()).map(|(key, value)| {
            let added = self.extra.get(&key).map(|text| Entry::Added("file", text.clone()).over(None, &value));
            (key, added.unwrap_or(value))
        })
    }

    /// The small disks that firmware and TPM keep their state on.
    pub(super) fn state_disks(&self) -> impl Iterator<Item = (String, String)> {
        // With no keys enrolled, a Secure Boot image of Talos enrols its own.
        let efi = (self.settings.firmware == Firmware::Uefi).then_some(("efidisk0", "efitype=4m,pre-enrolled-keys=0"));
        let tpm = self.settings.tpm.then_some(("tpmstate0", "version=v2.0"));
        efi.into_iter().chain(tpm).map(|(key, options)| (key.to_owned(), format!("{}:1,{options}", self.disk.storage)))
    }

    /// The keys that differ from those of the hardware that a VM `has`.
    pub fn changed_keys(&self, has: Option<&Self>) -> BTreeSet<String> {
        let (old, new) = (has.map(Self::entries).unwrap_or_default(), self.entries());
        old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key)).cloned().collect()
    }

    /// Whether it asks Proxmox to keep the VM and its disks from being removed.
    pub fn is_protected(&self) -> bool {
        let is_on = |text| Properties::parse(text, "on").flag("on") == Some(true);
        matches!(self.entries().get("protection"), Some(Entry::Text(text)) if is_on(text))
    }

    pub(super) fn entries(&self) -> BTreeMap<String, Entry> {
        let whole = self.settings.entries().into_iter().chain([("name", Entry::Text(self.name.clone()))]);
        let mut entries: BTreeMap<_, _> = whole.map(|(key, entry)| (key.to_owned(), entry)).collect();
        let own = self.disks().map(|(serial, disk)| (disk.key(), disk.options.properties(serial)));
        let drives = own.chain(self.attached.iter().map(|(serial, disk)| (disk.key(), disk.properties(serial))));
        entries.extend(drives.map(|(key, options)| (key, Entry::Options("file", options))));
        for (index, nic) in self.nics.iter().enumerate() {
            entries.insert(format!("net{index}"), Entry::Nic(nic.options(self.filtered)));
        }
        for (index, device) in self.pci.iter().enumerate() {
            entries.insert(format!("hostpci{index}"), Entry::Options("host", device.options()));
        }
        for (key, text) in &self.extra {
            match (entries.get_mut(key), extra::main_option(key)) {
                (Some(Entry::Options(_, own) | Entry::Nic(own)), _) => {
                    own.rewrite(&Properties::default(), &extra::options_of(key, text).unwrap_or_default());
                }
                (Some(_), _) => {}
                (None, Some(main)) => drop(entries.insert(key.clone(), Entry::Added(main, text.clone()))),
                (None, None) => drop(entries.insert(key.clone(), Entry::Text(text.clone()))),
            }
        }
        entries
    }
}
