//! How a node that was adopted differs from one that we made, and what follows from that. No I/O.

use serde::{Deserialize, Serialize};

use super::free_drive;
use super::node::NodeSpec;
use super::vm::{SEED_DRIVE, ip_config};
use crate::nocloud::{Addressing, Autoconf};
use crate::proxmox::cloud_init::IpConfig;
use crate::proxmox::{ConfigEdit, VmConfig};
use crate::talos::config::Link;
use crate::talos::factory::Platform;

/// What tells a node its addresses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NetworkSource {
    /// A seed ISO, which Talos reads at a boot and remembers.
    #[default]
    Seed,
    /// Proxmox's cloud-init drive. A seed could not stand beside it, having the same label.
    Drive,
    Config,
}

/// What an adopted node keeps for good. States and markers hold it, so its form is fixed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Adopted {
    /// What its installers have to be built for.
    pub platform: Platform,
    pub network: NetworkSource,
    /// The path of its system disk, where disks that are not described shift that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub install_disk: Option<String>,
}

impl NodeSpec {
    pub fn network_source(&self) -> NetworkSource {
        self.adopted.as_ref().map_or(NetworkSource::Seed, |adopted| adopted.network)
    }

    pub fn install_disk(&self) -> String {
        let found = self.adopted.as_ref().and_then(|adopted| adopted.install_disk.clone());
        found.unwrap_or_else(|| self.vm.hardware.boot_device())
    }

    /// The links that its machine config sets up.
    pub fn links(&self) -> Vec<Link> {
        let nics = self.interfaces.iter().enumerate().filter(|_| self.network_source() == NetworkSource::Config);
        nics.filter_map(|(index, nic)| {
            Some(Link {
                mac: nic.mac?.lower(),
                vlan: nic.vlan_link(index).zip(nic.vlan),
                mtu: nic.mtu,
                dhcp: nic.ipv4 == Addressing::Dhcp,
                dhcp6: nic.autoconf == Some(Autoconf::Dhcp),
                addresses: nic.statics().map(|fixed| fixed.address).collect(),
                on_link: nic.statics().filter_map(|fixed| fixed.distant_gateway()).collect(),
                gateways: nic.statics().filter_map(|fixed| fixed.gateway).collect(),
            })
        })
        .collect()
    }

    /// The write that makes its cloud-init drive give its addresses; empty if that does, or is not what gives them.
    pub fn drive_edit(&self, known: &Self, live: &VmConfig) -> ConfigEdit {
        let mut edit = ConfigEdit::default();
        if self.network_source() != NetworkSource::Drive {
            return edit;
        }
        for (nic, wanted) in self.interfaces.iter().map(ip_config).enumerate() {
            // Talos asks for a lease on a link that the drive does not mention.
            let is_implied =
                live.ip_config(nic) == IpConfig::default() && wanted == IpConfig { dhcp: true, ..IpConfig::default() };
            if !is_implied {
                wanted.write(known.interfaces.get(nic).map(ip_config).unwrap_or_default(), (live, nic), &mut edit);
            }
        }
        match live.cloud_init_drive() {
            Some(_) => edit,
            None => {
                let key = free_drive(live, &edit, SEED_DRIVE);
                edit.with(key, format!("{}:cloudinit", self.vm.hardware.disk.storage))
            }
        }
    }
}
