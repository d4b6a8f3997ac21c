//! The disks that a VM was found with, which become data disks once the configuration names them.
//!
//! Until then an inheritance keeps each under its slot, as `disks.scsi1`; afterwards under its name, as
//! `data_disks[data]`. That key holds its serial, and the keys below it its settings.

use tf_provider::value::Value;

use super::disks::DiskModel;
use super::inherit::{Inherited, Slot, disk_places};
use super::model::CommonModel;
use crate::lifecycle::vm::OtherDisk;
use crate::resources::support::Unset;

pub const UNCLAIMED: &str = "disks.";

pub fn claimed_key(name: &str) -> String {
    format!("data_disks[{name}]")
}

/// Those disks, as part of an inheritance.
pub fn unclaimed_disks(found: &[OtherDisk]) -> Inherited {
    let mut inherited = Inherited::new();
    for OtherDisk { key, serial, own, attached } in found {
        let own = own.as_ref().map(|disk| {
            let mut model = DiskModel::place_of(disk);
            model.record(disk, disk);
            model
        });
        let Some(mut model) = own.or(attached.as_ref().map(DiskModel::of_attachment)) else { continue };
        let places = disk_places(&format!("{UNCLAIMED}{key}."), &mut model);
        inherited.extend(places.into_iter().map(|(path, _, slot)| (path, slot.save())));
        inherited.insert(format!("{UNCLAIMED}{key}"), serial.clone().unwrap_or_default());
    }
    inherited
}

impl CommonModel {
    /// Gives this state the found disks that a configuration names for the first time, by their place, their serial or
    /// their volume.
    /// They then count as having been there all along, so that only what the configuration changes is an edit.
    pub fn claim(&mut self, config: &Self, inherited: &mut Inherited) {
        let known = self.data_disk_names();
        for (name, disk) in config.data_disks.iter().flatten().filter(|(name, _)| !known.contains(name)) {
            let Some(disk) = disk.as_ref_option() else { continue };
            let is_meant = |(key, serial): &(&String, &String)| {
                let Some(place) = key.strip_prefix(UNCLAIMED).filter(|place| !place.contains('.')) else {
                    return false;
                };
                // A disk of its own has none.
                let volume = inherited.get(&format!("{key}.volume")).map_or("null", String::as_str);
                match (&disk.bus, disk.slot) {
                    _ if disk.volume.is_unknown() || volume != disk.volume.save() => false,
                    _ if disk.volume.is_value() => true,
                    (Value::Value(bus), Value::Value(slot)) => place == format!("{bus}{slot}"),
                    (Value::Value(bus), Value::Null) => *serial == name && place.starts_with(bus),
                    (Value::Null, Value::Value(slot)) => place == format!("virtio{slot}"),
                    (Value::Null, Value::Null) => *serial == name,
                    _ => false,
                }
            };
            let Some(old) = inherited.iter().find(is_meant).map(|(key, _)| key.clone()) else { continue };
            let renamed = |(path, value): (String, String)| match path.strip_prefix(&old) {
                Some(rest) if rest.is_empty() || rest.starts_with('.') => (claimed_key(name) + rest, value),
                _ => (path, value),
            };
            *inherited = std::mem::take(inherited).into_iter().map(renamed).collect();
            self.data_disks.default_to([]);
            self.data_disks.iter_mut().for_each(|disks| drop(disks.insert(name.clone(), DiskModel::default().into())));
        }
        self.take_inherited(inherited);
    }
}
