//! Everything that can be known to fail before a VM is made.

use std::collections::BTreeSet;

use futures::future::OptionFuture;

use crate::lifecycle::datacenter::{Datacenter, HostFacts, Needs};
use crate::lifecycle::host::needs_root;
use crate::lifecycle::spec::{Blueprint, ImageSource, ImageSpec, Origin, Requisite, VmSpec};
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::hardware::{Access, PciSource, Settings, key_access};
use crate::proxmox::{Content, Ha, StorageName, VM_PRIVILEGES, VolumeId, agent_privilege, cpu_flags};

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
        let imports = needs.storages.iter().any(|(_, content, _)| *content == Content::Import);
        let mut findings = self.check_disks(&facts, has.map(|has| &has.hardware), imports);
        for (requisite, subject) in self.requisites() {
            match &requisite {
                Requisite::Storage(name, _) => needs.grant(format!("/storage/{name}"), &["Datastore.AllocateSpace"]),
                Requisite::Bridge(name, vlan) if facts.bridges.iter().any(|it| it.name == *name && !it.is_vnet()) => {
                    let vlan = vlan.map(|vlan| format!("/{vlan}")).unwrap_or_default();
                    needs.grant(format!("/sdn/zones/localnetwork/{name}{vlan}"), &["SDN.Use"]);
                }
                Requisite::Bridge(..) | Requisite::Volume(_) => {}
                Requisite::Pool(name) => needs.grant(format!("/pool/{name}"), &["Pool.Audit"]),
                Requisite::Mapping(name) => needs.grant(format!("/mapping/pci/{name}"), &["Mapping.Use"]),
            }
            findings.extend(dc.lack(&self.host, &requisite, subject).await?);
        }
        findings.extend(self.check_root_only(dc, &mut needs, has));
        findings.extend(self.check_ha(&facts, &mut needs, has.and_then(|has| has.ha)));
        findings.extend(self.check_cpu(dc, &facts, has).await?);
        findings.extend(needs.check(dc, &self.host, self.pool.as_ref()).await?);
        Ok(findings)
    }

    fn check_ha(&self, facts: &HostFacts, needs: &mut Needs, has: Option<Ha>) -> Option<Finding> {
        if self.ha != has {
            needs.grant("/", &["Sys.Audit", "Sys.Console"]);
        }
        let storages = self.hardware.disks().map(|(_, disk)| &disk.storage);
        let local =
            BTreeSet::from_iter(storages.filter(|name| facts.storage(name).is_some_and(|storage| !storage.shared)));
        let detail = format!(
            "{} has disks on {}, which no other host sees. HA restarts it elsewhere all the same, and it fails there \
             unless they are replicated. Put them on a shared storage.",
            self.hardware.name,
            listed(local.iter().copied())
        );
        let warning = Finding::warning(Subject::Setting("ha"), "HA cannot take local disks along", detail);
        (self.ha.is_some() && has.is_none() && !local.is_empty()).then_some(warning)
    }

    /// What a VM has already on its host has been good enough.
    async fn check_cpu(&self, dc: &Datacenter, facts: &HostFacts, has: Option<&Self>) -> Result<Vec<Finding>, Error> {
        let (host, wanted, mut findings) = (&self.host, &self.hardware.settings, Vec::new());
        let had = has.filter(|has| has.host == *host).map(|has| &has.hardware.settings);
        let mut refuse = |name, summary, detail| findings.push(Finding::error(Subject::Setting(name), summary, detail));
        let count = |settings: &Settings| settings.cores.saturating_mul(settings.sockets);
        if let Some(cpus) = facts.cpus.filter(|cpus| (1..count(wanted)).contains(cpus))
            && self.started
            && had.is_none_or(|had| count(had) < count(wanted))
        {
            let detail =
                format!("`cores` times `sockets` is {}, and {host} starts no VM with more than {cpus}.", count(wanted));
            refuse("cores", "Too many CPUs", detail);
        }
        if !wanted.cpu_flags.is_empty()
            && had.is_none_or(|had| had.cpu_flags != wanted.cpu_flags)
            && let Some(known) = cpu_flags(dc.inventory.major_version().await?)
            && let Some(flag) =
                wanted.cpu_flags.iter().find(|flag| !known.contains(&flag.trim_start_matches(['+', '-'])))
        {
            let detail =
                format!("Proxmox does not take {flag}, but only: {}. Others need a custom CPU model.", listed(known));
            refuse("cpu_flags", "Unknown CPU flag", detail);
        }
        // Every host has the first two, and a custom model may be hidden from us.
        let model = &wanted.cpu_type;
        let is_unchecked = ["x86-64-v2-AES", "host"].contains(&model.as_str()) || model.starts_with("custom-");
        if !is_unchecked && had.is_none_or(|had| had.cpu_type != *model) {
            let known = dc.inventory.cpu_models(host).await?;
            if !known.contains(model) {
                refuse(
                    "cpu_type",
                    "Unknown CPU model",
                    format!("{host} has no CPU model {model}. It has: {}.", listed(&known)),
                );
            }
        }
        Ok(findings)
    }

    /// What only root may set is no obstacle where it is set already.
    fn check_root_only(&self, dc: &Datacenter, needs: &mut Needs, has: Option<&Self>) -> Vec<Finding> {
        let (moves, has) = (has.is_some_and(|has| has.host != self.host), has.map(|has| &has.hardware));
        let mut root_only = Vec::new();
        for (serial, disk) in self.hardware.attached.iter().filter(|(_, disk)| disk.volume().is_none()) {
            if has.is_none_or(|has| has.attached.get(serial) != Some(disk)) {
                let instead = "Or attach it by hand as root, and leave it out here or describe it as it is.";
                root_only.push((
                    Subject::Disk(Some(serial.clone()), "volume"),
                    "pass a whole disk through".to_owned(),
                    instead,
                ));
            }
        }
        let hugepages = self.hardware.settings.hugepages;
        if hugepages.is_some() && hugepages != has.and_then(|has| has.settings.hugepages) {
            root_only.push((
                Subject::Setting("hugepages"),
                "set hugepages".to_owned(),
                "Or leave it out, or clone a template that root gave hugepages.",
            ));
        }
        for (index, device) in self.hardware.pci.iter().enumerate() {
            if matches!(device.source, PciSource::Address(_))
                && (moves || has.is_none_or(|has| has.pci != self.hardware.pci))
            {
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

    /// What its host lacks for it, and another might have. Only one that `is_new` needs what it is made from.
    pub async fn lacks(&self, dc: &Datacenter, is_new: bool) -> Result<Vec<Finding>, Error> {
        let (host, facts) = (&self.vm.host, dc.host(&self.vm.host).await?);
        let mut findings = self.vm.check_cpu(dc, &facts, None).await?;
        findings.extend(self.check_seed_host(&facts));
        findings.extend(self.has_own_seed.then(|| self.seed_storage(&facts).err()).flatten());
        for requisite in self.requisites() {
            findings.extend(dc.lack(host, &requisite, Subject::Whole).await?);
        }
        let image = match &self.origin {
            Origin::Image(file) => Some(file),
            Origin::Talos(image) if let ImageSource::File(file) = &image.source => Some(file),
            _ => None,
        };
        for file in self.files().map(|(file, _)| file).chain(image.filter(|_| is_new)) {
            if facts.storage(&file.storage).is_none() || !dc.proxmox.brief().has_file(host, file).await? {
                findings.push(Finding::not_yet(
                    Subject::Whole,
                    "File not found",
                    format!("{host} has no file {file}."),
                ));
            }
        }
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
