//! A `host` and addresses that are left unset: which are kept, and which are yet to be chosen.

use std::net::IpAddr;

use ipnet::IpNet;
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::{CommonModel, NicModel};
use crate::lifecycle::Subject;
use crate::lifecycle::decide::place;
use crate::lifecycle::spec::{AddressPool, Drawn, Hosts, Placement, VmSpec};
use crate::resources::shared::Handle;
use crate::resources::shared::placement::{Family, PoolModel, parse_hosts, parse_pool};
use crate::resources::support::{Input, Text, Unset, field, items, maybe_text, text};

/// Stands in for a host where the rest of a guest is checked without Proxmox.
pub const UNPLACED: &str = "unplaced";

/// An address that is yet to be taken from a pool.
pub struct Draw {
    nic: usize,
    family: Family,
    /// `None` while that is unknown or wrong.
    pub pool: Option<AddressPool>,
}

impl Draw {
    pub fn subject(&self) -> Subject {
        Subject::Nic(self.nic, self.family.pool())
    }
}

/// A NIC's attributes of one family.
struct Side<'a> {
    address: &'a mut Text,
    gateway: &'a mut Text,
    pool: &'a mut Value<PoolModel>,
}

impl Side<'_> {
    /// `shared` is the cluster's pool, if that serves this NIC.
    fn fill(self, prior: Option<Side<'_>>, shared: &Value<PoolModel>) {
        let is_new = prior.is_none();
        let kept =
            prior.filter(|prior| prior.address.as_deref_option().is_some_and(|text| text.parse::<IpNet>().is_ok()));
        let mut pool = self.pool.clone();
        kept.iter().for_each(|kept| pool.inherit(kept.pool));
        if is_new || kept.is_some() {
            pool.inherit(shared);
        }
        match (&*self.address, &pool, kept) {
            (Value::Value(_), ..) | (_, Value::Null, _) => {}
            (Value::Null, Value::Value(_), Some(kept)) => {
                self.gateway.inherit(kept.gateway);
                (*self.address, *self.pool) = (kept.address.clone(), pool);
            }
            (Value::Null, Value::Value(_), None) => *self.pool = pool,
            // Either may yet turn out to be null.
            _ => self.leave_open(),
        }
    }

    fn leave_open(self) {
        self.address.defer();
        self.gateway.defer();
        self.pool.defer();
    }
}

impl NicModel {
    fn side(&mut self, family: Family) -> Side<'_> {
        match family {
            Family::V4 => Side { address: &mut self.address, gateway: &mut self.gateway, pool: &mut self.address_pool },
            Family::V6 => {
                Side { address: &mut self.address6, gateway: &mut self.gateway6, pool: &mut self.address_pool6 }
            }
        }
    }

    /// Gives it its pools, and the addresses that it has from them. That comes before any other default.
    pub(super) fn fill_from_pools(&mut self, prior: Option<&Self>, cluster: &Value<Handle>) {
        let (mut prior, was_leased) = (prior.cloned(), prior.is_some_and(|prior| prior.dhcp == true.into()));
        let is_unaddressed = self.address.is_null() && self.fixed_address6().is_null();
        for family in Family::BOTH {
            let shared = field(cluster, |handle| match family {
                Family::V4 => &handle.settings.address_pool,
                Family::V6 => &handle.settings.address_pool6,
            });
            let shared = match (self.primary, self.dhcp) {
                (Value::Value(false), _) | (_, Value::Value(true)) => Value::Null,
                (_, Value::Value(false)) if family == Family::V4 => Value::Null,
                (Value::Unknown, _) | (_, Value::Unknown) => shared.and_then(|_| Value::Unknown),
                _ => shared,
            };
            let is_leased = self.dhcp.or(was_leased.into());
            let side = self.side(family);
            let before = prior.as_mut().map(|prior| prior.side(family));
            match is_leased {
                Value::Value(true) if family == Family::V4 => {}
                Value::Unknown if family == Family::V4 && !side.address.is_value() => {
                    let has_pool =
                        !(side.pool.is_null() && shared.is_null() && before.is_none_or(|it| it.pool.is_null()));
                    if has_pool {
                        side.leave_open();
                    }
                }
                _ => side.fill(before, &shared),
            }
        }
        let pools = [&self.address_pool, &self.address_pool6];
        // No pool ends a lease.
        if is_unaddressed && pools.iter().any(|pool| !pool.is_null()) {
            let is_certain = was_leased || pools.iter().any(|pool| pool.is_value());
            self.dhcp.inherit(&if is_certain { was_leased.into() } else { Value::Unknown });
        }
    }

    /// Each pool that it has; `None` for one that is unknown in part, or wrong.
    fn pools(&self) -> impl Iterator<Item = (Family, Option<AddressPool>)> {
        let pools = Family::BOTH.into_iter().zip([&self.address_pool, &self.address_pool6]);
        pools.filter(|(_, pool)| pool.is_value()).map(|(family, pool)| {
            (family, parse_pool(&mut Input::configuration(&mut Diagnostics::default()), family, pool).flatten())
        })
    }

    fn address_of(&self, family: Family) -> &Text {
        if family == Family::V4 { &self.address } else { &self.address6 }
    }

    fn fixed(&self, family: Family) -> Option<IpNet> {
        self.address_of(family).as_deref_option()?.parse().ok()
    }
}

impl CommonModel {
    fn nics(&self) -> impl Iterator<Item = (usize, &NicModel)> {
        self.network.iter().flatten().enumerate().filter_map(|(at, nic)| Some((at, nic.as_ref_option()?)))
    }

