//! What is chosen once, when a VM, disk or NIC is made: storages, slots, bridges and MAC addresses.

use std::collections::BTreeSet;

use aws_lc_rs::digest::{SHA256, digest};
use tf_provider::value::Value;

use super::model::CommonModel;
use crate::lifecycle::vm::OtherDisk;
use crate::lifecycle::{Finding, Subject};
use crate::mac::Mac;
use crate::proxmox::Content;
use crate::proxmox::hardware::Bus;
use crate::resources::support::{Choices, Unset, items, maybe_text, text};

impl CommonModel {
    /// Whether the slot or the storage of any disk is open.
    pub fn has_unplaced_disk(&self) -> bool {
        let mut disks = self.disk.iter().chain(self.data_disks.iter().flatten().flat_map(|(_, disk)| disk));
        disks.any(|disk| !(disk.slot.is_value() && disk.storage.is_value()))
    }

    /// Gives each data disk whose place is open that of the disk with its serial among those that a VM has. Returns the
    /// slots that the other disks take.
    pub fn claim_disks(&mut self, found: &[OtherDisk]) -> BTreeSet<String> {
        let mut occupied: BTreeSet<String> = found.iter().map(|disk| disk.key.clone()).collect();
        for (serial, disk) in self.known_disks() {
            let is_twin = |twin: &&OtherDisk| match &twin.attached {
                Some(attached) => disk.volume == text(&attached.backing),
                None => {
                    disk.volume.is_null() && serial.is_some() && twin.own.is_some() && twin.serial.as_ref() == serial
                }
            };
            let Some(twin) = found.iter().find(is_twin) else { continue };
            if let Some(slot) =
                disk.bus.as_deref_option().and_then(|bus| twin.key.strip_prefix(bus)?.parse::<i64>().ok())
            {
                disk.slot.default_to(slot);
                disk.storage.inherit(&maybe_text(twin.own.as_ref().map(|own| &own.storage)));
                occupied.remove(&twin.key);
            }
        }
        occupied
    }

    /// Makes every choice that is still open.
    pub fn choose(&mut self, choices: &mut Choices<'_>) {
        let mut boot_storage = Value::Null;
        for (serial, disk) in self.known_disks() {
            if !disk.volume.is_value() {
                disk.storage.inherit(&boot_storage);
                choices.pick(&mut disk.storage, |facts| {
                    facts.only_storage(Content::Images, Subject::Disk(serial.cloned(), "storage"))
                });
            }
            boot_storage.inherit(&disk.storage);
            if let (Value::Value(bus), Value::Value(slot)) = (&disk.bus, disk.slot) {
                choices.occupied.insert(format!("{bus}{slot}"));
            }
        }
        for (serial, disk) in self.known_disks().filter(|(_, disk)| disk.slot.is_null()) {
            let bus = disk.bus.as_deref_option().and_then(|bus| bus.parse::<Bus>().ok());
            let free =
                bus.and_then(|bus| (0..=bus.last_slot()).find(|slot| choices.occupied.insert(format!("{bus}{slot}"))));
            if let (Some(bus), None) = (bus, free) {
                let detail = format!("Every slot on the {bus} bus is in use. Put this disk on another `bus`.");
                choices.findings.push(Finding::error(Subject::Disk(serial.cloned(), "bus"), "No free slot", detail));
            }
            disk.slot = free.map_or(Value::Unknown, |slot| i64::from(slot).into());
        }
        for (index, nic) in items(&mut self.network) {
            choices.pick(&mut nic.bridge, |facts| facts.only_bridge(Subject::Nic(index, "bridge")));
            let hash = digest(&SHA256, format!("{}\n{index}", choices.identity).as_bytes());
            nic.mac.default_to(Mac::local(hash.as_ref().first_chunk().copied().unwrap_or_default()).to_string());
        }
    }
}
