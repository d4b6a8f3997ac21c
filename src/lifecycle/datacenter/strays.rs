//! Nodes that a crash has left unfinished. No state holds one, so once its resource is gone no plan would show it.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde::{Deserialize, Serialize};

use super::{Datacenter, VmListing};
use crate::lifecycle::spec::{ClusterId, Marker, Member, Notes};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{Guest, VmId};

/// What is known of the VMs besides a cluster's members. Private data holds it, so the names of its fields are fixed.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    /// Those that are no strays, and so need not be read again.
    cleared: BTreeSet<VmId>,
    /// With their hostnames.
    strays: Vec<(VmId, String)>,
}

fn is_stray(marker: &Marker, cluster: &ClusterId) -> bool {
    marker.is_in(cluster) && !marker.stage.is_finished()
}

impl Survey {
    /// What an apply knows without asking.
    pub fn of(listing: &VmListing, cluster: &ClusterId, members: &[Member]) -> Self {
        let owned = listing.owned.iter().filter(|(_, each)| !is_stray(&each.marker, cluster)).map(|(id, _)| id);
        let mut cleared = BTreeSet::from_iter(owned.chain(listing.unmarked.keys()).copied());
        members.iter().for_each(|member| _ = cleared.remove(&member.vm.id));
        Self { cleared, strays: Vec::new() }
    }

    /// Reads the VMs that have come since. One that does not answer is left for the next time.
    pub async fn renew(&self, dc: &Datacenter, cluster: &ClusterId, members: &[Member]) -> Result<Self, Error> {
        let (guests, members) = (dc.inventory.guests().await?, BTreeSet::from_iter(members.iter().map(|it| it.vm.id)));
        let others = guests.iter().filter(|guest| guest.is_vm() && !members.contains(&guest.id));
        let (known, new): (Vec<&Guest>, Vec<_>) = others.partition(|guest| self.cleared.contains(&guest.id));
        let vms = Vec::from_iter(new.iter().map(|guest| dc.proxmox.brief().vm(guest.host.clone(), guest.id)));
        let mut survey = Self { cleared: known.iter().map(|guest| guest.id).collect(), strays: Vec::new() };
        for (vm, config) in vms.iter().zip(join_all(vms.iter().map(|vm| vm.config())).await) {
            let Some(config) = config.ok().flatten().filter(|it| it.get("lock") != Some("create")) else { continue };
            match Notes::parse(config.description(), vm.id).marker.filter(|marker| is_stray(marker, cluster)) {
                Some(marker) => survey.strays.push((vm.id, marker.hostname)),
                None => _ = survey.cleared.insert(vm.id),
            }
        }
        Ok(survey)
    }

    pub fn warnings(&self) -> impl Iterator<Item = Finding> {
        self.strays.iter().map(|(id, hostname)| {
            let detail = format!(
                "The creation of {hostname} (VM {id}) did not end, and `nodes` does not list it. Unless an apply is at work \
                 on it, put its resource back for one apply, which finishes it. It can then be removed like any other."
            );
            Finding::warning(Subject::Setting("nodes"), "A node was left unfinished", detail)
        })
    }
}
