//! Everything that can be known to fail before a VM is made.

use std::collections::{BTreeMap, BTreeSet};

use super::VmSpec;
use crate::lifecycle::inventory::listed;
use crate::lifecycle::{Datacenter, Error, Finding, HostFacts, Severity, Subject};
use crate::proxmox::hardware::{Access, Format, Hardware, PciSource, key_access};
use crate::proxmox::{Content, HostName, PoolName, StorageName, agent_privilege};

/// What making, reading, changing and deleting any VM takes.
const VM_PRIVILEGES: [&str; 10] = [
    "VM.Allocate",
    "VM.Audit",
    "VM.PowerMgmt",
    "VM.Config.CDROM",
    "VM.Config.CPU",
    "VM.Config.Disk",
    "VM.Config.HWType",
    "VM.Config.Memory",
    "VM.Config.Network",
    "VM.Config.Options",
];

/// What a resource needs of one host.
#[derive(Default)]
pub struct Needs {
    /// Storages, each with the content that goes there and the setting that names it.
    pub storages: Vec<(StorageName, Content, Subject)>,
    /// Privileges by ACL path.
    pub privileges: BTreeMap<String, BTreeSet<&'static str>>,
    /// Whether the host has to fetch a file.
    pub downloads: bool,
    /// Whether an address has to be read from the guest agent.
    pub asks_agent: bool,
}

impl Needs {
    /// Adds a storage and privileges on it.
    pub fn storage(&mut self, name: &StorageName, content: Content, subject: Subject, privileges: &[&'static str]) {
        self.storages.push((name.clone(), content, subject));
        self.grant(format!("/storage/{name}"), privileges);
    }

    /// Adds privileges on a path.
    pub fn grant(&mut self, path: impl Into<String>, privileges: &[&'static str]) {
        self.privileges.entry(path.into()).or_default().extend(privileges);
    }

    /// Checks the needs against a host. A `pool`'s privileges count for the VM in it.
    pub async fn check(
        mut self,
        dc: &Datacenter,
        host: &HostName,
        pool: Option<&PoolName>,
    ) -> Result<Vec<Finding>, Error> {
        let facts = dc.host(host).await?;
        if self.downloads {
            // What is needed on the host depends on the answer for `/`, but no question has to wait for that.
            let on_host = format!("/nodes/{host}");
            let paths = self.privileges.keys().map(String::as_str).chain(["/", on_host.as_str()]);
            let questions: Vec<_> = paths.map(|path| dc.inventory.privileges(path)).collect();
            futures::future::join_all(questions).await;
            let on_root = dc.inventory.privileges("/").await?;
            if !(on_root.contains("Sys.Audit") && on_root.contains("Sys.Modify")) {
                self.grant(on_host, &["Sys.AccessNetwork"]);
            }
        }
        let mut findings = self.check_privileges(dc, pool).await?;
        let missing =
            self.storages.into_iter().filter_map(|(name, content, at)| facts.check_storage(&name, content, at).err());
        findings.extend(missing);
        Ok(findings)
    }

    async fn check_privileges(&self, dc: &Datacenter, pool: Option<&PoolName>) -> Result<Vec<Finding>, Error> {
        let checks = self.privileges.iter().map(async |(path, wanted)| {
            let mut held = (*dc.inventory.privileges(path).await?).clone();
            if let Some(pool) = pool.filter(|_| path.starts_with("/vms")) {
                held.extend(dc.inventory.privileges(&format!("/pool/{pool}")).await?.iter().cloned());
            }
            if held.contains("VM.GuestAgent.Unrestricted") {
                held.insert("VM.GuestAgent.Audit".to_owned());
            }
            let missing: Vec<_> = wanted.iter().filter(|privilege| !held.contains(**privilege)).collect();
            let detail = format!(
                "{} lacks {} on {path}. Grant that through a role. A token with privilege separation needs the grant \
                 both for itself and for its user.",
                dc.proxmox.principal(),
                listed(missing.iter().copied()),
            );
            Ok::<_, Error>(
                (!missing.is_empty()).then(|| Finding::error(Subject::Whole, "Missing Proxmox privilege", detail)),
            )
        });
        Ok(futures::future::try_join_all(checks).await?.into_iter().flatten().collect())
    }
}

impl Datacenter {
    /// What a plan only warned of has to be there in an apply. It may have been made since this process first looked.
    pub(in crate::lifecycle) async fn require<F>(&self, check: impl Fn() -> F) -> Result<(), Error>
    where
        F: Future<Output = Result<Vec<Finding>, Error>>,
    {
        let obstacles = |mut findings: Vec<Finding>| {
            findings.retain(|finding| finding.severity != Severity::Warning);
            if findings.is_empty() { Ok(()) } else { Err(Error::Refused(findings)) }
        };
        if check().await.and_then(obstacles).is_ok() {
            return Ok(());
        }
        self.forget_inventory();
        check().await.and_then(obstacles)
    }
}

impl VmSpec {
    /// Checks this VM, and what its guest `needs` besides, against Proxmox. It may be made out of one that `has` some
    /// hardware already.
    pub async fn check(&self, dc: &Datacenter, mut needs: Needs, has: Option<&Self>) -> Result<Vec<Finding>, Error> {
        let facts = dc.host(&self.host).await?;
        let vm_path = self.id.map_or("/vms".to_owned(), |id| format!("/vms/{id}"));
        needs.grant(&vm_path, &VM_PRIVILEGES);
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
        if self.hardware.hugepages.is_some() && self.hardware.hugepages != has.and_then(|has| has.hugepages) {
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
            match key_access(key, value) {
                Access::Root => root_only.push((
                    Subject::Entry("extra_config", key.clone()),
                    format!("set {key}"),
                    "Or leave it out.",
                )),
                Access::Privilege(privilege) => needs.grant("/", &[privilege]),
                Access::Unknown => {}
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
