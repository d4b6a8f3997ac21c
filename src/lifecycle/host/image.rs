//! Getting a boot image onto a storage, once.

use std::sync::Arc;

use tokio::sync::OnceCell;

use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{ImageSource, ImageSpec};
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::{Content, HostName, VolumeId};
use crate::talos::factory::{Extension, FactoryError, Install};
use crate::talos::schematic::Schematic;

impl ImageSpec {
    fn needs_factory(&self, dc: &Datacenter) -> bool {
        self.source == ImageSource::Factory || self.installer == dc.factory.installer(&self.build)
    }

    /// Asks the factory whether it can build this. A factory that does not answer may yet, or may not be needed.
    pub async fn check(&self, dc: &Datacenter) -> Vec<Finding> {
        if let (ImageSource::File(file), Install::DiskImage) = (&self.source, self.install)
            && let Some(refusal) = needs_root(dc, file)
        {
            return vec![refusal];
        }
        if !self.needs_factory(dc) {
            return Vec::new();
        }
        self.ask_factory(dc).await.unwrap_or_else(|error| {
            if matches!(error, FactoryError::Private(_)) {
                return vec![Finding::error(
                    Subject::Whole,
                    "The image factory needs a login",
                    format!("Nothing can be built: {error}."),
                )];
            }
            let detail = format!(
                "The Talos version and extensions were not checked: {error}. Check `image_factory_url`, or set `image` \
                 and `installer_image` on a site with no factory."
            );
            vec![Finding::warning(Subject::Whole, "The image factory does not answer", detail)]
        })
    }

    async fn ask_factory(&self, dc: &Datacenter) -> Result<Vec<Finding>, FactoryError> {
        let (version, releases) = (&self.build.version, dc.inventory.releases().await?);
        if !releases.contains(version) {
            let nearby = listed(releases.iter().filter(|release| release.contract() == version.contract()));
            let detail = format!(
                "The image factory has no Talos {version}. Its releases of {} are: {nearby}.",
                version.contract()
            );
            return Ok(vec![Finding::error(Subject::Setting("talos_version"), "Unknown Talos version", detail)]);
        }
        let Some(extensions) = &self.extensions else {
            let id = &self.build.schematic;
            let detail =
                format!("The image factory has no schematic {id}. Register it there, or use `extensions` instead.");
            let unknown = Finding::not_yet(Subject::Setting("schematic_id"), "Unknown schematic", detail);
            return Ok(dc
                .factory
                .briefly(dc.factory.schematic(id))
                .await?
                .is_none()
                .then_some(unknown)
                .into_iter()
                .collect());
        };
        let offered = dc.inventory.extensions(version).await?;
        let unknown = extensions.iter().filter(|name| !Extension::is_among(name, &offered)).map(|name| {
            let nearest = offered.iter().min_by_key(|offer| strsim::levenshtein(offer, name));
            let hint = nearest.map(|nearest| format!(" Did you mean {nearest}?")).unwrap_or_default();
            let detail = format!(
                "The image factory has no extension {name} for Talos {version}.{hint} Correct \
                 `extensions`, here or on the cluster."
            );
            Finding::error(Subject::Setting("extensions"), "Unknown extension", detail)
        });
        Ok(unknown.collect())
    }

    /// Makes sure that the factory can build the image and its installer.
    pub async fn register(&self, dc: &Datacenter, op: &Operation) -> Result<(), Error> {
        if let Some(extensions) = self.extensions.as_ref().filter(|_| self.needs_factory(dc)) {
            op.step("registering the image's schematic");
            dc.inventory.register(&Schematic::new(extensions.clone(), self.kernel_args.clone())).await?;
        }
        Ok(())
    }

    /// Makes sure that the host has the image and the factory knows the installer. The image stays for as long as
    /// any node is as it was made from it.
    pub async fn provide(&self, dc: &Datacenter, op: &Operation, host: &HostName) -> Result<VolumeId, Error> {
        let file = self.file();
        self.register(dc, op).await?;
        let url = match &self.source {
            ImageSource::Factory => dc.factory.image_url(&self.build, self.install),
            ImageSource::Url(url) => url.clone(),
            ImageSource::File(_) => {
                dc.keep_image(host, &file).await?;
                return dc.require_file(host, &file, Subject::Setting("image")).await.map(|()| file);
            }
        };
        op.step(format!("fetching {file} on {host}"));
        let fetch = async || match self.source {
            ImageSource::Factory => dc.fetch_image(host, &file, &url).await,
            _ => Ok(dc.proxmox.download(host, &file, &url).await.map(drop)?),
        };
        dc.presence(host, &file).await?.get_or_try_init(fetch).await?;
        Ok(file)
    }
}

impl Datacenter {
    /// Set once a file is known to be there. Proxmox has no lock on downloads, so all that share a storage take turns
    /// at setting it.
    pub async fn presence(&self, host: &HostName, file: &VolumeId) -> Result<Arc<OnceCell<()>>, Error> {
        Ok(self.files.get(self.place_of(host, file).await?))
    }

    /// What tells a file from all others: on a shared storage, its host does not count.
    pub(super) async fn place_of(
        &self,
        host: &HostName,
        file: &VolumeId,
    ) -> Result<(Option<HostName>, VolumeId), Error> {
        let is_shared = self.host(host).await?.storage(&file.storage).is_some_and(|storage| storage.shared);
        Ok((Some(host.clone()).filter(|_| !is_shared), file.clone()))
    }

    /// Fails unless a host has a file.
    pub async fn require_file(&self, host: &HostName, file: &VolumeId, subject: Subject) -> Result<(), Error> {
        if self.proxmox.has_file(host, file).await? {
            return Ok(());
        }
        let detail = format!(
            "{host} has no file {file}. Put it there, or name another; unless a storage is shared, each \
             host needs a copy."
        );
        Err(Finding::error(subject, "File not found", detail).into())
    }
}

/// A disk image that is kept as `iso` content can be imported only by its path on the host.
pub fn needs_root(dc: &Datacenter, image: &VolumeId) -> Option<Finding> {
    let detail = format!(
        "{image} is kept as `iso` content, from which Proxmox lets only root@pam import, and no token counts as root. \
         Log in with `proxmox.username = \"root@pam\"` and `proxmox.password`. Or keep the image as `import` content: \
         give its `talos_proxmox_image` a `file_name` that ends in `.qcow2` or `.raw`, whichever format it has."
    );
    (image.content() == Some(Content::Iso) && !dc.proxmox.is_root())
        .then(|| Finding::error(Subject::Setting("image"), "Only root@pam may do this", detail))
}

/// What `import-from` has to say for a disk image, if not its volume id.
pub async fn import_path(dc: &Datacenter, file: &VolumeId) -> Result<Option<String>, Error> {
    if file.content() != Some(Content::Iso) {
        return Ok(None);
    }
    let detail = format!("The storage of {file} has no path on the host. Keep the image as `import` content.");
    let path = dc.proxmox.path_of(file).await?.filter(|path| crate::proxmox::Properties::can_hold(path));
    Ok(Some(path.ok_or(Finding::error(Subject::Setting("image"), "The image cannot be imported", detail))?))
}
