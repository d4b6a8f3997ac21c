//! The image factory, which builds Talos images and installers from a schematic.

use std::fmt;
use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use serde::{Deserialize, Serialize};
use url::Url;

use super::schematic::Schematic;
use super::version::{Contract, TalosVersion};
use crate::keyword::keywords;
use crate::{cause, http};

/// Sidero Labs' factory.
pub const PUBLIC_FACTORY: &str = "https://factory.talos.dev";

const TIMEOUT: Duration = Duration::from_secs(30);
const TRIES: u32 = 3;
/// For a check that a plan can do without.
const BRIEFLY: Duration = Duration::from_secs(8);

keywords! {
    /// How Talos gets onto a node's disk.
    pub enum Install {
        /// The disk is a copy of an installed system.
        DiskImage = "disk_image",
        /// The node boots an ISO and installs itself.
        Iso = "iso",
    }
}

keywords! {
    /// What an image of Talos is built for.
    #[derive(Default, serde::Serialize, Deserialize)]
    #[serde(rename_all = "lowercase")]
    pub enum Platform {
        /// It reads a seed, as every node that we make does.
        #[default]
        NoCloud = "nocloud",
        /// It has only its machine config.
        Metal = "metal",
    }
}

/// The hash by which a factory knows a schematic.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct SchematicId(String);

impl From<&Schematic> for SchematicId {
    fn from(schematic: &Schematic) -> Self {
        Self(schematic.id())
    }
}

impl FromStr for SchematicId {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_hash = text.len() == 64 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
        is_hash.then(|| Self(text.to_owned())).ok_or("a schematic id is 64 lower-case hex digits")
    }
}

impl fmt::Display for SchematicId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// One build of Talos. Its boot image and its installer hold the same system.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Build {
    /// The release.
    pub version: TalosVersion,
    /// What is added to it.
    pub schematic: SchematicId,
    /// Whether it is signed for Secure Boot.
    pub secure_boot: bool,
    /// Where it runs.
    pub platform: Platform,
}

impl Build {
    /// Whether Secure Boot takes its ISO: before 1.14, only that has the keys for the firmware to enrol.
    pub fn needs_iso(&self) -> bool {
        self.secure_boot && self.version.contract() < Contract::new(1, 14)
    }

    /// A file name that only this build has.
    pub fn file_name(&self, install: Install) -> String {
        format!("talos-{}-{}-{}", self.version.tag(), &self.schematic.0[..16], self.artifact(install))
    }

    /// Proxmox cannot decompress a disk image, and of the uncompressed ones qcow2 is the small one.
    fn artifact(&self, install: Install) -> String {
        format!("{}-amd64{}.{}", self.platform, self.variant(), if install == Install::Iso { "iso" } else { "qcow2" })
    }

    fn variant(&self) -> &'static str {
        if self.secure_boot { "-secureboot" } else { "" }
    }
}

/// An official extension of one release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Extension {
    /// Such as `siderolabs/zfs`.
    pub name: String,
    /// Its image, with a tag.
    #[serde(default)]
    pub r#ref: String,
    /// That image's digest.
    #[serde(default)]
    pub digest: String,
    /// Who made it.
    #[serde(default)]
    pub author: String,
    /// What it does.
    #[serde(default)]
    pub description: String,
}

/// The old names that the factory still takes for some of Sidero's extensions, each with today's.
const RENAMED: [(&str, &str); 11] = [
    ("amdgpu-firmware", "amdgpu"),
    ("gasket", "gasket-driver"),
    ("i915-ucode", "i915"),
    ("nonfree-kmod-nvidia", "nonfree-kmod-nvidia-lts"),
    ("nvidia-container-toolkit", "nvidia-container-toolkit-lts"),
    ("nvidia-fabricmanager", "nvidia-fabric-manager-lts"),
    ("nvidia-open-gpu-kernel-modules", "nvidia-open-gpu-kernel-modules-lts"),
    ("talos-vmtoolsd", "vmtoolsd-guest-agent"),
    ("usb-modem", "usb-modem-drivers"),
    ("v4l-uvc", "v4l-uvc-drivers"),
    ("xe-guest-utilities", "xen-guest-agent"),
];

impl Extension {
    /// Whether a schematic may name this extension where those are `offered`. An old name stays: it is part of the id.
    pub fn is_among(name: &str, offered: &[String]) -> bool {
        let newer = RENAMED.iter().find(|(old, _)| name.strip_prefix("siderolabs/") == Some(old));
        offered
            .iter()
            .any(|offer| offer == name || newer.is_some_and(|(_, new)| offer.strip_prefix("siderolabs/") == Some(new)))
    }
}

