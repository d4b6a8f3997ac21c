//! Bringing a guest's VM to what is wanted.
//!
//! A guest that needs a restart is stopped before its VM is edited. So whatever cuts the work off leaves a difference
//! that the next plan sees: never a running guest that is behind its VM's configuration.

use std::net::IpAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::Mutex;

use super::delete::guard_data;
use super::refresh;
use super::reshape::reshape;
use crate::lifecycle::datacenter::{Datacenter, Found, Lookup, OwnedVm};
use crate::lifecycle::decide::blueprint_edits;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, INSTALLER_DRIVE, Marker, Media, Stage, VmRef};
use crate::lifecycle::{Error, Subject};
use crate::proxmox::{ConfigEdit, Content, Vm, VolumeId};
use crate::talos::factory::Install;

/// How long a guest gets to shut down.
const GRACE: Duration = Duration::from_secs(120);
const TALOS_PORT: u16 = 50000;

/// Talos nodes that we cannot ask about their cluster restart one at a time, and none after one has not come back.
#[derive(Default)]
pub struct Restarts(Mutex<Option<String>>);

/// Turns `known` into `wanted`, mends the guest's drift, and returns its address.
pub async fn update(
    dc: &Datacenter,
    op: &Operation,
    restarts: &Restarts,
    (known, wanted): (&Blueprint, &Blueprint),
    held: &VmRef,
    address: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    op.step("checking Proxmox");
    dc.require(|| wanted.check(dc, Some(&known.vm), false)).await?;
    require_files(dc, wanted).await?;
    guard_data(&dc.allow_destroy, &known.vm, &known.vm.dropped_disks(&wanted.vm))?;
    let (found, owned) = find(dc, held, known).await?;
    let vm = owned.vm.clone();
    let is_running = vm.is_running().await?;
    let mut seen = known.clone();
    seen.vm.hardware = known.vm.hardware.observe_beside(&wanted.vm.hardware, &found.config);
    let stops = is_running
        && (!wanted.vm.started
            || (blueprint_edits::needs_restart(known, wanted) && blueprint_edits::needs_restart(&seen, wanted))
            || !Media(known, owned.marker.seed.as_ref()).boot_drift(&found.config).is_empty()
            || vm.has_pending().await?);

    let (mut turn, mut answered) = (None, false);
    if stops && wanted.is_talos() {
        op.step("waiting for its turn to restart");
        let turn = turn.insert(op.queue(restarts.0.lock()).await);
        if let Some(failed) = &**turn {
            let detail =
                format!("{failed} did not come back from its restart, so {vm} was left as it is. Mend that first.");
            return Err(Error::refused("The rollout has stopped", detail));
        }
        answered = answers(address).await;
        **turn = Some(known.hostname.clone());
    }
    if stops {
        op.step(format!("stopping {vm}"));
        vm.shut_down(GRACE).await?;
    }
    let vm = match converge(dc, op, held, Some(known), (known, wanted)).await {
        Ok(owned) => owned.vm,
        Err(error) => {
            // An edit that Proxmox refused is no reason to leave the guest off.
            if stops && wanted.vm.started {
                let _ = vm.start().await;
            }
            return Err(error);
        }
    };
    let address = match address {
        Some(_) if is_running && !stops && wanted.asks_agent() && known.asks_agent() => address,
        _ => bring_up(op, &vm, wanted, answered).await?,
    };
    if let Some(mut turn) = turn {
        *turn = None;
    }
    Ok(address)
}

/// Marks a VM that was imported or moved, and makes the changes that need no restart. The next refresh finds the others.
pub async fn adopt(
    dc: &Datacenter,
    op: &Operation,
    (known, wanted): (&Blueprint, &Blueprint),
    held: &VmRef,
) -> Result<(), Error> {
    op.step("checking Proxmox");
    dc.require(|| wanted.check(dc, Some(&known.vm), false)).await?;
    let (found, owned) = find(dc, held, wanted).await?;
    reshape(dc, op, &found, &owned, &known.vm, &known.vm.undisturbed(&wanted.vm)).await.map(drop)
}

pub async fn require_files(dc: &Datacenter, guest: &Blueprint) -> Result<(), Error> {
    for (file, setting) in guest.files() {
        dc.require_file(&guest.vm.host, file, Subject::Setting(setting)).await?;
    }
    Ok(())
}

