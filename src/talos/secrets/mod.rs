//! The secrets that make a cluster: its identity, tokens and certificate authorities.

mod file;
mod generate;
pub(super) mod pki;
mod rotation;
mod rsa;

use std::fmt;
use std::sync::{Arc, OnceLock};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::{Deserialize, Serialize};

pub use self::rotation::Ca;

/// Why secrets could not be made, read or used. It names fields and never quotes them.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SecretsError {
    /// The text is not a `secrets.yaml` at all.
    #[error("{0}; expected the secrets.yaml that `talosctl gen secrets` writes")]
    NotABundle(String),
    /// One field is missing or damaged.
    #[error("`{field}` {problem}; restore it from the cluster's secrets.yaml")]
    Field {
        /// The field's path in `secrets.yaml`.
        field: String,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The crypto library failed.
    #[error("{0} failed")]
    Crypto(&'static str),
}

/// A certificate and its private key, each as base64 of PEM.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CertificateAndKey {
    /// The certificate.
    pub cert: String,
    /// The private key.
    pub key: String,
}

/// The fields of the `machine_secrets` object, unchecked. Certificates and keys are base64 of PEM.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretsParts {
    /// `cluster.id`: the cluster's public identity, an opaque string.
    pub cluster_id: String,
    /// `cluster.secret`: encrypts what nodes tell the discovery service.
    pub cluster_secret: String,
    /// `secrets.bootstrap_token`: lets a kubelet join.
    pub bootstrap_token: String,
    /// `secrets.secretbox_encryption_secret`: encrypts Kubernetes Secrets in etcd.
    pub secretbox_encryption_secret: Option<String>,
    /// `secrets.aescbc_encryption_secret`: the same, in clusters made before Talos 1.3.
    pub aescbc_encryption_secret: Option<String>,
    /// `trustdinfo.token`: lets a worker ask for its Talos API certificate.
    pub trustd_token: String,
    /// `certs.etcd`.
    pub etcd: CertificateAndKey,
    /// `certs.k8s`.
    pub k8s: CertificateAndKey,
    /// `certs.k8s_aggregator`.
    pub k8s_aggregator: CertificateAndKey,
    /// `certs.k8s_serviceaccount.key`.
    pub k8s_serviceaccount_key: String,
    /// `certs.os`: the CA of the Talos API.
    pub os: CertificateAndKey,
}

/// A complete bundle in which every key parses and belongs to its certificate. Cheap to clone.
#[derive(Clone)]
pub struct Secrets {
    parts: Arc<SecretsParts>,
    earlier: Arc<rotation::Earlier>,
    /// Shared by every clone, so that a run mints one certificate however often it dials.
    pub(super) dialer: Arc<OnceLock<super::api::Dialer>>,
}

impl Secrets {
    fn new(parts: SecretsParts) -> Self {
        Self { parts: Arc::new(parts), earlier: Arc::default(), dialer: Arc::default() }
    }

    /// Makes the secrets of a new cluster. Finding its 4096-bit RSA key takes most of a second of CPU, so keep this off
    /// async workers.
    pub fn generate() -> Result<Self, SecretsError> {
        generate::parts().map(Self::new)
    }

    /// Reads a `secrets.yaml`.
    pub fn from_yaml(text: &str) -> Result<Self, SecretsError> {
        file::read(text).and_then(Self::from_parts)
    }

    /// The bundle as `talosctl gen secrets` writes it.
    pub fn to_yaml(&self) -> String {
        file::write(&self.parts)
    }

    /// Checks the fields of a `machine_secrets` object. An empty encryption secret counts as absent.
    pub fn from_parts(mut parts: SecretsParts) -> Result<Self, SecretsError> {
        let fault = |field: &str, problem| SecretsError::Field { field: field.to_owned(), problem };
        parts.secretbox_encryption_secret.take_if(|secret| secret.is_empty());
        parts.aescbc_encryption_secret.take_if(|secret| secret.is_empty());
        let encryption = parts.secretbox_encryption_secret.as_ref().or(parts.aescbc_encryption_secret.as_ref());
        for (field, value) in [
            ("cluster.id", parts.cluster_id.as_str()),
            ("cluster.secret", &parts.cluster_secret),
            ("secrets.bootstraptoken", &parts.bootstrap_token),
            ("secrets.secretboxencryptionsecret", encryption.map_or("", String::as_str)),
            ("trustdinfo.token", &parts.trustd_token),
        ] {
            if value.is_empty() {
                return Err(fault(field, "is missing"));
            }
        }
        for (name, pair) in
            [("etcd", &parts.etcd), ("k8s", &parts.k8s), ("k8saggregator", &parts.k8s_aggregator), ("os", &parts.os)]
        {
            pki::Authority::load(name, pair)?;
        }
        pki::load_key("certs.k8sserviceaccount.key", &parts.k8s_serviceaccount_key)?;
        Ok(Self::new(parts))
    }

    /// The fields, for the `machine_secrets` object.
    pub fn parts(&self) -> &SecretsParts {
        &self.parts
    }

    /// The cluster's identity. It is not secret.
    pub fn cluster_id(&self) -> &str {
        &self.parts.cluster_id
    }

    /// A stand-in for checking patches at plan, while the real secrets are unknown. It holds no key, so it cannot sign
    /// anything, and a config rendered from it must never be sent to a node.
    pub fn placeholder() -> Self {
        let pem = |label| BASE64_STANDARD.encode(pki::to_pem(label, b"placeholder"));
        let pair = CertificateAndKey { cert: pem(pki::CERTIFICATE), key: pem(pki::EC_KEY) };
        let (zeros, token) = (BASE64_STANDARD.encode([0; 32]), "aaaaaa.aaaaaaaaaaaaaaaa");
        Self::new(SecretsParts {
            cluster_id: zeros.clone(),
            cluster_secret: zeros.clone(),
            bootstrap_token: token.into(),
            secretbox_encryption_secret: Some(zeros),
            aescbc_encryption_secret: None,
            trustd_token: token.into(),
            etcd: pair.clone(),
            k8s: pair.clone(),
            k8s_aggregator: pair.clone(),
            k8s_serviceaccount_key: pair.key.clone(),
            os: pair,
        })
    }
}

impl PartialEq for Secrets {
    fn eq(&self, other: &Self) -> bool {
        self.parts == other.parts
    }
}

impl fmt::Debug for Secrets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Secrets").field("cluster_id", &self.cluster_id()).finish_non_exhaustive()
    }
}

impl fmt::Debug for SecretsParts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SecretsParts").field("cluster_id", &self.cluster_id).finish_non_exhaustive()
    }
}
