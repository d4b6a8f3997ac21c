//! NoCloud seeds that users write themselves, as files on a storage.
//!
//! The files keep their names for life, so that no VM is ever repointed.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::keyword::keywords;
use crate::lifecycle::datacenter::{Datacenter, Needs};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::{Error, Finding, Subject};
use crate::nocloud::{Document, Documents};
use crate::proxmox::sftp::{SftpError, Ssh};
use crate::proxmox::{Client, Content, HostName, StorageName, VolumeId};

keywords! {
    /// How a seed reaches its VM.
    pub enum Delivery {
        /// As one CD-ROM image, uploaded through the API.
        Iso = "iso",
        /// As a file per document, written over SFTP, from which Proxmox builds its cloud-init drive.
        Snippets = "snippets",
    }
}

impl Delivery {
    pub fn content(self) -> Content {
        if self == Self::Iso { Content::Iso } else { Content::Snippets }
    }
}

/// Where a seed is kept.
#[derive(Clone, Debug, PartialEq)]
pub struct SeedLocation {
    /// The host that it is written on.
    pub host: HostName,
    pub storage: StorageName,
    /// What its files are named after.
    pub name: String,
    pub delivery: Delivery,
}

/// A seed's files that are there, each with its stamp.
pub type Stamps = BTreeMap<VolumeId, String>;

impl SeedLocation {
    pub fn iso(&self) -> VolumeId {
        VolumeId::file(self.storage.clone(), Content::Iso, &format!("nocloud-{}.iso", self.name))
    }

    pub fn snippet(&self, document: Document) -> VolumeId {
        VolumeId::file(self.storage.clone(), Content::Snippets, &format!("nocloud-{}.{document}.yaml", self.name))
    }

    pub fn files(&self, documents: impl IntoIterator<Item = Document>) -> Vec<VolumeId> {
        match self.delivery {
            Delivery::Iso => vec![self.iso()],
            Delivery::Snippets => documents.into_iter().map(|document| self.snippet(document)).collect(),
        }
    }

    /// How an `import` block names it.
    pub fn import_id(&self) -> String {
        format!("{}/{}/{}", self.host, self.storage, self.name)
    }

    /// Everything that Proxmox can tell us would fail in writing it.
    pub async fn check(&self, dc: &Datacenter) -> Result<Vec<Finding>, Error> {
        let (mut needs, content) = (Needs::default(), self.delivery.content());
        needs.storage(&self.storage, content, Subject::Setting("storage"), &["Datastore.Audit", "Datastore.Allocate"]);
        if self.delivery == Delivery::Iso {
            needs.grant(format!("/storage/{}", self.storage), &["Datastore.AllocateTemplate"]);
        }
        needs.check(dc, &self.host, None).await
    }

    /// Which of the files that it could have are there.
    pub async fn look(&self, proxmox: &Client) -> Result<Stamps, Error> {
        let mut stamps = proxmox.stamps(&self.host, &self.storage, Some(self.delivery.content())).await?;
        let files = self.files(Document::ALL);
        stamps.retain(|file, _| files.contains(file));
        Ok(stamps)
    }

    /// Writes a new seed. `touched` is set once files may exist that are ours.
    pub async fn create(
        &self,
        dc: &Datacenter,
        op: &Operation,
        ssh: &Ssh,
        documents: &Documents,
        touched: &AtomicBool,
    ) -> Result<Stamps, Error> {
        op.step("checking Proxmox");
        dc.require(|| self.check(dc)).await?;
        if let Some(file) = self.look(&dc.proxmox).await?.into_keys().next() {
            let detail = format!(
                "{} has a file {file} that this resource's state does not hold, and some VM may be using it. Give this \
                 seed another `name`; or, if an interrupted apply left the file, add an `import` block with the \
                 line\n\n  id = \"{}\"",
                self.host,
                self.import_id()
            );
            return Err(Error::about("name", "The seed exists already", detail));
        }
        touched.store(true, Relaxed);
        let written = self.write(dc, op, ssh, documents).await;
        if written.is_err() && self.look(&dc.proxmox.brief()).await.is_ok_and(|stamps| stamps.is_empty()) {
            touched.store(false, Relaxed);
        }
        written
    }

    /// Makes its files hold exactly these documents.
    pub async fn write(
        &self,
        dc: &Datacenter,
        op: &Operation,
        ssh: &Ssh,
        documents: &Documents,
    ) -> Result<Stamps, Error> {
        op.step(format!("writing the seed {} on {}", self.name, self.host));
        match self.delivery {
            Delivery::Iso => dc.proxmox.upload(&self.host, &self.iso(), &documents.to_seed().to_iso()?).await?,
            Delivery::Snippets => {
                let files: Vec<_> = documents.iter().map(|(document, text)| (self.snippet(document), text)).collect();
                dc.proxmox.write_snippets(ssh, &self.host, &files).await.map_err(|error| match error {
                    SftpError::Proxmox(error) => error.into(),
                    error => Error::refused("The snippets could not be written", error.to_string()),
                })?;
            }
        }
        let (mut stamps, wanted) = (self.look(&dc.proxmox).await?, self.files(documents.iter().map(|(kind, _)| kind)));
        if let Some(file) = wanted.iter().find(|file| !stamps.contains_key(file)) {
            let detail =
                format!("{file} was written, but {} does not list it. Check `proxmox.ssh.addresses`.", self.host);
            return Err(Error::refused("The seed went elsewhere", detail));
        }
        for (file, _) in stamps.extract_if(.., |file, _| !wanted.contains(file)).collect::<Vec<_>>() {
            dc.proxmox.delete_file(&self.host, &file).await?;
        }
        Ok(stamps)
    }

    /// Deletes its files. They may hold secrets, so they go even while a VM refers to them. After a write that was
    /// `interrupted`, an upload may still be on its way.
    pub async fn delete(&self, dc: &Datacenter, op: &Operation, interrupted: bool) -> Result<(), Error> {
        op.step(format!("deleting the seed {} on {}", self.name, self.host));
        if interrupted {
            dc.proxmox.outlast_uploads().await?;
        }
        for file in self.look(&dc.proxmox).await?.keys() {
            dc.proxmox.delete_file(&self.host, file).await?;
        }
        Ok(())
    }
}
