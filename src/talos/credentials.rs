//! Admin certificates for the Talos and Kubernetes APIs, signed locally, and the files that carry them.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use rcgen::{CertificateParams, DnType, ExtendedKeyUsagePurpose, KeyUsagePurpose};
use secrecy::{ExposeSecret, SecretString};
use serde_json::json;

use super::secrets::pki::{self, Authority, NewKey};
use super::secrets::{Ca, CertificateAndKey, Secrets, SecretsError};
use super::yaml::{self, Node, Style};
use crate::talos::wrapped;

/// Why credentials could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum CredentialsError {
    /// The CA could not sign.
    #[error(transparent)]
    Secrets(#[from] SecretsError),
    /// One of the three parts is not what it should be.
    #[error("the {0} is not valid PEM of its kind")]
    Unreadable(&'static str),
    /// rustls refused the parts, for instance a key that is not the certificate's.
    #[error("setting up TLS with the client certificate")]
    Tls(#[source] rustls::Error),
}

/// What a client needs for mutual TLS.
#[derive(Clone, Debug)]
pub struct ClientCredentials {
    /// The CAs, one of which the server's certificate must chain to.
    pub ca_pem: String,
    /// The client's certificate.
    pub certificate_pem: String,
    /// The client's private key.
    pub key_pem: SecretString,
}

impl ClientCredentials {
    /// A certificate with the role `os:admin`, which expires `ttl` from now.
    pub fn talos_admin(secrets: &Secrets, ttl: Duration) -> Result<Self, CredentialsError> {
        let mut params = pki::certificate_params(Some("os:admin"), ttl)?;
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        Self::issue(Authority::load("os", &secrets.parts().os)?, params, NewKey::ed25519()?)
            .map(|it| it.trusting(secrets.earlier(Ca::Talos)))
    }

    /// A certificate for `admin` in the group `system:masters`, which expires `ttl` from now.
    pub fn kubernetes_admin(secrets: &Secrets, ttl: Duration) -> Result<Self, CredentialsError> {
        let mut params = pki::certificate_params(Some("system:masters"), ttl)?;
        params.distinguished_name.push(DnType::CommonName, "admin");
        params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
        Self::issue(Authority::load("k8s", &secrets.parts().k8s)?, params, NewKey::p256()?)
            .map(|it| it.trusting(secrets.earlier(Ca::Kubernetes)))
    }

    fn issue(authority: Authority, mut params: CertificateParams, key: NewKey) -> Result<Self, CredentialsError> {
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.use_authority_key_identifier_extension = true;
        let certificate = (params.signed_by(&key.pair, &authority.issuer))
            .map_err(|_| SecretsError::Crypto("signing a client certificate"))?;
        let certificate_pem = pki::to_pem(pki::CERTIFICATE, certificate.der());
        Ok(Self { ca_pem: authority.pem, certificate_pem, key_pem: key.pem.into() })
    }

    fn trusting(mut self, others: &[CertificateAndKey]) -> Self {
        for other in others {
            self.ca_pem = format!("{}\n{}", self.ca_pem.trim_end(), other.pem());
        }
        self
    }

    /// Reads the CA, certificate and key from base64 of PEM, the form of `client_configuration`.
    pub fn from_base64(ca: &str, certificate: &str, key: &str) -> Result<Self, CredentialsError> {
        let decode = |part, text| wrapped::text(text).ok_or(CredentialsError::Unreadable(part));
        Ok(Self {
            ca_pem: decode("CA certificate", ca)?,
            certificate_pem: decode("client certificate", certificate)?,
            key_pem: decode("client key", key)?.into(),
        })
    }

    /// The CA, certificate and key as base64 of PEM.
    pub fn to_base64(&self) -> [String; 3] {
        [&self.ca_pem, &self.certificate_pem, self.key_pem.expose_secret()].map(|pem| BASE64_STANDARD.encode(pem))
    }

    /// A `talosconfig` with one context, as `talosctl` writes it.
    pub fn talosconfig(&self, name: &str, endpoints: &[String], nodes: &[String]) -> String {
        let [ca, crt, key] = self.to_base64();
        let mut context =
            Node::from(json!({ "endpoints": endpoints, "nodes": nodes, "ca": ca, "crt": crt, "key": key }));
        if nodes.is_empty() {
            context.remove("nodes");
        }
        let mut contexts = Node::empty_map();
        contexts.insert(name, context);
        let mut root = Node::from(json!({ "context": name }));
        root.insert("contexts", contexts);
        yaml::write(&root, Style::CLASSIC)
    }

    /// A kubeconfig with the names that Talos gives: cluster `NAME`, and user and context `admin@NAME`.
    pub fn kubeconfig(&self, name: &str, server: &str) -> String {
        let [ca, certificate, key] = self.to_base64();
        let admin = format!("admin@{name}");
        let root = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{ "name": name, "cluster": { "server": server, "certificate-authority-data": ca } }],
            "users": [{ "name": admin, "user": { "client-certificate-data": certificate, "client-key-data": key } }],
            "contexts": [{ "name": admin, "context": { "cluster": name, "namespace": "default", "user": admin } }],
            "current-context": admin,
        });
        yaml::write(&root.into(), Style::CLASSIC)
    }

    /// The same kubeconfig as `kubectl` writes it: keys sorted, and lists not indented.
    pub fn kubectl_kubeconfig(&self, name: &str, server: &str) -> String {
        let [ca, certificate, key] = self.to_base64();
        let scalar = |text: &str| match yaml::write(&json!(text).into(), Style::CLASSIC).trim_end() {
            block if block.contains('\n') => json!(text).to_string(),
            line => line.to_owned(),
        };
        let [admin, name, server] = [&format!("admin@{name}"), name, server].map(scalar);
        format!(
            "\
apiVersion: v1
clusters:
- cluster:
    certificate-authority-data: {ca}
    server: {server}
  name: {name}
contexts:
- context:
    cluster: {name}
    namespace: default
    user: {admin}
  name: {admin}
current-context: {admin}
kind: Config
users:
- name: {admin}
  user:
    client-certificate-data: {certificate}
    client-key-data: {key}
"
        )
    }

    /// TLS settings that trust only our CA and present our certificate. The caller sets ALPN.
    pub fn tls_client_config(&self) -> Result<rustls::ClientConfig, CredentialsError> {
        use CredentialsError::{Tls, Unreadable};
        pki::certificate_der(&self.ca_pem).ok_or(Unreadable("CA certificate"))?;
        let authorities = pem::parse_many(&self.ca_pem).map_err(|_| Unreadable("CA certificate"))?;
        let certificate = pki::certificate_der(&self.certificate_pem).ok_or(Unreadable("client certificate"))?;
        let key = pki::key_der(self.key_pem.expose_secret()).ok_or(Unreadable("client key"))?;
        let mut roots = rustls::RootCertStore::empty();
        authorities.into_iter().try_for_each(|ca| roots.add(ca.into_contents().into())).map_err(Tls)?;
        rustls::ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()
            .map_err(Tls)?
            .with_root_certificates(roots)
            .with_client_auth_cert(vec![certificate], key)
            .map_err(Tls)
    }
}

/// When a certificate stops being valid.
pub fn expires_at(certificate_pem: &str) -> Result<SystemTime, CredentialsError> {
    let unreadable = || CredentialsError::Unreadable("certificate");
    let der = pki::certificate_der(certificate_pem).ok_or_else(unreadable)?;
    let (_, certificate) = x509_parser::parse_x509_certificate(&der).map_err(|_| unreadable())?;
    Ok(certificate.validity().not_after.to_datetime().into())
}

/// The client certificate of a talosconfig's current context, as PEM.
pub fn talosconfig_certificate(talosconfig: &str) -> Option<String> {
    let documents = yaml::read(talosconfig, None).ok()?;
    let root = documents.first()?;
    let context = root.get("contexts")?.get(root.get("context")?.as_str()?)?;
    wrapped::text(context.get("crt")?.as_str()?)
}