/// An official overlay of one release.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Overlay {
    /// The board's name.
    pub name: String,
    /// Its image's name in a schematic.
    pub image: String,
    /// That image, with a tag.
    pub r#ref: String,
    /// That image's digest.
    pub digest: String,
}

/// A failed call to the factory.
#[derive(Clone, Debug, thiserror::Error)]
pub enum FactoryError {
    /// It is down, or out of reach.
    #[error("the image factory at {0} does not answer: {1}")]
    Unreachable(String, String),
    /// It answered with an error.
    #[error("the image factory at {0} answered {1}: {2}")]
    Refused(String, StatusCode, String),
    /// It wants to know who is asking.
    #[error(
        "the image factory at {0} asks for a login, which the provider cannot give. Fetch the image and the installer \
         yourself, and name them in `image` and `installer_image`"
    )]
    Private(String),
    /// It names the schematic otherwise than we planned.
    #[error(
        "the image factory gave the schematic the id {0}, not the one that was planned. Set `schematic_id` to this id"
    )]
    OtherId(String),
}

/// A factory at some URL.
pub struct Factory {
    base: Url,
    written: String,
    /// Built at the first call, since loading the system's CAs is slow and most plans make no call.
    http: OnceLock<Result<reqwest::Client, String>>,
}

impl FromStr for Factory {
    type Err = &'static str;

    /// An empty text is the public factory, as it is for `siderolabs/talos`.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = if text.is_empty() { PUBLIC_FACTORY } else { text.trim() };
        let plain = |url: &Url| {
            matches!(url.scheme(), "https" | "http") && url.authority() == host(url) && url.query().is_none()
        };
        let base = Url::parse(text).ok().filter(plain);
        let base = base.ok_or("write an http or https URL with no query, such as https://factory.talos.dev; a factory with a login is not supported")?;
        Ok(Self { base, written: text.to_owned(), http: OnceLock::new() })
    }
}

impl Factory {
    /// Where a build's boot image is. The schematic must have been registered.
    pub fn image_url(&self, build: &Build, install: Install) -> Url {
        self.url(&["image", &build.schematic.0, &build.version.tag(), &build.artifact(install)])
    }

    /// The container image that installs a build.
    pub fn installer(&self, build: &Build) -> String {
        let Build { version, schematic, platform, .. } = build;
        format!("{}/{platform}-installer{}/{schematic}:{}", host(&self.base), build.variant(), version.tag())
    }

    /// Its URL as the user spelled it, for results that must keep the bytes of `siderolabs/talos`.
    pub fn as_written(&self) -> &str {
        &self.written
    }

    /// The tags of the releases that it can build, in its own order.
    pub async fn tags(&self) -> Result<Vec<String>, FactoryError> {
        self.list(&["versions"]).await
    }

    /// Asks something, but gives up soon.
    pub async fn briefly<T>(&self, ask: impl Future<Output = Result<T, FactoryError>>) -> Result<T, FactoryError> {
        tokio::time::timeout(BRIEFLY, ask).await.unwrap_or_else(|_| Err(self.unreachable("timed out".to_owned())))
    }

    /// The releases that it can build.
    pub async fn versions(&self) -> Result<Vec<TalosVersion>, FactoryError> {
        Ok(self.tags().await?.iter().filter_map(|tag| tag.parse().ok()).collect())
    }

    /// A release's official extensions.
    pub async fn official_extensions(&self, version: &TalosVersion) -> Result<Vec<Extension>, FactoryError> {
        self.list(&["version", &version.tag(), "extensions", "official"]).await
    }

    /// A release's official overlays.
    pub async fn official_overlays(&self, version: &TalosVersion) -> Result<Vec<Overlay>, FactoryError> {
        self.list(&["version", &version.tag(), "overlays", "official"]).await
    }

    /// The names of a release's official extensions. Registering a schematic does not check them.
    pub async fn extensions(&self, version: &TalosVersion) -> Result<Vec<String>, FactoryError> {
        Ok(self.official_extensions(version).await?.into_iter().map(|extension| extension.name).collect())
    }

