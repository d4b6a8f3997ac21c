//! The writes that turn a live VM into the wanted one.

use super::entries::BASELINE;
use super::{Attachment, Disk, Firmware, Hardware, extra};
use crate::proxmox::{ConfigEdit, Properties, VmConfig};

/// What is still to do. Keys and options that neither side mentions are left as they are.
#[derive(Debug, Default, PartialEq)]
pub struct Changes {
    /// One write to the configuration.
    pub edit: ConfigEdit,
    /// The slots of the EFI and TPM disks that follow the boot disk to its storage.
    pub followers: Vec<String>,
    /// Disks to move to their storage or format.
    pub moves: Vec<Disk>,
    /// Disks to grow to their size.
    pub growths: Vec<Disk>,
}

impl Hardware {
    /// The changes that make `live`, which we last knew as `known`, into this hardware.
    pub fn changes(&self, known: &Self, live: &VmConfig) -> Changes {
        let seen = known.observe(live);
        let (old, new) = (seen.entries(), self.entries());
        let mut changes = Changes::default();
        let already = Self { extra: extra::observe(&self.extra, &known.extra, live), ..self.observe(live) }.entries();
        for (key, setting) in &new {
            let dropped_options = old.get(key).is_some_and(|old| old != setting && Some(old) != already.get(key));
            if already.get(key) != Some(setting) || dropped_options {
                changes.edit.set.insert(key.clone(), setting.over(old.get(key), live.get(key).unwrap_or_default()));
            }
        }
        // Without that key, the least memory follows the most.
        if live.get("balloon").is_none() && self.settings.balloon_mib == self.settings.memory_mib {
            changes.edit.set.remove("balloon");
        }
        for (key, entry) in old.iter().filter(|(key, _)| !new.contains_key(*key)) {
            let Some(text) = live.get(key) else { continue };
            let usual = BASELINE.into_iter().find(|(usual, _)| usual == key).map(|(_, value)| value.to_owned());
            match usual.or_else(|| entry.remainder(text)) {
                Some(rest) if Properties::parse(&rest, "") == Properties::parse(text, "") => {}
                Some(rest) => drop(changes.edit.set.insert(key.clone(), rest)),
                None => changes.edit.delete.push(key.clone()),
            }
        }
        // Naming a size for a slot that is in use would make a new disk and detach the old one.
        let is_missing = |key: &str| live.volume(key).is_none();
        // UEFI runs without a disk for its variables too.
        let does_without =
            |key: &str| key == "efidisk0" && known.settings.firmware == Firmware::Uefi && !self.extra.contains_key(key);
        changes.edit.set.extend(self.allocations(None).filter(|(key, _)| is_missing(key) && !does_without(key)));
        for (_, disk) in self.disks() {
            let Some(found) = live.get(&disk.key()).and_then(|text| disk.observe(text)) else { continue };
            if (&found.storage, found.format) != (&disk.storage, disk.format) {
                changes.moves.push(disk.clone());
            }
            if found.size_gib < disk.size_gib {
                changes.growths.push(disk.clone());
            }
        }
        let storage = |key: &str| live.volume(key).map(|volume| volume.storage);
        if let Some(left) = storage(&self.disk.key()).filter(|left| *left != self.disk.storage) {
            let beside = self.state_disks().map(|(key, _)| key).filter(|key| storage(key).as_ref() == Some(&left));
            changes.followers.extend(beside);
        }
        changes
    }

