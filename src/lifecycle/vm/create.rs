//! Making a guest, or finishing one that an earlier run began.

use std::net::IpAddr;
use std::time::Duration;

use super::allocate::{Making, Receipt, allocate, give_way, resume, rival};
use super::boot::bring_up;
use super::delete::destroy;
use super::discover::{Discovered, discover};
use super::media::require_files;
use super::update::converge;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::diff::{self, Effect};
use crate::lifecycle::host::import_path;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{
    Blueprint, Hosts, INSTALLER_DRIVE, Limits, Marker, Origin, SEED_DRIVE, Stage, Token, VmRef, VmSpec,
};
use crate::lifecycle::{Error, Finding, Subject};
use crate::mac::Mac;
use crate::proxmox::{ConfigEdit, Properties, VmId};
use crate::talos::factory::Install;

/// Builds the guest and returns its address. The `receipt` names its VM, also after a failure.
pub async fn create(
    dc: &Datacenter,
    op: &Operation,
    guest: &Blueprint,
    receipt: &Receipt,
) -> Result<Option<IpAddr>, Error> {
    // A clone is born on the host of its source, and has to go where it was placed.
    let mut guest = guest.clone();
    guest.vm.placement.hosts = Hosts::Named;
    let guest = &guest;
    op.step("checking Proxmox");
    let source = match guest.origin {
        Origin::Clone(id) => Some(discover(dc, id, Subject::Setting("clone")).await?),
        _ => None,
    };
    dc.require(|| guest.check(dc, source.as_ref().map(|source| &source.vm), true)).await?;
    require_files(dc, guest).await?;
    // What the VM is when it has just been made.
    let mut born = Blueprint { vm: VmSpec { firewall: None, ha: None, ..guest.vm.clone() }, ..guest.clone() };
    let original = source.as_ref().and_then(|source| Some(dc.proxmox.vm(source.vm.host.clone(), source.vm.id?)));
    if let Some((source, original)) = source.as_ref().zip(original.as_ref()) {
        dc.require(|| async { Ok(guest.conflicts_with(source)) }).await?;
        born.vm = source.vm.clone();
        original.outlast_copies().await?;
    }

    let (token, recipe) = (Token::generate(), recipe(guest));
    let marker_for = |id: VmId| {
        let mut marker = Marker::new(id, token.clone(), guest.hostname.clone());
        marker.recipe = Some(recipe.clone());
        marker.list_addresses(guest);
        marker
    };
    let owned = match (resolve_conflicts(dc, op, guest, &recipe).await?, &original) {
        (Some(unfinished), _) => {
            let resumed = resume(dc, op, &unfinished, &token, receipt).await?;
            resumed.vm.shut_down(Duration::ZERO).await?;
            dc.index.record(&resumed, |marker| marker.list_addresses(guest)).await?
        }
        (None, Some(original)) => allocate(dc, op, &guest.vm, Making::Copy(original), marker_for, receipt).await?,
        (None, None) => {
            let config = creation(dc, op, guest, &[INSTALLER_DRIVE, SEED_DRIVE]).await?;
            let image = dc.image_label(guest).await?;
            let marker_for = |id| {
                let mut marker = marker_for(id);
                marker.image.clone_from(&image);
                marker
            };
            allocate(dc, op, &guest.vm, Making::Fresh(&config), marker_for, receipt).await?
        }
    };
    let is_twin = |other: &OwnedVm| is_namesake(other, guest) && other.vm.host == guest.vm.host;
    if let Some(rival) = rival(dc, op, &owned, is_twin).await? {
        return Err(give_way(dc, op, &owned, &rival, receipt).await);
    }
    if let Some(live) = owned.vm.config().await? {
        let (found, wanted) = (guest.vm.hardware.observe(&live).disk.size_gib, guest.vm.hardware.disk.size_gib);
        if found > wanted {
            let detail = format!("The image makes a disk of {found} GiB, which cannot shrink to {wanted}. Raise it.");
            return Err(Finding::error(Subject::Disk(None, "size_gib"), "The disk is too small", detail).into());
        }
    }
    let held = VmRef { id: owned.vm.id, token, mac: None };
    let owned = converge(dc, op, &held, None, (&born, guest)).await?;
    let waits_for_config = guest.talos().is_some() && !guest.seed.as_ref().is_some_and(|seed| seed.configures);
    let address = bring_up(op, &owned.vm, guest, waits_for_config).await?;
    dc.index.record(&owned, |marker| (marker.stage, marker.recipe) = (Stage::Ready, None)).await?;
    Ok(address)
}

impl Blueprint {
    /// What a copy of `source` cannot be given.
    pub fn conflicts_with(&self, source: &Discovered) -> Vec<Finding> {
        let vm = VmSpec { id: None, ..source.vm.clone() };
        let source = Self { vm, secure_boot: source.secure_boot, template: false, ..self.clone() };
        let detail = "A clone has the firmware and the boot disk of its source, and that disk can only grow. Leave this \
                      setting out, or change the source.";
        let conflict = |subject| Finding::error(subject, "A clone cannot have this", detail);
        let edits = diff::of_blueprint(&source, self, &Limits::default()).into_iter();
        edits.filter(|edit| edit.effect == Effect::Replace).map(|edit| conflict(edit.subject)).collect()
    }
}

