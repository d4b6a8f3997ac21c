//! Everything that can be known to fail before a VM is made.

use futures::future::OptionFuture;

use crate::lifecycle::datacenter::{Datacenter, HostFacts, Needs};
use crate::lifecycle::host::needs_root;
use crate::lifecycle::spec::{Blueprint, ImageSource, ImageSpec, Origin, VmSpec};
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::hardware::{Access, Format, Hardware, PciSource, key_access};
use crate::proxmox::{Content, StorageName, VM_PRIVILEGES, VolumeId, agent_privilege};

impl VmSpec {
    /// Checks this VM, and what its guest `needs` besides, against Proxmox. It may be made out of one that `has` some
    /// hardware already.
    async fn check(&self, dc: &Datacenter, mut needs: Needs, has: Option<&Self>) -> Result<Vec<Finding>, Error> {
        let facts = dc.host(&self.host).await?;
        let vm_path = self.id.map_or("/vms".to_owned(), |id| format!("/vms/{id}"));
        needs.grant(&vm_path, &VM_PRIVILEGES.map(|(privilege, _)| privilege));
        if has.is_some_and(|has| has.host != self.host) {
            needs.grant(&vm_path, &["VM.Migrate"]);
        }
        if needs.asks_agent {
            needs.grant(&vm_path, &[agent_privilege(dc.inventory.major_version().await?)]);
        }
        for (serial, disk) in self.hardware.disks() {
            let subject = Subject::Disk(serial.map(str::to_owned), "storage");
            needs.storage(&disk.storage, Content::Images, subject, &["Datastore.AllocateSpace"]);
        }
        let mut findings = self.check_bridges(&facts, &mut needs);
        findings.extend(self.check_growth(&needs, has.map(|has| &has.hardware)));
        findings.extend(self.check_root_only(dc, &mut needs, has.map(|has| &has.hardware)));
        findings.extend(self.check_pool_and_mappings(dc, &mut needs).await?);
        findings.extend(needs.check(dc, &self.host, self.pool.as_ref()).await?);
        Ok(findings)
    }

    /// Proxmox itself looks for a bridge only when the VM starts.
    fn check_bridges(&self, facts: &HostFacts, needs: &mut Needs) -> Vec<Finding> {
        let mut findings = Vec::new();
        for (index, nic) in self.hardware.nics.iter().enumerate() {
            let (host, name) = (&self.host, &nic.bridge);
            match facts.bridges.iter().find(|bridge| bridge.name == *name) {
                Some(bridge) if bridge.is_vnet() => {}
                Some(bridge) if nic.vlan.is_some() && !bridge.can_tag() => {
                    let detail = format!(
                        "{name} on {host} is not VLAN-aware and has no port, so Proxmox would not start a VM with a \
                         tag on it. Make the bridge VLAN-aware, or leave `vlan` out."
                    );
                    findings.push(Finding::not_yet(Subject::Nic(index, "vlan"), "The bridge cannot tag", detail));
                }
                Some(_) => {
                    let vlan = nic.vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default();
                    needs.grant(format!("/sdn/zones/localnetwork/{name}{vlan}"), &["SDN.Use"]);
                }
                None => {
                    let known = listed(facts.bridges.iter().map(|bridge| &bridge.name));
                    let detail = format!(
                        "{host} has no bridge {name}, or hides it for want of the privilege SDN.Use. Its \
                         bridges are: {known}."
                    );
                    findings.push(Finding::not_yet(Subject::Nic(index, "bridge"), "Unknown bridge", detail));
                }
            }
        }
        findings
    }

    /// Proxmox cannot grow a vmdk. A disk is converted before it grows, and one that is copied from an image grows too.
    fn check_growth(&self, needs: &Needs, has: Option<&Hardware>) -> Vec<Finding> {
        let imports = needs.storages.iter().any(|(_, content, _)| *content == Content::Import);
        let growing = self.hardware.disks().filter(|(serial, disk)| match has {
            Some(has) => has.disks().any(|(own, was)| own == *serial && was.size_gib < disk.size_gib),
            None => imports && serial.is_none(),
        });
        let refusals = growing.filter(|(_, disk)| disk.format == Some(Format::Vmdk)).map(|(serial, _)| {
            let detail = "This disk has to grow to its `size_gib`, which Proxmox does only for `raw` and `qcow2`. Use \
                one of those; a later apply can convert the disk.";
            Finding::error(Subject::Disk(serial.map(str::to_owned), "format"), "A vmdk cannot grow", detail)
        });
        refusals.collect()
    }

