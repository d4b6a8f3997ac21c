//! Taking a VM to another host. Proxmox judges it as it is, and not as it is about to be.

use crate::lifecycle::datacenter::{Datacenter, Found, HostFacts, OwnedVm};
use crate::lifecycle::operation::{Group, Operation};
use crate::lifecycle::spec::{INSTALLER_DRIVE, ImageSpec, Migration, VmSpec};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::hardware::{Attachment, PciSource};
use crate::proxmox::{ApiError, ConfigEdit, Content, Passage, Vm, VmConfig, VolumeId};

fn is_shared(facts: &HostFacts, volume: &VolumeId) -> bool {
    facts.storage(&volume.storage).is_some_and(|storage| storage.shared)
}

/// What would keep a VM on its host, even once it is rid of all that the edit takes away.
pub async fn ties(dc: &Datacenter, found: &Found, (known, wanted): (&VmSpec, &VmSpec)) -> Result<Vec<Finding>, Error> {
    let (Found { vm, config, .. }, target) = (found, &wanted.host);
    let (here, there, mut devices) =
        tokio::try_join!(dc.host(&vm.host), dc.host(target), async { Ok(vm.ties(target).await?) })?;
    let departing = wanted.hardware.departures(&known.hardware, config);
    // Those that are described have been checked on the target.
    let is_described = |key: &String| (0..wanted.hardware.pci.len()).any(|at| *key == format!("hostpci{at}"));
    devices.retain(|key| !is_described(key));
    let devices = devices.into_iter().map(|key| (key, format!("is a device that {target} does not have")));
    let whole_disks =
        config.slots().filter_map(|key| Attachment::discover(config, key)).filter(|disk| disk.volume().is_none());
    let whole_disks = whole_disks.map(|disk| (disk.key(), format!("is a disk of {}", vm.host)));
    let volumes = config.volumes().filter_map(|(key, volume)| {
        let why = match is_shared(&here, &volume) {
            true if there.storage(&volume.storage).is_none() => format!("is on a shared storage that {target} lacks"),
            false if volume.owner() != Some(vm.id) => "is on a local storage, and not the VM's own".to_owned(),
            _ => return None,
        };
        Some((key.to_owned(), format!("({volume}) {why}")))
    });
    let ties =
        devices.chain(whole_disks).chain(volumes).filter(|(key, _)| !departing.contains(key)).map(|(key, why)| {
            let detail = format!(
                "{vm} cannot go to {target}, since its {key} {why}. Remove or move that in an apply of its own."
            );
            Finding::error(Subject::Setting("host"), "The VM cannot migrate", detail)
        });
    // HA takes no map of storages along.
    let stays_under_ha = found.guest.is_under_ha() && (known.ha.is_none() || wanted.ha.is_some());
    let missing = passage(config, wanted, (&here, &there)).storages.into_keys().filter(|_| stays_under_ha).map(|storage| {
        let detail = format!(
            "{vm} is under HA, which moves a disk only to a storage of the same name, and {target} has no {storage}. Take \
             it out of HA for this apply."
        );
        Finding::error(Subject::Setting("host"), "The VM cannot migrate", detail)
    });
    Ok(ties.chain(missing).collect())
}

/// An ISO on a local storage would block a migration, so it is ejected. The target gets its own copy of an `installer`.
pub async fn migrate(
    dc: &Datacenter,
    op: &Operation,
    OwnedVm { vm, marker }: &OwnedVm,
    (known, wanted): (&VmSpec, &VmSpec),
    installer: Option<&ImageSpec>,
) -> Result<Vm, Error> {
    let target = &wanted.host;
    let (here, there) = tokio::try_join!(dc.host(&vm.host), dc.host(target))?;
    let stays = |file: &VolumeId| !is_shared(&here, file) || !is_shared(&there, file);
    if let Some(image) = installer {
        image.provide(dc, op, target).await?;
    }
    op.step(format!("waiting for its turn to leave {}", vm.host));
    let _turn = dc.turns.take(op, Group::Departures(vm.host.clone())).await;
    op.step(format!("migrating {vm} to {target}"));
    vm.eject(stays).await?;
    if let Some(seed) = marker.seed.as_ref().filter(|seed| stays(seed)) {
        dc.proxmox.delete_file(&vm.host, seed).await?;
    }
    let is_running = vm.is_running().await?;
    if !is_running {
        vm.edit(|live| ConfigEdit {
            delete: wanted.hardware.departures(&known.hardware, live),
            ..ConfigEdit::default()
        })
        .await?;
    }
    let live = vm.config().await?.unwrap_or_default();
    let moved = vm.migrate(target, &passage(&live, wanted, (&here, &there))).await.map_err(|error| match error {
        ApiError::Task { .. } | ApiError::HaFailed { .. } if is_running && wanted.migration == Migration::Live && is_of_its_host(wanted) => {
            let detail = format!(
                "{vm} has its host's own CPU, which moves live only between hosts of one kind. Set `migration = \"restart\"`.\n\n{error}"
            );
            Error::about("migration", "The live migration failed", detail)
        }
        error => error.into(),
    })?;
    if let Some(image) = installer {
        moved.edit(|_| ConfigEdit::default().with_cdrom(INSTALLER_DRIVE, Some(&image.file()))).await?;
    }
    Ok(moved)
}

fn is_of_its_host(spec: &VmSpec) -> bool {
    ["host", "max"].contains(&spec.hardware.settings.cpu_type.as_str())
}

/// Disks on a storage that the target lacks go where the first of them is wanted, or else beside the boot disk.
fn passage(live: &VmConfig, wanted: &VmSpec, (here, there): (&HostFacts, &HostFacts)) -> Passage {
    let hardware = &wanted.hardware;
    let described = hardware.disks().filter_map(|(_, disk)| Some((live.volume(&disk.key())?, &disk.storage)));
    let mut passage = Passage::default();
    for (volume, to) in described.chain(live.volumes().map(|(_, volume)| (volume, &hardware.disk.storage))) {
        if !is_shared(here, &volume) && !there.storage(&volume.storage).is_some_and(|it| it.takes(Content::Images)) {
            passage.storages.entry(volume.storage).or_insert_with(|| to.clone());
        }
    }
    let mut devices = hardware.pci.iter().enumerate().filter(|(at, _)| live.get(&format!("hostpci{at}")).is_some());
    Passage { has_raw_device: devices.any(|(_, device)| matches!(device.source, PciSource::Address(_))), ..passage }
}
