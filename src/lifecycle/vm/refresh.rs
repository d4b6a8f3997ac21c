//! Looking at a guest. Nothing waits and nothing is written.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use super::boot::leased_address;
use super::update::marker;
use crate::lifecycle::datacenter::{Datacenter, Found, Lookup};
use crate::lifecycle::spec::{Blueprint, Drift, Limits, Marker, Media, Memo, Origin, Stage, VmRef, VmSpec};
use crate::lifecycle::{Error, Finding};
use crate::proxmox::hardware::Damage;
use crate::proxmox::{ApiError, VmConfig, VolumeId};
use crate::talos::factory::Build;

/// The most that a guest agent may cost a plan.
const PATIENCE: Duration = Duration::from_secs(2);

/// A guest as it is now.
pub struct Refreshed {
    /// Its VM, in the terms that it was described in.
    pub vm: VmSpec,
    pub template: bool,
    /// Its ISO, if that is still in a drive.
    pub cdrom: Option<VolumeId>,
    /// Its address, which DHCP may have changed; `None` if nobody told it.
    pub address: Option<IpAddr>,
    /// The Talos that it runs, if that is not what its state says.
    pub build: Option<Build>,
    /// Differences that no setting shows, and that an update mends.
    pub drift: Vec<Drift>,
    /// How many voters its etcd has, if it is a control plane and that is known.
    pub voters: Option<usize>,
    /// The minor that the data of that etcd is written for, if it has said so.
    pub etcd_minor: Option<u64>,
    pub limits: Limits,
    /// Whether an edit of it has not ended. If it is off, that is then nobody's choice.
    pub is_cut_off: bool,
    /// Whether Talos has said what it runs.
    pub has_answered: bool,
    /// What could not be checked, or cannot be mended.
    pub warnings: Vec<Finding>,
}

/// `None` only when the VM is proven gone.
pub async fn refresh(
    dc: &Datacenter,
    guest: &Blueprint,
    held: &VmRef,
    memo: &Memo,
) -> Result<Option<Refreshed>, Error> {
    let Some((mut now, found)) = look(dc, held, guest, memo).await? else { return Ok(None) };
    if now.drift.contains(&Drift::Unfinished) {
        return Ok(Some(Refreshed { cdrom: guest.cdrom.clone(), template: guest.template, ..now }));
    }
    let (vm, own_seed) = (&found.vm, marker(&found, held, guest).seed);
    now.drift.extend(Media(guest, own_seed.as_ref()).boot_drift(&found.config));
    if guest.has_own_seed {
        let is_there = match &own_seed {
            Some(file) => dc.proxmox.brief().has_file(&vm.host, file).await?,
            None => false,
        };
        now.drift.extend((!is_there).then_some(Drift::SeedDeleted));
    }
    now.drift.extend(found.notes.marker.is_none().then_some(Drift::Unmarked));
    now.address = guest.static_address();
    if now.vm.started && guest.asks_agent() {
        let ask = leased_address(vm, guest.vm.mac(guest.primary), None);
        now.address = tokio::time::timeout(PATIENCE, ask).await.ok().and_then(Result::ok).flatten();
    }

    Ok(Some(Refreshed { cdrom: guest.cdrom.clone().filter(|file| found.config.holds(file)), ..now }))
}

/// What Proxmox says of any VM; `None` only if that is proven gone. In the usual case it costs one call beyond the
/// shared listing.
pub async fn look(
    dc: &Datacenter,
    wanted: &VmRef,
    guest: &Blueprint,
    memo: &Memo,
) -> Result<Option<(Refreshed, Found)>, Error> {
    let (guests, known) = (dc.inventory.guests().await?, &guest.vm);
    let Lookup::Present(found) = dc.index.locate_in(&dc.proxmox.brief(), &guests, wanted, false).await? else {
        return Ok(None);
    };
    let marker = marker(&found, wanted, guest);
    // The listing lags, so it is believed only when it says what is expected.
    let started = (known.started && found.guest.was_running()) || found.vm.is_running().await?;
    let (vm, drift) = match marker.stage.is_finished() {
        true => differences(dc, guest, &found, &marker, memo, started).await?,
        // What it lacks is yet to be made, and no edit.
        false => (VmSpec { started, ..known.clone() }, vec![Drift::Unfinished]),
    };
    let template = found.config.get("template") == Some("1");
    let (cdrom, address, build, voters, etcd_minor, has_answered, warnings) = Default::default();
    let limits = limits(dc, &vm, &found.config).await.unwrap_or_else(|_| memo.limits.clone());
    let is_cut_off = marker.is_mid_step() || marker.restarting;
    let now = Refreshed {
        vm,
        template,
        cdrom,
        address,
        build,
        drift,
        voters,
        etcd_minor,
        limits,
        is_cut_off,
        has_answered,
        warnings,
    };
    Ok(Some((now, *found)))
}