/// Equal for two creations that would make the same VM. Its drives and its MAC addresses are set afresh either way.
fn recipe(guest: &Blueprint) -> String {
    let mut vm = guest.vm.clone();
    vm.hardware.nics.iter_mut().for_each(|nic| nic.mac = Mac::local([0; 5]));
    let origin = match &guest.origin {
        Origin::Blank | Origin::FoundTalos => String::new(),
        Origin::Image(file) => file.to_string(),
        Origin::Clone(id) => id.to_string(),
        Origin::Talos(image) => image.file().to_string(),
    };
    vm.recipe(&[&[guest.secure_boot.into(), guest.template.into()], origin.as_bytes()])
}

fn is_namesake(other: &OwnedVm, guest: &Blueprint) -> bool {
    other.marker.cluster.is_none() && other.marker.hostname == guest.hostname
}

/// Looks for a VM of ours that stands where this one is to go. Returns it if it is unfinished and can be resumed.
async fn resolve_conflicts(
    dc: &Datacenter,
    op: &Operation,
    guest: &Blueprint,
    recipe: &str,
) -> Result<Option<OwnedVm>, Error> {
    op.step("looking for a VM that an earlier run began");
    let is_resumable = |each: &OwnedVm| each.marker.recipe.as_deref() == Some(recipe);
    let is_twin = |each: &&OwnedVm| is_namesake(each, guest) && (each.vm.host == guest.vm.host || is_resumable(each));
    match dc.index.cached(|listing| listing.owned.values().find(is_twin).cloned()).await? {
        Some(twin) if twin.marker.stage.is_finished() => {
            Err(Error::about("name", "The VM exists already", exists_already(&twin, guest.is_talos())))
        }
        Some(twin) if !is_resumable(&twin) => destroy(dc, op, &twin, Duration::ZERO).await.map(|()| None),
        twin => Ok(twin),
    }
}

/// Why a finished VM of ours that a state lacks is in the way, and what to do.
pub fn exists_already(OwnedVm { vm, marker }: &OwnedVm, is_talos: bool) -> String {
    let what = match &marker.cluster {
        Some(cluster) => format!("the node {} of cluster {}", marker.hostname, cluster.name),
        None => format!("the guest {} that this provider made", marker.hostname),
    };
    format!(
        "{vm} is {what}, but this resource's state does not hold it. It is not taken over, since another resource or \
         state may be about to delete it.\n\nIf this resource was renamed, add a `moved` block; if it is another, give \
         it another name. To have the VM built again, delete it. If its state was lost, {}",
        import_block(is_talos, &marker.hostname, vm.id)
    )
}

/// How to import a VM. The CLI does not tell a provider the address of a resource, so that is a guess.
pub fn import_block(is_node: bool, hostname: &str, id: VmId) -> String {
    let (kind, name) =
        (if is_node { "node" } else { "vm" }, hostname.replace(|c: char| !c.is_alphanumeric() && c != '-', "_"));
    let name = if name.starts_with(char::is_alphabetic) { name } else { format!("_{name}") };
    format!(
        "add this block, where `to` is the address after \"with\" above:\n\n  import {{\n    to = \
         talos_proxmox_{kind}.{name}\n    id = \"{id}\"\n  }}"
    )
}

/// The configuration of a new VM, whose image is put on its host first.
///
/// The disk boots first, or a cold start would land in an installer again. The `drives` are there and in the boot order
/// from the start: Proxmox adds a drive only at a restart, and changes the order whenever one outside it is loaded.
pub async fn creation(
    dc: &Datacenter,
    op: &Operation,
    guest: &Blueprint,
    drives: &[&str],
) -> Result<ConfigEdit, Error> {
    let (hardware, host) = (&guest.vm.hardware, &guest.vm.host);
    let (image, installer) = match &guest.origin {
        Origin::Blank | Origin::FoundTalos | Origin::Clone(_) => (None, None),
        Origin::Image(file) => {
            dc.require_file(host, file, Subject::Setting("image")).await?;
            (Some(file.clone()), None)
        }
        Origin::Talos(talos) if talos.install == Install::Iso => (None, Some(talos.provide(dc, op, host).await?)),
        Origin::Talos(talos) => (Some(talos.provide(dc, op, host).await?), None),
    };
    let load = |config: ConfigEdit, drive: &&str| {
        config.with_cdrom(drive, installer.as_ref().filter(|_| *drive == INSTALLER_DRIVE))
    };
    let order = format!("order={};{}", hardware.disk.key(), drives.join(";"));
    let mut config = drives.iter().fold(hardware.creation(image.as_ref()), load).with("boot", order);
    let mut set_option = |key: &str, option: &str, value: String| {
        if let Some(text) = config.set.get_mut(key) {
            *text = Properties::parse(text, "file").with(option, Some(value)).spell("file");
        }
    };
    // Talos enrols keys of its own; other systems are signed with those that Proxmox has.
    if guest.secure_boot && guest.talos().is_none() {
        set_option("efidisk0", "pre-enrolled-keys", "1".to_owned());
    }
    if let Some(file) = image
        && let Some(path) = import_path(dc, &file).await?
    {
        set_option(&hardware.disk.key(), "import-from", path);
    }
    Ok(config)
}
