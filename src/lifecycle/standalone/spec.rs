//! A guest as its owner describes it.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::lifecycle::guest::{Needs, VmSpec};
use crate::lifecycle::{Datacenter, Error, Finding, HostFacts, ImageSource, ImageSpec, Subject};
use crate::nocloud::{self, Addressing, Document, Interface, Network, Seed};
use crate::proxmox::cloud_init::CloudInit;

use crate::proxmox::{Content, HostName, StorageName, VmId, VolumeId};

/// What the boot disk is made from.
#[derive(Clone, Debug, PartialEq)]
pub enum Origin {
    /// Nothing, or nothing that we know of.
    Blank,
    /// A disk image on a storage.
    Image(VolumeId),
    /// Another VM, which is copied whole.
    Clone(VmId),
    /// A build of Talos.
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
    /// What it says.
    pub settings: CloudInit,
}

/// One guest.
#[derive(Clone, PartialEq)]
pub struct Blueprint {
    /// Its VM.
    pub vm: VmSpec,
    /// The guest's side of each NIC.
    pub interfaces: Vec<Interface>,
    /// Which of them gives its address.
    pub primary: usize,
    /// What it calls itself.
    pub hostname: String,
    /// What it is made from.
    pub origin: Origin,
    /// An ISO in a drive.
    pub cdrom: Option<VolumeId>,
    /// Whether it boots with Secure Boot.
    pub secure_boot: bool,
    /// Whether it is a template.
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

    /// The Talos that it is made from.
    pub fn talos(&self) -> Option<&ImageSpec> {
        if let Origin::Talos(image) = &self.origin { Some(image) } else { None }
    }

    /// Its address; `None` if DHCP decides, or it has none.
    pub fn static_address(&self) -> Option<IpAddr> {
        if let Some(seed) = self.seed.as_ref().filter(|seed| seed.has_network) {
            return seed.address;
        }
        let primary = self.interfaces.get(self.primary).filter(|primary| primary.ipv4 != Addressing::Dhcp)?;
        primary.statics().next().map(|fixed| fixed.address.addr())
    }

    /// Whether its address is to be had from its guest agent.
    pub fn asks_agent(&self) -> bool {
        let leases = self.seed.as_ref().is_some_and(|seed| seed.has_network)
            || self.interfaces.get(self.primary).is_some_and(|primary| primary.ipv4 == Addressing::Dhcp);
        leases && self.static_address().is_none() && self.vm.hardware.agent && self.vm.started
    }

    /// The seed of a Talos node that was given none: a name and a network, and no config.
    pub(super) fn own_seed(&self) -> Option<Seed> {
        let network = Network { interfaces: self.interfaces.clone(), nameservers: self.nameservers.clone() };
        self.has_own_seed.then(|| Seed {
            user_data: nocloud::PLACEHOLDER.to_owned(),
            meta_data: nocloud::meta_data(&self.hostname, &self.hostname),
            network_config: Some(network.to_document()),
            vendor_data: None,
        })
    }

    /// Where that seed goes: beside the image if that storage takes ISOs.
    pub(super) fn seed_storage(&self, facts: &HostFacts) -> Result<StorageName, Finding> {
        let beside = self.talos().and_then(|image| facts.storage(&image.storage));
        match beside.filter(|storage| storage.takes(Content::Iso)) {
            Some(storage) => Ok(storage.name.clone()),
            None => facts.only_storage(Content::Iso, Subject::Setting("image_storage")),
        }
    }

    /// The files of other resources that it needs on its host.
    pub(super) fn files(&self) -> impl Iterator<Item = (&VolumeId, &'static str)> {
        let seed = self.seed.iter().flat_map(|seed| seed.iso.iter().chain(seed.snippets.values()));
        seed.map(|file| (file, "nocloud")).chain(self.cdrom.iter().map(|file| (file, "cdrom")))
    }

    /// Everything that Proxmox and the factory can tell us would fail in making it, or in making it out of a VM that
    /// `has` some hardware already.
    pub async fn check(&self, dc: &Datacenter, has: Option<&VmSpec>, is_new: bool) -> Result<Vec<Finding>, Error> {
        let (mut needs, mut findings) = (Needs { asks_agent: self.asks_agent(), ..Needs::default() }, Vec::new());
        let vm_path = self.vm.id.map_or("/vms".to_owned(), |id| format!("/vms/{id}"));
        let reads = |needs: &mut Needs, file: &VolumeId, name| {
            let content = file.content().unwrap_or(Content::Images);
            needs.storage(&file.storage, content, Subject::Setting(name), &["Datastore.Audit"]);
        };
        self.files().for_each(|(file, name)| reads(&mut needs, file, name));
        findings.extend(self.check_seed_host(&*dc.host(&self.vm.host).await?));
        if let Some(drive) = &self.drive {
            needs.grant(&vm_path, &["VM.Config.Cloudinit"]);
            if let Some(storage) = &drive.storage {
                needs.storage(storage, Content::Images, Subject::Setting("cloud_init"), &["Datastore.AllocateSpace"]);
            }
        }
        if self.has_own_seed {
            let privileges = ["Datastore.Audit", "Datastore.AllocateTemplate", "Datastore.Allocate"];
            match self.seed_storage(&*dc.host(&self.vm.host).await?) {
                Ok(storage) => needs.storage(&storage, Content::Iso, Subject::Setting("image_storage"), &privileges),
                Err(finding) => findings.push(finding),
            }
        }

        match &self.origin {
            _ if !is_new => {}
            Origin::Blank | Origin::FoundTalos => {}
            Origin::Clone(source) => needs.grant(format!("/vms/{source}"), &["VM.Clone"]),
            Origin::Image(file) => {
                reads(&mut needs, file, "image");
                findings.extend(crate::lifecycle::image::needs_root(dc, file));
            }
            Origin::Talos(image) => {
                if let ImageSource::File(file) = &image.source {
                    reads(&mut needs, file, "image");
                } else {
                    let (content, at) = (ImageSpec::content(image.install), Subject::Setting("image_storage"));
                    needs.storage(&image.storage, content, at, &["Datastore.Audit", "Datastore.AllocateTemplate"]);
                    needs.downloads = true;
                }
                findings.extend(image.check(dc).await);
            }
        }
        findings.extend(self.vm.check(dc, needs, has).await?);
        Ok(findings)
    }

    fn check_seed_host(&self, facts: &HostFacts) -> Option<Finding> {
        let (own, seed) = (&self.vm.host, self.seed.as_ref()?);
        let other = seed.host.as_ref().filter(|host| *host != own)?;
        let storage = facts.storage(&self.files().next()?.0.storage).filter(|storage| !storage.shared)?;
        let detail = format!(
            "The seed is written on {other}, and storage {} is not shared with {own}. Give the seed the same `host` \
             as its VM, or put it on a shared storage.",
            storage.name
        );
        Some(Finding::error(Subject::Setting("nocloud"), "The seed is on another host", detail))
    }
}
