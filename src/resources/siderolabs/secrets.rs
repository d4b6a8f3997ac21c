//! The resource `talos_machine_secrets`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::client_configuration::ClientConfiguration;
use super::{DEFAULT_TALOS_VERSION, renewal};
use crate::plugin::attributes::{Attributes, as_computed, attributes, computed, defaulted, schema, with};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Key, Plan, Report, Resource};
use crate::resources::shared::machine_secrets::{self, MachineSecrets};
use crate::resources::support::{Input, Text, text};
use crate::talos::credentials::ClientCredentials;
use crate::talos::secrets::Secrets;

const ID: &str = "machine_secrets";
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(365 * 24 * 3600);
const RENEW_BEFORE: Duration = Duration::from_secs(30 * 24 * 3600);

/// The state of `talos_machine_secrets`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    talos_version: Text,
    machine_secrets: Value<MachineSecrets>,
    client_configuration: Value<ClientConfiguration>,
}

impl Model {
    fn new(diags: &mut Diagnostics, secrets: &Secrets, talos_version: Text) -> Option<Self> {
        Some(Self {
            id: Value::Value(ID.into()),
            talos_version,
            machine_secrets: Value::Value(MachineSecrets::from(secrets)),
            client_configuration: Value::Value(issue(diags, secrets)?),
        })
    }

    /// A bundle does not say which Talos made it, so its version is the oldest that could have.
    fn from_file(diags: &mut Diagnostics, text: &str) -> Option<Self> {
        let invalid = |error| diags.reject("", "Invalid Talos secrets", format!("{error}."));
        let secrets = Secrets::from_yaml(text).map_err(invalid).ok()?;
        let oldest = if secrets.parts().aescbc_encryption_secret.is_some() { "v1.2" } else { "v1.3" };
        Self::new(diags, &secrets, Value::Value(oldest.into()))
    }

    fn cluster_id(&self) -> Text {
        self.machine_secrets.as_ref().and_then(MachineSecrets::cluster_id)
    }

    fn is_due_for_renewal(&self) -> bool {
        let credentials = self.client_configuration.as_ref_option().and_then(|client| client.credentials().ok());
        renewal::is_due(credentials, RENEW_BEFORE)
    }
}

/// With these descriptions of `talos_version` and `client_configuration`.
pub(super) fn shared_attributes(version: &str, client: &str) -> Attributes {
    let output = |fields, description| computed(AttributeType::AttributeSingle(as_computed(fields)), description);
    attributes([
        ("talos_version", defaulted(AttributeType::String, version)),
        ("machine_secrets", output(machine_secrets::schema(computed), "The cluster's identity, tokens and CAs.")),
        ("client_configuration", output(ClientConfiguration::attributes(), client)),
    ])
}

pub(super) fn issue(diags: &mut Diagnostics, secrets: &Secrets) -> Option<ClientConfiguration> {
    match ClientCredentials::talos_admin(secrets, CERTIFICATE_LIFETIME) {
        Ok(credentials) => Some(credentials.into()),
        Err(error) => diags.fail("", "Cannot issue the client certificate", format!("{error}.")),
    }
}

/// Generates a cluster's secrets once, and keeps them through every edit.
pub struct MachineSecretsResource;

impl Resource for MachineSecretsResource {
    type Model = Model;

    const IDENTITY: &'static [Key<Model>] = &[
        Key::text("path", "The `secrets.yaml` to read. It is not kept.", |_| Value::Null),
        Key::text("cluster_id", "The `cluster.id` in it, which is no secret.", Model::cluster_id).optional(),
    ];

    fn schema(&self) -> Schema {
        let version = "Recorded, and otherwise without effect: no edit changes the secrets. Default: `v1.13`.";
        let client = "Admin credentials for the Talos API. They last a year; a plan renews them in their last 30 days.";
        let id = computed(AttributeType::String, "Always `machine_secrets`.");
        let attributes = with(shared_attributes(version, client), [("id", id)]);
        schema(1, "The secrets of a Talos cluster.", with_effects(attributes, &[(OnChange::Nothing, &["*"])]))
    }

    /// Schema version 0 kept the text of a `secrets.yaml` in `machine_secrets`.
    fn migrate(&self, diags: &mut Diagnostics, version: i64, stored: Json) -> Option<Json> {
        let Some(text) = stored["machine_secrets"].as_str().filter(|_| version == 0) else { return Some(stored) };
        serde_json::to_value(Model::from_file(diags, text)?).ok()
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.talos_version.as_deref_option().and_then(|version| super::contract(diags, version));
    }

    async fn plan_create(&self, _: &mut Diagnostics, config: Model) -> Model {
        let (id, talos_version) = (text(ID), config.talos_version.or(text(DEFAULT_TALOS_VERSION)));
        Model { id, talos_version, machine_secrets: Value::Unknown, client_configuration: Value::Unknown }
    }

    /// The secrets stay known, and are never replaced. `siderolabs/talos` makes new CAs when the version is lowered.
    async fn plan_update(&self, _: &mut Diagnostics, prior: Model, config: Model) -> Option<Plan<Model>> {
        let mut planned = Model { talos_version: config.talos_version.or(prior.talos_version), ..prior };
        if planned.is_due_for_renewal() {
            planned.client_configuration = Value::Value(ClientConfiguration::UNKNOWN);
        }
        Some((planned, Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let secrets = machine_secrets::generate(diags).await?;
        Model::new(diags, &secrets, config.talos_version.or(text(DEFAULT_TALOS_VERSION)))
    }

    async fn update(&self, diags: &mut Diagnostics, [_, mut model, _]: [Model; 3]) -> Option<Model> {
        if !model.client_configuration.as_ref_option().is_some_and(ClientConfiguration::is_known) {
            let secrets =
                model.machine_secrets.as_ref_option()?.parse(&mut Input::state(diags).at("machine_secrets"))?;
            model.client_configuration = Value::Value(issue(diags, &secrets)?);
        }
        Some(model)
    }

    async fn import(&self, diags: &mut Diagnostics, path: &str) -> Option<Model> {
        match tokio::fs::read_to_string(path).await {
            Ok(text) => Model::from_file(diags, &text),
            // The id is not repeated: someone may have given the file's text in place of its path.
            Err(error) => {
                let detail = format!("{error}. The id is the path of a secrets.yaml, from the working directory.");
                diags.fail("", "Cannot read the secrets", detail)
            }
        }
    }
}
