//! Which CAs a config issues from and accepts, on either side of contract 1.14.

use serde_json::json;

use super::document::LEGACY;
use super::{Config, Role};
use crate::talos::secrets::{Ca, CertificateAndKey, Secrets, pki};
use crate::talos::wrapped;
use crate::talos::yaml::{Node, Value};

const DOCUMENT: &str = "KubeAPIServerCAConfig";

/// What a node makes of a cluster's CAs of one kind.
#[derive(Clone, PartialEq)]
pub struct Trust<'a> {
    /// The one that certificates come from. A worker has it without its key.
    pub issuing: &'a CertificateAndKey,
    /// Those that it accepts besides.
    pub accepted: Vec<&'a CertificateAndKey>,
}

impl Trust<'_> {
    /// Whether it takes certificates from this CA.
    pub fn accepts(&self, authority: &CertificateAndKey) -> bool {
        self.issuing == authority || self.accepted.contains(&authority)
    }
}

/// The one of a cluster's CAs that this is the certificate of. The legacy document holds PEM in base64.
fn find<'a>(certificate: &Node, ca: Ca, secrets: &'a Secrets) -> Option<&'a CertificateAndKey> {
    let text = certificate.get("crt").or(certificate.get("cert")).unwrap_or(certificate).as_str()?;
    let der = pki::certificate_der(&wrapped::text(text).unwrap_or_else(|| text.to_owned()));
    secrets.authorities(ca).find(|authority| der.is_some() && authority.der() == der)
}

impl Config {
    /// The kind of the document that has this CA, and the paths of the one that issues and of the others.
    fn home_of(&self, ca: Ca) -> (&'static str, &'static str, &'static str) {
        match ca {
            Ca::Talos => (LEGACY, "machine.ca", "machine.acceptedCAs"),
            Ca::Kubernetes if self.root(DOCUMENT).is_some() => (DOCUMENT, "issuingCA", "acceptedCAs"),
            Ca::Kubernetes => (LEGACY, "cluster.ca", "cluster.acceptedCAs"),
        }
    }

    /// `None` unless it issues from one of the CAs of these secrets. Accepted ones of others do not count.
    pub fn trust<'a>(&self, ca: Ca, secrets: &'a Secrets) -> Option<Trust<'a>> {
        let (kind, issuing, accepted) = self.home_of(ca);
        let accepted = self.find(kind, accepted).into_iter().flat_map(Node::items);
        let mut ours = accepted.filter_map(|certificate| find(certificate, ca, secrets));
        let issuing = self.find(kind, issuing).map_or_else(|| ours.next(), |own| find(own, ca, secrets))?;
        Some(Trust { issuing, accepted: ours.filter(|other| *other != issuing).collect() })
    }

    /// Gives it these of the cluster's CAs, and leaves it those of others.
    pub fn set_trust(&mut self, ca: Ca, secrets: &Secrets, Trust { issuing, accepted }: &Trust<'_>) {
        let ((kind, own, list), signs) = (self.home_of(ca), self.role() == Some(Role::ControlPlane));
        let listed = |pair: &CertificateAndKey| {
            Node::from(if kind == LEGACY { json!({ "crt": pair.cert }) } else { json!(pair.pem()) })
        };
        let mut all = Vec::new();
        match (kind, signs) {
            (LEGACY, true) => self.set(kind, own, json!({ "crt": issuing.cert, "key": issuing.key })),
            (LEGACY, false) => self.set(kind, &format!("{own}.crt"), issuing.cert.as_str()),
            (_, true) => self.set(kind, own, json!({ "cert": issuing.pem(), "key": wrapped::text(&issuing.key) })),
            (_, false) => all.push(listed(issuing)),
        }
        let before = self.find(kind, list).into_iter().flat_map(Node::items);
        all.extend(before.filter(|certificate| find(certificate, ca, secrets).is_none()).cloned());
        all.extend(accepted.iter().copied().map(listed));
        if all.is_empty() { self.unset(kind, list) } else { self.set(kind, list, Value::List(all)) }
    }
}
