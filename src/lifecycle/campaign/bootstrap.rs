//! Making sure that etcd exists, and that there is only ever one.

use std::time::Duration;

use futures::future::try_join_all;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tonic::Code;

use super::bring_up::{Roster, control_planes, vm_of};
use super::upgrade;
use crate::lifecycle::Error;
use crate::lifecycle::cluster::{Snapshot, etcd};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::etcd::bootstrap::{self, Next, Record};
use crate::lifecycle::decide::{Etcd, Waited};
use crate::lifecycle::operation::{Group, Operation, Setback, not_yet};
use crate::lifecycle::spec::{Bootstrap, ClusterSpec, Member, Token};

/// How long a node gets to write its data before it is asked again. Asking again restarts its etcd.
const BOOTSTRAP_PATIENCE: Duration = Duration::from_secs(120);
/// How long an etcd that exists may be without a leader.
const ELECTION_PATIENCE: Duration = Duration::from_secs(60);

/// Returns once etcd has quorum, and says whether this call started it.
pub async fn ensure_etcd(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    roster: &Roster<'_>,
) -> Result<bool, Error> {
    let (id, members) = (cluster.id(), roster.members);

    op.step("looking for the cluster's VMs");
    let listing = dc.index.reload().await?;
    if let Some(gone) =
        members.iter().find(|member| vm_of(&listing, member).is_none() && !listing.unread.contains(&member.vm.id))
    {
        let detail =
            format!("VM {} of {} is gone, or has lost its marker. Plan again to mend it.", gone.vm.id, gone.hostname);
        return Err(Error::about("nodes", "A node is missing", detail));
    }
    let has_existed = roster.previous.is_some() || listing.is_bootstrapped(&id);
    let listed: Vec<&str> = control_planes(members).map(|member| member.hostname.as_str()).collect();
    let (id, listed, called_at, snapshot) = (&id, &listed, &Mutex::new(None), &OnceCell::new());
    let round = |waited: Waited| async move {
        // Taken anew each round, since a delete that this waits for needs it too.
        let _turn = dc.turns.take(op, Group::Cluster(id.clone())).await;
        let listing = dc.index.cached(Clone::clone).await?;
        let etcd = etcd::observe(dc, cluster, &listing).await?;
        let is_final = has_existed && roster.restore_from.is_none();
        let on_record = if is_final { Record::Done } else { read_choice(&listing, cluster, members) };
        let (next, called) = (bootstrap::next(&etcd, listed, &on_record), *called_at.lock());
        if let (Next::Choose(_) | Next::Call(_), Some(backup)) = (&next, roster.restore_from) {
            snapshot.get_or_try_init(|| backup.read()).await?;
        }
        let is_patient = waited.is_within(ELECTION_PATIENCE);
        Err(match next {
            Next::Done if etcd.members.is_some() => return Ok(called.is_some()),
            Next::Done if has_existed && called.is_none() && !is_patient => without_quorum(cluster, &etcd).into(),
            Next::Done => not_yet(etcd.summary()),
            Next::Wait(seen) => not_yet(seen),
            Next::Departing(hostname) if is_patient => {
                not_yet(format!("{hostname}, which was chosen for it, is not deleted yet"))
            }
            Next::Departing(hostname) => {
                let detail = format!(
                    "{hostname} was chosen for bootstrap. List it in `nodes` again, or apply again once it is deleted."
                );
                Setback::Final(Error::about("nodes", "Bootstrap has to wait", detail))
            }
            Next::Lost => lost(cluster).into(),
            Next::Choose(hostname) => {
                choose(dc, cluster, &listing, &hostname, has_existed).await?;
                not_yet(format!("{hostname} was chosen for it"))
            }
            Next::Call(hostname) if called.is_some_and(|at| waited.time - at < BOOTSTRAP_PATIENCE) => {
                not_yet(format!("{hostname} has not started etcd"))
            }
            Next::Call(hostname) => match call(cluster, &etcd, &hostname, snapshot.get()).await {
                Ok(()) => {
                    *called_at.lock() = Some(waited.time);
                    not_yet(format!("{hostname} has not started etcd"))
                }
                // An earlier call, whose reply was lost, may have worked after all.
                Err(Error::Talos(error)) if error.is_transient() || error.is(Code::AlreadyExists) => {
                    not_yet(format!("{hostname}: {error}"))
                }
                Err(error) => error.into(),
            },
        })
    };
    op.wait("etcd to be bootstrapped").until(round).await
}

