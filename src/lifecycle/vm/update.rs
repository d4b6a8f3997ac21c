//! Bringing a guest's VM to what is wanted.
//!
//! A guest that needs a restart is stopped before its VM is edited. So whatever cuts the work off leaves a difference
//! that the next plan sees: never a running guest that is behind its VM's configuration.

use std::net::IpAddr;
use std::time::Duration;

use super::boot::{answers, bring_up};
use super::media::{self, require_files};
use super::prepare::{outlast_lock, prepare, way_back};
use super::refresh::observe;
use super::reshape::reshape;
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::decide::{Mandate, diff};
use crate::lifecycle::operation::{Group, Operation, Turn};
use crate::lifecycle::spec::{Blueprint, Drift, Marker, Media, Memo, Stage, VmRef, VmSpec};
use crate::lifecycle::{Error, Unplanned};

/// How long a guest gets to shut down.
const GRACE: Duration = Duration::from_secs(120);

/// Turns `known` into `wanted`, mends the guest's drift, and returns its address.
pub async fn update(
    dc: &Datacenter,
    op: &Operation,
    (known, wanted): (&Blueprint, &Blueprint),
    (held, memo): (&VmRef, &Memo),
    address: Option<IpAddr>,
) -> Result<Option<IpAddr>, Error> {
    op.step("checking Proxmox");
    dc.require(|| wanted.check(dc, Some(&known.vm), false)).await?;
    require_files(dc, wanted).await?;
    dc.allow_destroy.guard_disks(None, &known.hostname, &known.vm, &known.vm.dropped_disks(&wanted.vm))?;
    let mut found = dc.index.require(held).await?;
    if prepare(dc, op, (&found, &owned(&found, held, known)?), (known, &wanted.vm), memo).await? {
        found = dc.index.require(held).await?;
    }
    outlast_lock(op, &found.vm, &found.config).await?;
    let OwnedVm { vm, marker } = owned(&found, held, known)?;
    let (is_running, is_finished) = (vm.is_running().await?, marker.stage.is_finished());
    let seen = Blueprint { vm: observe(&known.vm, &wanted.vm, &found), ..known.clone() };
    let needs_restart =
        [known, &seen].into_iter().all(|was| diff::restarts(&diff::of_blueprint(was, wanted, &memo.limits)))
            || !Media(known, marker.seed.as_ref()).boot_drift(&found.config).is_empty()
            || memo.drift.iter().any(Drift::is_detachment)
            || found.is_pending();
    let stops = is_running && (needs_restart || !wanted.vm.started);
    let mandate = Mandate::of(&diff::of_blueprint(known, wanted, &memo.limits), memo, false);
    if stops && wanted.vm.started && !(mandate.restart && known.vm.started) {
        return Err(Error::Unplanned(known.hostname.clone(), Unplanned::Restart));
    } else if !wanted.vm.may_stay_on(&vm.host) && !mandate.migration {
        return Err(Error::Unplanned(known.hostname.clone(), Unplanned::Migration));
    }

    let (mut turn, mut answered) = (None, false);
    if stops && wanted.is_talos() {
        // We cannot ask such a node about its cluster, so they restart one at a time.
        op.step("waiting for its turn to restart");
        turn.insert(dc.turns.take(op, Group::Unclustered).await).begin(&known.hostname)?;
        answered = answers(address).await;
    }
    let restarts = stops && wanted.vm.started;
    if restarts {
        dc.require_now(&wanted.vm.host, wanted.vm.requisites()).await?;
        dc.index.record(&OwnedVm { vm: vm.clone(), marker }, |marker| marker.restarting = true).await?;
    }
    if stops {
        op.step(format!("stopping {vm}"));
        vm.shut_down(GRACE).await?;
    }
    // What a creation sets last is not known to be there.
    let has = Blueprint {
        vm: VmSpec {
            firewall: known.vm.firewall.clone().filter(|_| is_finished),
            ha: known.vm.ha.filter(|_| is_finished),
            ..known.vm.clone()
        },
        ..known.clone()
    };
    let edit = async {
        let owned = converge(dc, op, held, Some(known).filter(|_| is_finished || is_running), (&has, wanted)).await?;
        if known.vm.host != wanted.vm.host {
            dc.release_image(op, &owned, known).await;
        }
        let address = match address {
            Some(_) if is_running && !stops && wanted.asks_agent() && known.asks_agent() => address,
            _ => bring_up(op, &owned.vm, wanted, answered).await?,
        };
        let end = |marker: &mut Marker| (marker.stage, marker.recipe, marker.restarting) = (Stage::Ready, None, false);
        dc.index.record(&owned, end).await.map(|_| address)
    };
    let result = edit.await;
    match result {
        Ok(_) => turn.into_iter().for_each(Turn::finish),
        Err(_) if restarts && !runs(dc, held).await => {
            op.recover(&known.hostname, put_back(dc, op, held, (known, wanted))).await;
        }
        Err(_) => {}
    }
    result
}

async fn runs(dc: &Datacenter, held: &VmRef) -> bool {
    let Ok(found) = dc.index.require(held).await else { return false };
    found.vm.is_running().await.unwrap_or(false)
}

/// An edit that Proxmox refused is no reason to leave the guest off.
async fn put_back(
    dc: &Datacenter,
    op: &Operation,
    held: &VmRef,
    (known, wanted): (&Blueprint, &Blueprint),
) -> Result<(), Error> {
    let found = dc.index.require(held).await?;
    let (tried, back) = way_back(&known.vm, &wanted.vm, &found);
    let (tried, back) = (Blueprint { vm: tried, ..wanted.clone() }, Blueprint { vm: back, ..known.clone() });
    let undo = async {
        prepare(dc, op, (&found, &owned(&found, held, known)?), (&tried, &back.vm), &Memo::default()).await?;
        converge(dc, op, held, Some(wanted), (&tried, &back)).await
    };
    // What has failed may be needed for the way back too, and need not keep the guest from starting.
    let undone = undo.await;
    undone.as_ref().map_or(&found.vm, |owned| &owned.vm).start().await?;
    dc.index.record(&undone?, |marker| marker.restarting = false).await.map(drop)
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
        (marker.stage, marker.seed) = (Stage::Ready, marker.seed_in(&found.config));
        marker.list_addresses(guest);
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
