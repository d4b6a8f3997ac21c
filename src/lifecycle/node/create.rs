//! Making a node, or finishing one that an earlier run began.

use std::net::IpAddr;

use super::boot::bring_up;
use super::predecessor;
use super::remove::{Deletion, remove};
use crate::kubernetes::Node;
use crate::lifecycle::Error;
use crate::lifecycle::cluster::{lease, membership, nodes, versions};
use crate::lifecycle::datacenter::{Arrival, Datacenter, OwnedVm};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Bootstrap, INSTALLER_DRIVE, Marker, Memo, NodeSpec, SEED_DRIVE, Stage, Token, VmRef};
use crate::lifecycle::vm::{self, Making, Receipt};
use crate::nocloud::Seed;
use crate::proxmox::{ConfigEdit, Content, VmId, VolumeId};
use crate::talos::config::{Component, Role};
use crate::talos::factory::Install;

/// Builds the node and returns its address. The `receipt` names its VM, also after a failure.
pub async fn create(dc: &Datacenter, op: &Operation, node: &NodeSpec, receipt: &Receipt) -> Result<IpAddr, Error> {
    let (cluster, guest, work) = (&node.cluster, node.blueprint(), dc.clusters.get(node.cluster.id()));
    let mut arrival = work.vacancies.arrive(&node.hostname, node.role);
    op.step("checking Proxmox and the image factory");
    dc.require(|| guest.check(dc, None, true)).await?;
    let seed = first_seed(dc, op, node).await?.to_iso()?;
    let recipe = node.vm.recipe(&[node.image.file().to_string().as_bytes(), &seed]);
    let token = Token::generate();

    let unfinished = match predecessor::find(dc, op, node).await? {
        Some(twin) if twin.marker.recipe.as_ref() != Some(&recipe) || twin.vm.host != node.vm.host => {
            // Its removal takes a turn, whose holder may be waiting for this node.
            drop(arrival);
            remove(dc, op, cluster, &twin, (Deletion::Replacement, &Memo::default())).await?;
            arrival = work.vacancies.arrive(&node.hostname, node.role);
            None
        }
        twin => twin,
    };
    let is_bootstrapped = make_room(dc, op, node).await?;
    let owned = match unfinished {
        Some(unfinished) => vm::resume(dc, op, &unfinished, &token, receipt).await?,
        None => {
            let (config, ()) = tokio::try_join!(creation(dc, op, node), predecessor::ensure_addresses_are_free(node))?;
            if is_bootstrapped {
                nodes::forget(dc, op, cluster, &node.hostname, Node::is_cordoned).await?;
            }
            let storage = guest.seed_storage(&*dc.host(&node.vm.host).await?)?;
            let image = dc.image_label(&guest).await?;
            let marker_for = |id: VmId| {
                let mut marker = node.marker(id, token.clone());
                marker.image.clone_from(&image);
                marker.seed = Some(VolumeId::file(storage.clone(), Content::Iso, &marker.seed_name()));
                marker.recipe = Some(recipe.clone());
                marker.bootstrap = is_bootstrapped.then_some(Bootstrap::Done);
                // Other processes then count it as down, as they did the worker whose place it takes.
                marker.lease = lease::fresh(dc, false).filter(|_| arrival.is_awaited && node.role == Role::Worker);
                marker
            };
            vm::allocate(dc, op, &node.vm, Making::Fresh(&config), marker_for, receipt).await?
        }
    };
    lease::keep((dc, op), owned.vm.id, complete(dc, op, node, (owned, &seed), arrival, receipt)).await
}

/// Finishes a node that a state holds although its creation did not end, and returns its address.
pub async fn finish(dc: &Datacenter, op: &Operation, node: &NodeSpec, held: &VmRef) -> Result<Option<IpAddr>, Error> {
    let found = dc.index.require(held).await?;
    let Some(marker) = found.notes.marker.clone().filter(|marker| !marker.stage.is_finished()) else { return Ok(None) };
    vm::outlast_lock(op, &found.vm, &found.config).await?;
    let arrival = dc.clusters.get(node.cluster.id()).vacancies.arrive(&node.hostname, node.role);
    make_room(dc, op, node).await?;
    let (owned, seed) = (OwnedVm { vm: found.vm, marker }, first_seed(dc, op, node).await?.to_iso()?);
    complete(dc, op, node, (owned, &seed), arrival, &Receipt::default()).await.map(Some)
}

