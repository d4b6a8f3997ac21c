//! Making a node, or finishing one that an earlier run began.

use std::net::IpAddr;
use std::time::Duration;

use super::boot::bring_up;
use super::predecessor;
use crate::lifecycle::cluster::{membership, nodes, versions};
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Bootstrap, INSTALLER_DRIVE, Marker, NodeSpec, SEED_DRIVE, Stage, Token};
use crate::lifecycle::vm::{self, Making, Receipt};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{ConfigEdit, Content, VmId, VolumeId};
use crate::talos::api::TalosError;
use crate::talos::config::{Component, Role};
use crate::talos::factory::Install;

/// Builds the node and returns its address. The `receipt` names its VM, also after a failure.
pub async fn create(dc: &Datacenter, op: &Operation, node: &NodeSpec, receipt: &Receipt) -> Result<IpAddr, Error> {
    op.step("checking Proxmox and the image factory");
    let (cluster, guest) = (&node.cluster, node.blueprint());
    dc.require(|| guest.check(dc, None, true)).await?;
    let mut rendered = node.render().map_err(Error::Refused)?.0;
    if let Some(version) = versions::joining_version(dc, op, cluster).await? {
        Component::of(node.role).iter().for_each(|component| rendered.set_kubernetes_version(*component, &version));
    }
    let seed = node.seed(&rendered).to_iso()?;
    let recipe = node.vm.recipe(&[node.image.file().to_string().as_bytes(), &seed]);
    let token = Token::generate();

    let mut owned = match predecessor::resolve_conflicts(dc, op, node, &recipe).await? {
        Some(unfinished) => vm::resume(dc, op, &unfinished, &token, receipt).await?,
        None => {
            let is_bootstrapped = dc.index.is_bootstrapped(cluster).await?;
            if is_bootstrapped && node.role == Role::ControlPlane {
                membership::evict_members_without_vm(dc, op, cluster).await?;
            }
            let (config, ()) = tokio::try_join!(creation(dc, op, node), ensure_address_is_free(node))?;
            if is_bootstrapped {
                nodes::delete_drained(dc, op, cluster, &node.hostname).await?;
            }
            let storage = guest.seed_storage(&*dc.host(&node.vm.host).await?)?;
            let marker_for = |id: VmId| {
                let mut marker = node.marker(id, token.clone());
                marker.seed = Some(VolumeId::file(storage.clone(), Content::Iso, &marker.seed_name()));
                marker.recipe = Some(recipe.clone());
                marker.bootstrap = is_bootstrapped.then_some(Bootstrap::Done);
                marker
            };
            vm::allocate(dc, op, &node.vm, Making::Fresh(&config), marker_for, receipt).await?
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
        let tags = node.vm.hardware.settings.tag_list().map(|tags| ("tags".to_owned(), tags));
        let load =
            ConfigEdit { set: tags.into_iter().collect(), delete: Vec::new() }.with_cdrom(SEED_DRIVE, Some(&file));
        let boot = |marker: &mut Marker, _: &_| {
            marker.stage = Stage::Booting;
            load.clone()
        };
        owned = dc.index.rewrite(&owned, None, boot).await?;
    } else {
        // The recipe does not cover the rules of a firewall.
        vm::fit(op, &owned.vm, &node.vm, false).await?;
    }
    bring_up(dc, op, node, owned).await
}

/// The configuration of a node's new VM.
pub async fn creation(dc: &Datacenter, op: &Operation, node: &NodeSpec) -> Result<ConfigEdit, Error> {
    let drives: &[&str] =
        if node.image.install == Install::Iso { &[INSTALLER_DRIVE, SEED_DRIVE] } else { &[SEED_DRIVE] };
    vm::creation(dc, op, &node.blueprint(), drives).await
}

/// Catches a Talos machine that no marker tells of, such as one on another Proxmox cluster.
async fn ensure_address_is_free(node: &NodeSpec) -> Result<(), Error> {
    const BRIEFLY: Duration = Duration::from_millis(500);
    let Some(address) = node.static_address() else { return Ok(()) };
    if let Ok(Ok(_) | Err(TalosError::Foreign(_))) =
        tokio::time::timeout(BRIEFLY, node.cluster.talos()?.dial(address)).await
    {
        let detail = format!("A Talos machine already answers at {address}. Give {} another address.", node.hostname);
        return Err(Finding::error(Subject::Nic(node.primary, "address"), "Address is in use", detail).into());
    }
    Ok(())
}
