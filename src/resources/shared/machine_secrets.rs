//! The `machine_secrets` object, in the shape that `siderolabs/talos` gave it.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use crate::plugin::Report;
use crate::plugin::attributes::{Attributes, attributes, sensitive};
use crate::resources::support::{Input, Text, field, maybe_text, text};
use crate::talos::secrets::{CertificateAndKey, Secrets, SecretsParts};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MachineSecrets {
    cluster: Value<ClusterSecrets>,
    secrets: Value<Tokens>,
    trustdinfo: Value<Trustd>,
    certs: Value<Certificates>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct ClusterSecrets {
    id: Text,
    secret: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Tokens {
    bootstrap_token: Text,
    secretbox_encryption_secret: Text,
    aescbc_encryption_secret: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Trustd {
    token: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Certificates {
    etcd: Value<Authority>,
    k8s: Value<Authority>,
    k8s_aggregator: Value<Authority>,
    k8s_serviceaccount: Value<Key>,
    os: Value<Authority>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Authority {
    cert: Text,
    key: Text,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Key {
    key: Text,
}

/// The object's attributes, each made by `attribute`, such as `optional` or `computed`.
pub fn schema(attribute: fn(AttributeType, &str) -> Attribute) -> Attributes {
    let object =
        |fields: Vec<_>, description| attribute(AttributeType::AttributeSingle(attributes(fields)), description);
    let secret = |name, description| (name, sensitive(attribute(AttributeType::String, description)));
    let key = || secret("key", "The private key, as base64 of PEM.");
    let cert = || ("cert", attribute(AttributeType::String, "The certificate, as base64 of PEM."));
    let authority = |name, description| (name, object(vec![cert(), key()], description));
    let cluster = vec![
        ("id", attribute(AttributeType::String, "The cluster's identity.")),
        secret("secret", "The key for discovery."),
    ];
    let tokens = vec![
        secret("bootstrap_token", "The token that kubelets join with."),
        secret("secretbox_encryption_secret", "The key that encrypts Secrets in etcd."),
        secret("aescbc_encryption_secret", "The key that did so in clusters made before Talos 1.3."),
    ];
    let certs = vec![
        authority("etcd", "The CA of etcd."),
        authority("k8s", "The CA of Kubernetes."),
        authority("k8s_aggregator", "The CA of Kubernetes' aggregation layer."),
        ("k8s_serviceaccount", object(vec![key()], "What signs service account tokens.")),
        authority("os", "The CA of the Talos API."),
    ];
    attributes([
        ("cluster", object(cluster, "The cluster's id and secret.")),
        ("secrets", object(tokens, "Kubernetes' token and keys.")),
        (
            "trustdinfo",
            object(vec![secret("token", "The token that workers get certificates with.")], "For Talos's trustd."),
        ),
        ("certs", object(certs, "The CAs.")),
    ])
}

impl MachineSecrets {
    /// The cluster's identity, which can be known while the rest is not.
    pub fn cluster_id(&self) -> Text {
        field(&self.cluster, |cluster| &cluster.id)
    }

    /// The same with its CAs left to the apply.
    #[must_use]
    pub fn with_open_certs(self) -> Self {
        Self { certs: Value::Unknown, ..self }
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<Secrets> {
        let parts = self.parts(input)?;
        Secrets::from_parts(parts)
            .map_or_else(|error| input.fail("Invalid secrets", format!("is not valid: {error}")), Some)
    }

    /// What is missing is left empty here, and named by [`Secrets::from_parts`].
    fn parts(&self, input: &mut Input<'_>) -> Option<SecretsParts> {
        let given = |value: Text| (!value.is_unknown()).then(|| value.unwrap_or_default());
        let optional = |value| given(value).map(|text| Some(text).filter(|text| !text.is_empty()));
        let mut certs = input.at("certs");
        let certs = certs.known(&self.certs)?;
        let pair = |ca: &Value<Authority>| {
            Some(CertificateAndKey { cert: given(field(ca, |ca| &ca.cert))?, key: given(field(ca, |ca| &ca.key))? })
        };
        Some(SecretsParts {
            cluster_id: given(self.cluster_id())?,
            cluster_secret: given(field(&self.cluster, |cluster| &cluster.secret))?,
            bootstrap_token: given(field(&self.secrets, |tokens| &tokens.bootstrap_token))?,
            secretbox_encryption_secret: optional(field(&self.secrets, |tokens| &tokens.secretbox_encryption_secret))?,
            aescbc_encryption_secret: optional(field(&self.secrets, |tokens| &tokens.aescbc_encryption_secret))?,
            trustd_token: given(field(&self.trustdinfo, |trustd| &trustd.token))?,
            etcd: pair(&certs.etcd)?,
            k8s: pair(&certs.k8s)?,
            k8s_aggregator: pair(&certs.k8s_aggregator)?,
            k8s_serviceaccount_key: given(field(&certs.k8s_serviceaccount, |account| &account.key))?,
            os: pair(&certs.os)?,
        })
    }
}

impl From<&Secrets> for MachineSecrets {
    fn from(secrets: &Secrets) -> Self {
        let parts = secrets.parts();
        let authority =
            |pair: &CertificateAndKey| Value::Value(Authority { cert: text(&pair.cert), key: text(&pair.key) });
        Self {
            cluster: Value::Value(ClusterSecrets { id: text(&parts.cluster_id), secret: text(&parts.cluster_secret) }),
            secrets: Value::Value(Tokens {
                bootstrap_token: text(&parts.bootstrap_token),
                // `siderolabs/talos` stores this one as empty when it is absent, and the other as null.
                secretbox_encryption_secret: text(parts.secretbox_encryption_secret.as_deref().unwrap_or_default()),
                aescbc_encryption_secret: maybe_text(parts.aescbc_encryption_secret.as_ref()),
            }),
            trustdinfo: Value::Value(Trustd { token: text(&parts.trustd_token) }),
            certs: Value::Value(Certificates {
                etcd: authority(&parts.etcd),
                k8s: authority(&parts.k8s),
                k8s_aggregator: authority(&parts.k8s_aggregator),
                k8s_serviceaccount: Value::Value(Key { key: text(&parts.k8s_serviceaccount_key) }),
                os: authority(&parts.os),
            }),
        }
    }
}

/// New secrets. Their RSA key takes most of a second of CPU.
pub async fn generate(diags: &mut Diagnostics) -> Option<Secrets> {
    let generated = tokio::task::spawn_blocking(Secrets::generate).await;
    match generated.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())) {
        Ok(secrets) => Some(secrets),
        Err(error) => diags.fail("", "Cannot generate the secrets", format!("{error}.")),
    }
}
