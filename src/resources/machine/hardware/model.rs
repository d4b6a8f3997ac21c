//! The attributes that every VM has, as they travel, and their defaults. A default never changes between releases.

use std::collections::BTreeMap;
use std::net::IpAddr;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tf_provider::value::Value;

use super::disks::DiskModel;
use super::firewall::FirewallModel;
use super::ha::HaModel;
use super::network::NicModel;
use super::settings::SettingsModel;
use crate::lifecycle::spec::Memo;
use crate::mac::Mac;
use crate::resources::shared::Handle;
use crate::resources::support::timeouts::TimeoutsModel;
use crate::resources::support::{Flag, Number, Text, TextMap, Texts, Unset, items, maybe_text, texts};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CommonModel {
    pub name: Text,
    pub host: Text,
    pub hosts: Texts,
    /// Its own `hosts` or its cluster's, if its configuration names no `host`.
    #[serde(skip)]
    pub candidates: Option<Texts>,
    /// Whether it describes a VM that there is.
    #[serde(skip)]
    pub exists: bool,
    pub ha: Value<HaModel>,
    pub vm_id: Number,
    pub description: Text,
    pub pool: Text,
    #[serde(flatten)]
    pub settings: SettingsModel,
    pub secure_boot: Flag,
    #[serde(serialize_with = "DiskModel::serialize_boot_disk")]
    pub disk: Value<DiskModel>,
    pub data_disks: Value<BTreeMap<String, Value<DiskModel>>>,
    pub network: Value<Vec<Value<NicModel>>>,
    pub pci: Value<Vec<Value<PciModel>>>,
    pub firewall: Value<FirewallModel>,
    pub started: Flag,
    pub migration: Text,
    pub extra_config: TextMap,
    pub timeouts: Value<TimeoutsModel>,
    pub inherited: TextMap,
    #[serde(flatten)]
    pub outputs: Outputs,
}

/// What the provider says of a guest.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Outputs {
    pub address: Text,
    pub creation_id: Text,
    pub change: Text,
    pub drift: Texts,
    /// Kept as private data, from the refresh through the plan to the apply.
    #[serde(skip)]
    pub memo: Memo,
}

impl Outputs {
    pub fn first(address: Text, creation_id: Text, change: Text) -> Self {
        Self { address, creation_id, change, drift: texts([""; 0]), memo: Memo::default() }
    }

    /// Its memo, with the revision that its `change` stands for.
    pub fn revised_memo(&self) -> Memo {
        let hash = digest(&SHA256, self.change.as_deref_option().unwrap_or_default().as_bytes());
        Memo { revision: hex::encode(&hash.as_ref()[..4]), ..self.memo.clone() }
    }

    /// Where the guest was last seen.
    pub fn last_address(&self) -> Option<IpAddr> {
        self.address.as_deref_option()?.parse().ok()
    }
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PciModel {
    pub mapping: Text,
    pub id: Text,
    pub pcie: Flag,
    pub rombar: Flag,
    pub primary_gpu: Flag,
    pub mdev: Text,
}

impl CommonModel {
    /// Fills in the defaults, and what was chosen when the `prior` VM was made. What is yet to be chosen stays null.
    pub fn fill(&mut self, prior: Option<&Self>, cluster: &Value<Handle>) {
        self.exists = prior.is_some();
        let none = Self::default();
        let prior = prior.unwrap_or(&none);
        self.vm_id.inherit(&prior.vm_id);
        self.fill_host(prior, cluster);
        self.secure_boot.default_to(false);
        self.settings.firmware.inherit(&self.secure_boot.and_then(|secure| maybe_text(secure.then_some("uefi"))));
        self.settings.fill();
        self.started.default_to(true);

        self.disk.default_to(DiskModel::default());
        if let Value::Value(disk) = &mut self.disk {
            disk.size_gib.default_to(32);
            disk.fill(prior.disk.as_ref_option());
            disk.slot.default_to(0);
        }
        for (serial, disk) in self.known_data_disks() {
            disk.fill(prior.data_disks.as_ref_option().and_then(|disks| disks.get(serial)?.as_ref_option()));
        }
        self.network.default_to([Value::Value(NicModel::default())]);
        NicModel::fill_primary(&mut self.network);
        for (index, nic) in items(&mut self.network) {
            let prior = prior.network.as_ref_option().and_then(|nics| nics.get(index)?.as_ref_option());
            nic.fill_from_pools(prior, cluster);
            nic.fill(prior);
        }
        for (_, device) in items(&mut self.pci) {
            device.pcie.default_to(false);
            device.rombar.default_to(true);
            device.primary_gpu.default_to(false);
        }
        self.firewall.iter_mut().for_each(FirewallModel::fill);
    }

    /// Marks what is yet to be chosen as known only after the apply.
    pub fn defer_choices(&mut self) {
        self.vm_id.defer();
        self.defer_placement();
        for (_, disk) in self.known_disks() {
            if !disk.volume.is_value() {
                disk.storage.defer();
            }
            disk.slot.defer();
        }
        for (_, nic) in items(&mut self.network) {
            nic.bridge.defer();
            nic.mac.defer();
        }
    }

    /// The serials of the data disks.
    pub fn data_disk_names(&self) -> Vec<String> {
        self.data_disks.iter().flat_map(BTreeMap::keys).cloned().collect()
    }

    /// The MAC addresses that are set or were chosen, by NIC.
    pub fn macs(&self) -> impl Iterator<Item = (usize, Mac)> {
        let nics = self.network.iter().flatten().enumerate();
        nics.filter_map(|(index, nic)| Some((index, nic.as_ref_option()?.mac.as_deref_option()?.parse().ok()?)))
    }

    /// The boot disk, then the data disks with their serials.
    pub fn known_disks(&mut self) -> impl Iterator<Item = (Option<&String>, &mut DiskModel)> {
        let data = self
            .data_disks
            .iter_mut()
            .flatten()
            .filter_map(|(serial, disk)| Some((Some(serial), disk.as_mut_option()?)));
        self.disk.iter_mut().map(|disk| (None, disk)).chain(data)
    }

    fn known_data_disks(&mut self) -> impl Iterator<Item = (&String, &mut DiskModel)> {
        self.known_disks().filter_map(|(serial, disk)| Some((serial?, disk)))
    }
}
