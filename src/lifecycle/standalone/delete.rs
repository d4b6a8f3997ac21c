//! Deleting a guest without losing data that nobody said could go.

use std::time::Duration;

use super::Blueprint;
use super::converge::owned;
use crate::lifecycle::fleet::Lookup;
use crate::lifecycle::guest::{self, VmRef, VmSpec};
use crate::lifecycle::{AllowDestroy, Datacenter, Error, Finding, Operation, Subject};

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
        let disks = guest::data_at_stake(held.id, &found.config, &guest.vm.hardware.disk.key());
        guard_data(&dc.allow_destroy, &guest.vm, &disks)?;
    }
    if found.config.get("protection") == Some("1") {
        let detail =
            format!("{} has Proxmox's protection switched on, so it was left as it is. Switch that off.", found.vm);
        return Err(Error::refused("The VM is protected", detail));
    }
    guest::destroy(dc, op, &owned, if is_finished { GRACE } else { Duration::ZERO }).await.map(|()| None)
}
