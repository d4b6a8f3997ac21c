//! What an imported or cloned VM was found with. It keeps each such value until that attribute is first set.
//!
//! An attribute without a default must stay null in state while it is unset, so the found values are kept in a map of
//! their own, by path. The rest of the provider sees a model that wears them.

use std::collections::BTreeMap;

use ipnet::IpNet;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tf_provider::value::Value;

use super::claim::{UNCLAIMED, claimed_key};
use super::disks::DiskModel;
use super::model::CommonModel;
use super::network::NicModel;
use crate::lifecycle::spec::VmSpec;
use crate::lifecycle::vm::Discovered;
use crate::nocloud::Autoconf;
use crate::resources::support::{Unset, items, maybe_text, text, text_map};

/// Values as JSON, by path, such as `network.0.vlan`. Under `network` itself is the number of NICs.
pub type Inherited = BTreeMap<String, String>;

/// One attribute, whatever its type.
pub trait Slot {
    fn is_unset(&self) -> bool;
    fn load(&mut self, json: &str);
    fn save(&self) -> String;
    fn leave_open(&mut self);
}

impl<T: Clone + Serialize + DeserializeOwned> Slot for Value<T> {
    fn is_unset(&self) -> bool {
        self.is_null()
    }

    fn load(&mut self, json: &str) {
        *self = serde_json::from_str::<Option<T>>(json).ok().flatten().into();
    }

    fn save(&self) -> String {
        serde_json::to_string(&self.as_ref_option()).unwrap_or_default()
    }

    fn leave_open(&mut self) {
        self.defer();
    }
}

/// An attribute's path, whether the state may show a value that the user did not set, and the attribute.
pub type Place<'a> = (String, bool, &'a mut dyn Slot);

macro_rules! places {
    ($prefix:expr, $of:expr; shown: $($shown:ident)+; hidden: $($hidden:ident)+) => {
        [
            $((format!("{}{}", $prefix, stringify!($shown)), true, &mut $of.$shown as &mut dyn Slot),)+
            $((format!("{}{}", $prefix, stringify!($hidden)), false, &mut $of.$hidden as &mut dyn Slot),)+
        ]
    };
}

pub fn disk_places<'a>(prefix: &str, disk: &'a mut DiskModel) -> Vec<Place<'a>> {
    let is_attached = !disk.volume.is_null();
    let mut all =
        Vec::from(places!(prefix, disk; shown: storage size_gib bus slot discard ssd iothread; hidden: cache volume));
    all.truncate(all.len() - usize::from(prefix == "disk." || (prefix.starts_with(UNCLAIMED) && !is_attached)));
    all
}

impl CommonModel {
    /// Reads the `inherited` attribute.
    pub fn inheritance(&self) -> Inherited {
        self.inherited.iter().flatten().map(|(path, json)| (path.clone(), json.clone().unwrap_or_default())).collect()
    }

    /// Whether nobody has said which disk of a VM that was found is its boot disk.
    pub fn guesses_boot_disk(&self) -> bool {
        self.inheritance().keys().any(|path| path == "disk.bus" || path == "disk.slot")
    }

    /// Changes that, without emptying it.
    pub fn edit_inheritance(&mut self, change: impl FnOnce(&mut Self, &mut Inherited)) {
        let mut inherited = self.inheritance();
        change(self, &mut inherited);
        if !inherited.is_empty() {
            self.inherited = text_map(&inherited);
        }
    }

