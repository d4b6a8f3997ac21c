//! Snapshots and defragmentation: work on members of etcd that restarts nothing.

use std::path::Path;

use crate::lifecycle::Error;
use crate::lifecycle::cluster::{Permit, Procedure, View, etcd};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::etcd::Condition;
use crate::lifecycle::decide::{Hold, Leave, Next, Request, gate};
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::{self, EtcdStatus};

const OUT_OF_SPACE: &str = "NOSPACE";

/// Saves a snapshot from a healthy member. It works under an alarm, and beside a node whose change has failed.
pub async fn snapshot(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec, directory: &Path) -> Result<(), Error> {
    for (owned, _) in healthy_members(dc, op, cluster).await?.into_iter().take(1) {
        Permit::follow((dc, op, cluster), owned.vm.id, Visit { owned, chore: Some(Chore::Snapshot(directory)) })
            .await?;
    }
    Ok(())
}

/// Defragments each member while all others are well, the leader last.
pub async fn defragment(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let members = healthy_members(dc, op, cluster).await?;
    for (owned, _) in &members {
        let visit = Visit { owned: owned.clone(), chore: Some(Chore::Defragment) };
        let follow = |op: std::sync::Arc<Operation>, visit| async move {
            Permit::follow((dc, &op, cluster), owned.vm.id, visit).await
        };
        op.on_each([(owned.marker.hostname.as_str(), visit)], follow).await?;
    }
    // Talos clears every alarm at once, and one for corruption has to stay. etcd raises this one again if it still holds.
    let is_full = |(_, status): &&(OwnedVm, EtcdStatus)| status.alarms.contains(OUT_OF_SPACE);
    if let Some((owned, _)) = members.iter().find(is_full) {
        let node = dial(cluster, owned).await?;
        if node.etcd_status().await?.alarms.iter().all(|alarm| alarm == OUT_OF_SPACE) {
            node.disarm_etcd().await?;
            op.tell(format!("cleared the alarm {OUT_OF_SPACE}"));
        }
    }
    Ok(())
}

/// The control planes whose members follow a leader, which comes last. There is at least one.
async fn healthy_members(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
) -> Result<Vec<(OwnedVm, EtcdStatus)>, Error> {
    op.step("looking at etcd");
    dc.require_quorum().await?;
    let (id, listing) = (cluster.id(), dc.index.reload().await?);
    let (etcd, mut members) = (etcd::observe(dc, cluster, &listing).await?, Vec::new());
    for owned in listing.of(&id) {
        if etcd.machines.get(&owned.marker.hostname).is_some_and(|machine| machine.condition == Condition::Healthy) {
            members.push((owned.clone(), dial(cluster, owned).await?.etcd_status().await?));
        }
    }
    if members.is_empty() {
        let seen =
            if etcd.machines.is_empty() { "the cluster has no control plane".to_owned() } else { etcd.summary() };
        return Err(Error::about("cluster", "etcd does not answer", format!("No member is healthy: {seen}.")));
    }
    members.sort_by_key(|(_, status)| status.is_leader);
    Ok(members)
}

async fn dial(cluster: &ClusterSpec, OwnedVm { marker, .. }: &OwnedVm) -> Result<api::Node, Error> {
    let unknown = || Error::refused("No address", format!("{} has no address yet.", marker.hostname));
    Ok(cluster.talos()?.dial(marker.address.ok_or_else(unknown)?).await?)
}

#[derive(Clone, Copy)]
enum Chore<'a> {
    Snapshot(&'a Path),
    /// The member serves nothing meanwhile.
    Defragment,
}

/// One chore on one control plane, under its lease.
struct Visit<'a> {
    owned: OwnedVm,
    /// `None` once it is done.
    chore: Option<Chore<'a>>,
}

impl<'a> Procedure for Visit<'a> {
    type Seen = ();
    type Action = Chore<'a>;

    async fn observe(&self, permit: &Permit<'_>, is_waiting: bool) -> Result<(View, ()), Error> {
        let listing = permit.listing(is_waiting).await?;
        let owned = listing.owned.get(&self.owned.vm.id).unwrap_or(&self.owned).clone();
        let etcd = etcd::observe(permit.dc, permit.cluster, &listing).await?;
        let is_exclusive = matches!(self.chore, Some(Chore::Defragment)) && etcd.is_fragile();
        Ok((View { owned, listing, etcd, step: None, is_exclusive }, ()))
    }

    fn next(&self, request: Request<'_>, view: &View, (): &()) -> Next<Chore<'a>> {
        let Some(chore) = self.chore else { return Next::Done };
        let health = || matches!(chore, Chore::Defragment).then(|| gate::all_well(&view.etcd)).flatten();
        let next = match request.standing.claimed {
            true => health().unwrap_or(Next::Do(chore)),
            false => gate::visit(&request).or_else(health).unwrap_or(Next::Ask(Leave::Visit)),
        };
        next.patiently(request.waited)
    }

    async fn act(&mut self, permit: &Permit<'_>, chore: Chore<'a>, view: &View, (): &()) -> Result<(), Setback> {
        let (op, node) = (permit.op, dial(permit.cluster, &view.owned).await?);
        match chore {
            Chore::Snapshot(directory) => permit.save_snapshot(&node, directory).await?,
            Chore::Defragment => {
                permit.snapshot().await?;
                let before = node.etcd_status().await?.size;
                op.step("defragmenting its etcd");
                node.defragment_etcd().await.map_err(Error::from)?;
                let is_back = |_| async {
                    let status = node.etcd_status().await?;
                    if status.has_leader { Ok(status.size) } else { Err(not_yet("it has no leader")) }
                };
                let after = op.wait("its etcd to serve again").until(is_back).await?;
                op.tell(format!("its database went from {} MiB to {} MiB", before >> 20, after >> 20));
            }
        }
        self.chore = None;
        Ok(permit.release(&view.owned, |_| {}).await?)
    }

    fn awaits(&self) -> String {
        "the other control planes to be well and left alone".to_owned()
    }

    fn refusal(&self, hold: Hold, _: &View) -> Error {
        Error::refused(
            "etcd was left as it is",
            format!("{} cannot be spared now: {hold}.", self.owned.marker.hostname),
        )
    }
}