    /// The keys of what `known` has and this hardware does not, be it only to have another device in that place.
    pub fn departures(&self, known: &Self, live: &VmConfig) -> Vec<String> {
        let devices = known.pci.iter().zip(&self.pci).enumerate().filter(|(_, (old, new))| old.source != new.source);
        let is_swapped =
            |old: &&Attachment| self.attached.values().any(|new| new.key() == old.key() && new.backing != old.backing);
        let disks = known.attached.values().filter(|old| old.observe(live).is_some()).filter(is_swapped);
        let swapped = devices.map(|(at, _)| format!("hostpci{at}")).chain(disks.map(Attachment::key));
        swapped.filter(|key| live.get(key).is_some()).chain(self.changes(known, live).edit.delete).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::super::Cache;
    use super::super::tests::{disk, sample};
    use super::*;

    /// The sample as Proxmox lists it, after someone added options and a disk of their own.
    fn live() -> VmConfig {
        let mut live = sample().creation(None).set;
        live.insert("virtio0".into(), "lvm:vm-100-disk-0,backup=0,discard=on,iothread=1,size=32G".into());
        live.insert("net0".into(), "e1000=02:00:00:00:00:01,bridge=vmbr0,rate=5".into());
        live.insert("scsi1".into(), "lvm:vm-9999-pvc-1,size=1G".into());
        VmConfig(live)
    }

    #[test]
    fn what_others_added_is_no_difference() {
        assert_eq!(sample().observe(&live()), sample());
        assert_eq!(sample().changes(&sample(), &live()), Changes::default());
    }

    #[test]
    fn a_write_keeps_the_volume_the_model_and_others_options() {
        let mut wanted = sample();
        wanted.disk.options.cache = Some(Cache::WriteBack);
        wanted.disk.options.discard = false;
        wanted.nics[0].vlan = Some(7);
        let edit = ConfigEdit::default()
            .with("virtio0", "lvm:vm-100-disk-0,backup=0,cache=writeback,iothread=1,size=32G")
            .with("net0", "e1000=02:00:00:00:00:01,bridge=vmbr0,rate=5,tag=7");
        assert_eq!(wanted.changes(&sample(), &live()), Changes { edit, ..Changes::default() });
    }

    #[test]
    fn removing_an_extra_option_undoes_it() {
        let mut known = sample();
        known.disk.options.extra.insert("backup".into(), "0".into());
        let changes = sample().changes(&known, &live());
        assert_eq!(changes.edit.set["virtio0"], "lvm:vm-100-disk-0,discard=on,iothread=1,size=32G");
    }

    #[test]
    fn a_new_disk_is_made_once() {
        let mut wanted = sample();
        wanted.data_disks.insert("data".into(), disk(1));
        let mut live = live();
        assert_eq!(wanted.changes(&sample(), &live).edit.set["virtio1"], "lvm:32,discard=on,iothread=1,serial=data");
        live.0.insert("virtio1".into(), "lvm:vm-100-disk-1,discard=on,iothread=1,serial=data,size=32G".into());
        assert_eq!(wanted.changes(&sample(), &live), Changes::default());
    }

    #[test]
    fn a_disk_grows_and_moves_without_a_config_write() {
        let mut wanted = sample();
        wanted.disk.size_gib = 64;
        wanted.disk.storage = "ceph".parse().unwrap();
        let disks = vec![wanted.disk.clone()];
        let expected = Changes { moves: disks.clone(), growths: disks, ..Changes::default() };
        assert_eq!(wanted.changes(&sample(), &live()), expected);
    }

    #[test]
    fn a_vm_with_damaged_keys_needs_no_write_to_become_what_was_found() {
        let (mut random, mut sound) = (fastrand::Rng::with_seed(1), live().0);
        sound.extend(
            [("hostpci0", "mapping=gpu,pcie=1"), ("boot", "order=ide2;virtio0"), ("ipconfig0", "ip=dhcp")]
                .map(|(key, value)| (key.into(), value.into())),
        );
        for _ in 0..crate::fuzz::cases(5_000) {
            let mut damaged = sound.clone();
            let value = damaged.values_mut().nth(random.usize(..sound.len())).unwrap();
            *value = crate::fuzz::damage(&mut random, value);
            let live = VmConfig(damaged);
            let Some(found) = Hardware::discover(&live) else { continue };
            assert_eq!(found.changes(&found, &live), Changes::default(), "{live:?}");
        }
    }
}
