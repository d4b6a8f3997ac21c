//! VMs that stand where a new node is to go: left by an interrupted run, or known to a state that is not this one.

use std::time::Duration;

use futures::future::join_all;

use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::operation::{Group, Operation};
use crate::lifecycle::spec::{AllowDestroy, ClusterSpec, NodeSpec, short_name};
use crate::lifecycle::{Error, Finding, Subject, vm};
use crate::proxmox::VmId;
use crate::talos::api::TalosError;
use crate::talos::config::Role;

/// Refuses a node that another VM stands in the way of. Returns its own VM if an earlier run left that unfinished.
pub async fn find(dc: &Datacenter, op: &Operation, node: &NodeSpec) -> Result<Option<OwnedVm>, Error> {
    op.step("looking for VMs of this cluster");
    let (cluster, id) = (&node.cluster, node.cluster.id());
    if !dc.index.cached(|listing| namesakes(listing, cluster)).await?.is_empty() {
        clear_namesakes(dc, op, cluster).await?;
    }
    let look = |listing: &VmListing| {
        let twin = listing.of(&id).find(|each| each.marker.hostname == node.hostname).cloned();
        let others = listing.owned.values().filter(|each| twin.as_ref().is_none_or(|twin| twin.vm.id != each.vm.id));
        (
            others
                .filter_map(|other| clash(node, other))
                .next()
                .or_else(|| unmarked_twin(listing, node).map(Error::from)),
            twin,
        )
    };
    match dc.index.cached(look).await? {
        (Some(clash), _) => Err(clash),
        (_, Some(twin)) if twin.marker.stage.is_finished() => {
            Err(Error::about("hostname", "The node exists already", vm::exists_already(&twin, true)))
        }
        (_, twin) => Ok(twin),
    }
}

/// A node that has lost both its state and its marker still has its name and its MAC.
fn unmarked_twin(listing: &VmListing, node: &NodeSpec) -> Option<Finding> {
    let (hardware, mut unmarked) = (&node.vm.hardware, listing.unmarked.values());
    let mac = hardware.nics.first()?.mac;
    let vm = &unmarked.find(|each| each.name == hardware.name && each.mac == Some(mac))?.vm;
    let detail = format!(
        "{vm} has the name and the MAC address of {}, but no marker, and this resource's state does not hold it. Unless \
         Talos runs on it, delete that VM and any file `talos-seed-{}-*.iso`, and apply again. If it does, {}",
        node.hostname,
        vm.id,
        vm::import_block(true, &node.hostname, vm.id)
    );
    Some(Finding::error(Subject::Setting("name"), "The node exists already", detail))
}

/// What a node cannot share with another VM of ours, but would.
pub fn clash(node: &NodeSpec, other: &OwnedVm) -> Option<Error> {
    let (OwnedVm { vm, marker }, hostname) = (other, &node.hostname);
    let is_sibling = marker.is_in(&node.cluster.id());
    let share_etcd = node.role == Role::ControlPlane && marker.is_control_plane();
    let is_twin = is_sibling && marker.hostname == *hostname;
    if let Some(address) = node.static_address().filter(|own| !is_twin && marker.addresses().any(|its| its == *own)) {
        let detail =
            format!("{} ({vm}) has the address that {hostname} is to get. Give one of them another.", marker.hostname);
        Some(Error::taken(address, node.primary, detail))
    } else if is_sibling
        && short_name(&marker.hostname) == short_name(hostname)
        && (marker.hostname == *hostname || share_etcd || node.node_name() == short_name(hostname))
    {
        let (other, name) = (&marker.hostname, short_name(hostname));
        let detail =
            format!("{other} ({vm}) and {hostname} would both be {name} to the cluster. Give one of them another.");
        Some(Error::about("hostname", "Two nodes have one name", detail))
    } else {
        vip_clash(node, other).map(Error::from)
    }
}

/// The same for the VIP that a control plane is to share with its siblings.
fn vip_clash(node: &NodeSpec, OwnedVm { vm, marker }: &OwnedVm) -> Option<Finding> {
    let vip = node.cluster.settings.vip.filter(|_| node.role == Role::ControlPlane)?;
    let is_taken =
        marker.address == Some(vip) || (!marker.is_in(&node.cluster.id()) && marker.addresses().any(|its| its == vip));
    is_taken.then(|| vip_in_use(format!("{vip} belongs to {} ({vm})", marker.hostname)))
}

