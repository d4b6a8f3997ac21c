//! What a hand can do to a VM that no value of its hardware stands for, and the write that undoes it.

use serde::{Deserialize, Serialize};

use super::{Disk, Hardware, nic};
use crate::proxmox::{ConfigEdit, VmConfig, VmId, VolumeId};

/// One such thing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Damage {
    /// The boot order lacks the boot disk.
    BootOrder,
    /// The NIC at this position has no bridge.
    Unplugged(usize),
    /// The data disk with this serial, or the boot disk, is out of its slot, and can only be this volume.
    Detached(Option<String>, VolumeId),
    /// The same, but it may be any of these, or gone. A volume that is detached keeps no serial.
    Missing(Option<String>, Vec<VolumeId>),
}

impl Damage {
    /// Whether a new boot disk would mend it.
    pub fn is_of_boot_disk(&self) -> bool {
        matches!(self, Self::BootOrder | Self::Detached(None, _) | Self::Missing(None, _))
    }
}

impl Hardware {
    /// The damage to the `live` configuration of VM `id`. Until a restart, another may be `in_effect`.
    pub fn damage(&self, id: VmId, live: &VmConfig, in_effect: &VmConfig) -> Vec<Damage> {
        let has_moved = |serial: &str| live.disks().any(|(key, _)| live.serial(key).as_deref() == Some(serial));
        let is_missing = |(serial, disk): &(Option<&str>, &Disk)| {
            live.volume(&disk.key()).is_none() && !serial.is_some_and(has_moved)
        };
        let is_stray = |(key, volume): &(&str, VolumeId)| {
            volume.owner() == Some(id) && live.serial(key).is_none() && self.disks().all(|(_, disk)| disk.key() != *key)
        };
        let missing = Vec::from_iter(self.disks().filter(is_missing));
        let strays = Vec::from_iter(live.disks().filter(is_stray));
        let disks = missing.iter().map(|(serial, disk)| {
            let serial = serial.map(str::to_owned);
            match (in_effect.volume(&disk.key()), &strays[..]) {
                (Some(volume), _) => Damage::Detached(serial, volume),
                (_, [(key, volume)])
                    if missing.len() == 1 && key.starts_with("unused") && volume.storage == disk.storage =>
                {
                    Damage::Detached(serial, volume.clone())
                }
                _ => Damage::Missing(serial, strays.iter().map(|(_, volume)| volume.clone()).collect()),
            }
        });
        let lacks_bridge =
            |at: &usize| live.get(&format!("net{at}")).is_some_and(|text| nic::parse(text).get("bridge").is_none());
        let (order, boot_disk) = (live.boot_order(), self.disk.key());
        let skips_disk = !order.contains(&boot_disk) && (!order.is_empty() || live.volume(&boot_disk).is_none());
        let nics = (0..self.nics.len()).filter(lacks_bridge).map(Damage::Unplugged);
        disks.chain(nics).chain(skips_disk.then_some(Damage::BootOrder)).collect()
    }

    /// The write that undoes some damage, as far as one can. Writing what is in effect takes a pending change back.
    pub fn repair(&self, damage: &[Damage], live: &VmConfig, in_effect: &VmConfig) -> ConfigEdit {
        let (entries, boot_disk) = (self.entries(), self.disk.key());
        let rewritten = |key: String, text: &str| Some((key.clone(), entries.get(&key)?.over(None, text)));
        let write = |damage: &Damage| match damage {
            Damage::Unplugged(at) => rewritten(format!("net{at}"), live.get(&format!("net{at}"))?),
            Damage::Detached(serial, volume) => {
                let key = self.slot_of(serial.as_deref())?;
                let text = in_effect.get(&key).map_or(volume.to_string(), str::to_owned);
                rewritten(key, &text)
            }
            Damage::BootOrder => {
                let mut order = in_effect.boot_order();
                if !order.contains(&boot_disk) {
                    order.insert(0, boot_disk.clone());
                }
                order.retain(|key| *key == boot_disk || live.get(key).is_some());
                Some(("boot".to_owned(), format!("order={}", order.join(";"))))
            }
            Damage::Missing(..) => None,
        };
        ConfigEdit { set: damage.iter().filter_map(write).collect(), delete: Vec::new() }
    }
}

#[cfg(test)]
mod tests {
    use super::super::tests::{disk, sample};
    use super::*;

    const DATA: &str = "lvm:vm-100-disk-1";

    fn found(keys: &[(&str, &str)], in_effect: &[(&str, &str)]) -> (Vec<Damage>, Vec<String>) {
        let mut hardware = sample();
        hardware.data_disks.insert("data".into(), disk(1));
        let config = |more: &[&[(&str, &str)]]| {
            let keys = [("virtio0", "lvm:vm-100-disk-0"), ("boot", "order=virtio0")].into_iter().chain(more.concat());
            VmConfig(keys.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
        };
        let (live, in_effect) = (config(&[keys]), config(&[keys, in_effect]));
        let damage = hardware.damage(100.try_into().unwrap(), &live, &in_effect);
        let writes = hardware.repair(&damage, &live, &in_effect).set.into_iter();
        (damage, writes.map(|(key, value)| format!("{key}: {value}")).collect())
    }

    #[test]
    fn a_disk_is_attached_again_only_if_it_can_be_no_other() {
        let (serial, volume) = (|| Some("data".to_owned()), || DATA.parse::<VolumeId>().unwrap());
        let again = (
            vec![Damage::Detached(serial(), volume())],
            vec![format!("virtio1: {DATA},discard=on,iothread=1,serial=data")],
        );
        assert_eq!(found(&[("unused0", DATA)], &[]), again);
        assert_eq!(found(&[("unused0", "lvm:vm-100-disk-7")], &[("virtio1", DATA)]), again);
        assert_eq!(found(&[("scsi1", DATA)], &[]), (vec![Damage::Missing(serial(), vec![volume()])], vec![]));
        assert_eq!(found(&[("scsi1", "lvm:vm-9999-pvc")], &[]), (vec![Damage::Missing(serial(), vec![])], vec![]));
        assert!(matches!(
            found(&[("unused0", DATA), ("unused1", "lvm:vm-100-disk-7")], &[]).0[..],
            [Damage::Missing(..)]
        ));
        assert_eq!(found(&[("virtio5", "lvm:vm-100-disk-1,serial=data")], &[]).0, []);
    }

    #[test]
    fn the_boot_disk_and_the_bridge_are_put_back() {
        let keys = [("virtio1", DATA), ("boot", "order=net0"), ("net0", "e1000=02:00:00:00:00:01,rate=5")];
        let writes = ["boot: order=virtio0;net0", "net0: e1000=02:00:00:00:00:01,bridge=vmbr0,rate=5"];
        assert_eq!(found(&keys, &[]), (vec![Damage::Unplugged(0), Damage::BootOrder], writes.map(String::from).into()));
    }
}
