//! Where a config says that the Kubernetes API is, and by which names and addresses it serves that.

use std::net::IpAddr;

use serde_json::json;
use url::Url;

use super::Config;
use super::addressing::FORMER_ALIAS;
use super::document::LEGACY;
use crate::talos::yaml::Node;

const VIP: &str = "Layer2VIPConfig";

/// A URL as configs and kubeconfigs spell an endpoint.
pub fn spelled(endpoint: &Url) -> &str {
    if endpoint.path() == "/" { endpoint.as_str().trim_end_matches('/') } else { endpoint.as_str() }
}

impl Config {
    /// The kind and the path of a setting that contract 1.14 has moved.
    fn either(&self, kind: &'static str, path: &'static str, legacy: &'static str) -> (&'static str, &'static str) {
        if self.root(kind).is_some() { (kind, path) } else { (LEGACY, legacy) }
    }

    fn endpoint_home(&self) -> (&'static str, &'static str) {
        self.either("KubeClusterConfig", "endpoint", "cluster.controlPlane.endpoint")
    }

    fn names_home(&self) -> (&'static str, &'static str) {
        self.either("KubeAPIServerConfig", "certExtraSANs", "cluster.apiServer.certSANs")
    }

    fn text_at(&self, (kind, path): (&str, &str)) -> Option<&str> {
        self.find(kind, path).map(|value| value.items().first().unwrap_or(value))?.as_str()
    }

    /// The cluster's endpoint.
    pub fn endpoint(&self) -> Option<Url> {
        self.text_at(self.endpoint_home())?.parse().ok()
    }

    /// Gives it another.
    pub fn set_endpoint(&mut self, endpoint: &Url) {
        let (kind, path) = self.endpoint_home();
        self.set(kind, path, spelled(endpoint));
    }

    /// The issuer of a control plane's service account tokens, if that does not follow its endpoint.
    pub fn pinned_issuer(&self) -> Option<&str> {
        let flag = self.either(
            "KubeAPIServerConfig",
            "extraArgs.service-account-issuer",
            "cluster.apiServer.extraArgs.service-account-issuer",
        );
        self.text_at(flag).or(self.text_at(("KubeServiceAccountConfig", "issuer.issuerURL")))
    }

    /// The issuer, whatever says so.
    pub fn issuer(&self) -> Option<&str> {
        self.pinned_issuer().or(self.text_at(self.endpoint_home()))
    }

    /// The further names in the certificate of a control plane's API server.
    pub fn api_names(&self) -> Vec<&str> {
        let (kind, path) = self.names_home();
        self.find(kind, path).into_iter().flat_map(Node::items).filter_map(Node::as_str).collect()
    }

    /// Gives it others.
    pub fn set_api_names(&mut self, names: &[String]) {
        let (kind, path) = self.names_home();
        if names.is_empty() { self.unset(kind, path) } else { self.set(kind, path, json!(names)) }
    }

    /// Its VIPs, in either form.
    pub fn vips(&self) -> Vec<IpAddr> {
        let links = self.find(LEGACY, "machine.network.interfaces").into_iter().flat_map(Node::items);
        let links = links.flat_map(|link| link.get("vlans").into_iter().flat_map(Node::items).chain([link]));
        let all = links.filter_map(|link| link.find("vip.ip")).chain(self.roots(VIP).filter_map(|vip| vip.get("name")));
        all.filter_map(|address| address.as_str()?.parse().ok()).collect()
    }

    /// Takes out the VIPs that it has kept beside a new one.
    pub fn remove_former_vips(&mut self, vips: &[IpAddr]) {
        self.documents.retain(|document| match document.kind.name {
            VIP => !document.name().parse().is_ok_and(|vip| vips.contains(&vip)),
            "LinkAliasConfig" => !document.name().starts_with(FORMER_ALIAS),
            _ => true,
        });
    }
}