/// The VM that a state holds, with the marker that it has or is to get.
async fn find(dc: &Datacenter, held: &VmRef, guest: &Blueprint) -> Result<(Box<Found>, OwnedVm), Error> {
    let Lookup::Present(found) = dc.index.locate(held).await? else {
        let detail = format!("VM {} of {} has gone since the plan was made. Plan again.", held.id, guest.hostname);
        return Err(Error::refused("The VM is gone", detail));
    };
    let owned = owned(&found, held, guest)?;
    Ok((found, owned))
}

/// The marker of a VM that may be changed. A node of a cluster may not: nothing here would look at etcd first.
pub fn owned(found: &Found, held: &VmRef, guest: &Blueprint) -> Result<OwnedVm, Error> {
    let marker = marker(found, held, guest);
    if let Some(cluster) = &marker.cluster {
        let detail = format!(
            "{} is a node of the cluster {}, and was left as it is. Set `cluster` and `role` on it first.",
            found.vm, cluster.name
        );
        return Err(Error::refused("The node has a cluster", detail));
    }
    Ok(OwnedVm { vm: found.vm.clone(), marker })
}

/// A VM that was imported, or whose notes were overwritten, has no marker yet.
pub fn marker(found: &Found, held: &VmRef, guest: &Blueprint) -> Marker {
    found.notes.marker.clone().unwrap_or_else(|| {
        let mut marker = Marker::new(held.id, held.token.clone(), guest.hostname.clone());
        let mut media = found.config.cdroms().filter_map(|(_, medium)| medium);
        (marker.stage, marker.seed) = (Stage::Ready, media.find(|file| file.file_name() == seed_name(&marker)));
        marker
    })
}

fn seed_name(marker: &Marker) -> String {
    format!("talos-seed-{}-{}.iso", marker.vm_id, marker.token.0)
}

/// Does everything but power the guest on. Its drives hold what `loaded` describes, and its hardware is `known`.
pub async fn converge(
    dc: &Datacenter,
    op: &Operation,
    held: &VmRef,
    loaded: Option<&Blueprint>,
    (known, wanted): (&Blueprint, &Blueprint),
) -> Result<OwnedVm, Error> {
    let (mut found, mut owned) = find(dc, held, known).await?;
    let moves = owned.vm.host != wanted.vm.host;
    if moves {
        relocate(dc, op, &found, &owned, wanted).await?;
        (found, owned) = find(dc, held, known).await?;
    }
    let dropped = known.vm.dropped_disks(&wanted.vm);
    let doomed: Vec<VolumeId> = dropped
        .iter()
        .filter_map(|serial| found.config.volume(&known.vm.hardware.data_disks.get(serial)?.key()))
        .chain(found.config.volume("tpmstate0").filter(|_| !wanted.vm.hardware.tpm))
        .collect();
    owned = reshape(dc, op, &found, &owned, &known.vm, &wanted.vm).await?;
    let vm = owned.vm.clone();
    if !doomed.is_empty() {
        op.step(format!("destroying the disks {} of {vm}", dropped.join(", ")));
        vm.edit(|live| {
            let detached = live.disks().filter(|(key, volume)| key.starts_with("unused") && doomed.contains(volume));
            ConfigEdit { delete: detached.map(|(key, _)| key.to_owned()).collect(), ..ConfigEdit::default() }
        })
        .await?;
    }

    let old_seed = owned.marker.seed.clone();
    if let Some(seed) = wanted.own_seed() {
        let usual = wanted.seed_storage(&*dc.host(&vm.host).await?)?;
        let file = old_seed.clone().unwrap_or_else(|| VolumeId::file(usual, Content::Iso, &seed_name(&owned.marker)));
        owned = record(dc, &owned, |marker| marker.seed = Some(file.clone())).await?;
        if loaded.and_then(Blueprint::own_seed).as_ref() != Some(&seed) || !dc.proxmox.has_file(&vm.host, &file).await?
        {
            op.step(format!("uploading the seed {file} for {vm}"));
            dc.proxmox.upload(&vm.host, &file, &seed.to_iso()?).await?;
        }
    }
    op.step(format!("loading the drives of {vm}"));
    let (old, new) = (loaded.map(|guest| Media(guest, old_seed.as_ref())), Media(wanted, owned.marker.seed.as_ref()));
    vm.edit(|live| new.clearing(old, live)).await?;
    vm.edit(|live| {
        let (mut edit, keys) = (new.loading(old, live), new.keys(old, live));
        edit.set.extend(keys.set);
        ConfigEdit { delete: keys.delete, ..edit }
    })
    .await?;
    if wanted.is_talos() && !vm.is_running().await? {
        vm.edit(|live| new.disk_first(live)).await?;
    }
    if let Some(file) = old_seed.filter(|_| !wanted.has_own_seed) {
        dc.proxmox.delete_file(&vm.host, &file).await?;
        owned = record(dc, &owned, |marker| marker.seed = None).await?;
    }
    owned = record(dc, &owned, |marker| marker.hostname = wanted.hostname.clone()).await?;
    if wanted.template && found.config.get("template") != Some("1") {
        op.step(format!("turning {vm} into a template"));
        vm.make_template().await?;
    }
    Ok(owned)
}

