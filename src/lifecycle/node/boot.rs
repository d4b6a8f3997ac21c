//! From power-on to a node that runs from its disk and holds no seed.

use std::net::IpAddr;
use std::sync::OnceLock;
use std::time::Duration;

use crate::lifecycle::cluster::{etcd, membership, nodes};
use crate::lifecycle::datacenter::{Arrival, Datacenter, OwnedVm};
use crate::lifecycle::decide::Waited;
use crate::lifecycle::error::Subject;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::{ClusterSpec, INSTALLER_DRIVE, Marker, NodeSpec, SEED_DRIVE, Stage, VmRef};
use crate::lifecycle::{Error, vm};
use crate::proxmox::{ConfigEdit, Vm, VolumeId};
use crate::talos::api::{self, TalosError};
use crate::talos::config::Role;

/// How long another CA's certificate may answer at a node's address, as a stale ARP entry could make it.
const FOREIGN_PATIENCE: Duration = Duration::from_secs(90);

/// Starts a node's VM and sees it as far into its cluster as it can get now. Returns its address.
///
/// Nothing here waits for a resource that may not have started. Before bootstrap a control plane is done once its API
/// answers, and a worker, whose API needs a control plane, once it has an address.
pub async fn bring_up(
    dc: &Datacenter,
    op: &Operation,
    node: &NodeSpec,
    owned: OwnedVm,
    arrival: Arrival,
) -> Result<IpAddr, Error> {
    op.step(format!("starting {}", owned.vm));
    owned.vm.start().await?;
    let cluster = &node.cluster;
    let address = match node.static_address() {
        Some(address) => address,
        None => vm::await_lease(op, &owned.vm, node.vm.mac(node.primary), cluster.settings.vip).await?,
    };
    let owned = dc.index.record(&owned, |marker| marker.address = Some(address)).await?;
    let is_up = dc.index.is_bootstrapped(cluster).await? && etcd::look(dc, cluster).await?.members.is_some();
    let mut seed = owned.marker.seed.clone();
    if is_up || node.role == Role::ControlPlane {
        unseed(dc, op, cluster, &owned, address, &node.boot_advice()).await?;
        seed = None;
        if node.image.build.secure_boot {
            let look =
                |_| async { node.check_boot(&cluster.talos()?.dial(address).await?).await.map_err(Setback::from) };
            let mut faults = op.wait(format!("{} to say how it has booted", node.hostname)).until(look).await?;
            faults.retain(|fault| fault.subject == Subject::Setting("secure_boot"));
            faults.pop().map_or(Ok(()), Err)?;
        }
    }
    if is_up {
        if node.role == Role::ControlPlane {
            membership::await_voters(dc, op, cluster, &[&node.hostname]).await?;
        }
        let vm = VmRef { id: owned.vm.id, token: owned.marker.token.clone(), mac: None };
        nodes::label(op, cluster, &node.member(vm, address)).await?;
    }
    let is_missed = is_up && arrival.is_awaited && node.role == Role::Worker;
    let serves = !is_missed || nodes::await_service(op, cluster, &node.hostname).await?;
    // HA comes last, so that it never moves a VM that needs a seed on its host.
    if node.vm.ha.is_some() {
        vm::set_ha(op, &owned.vm, node.vm.ha).await?;
    }
    let stage = if seed.is_some() { Stage::Waiting } else { Stage::Ready };
    let finish = |marker: &mut Marker| (marker.stage, marker.recipe, marker.seed) = (stage, None, seed.clone());
    dc.index.record(&owned, finish).await?;
    serves.then(|| arrival.complete());
    Ok(address)
}

/// Asks the guest agent once for the primary NIC's lease.
pub async fn leased_address(node: &NodeSpec, vm: &Vm) -> Option<IpAddr> {
    vm::leased_address(vm, node.vm.mac(node.primary), node.cluster.settings.vip).await.ok()?
}

/// Takes away the seed of a node that was left waiting with it, and records that.
pub async fn remove_seed(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: OwnedVm,
    address: IpAddr,
    advice: &str,
) -> Result<OwnedVm, Error> {
    unseed(dc, op, cluster, &owned, address, advice).await?;
    let forget = |marker: &mut Marker| {
        if marker.seed.take().is_some() && marker.stage == Stage::Waiting {
            marker.stage = Stage::Ready;
        }
    };
    dc.index.record(&owned, forget).await
}

/// Waits until a node runs from its disk with its config saved, then takes away the seed, which holds the cluster's
/// secrets, and the installer, which would block a migration.
async fn unseed(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    owned: &OwnedVm,
    address: IpAddr,
    advice: &str,
) -> Result<(), Error> {
    let (talos, OwnedVm { vm, marker }) = (cluster.talos()?, owned);
    let wait = op.wait(format!("{} ({vm}) to run Talos from its disk", marker.hostname)).advising(advice);
    let (talos, foreign_since) = (&talos, &OnceLock::new());
    let look = |Waited { time, .. }| async move {
        let node = talos.dial(address).await.map_err(|error| match error {
            TalosError::Foreign(_) if time - *foreign_since.get_or_init(|| time) > FOREIGN_PATIENCE => {
                Setback::Final(error.into())
            }
            _ => not_yet(error),
        })?;
        let Some(cause) = check_installed(&node).await? else { return Ok(()) };
        let detail = format!("Talos on {} ({vm}) reports: {cause}\n\n{advice}", marker.hostname);
        Err(Error::refused("Talos could not be installed", detail).into())
    };
    wait.until(look).await?;
    let Some(seed) = &marker.seed else { return Ok(()) };
    op.step(format!("removing the seed {seed} from {vm}"));
    // A VM does not start while a file in its drive is missing, so the drive is emptied first.
    vm.edit(|live| {
        let is_ours = |(key, medium): &(&str, Option<VolumeId>)| {
            medium.as_ref().is_some_and(|file| file == seed || [SEED_DRIVE, INSTALLER_DRIVE].contains(key))
        };
        let loaded = live.cdroms().filter(is_ours).map(|(key, _)| key);
        loaded.fold(ConfigEdit::default(), |edit, drive| edit.with_cdrom(drive, None))
    })
    .await?;
    Ok(dc.proxmox.delete_file(&vm.host, seed).await?)
}

/// Ends with why the installation failed, if it did. From 1.13 the API answers before that, and so proves nothing.
async fn check_installed(node: &api::Node) -> Result<Option<String>, Setback> {
    let (stage, is_installed, services) = tokio::join!(node.stage(), node.is_installed(), node.services());
    match stage.map_err(not_yet)? {
        api::Stage::Installing if let Some(cause) = node.sequence_failure(Duration::from_secs(2)).await => {
            Ok(Some(cause))
        }
        // A control plane stays in `booting` until etcd runs.
        stage if !matches!(stage, api::Stage::Booting | api::Stage::Running) => {
            Err(not_yet(format!("it is in stage {stage}")))
        }
        _ if !is_installed.map_err(not_yet)? => Err(not_yet("it still runs from the ISO")),
        // The container runtime needs the volume that is mounted after the one that keeps the config.
        _ if services.map_err(not_yet)?.iter().any(|service| service.id == "cri" && service.state == "Running") => {
            Ok(None)
        }
        _ => Err(not_yet("it has not mounted its volumes")),
    }
}
