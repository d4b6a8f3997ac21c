//! What every VM of ours goes through, whatever runs in it.

use super::marker::Token;
use crate::mac::Mac;
use crate::nocloud::{Addressing, Interface, Static};
use crate::proxmox::cloud_init::IpConfig;
use crate::proxmox::firewall::Firewall;
use crate::proxmox::hardware::{Bus, Disk, Hardware};
use crate::proxmox::{HostName, PoolName, VmId};

/// The drive for an installer ISO. A q35 machine has only this IDE slot and the next.
pub const INSTALLER_DRIVE: &str = "ide0";
/// The drive for a seed.
pub const SEED_DRIVE: &str = "ide2";

/// A VM as its owner describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct VmSpec {
    /// Where it runs.
    pub host: HostName,
    /// `None` takes the next free one.
    pub id: Option<VmId>,
    /// The notes, without white space at their end.
    pub notes: String,
    /// Its pool.
    pub pool: Option<PoolName>,
    /// Its firewall.
    pub firewall: Option<Firewall>,
    /// Whether it is powered on.
    pub started: bool,
    /// The rest of its configuration.
    pub hardware: Hardware,
}

/// What Proxmox's cloud-init drive has to say for an interface.
pub fn ip_config(nic: &Interface) -> IpConfig {
    let pair = |Static { address, gateway }| (address, gateway);
    IpConfig {
        dhcp: nic.ipv4 == Addressing::Dhcp,
        ipv4: if let Addressing::Static(fixed) = nic.ipv4 { Some(pair(fixed)) } else { None },
        ipv6: nic.ipv6.map(pair),
    }
}

/// How a state refers to its VM.
#[derive(Clone, Debug, PartialEq)]
pub struct VmRef {
    /// Where to look.
    pub id: VmId,
    /// What its marker must say.
    pub token: Token,
    /// What identifies it should its marker have been erased.
    pub mac: Option<Mac>,
}

impl VmSpec {
    /// This VM as near to `wanted` as it gets where it is, and without being started or stopped.
    pub fn undisturbed(&self, wanted: &Self) -> Self {
        let (old, new) = (&self.hardware, &wanted.hardware);
        let resized = |old: &Disk, new: &Disk| Disk {
            storage: new.storage.clone(),
            size_gib: new.size_gib,
            format: new.format,
            ..old.clone()
        };
        let mut hardware = Hardware {
            name: new.name.clone(),
            tags: new.tags.clone(),
            filtered: new.filtered,
            start_on_boot: new.start_on_boot,
            disk: resized(&old.disk, &new.disk),
            ..old.clone()
        };
        for (serial, disk) in &new.data_disks {
            let plugged = (disk.bus != Bus::Sata).then(|| disk.clone());
            let live = old.data_disks.get(serial).map(|old| resized(old, disk)).or(plugged);
            hardware.data_disks.extend(live.map(|disk| (serial.clone(), disk)));
        }
        Self { host: self.host.clone(), started: self.started, hardware, ..wanted.clone() }
    }

    /// The serials of the data disks that becoming `wanted` destroys.
    pub fn dropped_disks(&self, wanted: &Self) -> Vec<String> {
        let (old, new) = (&self.hardware.data_disks, &wanted.hardware.data_disks);
        old.keys().filter(|serial| !new.contains_key(*serial)).cloned().collect()
    }
}
