//! The ephemeral resources `talos_client_configuration` and `talos_cluster_kubeconfig`. Neither does any I/O.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{Attribute, AttributeType, Schema};
use tf_provider::value::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::client_configuration::{ClientConfiguration, Talosconfig};
use super::kubeconfig::Kubeconfig;
use super::machine_configuration::secrets_attribute;
use crate::plugin::attributes::{as_computed, attributes, computed, optional, required, schema, sensitive, with};
use crate::plugin::{DataSource, Report};
use crate::resources::shared::machine_secrets::MachineSecrets;
use crate::resources::support::{Input, Text, syntax};
use crate::talos::credentials::ClientCredentials;
use crate::talos::derived_credentials::Validity;
use crate::talos::secrets::{Secrets, SecretsError};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(87_600 * 3600);

/// What a certificate is derived from.
#[derive(Serialize, Deserialize)]
struct Source {
    cluster_name: Text,
    machine_secrets: Value<MachineSecrets>,
    not_before: Text,
    crt_ttl: Text,
}

/// The result of `talos_client_configuration`.
#[derive(Serialize, Deserialize)]
pub struct TalosModel {
    #[serde(flatten)]
    source: Source,
    client_configuration: Value<ClientConfiguration>,
    #[serde(flatten)]
    file: Talosconfig,
}

/// Derives credentials for the Talos API.
pub struct EphemeralClientConfiguration;

impl DataSource for EphemeralClientConfiguration {
    type Model = TalosModel;

    fn schema(&self) -> Schema {
        let credentials = AttributeType::AttributeSingle(as_computed(ClientConfiguration::attributes()));
        let own = ("client_configuration", sensitive(computed(credentials, "Admin credentials for the Talos API.")));
        let description = "A `talosconfig` that is never stored. The same arguments always give the same bytes.";
        schema(0, description, with(Talosconfig::attributes(), Source::attributes().chain([own])))
    }

    fn validate(&self, diags: &mut Diagnostics, config: TalosModel) {
        config.source.check(diags);
    }

    async fn read(&self, diags: &mut Diagnostics, mut config: TalosModel) -> Option<TalosModel> {
        let (name, credentials) = config.source.derive(diags, ClientCredentials::derive_talos_admin)?;
        config.file.write(name, &credentials);
        Some(TalosModel { client_configuration: Value::Value(credentials.into()), ..config })
    }
}

/// The result of `talos_cluster_kubeconfig`.
#[derive(Serialize, Deserialize)]
pub struct KubernetesModel {
    #[serde(flatten)]
    source: Source,
    endpoint: Text,
    #[serde(flatten)]
    kubeconfig: Kubeconfig,
}

/// Derives credentials for the Kubernetes API.
pub struct EphemeralKubeconfig;

impl DataSource for EphemeralKubeconfig {
    type Model = KubernetesModel;

    fn schema(&self) -> Schema {
        let endpoint = required(AttributeType::String, "The Kubernetes API's URL, such as `https://192.0.2.10:6443`.");
        let all = Source::attributes().chain(Kubeconfig::attributes()).chain([("endpoint", endpoint)]);
        let description = "An admin kubeconfig that is never stored. The same arguments always give the same bytes.";
        schema(0, description, attributes(all))
    }

    fn validate(&self, diags: &mut Diagnostics, config: KubernetesModel) {
        Input::configuration(diags).at("endpoint").checked(&config.endpoint, syntax::line);
        config.source.check(diags);
    }

    async fn read(&self, diags: &mut Diagnostics, config: KubernetesModel) -> Option<KubernetesModel> {
        let server = config.endpoint.as_deref_option()?;
        let (name, credentials) = config.source.derive(diags, |secrets, name, validity| {
            ClientCredentials::derive_kubernetes_admin(secrets, name, server, validity)
        })?;
        let kubeconfig = Kubeconfig::new(&credentials.kubectl_kubeconfig(name, server), server, credentials);
        Some(KubernetesModel { kubeconfig, ..config })
    }
}

impl Source {
    fn attributes() -> impl Iterator<Item = (&'static str, Attribute)> {
        use AttributeType::String;
        [
            ("cluster_name", required(String, "The cluster's name.")),
            ("machine_secrets", secrets_attribute()),
            (
                "not_before",
                optional(String, "When the certificate begins, in RFC 3339. Default: it has its CA's dates."),
            ),
            (
                "crt_ttl",
                optional(String, "How long it lasts from `not_before`, and only with that. Default: `87600h`."),
            ),
        ]
        .into_iter()
    }

    fn check(&self, diags: &mut Diagnostics) {
        super::check_cluster_name(diags, &self.cluster_name);
        let mut input = Input::configuration(diags);
        if self.validity(&mut input).is_some_and(|validity| validity.is_none()) && is_set(&self.crt_ttl) {
            let detail = "counts only with `not_before`. Without it the certificate lasts as long as its CA";
            input.at("crt_ttl").warn("The lifetime is ignored", detail);
        }
    }

    /// `Some(None)` stands for the CA's own.
    fn validity(&self, input: &mut Input<'_>) -> Option<Option<Validity>> {
        let Self { not_before, crt_ttl, .. } = self;
        if !is_set(not_before) {
            return Some(None);
        }
        let date =
            |text: &str| OffsetDateTime::parse(text, &Rfc3339).or(Err("write a time such as 2026-01-01T00:00:00Z"));
        let start = input.at("not_before").parse_with(not_before, date);
        let lifetime = if is_set(crt_ttl) {
            input.at("crt_ttl").parse_with(crt_ttl, syntax::duration)
        } else {
            Some(DEFAULT_LIFETIME)
        };
        let too_far = "and `crt_ttl` must keep the certificate within the years 0 to 9999";
        Validity::new(start?, lifetime?).or_else(|| input.at("not_before").fail("Invalid validity", too_far)).map(Some)
    }

    /// The cluster's name, and what `issue` makes.
    fn derive(
        &self,
        diags: &mut Diagnostics,
        issue: impl FnOnce(&Secrets, &str, Option<Validity>) -> Result<ClientCredentials, SecretsError>,
    ) -> Option<(&str, ClientCredentials)> {
        let mut input = Input::configuration(diags);
        let (name, validity) = (self.cluster_name.as_deref_option()?, self.validity(&mut input)?);
        if validity.is_some_and(|validity| !validity.is_current()) {
            let detail =
                "and `crt_ttl` give a certificate that has expired or has not begun, which the cluster will refuse";
            input.at("not_before").warn("The certificate is not valid now", detail);
        }
        let secrets = self.machine_secrets.as_ref_option()?.parse(&mut input.at("machine_secrets"))?;

        let failed =
            |error| diags.reject("machine_secrets", "Cannot issue the client certificate", format!("{error}."));
        Some((name, issue(&secrets, name, validity).map_err(failed).ok()?))
    }
}

/// An empty string counts as unset.
fn is_set(value: &Text) -> bool {
    !value.is_null() && value.as_deref_option() != Some("")
}
