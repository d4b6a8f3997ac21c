//! The ephemeral resources `talos_client_configuration` and `talos_cluster_kubeconfig`. Neither does any I/O.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType, Schema};
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, DataSource, Diagnostics};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::client_configuration::ClientConfiguration;
use super::machine_configuration::secrets_attribute;
use crate::plugin::Report;
use crate::plugin::attributes::{
    as_computed, attributes, computed, object, optional, required, schema, sensitive, strings,
};
use crate::resources::shared::machine_secrets::MachineSecrets;
use crate::resources::support::{Input, Text, Texts, syntax, text};
use crate::talos::credentials::ClientCredentials;
use crate::talos::derived_credentials::Validity;
use crate::talos::secrets::{Secrets, SecretsError};

const DEFAULT_LIFETIME: Duration = Duration::from_secs(87_600 * 3600);

/// The result of `talos_client_configuration`.
#[derive(Serialize, Deserialize)]
pub struct TalosModel {
    cluster_name: Text,
    machine_secrets: Value<MachineSecrets>,
    not_before: Text,
    crt_ttl: Text,
    endpoints: Texts,
    nodes: Texts,
    client_configuration: Value<ClientConfiguration>,
    talos_config: Text,
}

/// Derives credentials for the Talos API.
pub struct EphemeralClientConfiguration;

#[async_trait]
impl DataSource for EphemeralClientConfiguration {
    type State<'a> = TalosModel;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        let credentials = AttributeType::AttributeSingle(as_computed(ClientConfiguration::attributes()));
        let own = [
            (
                "endpoints",
                optional(strings(), "The addresses that `talosctl` connects to: the control planes. Default: none."),
            ),
            ("nodes", optional(strings(), "The nodes that a command is for when it names none. Default: none.")),
            ("client_configuration", sensitive(computed(credentials, "Admin credentials for the Talos API."))),
            ("talos_config", sensitive(computed(AttributeType::String, "The text of the `talosconfig`."))),
        ];
        let description = "A `talosconfig` that is never stored. The same arguments always give the same bytes.";
        Some(schema(0, description, attributes(shared_attributes().into_iter().chain(own))))
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: TalosModel) -> Option<()> {
        check(diags, &config.cluster_name, &config.not_before, &config.crt_ttl)
    }

    async fn read<'a>(&self, diags: &mut Diagnostics, config: TalosModel, _: ValueEmpty) -> Option<TalosModel> {
        let name = config.cluster_name.as_deref_option()?;
        let validity = validity(diags, &config.not_before, &config.crt_ttl)?;
        let credentials = derive(diags, &config.machine_secrets, validity, |secrets| {
            ClientCredentials::derive_talos_admin(secrets, name, validity)
        })?;
        let addresses = |list: &Texts| list.iter().flatten().flatten().cloned().collect::<Vec<_>>();
        let talos_config =
            text(credentials.talosconfig(name, &addresses(&config.endpoints), &addresses(&config.nodes)));
        Some(TalosModel { talos_config, client_configuration: Value::Value(credentials.into()), ..config })
    }
}

/// The result of `talos_cluster_kubeconfig`.
#[derive(Serialize, Deserialize)]
pub struct KubernetesModel {
    cluster_name: Text,
    machine_secrets: Value<MachineSecrets>,
    not_before: Text,
    crt_ttl: Text,
    endpoint: Text,
    kubernetes_client_configuration: Value<KubernetesClient>,
    kubeconfig_raw: Text,
}

#[derive(Serialize, Deserialize)]
struct KubernetesClient {
    host: Text,
    ca_certificate: Text,
    client_certificate: Text,
    client_key: Text,
}

/// Derives credentials for the Kubernetes API.
pub struct EphemeralKubeconfig;

