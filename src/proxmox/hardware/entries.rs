//! From hardware to Proxmox's keys.

use std::collections::{BTreeMap, BTreeSet};

use super::{Firmware, Hardware, nic};
use crate::proxmox::{ConfigEdit, Properties, VolumeId};

/// What a new VM has unless `extra` says otherwise: a Linux guest with a serial console, and a SCSI controller per
/// disk, without which `iothread` does nothing.
const BASELINE: [(&str, &str); 3] = [("ostype", "l26"), ("serial0", "socket"), ("scsihw", "virtio-scsi-single")];

/// Our part of one key.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Entry {
    /// The whole value.
    Text(String),
    /// Some options of a property string whose bare value goes by this name.
    Options(&'static str, Properties),
    /// Some options of a NIC.
    Nic(Properties),
}

impl Entry {
    pub fn text(value: impl ToString) -> Option<Self> {
        Some(Self::Text(value.to_string()))
    }

    /// The value that turns `old` into this entry, keeping the live options that neither mentions.
    pub fn over(&self, old: Option<&Self>, live: &str) -> String {
        let none = Properties::default();
        let old = match old {
            Some(Self::Options(_, old) | Self::Nic(old)) => old,
            _ => &none,
        };
        let rewritten = |mut live: Properties, new| {
            live.rewrite(old, new);
            live
        };
        match self {
            Self::Text(text) => text.clone(),
            Self::Options(main, new) => rewritten(Properties::parse(live, main), new).spell(main),
            Self::Nic(new) => nic::spell(rewritten(nic::parse(live), new)),
        }
    }
}

impl Hardware {
    /// The configuration of a new VM. With an `image`, the boot disk is a copy of it and still has to be grown.
    /// Tags are left out: a token that is limited to a pool may set them only once the VM is in it.
    pub fn creation(&self, image: Option<&VolumeId>) -> ConfigEdit {
        let settings = self.entries().into_iter().filter(|(key, _)| key != "tags");
        let mut config =
            ConfigEdit { set: settings.map(|(key, new)| (key, new.over(None, ""))).collect(), delete: vec![] };
        for (serial, disk) in self.disks() {
            config.set.insert(disk.key(), disk.allocation(serial, image.filter(|_| serial.is_none())));
        }
        config.set.extend(self.state_disks());
        config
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
        let extra = self.extra.iter().map(|(key, text)| (key.as_str(), text.as_str()));
        let texts = BASELINE.into_iter().chain(extra).chain([("name", self.name.as_str())]);
        let whole = texts.map(|(key, text)| (key, Entry::Text(text.to_owned()))).chain(self.settings.entries());
        let mut entries: BTreeMap<_, _> = whole.map(|(key, entry)| (key.to_owned(), entry)).collect();
        entries.extend(self.disks().map(|(serial, disk)| (disk.key(), Entry::Options("file", disk.options(serial)))));
        for (index, nic) in self.nics.iter().enumerate() {
            entries.insert(format!("net{index}"), Entry::Nic(nic.options(self.filtered)));
        }
        for (index, device) in self.pci.iter().enumerate() {
            entries.insert(format!("hostpci{index}"), Entry::Options("host", device.options()));
        }
        entries
    }
}
