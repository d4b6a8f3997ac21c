//! The two CAs that can be rotated, and those that a cluster has had in their place.

use std::sync::Arc;

use aws_lc_rs::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use serde::{Deserialize, Serialize};

use super::{CertificateAndKey, Secrets, SecretsError, SecretsParts, generate, pki};
use crate::talos::wrapped;

/// A CA that can be rotated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, thiserror::Error)]
pub enum Ca {
    /// That of the Talos API.
    #[error("Talos CA")]
    Talos,
    /// That of the Kubernetes API.
    #[error("Kubernetes CA")]
    Kubernetes,
}

impl Ca {
    /// Both of them.
    pub const BOTH: [Self; 2] = [Self::Talos, Self::Kubernetes];

    fn of(self, parts: &mut SecretsParts) -> &mut CertificateAndKey {
        match self {
            Self::Talos => &mut parts.os,
            Self::Kubernetes => &mut parts.k8s,
        }
    }
}

/// The CAs that a cluster has had, newest first. States hold its JSON, so the names of its fields are fixed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Earlier {
    talos: Vec<CertificateAndKey>,
    kubernetes: Vec<CertificateAndKey>,
}

impl Earlier {
    fn of(&mut self, ca: Ca) -> &mut Vec<CertificateAndKey> {
        match ca {
            Ca::Talos => &mut self.talos,
            Ca::Kubernetes => &mut self.kubernetes,
        }
    }
}

impl CertificateAndKey {
    /// The certificate as PEM; empty if it is no base64 of text.
    pub fn pem(&self) -> String {
        wrapped::text(&self.cert).unwrap_or_default()
    }

    pub(crate) fn der(&self) -> Option<CertificateDer<'static>> {
        pki::certificate_der(&self.pem())
    }

    /// Tells it from every other CA, however its certificate is spelled. It is no secret.
    pub fn fingerprint(&self) -> String {
        hex::encode(&digest(&SHA256, self.der().as_deref().unwrap_or_default()).as_ref()[..8])
    }

    /// Whether it has signed this certificate.
    pub fn has_signed(&self, certificate_pem: &str) -> bool {
        let verify = || {
            let (own, its) = (self.der()?, pki::certificate_der(certificate_pem)?);
            let [own, its] = [&own, &its].map(|der| Some(x509_parser::parse_x509_certificate(der).ok()?.1));
            its?.verify_signature(Some(own?.public_key())).ok()
        };
        verify().is_some()
    }
}

impl Secrets {
    /// The CA that the cluster is to have.
    pub fn authority(&self, ca: Ca) -> &CertificateAndKey {
        match ca {
            Ca::Talos => &self.parts.os,
            Ca::Kubernetes => &self.parts.k8s,
        }
    }

    /// Those that it has had, newest first. Its nodes may still have one.
    pub fn earlier(&self, ca: Ca) -> &[CertificateAndKey] {
        match ca {
            Ca::Talos => &self.earlier.talos,
            Ca::Kubernetes => &self.earlier.kubernetes,
        }
    }

    /// The one and then the others.
    pub fn authorities(&self, ca: Ca) -> impl Iterator<Item = &CertificateAndKey> {
        std::iter::once(self.authority(ca)).chain(self.earlier(ca))
    }

    /// Whether there are earlier CAs of either kind.
    pub fn is_rotated(&self) -> bool {
        Ca::BOTH.into_iter().any(|ca| !self.earlier(ca).is_empty())
    }

    /// The same secrets with a CA that is made now, and no memory of any other.
    pub fn with_new(&self, ca: Ca) -> Result<Self, SecretsError> {
        let mut parts = (*self.parts).clone();
        *ca.of(&mut parts) = generate::rotatable(ca)?;
        Ok(Self::new(parts))
    }

    /// The same secrets, as they follow the `outgoing` ones.
    #[must_use]
    pub fn after(&self, outgoing: &Self) -> Self {
        let mut earlier = Earlier::default();
        for ca in Ca::BOTH {
            let others = outgoing.authorities(ca).filter(|other| other.der() != self.authority(ca).der());
            earlier.of(ca).extend(others.cloned());
        }
        Self { earlier: Arc::new(earlier), ..self.latest() }
    }

    /// The same secrets with no memory of earlier CAs.
    #[must_use]
    pub fn latest(&self) -> Self {
        Self { parts: self.parts.clone(), earlier: Arc::default(), dialer: Arc::default() }
    }

    /// One variant for each CA of a kind, newest first, which signs with that and trusts them all.
    pub fn signers(&self, ca: Ca) -> impl Iterator<Item = Self> {
        self.authorities(ca).map(move |signer| {
            let mut parts = (*self.parts).clone();
            *ca.of(&mut parts) = signer.clone();
            Self::new(parts).after(self)
        })
    }

    /// The earlier CAs with their keys, to be stored; `None` if there are none.
    pub fn earlier_as_text(&self) -> Option<String> {
        serde_json::to_string(&*self.earlier).ok().filter(|_| self.is_rotated())
    }

    /// The same secrets with the earlier CAs of such a text.
    pub fn with_earlier(&self, text: &str) -> Result<Self, SecretsError> {
        let unreadable = |_| SecretsError::Field { field: "earlier_cas".to_owned(), problem: "is damaged" };
        Ok(Self { earlier: Arc::new(serde_json::from_str(text).map_err(unreadable)?), ..self.latest() })
    }
}
