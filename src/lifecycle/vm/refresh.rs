//! Looking at a guest. Nothing waits and nothing is written.

use std::net::IpAddr;
use std::time::Duration;

use super::boot::leased_address;
use super::update::marker;
use crate::lifecycle::datacenter::{Datacenter, Found, Lookup};
use crate::lifecycle::spec::{Blueprint, Drift, Media, VmRef, VmSpec};
use crate::lifecycle::{Error, Finding};
use crate::proxmox::VolumeId;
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
    /// What could not be checked, or cannot be mended.
    pub warnings: Vec<Finding>,
}

/// `None` only when the VM is proven gone.
pub async fn refresh(dc: &Datacenter, guest: &Blueprint, held: &VmRef) -> Result<Option<Refreshed>, Error> {
    let Some((mut now, found)) = look(dc, held, &guest.vm).await? else { return Ok(None) };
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
pub async fn look(dc: &Datacenter, wanted: &VmRef, known: &VmSpec) -> Result<Option<(Refreshed, Found)>, Error> {
    let guests = dc.inventory.guests().await?;
    let Lookup::Present(found) = dc.index.locate_in(&dc.proxmox.brief(), &guests, wanted, false).await? else {
        return Ok(None);
    };
    let mut vm = observe(known, known, &found);
    vm.firewall = if vm.hardware.filtered { found.vm.firewall().await? } else { None };
    // The listing lags, so it is believed only when it says what is expected.
    vm.started = (known.started && found.guest.was_running()) || found.vm.is_running().await?;
    let drift = Vec::from_iter((vm.started && found.is_pending).then_some(Drift::Pending));
    let template = found.config.get("template") == Some("1");
    Ok(Some((Refreshed { vm, template, cdrom: None, address: None, build: None, drift, warnings: Vec::new() }, *found)))
}

/// What has become of a VM that is to be `wanted`, but for its firewall and its power.
pub fn observe(known: &VmSpec, wanted: &VmSpec, found: &Found) -> VmSpec {
    VmSpec {
        host: found.vm.host.clone(),
        id: Some(found.vm.id),
        notes: found.notes.text.clone(),
        pool: found.guest.pool.clone(),
        firewall: known.firewall.clone(),
        started: wanted.started,
        hardware: known.hardware.observe_beside(&wanted.hardware, &found.config),
    }
}
