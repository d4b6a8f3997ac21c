//! Asking every control plane about etcd.

use std::net::IpAddr;
use std::time::Duration;

use futures::future::join_all;

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::etcd::{Condition, Etcd, Machine};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::{Dialer, EtcdMember, TalosError};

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
    for (OwnedVm { marker, .. }, (condition, members)) in control_planes.into_iter().zip(readings) {
        etcd.machines.insert(
            marker.hostname.clone(),
            Machine { address: marker.address, has_vm: true, is_mid_step: marker.is_mid_step(), condition },
        );
        etcd.members = etcd.members.or(members);
    }

    let strangers: Vec<EtcdMember> =
        etcd.members.iter().flatten().filter(|each| etcd.machine_of(each).is_none()).cloned().collect();
    for member in strangers {
        let address = member.addresses.first().copied();
        let condition = probe(&talos, address).await.0;
        let name = if member.hostname.is_empty() { format!("{:x}", member.id) } else { member.hostname };
        let has_vm = listing.of(&id).any(|each| each.marker.unadopted.contains(&member.id));
        etcd.machines.insert(name, Machine { address, has_vm, is_mid_step: false, condition });
    }
    if etcd.members.is_some() {
        dc.clusters.get(id).initial_voters.get_or_init(|| etcd.voters().count());
    }
    Ok(etcd)
}

async fn read(
    dc: &Datacenter,
    talos: &Dialer,
    OwnedVm { vm, marker }: &OwnedVm,
) -> (Condition, Option<Vec<EtcdMember>>) {
    let reading = probe(talos, marker.address).await;
    let is_off = async || matches!(dc.proxmox.brief().vm(vm.host.clone(), vm.id).is_running().await, Ok(false));
    if matches!(reading.0, Condition::Unknown(_)) && is_off().await { (Condition::Stopped, None) } else { reading }
}

/// One machine's condition and, if it is healthy, its list of members.
async fn probe(talos: &Dialer, address: Option<IpAddr>) -> (Condition, Option<Vec<EtcdMember>>) {
    let Some(address) = address else { return (Condition::Unknown("it has no address yet".to_owned()), None) };
    ask(talos, address).await.unwrap_or_else(|error| (Condition::Unknown(error.to_string()), None))
}

async fn ask(talos: &Dialer, address: IpAddr) -> Result<(Condition, Option<Vec<EtcdMember>>), TalosError> {
    let node = talos.dial(address).await?;
    let service = node.services().await?.into_iter().find(|service| service.id == "etcd");
    // A service's health is up to twenty seconds old, so etcd is asked too.
    if service.as_ref().is_some_and(|etcd| etcd.healthy)
        && matches!(node.etcd_has_leader().await, Ok(true))
        && let Ok(members) = node.etcd_members().await
    {
        return Ok((Condition::Healthy, Some(members)));
    }
    // Until the service has left these states its volume may not be mounted, and an empty directory proves nothing.
    let is_mounted = service.is_some_and(|etcd| !matches!(etcd.state.as_str(), "Initialized" | "Starting" | "Waiting"));
    let condition = match node.has_etcd_data().await? {
        true => Condition::Ailing,
        false if is_mounted => Condition::Empty,
        false => Condition::Unknown("it is still booting".to_owned()),
    };
    Ok((condition, None))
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
