//! Asking every control plane about etcd.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use futures::TryFutureExt;
use futures::future::{OptionFuture, join_all};

use super::nodes;
use crate::kubernetes::Node;
use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::etcd::{Condition, Etcd, Machine};
use crate::lifecycle::operation::Ahead;
use crate::lifecycle::spec::{Bootstrap, ClusterSpec, short_name};
use crate::proxmox::Vm;
use crate::talos::api::{self, Dialer, EtcdMember, EtcdStatus, TalosError};

/// How long an apply gives a node's peers to reach it.
pub const PEERS_PATIENCE: Duration = Duration::from_secs(25);

/// Reads etcd through every control plane that this process knows of.
pub async fn look(dc: &Datacenter, cluster: &ClusterSpec) -> Result<Etcd, Error> {
    observe(dc, cluster, &dc.index.cached(Clone::clone).await?).await
}

/// The same through those of a listing.
pub async fn observe(dc: &Datacenter, cluster: &ClusterSpec, listing: &VmListing) -> Result<Etcd, Error> {
    let (id, talos) = (cluster.id(), cluster.talos()?);
    let control_planes: Vec<&OwnedVm> = listing.of(&id).filter(|each| each.marker.is_control_plane()).collect();
    let mut etcd = Etcd { complete: listing.unread.is_empty(), ..Etcd::default() };
    let readings = join_all(control_planes.iter().map(|owned| read(dc, &talos, owned))).await;
    for (OwnedVm { marker, .. }, Reading { condition, members, alarms, .. }) in control_planes.into_iter().zip(readings)
    {
        etcd.machines.insert(
            marker.hostname.clone(),
            Machine { address: marker.address, has_vm: true, is_mid_step: marker.is_mid_step(), condition },
        );
        etcd.members = etcd.members.or(members);
        etcd.alarms.extend(alarms);
    }

    let strangers: Vec<EtcdMember> =
        etcd.members.iter().flatten().filter(|each| etcd.machine_of(each).is_none()).cloned().collect();
    for member in strangers {
        let address = member.addresses.first().copied();
        let mut condition = probe(&talos, address, false).await.condition;
        let mut has_vm = listing.of(&id).any(|each| each.marker.unadopted.contains(&member.id));
        if matches!(condition, Condition::Unknown(_))
            && let Some(vm) = unmarked_vm(cluster, listing, &member.hostname).await?
        {
            let reason =
                format!("it does not answer, and {vm} has lost its marker. An apply that includes it mends that");
            (has_vm, condition) =
                (true, if is_off(dc, vm).await { Condition::Stopped } else { Condition::Unknown(reason) });
        }
        let name = if member.hostname.is_empty() { format!("{:x}", member.id) } else { member.hostname };
        etcd.machines.insert(name, Machine { address, has_vm, is_mid_step: false, condition });
    }
    if etcd.members.is_some() {
        dc.clusters.get(id).initial_voters.get_or_init(|| etcd.voters().count());
    }
    Ok(etcd)
}

/// The VM of a member whose notes were overwritten. Its Node tells the UUID, and failing that its name has to do.
async fn unmarked_vm<'a>(cluster: &ClusterSpec, listing: &'a VmListing, member: &str) -> Result<Option<&'a Vm>, Error> {
    if listing.unmarked.is_empty() || member.is_empty() {
        return Ok(None);
    }
    let registered = cluster.kubernetes()?.nodes().await.unwrap_or_default();
    let uuid = nodes::find(&registered, member).and_then(Node::machine_uuid);
    let found = listing.unmarked.values().find(|each| match uuid.zip(each.uuid.as_deref()) {
        Some((its, ours)) => its.eq_ignore_ascii_case(ours),
        None => short_name(&each.name).eq_ignore_ascii_case(member),
    });
    Ok(found.map(|each| &each.vm))
}

/// What one machine says.
pub struct Reading {
    pub condition: Condition,
    /// `None` unless it is healthy.
    pub members: Option<Vec<EtcdMember>>,
    pub alarms: BTreeSet<String>,
    /// The minor that its data is written for, if it is healthy and says so.
    pub data_minor: Option<u64>,
}

