//! The Kubernetes images in a config, and where each contract keeps them.

use super::document::LEGACY;
use super::generate::KUBERNETES_DOCUMENTS;
use super::{Config, Role};
use crate::talos::version::{Contract, KubernetesVersion};
use crate::talos::yaml::Node;

/// A part of Kubernetes whose image, and so whose version, a machine config names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Component {
    /// kube-apiserver.
    ApiServer,
    /// kube-controller-manager.
    ControllerManager,
    /// kube-scheduler.
    Scheduler,
    /// kube-proxy.
    Proxy,
    /// The kubelet.
    Kubelet,
}

impl Component {
    /// The components that a node of this role has images for, in the order in which they are upgraded.
    pub fn of(role: Role) -> &'static [Self] {
        match role {
            Role::ControlPlane => {
                &[Self::ApiServer, Self::ControllerManager, Self::Scheduler, Self::Proxy, Self::Kubelet]
            }
            Role::Worker => &[Self::Kubelet],
        }
    }

    pub(super) fn repository(self) -> &'static str {
        match self {
            Self::ApiServer => "registry.k8s.io/kube-apiserver",
            Self::ControllerManager => "registry.k8s.io/kube-controller-manager",
            Self::Scheduler => "registry.k8s.io/kube-scheduler",
            Self::Proxy => "registry.k8s.io/kube-proxy",
            Self::Kubelet => "ghcr.io/siderolabs/kubelet",
        }
    }

    /// The component's kind of document, and the path of its image in the legacy one.
    pub(super) fn homes(self) -> (&'static str, &'static str) {
        match self {
            Self::ApiServer => ("KubeAPIServerConfig", "cluster.apiServer.image"),
            Self::ControllerManager => ("KubeControllerManagerConfig", "cluster.controllerManager.image"),
            Self::Scheduler => ("KubeSchedulerConfig", "cluster.scheduler.image"),
            Self::Proxy => ("KubeProxyConfig", "cluster.proxy.image"),
            Self::Kubelet => ("KubeletConfig", "machine.kubelet.image"),
        }
    }
}

/// The name of its program.
impl std::fmt::Display for Component {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.repository().rsplit('/').next().unwrap_or_default())
    }
}

/// An image reference in its parts.
pub(super) struct Image<'a> {
    pub repository: &'a str,
    pub tag: Option<&'a str>,
    pub has_digest: bool,
}

impl<'a> Image<'a> {
    pub fn parse(reference: &'a str) -> Self {
        let (name, digest) = reference.split_once('@').map_or((reference, false), |(name, _)| (name, true));
        match name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((repository, tag)) => Self { repository, tag: Some(tag), has_digest: digest },
            None => Self { repository: name, tag: None, has_digest: digest },
        }
    }

    /// The suffix by which Sidero tells apart its builds of one kubelet version; empty for the usual one.
    pub fn flavour(&self) -> &'static str {
        ["-fat", "-slim"].into_iter().find(|suffix| self.tag.is_some_and(|tag| tag.ends_with(suffix))).unwrap_or("")
    }

    pub fn version(&self) -> Option<KubernetesVersion> {
        self.tag?.strip_suffix(self.flavour())?.parse().ok()
    }
}

impl Config {
    /// The kind and path of a component's image. Patches may have moved it from where the contract generates it.
    pub(super) fn image_home(&self, component: Component, contract: Contract) -> (&'static str, &'static str) {
        let (kind, legacy_path) = component.homes();
        let section = legacy_path.trim_end_matches(".image");
        if self.prefers_document(kind, section, contract) { (kind, "image") } else { (LEGACY, legacy_path) }
    }

    /// Whether a setting belongs in its 1.14 document rather than in its section of the legacy one.
    pub(super) fn prefers_document(&self, kind: &str, legacy_section: &str, contract: Contract) -> bool {
        self.root(kind).is_some() || (contract >= KUBERNETES_DOCUMENTS && self.find(LEGACY, legacy_section).is_none())
    }

    pub(super) fn image(&self, component: Component) -> Option<&Node> {
        let (kind, legacy_path) = component.homes();
        self.find(kind, "image").or_else(|| self.find(LEGACY, legacy_path))
    }

    /// A component's image.
    pub fn kubernetes_image(&self, component: Component) -> Option<&str> {
        self.image(component)?.as_str()
    }

    /// The version in the tag of a component's image.
    pub fn kubernetes_version(&self, component: Component) -> Option<KubernetesVersion> {
        Image::parse(self.image(component)?.as_str()?).version()
    }

    /// Moves a component to another version in the same repository. Does nothing if the config has no such image.
    pub fn set_kubernetes_version(&mut self, component: Component, version: &KubernetesVersion) {
        let Some(image) = self.image(component).and_then(Node::as_str).map(Image::parse) else { return };
        if image.version().as_ref() != Some(version) {
            let reference = format!("{}:{}{}", image.repository, version.tag(), image.flavour());
            let (kind, legacy_path) = component.homes();
            let (kind, path) = if self.find(kind, "image").is_some() { (kind, "image") } else { (LEGACY, legacy_path) };
            self.set(kind, path, reference.as_str());
        }
    }
}