async fn limits(dc: &Datacenter, vm: &VmSpec, live: &VmConfig) -> Result<Limits, ApiError> {
    let storages = dc.inventory.storages().await?;
    let shunning = storages.iter().filter(|storage| storage.shuns_io_uring() && storage.is_on(&vm.host));
    let mut cold_storages = BTreeSet::from_iter(shunning.map(|storage| storage.name.clone()));
    // From machine version 10 on, which Proxmox 9 has, a disk changes its `aio` as it moves.
    let pinned =
        vm.hardware.settings.machine.split('.').next().and_then(|name| name.rsplit_once('-')?.1.parse::<u32>().ok());
    if !cold_storages.is_empty() && pinned.is_none_or(|major| major >= 10) && dc.inventory.major_version().await? >= 9 {
        cold_storages.clear();
    }
    Ok(Limits { plugs_no_disk: !live.plugs_disks(), cold_storages })
}

/// The VM with whatever an edit that never reached its state has added, and its drift.
async fn differences(
    dc: &Datacenter,
    guest: &Blueprint,
    found: &Found,
    marker: &Marker,
    memo: &Memo,
    started: bool,
) -> Result<(VmSpec, Vec<Drift>), Error> {
    let (known, added) = (&guest.vm, marker.added.iter().filter(|added| added.after == memo.revision));
    let parts = added.flat_map(|added| &added.parts).chain(&memo.kept).cloned().collect();
    let hardware = known.hardware.observe_with(&parts, &found.config);
    let mut vm = VmSpec { started, hardware, ..observe(known, known, found) };
    vm.firewall = if vm.hardware.filtered { found.vm.firewall().await? } else { None };
    vm.ha = if known.ha.is_some() { dc.inventory.ha(found.vm.id).await? } else { None };
    let mut damage = damage(guest, found, marker);
    // A data disk leaves the state only if nothing of it can be left.
    damage.retain(|each| !matches!(each, Damage::Missing(Some(_), volumes) if volumes.is_empty()));
    for each in &damage {
        if let Damage::Detached(Some(serial), _) | Damage::Missing(Some(serial), _) = each {
            vm.hardware
                .data_disks
                .extend(known.hardware.data_disks.get(serial).map(|disk| (serial.clone(), disk.clone())));
        }
    }
    let pending = (started && found.is_pending()).then_some(Drift::Pending);
    Ok((vm, pending.into_iter().chain(damage.into_iter().map(Drift::Damage)).collect()))
}

/// What hands have done to a finished guest. One that was not made from an image may well boot from elsewhere.
pub fn damage(guest: &Blueprint, found: &Found, marker: &Marker) -> Vec<Damage> {
    let mut damage = guest.vm.hardware.damage(found.vm.id, &found.config, found.in_effect());
    let has_boot_disk = found.config.volume(&guest.vm.hardware.disk.key()).is_some();
    let boots_freely = matches!(guest.origin, Origin::Blank | Origin::Clone(_)) && has_boot_disk;
    // A worker that waits for its cluster gets a new boot disk at every edit.
    let is_rebuilt = marker.stage == Stage::Waiting && marker.step.is_some();
    damage.retain(|each| !((is_rebuilt && each.is_of_boot_disk()) || (boots_freely && *each == Damage::BootOrder)));
    damage
}

/// What has become of a VM that is to be `wanted`, but for its firewall, its HA and its power.
pub fn observe(known: &VmSpec, wanted: &VmSpec, found: &Found) -> VmSpec {
    VmSpec {
        host: if wanted.may_stay_on(&found.vm.host) { &wanted.host } else { &found.vm.host }.clone(),
        id: Some(found.vm.id),
        notes: found.notes.text.clone(),
        pool: found.guest.pool.clone(),
        firewall: known.firewall.clone(),
        started: wanted.started,
        migration: wanted.migration,
        ha: known.ha,
        placement: wanted.placement.clone(),
        hardware: known.hardware.observe_beside(&wanted.hardware, &found.config),
    }
}
