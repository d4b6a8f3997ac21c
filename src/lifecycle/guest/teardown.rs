//! Deleting a VM and the files that go with it.

use std::time::Duration;

use crate::lifecycle::fleet::OwnedVm;
use crate::lifecycle::marker::Stage;
use crate::lifecycle::{Datacenter, Error, Operation};
use crate::proxmox::{VmConfig, VmId};

/// The disks besides the boot disk that Proxmox would destroy with this VM: those that carry its id, whoever attached
/// them. A CSI driver's volumes carry another id, and survive.
pub(in crate::lifecycle) fn data_at_stake(id: VmId, config: &VmConfig, boot_disk: &str) -> Vec<String> {
    let owned = config.disks().filter(|(key, volume)| *key != boot_disk && volume.owner() == Some(id));
    owned.map(|(_, volume)| volume.to_string()).collect()
}

/// Stops and destroys a VM, giving its guest `grace` to shut down.
pub(in crate::lifecycle) async fn destroy(
    dc: &Datacenter,
    op: &Operation,
    owned: &OwnedVm,
    grace: Duration,
) -> Result<(), Error> {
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
