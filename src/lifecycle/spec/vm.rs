//! What every VM of ours goes through, whatever runs in it.

use std::net::IpAddr;

use aws_lc_rs::digest::{Context, SHA256};
use serde_json::json;

use super::marker::Token;
use super::{Hosts, Placement};
use crate::keyword::keywords;
use crate::mac::Mac;
use crate::nocloud::{Addressing, Autoconf, Interface, Static};
use crate::proxmox::cloud_init::{Ip6Mode, IpConfig};
use crate::proxmox::firewall::Firewall;
use crate::proxmox::hardware::Hardware;
use crate::proxmox::{Ha, HostName, PoolName, VmId};

/// The drive for an installer ISO. A q35 machine has only this IDE slot and the next.
pub const INSTALLER_DRIVE: &str = "ide0";
/// The drive for a seed.
pub const SEED_DRIVE: &str = "ide2";

keywords! {
    /// How a VM that runs gets to another host.
    #[derive(Default)]
    pub enum Migration {
        #[default]
        Live = "live",
        Restart = "restart",
    }
}

/// A VM as its owner describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct VmSpec {
    pub host: HostName,
    /// `None` takes the next free one.
    pub id: Option<VmId>,
    /// The notes, without white space at their end.
    pub notes: String,
    pub pool: Option<PoolName>,
    pub firewall: Option<Firewall>,
    pub started: bool,
    pub migration: Migration,
    /// `None` leaves it to others whether it is under HA.
    pub ha: Option<Ha>,
    pub placement: Placement,
    pub hardware: Hardware,
}

/// What Proxmox's cloud-init drive has to say for an interface.
pub fn ip_config(nic: &Interface) -> IpConfig {
    let pair = |Static { address, gateway }| (address, gateway);
    IpConfig {
        dhcp: nic.ipv4 == Addressing::Dhcp,
        ipv4: if let Addressing::Static(fixed) = nic.ipv4 { Some(pair(fixed)) } else { None },
        ipv6: nic.ipv6.map(pair),
        mode6: nic.autoconf.map(|mode| if mode == Autoconf::Dhcp { Ip6Mode::Dhcp } else { Ip6Mode::Auto }),
    }
}

/// How a state refers to its VM.
#[derive(Clone, Debug, PartialEq)]
pub struct VmRef {
    pub id: VmId,
    /// What its marker must say.
    pub token: Token,
    /// What identifies it should its marker have been erased.
    pub mac: Option<Mac>,
}

impl VmSpec {
    /// Equal for two creations exactly when they would make the same VM out of the same `sources`.
    pub fn recipe(&self, sources: &[&[u8]]) -> String {
        let (pool, tags) = (self.pool.as_ref(), self.hardware.settings.tag_list());
        let keys = self.hardware.creation(None).set;
        let named =
            json!({ "host": self.host, "id": self.id, "pool": pool, "notes": self.notes, "tags": tags, "keys": keys });
        let mut hash = Context::new(&SHA256);
        hash.update(named.to_string().as_bytes());
        sources.iter().for_each(|source| hash.update(source));
        hex::encode(&hash.finish().as_ref()[..12])
    }

    /// Whether it may stay on a host. One whose host was left to us is followed wherever it is allowed to be.
    pub fn may_stay_on(&self, host: &HostName) -> bool {
        match &self.placement.hosts {
            Hosts::Named => self.host == *host,
            Hosts::Any => true,
            Hosts::Among(hosts) => hosts.contains(host),
        }
    }

    pub fn mac(&self, nic: usize) -> Option<Mac> {
        self.hardware.nics.get(nic).map(|nic| nic.mac)
    }

    /// The serials of the data disks that becoming `wanted` destroys.
    pub fn dropped_disks(&self, wanted: &Self) -> Vec<String> {
        let (old, new) = (&self.hardware.data_disks, &wanted.hardware.data_disks);
        old.keys().filter(|serial| !new.contains_key(*serial)).cloned().collect()
    }
}

/// The fixed address of a guest's primary interface; `None` if DHCP decides, or it has none.
pub fn fixed_address(primary: Option<&Interface>) -> Option<IpAddr> {
    primary.filter(|primary| primary.ipv4 != Addressing::Dhcp)?.statics().next().map(|fixed| fixed.address.addr())
}

/// The first NIC whose MTU is unset. Talos can set up the network it saved before it reads a seed, and a seed without
/// an MTU resets none, so that takes a second boot.
pub fn unset_mtu(old: &[Interface], new: &[Interface]) -> Option<usize> {
    old.iter().zip(new).position(|(old, new)| old.mtu.is_some() && new.mtu.is_none())
}