    /// The text of a registered schematic; `None` for an id that it has never seen.
    pub async fn schematic(&self, id: &SchematicId) -> Result<Option<String>, FactoryError> {
        match self.send(self.http()?.get(self.url(&["schematics", &id.0]))).await {
            Err(FactoryError::Refused(_, StatusCode::NOT_FOUND, _)) => Ok(None),
            reply => Ok(Some(String::from_utf8_lossy(&reply?).into_owned())),
        }
    }

    /// Makes a schematic known, and gives the factory's name for it.
    pub async fn submit(&self, schematic: &Schematic) -> Result<SchematicId, FactoryError> {
        #[derive(Deserialize)]
        struct Registered {
            id: String,
        }
        let request = self.http()?.post(self.url(&["schematics"])).body(schematic.canonical_yaml());
        let Registered { id } = self.json(request).await?;
        id.parse().map_err(|fault| self.unreachable(format!("the reply has the wrong form: {fault}")))
    }

    /// Makes a schematic known, and checks that the factory calls it what we do.
    pub async fn register(&self, schematic: &Schematic) -> Result<(), FactoryError> {
        let SchematicId(id) = self.submit(schematic).await?;
        if id == schematic.id() { Ok(()) } else { Err(FactoryError::OtherId(id)) }
    }

    /// Go writes an empty list as null.
    async fn list<T: serde::de::DeserializeOwned>(&self, segments: &[&str]) -> Result<Vec<T>, FactoryError> {
        self.json::<Option<_>>(self.http()?.get(self.url(segments))).await.map(Option::unwrap_or_default)
    }

    fn url(&self, segments: &[&str]) -> Url {
        http::url(&self.base, segments)
    }

    fn http(&self) -> Result<&reqwest::Client, FactoryError> {
        let build = || {
            let builder = reqwest::Client::builder().timeout(TIMEOUT).connect_timeout(Duration::from_secs(5));
            let builder = if self.base.scheme() == "http" { builder.tls_certs_only([]) } else { builder };
            builder.build().map_err(|error| cause::chain(&error))
        };
        self.http.get_or_init(build).as_ref().map_err(|cause| self.unreachable(cause.clone()))
    }

    async fn json<T: serde::de::DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, FactoryError> {
        let reply = self.send(request).await?;
        serde_json::from_slice(&reply)
            .map_err(|error| self.unreachable(format!("the reply has the wrong form: {error}")))
    }

    /// Every call to a factory is safe to repeat.
    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, FactoryError> {
        for tries in 1..TRIES {
            let Some(copy) = request.try_clone() else { break };
            match self.send_once(copy).await {
                Err(FactoryError::Unreachable(..)) => tokio::time::sleep(Duration::from_millis(200) * tries).await,
                result => return result,
            }
        }
        self.send_once(request).await
    }

    async fn send_once(&self, request: RequestBuilder) -> Result<Vec<u8>, FactoryError> {
        let response = request.send().await.map_err(|error| self.unreachable(cause::root(&error)))?;
        let status = response.status();
        let body = http::body(response).await.map_err(|error| self.unreachable(error.to_string()))?;
        if status.is_success() {
            Ok(body)
        } else if status == StatusCode::UNAUTHORIZED {
            Err(FactoryError::Private(host(&self.base).to_owned()))
        } else if status.is_server_error() {
            Err(self.unreachable(format!("{status}: {}", http::excerpt(&body))))
        } else {
            Err(FactoryError::Refused(host(&self.base).to_owned(), status, http::excerpt(&body)))
        }
    }

    fn unreachable(&self, cause: String) -> FactoryError {
        FactoryError::Unreachable(host(&self.base).to_owned(), cause)
    }
}

fn host(url: &Url) -> &str {
    &url[url::Position::BeforeHost..url::Position::AfterPort]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn image_and_installer_come_from_one_build() {
        let factory: Factory = "https://factory.example:8443/".parse().unwrap();
        let schematic = SchematicId::from(&Schematic::new(vec![], vec![]));
        let build = Build {
            version: "1.12.6".parse().unwrap(),
            schematic: schematic.clone(),
            secure_boot: true,
            platform: Platform::NoCloud,
        };
        assert_eq!(
            factory.image_url(&build, Install::Iso).as_str(),
            format!("https://factory.example:8443/image/{schematic}/v1.12.6/nocloud-amd64-secureboot.iso")
        );
        assert_eq!(
            factory.installer(&build),
            format!("factory.example:8443/nocloud-installer-secureboot/{schematic}:v1.12.6")
        );
    }
}
