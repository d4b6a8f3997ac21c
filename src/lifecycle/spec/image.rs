//! The system that a node runs, and the image that it first boots.

use aws_lc_rs::digest::{SHA256, digest};
use url::Url;

use crate::proxmox::{Content, StorageName, VolumeId};
use crate::talos::factory::{Build, Install};
use crate::talos::version::TalosVersion;

/// Where a boot image comes from.
#[derive(Clone, Debug, PartialEq)]
pub enum ImageSource {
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
    pub build: Build,
    /// The extensions in it; `None` when the schematic is known only by its id.
    pub extensions: Option<Vec<String>>,
    pub kernel_args: Vec<String>,
    /// The container image that installs and upgrades it.
    pub installer: String,
    /// Whether that is the factory's, which has one like it for every other release.
    pub is_factory_installer: bool,
    pub install: Install,
    pub source: ImageSource,
    pub storage: StorageName,
}

impl ImageSpec {
    /// The content type that a storage needs in order to keep an image.
    pub fn content(install: Install) -> Content {
        if install == Install::Iso { Content::Iso } else { Content::Import }
    }

    /// The same system in another release, as a step on the way to this one.
    #[must_use]
    pub fn at(&self, version: &TalosVersion) -> Self {
        let repository = self.installer.strip_suffix(&self.build.version.tag());
        let installer =
            repository.map_or(self.installer.clone(), |repository| format!("{repository}{}", version.tag()));
        Self { build: Build { version: version.clone(), ..self.build.clone() }, installer, ..self.clone() }
    }

    /// The file that the VM boots or copies. Nodes of one build share it.
    pub fn file(&self) -> VolumeId {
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
}
