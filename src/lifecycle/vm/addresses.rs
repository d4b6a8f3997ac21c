//! Keeping the addresses in the marker of a VM that exists in step with its NICs.

use crate::lifecycle::Error;
use crate::lifecycle::datacenter::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::spec::{Blueprint, Marker, VmRef};

/// Lists the addresses that a guest is to have beside those that it `has`, and fails if another VM has one that is newly
/// from a pool. It writes before it looks, so of two at least one sees the other.
pub async fn list_addresses(
    dc: &Datacenter,
    held: &VmRef,
    (has, wanted): (&Blueprint, &Blueprint),
) -> Result<(), Error> {
    let found = dc.index.require(held).await?;
    let Some(marker) = found.notes.marker else { return Ok(()) };
    let list = |marker: &mut Marker| {
        marker.list_addresses(wanted);
        marker.fixed.extend(has.fixed_addresses().into_iter().filter(|address| Some(*address) != marker.address));
    };
    let mut own = dc.index.record(&OwnedVm { vm: found.vm, marker }, list).await?.marker;
    own.drawn.retain(|drawn| !has.fixed_addresses().contains(&drawn.address));
    if own.drawn.is_empty() {
        return Ok(());
    }
    dc.index.review().await?;
    let find = |listing: &VmListing| {
        let mut others = listing.owned.values().filter(|other| other.vm.id != held.id);
        others.find_map(|OwnedVm { vm, marker }| {
            let drawn = own.drawn_twice(marker)?;
            let detail = format!("{} ({vm}) has {}. Give one of them another address.", marker.hostname, drawn.address);
            Some(Error::taken(drawn.address, drawn.nic, detail))
        })
    };
    dc.index.cached(find).await?.map_or(Ok(()), Err)
}
