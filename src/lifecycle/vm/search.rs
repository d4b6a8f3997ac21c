//! Finding the VMs that an import could take. Nothing is written.

use futures::future::join_all;

use super::discover::{Discovered, discover_listed};
use crate::lifecycle::datacenter::{Datacenter, VmListing};
use crate::lifecycle::{Error, Subject};
use crate::proxmox::{Guest, HostName, PoolName, VmId};

/// Which VMs are looked for. Every condition has to hold.
pub struct Search {
    /// Talos nodes, or else all other VMs.
    pub wants_nodes: bool,
    /// The name in their markers.
    pub cluster: Option<String>,
    pub host: Option<HostName>,
    pub pool: Option<PoolName>,
    pub name_prefix: Option<String>,
    pub tags: Vec<String>,
}

impl Search {
    /// Each in the order of their ids, or why it cannot be described.
    pub async fn run(&self, dc: &Datacenter) -> Result<Vec<(VmId, Result<Discovered, Error>)>, Error> {
        let (listing, mut guests) = (dc.index.reload().await?, dc.proxmox.guests().await?);
        guests.retain(|guest| self.may_match(guest, &listing));
        guests.sort_by_key(|guest| guest.id);
        let describe = async |guest: &Guest| match listing.unread.contains(&guest.id) {
            true => Err(Error::refused("Unreadable VM", format!("Its notes cannot be read from {}.", guest.host))),
            false => discover_listed(dc, guest, Subject::Whole).await,
        };
        let found = join_all(Vec::from_iter(guests.iter().map(describe))).await;
        let matches =
            |found: &Discovered| self.is_named(&found.vm.hardware.name) && !(self.wants_nodes && found.template);
        let all = guests.iter().map(|guest| guest.id).zip(found);
        Ok(all.filter(|(_, found)| found.as_ref().map_or(true, matches)).collect())
    }

    fn may_match(&self, guest: &Guest, listing: &VmListing) -> bool {
        let marker = listing.owned.get(&guest.id).map(|owned| &owned.marker);
        let is_node = marker.is_some_and(|marker| marker.cluster.is_some() || marker.seed.is_some());
        let cluster = marker.and_then(|marker| marker.cluster.as_ref()).map(|cluster| &cluster.name);
        // Nothing in Proxmox tells another's Talos from any other guest, so it takes a condition that singles it out.
        let is_singled_out = self.pool.is_some() || self.name_prefix.is_some() || !self.tags.is_empty();
        let is_of_kind = if self.wants_nodes { is_node || is_singled_out } else { !is_node };
        let is_in_cluster = self.cluster.as_ref().is_none_or(|wanted| cluster == Some(wanted));
        guest.is_vm()
            && ((is_of_kind && is_in_cluster) || listing.unread.contains(&guest.id))
            && self.host.as_ref().is_none_or(|host| *host == guest.host)
            && self.pool.as_ref().is_none_or(|pool| guest.pool.as_ref() == Some(pool))
            && self.tags.iter().all(|tag| guest.has_tag(tag))
            && listing.unmarked.get(&guest.id).is_none_or(|unmarked| self.is_named(&unmarked.name))
    }

    fn is_named(&self, name: &str) -> bool {
        self.name_prefix.as_ref().is_none_or(|prefix| name.starts_with(prefix))
    }
}
