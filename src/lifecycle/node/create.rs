//! Making a node, or finishing one that an earlier run began.

use std::net::IpAddr;

use aws_lc_rs::digest::{Context, SHA256};

use super::boot::bring_up;
use super::predecessor;
use crate::lifecycle::cluster::{membership, nodes, versions};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::host::import_path;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Bootstrap, ClusterSpec, INSTALLER_DRIVE, NodeSpec, SEED_DRIVE, Stage, Token};
use crate::lifecycle::vm::{self, Receipt};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{ConfigEdit, Content, VmId, VolumeId};
use crate::talos::api::TalosError;
use crate::talos::config::{Component, Role};
use crate::talos::factory::Install;

/// Builds the node and returns its address. The `receipt` names its VM, also after a failure.
pub async fn create(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    node: &NodeSpec,
    receipt: &Receipt,
) -> Result<IpAddr, Error> {
    op.step("checking Proxmox and the image factory");
    dc.require(|| node.check(dc, None)).await?;
    let mut rendered = node.render(cluster).map_err(Error::Refused)?.0;
    if let Some(version) = versions::joining_version(dc, op, cluster).await? {
        Component::of(node.role).iter().for_each(|component| rendered.set_kubernetes_version(*component, &version));
    }
    let seed = node.seed(&rendered).to_iso()?;
    let config = vm_config(dc, node).await?;
    let recipe = recipe(node, &config, &seed);
    let token = Token::generate();

    let mut owned = match predecessor::resolve_conflicts(dc, op, cluster, node, &recipe).await? {
        // The new token keeps the delete of a tainted instance, which may come after this, away from the VM.
        Some(unfinished) => {
            op.step(format!("resuming {}", unfinished.vm));
            receipt.set(Some((unfinished.vm.id, token.clone())));
            dc.index.update_marker(&unfinished, |marker| marker.token = token.clone()).await?
        }
        None => {
            let id = cluster.id();
            let is_bootstrapped = dc.index.cached(|listing| listing.is_bootstrapped(&id)).await?;
            if is_bootstrapped && node.role == Role::ControlPlane {
                membership::evict_members_without_vm(dc, op, cluster).await?;
            }
            tokio::try_join!(node.image.provide(dc, op, &node.vm.host), ensure_address_is_free(cluster, node))?;
            if is_bootstrapped {
                nodes::delete_drained(dc, op, cluster, &node.hostname).await?;
            }
            let storage = node.seed_storage(&*dc.host(&node.vm.host).await?)?;
            let marker_for = |id: VmId| {
                let mut marker = node.marker(cluster, id, token.clone());
                marker.seed = Some(seed_file(&storage, id, &token));
                marker.recipe = Some(recipe.clone());
                marker.bootstrap = is_bootstrapped.then_some(Bootstrap::Done);
                marker
            };
            vm::allocate(dc, op, &node.vm, &config, marker_for, receipt).await?
        }
    };

    if let (Stage::Allocated, Some(file)) = (owned.marker.stage, owned.marker.seed.clone()) {
        let vm = &owned.vm;
        op.step(format!("uploading the seed {file} for {vm}"));
        let upload = async { Ok(dc.proxmox.upload(&vm.host, &file, &seed).await?) };
        // Both run to their end: an upload that is abandoned would still arrive.
        let (uploaded, fitted) =
            tokio::join!(upload, vm::fit(op, vm, &node.vm, node.image.install == Install::DiskImage));
        fitted?;
        uploaded.inspect_err(|_: &Error| op.step(format!("uploading the seed {file} for {vm}")))?;
        op.step(format!("inserting the seed into {vm}"));
        let tags = node.vm.hardware.tag_list().map(|tags| ("tags".to_owned(), tags));
        let load =
            ConfigEdit { set: tags.into_iter().collect(), delete: Vec::new() }.with_cdrom(SEED_DRIVE, Some(&file));
        owned = dc
            .index
            .mark(&owned, |marker, _| {
                marker.stage = Stage::Booting;
                load.clone()
            })
            .await?;
    }
    bring_up(dc, op, cluster, node, owned).await
}

/// A name that no other VM's seed has, now or later.
pub fn seed_file(storage: &crate::proxmox::StorageName, id: VmId, token: &Token) -> VolumeId {
    VolumeId::file(storage.clone(), Content::Iso, &format!("talos-seed-{id}-{}.iso", token.0))
}

/// The disk boots first, or a cold start would land in the installer again. Every drive is in the boot order from
/// the start, because Proxmox adds one that is missing whenever its medium changes.
pub async fn vm_config(dc: &Datacenter, node: &NodeSpec) -> Result<ConfigEdit, Error> {
    let (hardware, image) = (&node.vm.hardware, node.image.file());
    let (mut config, drives) = match node.image.install {
        Install::DiskImage => (hardware.creation(Some(&image)), vec![SEED_DRIVE]),
        Install::Iso => {
            (hardware.creation(None).with_cdrom(INSTALLER_DRIVE, Some(&image)), vec![INSTALLER_DRIVE, SEED_DRIVE])
        }
    };
    if node.image.install == Install::DiskImage
        && let Some(path) = import_path(dc, &image).await?
    {
        config.set.entry(hardware.disk.key()).and_modify(|disk| *disk = disk.replace(&image.to_string(), &path));
    }
    Ok(config.with_cdrom(SEED_DRIVE, None).with("boot", format!("order={};{}", hardware.disk.key(), drives.join(";"))))
}

/// Equal for two creations exactly when they would make the same VM.
fn recipe(node: &NodeSpec, config: &ConfigEdit, seed: &[u8]) -> String {
    let mut hash = Context::new(&SHA256);
    hash.update(format!("{:?}{config:?}", node.vm).as_bytes());
    hash.update(seed);
    hex::encode(&hash.finish().as_ref()[..12])
}

/// Catches a Talos machine that no marker tells of, such as one on another Proxmox cluster.
async fn ensure_address_is_free(cluster: &ClusterSpec, node: &NodeSpec) -> Result<(), Error> {
    const BRIEFLY: std::time::Duration = std::time::Duration::from_millis(500);
    let Some(address) = node.static_address() else { return Ok(()) };
    if let Ok(Ok(_) | Err(TalosError::Foreign(_))) = tokio::time::timeout(BRIEFLY, cluster.talos()?.dial(address)).await
    {
        let detail = format!("A Talos machine already answers at {address}. Give {} another address.", node.hostname);
        return Err(Finding::error(Subject::Nic(node.primary, "address"), "Address is in use", detail).into());
    }
    Ok(())
}
