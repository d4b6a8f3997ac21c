//! Boot images: which one a node needs, and getting it onto a storage once.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use tokio::sync::OnceCell;
use url::Url;

use super::inventory::listed;
use super::{Datacenter, Error, Finding, Operation, Subject};
use crate::proxmox::{Content, HostName, StorageName, VolumeId};
use crate::talos::factory::{Build, FactoryError, Install};
use crate::talos::schematic::Schematic;

/// Where a boot image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageSource {
    /// The image factory.
    Factory,
    /// A URL that the host can reach.
    Url(Url),
    /// A file that is on a storage already.
    File(VolumeId),
}

impl ImageSource {
    /// How Talos is installed from it, if its name says.
    pub fn install(&self) -> Option<Install> {
        let is_iso = match self {
            Self::Factory => return None,
            Self::Url(url) => url.path().to_lowercase().ends_with(".iso"),
            Self::File(file) => file.file_name().to_lowercase().ends_with(".iso"),
        };
        Some(if is_iso { Install::Iso } else { Install::DiskImage })
    }
}

/// The system that a node runs, and how it first gets there.
#[derive(Clone, Debug, PartialEq)]
pub struct ImageSpec {
    /// The version and its additions.
    pub build: Build,
    /// The extensions in it; `None` when the schematic is known only by its id.
    pub extensions: Option<Vec<String>>,
    /// The kernel arguments in it.
    pub kernel_args: Vec<String>,
    /// The container image that installs and upgrades it.
    pub installer: String,
    /// From a disk image or an ISO.
    pub install: Install,
    /// Where that comes from.
    pub source: ImageSource,
    /// Where it is kept.
    pub storage: StorageName,
}

impl ImageSpec {
    /// The content type that a storage needs in order to keep an image.
    pub fn content(install: Install) -> Content {
        if install == Install::Iso { Content::Iso } else { Content::Import }
    }

    /// The file that the VM boots or copies. Nodes of one build share it.
    pub(super) fn file(&self) -> VolumeId {
        let name = match &self.source {
            ImageSource::File(file) => return file.clone(),
            ImageSource::Factory => self.build.file_name(self.install),
            // Different URLs often end in one name.
            ImageSource::Url(url) => {
                let name = url.path().rsplit('/').next().unwrap_or_default().to_lowercase();
                format!("talos-{}-{name}", hex::encode(&digest(&SHA256, url.as_str().as_bytes()).as_ref()[..8]))
            }
        };
        VolumeId::file(self.storage.clone(), Self::content(self.install), &name)
    }

    fn needs_factory(&self, dc: &Datacenter) -> bool {
        self.source == ImageSource::Factory || self.installer == dc.factory.installer(&self.build)
    }

    /// Asks the factory whether it can build this. A factory that does not answer may yet, or may not be needed.
    pub(super) async fn check(&self, dc: &Datacenter) -> Vec<Finding> {
        if let (ImageSource::File(file), Install::DiskImage) = (&self.source, self.install)
            && let Some(refusal) = needs_root(dc, file)
        {
            return vec![refusal];
        }
        if !self.needs_factory(dc) {
            return Vec::new();
        }
        self.ask_factory(dc).await.unwrap_or_else(|error| {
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
        let unknown = extensions.iter().filter(|name| !offered.contains(name)).map(|name| {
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
    pub(super) async fn register(&self, dc: &Datacenter, op: &Operation) -> Result<(), Error> {
        if let Some(extensions) = self.extensions.as_ref().filter(|_| self.needs_factory(dc)) {
            op.step("registering the image's schematic");
            dc.inventory.register(&Schematic::new(extensions.clone(), self.kernel_args.clone())).await?;
        }
        Ok(())
    }

    /// Makes sure that the host has the image and the factory knows the installer. The image stays for later nodes.
    pub(super) async fn provide(&self, dc: &Datacenter, op: &Operation, host: &HostName) -> Result<VolumeId, Error> {
        let file = self.file();
        self.register(dc, op).await?;
        let url = match &self.source {
            ImageSource::Factory => dc.factory.image_url(&self.build, self.install),
            ImageSource::Url(url) => url.clone(),
            ImageSource::File(_) => {
                return dc.require_file(host, &file, Subject::Setting("image")).await.map(|()| file);
            }
        };
        op.step(format!("fetching {file} on {host}"));
        dc.presence(host, &file).await?.get_or_try_init(|| dc.proxmox.download(host, &file, &url)).await?;
        Ok(file)
    }
}

impl Datacenter {
    /// Set once a file is known to be there. Proxmox has no lock on downloads, so all that share a storage take turns
    /// at setting it.
    pub(super) async fn presence(&self, host: &HostName, file: &VolumeId) -> Result<Arc<OnceCell<()>>, Error> {
        let is_shared = self.host(host).await?.storage(&file.storage).is_some_and(|storage| storage.shared);
        Ok(self.files.get((Some(host.clone()).filter(|_| !is_shared), file.clone())))
    }

    /// Fails unless a host has a file.
    pub(super) async fn require_file(&self, host: &HostName, file: &VolumeId, subject: Subject) -> Result<(), Error> {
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
pub(super) fn needs_root(dc: &Datacenter, image: &VolumeId) -> Option<Finding> {
    let detail = format!(
        "{image} is kept as `iso` content, from which Proxmox lets only root@pam import, and no token counts as root. \
         Log in with `proxmox.username = \"root@pam\"` and `proxmox.password`. Or keep the image as `import` content: \
         give its `talos_proxmox_image` a `file_name` that ends in `.qcow2` or `.raw`, whichever format it has."
    );
    (image.content() == Some(Content::Iso) && !dc.proxmox.is_root())
        .then(|| Finding::error(Subject::Setting("image"), "Only root@pam may do this", detail))
}

/// What `import-from` has to say for a disk image, if not its volume id.
pub(super) async fn import_path(dc: &Datacenter, file: &VolumeId) -> Result<Option<String>, Error> {
    if file.content() != Some(Content::Iso) {
        return Ok(None);
    }
    let detail = format!("The storage of {file} has no path on the host. Keep the image as `import` content.");
    let path = dc.proxmox.path_of(file).await?.filter(|path| crate::proxmox::Properties::can_hold(path));
    Ok(Some(path.ok_or(Finding::error(Subject::Setting("image"), "The image cannot be imported", detail))?))
}