/// Changes a VM's marker, unless it says that already.
pub async fn record(
    dc: &Datacenter,
    owned: &OwnedVm,
    change: impl Fn(&mut Marker) + Send + Sync,
) -> Result<OwnedVm, Error> {
    let mut changed = owned.marker.clone();
    change(&mut changed);
    if changed == owned.marker {
        return Ok(owned.clone());
    }
    dc.index.update_marker(owned, change).await
}

/// Migrates the VM. An ISO on a local storage would block that, so it is ejected; the target gets its own copy.
async fn relocate(
    dc: &Datacenter,
    op: &Operation,
    found: &Found,
    owned: &OwnedVm,
    wanted: &Blueprint,
) -> Result<(), Error> {
    let (vm, target) = (&owned.vm, &wanted.vm.host);
    let facts = dc.host(&vm.host).await?;
    let is_local = |file: &VolumeId| !facts.storage(&file.storage).is_some_and(|storage| storage.shared);
    let installer = match wanted.talos() {
        Some(image) if image.install == Install::Iso && found.config.volume(INSTALLER_DRIVE).is_some() => {
            Some(image.provide(dc, op, target).await?)
        }
        _ => None,
    };
    op.step(format!("migrating {vm} to {target}"));
    vm.eject(is_local).await?;
    if let Some(seed) = owned.marker.seed.as_ref().filter(|seed| is_local(seed)) {
        dc.proxmox.delete_file(&vm.host, seed).await?;
    }
    let moved = vm.migrate(target).await?;
    if let Some(file) = installer {
        moved.edit(|_| ConfigEdit::default().with_cdrom(INSTALLER_DRIVE, Some(&file))).await?;
    }
    Ok(())
}

/// Powers the guest on if it is to run, and returns its address. With `awaits_talos`, its API has to open too.
pub async fn bring_up(op: &Operation, vm: &Vm, guest: &Blueprint, awaits_talos: bool) -> Result<Option<IpAddr>, Error> {
    let mut address = guest.static_address();
    if !guest.vm.started {
        return Ok(address);
    }
    op.step(format!("starting {vm}"));
    vm.start().await?;
    if guest.asks_agent() {
        let advice = "Check that the guest runs the QEMU guest agent and that a DHCP server answers on its network. Or \
                      give the NIC an `address`, or set `agent = false` and do without one.";
        let wait = op.wait(format!("the guest agent of {vm} to report an address")).advising(advice);
        while address.is_none() {
            match refresh::leased_address(vm, guest).await {
                Ok(None) => wait.not_yet("the primary NIC has no IPv4 address").await,
                Ok(leased) => address = leased,
                Err(error) if error.is_forbidden() => return Err(error.into()),
                Err(error) => wait.not_yet(error).await,
            }
        }
    }
    if let Some(address) = address.filter(|_| awaits_talos) {
        let advice =
            "The VM's console says what Talos is doing. If it runs, check the route from here to its port 50000.";
        let wait = op.wait(format!("Talos on {vm} to open its API")).advising(advice);
        while !answers(Some(address)).await {
            wait.not_yet(format!("nothing answers at {address} port {TALOS_PORT}")).await;
        }
    }
    Ok(address)
}

/// Whether the Talos port is open. Nothing is sent, since we could not verify who listens.
async fn answers(address: Option<IpAddr>) -> bool {
    let Some(address) = address else { return false };
    matches!(tokio::time::timeout(Duration::from_secs(3), TcpStream::connect((address, TALOS_PORT))).await, Ok(Ok(_)))
}