impl From<Condition> for Reading {
    fn from(condition: Condition) -> Self {
        Self { condition, members: None, alarms: BTreeSet::new(), data_minor: None }
    }
}

async fn read(dc: &Datacenter, talos: &Dialer, OwnedVm { vm, marker }: &OwnedVm) -> Reading {
    let is_settled = marker.bootstrap == Some(Bootstrap::Done) && marker.stage.is_finished() && !marker.is_mid_step();
    let reading = probe(talos, marker.address, is_settled).await;
    if matches!(reading.condition, Condition::Unknown(_)) && is_off(dc, vm).await {
        Condition::Stopped.into()
    } else {
        reading
    }
}

async fn is_off(dc: &Datacenter, vm: &Vm) -> bool {
    matches!(dc.proxmox.brief().vm(vm.host.clone(), vm.id).is_running().await, Ok(false))
}

async fn probe(talos: &Dialer, address: Option<IpAddr>, is_settled: bool) -> Reading {
    let Some(address) = address else { return Condition::Unknown("it has no address yet".to_owned()).into() };
    let answer = async { question(&talos.dial(address).await?, is_settled).await };
    answer.await.unwrap_or_else(|error| Condition::Unknown(error.to_string()).into())
}

pub async fn ask(node: &api::Node) -> Result<Reading, TalosError> {
    question(node, false).await
}

/// The etcd of a node that `is_settled` in its cluster will be running, so it is asked beside its service.
async fn question(node: &api::Node, is_settled: bool) -> Result<Reading, TalosError> {
    let led = async { node.etcd_status().await.ok().filter(|status| status.has_leader).ok_or(()) };
    let mut said = Ahead::new(async { tokio::try_join!(led, node.etcd_members().map_err(drop)) });
    let services = if is_settled { said.beside(node.services()).await } else { node.services().await }?;
    // A service's health is up to twenty seconds old, so etcd is asked too.
    let said = services.iter().any(|service| service.id == "etcd" && service.healthy).then(|| said.answer());
    if let Some(Some(Ok((EtcdStatus { alarms, data_minor, .. }, members)))) = OptionFuture::from(said).await {
        return Ok(Reading { condition: Condition::Healthy, members: Some(members), alarms, data_minor });
    }
    Ok(if node.has_etcd_data().await? { Condition::Ailing } else { without_data(&services) }.into())
}

/// An empty directory proves nothing while its volume may not be mounted.
fn without_data(services: &[api::Service]) -> Condition {
    let state = |id| services.iter().find(|service| service.id == id).map(|service| service.state.as_str());
    match state("etcd") {
        None | Some("Initialized" | "Starting" | "Waiting") => Condition::Unknown("it is still booting".to_owned()),
        Some("Finished") if state("cri") == Some("Running") => Condition::Left,
        Some("Finished") => Condition::Unknown("it is shutting down".to_owned()),
        Some(_) => Condition::Empty,
    }
}

/// Whether a node's peers reach it; `None` if none of them says.
pub async fn peers_reach(
    cluster: &ClusterSpec,
    listing: &VmListing,
    address: IpAddr,
    patience: Duration,
) -> Option<bool> {
    let (id, talos) = (cluster.id(), cluster.talos().ok()?);
    let peers = listing.of(&id).filter(|each| each.marker.is_control_plane()).filter_map(|each| each.marker.address);
    let answers = join_all(peers.filter(|peer| *peer != address).map(async |peer| {
        let ask = async { talos.dial(peer).await.ok()?.reaches(address, patience).await };
        tokio::time::timeout(patience, ask).await.ok()?
    }));
    answers.await.into_iter().flatten().max()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_that_shuts_down_has_not_left_etcd() {
        let service =
            |id: &str, state: &str| api::Service { id: id.into(), state: state.into(), healthy: false, since: (0, 0) };
        let with_cri = |state| without_data(&[service("cri", state), service("etcd", "Finished")]);
        assert_eq!(with_cri("Running"), Condition::Left);
        assert_eq!(with_cri("Finished"), Condition::Unknown("it is shutting down".to_owned()));
    }
}
