//! What a VM needs to find on its host, and what the same apply may be making there.

use serde::{Deserialize, Serialize};

use super::blueprint::Blueprint;
use super::image::{ImageSource, ImageSpec};
use super::vm::VmSpec;
use crate::lifecycle::Subject;
use crate::proxmox::hardware::PciSource;
use crate::proxmox::{BridgeName, Content, MappingName, PoolName, StorageName, VolumeId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Requisite {
    Storage(StorageName, Content),
    /// With the VLAN that it has to tag.
    Bridge(BridgeName, Option<u16>),
    Pool(PoolName),
    Mapping(MappingName),
    Volume(VolumeId),
}

impl VmSpec {
    /// Each with the setting that names it.
    pub fn requisites(&self) -> Vec<(Requisite, Subject)> {
        let disks = self.hardware.disks().map(|(serial, disk)| {
            (
                Requisite::Storage(disk.storage.clone(), Content::Images),
                Subject::Disk(serial.map(str::to_owned), "storage"),
            )
        });
        let nics = self.hardware.nics.iter().enumerate();
        let nics = nics.map(|(at, nic)| (Requisite::Bridge(nic.bridge.clone(), nic.vlan), Subject::Nic(at, "bridge")));
        let devices = self.hardware.pci.iter().enumerate().filter_map(|(at, device)| match &device.source {
            PciSource::Mapping(name) => Some((Requisite::Mapping(name.clone()), Subject::Item("pci", at))),
            PciSource::Address(_) => None,
        });
        let pool = self.pool.clone().map(|pool| (Requisite::Pool(pool), Subject::Setting("pool")));
        let attached = self.hardware.attached.iter().filter_map(|(serial, disk)| {
            Some((Requisite::Volume(disk.volume()?.clone()), Subject::Disk(Some(serial.clone()), "volume")))
        });
        nics.chain(pool).chain(devices).chain(disks).chain(attached).collect()
    }
}

impl Blueprint {
    /// What it takes to make it.
    pub fn requisites(&self) -> Vec<Requisite> {
        let fetched = self.talos().filter(|image| !matches!(image.source, ImageSource::File(_)));
        let image = fetched.map(|image| Requisite::Storage(image.storage.clone(), ImageSpec::content(image.install)));
        self.vm.requisites().into_iter().map(|(requisite, _)| requisite).chain(image).collect()
    }
}
