//! Looking at a guest. Nothing waits and nothing is written.

use std::net::IpAddr;
use std::time::Duration;

use super::update::marker;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, Found, Lookup};
use crate::lifecycle::spec::{Blueprint, Media, VmRef, VmSpec};
use crate::proxmox::{ApiError, Vm, VolumeId};

/// The most that a guest agent may cost a plan.
const PATIENCE: Duration = Duration::from_secs(2);

/// The drift of a VM without a marker.
pub const UNMARKED: &str = "the VM's notes have no marker";

/// A guest as it is now.
pub struct Refreshed {
    /// Its VM.
    pub vm: VmSpec,
    /// Whether that is a template.
    pub template: bool,
    /// Its ISO, if that is still in a drive.
    pub cdrom: Option<VolumeId>,
    /// The address that its guest agent reports.
    pub leased: Option<IpAddr>,
    /// Differences that no setting shows, and that an update mends.
    pub drift: Vec<String>,
}

/// `None` only when the VM is proven gone.
pub async fn refresh(dc: &Datacenter, guest: &Blueprint, held: &VmRef) -> Result<Option<Refreshed>, Error> {
    let Some(Observed { spec, found }) = look(dc, held, &guest.vm).await? else { return Ok(None) };
    let (vm, own_seed) = (&found.vm, marker(&found, held, guest).seed);
    let mut drift = Media(guest, own_seed.as_ref()).boot_drift(&found.config);
    if guest.has_own_seed {
        let is_there = match &own_seed {
            Some(file) => dc.proxmox.brief().has_file(&vm.host, file).await?,
            None => false,
        };
        drift.extend((!is_there).then(|| "the seed's file is missing".to_owned()));
    }
    if spec.started && vm.has_pending().await? {
        drift.push("some settings wait for a restart".to_owned());
    }
    if spec.started {
        drift.iter_mut().for_each(|difference| difference.push_str(" (restarts it)"));
    }
    if found.notes.marker.is_none() {
        drift.push(UNMARKED.to_owned());
    }
    let leased = match spec.started && guest.asks_agent() {
        true => tokio::time::timeout(PATIENCE, leased_address(vm, guest)).await.ok().and_then(Result::ok).flatten(),
        false => None,
    };
    let cdrom =
        guest.cdrom.clone().filter(|file| found.config.cdroms().any(|(_, medium)| medium.as_ref() == Some(file)));
    Ok(Some(Refreshed { vm: spec, template: found.config.get("template") == Some("1"), cdrom, leased, drift }))
}

/// Asks the guest agent once for the primary NIC's lease.
pub async fn leased_address(vm: &Vm, guest: &Blueprint) -> Result<Option<IpAddr>, ApiError> {
    let Some(nic) = guest.vm.hardware.nics.get(guest.primary) else { return Ok(None) };
    Ok(vm.guest_addresses(nic.mac).await?.into_iter().find(IpAddr::is_ipv4))
}

/// A VM as it is now.
pub struct Observed {
    /// In the terms that it was described in.
    pub spec: VmSpec,
    pub found: Found,
}

/// `None` only for a VM that is proven gone. In the usual case it costs one call beyond the shared listing.
pub async fn look(dc: &Datacenter, wanted: &VmRef, known: &VmSpec) -> Result<Option<Observed>, Error> {
    let guests = dc.inventory.guests().await?;
    let Lookup::Present(found) = dc.index.locate_in(&dc.proxmox.brief(), &guests, wanted, false).await? else {
        return Ok(None);
    };
    let Found { vm, guest, config, notes } = &*found;
    let hardware = known.hardware.observe(config);
    let spec = VmSpec {
        host: vm.host.clone(),
        id: Some(vm.id),
        notes: notes.text.clone(),
        pool: guest.pool.clone(),
        firewall: if hardware.filtered { vm.firewall().await? } else { None },
        // The listing lags, so it is believed only when it says what is expected.
        started: (known.started && guest.was_running()) || vm.is_running().await?,
        hardware,
    };
    Ok(Some(Observed { spec, found: *found }))
}
