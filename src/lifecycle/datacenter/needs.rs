//! The storages and privileges that a resource needs, and whether they are there.

use std::collections::{BTreeMap, BTreeSet};

use super::Datacenter;
use crate::lifecycle::{Error, Finding, Severity, Subject, listed};
use crate::proxmox::{Content, HostName, PoolName, StorageName};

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
    pub fn storage(&mut self, name: &StorageName, content: Content, subject: Subject, privileges: &[&'static str]) {
        self.storages.push((name.clone(), content, subject));
        self.grant(format!("/storage/{name}"), privileges);
    }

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
    pub async fn require<F>(&self, check: impl Fn() -> F) -> Result<(), Error>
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
