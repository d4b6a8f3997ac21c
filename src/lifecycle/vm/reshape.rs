//! Bringing a VM's configuration to what is wanted.

use super::migrate::migrate;
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{INSTALLER_DRIVE, ImageSpec, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{Ha, Vm, VmConfig};
use crate::talos::factory::Install;

/// Does what a creation cannot: a copied image is still of its own size, and the firewall is no part of the config.
pub async fn fit(op: &Operation, vm: &Vm, spec: &VmSpec, from_image: bool) -> Result<(), Error> {
    let disk = &spec.hardware.disk;
    if from_image {
        op.step(format!("growing the boot disk of {vm} to {} GiB", disk.size_gib));
        vm.grow_disk(&disk.key(), disk.size_gib).await?;
    }
    if let Some(firewall) = &spec.firewall {
        op.step(format!("setting up the firewall of {vm}"));
        vm.set_firewall(Some(firewall)).await?;
    }
    Ok(())
}

/// Makes every change from `known` to `wanted` but to the power and the CD-ROM drives. On a running VM, Proxmox holds
/// back what it cannot change live until the next start. `image` is the Talos that the VM was made from.
pub async fn reshape(
    dc: &Datacenter,
    op: &Operation,
    (found, owned): (&Found, &OwnedVm),
    (known, wanted): (&VmSpec, &VmSpec),
    image: Option<&ImageSpec>,
) -> Result<OwnedVm, Error> {
    let vm = &owned.vm;
    let (was, is, live) = (&known.hardware, &wanted.hardware, &found.config);
    let added = is.data_disks.iter().filter(|(serial, _)| !was.data_disks.contains_key(*serial));
    let added = added.filter(|(serial, disk)| live.serial(&disk.key()).as_ref() != Some(serial));
    let is_ours = |key: &str| {
        was.attached.values().chain(is.attached.values()).any(|disk| disk.key() == key && disk.observe(live).is_some())
    };
    let attached = is.attached.iter().map(|(serial, disk)| (serial, disk.key())).filter(|(_, key)| !is_ours(key));
    let mut slots = added.map(|(serial, disk)| (serial, disk.key())).chain(attached);
    if let Some((serial, key)) = slots.find(|(_, key)| live.get(key).is_some()) {
        let detail =
            format!("Someone else's disk is attached to {vm} at {key}. Choose another `slot`, or leave it out.");
        return Err(Finding::error(Subject::Disk(Some(serial.clone()), "slot"), "Slot is in use", detail).into());
    }
    for key in dropped_slots(&found.config, known, wanted) {
        op.step(format!("destroying disk {key} of {vm}"));
        vm.wipe_slot(&key).await?;
    }
    // Out of HA it can move to other storages too.
    if known.ha.is_some() && wanted.ha.is_none() {
        set_ha(op, vm, None).await?;
    }
    // It moves first, since a new bridge or storage may exist only on the new host.
    let (mut owned, mut live) = (owned.clone(), live.clone());
    if !wanted.may_stay_on(&vm.host) {
        let installer = image.filter(|image| image.install == Install::Iso && live.medium(INSTALLER_DRIVE).is_some());
        owned.vm = migrate(dc, op, &owned, (known, wanted), installer).await?;
        live = owned.vm.config().await?.unwrap_or(live);
    }
    let vm = &owned.vm;
    // Rules go in before a NIC starts to filter, so that nothing wanted is dropped in between.
    if known.firewall != wanted.firewall {
        op.step(format!("setting the firewall of {vm}"));
        vm.set_firewall(wanted.firewall.as_ref()).await?;
    }
    if found.guest.pool != wanted.pool {
        op.step(format!("changing the pool of {vm}"));
        dc.proxmox.move_to_pool(vm.id, found.guest.pool.as_ref(), wanted.pool.as_ref()).await?;
    }
    op.step(format!("changing the settings of {vm}"));
    let changes = |live: &_| wanted.hardware.changes(&known.hardware, live);
    let owned = dc.index.rewrite(&owned, Some(&wanted.notes), &|_, live| changes(live).edit).await?;
    let remaining = changes(&live);
    // They go first, since only the boot disk's old place says that they have to. A TPM in use stays.
    for key in remaining.followers {
        if key != "tpmstate0" || !vm.is_running().await? {
            op.step(format!("moving {key} of {vm} to {}", is.disk.storage));
            vm.move_disk(&key, &is.disk.storage, None).await?;
        }
    }
    for disk in remaining.moves {
        op.step(format!("moving disk {} of {vm} to {}", disk.key(), disk.storage));
        vm.move_disk(&disk.key(), &disk.storage, disk.format.map(|format| format.as_str())).await?;
    }
    for disk in remaining.growths {
        op.step(format!("growing disk {} of {vm} to {} GiB", disk.key(), disk.size_gib));
        vm.grow_disk(&disk.key(), disk.size_gib).await?;
    }
    if wanted.ha.is_some() && known.ha != wanted.ha {
        set_ha(op, vm, wanted.ha).await?;
    }
    Ok(owned)
}

pub async fn set_ha(op: &Operation, vm: &Vm, ha: Option<Ha>) -> Result<(), Error> {
    op.step(format!("changing the HA of {vm}"));
    Ok(vm.set_ha(ha).await?)
}

/// The slots of our own disks that are no longer wanted. Merely detached, they would count as data when the VM goes.
pub fn dropped_slots(live: &VmConfig, known: &VmSpec, wanted: &VmSpec) -> Vec<String> {
    let data = known.dropped_disks(wanted).into_iter().filter_map(|serial| {
        let disk = known.hardware.data_disks.get(&serial)?;
        Some(disk.key()).filter(|key| disk.options.keeps_serial || live.serial(key) == Some(serial))
    });
    let tpm = Some("tpmstate0")
        .filter(|key| live.get(key).is_some() && known.hardware.settings.tpm && !wanted.hardware.settings.tpm);
    data.chain(tpm.map(str::to_owned)).collect()
}
