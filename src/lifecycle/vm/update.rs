//! Bringing a guest's VM to what is wanted.
//!
//! A guest that needs a restart is stopped before its VM is edited. So whatever cuts the work off leaves a difference
//! that the next plan sees: never a running guest that is behind its VM's configuration.

use std::net::IpAddr;
use std::time::Duration;

use super::boot::{answers, bring_up};
use super::media::{self, require_files};
use super::refresh::observe;
use super::reshape::reshape;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::decide::diff;
use crate::lifecycle::operation::{Group, Operation, Turn};
use crate::lifecycle::spec::{Blueprint, Marker, Media, Stage, VmRef};

/// How long a guest gets to shut down.
const GRACE: Duration = Duration::from_secs(120);

/// Turns `known` into `wanted`, mends the guest's drift, and returns its address.
pub async fn update(
    dc: &Datacenter,
    op: &Operation,

    (known, wanted): (&Blueprint, &Blueprint),
    held: &VmRef,
    address: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    op.step("checking Proxmox");
    dc.require(|| wanted.check(dc, Some(&known.vm), false)).await?;
    require_files(dc, wanted).await?;
    dc.allow_destroy.guard_disks(None, &known.hostname, &known.vm, &known.vm.dropped_disks(&wanted.vm))?;
    let found = dc.index.require(held).await?;
    let OwnedVm { vm, marker } = owned(&found, held, known)?;
    let is_running = vm.is_running().await?;
    let seen = Blueprint { vm: observe(&known.vm, &wanted.vm, &found), ..known.clone() };
    let stops = is_running
        && (!wanted.vm.started
            || [known, &seen].into_iter().all(|was| diff::restarts(&diff::of_blueprint(was, wanted)))
            || !Media(known, marker.seed.as_ref()).boot_drift(&found.config).is_empty()
            || found.is_pending);

    let (mut turn, mut answered) = (None, false);
    if stops && wanted.is_talos() {
        // We cannot ask such a node about its cluster, so they restart one at a time.
        op.step("waiting for its turn to restart");
        turn.insert(dc.turns.take(op, Group::Unclustered).await).begin(&known.hostname)?;
        answered = answers(address).await;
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
    turn.into_iter().for_each(Turn::finish);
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
    let found = dc.index.require(held).await?;
    let (owned, live) = (owned(&found, held, wanted)?, diff::undisturbed(&known.vm, &wanted.vm));
    reshape(dc, op, (&found, &owned), (&known.vm, &live), None).await.map(drop)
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
        (marker.stage, marker.seed) = (Stage::Ready, media.find(|file| file.file_name() == marker.seed_name()));
        marker
    })
}

/// Does everything but power the guest on. Its drives hold what `loaded` describes, and its hardware is `known`.
pub async fn converge(
    dc: &Datacenter,
    op: &Operation,
    held: &VmRef,
    loaded: Option<&Blueprint>,
    (known, wanted): (&Blueprint, &Blueprint),
) -> Result<OwnedVm, Error> {
    let found = dc.index.require(held).await?;
    let owned =
        reshape(dc, op, (&found, &owned(&found, held, known)?), (&known.vm, &wanted.vm), wanted.talos()).await?;
    let owned = media::load(dc, op, owned, loaded, wanted).await?;
    let owned = dc.index.record(&owned, |marker| marker.hostname = wanted.hostname.clone()).await?;
    if wanted.template && found.config.get("template") != Some("1") {
        op.step(format!("turning {} into a template", owned.vm));
        owned.vm.make_template().await?;
    }
    Ok(owned)
}