    pub(super) fn places(&mut self) -> Vec<Place<'_>> {
        let mut all = self.settings.places();
        all.extend(places!("", self; shown: secure_boot started; hidden: description pool pci firewall));
        if let Value::Value(disk) = &mut self.disk {
            all.extend(disk_places("disk.", disk));
        }
        for (name, disk) in self.data_disks.iter_mut().flatten() {
            all.extend(disk.iter_mut().flat_map(|disk| disk_places(&(claimed_key(name) + "."), disk)));
        }
        for (index, nic) in items(&mut self.network) {
            let prefix = format!("network.{index}.");
            all.extend(
                places!(prefix, nic; shown: bridge dhcp; hidden: vlan mtu firewall address gateway address6 gateway6),
            );
        }
        all
    }

    /// A VM as it was found, and all of that as an inheritance.
    pub fn discovered(found: &Discovered) -> (Self, Inherited) {
        let (vm, hardware) = (&found.vm, &found.vm.hardware);
        let nic = |(index, nic): (usize, &crate::proxmox::hardware::Nic)| {
            let given = found.addresses.as_ref().and_then(|addresses| addresses.get(index));
            let drawn = |is_ipv4: bool| {
                let own = found.listed.iter().find(|it| it.nic == index && it.address.is_ipv4() == is_ipv4)?;
                Some((IpNet::new(own.address, own.prefix).ok()?, own.gateway))
            };
            let (ipv4, ipv6) = given.map_or((drawn(true), drawn(false)), |given| (given.ipv4, given.ipv6));
            Value::Value(NicModel {
                mac: text(nic.mac),
                primary: (index == 0).into(),
                dhcp: given.map_or(ipv4.or(ipv6).is_none(), |given| given.dhcp).into(),
                address: maybe_text(ipv4.map(|(address, _)| address)),
                gateway: maybe_text(ipv4.and_then(|(_, gateway)| gateway)),
                address6: maybe_text(ipv6.map(|(address, _)| address))
                    .or(maybe_text(given.and_then(|given| given.mode6))),
                firewall: nic.is_exempt.then_some(false).into(),
                gateway6: maybe_text(ipv6.and_then(|(_, gateway)| gateway)),
                ..NicModel::default()
            })
        };
        let mut model = Self {
            vm_id: vm.id.map(i64::from).into(),
            secure_boot: found.secure_boot.into(),
            disk: Value::Value(DiskModel::place_of(&hardware.disk)),
            network: Value::Value(hardware.nics.iter().enumerate().map(nic).collect()),
            ..Self::default()
        };
        let mut bare = VmSpec { notes: String::new(), firewall: None, ..vm.clone() };
        (bare.hardware.settings, bare.hardware.pci) = Default::default();
        model.record(&bare, vm);
        let mut inherited: Inherited = model.places().into_iter().map(|(path, _, slot)| (path, slot.save())).collect();
        inherited.insert("network".to_owned(), hardware.nics.len().to_string());
        (model, inherited)
    }

    /// Takes out of an inheritance what this configuration sets, and what would contradict that.
    pub fn override_inherited(&mut self, inherited: &mut Inherited) {
        if !(self.network.is_null() && inherited.contains_key("network")) {
            let count =
                if self.network.is_null() { 1 } else { self.network.as_ref_option().map_or(usize::MAX, Vec::len) };
            let index = |path: &str| path.strip_prefix("network.")?.split('.').next()?.parse::<usize>().ok();
            inherited.retain(|path, _| path != "network" && index(path).is_none_or(|index| index < count));
        }
        for (index, nic) in items(&mut self.network) {
            let contradicted: &[&str] = match () {
                () if nic.dhcp == true.into() => &["address", "gateway"],
                () if !nic.address.is_null() => &["dhcp"],
                () if !nic.address_pool.is_null() => &["address", "gateway", "dhcp"],
                () => &[],
            };
            let is_automatic = nic.address6.as_deref_option().is_some_and(|mode| mode.parse::<Autoconf>().is_ok());
            contradicted
                .iter()
                .chain(is_automatic.then_some(&"gateway6"))
                .chain(["address6", "gateway6"].iter().filter(|_| !nic.address_pool6.is_null()))
                .for_each(|name| drop(inherited.remove(&format!("network.{index}.{name}"))));
        }
        if !self.data_disks.is_unknown() {
            let kept: Vec<String> = self.data_disk_names().iter().map(|name| claimed_key(name)).collect();
            inherited
                .retain(|path, _| !path.starts_with("data_disks[") || kept.iter().any(|key| path.starts_with(key)));
        }
        // A VM that says nothing of ballooning reads as having all its memory for a minimum, however much that is.
        if self.settings.memory_mib.is_value()
            && inherited.contains_key("balloon_mib")
            && inherited.get("balloon_mib") == inherited.get("memory_mib")
        {
            inherited.insert("balloon_mib".to_owned(), self.settings.memory_mib.save());
        }
        for (path, _, _) in self.places().iter().filter(|(_, _, slot)| !slot.is_unset()) {
            inherited.remove(path);
        }
    }

    /// Fills what is unset from an inheritance.
    pub fn take_inherited(&mut self, inherited: &Inherited) {
        self.disk.default_to(DiskModel::default());
        let count = inherited.get("network").and_then(|count| count.parse::<u8>().ok()).unwrap_or(1);
        self.network.default_to(vec![Value::Value(NicModel::default()); count.into()]);
        for (path, _, slot) in self.places().into_iter().filter(|(_, _, slot)| slot.is_unset()) {
            inherited.get(&path).into_iter().for_each(|json| slot.load(json));
        }
        for (name, disk) in self.known_disks() {
            disk.keeps_serial =
                name.is_some_and(|name| inherited.get(&claimed_key(name)).is_some_and(|its| its != name));
        }
    }

    /// Talos asks for a lease on a first NIC to which the cloud-init drive gives nothing.
    pub fn lease_if_unaddressed(&mut self, inherited: &mut Inherited) {
        let is_bare = |nic: &&mut NicModel| nic.address.is_null() && nic.fixed_address6().is_null();
        let first = items(&mut self.network).map(|(_, nic)| nic).next().filter(is_bare);
        if let Some((nic, json)) = first.zip(inherited.get_mut("network.0.dhcp")) {
            nic.dhcp = true.into();
            *json = nic.dhcp.save();
        }
    }

    /// Moves the inherited values, as they are now, back into the inheritance.
    pub fn store_inherited(&mut self, inherited: &mut Inherited) {
        if let (Some(count), Value::Value(nics)) = (inherited.get_mut("network"), &self.network) {
            *count = nics.len().to_string();
        }
        for (path, is_shown, slot) in self.places() {
            if let Some(json) = inherited.get_mut(&path) {
                *json = slot.save();
                if !is_shown {
                    slot.load("null");
                }
            }
        }
    }

    /// Marks what a clone will take from its source as known only after the apply, which may change that source first.
    pub fn await_inheritance(&mut self) {
        self.disk.default_to(DiskModel::default());
        self.network.defer();
        self.places().into_iter().filter(|(_, is_shown, _)| *is_shown).for_each(|(_, _, slot)| slot.leave_open());
    }
}
