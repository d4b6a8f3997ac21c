//! What comes before any edit of a VM, and what an edit that Proxmox has refused is taken back to.

use super::refresh::{damage, observe};
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::decide::{Hold, diff};
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::{Additions, Blueprint, Drift, Marker, Memo, Notes, VmSpec};
use crate::lifecycle::{Error, Finding, Subject, Unplanned, listed};
use crate::proxmox::hardware::Damage;
use crate::proxmox::{ConfigEdit, Vm, VmConfig};

/// Waits until a VM that was `seen` with a lock, such as a backup's, can be changed.
pub async fn outlast_lock(op: &Operation, vm: &Vm, seen: &VmConfig) -> Result<(), Error> {
    let Some(lock) = seen.passing_lock() else { return Ok(()) };
    let look = |_| async {
        let config = vm.config().await.map_err(Error::from)?.unwrap_or_default();
        config.passing_lock().map_or(Ok(()), |lock| Err(not_yet(Hold::Locked(lock.to_owned()))))
    };
    op.wait(format!("the {lock} of {vm} to end")).until(look).await
}

/// Fails if the edit needs something that is not there. Otherwise it records what the edit adds, and undoes damage.
/// Returns whether it has written anything.
pub async fn prepare(
    dc: &Datacenter,
    op: &Operation,
    (found, owned): (&Found, &OwnedVm),
    (known, wanted): (&Blueprint, &VmSpec),
    memo: &Memo,
) -> Result<bool, Error> {
    let (had, mut requisites) = (known.vm.requisites(), wanted.requisites());
    requisites.retain(|requisite| known.vm.host != wanted.host || !had.contains(requisite));
    dc.require_now(&wanted.host, requisites).await?;
    if let held @ [_, ..] = &known.vm.obstacles(dc, found, wanted).await?[..] {
        return Err(Error::Refused(held.to_vec()));
    }
    let repair = repair(found, &owned.marker, (known, wanted), memo)?;
    // On the way back from a refusal there is no state to begin from, and nothing to take back later.
    let parts = if memo.revision.is_empty() {
        Default::default()
    } else {
        &wanted.hardware.parts() - &known.vm.hardware.parts()
    };
    // Notes that someone has filled up go first, or no step could be recorded.
    let is_full = found.notes.text.chars().count() > Notes::room(owned.marker.clone());
    if repair.is_empty() && parts.is_empty() && !is_full {
        return Ok(false);
    }
    outlast_lock(op, &found.vm, &found.config).await?;
    op.step(format!("preparing {}", found.vm));
    let record = |marker: &mut Marker, _: &VmConfig| {
        if !parts.is_empty() {
            let earlier = marker.added.take().filter(|added| added.after == memo.revision);
            let parts = earlier.map_or(parts.clone(), |earlier| &earlier.parts | &parts);
            marker.added = Some(Additions { after: memo.revision.clone(), parts });
        }
        repair.clone()
    };
    dc.index.rewrite(owned, is_full.then_some(wanted.notes.as_str()), &record).await.map(|_| true)
}

/// A volume is attached only if the plan has named it, and a blank disk never takes the place of one.
fn repair(
    found: &Found,
    marker: &Marker,
    (known, wanted): (&Blueprint, &VmSpec),
    memo: &Memo,
) -> Result<ConfigEdit, Error> {
    let (Found { vm, config, .. }, hardware) = (found, &known.vm.hardware);
    let is_kept = |serial: &Option<String>| serial.iter().all(|serial| wanted.hardware.data_disks.contains_key(serial));
    let mut damage = damage(known, found, marker);
    damage.retain(|each| !matches!(each, Damage::Detached(serial, _) | Damage::Missing(serial, _) if !is_kept(serial)));
    damage.retain(|each| !(memo.has(&Drift::Reinstall) && each.is_of_boot_disk()));
    for each in &damage {
        let is_named = memo.has(&Drift::Damage(each.clone()));
        match each {
            Damage::Detached(_, volume)
                if is_named
                    || found.in_effect().disks().any(|(key, it)| it == *volume && config.get(key).is_none()) => {}
            Damage::Missing(serial, volumes) if serial.is_none() || !volumes.is_empty() => {
                let key = hardware.slot_of(serial.as_deref()).unwrap_or_default();
                let option = serial.as_ref().map(|serial| format!(",serial={serial}"));
                let way_out = if serial.is_some() {
                    "take it out of `data_disks` for one apply"
                } else {
                    "`-replace` the VM, or raise the `install_generation` of a node"
                };
                let detail = format!(
                    "{vm} has no disk at {key}, and a blank one is never put in its place. Its volumes that could be that \
                     disk: {}. Attach the right one with\n\n  qm set {} --{key} VOLUME{}\n\nand apply again. If it is \
                     gone for good, {way_out}.",
                    listed(volumes),
                    vm.id,
                    option.unwrap_or_default(),
                );
                return Err(Finding::error(Subject::Disk(serial.clone(), "slot"), "A disk is missing", detail).into());
            }
            Damage::Detached(..) | Damage::Missing(..) => {
                return Err(Error::Unplanned(known.hostname.clone(), Unplanned::Disk));
            }
            Damage::BootOrder | Damage::Unplugged(_) => {}
        }
    }
    Ok(hardware.repair(&damage, config, found.in_effect()))
}

/// The edit, from and to, that gives a stopped VM what it ran with before it was to become `wanted`. Whatever it could
/// have been given while it ran stays, and so does every disk that it has now.
pub fn way_back(known: &VmSpec, wanted: &VmSpec, found: &Found) -> (VmSpec, VmSpec) {
    let mut tried = wanted.clone();
    for (serial, disk) in &known.hardware.data_disks {
        tried.hardware.data_disks.entry(serial.clone()).or_insert_with(|| disk.clone());
    }
    let now = VmSpec { hardware: tried.hardware.observe(found.in_effect()), ..observe(&tried, &tried, found) };
    let mut back =
        VmSpec { started: true, ha: known.ha, placement: known.placement.clone(), ..diff::undisturbed(known, &now) };
    back.hardware.data_disks.retain(|serial, _| now.hardware.data_disks.contains_key(serial));
    // The Talos on its disk may already be one that does not boot without the agent's channel.
    back.hardware.settings.agent |= wanted.hardware.settings.agent;
    tried.hardware.data_disks.retain(|serial, _| back.hardware.data_disks.contains_key(serial));
    (tried, back)
}
