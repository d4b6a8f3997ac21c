//! From a VM as it was found to the hardware attributes. What has not changed keeps the user's spelling.

use tf_provider::value::Value;

use super::disks::DiskModel;
use super::model::{CommonModel, PciModel};
use super::network::NicModel;
use crate::lifecycle::spec::VmSpec;
use crate::proxmox::hardware::{Extra, Nic, PciDevice, PciSource};
use crate::resources::support::{TextMap, Unset, items, maybe_text, text, text_map};

pub trait Note<V> {
    /// Takes the value that was seen, if it is not the known one.
    fn note<'a, T: PartialEq>(&mut self, known: &T, seen: &'a T, spell: impl FnOnce(&'a T) -> Value<V>);
}

impl<V> Note<V> for Value<V> {
    fn note<'a, T: PartialEq>(&mut self, known: &T, seen: &'a T, spell: impl FnOnce(&'a T) -> Self) {
        if known != seen {
            *self = spell(seen);
        }
    }
}

pub fn note_extra(model: &mut TextMap, known: &Extra, seen: &Extra) {
    model.note(known, seen, text_map);
}

impl CommonModel {
    /// Brings a state that stands for `known` up to what was `seen`.
    pub fn record(&mut self, known: &VmSpec, seen: &VmSpec) {
        let (was, is) = (&known.hardware, &seen.hardware);

        self.name = text(&is.name);
        self.host = text(&seen.host);
        self.description.note(&known.notes, &seen.notes, text);

        self.pool = maybe_text(seen.pool.as_ref());
        self.settings.record(&was.settings, &is.settings);
        self.started = seen.started.into();
        self.ha.note(&known.ha, &seen.ha, |ha| ha.map(Into::into).into());
        self.pci.note(&was.pci, &is.pci, |devices| {
            Value::Value(devices.iter().map(|device| Value::Value(device.into())).collect())
        });
        self.firewall.note(&known.firewall, &seen.firewall, |firewall| firewall.as_ref().map(Into::into).into());
        note_extra(&mut self.extra_config, &was.extra, &is.extra);

        self.data_disks.iter_mut().for_each(|disks| {
            disks.retain(|serial, _| is.data_disks.contains_key(serial) || is.attached.contains_key(serial))
        });
        let own = is.data_disks.iter().filter(|(serial, _)| !was.data_disks.contains_key(*serial));
        let attached = is.attached.iter().filter(|(serial, _)| !was.attached.contains_key(*serial));
        let own = own.map(|(serial, disk)| (serial, DiskModel::place_of(disk)));
        for (serial, disk) in own.chain(attached.map(|(serial, disk)| (serial, DiskModel::of_attachment(disk)))) {
            self.data_disks.default_to([]);
            self.data_disks.iter_mut().for_each(|disks| drop(disks.insert(serial.clone(), disk.clone().into())));
        }
        for (serial, disk) in self.known_disks() {
            if let Some((known, seen)) = serial.and_then(|serial| was.attached.get(serial).zip(is.attached.get(serial)))
            {
                disk.record_options(&known.options, &seen.options);
            }
            let pair = serial.map_or(Some((&was.disk, &is.disk)), |serial| {
                is.data_disks.get(serial).map(|seen| (was.data_disks.get(serial).unwrap_or(seen), seen))
            });
            pair.into_iter().for_each(|(known, seen)| disk.record(known, seen));
        }
        for nics in self.network.iter_mut() {
            // What the guest made of a NIC that an edit left behind is not known.
            let found = |(at, nic): (usize, &Nic)| {
                Value::Value(NicModel {
                    mac: text(nic.mac),
                    primary: (at == 0).into(),
                    dhcp: false.into(),
                    ..NicModel::default()
                })
            };
            nics.truncate(is.nics.len());
            nics.extend(is.nics.iter().enumerate().skip(nics.len()).map(found));
        }
        for ((at, nic), seen) in items(&mut self.network).zip(&is.nics) {
            nic.record(was.nics.get(at).unwrap_or(seen), seen);
        }
    }
}

impl From<&PciDevice> for PciModel {
    fn from(device: &PciDevice) -> Self {
        let (mapping, id) = match &device.source {
            PciSource::Mapping(name) => (text(name), Value::Null),
            PciSource::Address(address) => (Value::Null, text(address)),
        };
        let (pcie, rombar, primary_gpu) = (device.pcie.into(), device.rombar.into(), device.primary_gpu.into());
        Self { mapping, id, pcie, rombar, primary_gpu, mdev: device.mdev.clone().into() }
    }
}
