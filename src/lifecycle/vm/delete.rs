//! Deleting a guest without losing data that nobody said could go.

use std::time::Duration;

use super::update::owned;
use crate::lifecycle::datacenter::{Datacenter, Lookup, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{AllowDestroy, Blueprint, Stage, VmRef, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{VmConfig, VmId};

/// How long a guest whose disks are about to go gets to shut down.
const GRACE: Duration = Duration::from_secs(30);

/// Refuses to lose these disks unless the user has named their VM, as `vm/NAME`.
pub fn guard_data(allowed: &AllowDestroy, vm: &VmSpec, disks: &[String]) -> Result<(), Finding> {
    allowed.guard_disks(&format!("vm/{}", vm.hardware.name), &vm.hardware.name, disks)
}

/// Deletes the guest, and returns what the user should know.
pub async fn delete(
    dc: &Datacenter,
    op: &Operation,
    guest: &Blueprint,
    held: &VmRef,
) -> Result<Option<Finding>, Error> {
    op.step(format!("looking for VM {}", held.id));
    let found = match dc.index.locate(held).await? {
        Lookup::Present(found) => found,
        Lookup::Absent => return Ok(None),
        Lookup::Replaced => {
            let detail = format!(
                "VM {} is no longer the one that was made for {}, so it was left alone.",
                held.id, guest.hostname
            );
            return Ok(Some(Finding::warning(Subject::Setting("vm_id"), "Another VM has this id", detail)));
        }
    };
    let owned = owned(&found, held, guest)?;
    let is_finished = owned.marker.stage.is_finished();
    if is_finished {
        let disks = data_at_stake(held.id, &found.config, &guest.vm.hardware.disk.key());
        guard_data(&dc.allow_destroy, &guest.vm, &disks)?;
    }
    if found.config.get("protection") == Some("1") {
        let detail =
            format!("{} has Proxmox's protection switched on, so it was left as it is. Switch that off.", found.vm);
        return Err(Error::refused("The VM is protected", detail));
    }
    destroy(dc, op, &owned, if is_finished { GRACE } else { Duration::ZERO }).await.map(|()| None)
}

/// The disks besides the boot disk that Proxmox would destroy with this VM: those that carry its id, whoever attached
/// them. A CSI driver's volumes carry another id, and survive.
pub fn data_at_stake(id: VmId, config: &VmConfig, boot_disk: &str) -> Vec<String> {
    let owned = config.disks().filter(|(key, volume)| *key != boot_disk && volume.owner() == Some(id));
    owned.map(|(_, volume)| volume.to_string()).collect()
}

/// Stops and destroys a VM, giving its guest `grace` to shut down.
pub async fn destroy(dc: &Datacenter, op: &Operation, owned: &OwnedVm, grace: Duration) -> Result<(), Error> {
    let OwnedVm { vm, marker } = owned;
    op.step(format!("stopping {vm}"));
    vm.shut_down(grace).await?;
    // The seed goes first: once the VM is gone, so is the only record of it.
    if let Some(seed) = &marker.seed {
        op.step(format!("deleting the seed {seed}"));
        if marker.stage == Stage::Allocated {
            dc.proxmox.outlast_uploads().await?;
        }
        dc.proxmox.delete_file(&vm.host, seed).await?;
    }
    op.step(format!("destroying {vm}"));
    vm.destroy().await?;
    dc.index.remove(owned).await;
    Ok(())
}
