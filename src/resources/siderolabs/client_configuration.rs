//! The data source `talos_client_configuration`, and the `client_configuration` object that it takes.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use crate::plugin::attributes::{
    Attributes, attributes, computed, optional, required, schema, sensitive, strings, with,
};
use crate::plugin::{DataSource, Report};
use crate::resources::support::{Text, Texts, text};
use crate::talos::credentials::{ClientCredentials, CredentialsError};

/// A client's credentials for the Talos API, each as base64 of PEM.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ClientConfiguration {
    ca_certificate: Text,
    client_certificate: Text,
    client_key: Text,
}

impl ClientConfiguration {
    /// An object whose fields the apply will fill in.
    pub const UNKNOWN: Self =
        Self { ca_certificate: Value::Unknown, client_certificate: Value::Unknown, client_key: Value::Unknown };

    pub fn attributes() -> Attributes {
        attributes([
            ("ca_certificate", required(AttributeType::String, "The CA of the Talos API, as base64 of PEM.")),
            ("client_certificate", required(AttributeType::String, "The client's certificate, as base64 of PEM.")),
            ("client_key", sensitive(required(AttributeType::String, "The client's private key, as base64 of PEM."))),
        ])
    }

    pub fn is_known(&self) -> bool {
        ![&self.ca_certificate, &self.client_certificate, &self.client_key].iter().any(|part| part.is_unknown())
    }

    pub fn credentials(&self) -> Result<ClientCredentials, CredentialsError> {
        let [ca, certificate, key] = [&self.ca_certificate, &self.client_certificate, &self.client_key]
            .map(|part| part.as_deref_option().unwrap_or_default());
        ClientCredentials::from_base64(ca, certificate, key)
    }
}

impl From<ClientCredentials> for ClientConfiguration {
    fn from(credentials: ClientCredentials) -> Self {
        let [ca_certificate, client_certificate, client_key] = credentials.to_base64().map(Value::Value);
        Self { ca_certificate, client_certificate, client_key }
    }
}

/// A `talosconfig`, with the addresses in it.
#[derive(Serialize, Deserialize)]
pub struct Talosconfig {
    endpoints: Texts,
    nodes: Texts,
    talos_config: Text,
}

impl Talosconfig {
    pub fn attributes() -> Attributes {
        let endpoints = "The addresses that `talosctl` connects to: the control planes. Default: none.";
        attributes([
            ("endpoints", optional(strings(), endpoints)),
            ("nodes", optional(strings(), "The nodes that a command is for when it names none. Default: none.")),
            ("talos_config", sensitive(computed(AttributeType::String, "The text of the `talosconfig`."))),
        ])
    }

    pub fn write(&mut self, cluster: &str, credentials: &ClientCredentials) {
        let [endpoints, nodes] =
            [&self.endpoints, &self.nodes].map(|list| Vec::from_iter(list.iter().flatten().flatten().cloned()));
        self.talos_config = text(credentials.talosconfig(cluster, &endpoints, &nodes));
    }
}

/// The state of `talos_client_configuration`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    cluster_name: Text,
    client_configuration: Value<ClientConfiguration>,
    #[serde(flatten)]
    file: Talosconfig,
}

/// Writes a `talosconfig`. It does no I/O.
pub struct ClientConfigurationSource;

impl DataSource for ClientConfigurationSource {
    type Model = Model;

    fn schema(&self) -> Schema {
        let credentials = AttributeType::AttributeSingle(ClientConfiguration::attributes());
        let own = [
            ("id", computed(AttributeType::String, "The cluster's name.")),
            ("cluster_name", required(AttributeType::String, "The name of the file's one context.")),
            ("client_configuration", required(credentials, "The credentials, as `talos_machine_secrets` gives them.")),
        ];
        schema(0, "A `talosconfig` file for `talosctl`.", with(Talosconfig::attributes(), own))
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        super::check_cluster_name(diags, &config.cluster_name);
    }

    async fn read(&self, diags: &mut Diagnostics, mut config: Model) -> Option<Model> {
        let credentials = match config.client_configuration.as_ref_option()?.credentials() {
            Ok(credentials) => credentials,
            Err(error) => {
                let detail = format!("{error}. Each field is base64 of PEM, as `talos_machine_secrets` gives it.");
                return diags.fail("client_configuration", "Invalid client configuration", detail);
            }
        };
        config.file.write(config.cluster_name.as_deref_option()?, &credentials);
        Some(Model { id: config.cluster_name.clone(), ..config })
    }
}