    /// Without a `host` it stays where it is, for as long as that is one of its candidates.
    pub(super) fn fill_host(&mut self, prior: &Self, cluster: &Value<Handle>) {
        if self.host.is_null() {
            let hosts = self.hosts.clone().or(field(cluster, |handle| &handle.settings.hosts));
            let listed = || hosts.iter().flatten();
            if hosts.is_null() || (prior.host.is_value() && listed().any(|host| *host == prior.host)) {
                self.host = prior.host.clone();
            } else if hosts.is_unknown() || listed().any(Text::is_unknown) {
                self.host = Value::Unknown;
            }
            self.candidates = Some(hosts);
        }
    }

    pub fn draws(&self) -> Vec<Draw> {
        let of_nic = self.nics().flat_map(|(nic, model)| {
            let is_leased = |family: &Family| *family == Family::V4 && model.dhcp != false.into();
            let open =
                model.pools().filter(move |(family, _)| model.address_of(*family).is_null() && !is_leased(family));
            open.map(move |(family, pool)| Draw { nic, family, pool })
        });
        of_nic.collect()
    }

    /// Whether a host or an address is yet to be chosen.
    pub fn is_unplaced(&self) -> bool {
        self.host.is_null() || !self.draws().is_empty()
    }

    /// The addresses that are set or were chosen, by NIC.
    pub fn fixed_addresses(&self) -> impl Iterator<Item = (usize, IpAddr)> {
        self.nics().flat_map(|(at, nic)| {
            Family::BOTH.into_iter().filter_map(move |family| Some((at, nic.fixed(family)?.addr())))
        })
    }

    /// Whether an address of the VM that this describes only stands in for one that is yet to be drawn.
    pub fn is_stand_in(&self, vm: &VmSpec, address: IpAddr) -> bool {
        vm.placement.drawn.iter().any(|drawn| drawn.address == address)
            && self.fixed_addresses().all(|(_, own)| own != address)
    }

    /// Settles a draw; without an address, as known only after the apply.
    pub fn settle(&mut self, draw: &Draw, address: Option<IpAddr>) {
        let Some((_, nic)) = items(&mut self.network).find(|(at, _)| *at == draw.nic) else { return };
        let side = nic.side(draw.family);
        let Some((address, pool)) = address.zip(draw.pool.as_ref()) else { return side.leave_open() };
        *side.address = text(format!("{address}/{}", pool.subnet.prefix_len()));
        side.gateway.inherit(&maybe_text(pool.gateway));
    }

    /// Gives what is yet to be placed a stand-in, so that the rest can be checked.
    pub fn stand_in(&mut self, cluster: &Value<Handle>) {
        self.host.default_to(UNPLACED);
        let vip = field(cluster, |handle| &handle.settings.vip).as_option().and_then(|vip| vip.parse().ok());
        for draw in self.draws() {
            let is_held =
                |address: &IpAddr| Some(*address) == vip || self.fixed_addresses().any(|(_, own)| own == *address);
            self.settle(&draw, draw.pool.as_ref().and_then(|pool| place::address(pool, is_held)));
        }
    }

    pub(super) fn defer_placement(&mut self) {
        self.host.defer();
        self.draws().iter().for_each(|draw| self.settle(draw, None));
    }

    pub(super) fn parse_placement(&self, input: &mut Input<'_>) -> Option<Placement> {
        parse_hosts(input, &self.hosts);
        let mut drawn = Vec::new();
        for (at, nic) in self.nics() {
            for (family, pool) in Family::BOTH.into_iter().zip([&nic.address_pool, &nic.address_pool6]) {
                let pool = parse_pool(&mut input.at("network").index(at), family, pool);
                let gateway = if family == Family::V4 { &nic.gateway } else { &nic.gateway6 };
                drawn.extend(pool.flatten().and(nic.fixed(family)).map(|net| Drawn {
                    nic: at,
                    address: net.addr(),
                    prefix: net.prefix_len(),
                    gateway: gateway.as_deref_option().and_then(|via| via.parse().ok()),
                }));
            }
        }
        let hosts = match &self.candidates {
            None => Hosts::Named,
            Some(hosts) => {
                parse_hosts(&mut Input::state(&mut Diagnostics::default()), hosts)?.map_or(Hosts::Any, Hosts::Among)
            }
        };
        Some(Placement { hosts, drawn })
    }

    /// Warns of the named addresses of a new guest that a pool may give to another in the same apply.
    pub fn warn_of_pooled(&self, input: &mut Input<'_>, cluster: &Value<Handle>) {
        let settings = cluster.as_ref_option().map(|handle| &handle.settings);
        let shared = settings.map(|of| NicModel {
            address_pool: of.address_pool.clone(),
            address_pool6: of.address_pool6.clone(),
            ..NicModel::default()
        });
        for (at, nic) in self.nics() {
            let mut pools = nic.pools().chain(shared.iter().flat_map(NicModel::pools));
            let is_offered = |(family, pool): &(Family, Option<AddressPool>)| {
                pool.as_ref().zip(nic.fixed(*family)).is_some_and(|(pool, net)| pool.offers(net.addr()))
            };
            if let Some((family, _)) = pools.find(is_offered) {
                let detail = format!(
                    "is in `{}`, from which another guest may be given it first. Name one outside its `ranges`",
                    family.pool()
                );
                let name = if family == Family::V4 { "address" } else { "address6" };
                input.at("network").index(at).at(name).warn("The address is in a pool", detail);
            }
        }
    }
}
