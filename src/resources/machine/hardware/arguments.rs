//! A VM that was found, as someone would write it.

use tf_provider::value::Value;

use super::claim::UNCLAIMED;
use super::disks::DiskModel;
use super::inherit::{Place, disk_places};
use super::model::CommonModel;
use super::parse::is_serial;
use crate::resources::support::{Unset, items};

impl CommonModel {
    /// Turns a state that wears its inheritance into arguments. It leaves out what follows from others, and what a
    /// successor of the VM should choose for itself.
    pub fn into_arguments(mut self) -> Self {
        self.vm_id = Value::Null;
        if self.settings.balloon_mib == self.settings.memory_mib {
            self.settings.balloon_mib = Value::Null;
        }
        for (_, nic) in items(&mut self.network) {
            nic.primary = Value::Null;
            if nic.address.is_value() {
                nic.dhcp = Value::Null;
            }
        }
        self.name_own_disks();
        self
    }

    /// Unsets every argument that can be inherited, and returns them. A data disk keeps the place that it is found by.
    pub fn take_arguments(&mut self) -> Vec<(String, String)> {
        let names_disk =
            |path: &str| path.starts_with("data_disks") && (path.ends_with(".bus") || path.ends_with(".slot"));
        let set = self.places().into_iter().filter(|(path, _, slot)| !slot.is_unset() && !names_disk(path));
        let take = |(path, _, slot): Place<'_>| {
            let json = slot.save();
            slot.load("null");
            (path, json)
        };
        set.map(take).collect()
    }

    /// Sets one of them again.
    pub fn put_argument(&mut self, (path, json): &(String, String)) {
        self.places().into_iter().filter(|(own, ..)| own == path).for_each(|(_, _, slot)| slot.load(json));
    }

    /// Makes a data disk of each that the VM owns. Those of others, as a CSI driver attaches them, come and go.
    fn name_own_disks(&mut self) {
        let inherited = self.inheritance();
        for (key, serial) in &inherited {
            let Some(place) = key.strip_prefix(UNCLAIMED).filter(|place| !place.contains('.')) else { continue };
            if inherited.contains_key(&format!("{key}.volume")) {
                continue;
            }
            let mut disk = DiskModel::default();
            for (path, _, slot) in disk_places(&format!("{key}."), &mut disk) {
                inherited.get(&path).into_iter().for_each(|json| slot.load(json));
            }
            let is_name = !serial.is_empty() && is_serial(serial) && !self.data_disk_names().contains(serial);
            let name = if is_name { serial } else { place };
            self.data_disks.default_to([]);
            self.data_disks.iter_mut().for_each(|disks| drop(disks.insert(name.to_owned(), disk.clone().into())));
        }
    }
}