fn vip_in_use(cause: String) -> Finding {
    Finding::error(
        Subject::Setting("cluster"),
        "The VIP is in use",
        format!("{cause}. Give this cluster another `vip`."),
    )
}

/// Refuses a name, an address or a VIP that a node is to get in the place of another, and that some other VM has.
pub async fn require_room(dc: &Datacenter, (known, node): (&NodeSpec, &NodeSpec), own: VmId) -> Result<(), Error> {
    let claims = |node: &NodeSpec| (node.hostname.clone(), node.role, node.static_address(), node.cluster.settings.vip);
    if claims(known) == claims(node) {
        return Ok(());
    }
    let listing = dc.index.reload().await?;
    listing
        .owned
        .values()
        .filter(|other| other.vm.id != own)
        .find_map(|other| clash(node, other))
        .map_or(Ok(()), Err)?;
    let is_there = listing.owned.get(&own).is_some_and(|own| own.marker.address == node.static_address());
    if is_there { Ok(()) } else { ensure_addresses_are_free(node).await }
}

/// Catches a Talos machine that no marker tells of, such as one on another Proxmox cluster.
pub async fn ensure_addresses_are_free(node: &NodeSpec) -> Result<(), Error> {
    const BRIEFLY: Duration = Duration::from_millis(500);
    let (talos, vip) = (node.cluster.talos()?, node.cluster.settings.vip.filter(|_| node.role == Role::ControlPlane));
    let dial = async |address| Some((address?, tokio::time::timeout(BRIEFLY, talos.dial(address?)).await.ok()?));
    match &join_all([node.static_address(), vip].map(dial)).await[..] {
        [Some((address, Ok(_) | Err(TalosError::Foreign(_)))), _] => {
            let detail =
                format!("A Talos machine already answers at {address}. Give {} another address.", node.hostname);
            Err(Error::taken(*address, node.primary, detail))
        }
        [_, Some((vip, Err(TalosError::Foreign(_))))] => {
            Err(vip_in_use(format!("A Talos machine of another cluster answers at {vip}")).into())
        }
        _ => Ok(()),
    }
}

/// VMs of a cluster that has this one's name but other CAs.
fn namesakes(listing: &VmListing, cluster: &ClusterSpec) -> Vec<OwnedVm> {
    let id = cluster.id();
    let is_namesake =
        |each: &&OwnedVm| each.marker.cluster.as_ref().is_some_and(|of| of.name == cluster.name() && of.id != id);
    listing.owned.values().filter(is_namesake).cloned().collect()
}

/// A crash can lose freshly made CAs, which leaves VMs that are good for nothing. But an empty backend looks just the
/// same, so they go only on the user's word, and never if they may hold data.
async fn clear_namesakes(dc: &Datacenter, op: &Operation, cluster: &ClusterSpec) -> Result<(), Error> {
    let _turn = dc.turns.take(op, Group::Cluster(cluster.id())).await;
    let listing = dc.index.reload().await?;
    let (namesakes, name) = (namesakes(&listing, cluster), cluster.name());
    let way_out = if namesakes.is_empty() {
        return Ok(());
    } else if namesakes.iter().any(|each| each.marker.bootstrap.is_some()) {
        "That cluster has been bootstrapped, so it is never rebuilt. Restore its state or its `machine_secrets`, give \
         this one another name, or delete those VMs by hand. `talosctl gen secrets --from-controlplane-config` gets the \
         secrets from a node. If this apply is deleting the VMs, the next builds the node."
            .to_owned()
    } else if !listing.unread.is_empty() {
        "They could be rebuilt if none of them was ever bootstrapped, but some VMs cannot be read. Bring every Proxmox \
         host online."
            .to_owned()
    } else if !dc.allow_destroy.names(name) {
        format!(
            "None of them was ever bootstrapped, so they can be destroyed and rebuilt. {}",
            AllowDestroy::advice(name)
        )
    } else {
        for namesake in &namesakes {
            vm::destroy(dc, op, namesake, Duration::ZERO).await?;
        }
        return Ok(());
    };
    let vms: Vec<String> = namesakes.iter().map(|each| format!("{} ({})", each.marker.hostname, each.vm)).collect();
    let detail = format!(
        "These VMs belong to a cluster that is also called {name} but has other CAs: {}. Is this the right state and \
         backend? Nothing was changed.\n\n{way_out}",
        vms.join(", ")
    );
    Err(Error::about("cluster", "Another cluster has this name", detail))
}