    /// What only root may set is no obstacle where it is set already.
    fn check_root_only(&self, dc: &Datacenter, needs: &mut Needs, has: Option<&Hardware>) -> Vec<Finding> {
        let mut root_only = Vec::new();
        let hugepages = self.hardware.settings.hugepages;
        if hugepages.is_some() && hugepages != has.and_then(|has| has.settings.hugepages) {
            root_only.push((
                Subject::Setting("hugepages"),
                "set hugepages".to_owned(),
                "Or leave it out, or clone a template that root gave hugepages.",
            ));
        }
        for (index, device) in self.hardware.pci.iter().enumerate() {
            if matches!(device.source, PciSource::Address(_)) && has.is_none_or(|has| has.pci != self.hardware.pci) {
                let instead = "Or make a mapping under Datacenter > Resource Mappings and name it in `mapping`, \
                    which a token may use.";
                root_only.push((
                    Subject::Item("pci", index),
                    "pass a device through by its raw id".to_owned(),
                    instead,
                ));
            }
        }
        let is_new = |(key, value): &(&String, &String)| has.is_none_or(|has| has.extra.get(*key) != Some(value));
        for (key, value) in self.hardware.extra.iter().filter(is_new) {
            if key_access(key, value) == Access::Root {
                root_only.push((Subject::Entry("extra_config", key.clone()), format!("set {key}"), "Or leave it out."));
            }
        }
        for key in self.hardware.changed_keys(has) {
            if let Access::Privilege(privilege) = key_access(&key, "") {
                needs.grant("/", &[privilege]);
            }
        }
        let findings = root_only.into_iter().filter(|_| !dc.proxmox.is_root()).map(|(subject, what, instead)| {
            let detail = format!(
                "Proxmox lets only root@pam {what}, and no token counts as root. Log in with `proxmox.username = \
                 \"root@pam\"` and `proxmox.password`. {instead}"
            );
            Finding::error(subject, "Only root@pam may do this", detail)
        });
        findings.collect()
    }

    async fn check_pool_and_mappings(&self, dc: &Datacenter, needs: &mut Needs) -> Result<Vec<Finding>, Error> {
        let mut findings = Vec::new();
        if let Some(pool) = &self.pool {
            needs.grant(format!("/pool/{pool}"), &["Pool.Audit"]);
            let pools = dc.inventory.pools().await?;
            if !pools.contains(pool) {
                let detail = format!("Proxmox has no pool {pool}. Its pools are: {}.", listed(&pools));
                findings.push(Finding::not_yet(Subject::Setting("pool"), "Unknown pool", detail));
            }
        }
        for (index, device) in self.hardware.pci.iter().enumerate() {
            let PciSource::Mapping(name) = &device.source else { continue };
            needs.grant(format!("/mapping/pci/{name}"), &["Mapping.Use"]);
            let mappings = dc.inventory.mappings().await?;
            if !mappings.contains(name) {
                let detail = format!("Proxmox has no PCI mapping {name}. Its mappings are: {}.", listed(&mappings));
                findings.push(Finding::not_yet(Subject::Item("pci", index), "Unknown PCI mapping", detail));
            }
        }
        Ok(findings)
    }
}

impl Blueprint {
    /// Where a seed of our making goes: beside the image, unless that storage takes no ISOs.
    pub fn seed_storage(&self, facts: &HostFacts) -> Result<StorageName, Finding> {
        let may_fit = |name: &&StorageName| facts.storage(name).is_none_or(|storage| storage.takes(Content::Iso));
        match self.talos().map(|image| &image.storage).filter(may_fit) {
            Some(beside) => Ok(beside.clone()),
            None => facts.only_storage(Content::Iso, Subject::Setting("image_storage")),
        }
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
                findings.extend(needs_root(dc, file));
            }
            Origin::Talos(image) => {
                if let ImageSource::File(file) = &image.source {
                    reads(&mut needs, file, "image");
                } else {
                    let (content, at) = (ImageSpec::content(image.install), Subject::Setting("image_storage"));
                    needs.storage(&image.storage, content, at, &["Datastore.Audit", "Datastore.AllocateTemplate"]);
                    needs.downloads = true;
                }
            }
        }
        let ask_factory = OptionFuture::from(self.talos().filter(|_| is_new).map(|image| image.check(dc)));
        let (of_proxmox, of_factory) = tokio::join!(self.vm.check(dc, needs, has), ask_factory);
        findings.extend(of_proxmox?.into_iter().chain(of_factory.into_iter().flatten()));
        findings.dedup();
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