#[async_trait]
impl DataSource for EphemeralKubeconfig {
    type State<'a> = KubernetesModel;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        use AttributeType::String;
        let client = object([
            ("host", computed(String, "The Kubernetes API's URL.")),
            ("ca_certificate", computed(String, "The CA of Kubernetes, as base64 of PEM.")),
            ("client_certificate", computed(String, "The client's certificate, as base64 of PEM.")),
            ("client_key", sensitive(computed(String, "The client's private key, as base64 of PEM."))),
        ]);
        let own = [
            ("endpoint", required(String, "The Kubernetes API's URL, such as `https://192.0.2.10:6443`.")),
            ("kubernetes_client_configuration", computed(client, "The kubeconfig's parts, for other providers.")),
            ("kubeconfig_raw", sensitive(computed(String, "The text of the kubeconfig."))),
        ];
        let description = "An admin kubeconfig that is never stored. The same arguments always give the same bytes.";
        Some(schema(0, description, attributes(shared_attributes().into_iter().chain(own))))
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: KubernetesModel) -> Option<()> {
        Input::configuration(diags).at("endpoint").checked(&config.endpoint, syntax::line);
        check(diags, &config.cluster_name, &config.not_before, &config.crt_ttl)
    }

    async fn read<'a>(
        &self,
        diags: &mut Diagnostics,
        config: KubernetesModel,
        _: ValueEmpty,
    ) -> Option<KubernetesModel> {
        let (name, server) = (config.cluster_name.as_deref_option()?, config.endpoint.as_deref_option()?);
        let validity = validity(diags, &config.not_before, &config.crt_ttl)?;
        let credentials = derive(diags, &config.machine_secrets, validity, |secrets| {
            ClientCredentials::derive_kubernetes_admin(secrets, name, server, validity)
        })?;
        let [ca_certificate, client_certificate, client_key] = credentials.to_base64().map(Value::Value);
        let client = KubernetesClient { host: text(server), ca_certificate, client_certificate, client_key };
        let kubeconfig_raw = text(credentials.kubectl_kubeconfig(name, server));
        Some(KubernetesModel { kubeconfig_raw, kubernetes_client_configuration: Value::Value(client), ..config })
    }
}

fn shared_attributes() -> [(&'static str, Attribute); 4] {
    use AttributeType::String;
    [
        ("cluster_name", required(String, "The cluster's name.")),
        ("machine_secrets", secrets_attribute()),
        ("not_before", optional(String, "When the certificate begins, in RFC 3339. Default: it has its CA's dates.")),
        ("crt_ttl", optional(String, "How long it lasts from `not_before`, and only with that. Default: `87600h`.")),
    ]
}

fn check(diags: &mut Diagnostics, name: &Text, not_before: &Text, crt_ttl: &Text) -> Option<()> {
    super::check_cluster_name(diags, name);
    if validity(diags, not_before, crt_ttl).is_some_and(|validity| validity.is_none()) && is_set(crt_ttl) {
        let detail = "counts only with `not_before`. Without it the certificate lasts as long as its CA";
        Input::configuration(diags).at("crt_ttl").warn("The lifetime is ignored", detail);
    }
    diags.passed()
}

/// An empty string counts as unset.
fn is_set(value: &Text) -> bool {
    !value.is_null() && value.as_deref_option() != Some("")
}

/// `Some(None)` stands for the CA's own.
fn validity(diags: &mut Diagnostics, not_before: &Text, crt_ttl: &Text) -> Option<Option<Validity>> {
    if !is_set(not_before) {
        return Some(None);
    }
    let mut input = Input::configuration(diags);
    let date = |text: &str| OffsetDateTime::parse(text, &Rfc3339).or(Err("write a time such as 2026-01-01T00:00:00Z"));
    let start = input.at("not_before").parse_with(not_before, date);
    let lifetime = if is_set(crt_ttl) {
        input.at("crt_ttl").parse_with(crt_ttl, syntax::duration)
    } else {
        Some(DEFAULT_LIFETIME)
    };
    let too_far = "and `crt_ttl` must keep the certificate within the years 0 to 9999";
    Validity::new(start?, lifetime?).or_else(|| input.at("not_before").fail("Invalid validity", too_far)).map(Some)
}

fn derive(
    diags: &mut Diagnostics,
    secrets: &Value<MachineSecrets>,
    validity: Option<Validity>,
    issue: impl FnOnce(&Secrets) -> Result<ClientCredentials, SecretsError>,
) -> Option<ClientCredentials> {
    let mut input = Input::configuration(diags);
    if validity.is_some_and(|validity| !validity.is_current()) {
        let detail =
            "and `crt_ttl` give a certificate that has expired or has not begun, which the cluster will refuse";
        input.at("not_before").warn("The certificate is not valid now", detail);
    }
    let secrets = secrets.as_ref_option()?.parse(&mut input.at("machine_secrets"))?;
    let at = AttributePath::new("machine_secrets");
    issue(&secrets).map_err(|error| diags.reject(at, "Cannot issue the client certificate", format!("{error}."))).ok()
}
