//! Bringing a VM's configuration to what is wanted.

use std::collections::BTreeSet;

use crate::lifecycle::datacenter::{Datacenter, Found, Lookup, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{VmRef, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::Vm;

impl Datacenter {
    /// The disk slots of a VM that are taken by anything but the data disks with these serials. An interrupted update
    /// may have made one of those already.
    pub async fn slots_of_others(&self, vm: &VmRef, serials: &[String]) -> Result<BTreeSet<String>, Error> {
        let Lookup::Present(found) = self.index.locate(vm).await? else { return Ok(BTreeSet::new()) };
        let is_ours = |key: &str| found.config.serial(key).is_some_and(|serial| serials.contains(&serial));
        Ok(found.config.disks().map(|(key, _)| key.to_owned()).filter(|key| !is_ours(key)).collect())
    }
}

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

/// Writes every difference between `known` and `wanted` but the host and the power. On a running VM, Proxmox holds
/// back what it cannot change live until the next start.
pub async fn reshape(
    dc: &Datacenter,
    op: &Operation,
    found: &Found,
    owned: &OwnedVm,
    known: &VmSpec,
    wanted: &VmSpec,
) -> Result<OwnedVm, Error> {
    let vm = &owned.vm;
    for (serial, disk) in
        wanted.hardware.data_disks.iter().filter(|(serial, _)| !known.hardware.data_disks.contains_key(*serial))
    {
        let key = disk.key();
        if found.config.get(&key).is_some() && found.config.serial(&key).as_ref() != Some(serial) {
            let detail =
                format!("Someone else's disk is attached to {vm} at {key}. Choose another `slot`, or leave it out.");
            return Err(Finding::error(Subject::Disk(Some(serial.clone()), "slot"), "Slot is in use", detail).into());
        }
    }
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
    let owned = dc.index.rewrite(owned, Some(&wanted.notes), |_, live| changes(live).edit).await?;
    let remaining = changes(&found.config);
    for disk in remaining.moves {
        op.step(format!("moving disk {} of {vm} to {}", disk.key(), disk.storage));
        vm.move_disk(&disk.key(), &disk.storage, disk.format.map(|format| format.as_str())).await?;
    }
    for disk in remaining.growths {
        op.step(format!("growing disk {} of {vm} to {} GiB", disk.key(), disk.size_gib));
        vm.grow_disk(&disk.key(), disk.size_gib).await?;
    }
    Ok(owned)
}
