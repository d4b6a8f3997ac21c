//! An administrator's credentials, as they are exported. They are signed here, from the CAs, with no call to a node.

use std::time::{Duration, SystemTime};

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::AttributeType::String as StringType;
use tf_provider::value::Value;

use crate::cause;
use crate::lifecycle::spec::{ClusterSpec, Member};
use crate::plugin::Report;
use crate::plugin::attributes::{Attributes, attributes, computed, object, sensitive};
use crate::resources::shared::server;
use crate::resources::support::{Text, field, text};
use crate::talos::config::Role;
use crate::talos::credentials::{ClientCredentials, CredentialsError, expires_at, talosconfig_certificate};
use crate::talos::secrets::Ca;

const DAY: Duration = Duration::from_secs(24 * 3600);
pub const LIFETIME: Duration = DAY.saturating_mul(365);
const RENEW_WITHIN: Duration = DAY.saturating_mul(90);

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Exports {
    kubeconfig: Text,
    pub talosconfig: Text,
    credentials: Value<CredentialsModel>,
}

#[derive(Clone, Serialize, Deserialize)]
struct CredentialsModel {
    host: Text,
    cluster_ca_certificate: Text,
    client_certificate: Text,
    client_key: Text,
}

impl Exports {
    /// `lifetime` is a sentence on how long a certificate lasts.
    pub fn attributes(lifetime: &str) -> Attributes {
        let credentials = object([
            ("host", computed(StringType, "The API's URL.")),
            ("cluster_ca_certificate", computed(StringType, "The cluster's CA, as PEM.")),
            ("client_certificate", computed(StringType, "An administrator's certificate, as PEM.")),
            ("client_key", sensitive(computed(StringType, "Its key, as PEM."))),
        ]);
        let talosconfig = format!(
            "An administrator's talosconfig. Its endpoints are the control planes, and its default node is the first \
             of them. {lifetime}"
        );
        attributes([
            ("kubeconfig", sensitive(computed(StringType, &format!("An administrator's kubeconfig. {lifetime}")))),
            ("talosconfig", sensitive(computed(StringType, &talosconfig))),
            (
                "credentials",
                computed(credentials, "The kubeconfig's parts, as the `helm` and `kubernetes` providers take them."),
            ),
        ])
    }

    pub fn unknown() -> Self {
        Self { kubeconfig: Value::Unknown, talosconfig: Value::Unknown, credentials: Value::Unknown }
    }

    /// Whether its kubeconfig has a cluster's newest CA and endpoint.
    pub fn has_kubeconfig_of(&self, cluster: &ClusterSpec) -> bool {
        self.credentials.iter().any(|CredentialsModel { host, client_certificate, .. }| {
            let is_signed =
                client_certificate.iter().any(|pem| cluster.secrets.authority(Ca::Kubernetes).has_signed(pem));
            is_signed && *host == text(server(&cluster.settings.endpoint))
        })
    }

    /// Whether its talosconfig has a cluster's newest CA.
    pub fn has_talosconfig_of(&self, cluster: &ClusterSpec) -> bool {
        let certificate = self.talosconfig.as_deref_option().and_then(talosconfig_certificate);
        certificate.is_some_and(|pem| cluster.secrets.authority(Ca::Talos).has_signed(&pem))
    }

    /// Has the kubeconfig issued again.
    pub fn forget_kubeconfig(&mut self) {
        (self.kubeconfig, self.credentials) = (Value::Unknown, Value::Unknown);
    }

    /// Forgets those whose certificates are near their end at `now`.
    pub fn expire(&mut self, now: SystemTime) {
        let is_due =
            |pem: Option<String>| pem.and_then(|pem| expires_at(&pem).ok()).is_none_or(|end| end < now + RENEW_WITHIN);
        if is_due(field(&self.credentials, |credentials| &credentials.client_certificate).as_option()) {
            self.kubeconfig = Value::Unknown;
        }
        if is_due(self.talosconfig.as_deref_option().and_then(talosconfig_certificate)) {
            self.talosconfig = Value::Unknown;
        }
    }

    /// Issues those that are not known.
    pub fn issue(
        &mut self,
        diags: &mut Diagnostics,
        cluster: &ClusterSpec,
        members: &[Member],
        ttl: Duration,
    ) -> Option<()> {
        let failed = |error| diags.reject("cluster", "Could not issue credentials", cause::chain(&error));
        self.sign(cluster, members, ttl).map_err(failed).ok()
    }

    fn sign(&mut self, cluster: &ClusterSpec, members: &[Member], ttl: Duration) -> Result<(), CredentialsError> {
        if !self.kubeconfig.is_value() {
            let (admin, host) =
                (ClientCredentials::kubernetes_admin(&cluster.secrets, ttl)?, server(&cluster.settings.endpoint));
            self.kubeconfig = text(admin.kubeconfig(cluster.name(), &host));
            self.credentials = Value::Value(CredentialsModel {
                host: text(host),
                cluster_ca_certificate: text(&admin.ca_pem),
                client_certificate: text(&admin.certificate_pem),
                client_key: text(admin.key_pem.expose_secret()),
            });
        }
        if !self.talosconfig.is_value() {
            // Never the VIP, which is gone just when the Talos API is needed most.
            let control_planes = members.iter().filter(|member| member.role == Role::ControlPlane);
            let endpoints: Vec<String> = control_planes.map(|member| member.address.to_string()).collect();
            let admin = ClientCredentials::talos_admin(&cluster.secrets, ttl)?;
            self.talosconfig =
                text(admin.talosconfig(cluster.name(), &endpoints, endpoints.get(..1).unwrap_or_default()));
        }
        Ok(())
    }
}