fn read_choice(listing: &VmListing, cluster: &ClusterSpec, members: &[Member]) -> Record {
    let id = cluster.id();
    let choice = |owned: &OwnedVm| match &owned.marker.bootstrap {
        Some(Bootstrap::Chosen(token) | Bootstrap::Restoring(token)) => Some(token.clone()),
        _ => None,
    };
    let choices: Vec<Token> = listing.of(&id).filter_map(choice).collect();
    match listing.of(&id).find(|owned| choices.contains(&owned.marker.token)) {
        Some(OwnedVm { marker, .. }) => {
            let agrees = |member| vm_of(listing, member).and_then(choice).as_ref() == Some(&marker.token);
            Record::Chosen { hostname: marker.hostname.clone(), by_all: control_planes(members).all(agrees) }
        }
        None if choices.is_empty() || listing.unread.is_empty() => Record::None,
        None => Record::ChosenUnseen,
    }
}

async fn choose(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    listing: &VmListing,
    hostname: &str,
    has_existed: bool,
) -> Result<(), Error> {
    tracing::info!("{}: choosing {hostname} for bootstrap", cluster.name());
    let (id, mark) = (cluster.id(), if has_existed { Bootstrap::Restoring } else { Bootstrap::Chosen });
    let control_planes = || listing.of(&id).filter(|owned| owned.marker.is_control_plane());
    if let Some(chosen) = control_planes().find(|owned| owned.marker.hostname == hostname) {
        try_join_all(control_planes().map(|owned| record(dc, owned, mark(chosen.marker.token.clone())))).await?;
    }
    Ok(())
}

/// Writes a bootstrap mark. The record that etcd has existed is never lost.
pub async fn record(dc: &Datacenter, owned: &OwnedVm, mark: Bootstrap) -> Result<(), Error> {
    if owned.marker.bootstrap.as_ref() != Some(&mark) {
        let write = dc.index.update_marker(owned, |marker| {
            if marker.bootstrap != Some(Bootstrap::Done) || !matches!(mark, Bootstrap::Chosen(_)) {
                marker.bootstrap = Some(mark.clone());
            }
        });
        write.await?;
    }
    Ok(())
}

async fn call(cluster: &ClusterSpec, etcd: &Etcd, hostname: &str, snapshot: Option<&Snapshot>) -> Result<(), Error> {
    let Some(address) = etcd.machines.get(hostname).and_then(|machine| machine.address) else { return Ok(()) };
    upgrade::preset(cluster, etcd).await?;
    tracing::info!("{}: bootstrapping etcd on {hostname}", cluster.name());
    let node = cluster.talos()?.dial(address).await?;
    Ok(match snapshot {
        Some(snapshot) => node.bootstrap_from(&snapshot.bytes, snapshot.has_hash).await,
        None => node.bootstrap().await,
    }?)
}

fn lost(cluster: &ClusterSpec) -> Error {
    let name = cluster.name();
    let detail = format!(
        "Cluster {name} has been bootstrapped before, but none of its control planes has etcd's data. An empty etcd is \
         never started in its place.\n\nSet `restore_from` to a snapshot and apply again. To begin afresh instead, \
         destroy the whole cluster with TALOS_ALLOW_DESTROY={name}."
    );
    Error::refused("etcd's data is lost", detail)
}

fn without_quorum(cluster: &ClusterSpec, etcd: &Etcd) -> Error {
    let survivors = etcd.machines.iter().filter(|(_, machine)| machine.condition.has_data());
    let detail = format!(
        "{}.\n\nIf the lost members cannot be brought back, restore a snapshot. Without a recent one, copy it from a \
         survivor first: `talosctl cp /var/lib/etcd/member/snap/db .`. Then set `restore_from`, and apply with \
         TALOS_ALLOW_DESTROY={} and a `-replace` for each survivor: {}.",
        etcd.summary(),
        cluster.name(),
        survivors.map(|(hostname, _)| hostname.as_str()).collect::<Vec<_>>().join(", ")
    );
    Error::refused("etcd has no quorum", detail)
}
