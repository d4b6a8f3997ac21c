//! From a set of nodes to a Kubernetes API that answers.

use futures::future::try_join_all;

use super::bootstrap;
use super::conduct::conduct;
use super::upgrade::Upgrade;
use crate::keyword::keywords;
use crate::kubernetes::Node;
use crate::lifecycle::cluster::{Backup, membership, nodes};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::{Bootstrap, ClusterSpec, Member, Stage};
use crate::lifecycle::{Error, Finding, node};
use crate::talos::config::Role;

keywords! {
    /// How far a cluster has to get.
    pub enum WaitFor {
        /// Its API answers, which is enough to install a CNI.
        Api = "api",
        /// Every node is Ready too.
        Ready = "ready",
    }
}

/// The nodes that a cluster has, and those that it had when it was last brought up.
pub struct Roster<'a> {
    pub members: &'a [Member],
    /// `None` the first time. Anything else is itself the record of a bootstrap.
    pub previous: Option<&'a [Member]>,
    /// A snapshot to bring etcd back from, should no control plane have its data.
    pub restore_from: Option<&'a Backup>,
    /// Whether Kubernetes is known to be at another version than the cluster's.
    pub is_upgrade: bool,
    /// Whether an upgrade applies the manifests.
    pub syncs_manifests: bool,
}

/// Bootstraps the cluster if that has never happened, sees its new members into it, and moves Kubernetes to its
/// version. Returns what the user should know.
pub async fn converge(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    roster: Roster<'_>,
    wait_for: WaitFor,
) -> Result<Vec<Finding>, Error> {
    let Roster { members, previous, .. } = roster;
    let is_fresh = bootstrap::ensure_etcd(dc, op, cluster, &roster).await?;
    let is_new = |member: &&Member| is_fresh || previous.is_none_or(|previous| !previous.contains(member));

    op.step("recording the bootstrap on every VM");
    let (id, listing) = (cluster.id(), dc.index.cached(Clone::clone).await?);
    try_join_all(listing.of(&id).map(|owned| bootstrap::record(dc, owned, Bootstrap::Done))).await?;

    if let Some(previous) = previous {
        prune(dc, op, cluster, previous, members).await?;
    }
    let joining: Vec<&str> = control_planes(members).filter(is_new).map(|member| member.hostname.as_str()).collect();
    let joined =
        async { if joining.is_empty() { Ok(()) } else { membership::await_voters(dc, op, cluster, &joining).await } };
    let seeded = members.iter().filter_map(|member| Some((member, vm_of(&listing, member)?)));
    let seeded = seeded.filter(|(_, owned)| owned.marker.stage == Stage::Waiting);
    let advice = "A worker's API opens once it reaches port 50001 at the cluster's endpoint. Its VM's console \
        says what Talos is doing.";
    let settled = try_join_all(
        seeded.map(|(member, owned)| node::remove_seed(dc, op, cluster, owned.clone(), member.address, advice)),
    );
    tokio::try_join!(joined, settled)?;

    await_api(op, cluster).await?;
    for member in members.iter().filter(is_new) {
        nodes::label(op, cluster, member).await?;
    }

    // An apply that adopts a cluster disturbs nothing. Another version of Kubernetes shows as drift afterwards.
    let is_adoption = previous.is_none() && !is_fresh && listing.of(&id).any(|each| each.marker.adopted.is_some());
    let upgrade = Upgrade { is_due: roster.is_upgrade, syncs_manifests: roster.syncs_manifests };
    let findings = if is_adoption { Vec::new() } else { conduct(dc, op, cluster, &upgrade).await? };
    if wait_for == WaitFor::Ready {
        await_ready(op, cluster, members).await?;
    }
    Ok(findings)
}

pub fn control_planes(members: &[Member]) -> impl Iterator<Item = &Member> {
    members.iter().filter(|member| member.role == Role::ControlPlane)
}

pub fn vm_of<'a>(listing: &'a VmListing, member: &Member) -> Option<&'a OwnedVm> {
    listing.owned.get(&member.vm.id).filter(|owned| owned.marker.token == member.vm.token)
}

/// Removes what is left in etcd and Kubernetes of nodes that have left the list and have no VM.
async fn prune(
    dc: &Datacenter,
    op: &Operation,
    cluster: &ClusterSpec,
    previous: &[Member],
    members: &[Member],
) -> Result<(), Error> {
    let (id, listing) = (cluster.id(), dc.index.cached(Clone::clone).await?);
    let is_gone = |old: &&Member| {
        let is_listed = members.iter().any(|member| member.hostname == old.hostname);
        !is_listed
            && !listing.unread.contains(&old.vm.id)
            && !listing.of(&id).any(|each| each.marker.hostname == old.hostname)
    };
    let gone: Vec<&Member> = previous.iter().filter(is_gone).collect();
    if gone.is_empty() {
        return Ok(());
    }
    if gone.iter().any(|old| old.role == Role::ControlPlane) {
        membership::evict_members_without_vm(dc, op, cluster).await?;
    }
    await_api(op, cluster).await?;
    for old in gone {
        op.step(format!("deleting the Node {}", old.hostname));
        nodes::delete(&cluster.kubernetes()?, &old.hostname).await?;
    }
    Ok(())
}

async fn await_api(op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let api = cluster.kubernetes()?;
    let advice =
        "Check that the cluster's `endpoint` leads to port 6443 of its control planes, and can be reached from here.";
    let wait = op.wait(format!("the Kubernetes API at {}", cluster.settings.endpoint)).advising(advice);
    wait.until(|_| async { api.check_ready().await.map_err(not_yet) }).await
}

async fn await_ready(op: &Operation, cluster: &ClusterSpec, members: &[Member]) -> Result<(), Error> {
    let api = cluster.kubernetes()?;
    let advice =
        "Nodes become Ready only with a CNI. If one is installed after this resource, use `wait_for = \"api\"`.";
    let look = |_| async {
        let nodes = api.nodes().await.map_err(not_yet)?;
        members.iter().try_for_each(|Member { hostname, .. }| {
            match nodes::find(&nodes, hostname).map(Node::unreadiness) {
                Some(None) => Ok(()),
                Some(Some(reason)) => Err(not_yet(format!("{hostname} is not Ready: {reason}"))),
                None => Err(not_yet(format!("{hostname} has not registered"))),
            }
        })
    };
    op.wait("every node to be Ready").advising(advice).until(look).await
}
