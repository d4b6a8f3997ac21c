//! Taking a cluster to other CAs or another endpoint, with no node ever shut out.

use std::collections::{BTreeSet, VecDeque};
use std::time::Duration;

use super::conduct::{Campaign, Participant, conduct, participants};
use super::reboots::reboot_each;
use crate::lifecycle::Error;
use crate::lifecycle::cluster::Permit;
use crate::lifecycle::cluster::components::{self, Applied, Restarts};
use crate::lifecycle::cluster::versions::{Configured, read};
use crate::lifecycle::cluster::ways::api_at;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::decide::handover::{Pass, obstacle};
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::{self, ClusterSpec, Leg, Marker, Member, Moving, Reboots};
use crate::talos::api::{Applying, Dialer};
use crate::talos::secrets::Ca;

const JOIN: [Pass; 3] = [Pass::Accept(Ca::Talos), Pass::Accept(Ca::Kubernetes), Pass::Repoint];
const ISSUE: [Pass; 2] = [Pass::Issue(Ca::Talos), Pass::Issue(Ca::Kubernetes)];
const DROP: [Pass; 3] = [Pass::Release, Pass::Drop(Ca::Talos), Pass::Drop(Ca::Kubernetes)];
/// How long a new VIP or a load balancer may take to serve what all control planes have.
const SERVING: Duration = Duration::from_secs(120);

/// Goes one leg, and returns that of which some node still has the old.
pub async fn hand_over(
    dc: &Datacenter,
    op: &Operation,
    (cluster, members): (&ClusterSpec, &[Member]),
    leg: Leg,
) -> Result<Vec<Moving>, Error> {
    require_everyone(dc, cluster).await?;
    conduct(dc, op, cluster, &Handover(JOIN.into())).await?;
    if leg == Leg::Leave {
        // Pods would lose the API with the first certificate from the new CA, and not get it back before their reboot.
        let is_held = cluster.rollout.reboots == Reboots::Hold;
        let open = |passes: &[Pass]| {
            passes.iter().copied().filter(|pass| !is_held || pass.moves() != Moving::KubernetesCa).collect()
        };
        conduct(dc, op, cluster, &Handover(open(&ISSUE))).await?;
        if !is_held {
            restart_pods(dc, op, cluster, members).await?;
        }
        conduct(dc, op, cluster, &Handover(open(&DROP))).await?;
    }
    let nodes = everyone(dc, cluster).await?;
    let is_due = |pass: &Pass| nodes.iter().any(|node| pass.edit(cluster, &node.found.config).is_some());
    Ok(BTreeSet::from_iter(DROP.into_iter().filter(is_due).map(Pass::moves)).into_iter().collect())
}

/// A node that missed a pass would be shut out for good.
async fn require_everyone(dc: &Datacenter, cluster: &ClusterSpec) -> Result<(), Error> {
    let (id, listing) = (cluster.id(), dc.index.reload().await?);
    let detail = match (listing.of(&id).find(|each| each.marker.stage != spec::Stage::Ready), listing.unread.first()) {
        (Some(unfinished), _) => {
            format!("The creation of {} has not ended. Apply again once it has.", unfinished.marker.hostname)
        }
        (_, Some(id)) => {
            format!("VM {id} cannot be read, and may be a node. Bring its host online, or name that in `lost_hosts`.")
        }
        (None, None) => return Ok(()),
    };
    Err(Error::about("cluster", Handover::NOT_DONE, detail))
}

async fn everyone(dc: &Datacenter, cluster: &ClusterSpec) -> Result<Vec<Participant>, Error> {
    let listing = dc.index.reload().await?;
    let (nodes, mut silent) = participants(cluster, &listing).await;
    silent.pop().map_or(Ok(nodes), |(_, error)| Err(error))
}

/// A pod is given one CA for the API, and many clients never read it again. So each node reboots before the old one goes.
async fn restart_pods(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec, members: &[Member]) -> Result<(), Error> {
    let (nodes, ca) = (everyone(dc, cluster).await?, &cluster.secrets.authority(Ca::Kubernetes).fingerprint());
    let is_due = |node: &&Participant| {
        Pass::Drop(Ca::Kubernetes).edit(cluster, &node.found.config).is_some()
            && node.owned.marker.pods_ca.as_ref() != Some(ca)
    };
    let due = nodes.iter().filter(is_due).map(|node| (&node.owned, node.address)).collect();
    reboot_each((dc, op, cluster), members, due, |marker: &mut Marker| marker.pods_ca = Some(ca.clone())).await
}

/// Some passes, in order.
struct Handover(Vec<Pass>);

#[derive(Clone, Copy)]
enum Stage {
    /// Wait for a control plane's pods, which a run that was cut off may have left restarting.
    Settle,
    Make(Pass),
    /// Make sure that the API is served at the new endpoint, and to a certificate from the new CA.
    Verify,
}

impl Campaign for Handover {
    type Stage = Stage;

    const NOT_DONE: &'static str = "The cluster keeps its CAs and its endpoint for now";

    fn is_due(&self, _: &ClusterSpec, _: &[Participant]) -> bool {
        true
    }

