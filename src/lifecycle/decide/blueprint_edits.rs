//! What the difference between two descriptions of a guest takes. No I/O.

use crate::lifecycle::spec::{Blueprint, Origin, SeedRef, VmSpec};
use crate::lifecycle::{Finding, Subject};
use crate::proxmox::hardware::Disk;

/// The settings whose new value only a new VM can have.
pub fn replacing(old: &Blueprint, new: &Blueprint) -> Vec<Subject> {
    let (was, is) = (&old.vm.hardware, &new.vm.hardware);
    // An imported VM's origin is not known, and naming it later says only what a rebuild would use.
    let is_reborn = old.origin != Origin::Blank && old.origin != new.origin;
    // Talos enrols its own keys, so its VM does not show whether it boots securely.
    let is_imported_node = old.origin == Origin::FoundTalos;
    let disk = |field| Subject::Disk(None, field);
    let verdicts = [
        (Subject::Setting("vm_id"), old.vm.id.zip(new.vm.id).is_some_and(|(old, new)| old != new)),
        (Subject::Setting("firmware"), was.firmware != is.firmware),
        (Subject::Setting("secure_boot"), old.secure_boot != new.secure_boot && !is_imported_node),
        (Subject::Setting("image"), is_reborn && matches!(new.origin, Origin::Image(_))),
        (Subject::Setting("clone"), is_reborn && matches!(new.origin, Origin::Clone(_))),
        (Subject::Setting("template"), old.template && !new.template),
        (Subject::Setting("hostname"), new.is_talos() && !is_imported_node && old.hostname != new.hostname),
        (disk("size_gib"), is.disk.size_gib < was.disk.size_gib),
        (disk("bus"), was.disk.bus != is.disk.bus),
        (disk("slot"), was.disk.slot != is.disk.slot),
        // A template's disks are read-only.
        (disk("size_gib"), old.template && is.disk.size_gib > was.disk.size_gib),
        (disk("storage"), old.template && was.disk.storage != is.disk.storage),
    ];
    verdicts.into_iter().filter_map(|(subject, replaces)| replaces.then_some(subject)).collect()
}

/// The edits that would lose what is on a data disk that stays.
pub fn refusals(old: &VmSpec, new: &VmSpec) -> Vec<Finding> {
    let refusal = |(serial, is): (&String, &Disk)| {
        let was = old.hardware.data_disks.get(serial)?;
        let (field, what) = if is.size_gib < was.size_gib {
            ("size_gib", format!("shrink from {} to {} GiB", was.size_gib, is.size_gib))
        } else if is.key() != was.key() {
            ("bus", format!("move from {} to {}", was.key(), is.key()))
        } else {
            return None;
        };
        let detail =
            format!("Disk {serial} cannot {what}. Put the old value back, or add a new disk under another key.");
        Some(Finding::error(Subject::Disk(Some(serial.clone()), field), "This edit is refused", detail))
    };
    new.hardware.data_disks.iter().filter_map(refusal).collect()
}

/// Whether a running guest has to be stopped for it, or notices it only at a boot.
pub fn needs_restart(old: &Blueprint, new: &Blueprint) -> bool {
    let boot_data = |guest: &Blueprint| {
        (
            guest.own_seed(),
            guest.seed.clone().map(|seed| SeedRef { host: None, ..seed }),
            guest.drive.clone(),
            guest.drive.as_ref().map(|_| guest.hostname.clone()),
        )
    };
    boot_data(old) != boot_data(new)
        || (old.vm.host != new.vm.host && !old.vm.hardware.pci.is_empty())
        || old.vm.undisturbed(&new.vm).hardware != new.vm.hardware
}
