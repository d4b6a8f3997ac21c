//! Filling a VM's CD-ROM drives and its cloud-init drive.

use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Blueprint, Media};
use crate::lifecycle::{Error, Subject};
use crate::nocloud::Seed;
use crate::proxmox::{ConfigEdit, Content, VolumeId};

pub async fn require_files(dc: &Datacenter, guest: &Blueprint) -> Result<(), Error> {
    for (file, setting) in guest.files() {
        dc.require_file(&guest.vm.host, file, Subject::Setting(setting)).await?;
    }
    Ok(())
}

/// Writes a seed of our own beside a VM, unless its file `is_current` and still there. The marker names the file.
pub async fn store_seed(
    dc: &Datacenter,
    op: &Operation,
    owned: &OwnedVm,
    guest: &Blueprint,
    (seed, is_current): (&Seed, bool),
) -> Result<OwnedVm, Error> {
    let OwnedVm { vm, marker } = owned;
    let usual = VolumeId::file(guest.seed_storage(&*dc.host(&vm.host).await?)?, Content::Iso, &marker.seed_name());
    let file = marker.seed.clone().unwrap_or(usual);
    let owned = dc.index.record(owned, |marker| marker.seed = Some(file.clone())).await?;
    if !(is_current && dc.proxmox.has_file(&vm.host, &file).await?) {
        op.step(format!("uploading the seed {file} for {vm}"));
        dc.proxmox.upload(&vm.host, &file, &seed.to_iso()?).await?;
    }
    Ok(owned)
}

/// Gives a guest its seed, its ISO and its cloud-init drive. Its drives hold what `loaded` describes.
pub async fn load(
    dc: &Datacenter,
    op: &Operation,
    mut owned: OwnedVm,
    loaded: Option<&Blueprint>,
    wanted: &Blueprint,
) -> Result<OwnedVm, Error> {
    let (vm, old_seed) = (owned.vm.clone(), owned.marker.seed.clone());
    if let Some(seed) = wanted.own_seed() {
        let is_current = loaded.and_then(Blueprint::own_seed).as_ref() == Some(&seed);
        owned = store_seed(dc, op, &owned, wanted, (&seed, is_current)).await?;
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
    let Some(file) = old_seed.filter(|_| !wanted.has_own_seed) else { return Ok(owned) };
    dc.proxmox.delete_file(&vm.host, &file).await?;
    dc.index.record(&owned, |marker| marker.seed = None).await
}
