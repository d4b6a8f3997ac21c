//! A guest as its owner describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Drawn;
use super::image::ImageSpec;
use super::vm::{VmSpec, fixed_address};
use crate::nocloud::{self, Addressing, Document, Interface, Network, Seed, Static};
use crate::proxmox::cloud_init::CloudInit;
use crate::proxmox::hardware::PciSource;
use crate::proxmox::{Footprint, HostName, StorageName, VmId, VolumeId};

/// What the boot disk is made from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// Nothing, or nothing that we know of.
    Blank,
    /// A disk image on a storage.
    Image(VolumeId),
    /// Another VM, which is copied whole.
    Clone(VmId),
    Talos(Box<ImageSpec>),
    /// Some Talos that we did not put there.
    FoundTalos,
}

/// A seed that another resource keeps.
#[derive(Clone, Debug, PartialEq)]
pub struct SeedRef {
    /// The host that it was written on.
    pub host: Option<HostName>,
    /// Its ISO, if it is delivered as one.
    pub iso: Option<VolumeId>,
    /// Otherwise, its snippets.
    pub snippets: BTreeMap<Document, VolumeId>,
    /// Changes with its content.
    pub hash: String,
    /// Whether it has a network-config, which then stands in for the NICs' own addresses.
    pub has_network: bool,
    /// The first fixed address in that.
    pub address: Option<IpAddr>,
    /// Whether its user-data may be a machine config, in which case Talos opens no maintenance API.
    pub configures: bool,
}

/// Proxmox's cloud-init drive.
#[derive(Clone, Default, PartialEq)]
pub struct Drive {
    /// Where it is kept; `None` is beside the boot disk, or wherever it is.
    pub storage: Option<StorageName>,
    pub settings: CloudInit,
}

/// One guest.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    pub vm: VmSpec,
    /// The guest's side of each NIC.
    pub interfaces: Vec<Interface>,
    /// Which of them gives its address.
    pub primary: usize,
    pub hostname: String,
    pub origin: Origin,
    pub cdrom: Option<VolumeId>,
    pub secure_boot: bool,
    pub template: bool,
    /// The seed that it was given.
    pub seed: Option<SeedRef>,
    /// Whether we make it a seed instead.
    pub has_own_seed: bool,
    /// Its cloud-init drive, if we manage one.
    pub drive: Option<Drive>,
    /// The DNS servers in the seed that we make for a Talos node that was given none.
    pub nameservers: Vec<IpAddr>,
}

impl Blueprint {
    /// Whether it is a node.
    pub fn is_talos(&self) -> bool {
        matches!(self.origin, Origin::Talos(_) | Origin::FoundTalos)
    }

    pub fn talos(&self) -> Option<&ImageSpec> {
        if let Origin::Talos(image) = &self.origin { Some(image) } else { None }
    }

    /// Its address; `None` if DHCP decides, or it has none.
    pub fn static_address(&self) -> Option<IpAddr> {
        if let Some(seed) = self.seed.as_ref().filter(|seed| seed.has_network) {
            return seed.address;
        }
        fixed_address(self.interfaces.get(self.primary))
    }

    /// Every address that it is given for good.
    pub fn fixed_addresses(&self) -> BTreeSet<IpAddr> {
        let own = self.interfaces.iter().flat_map(Interface::statics).map(|fixed| fixed.address.addr());
        own.chain(self.static_address()).collect()
    }

    /// Those that are from no pool, of a guest whose seed is gone after its first boot. A NIC that has more to it than
    /// its addresses is left out.
    pub fn written_addresses(&self) -> Vec<Drawn> {
        let is_plain =
            |(_, nic): &(usize, &Interface)| self.has_own_seed && nic.vlan.is_none() && nic.ipv4 != Addressing::Dhcp;
        let all = self.interfaces.iter().enumerate().filter(is_plain).flat_map(|(nic, interface)| {
            interface.statics().map(move |Static { address, gateway }| Drawn {
                nic,
                address: address.addr(),
                prefix: address.prefix_len(),
                gateway,
            })
        });
        all.filter(|own| self.vm.placement.drawn.iter().all(|drawn| drawn.address != own.address)).collect()
    }

    /// What it will take of its host and of the network.
    pub fn footprint(&self) -> Footprint {
        let hardware = Some(&self.vm.hardware).filter(|_| !self.template);
        let whole = hardware.iter().flat_map(|hardware| &hardware.pci).filter(|device| device.mdev.is_none());
        let devices = whole.filter_map(|device| match &device.source {
            PciSource::Mapping(name) => Some(name.clone()),
            PciSource::Address(_) => None,
        });
        let memory_mib = hardware.map_or(0, |hardware| hardware.settings.memory_mib);
        Footprint { memory_mib, devices: devices.collect(), addresses: self.fixed_addresses() }
    }

    /// Whether its address is to be had from its guest agent.
    pub fn asks_agent(&self) -> bool {
        let leases = self.seed.as_ref().is_some_and(|seed| seed.has_network)
            || self.interfaces.get(self.primary).is_some_and(|primary| primary.ipv4 == Addressing::Dhcp);
        leases && self.static_address().is_none() && self.vm.hardware.settings.agent && self.vm.started
    }

    /// The seed of a Talos node that was given none: a name and a network, and no config.
    pub fn own_seed(&self) -> Option<Seed> {
        let network = Network { interfaces: self.interfaces.clone(), nameservers: self.nameservers.clone() };
        self.has_own_seed.then(|| Seed {
            user_data: nocloud::PLACEHOLDER.to_owned(),
            meta_data: nocloud::meta_data(&self.hostname, &self.hostname),
            network_config: Some(network.to_document()),
            vendor_data: None,
        })
    }

    /// The files of other resources that it needs on its host.
    pub fn files(&self) -> impl Iterator<Item = (&VolumeId, &'static str)> {
        let seed = self.seed.iter().flat_map(|seed| seed.iso.iter().chain(seed.snippets.values()));
        seed.map(|file| (file, "nocloud")).chain(self.cdrom.iter().map(|file| (file, "cdrom")))
    }
}
