//! Whether a host has what a VM needs. Proxmox itself looks for a bridge or a mapping only when the VM starts.

use super::Datacenter;
use crate::lifecycle::spec::Requisite;
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::{Content, HostName};

impl Datacenter {
    /// What is missing of a requisite, which the setting at `subject` names.
    pub async fn lack(
        &self,
        host: &HostName,
        requisite: &Requisite,
        subject: Subject,
    ) -> Result<Option<Finding>, Error> {
        let facts = self.host(host).await?;
        let (summary, detail) = match requisite {
            Requisite::Storage(name, content) => return Ok(facts.check_storage(name, *content, subject).err()),
            Requisite::Bridge(name, vlan) => match facts.bridges.iter().find(|bridge| bridge.name == *name) {
                Some(bridge) if vlan.is_none() || bridge.is_vnet() || bridge.can_tag() => return Ok(None),
                Some(_) => {
                    let detail = format!(
                        "{name} on {host} is not VLAN-aware and has no port, so Proxmox would not start a VM with a \
                         tag on it. Make the bridge VLAN-aware, or leave `vlan` out."
                    );
                    let subject = if let Subject::Nic(at, _) = subject { Subject::Nic(at, "vlan") } else { subject };
                    return Ok(Some(Finding::not_yet(subject, "The bridge cannot tag", detail)));
                }
                None => {
                    let known = listed(facts.bridges.iter().map(|bridge| &bridge.name));
                    let why = "or hides it for want of the privilege SDN.Use";
                    ("Unknown bridge", format!("{host} has no bridge {name}, {why}. Its bridges are: {known}."))
                }
            },
            Requisite::Volume(volume) => {
                if let Err(finding) = facts.check_storage(&volume.storage, Content::Images, subject.clone()) {
                    return Ok(Some(finding));
                }
                let volumes = self.proxmox.brief().stamps(host, &volume.storage, Some(Content::Images)).await?;
                if volumes.contains_key(volume) {
                    return Ok(None);
                }
                let why = "or hides it for want of the privilege Datastore.Allocate";
                (
                    "Unknown volume",
                    format!("{host} has no volume {volume}, {why}. `pvesm list {}` lists them.", volume.storage),
                )
            }
            Requisite::Pool(name) => match self.inventory.pools().await? {
                pools if pools.contains(name) => return Ok(None),
                pools => ("Unknown pool", format!("Proxmox has no pool {name}. Its pools are: {}.", listed(&pools))),
            },
            Requisite::Mapping(name) => {
                let mappings = self.inventory.mappings().await?;
                let detail = match mappings.iter().find(|mapping| mapping.name == *name) {
                    Some(mapping) if mapping.devices_on(host) > 0 => return Ok(None),
                    Some(_) => {
                        format!("The PCI mapping {name} has no device on {host}. Add one, or name another `host`.")
                    }
                    None => {
                        let known = listed(mappings.iter().map(|mapping| &mapping.name));
                        format!("Proxmox has no PCI mapping {name}. Its mappings are: {known}.")
                    }
                };
                ("Unknown PCI mapping", detail)
            }
        };
        Ok(Some(Finding::not_yet(subject, summary, detail)))
    }

    /// Fails unless a host has all of these right now. It is the last look before something that cannot be taken back.
    pub async fn require_now(&self, host: &HostName, requisites: Vec<(Requisite, Subject)>) -> Result<(), Error> {
        let mut findings = Vec::new();
        requisites.first().inspect(|_| self.forget_inventory());
        for (requisite, subject) in requisites {
            findings.extend(self.lack(host, &requisite, subject).await?);
        }
        let untouched = |finding: Finding| Finding {
            detail: format!(
                "{} The VM was left as it is. If this apply makes what is missing, apply again.",
                finding.detail
            ),
            ..finding
        };
        if findings.is_empty() { Ok(()) } else { Err(Error::Refused(findings.into_iter().map(untouched).collect())) }
    }
}
