//! Choosing hosts and addresses. Guests that are placed side by side see each other's choices here, before any has a VM.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use futures::future::try_join_all;

use super::occupancy::Occupancy;
use super::{Datacenter, OwnedVm, VmListing};
use crate::lifecycle::decide::place::{Candidate, Tenant};
use crate::lifecycle::error::listed;
use crate::lifecycle::spec::{AddressPool, Marker};
use crate::lifecycle::{Error, Finding, Subject};
use crate::proxmox::{Footprint, Guest, HostName, VmId};
use crate::talos::config::Role;

/// What a choice is for.
#[derive(Clone, Copy, PartialEq)]
pub enum Booking {
    /// A plan only finds out whether there is room. A guest of the same name is about to make way.
    Trial,
    Firm,
}

/// What a guest needs.
pub struct Wish {
    pub hostname: String,
    /// The name of its cluster and its role, if it is a node.
    pub group: Option<(String, Role)>,
    /// Its VM, if it has one or names its id.
    pub vm: Option<VmId>,
    /// With the addresses that it has already, and its cluster's VIP.
    pub footprint: Footprint,
    pub host: Where,
    /// One address of each, with the setting that names the pool.
    pub pools: Vec<(Subject, AddressPool)>,
}

pub enum Where {
    At(HostName),
    /// Each candidate with what it lacks.
    OneOf(Vec<(HostName, Vec<Finding>)>),
}

/// What a guest is given.
pub struct Seat {
    pub host: HostName,
    /// By pool.
    pub addresses: Vec<IpAddr>,
}

/// What tells guests apart before they have a VM.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Identity {
    cluster: Option<String>,
    hostname: String,
    /// Guests without a cluster may share a name if each names another host.
    host: Option<HostName>,
}

impl Identity {
    fn of(wish: &Wish) -> Self {
        let host = if let (Where::At(host), None) = (&wish.host, &wish.group) { Some(host.clone()) } else { None };
        Self { cluster: wish.group.clone().map(|(name, _)| name), hostname: wish.hostname.clone(), host }
    }

    /// Each that a VM answers to.
    fn of_vm(OwnedVm { vm, marker }: &OwnedVm) -> [Self; 2] {
        let cluster = marker.cluster.as_ref().map(|cluster| cluster.name.clone());
        [None, Some(vm.host.clone())].map(|host| Self {
            cluster: cluster.clone(),
            hostname: marker.hostname.clone(),
            host,
        })
    }
}

#[derive(Default)]
pub(super) struct Bookings {
    all: BTreeMap<Identity, (Booking, Tenant)>,
    /// Addresses that have turned out to be someone else's.
    shunned: BTreeSet<IpAddr>,
}

impl Bookings {
    /// The VMs that there are and the bookings, beside the `others`.
    fn occupancy(&self, wish: &Wish, booking: Booking, listing: &VmListing, others: Occupancy) -> Occupancy {
        let (identity, mut now) = (Identity::of(wish), others);
        let counts = |its: &Booking| booking == Booking::Trial || *its == Booking::Firm;
        let footprint = |id| listing.footprints.get(id).map(|taken| (**taken).clone()).unwrap_or_default();
        for (id, owned @ OwnedVm { vm, marker }) in &listing.owned {
            let (identities, mut footprint) = (Identity::of_vm(owned), footprint(id));
            footprint.addresses.extend(marker.all_addresses());
            let booked = identities.iter().find_map(|its| self.all.get(its)).filter(|(its, _)| counts(its));
            let (name, is_twin) = (format!("{} (VM {id})", marker.hostname), identities.contains(&identity));
            if is_twin {
                now.twin = Some(owned.clone());
            }
            let makes_way = booking == Booking::Trial || !marker.stage.is_finished() || wish.vm == Some(*id);
            match booked {
                _ if is_twin && makes_way => {}
                _ if is_twin => now.hold(footprint.addresses, &name),
                Some((Booking::Trial, _)) => {}
                Some((Booking::Firm, _)) => now.hold(footprint.addresses, &name),
                None => now.admit(Tenant { host: vm.host.clone(), group: group(marker), footprint }, &name),
            }
        }
        for (id, other) in listing.unmarked.iter().filter(|(id, _)| wish.vm != Some(**id)) {
            let tenant = Tenant { host: other.vm.host.clone(), group: None, footprint: footprint(id) };
            now.admit(tenant, &format!("{} (VM {id})", other.name));
        }
        for (other, (_, tenant)) in self.all.iter().filter(|(other, (its, _))| **other != identity && counts(its)) {
            now.admit(tenant.clone(), &other.hostname);
        }
        now.hold(self.shunned.iter().copied(), "another machine");
        now.hold(wish.footprint.addresses.iter().copied(), &wish.hostname);
        now
    }

