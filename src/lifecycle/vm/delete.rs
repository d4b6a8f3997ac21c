//! Deleting a guest without losing data that nobody said could go.

use std::time::Duration;

use super::prepare::outlast_lock;
use super::update::owned;
use crate::lifecycle::datacenter::{Datacenter, Found, Lookup, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, Drift, ImageSpec, Marker, Memo, Stage, Successor, VmRef, VmSpec};
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::ConfigEdit;

/// How long a guest whose disks are about to go gets to shut down.
const GRACE: Duration = Duration::from_secs(30);

/// Deletes the guest, and returns what the user should know.
pub async fn delete(
    dc: &Datacenter,
    op: &Operation,
    guest: &Blueprint,
    held: &VmRef,
    memo: &Memo,
) -> Result<Option<Finding>, Error> {
    op.step(format!("looking for VM {}", held.id));
    let found = match dc.index.locate(held).await? {
        Lookup::Present(found) => found,
        gone => return Ok(left_alone(&gone, held, &guest.hostname)),
    };
    let owned = owned(&found, held, guest)?;
    condemn(dc, op, &found, (&owned.marker, &guest.vm), memo).await?;
    let grace = if owned.marker.stage.is_finished() { GRACE } else { Duration::ZERO };
    let warning = forgotten_jobs(dc, &owned, memo).await;
    destroy(dc, op, &owned, grace).await?;
    release_image(dc, op, (&owned, guest), memo).await;
    Ok(warning)
}

/// The warning for a VM that is about to be replaced, if jobs name it. Its successor is in none of them.
pub async fn forgotten_jobs(dc: &Datacenter, OwnedVm { vm, marker }: &OwnedVm, memo: &Memo) -> Option<Finding> {
    memo.successor.as_ref()?;
    let jobs = Some(dc.proxmox.brief().jobs_of(vm.id).await).filter(|jobs| !jobs.is_empty())?;
    let detail = format!(
        "Destroying VM {} has taken it out of: {}. Add the new {} there, and delete any replica of the old one by hand. A \
         backup job that names a `pool` covers a new VM by itself.",
        vm.id,
        listed(&jobs),
        marker.hostname
    );
    Some(Finding::warning(Subject::Whole, "The new VM is in no backup or replication job", detail))
}

/// Lets go of the image of a VM that is gone, unless its successor is about to be made from that.
pub async fn release_image(dc: &Datacenter, op: &Operation, (owned, guest): (&OwnedVm, &Blueprint), memo: &Memo) {
    let own = (&guest.vm.host, guest.talos().map(ImageSpec::file));
    if memo.successor.as_ref().is_none_or(|successor| (&successor.host, successor.image.clone()) != own) {
        dc.release_image(op, owned, guest).await;
    }
}

/// The warning for a VM that is gone, if another has its id.
pub fn left_alone(gone: &Lookup, held: &VmRef, hostname: &str) -> Option<Finding> {
    let detail = format!("VM {} is no longer the one that was made for {hostname}, so it was left alone.", held.id);
    let warning = Finding::warning(Subject::Setting("vm_id"), "Another VM has this id", detail);
    matches!(gone, Lookup::Replaced).then_some(warning)
}

/// Fails unless a VM may be destroyed with its disks. Proxmox destroys those that carry its id, whoever attached them.
/// A CSI driver's volumes carry another id, and survive. Fails too if its successor could not be made.
pub async fn condemn(
    dc: &Datacenter,
    op: &Operation,
    found: &Found,
    (marker, spec): (&Marker, &VmSpec),
    memo: &Memo,
) -> Result<(), Error> {
    let (Found { vm, config, .. }, is_finished) = (found, marker.stage.is_finished());
    // A creation that failed is tainted, and is planned without a memo. Any other has been put to use.
    if is_finished || memo.has(&Drift::Unfinished) {
        let own =
            config.disks().filter(|(key, volume)| *key != spec.hardware.disk.key() && volume.owner() == Some(vm.id));
        let cluster = marker.cluster.as_ref().map(|cluster| cluster.name.as_str());

        dc.allow_destroy.guard_disks(
            cluster,
            &marker.hostname,
            spec,
            &Vec::from_iter(own.map(|(_, volume)| volume.to_string())),
        )?;
    }
    outlast_lock(op, vm, config).await?;
    require_successor(dc, memo).await?;
    match config.get("protection") {
        // Otherwise a creation that failed could never be tried again.
        Some("1") if !is_finished && spec.hardware.is_protected() => {
            Ok(vm.edit(|_| ConfigEdit::default().with("protection", 0)).await?)
        }
        Some("1") => {
            let detail =
                format!("{vm} has Proxmox's protection switched on, so it was left as it is. Switch that off.");
            Err(Error::refused("The VM is protected", detail))
        }
        _ => Ok(()),
    }
}

/// Fails if a guest is being replaced by one that lacks something on its host.
pub async fn require_successor(dc: &Datacenter, memo: &Memo) -> Result<(), Error> {
    let Some(Successor { host, requisites, .. }) = &memo.successor else { return Ok(()) };
    dc.require_now(host, requisites.iter().map(|requisite| (requisite.clone(), Subject::Whole)).collect()).await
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
    dc.images.fetched.lock().extend(marker.image.clone());
    vm.destroy().await?;
    dc.index.remove(owned).await;
    Ok(())
}