/// Clears etcd for a control plane that is to join it. Returns whether the cluster has been bootstrapped.
pub async fn make_room(dc: &Datacenter, op: &Operation, node: &NodeSpec) -> Result<bool, Error> {
    let is_bootstrapped = dc.index.is_bootstrapped(&node.cluster).await?;
    if is_bootstrapped && node.role == Role::ControlPlane {
        membership::evict_members_without_vm(dc, op, &node.cluster).await?;
    }
    Ok(is_bootstrapped)
}

/// The seed of a node that joins its cluster as that is now.
pub async fn first_seed(dc: &Datacenter, op: &Operation, node: &NodeSpec) -> Result<Seed, Error> {
    let Some(peer) = versions::to_join(dc, op, &node.cluster).await? else {
        return Ok(node.seed(&node.render().map_err(Error::Refused)?.0));
    };
    let mut rendered = node.render_beside(&peer).map_err(Error::Refused)?;
    // Before the bootstrap, all get the cluster's version.
    let is_running = dc.index.is_bootstrapped(&node.cluster).await?;
    if let Some(version) = peer.kubernetes_version(Component::ApiServer).filter(|_| is_running) {
        rendered
            .edit(|config| Component::of(node.role).iter().for_each(|it| config.set_kubernetes_version(*it, &version)));
    }
    Ok(node.seed(&rendered))
}

/// From a VM that exists to a node in its cluster.
async fn complete(
    dc: &Datacenter,
    op: &Operation,
    node: &NodeSpec,
    (mut owned, seed): (OwnedVm, &[u8]),
    arrival: Arrival,
    receipt: &Receipt,
) -> Result<IpAddr, Error> {
    if let (Stage::Allocated, Some(file)) = (owned.marker.stage, owned.marker.seed.clone()) {
        let vm = &owned.vm;
        op.step(format!("uploading the seed {file} for {vm}"));
        let upload = async { Ok(dc.proxmox.upload(&vm.host, &file, seed).await?) };
        let rivalry = vm::rival(dc, op, &owned, |other| predecessor::clash(node, other).is_some());
        // All run to their end: an upload that is abandoned would still arrive.
        let (uploaded, fitted, rival) =
            tokio::join!(upload, vm::fit(op, vm, &node.vm, node.image.install == Install::DiskImage), rivalry);
        fitted?;
        uploaded.inspect_err(|_: &Error| op.step(format!("uploading the seed {file} for {vm}")))?;
        if let Some(rival) = rival? {
            return Err(vm::give_way(dc, op, &owned, &rival, receipt).await);
        }
        op.step(format!("inserting the seed into {vm}"));
        let tags = node.vm.hardware.settings.tag_list().map(|tags| ("tags".to_owned(), tags));
        let load =
            ConfigEdit { set: tags.into_iter().collect(), delete: Vec::new() }.with_cdrom(SEED_DRIVE, Some(&file));
        let boot = |marker: &mut Marker, _: &_| {
            marker.stage = Stage::Booting;
            load.clone()
        };
        owned = dc.index.rewrite(&owned, None, &boot).await?;
    } else {
        // The recipe does not cover the rules of a firewall.
        vm::fit(op, &owned.vm, &node.vm, false).await?;
    }
    bring_up(dc, op, node, owned, arrival).await
}

/// The configuration of a node's new VM.
pub async fn creation(dc: &Datacenter, op: &Operation, node: &NodeSpec) -> Result<ConfigEdit, Error> {
    let drives: &[&str] =
        if node.image.install == Install::Iso { &[INSTALLER_DRIVE, SEED_DRIVE] } else { &[SEED_DRIVE] };
    vm::creation(dc, op, &node.blueprint(), drives).await
}