    fn enter(&mut self, wish: &Wish, booking: Booking, seat: &Seat) {
        let mut footprint = wish.footprint.clone();
        footprint.addresses.extend(&seat.addresses);
        let tenant = Tenant { host: seat.host.clone(), group: wish.group.clone(), footprint };
        self.all.insert(Identity::of(wish), (booking, tenant));
    }
}

fn group(marker: &Marker) -> Option<(String, Role)> {
    marker.cluster.as_ref().map(|cluster| (cluster.name.clone(), cluster.role))
}

impl Datacenter {
    /// Gives a guest what it needs, and keeps that from every other guest that this process places.
    pub async fn book(&self, wish: &Wish, booking: Booking) -> Result<Seat, Error> {
        if let (Where::At(host), []) = (&wish.host, &wish.pools[..]) {
            let seat = Seat { host: host.clone(), addresses: Vec::new() };
            self.bookings.lock().enter(wish, booking, &seat);
            return Ok(seat);
        }
        let ((others, hidden), candidates) = tokio::try_join!(self.others(wish), self.candidates(wish))?;
        let choose = |listing: &VmListing| {
            let hidden = Vec::from_iter(hidden.iter().chain(&listing.unread));
            if let (Some((pool, _)), false) = (wish.pools.first(), hidden.is_empty()) {
                return Err(out_of_sight(pool, &hidden));
            }
            let mut bookings = self.bookings.lock();
            let mut now = bookings.occupancy(wish, booking, listing, others);
            let seat = Seat { host: now.host(wish, &candidates)?, addresses: now.addresses(wish)? };
            bookings.enter(wish, booking, &seat);
            Ok(seat)
        };
        Ok(self.index.cached(choose).await??)
    }

    /// Keeps an address out of every later choice.
    pub fn shun(&self, address: IpAddr) {
        self.bookings.lock().shunned.insert(address);
    }

    /// The containers and the hosts themselves, and the containers that cannot be read.
    async fn others(&self, wish: &Wish) -> Result<(Occupancy, Vec<VmId>), Error> {
        let (guests, hosts) = tokio::try_join!(self.inventory.guests(), self.inventory.hosts())?;
        let is_offline = |guest: &&Guest| hosts.iter().any(|host| host.name == guest.host && host.is_offline());
        let (hidden, containers): (Vec<_>, Vec<_>) = guests.iter().filter(|guest| !guest.is_vm()).partition(is_offline);
        let mut now = Occupancy::default();
        if !wish.pools.is_empty() {
            let addresses = self.inventory.host_addresses().await?;
            addresses
                .iter()
                .for_each(|(address, host)| now.hold([*address], &format!("the host {host} or its gateway")));
        }
        let footprints = try_join_all(containers.iter().map(|guest| self.inventory.container(guest))).await?;
        for (guest, footprint) in containers.iter().zip(footprints) {
            let tenant = Tenant { host: guest.host.clone(), group: None, footprint: footprint.unwrap_or_default() };
            now.admit(tenant, &format!("container {}", guest.id));
        }
        Ok((now, hidden.iter().filter(|guest| !self.index.is_lost(&guest.host)).map(|guest| guest.id).collect()))
    }

    async fn candidates(&self, wish: &Wish) -> Result<Vec<Candidate>, Error> {
        let Where::OneOf(hosts) = &wish.host else { return Ok(Vec::new()) };
        let mappings = if wish.footprint.devices.is_empty() { Vec::new() } else { self.inventory.mappings().await? };
        let fits = |name: &HostName| hosts.iter().any(|(host, lacks)| host == name && lacks.is_empty());
        let fitting = self.inventory.hosts().await?.into_iter().filter(|host| fits(&host.name));
        let candidates = fitting.map(|host| Candidate {
            devices: mappings.iter().map(|mapping| (mapping.name.clone(), mapping.devices_on(&host.name))).collect(),
            memory_mib: host.memory.unwrap_or_default() >> 20,
            host: host.name,
        });
        Ok(candidates.collect())
    }
}

fn out_of_sight(pool: &Subject, guests: &[&VmId]) -> Finding {
    let detail = format!(
        "No address can be taken from a pool while the addresses of these guests cannot be read: {}. Bring their host \
         online, or add it to `lost_hosts` if it is gone for good; or name an `address`.",
        listed(guests.iter().copied())
    );
    Finding::error(pool.clone(), "Some guests are out of sight", detail)
}
