//! What is left for a guest among all the others, or why nothing is.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{OwnedVm, Where, Wish};
use crate::lifecycle::decide::place::{self, Candidate, Tenant};
use crate::lifecycle::spec::AddressPool;
use crate::lifecycle::{Finding, Severity, Subject};
use crate::proxmox::HostName;

/// Who is where, apart from the guest that is being placed.
#[derive(Default)]
pub struct Occupancy {
    tenants: Vec<Tenant>,
    /// Each address with the name of what holds it.
    held: BTreeMap<IpAddr, String>,
    /// The VM that it has, or that an earlier run began for it.
    pub twin: Option<OwnedVm>,
}

impl Occupancy {
    pub fn hold(&mut self, addresses: impl IntoIterator<Item = IpAddr>, holder: &str) {
        for address in addresses {
            self.held.entry(address).or_insert_with(|| holder.to_owned());
        }
    }

    pub fn admit(&mut self, tenant: Tenant, name: &str) {
        self.hold(tenant.footprint.addresses.clone(), name);
        self.tenants.push(tenant);
    }

    /// That of its twin comes first, so that the twin is found and resumed.
    pub fn host(&self, wish: &Wish, candidates: &[Candidate]) -> Result<HostName, Finding> {
        let hosts = match &wish.host {
            Where::At(host) => return Ok(host.clone()),
            Where::OneOf(hosts) => hosts,
        };
        let among = |candidates| place::host((wish.group.as_ref(), &wish.footprint), candidates, &self.tenants);
        let kept = candidates.iter().find(|each| self.twin.as_ref().is_some_and(|twin| twin.vm.host == each.host));
        if let Some(host) = kept.and_then(|kept| among(std::slice::from_ref(kept))).or_else(|| among(candidates)) {
            return Ok(host.clone());
        }
        let busy = candidates.iter().filter_map(|each| {
            let mapping = each.shortage(&wish.footprint, &self.tenants)?;
            Some(format!("- {} has no free device of the PCI mapping {mapping}.", each.host))
        });
        let lacks = hosts.iter().flat_map(|(_, lacks)| lacks).map(|lack| format!("- {}", lack.detail));
        let reasons = Vec::from_iter(BTreeSet::from_iter(busy.chain(lacks))).join("\n");
        let detail =
            format!("No host can take {}:\n\n{reasons}\n\nMend one of these, or add a host to `hosts`.", wish.hostname);
        let may_come = |(_, lacks): &(_, Vec<Finding>)| lacks.iter().all(|lack| lack.severity == Severity::NotYet);
        let finding =
            if candidates.is_empty() && hosts.iter().any(may_come) { Finding::not_yet } else { Finding::error };
        Err(finding(Subject::Setting("host"), "No host fits", detail))
    }

    /// Those of an unfinished twin come first, for the same reason. Those of a finished one come last, so that the
    /// creation gets as far as to say that it exists already.
    pub fn addresses(&mut self, wish: &Wish) -> Result<Vec<IpAddr>, Finding> {
        let twin = self.twin.take();
        let draw = |(subject, pool): &(Subject, AddressPool)| {
            let drawn = twin.iter().flat_map(|twin| &twin.marker.drawn).map(|drawn| drawn.address);
            let kept = Vec::from_iter(drawn.filter(|address| pool.offers(*address)));
            let is_held = |address: &IpAddr| self.held.contains_key(address);
            let last = kept.first().copied().filter(|_| twin.iter().any(|twin| twin.marker.stage.is_finished()));
            let free = kept.into_iter().find(|kept| !is_held(kept)).or_else(|| place::address(pool, is_held)).or(last);
            let address = free.ok_or_else(|| self.full(wish, subject, pool))?;
            self.hold([address], &wish.hostname);
            Ok(address)
        };
        wish.pools.iter().map(draw).collect()
    }

    fn full(&self, wish: &Wish, subject: &Subject, pool: &AddressPool) -> Finding {
        const SHOWN: usize = 40;
        let held = Vec::from_iter(self.held.iter().filter(|(address, _)| pool.offers(**address)));
        let lines =
            String::from_iter(held.iter().take(SHOWN).map(|(address, holder)| format!("- {address}: {holder}\n")));
        let more = if held.len() > SHOWN { format!("- and {} more\n", held.len() - SHOWN) } else { String::new() };
        let name = if pool.subnet.addr().is_ipv4() { "address_pool" } else { "address_pool6" };
        let detail =
            format!("`{name}` has no address left for {}:\n\n{lines}{more}\nAdd to its `ranges`.", wish.hostname);
        Finding::error(subject.clone(), "The address pool is full", detail)
    }
}