    fn steps<'a>(
        &self,
        cluster: &ClusterSpec,
        nodes: &'a [Participant],
    ) -> Result<VecDeque<(Stage, &'a Participant)>, String> {
        if let Some((node, why)) = nodes.iter().find_map(|node| Some((node, obstacle(cluster, &node.found.config)?))) {
            return Err(format!("{} {why}.", node.owned.marker.hostname));
        }
        let control_planes = nodes.iter().filter(|node| node.owned.marker.is_control_plane());
        let mut steps = VecDeque::from_iter(control_planes.map(|node| (Stage::Settle, node)));
        for &pass in &self.0 {
            let mut due = Vec::from_iter(nodes.iter().filter(|node| pass.edit(cluster, &node.found.config).is_some()));
            due.sort_by_key(|node| node.owned.marker.is_control_plane() == pass.is_for_workers_first());
            let verifies = pass == Pass::Repoint || (pass == Pass::Release && !due.is_empty());
            steps.extend(nodes.first().filter(|_| verifies).map(|node| (Stage::Verify, node)));
            steps.extend(due.into_iter().map(|node| (Stage::Make(pass), node)));
        }
        Ok(steps)
    }

    fn leave_out(&self, hostname: &str) -> Result<String, String> {
        Err(format!("{hostname} is off, and would be shut out for good. Start it or remove it, and apply again."))
    }

    async fn advance(
        &self,
        Permit { op, cluster, .. }: &Permit<'_>,
        stage: Stage,
        node: &Participant,
    ) -> Result<(), Error> {
        match stage {
            Stage::Settle => await_pods(op, cluster, node).await,
            Stage::Make(pass) => make(op, cluster, node, pass).await,
            Stage::Verify => verify(op, cluster, self.0.contains(&Pass::Release)).await,
        }
    }
}

async fn make(op: &Operation, cluster: &ClusterSpec, node: &Participant, pass: Pass) -> Result<(), Error> {
    let (hostname, is_control_plane) = (&node.owned.marker.hostname, node.owned.marker.is_control_plane());
    op.step(format!("changing the {} of {hostname}", pass.moves()));
    let Configured { api, config, .. } = read(cluster, node.address).await?;
    let Some(config) = pass.edit(cluster, &config).map(|config| config.to_yaml()) else { return Ok(()) };
    let is_taken = match pass.moves() {
        Moving::TalosCa => api.apply(&config, Applying::Now).await?,
        Moving::KubernetesCa => components::apply(op, &api, &config, Restarts::Kubelet).await? != Applied::Not,
        Moving::Endpoint => {
            let restarts = if is_control_plane { Restarts::Something } else { Restarts::Nothing };
            components::apply(op, &api, &config, restarts).await? != Applied::Not
        }
    };
    if !is_taken {
        return Err(Error::about(
            "cluster",
            Handover::NOT_DONE,
            format!("{hostname} would take that only with a reboot."),
        ));
    }
    match pass.moves() {
        Moving::TalosCa => await_talos(op, cluster, node, pass).await,
        _ if is_control_plane => await_pods(op, cluster, node).await,
        _ => Ok(()),
    }
}

/// Waits until a node's API has followed a pass. A worker's has to ask a control plane first.
async fn await_talos(op: &Operation, cluster: &ClusterSpec, node: &Participant, pass: Pass) -> Result<(), Error> {
    let secrets = if pass == Pass::Accept(Ca::Talos) { cluster.secrets.clone() } else { cluster.secrets.latest() };
    let older = cluster.secrets.signers(Ca::Talos).skip(1).filter(|_| pass == Pass::Drop(Ca::Talos));
    let (new, old) =
        (Dialer::signed_by(&secrets)?, older.map(|old| Dialer::signed_by(&old)).collect::<Result<Vec<_>, _>>()?);
    let look = |_| async {
        for dialer in &old {
            dialer.dial(node.address).await.map_or(Ok(()), |_| Err(not_yet("it still accepts an old one")))?;
        }
        new.dial(node.address).await.map(drop).map_err(not_yet)
    };
    op.wait(format!("the Talos API of {} to take the new CA", node.owned.marker.hostname)).until(look).await
}

async fn await_pods(op: &Operation, cluster: &ClusterSpec, node: &Participant) -> Result<(), Error> {
    let look = |_| async {
        let api = cluster.talos()?.dial(node.address).await.map_err(not_yet)?;
        components::lag(cluster, &api, true).await.map_or(Ok(()), |lag| Err(not_yet(lag)))
    };
    op.wait(format!("the control plane on {}", node.owned.marker.hostname)).until(look).await
}

/// Before the old VIP `goes`, the endpoint's name must no longer lead there.
async fn verify(op: &Operation, cluster: &ClusterSpec, goes: bool) -> Result<(), Error> {
    let (endpoint, host) = (&cluster.settings.endpoint, cluster.access().host());
    let found = if goes { tokio::net::lookup_host((host.as_str(), 0)).await.ok() } else { None };
    if let Some(old) = found.into_iter().flatten().map(|at| at.ip()).find(|at| cluster.former_vips().contains(at)) {
        let detail =
            format!("{host} still leads to {old}, which this apply would take away. Point it at the new `vip` first.");
        return Err(Error::about("cluster", Handover::NOT_DONE, detail));
    }
    let api = &api_at(endpoint, &cluster.secrets)?;
    let look = |waited: Waited| async move {
        // Whether it is ready, anyone may ask.
        match api.nodes().await {
            Ok(_) => Ok(()),
            Err(error) if waited.is_within(SERVING) => Err(not_yet(error)),
            Err(error) => {
                let detail = format!(
                    "The old endpoint and CAs still work, but {error}. Check that `endpoint` leads to the control planes."
                );
                Err(Setback::Final(Error::about("cluster", Handover::NOT_DONE, detail)))
            }
        }
    };
    op.wait(format!("the Kubernetes API at {endpoint}")).until(look).await
}
