//! An image that is a resource of its own: fetched once, and deleted only if it is ours and nobody needs it.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::TryFutureExt;

use crate::lifecycle::datacenter::{Datacenter, Needs};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::ImageSpec;
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::{Content, HostName, LocalFile, Remote, TransferError, VmConfig, VolumeId};

/// Where an image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum Provenance {
    Factory(ImageSpec),
    Url(Remote),
    Local(LocalFile),
}

/// One file on one host.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredImage {
    pub host: HostName,
    pub file: VolumeId,
    pub provenance: Provenance,
}

impl StoredImage {
    /// Everything that Proxmox and the factory can tell us would fail in fetching it.
    pub async fn check(&self, dc: &Datacenter) -> Result<Vec<Finding>, Error> {
        let mut needs = Needs::default();
        let privileges = ["Datastore.Audit", "Datastore.AllocateTemplate", "Datastore.Allocate"];
        let content = self.file.content().unwrap_or(Content::Iso);
        needs.storage(&self.file.storage, content, Subject::Setting("storage"), &privileges);
        needs.downloads = match &self.provenance {
            Provenance::Factory(_) => true,
            Provenance::Url(remote) => !remote.needs_relay(&self.file),
            Provenance::Local(_) => false,
        };
        let mut findings = needs.check(dc, &self.host, None).await?;
        if let Provenance::Factory(image) = &self.provenance {
            findings.extend(image.check(dc).await);
        }
        Ok(findings)
    }

    /// Makes sure that the file is there, and returns whether its content is vouched for: it was fetched now, its
    /// checksum matches, or the factory built it. `fetched` is set from the moment that the file may be our work.
    pub async fn provide(&self, dc: &Datacenter, op: &Operation, fetched: &AtomicBool) -> Result<bool, Error> {
        let Self { host, file, provenance } = self;
        op.step("checking Proxmox");
        dc.require(|| self.check(dc)).await?;
        if let Provenance::Factory(image) = provenance {
            image.register(dc, op).await?;
        }
        op.step(format!("fetching {file} on {host}"));
        let fetch = async || {
            dc.proxmox.outlast_download(host, file).await?;
            if dc.proxmox.has_file(host, file).await? {
                return Ok(());
            }
            fetched.store(true, Relaxed);
            let (attribute, transfer) = match provenance {
                Provenance::Factory(image) => {
                    let url = dc.factory.image_url(&image.build, image.install);
                    ("url", dc.proxmox.download(host, file, &url).await.map(drop).map_err(Into::into))
                }
                Provenance::Url(remote) => ("url", dc.proxmox.fetch(host, file, remote).await),
                Provenance::Local(local) => {
                    ("file", local.verify().and_then(|()| dc.proxmox.send_local(host, file, local)).await)
                }
            };
            transfer.map_err(|error| {
                let is_in_doubt = matches!(&error, TransferError::Proxmox(error) if error.is_uncertain());
                fetched.store(is_in_doubt, Relaxed);
                match error {
                    TransferError::Proxmox(error) => Error::from(error),
                    error => Error::about(attribute, "The image is unusable", format!("For {file}, {error}.")),
                }
            })
        };
        dc.presence(host, file).await?.get_or_try_init(fetch).await?;
        match provenance {
            _ if fetched.load(Relaxed) => Ok(true),
            Provenance::Factory(_) => dc.keep_image(host, file).await.map(|()| true),
            Provenance::Url(remote) => {
                op.step(format!("comparing the existing {file} on {host} with `checksum`"));
                Ok(dc.proxmox.verify(host, file, remote).await?)
            }
            Provenance::Local(_) => Ok(false),
        }
    }
}

impl Datacenter {
    /// Deletes a file that we fetched, unless it has been replaced since it got its `stamp` or a VM has it attached.
    /// Returns why it stays, if it does.
    pub async fn discard_image(
        &self,
        op: &Operation,
        (host, file): (&HostName, &VolumeId),
        stamp: Option<&str>,
    ) -> Result<Option<String>, Error> {
        op.step(format!("deleting {file} on {host}"));
        if stamp.is_none() {
            tokio::try_join!(self.proxmox.outlast_download(host, file), self.proxmox.outlast_uploads())?;
        }
        match self.proxmox.stamp(host, file).await? {
            None => return Ok(None),
            Some(found) if stamp.is_some_and(|stamp| stamp != found) => {
                return Ok(Some("someone has replaced it".to_owned()));
            }
            Some(_) => {}
        }
        // Importing copies a file, so only an ISO is ever attached.
        if file.content() == Some(Content::Iso) {
            let is_shared = self.host(host).await?.storage(&file.storage).is_some_and(|storage| storage.shared);

            let users = self.vms_that(Some(host).filter(|_| !is_shared), |config| config.holds(file)).await?;
            if !users.is_empty() {
                return Ok(Some(format!("it is in a drive of {}, which could not start without it", listed(&users))));
            }
        }
        self.proxmox.delete_file(host, file).await?;
        self.files.clear();
        Ok(None)
    }

    /// The VMs, on one host or on all, whose configuration passes a test. One that cannot be read counts.
    pub async fn vms_that(
        &self,
        host: Option<&HostName>,
        test: impl Fn(&VmConfig) -> bool,
    ) -> Result<Vec<String>, Error> {
        let guests = self.proxmox.guests().await?;
        let near = guests.iter().filter(|guest| guest.is_vm() && host.is_none_or(|host| *host == guest.host));
        let readings = near.map(async |guest| {
            let vm = self.proxmox.vm(guest.host.clone(), guest.id);
            (vm.settled_config().await, vm.to_string())
        });
        let verdicts = futures::future::join_all(readings).await.into_iter().filter_map(|(config, vm)| match config {
            Ok(config) => config.is_some_and(|config| test(&config)).then_some(vm),
            Err(_) => Some(format!("perhaps {vm} (it cannot be read)")),
        });
        Ok(verdicts.collect())
    }
}
