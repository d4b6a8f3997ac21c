//! The resource `talos_machine_secrets`.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, Diagnostics, Resource};

use super::client_configuration::ClientConfiguration;
use super::{DEFAULT_TALOS_VERSION, renewal};
use crate::plugin::attributes::{as_computed, attributes, computed, defaulted, schema};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Managed, Report};
use crate::resources::shared::machine_secrets::{self, MachineSecrets};
use crate::resources::support::{Input, Text, Unset};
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

type State = Value<Model>;
type Outcome = Option<(State, ValueEmpty)>;

fn outcome(model: Model) -> Outcome {
    Some((Value::Value(model), Value::Null))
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
        let invalid = |error| diags.reject(AttributePath::root(), "Invalid Talos secrets", format!("{error}."));
        let secrets = Secrets::from_yaml(text).map_err(invalid).ok()?;
        let oldest = if secrets.parts().aescbc_encryption_secret.is_some() { "v1.2" } else { "v1.3" };
        Self::new(diags, &secrets, Value::Value(oldest.into()))
    }

    fn is_due_for_renewal(&self) -> bool {
        let credentials = self.client_configuration.as_ref_option().and_then(|client| client.credentials().ok());
        renewal::is_due(credentials, RENEW_BEFORE)
    }
}

pub(super) async fn generate(diags: &mut Diagnostics) -> Option<Secrets> {
    let generated = tokio::task::spawn_blocking(Secrets::generate).await;
    match generated.unwrap_or_else(|failure| std::panic::resume_unwind(failure.into_panic())) {
        Ok(secrets) => Some(secrets),
        Err(error) => diags.fail(AttributePath::root(), "Cannot generate the secrets", format!("{error}.")),
    }
}

pub(super) fn issue(diags: &mut Diagnostics, secrets: &Secrets) -> Option<ClientConfiguration> {
    match ClientCredentials::talos_admin(secrets, CERTIFICATE_LIFETIME) {
        Ok(credentials) => Some(credentials.into()),
        Err(error) => diags.fail(AttributePath::root(), "Cannot issue the client certificate", format!("{error}.")),
    }
}

/// Generates a cluster's secrets once, and keeps them through every edit.
pub struct MachineSecretsResource;

#[async_trait]
impl Resource for MachineSecretsResource {
    type State<'a> = State;
    type PrivateState<'a> = ValueEmpty;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        let output = |fields| AttributeType::AttributeSingle(as_computed(fields));
        let version = "Recorded, and otherwise without effect: no edit changes the secrets. Default: `v1.13`.";
        let client = "Admin credentials for the Talos API. They last a year; a plan renews them in their last 30 days.";
        let attributes = attributes([
            ("id", computed(AttributeType::String, "Always `machine_secrets`.")),
            ("talos_version", defaulted(AttributeType::String, version)),
            (
                "machine_secrets",
                computed(output(machine_secrets::schema(computed)), "The cluster's identity, tokens and CAs."),
            ),
            ("client_configuration", computed(output(ClientConfiguration::attributes()), client)),
        ]);
        Some(schema(1, "The secrets of a Talos cluster.", with_effects(attributes, &[(OnChange::Nothing, &["*"])])))
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: State) -> Option<()> {
        let version = config.as_ref_option().and_then(|config| config.talos_version.as_deref_option());
        version.map_or(Some(()), |version| super::contract(diags, version).map(drop))
    }

    async fn read<'a>(&self, _: &mut Diagnostics, state: State, _: ValueEmpty, _: ValueEmpty) -> Outcome {
        Some((state, Value::Null))
    }

    async fn plan_create<'a>(&self, _: &mut Diagnostics, _: State, config: State, _: ValueEmpty) -> Outcome {
        let mut talos_version = config.as_option()?.talos_version;
        talos_version.default_to(DEFAULT_TALOS_VERSION);
        let id = Value::Value(ID.into());
        outcome(Model { id, talos_version, machine_secrets: Value::Unknown, client_configuration: Value::Unknown })
    }

    /// The secrets stay known, and are never replaced. `siderolabs/talos` makes new CAs when the version is lowered.
    async fn plan_update<'a>(
        &self,
        _: &mut Diagnostics,
        prior: State,
        _: State,
        config: State,
        _: ValueEmpty,
        _: ValueEmpty,
    ) -> Option<(State, ValueEmpty, Vec<AttributePath>)> {
        let (mut planned, config) = (prior.as_option()?, config.as_option()?);
        if !config.talos_version.is_null() {
            planned.talos_version = config.talos_version;
        }
        if planned.is_due_for_renewal() {
            planned.client_configuration = Value::Value(ClientConfiguration::UNKNOWN);
        }
        Some((Value::Value(planned), Value::Null, Vec::new()))
    }

    async fn plan_destroy<'a>(
        &self,
        _: &mut Diagnostics,
        _: State,
        _: ValueEmpty,
        _: ValueEmpty,
    ) -> Option<ValueEmpty> {
        Some(Value::Null)
    }

    async fn create<'a>(
        &self,
        diags: &mut Diagnostics,
        planned: State,
        _: State,
        _: ValueEmpty,
        _: ValueEmpty,
    ) -> Outcome {
        let secrets = generate(diags).await?;
        outcome(Model::new(diags, &secrets, planned.as_option()?.talos_version)?)
    }

    async fn update<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State,
        planned: State,
        _: State,
        _: ValueEmpty,
        _: ValueEmpty,
    ) -> Outcome {
        let mut model = planned.as_option()?;
        if !model.client_configuration.as_ref_option().is_some_and(ClientConfiguration::is_known) {
            let secrets =
                model.machine_secrets.as_ref_option()?.parse(&mut Input::state(diags).at("machine_secrets"))?;
            model.client_configuration = Value::Value(issue(diags, &secrets)?);
        }
        outcome(model)
    }

    async fn destroy<'a>(&self, _: &mut Diagnostics, _: State, _: ValueEmpty, _: ValueEmpty) -> Option<()> {
        Some(())
    }

    async fn import<'a>(&self, diags: &mut Diagnostics, path: String) -> Outcome {
        match tokio::fs::read_to_string(&path).await {
            Ok(text) => outcome(Model::from_file(diags, &text)?),
            // The id is not repeated: someone may have given the file's text in place of its path.
            Err(error) => {
                let detail = format!("{error}. The id is the path of a secrets.yaml, from the working directory.");
                diags.fail(AttributePath::root(), "Cannot read the secrets", detail)
            }
        }
    }
}

impl Managed for MachineSecretsResource {
    /// Schema version 0 kept the text of a `secrets.yaml` in `machine_secrets`.
    fn migrate(&self, diags: &mut Diagnostics, version: i64, stored: Json) -> Option<Json> {
        let Some(text) = stored["machine_secrets"].as_str().filter(|_| version == 0) else { return Some(stored) };
        serde_json::to_value(Model::from_file(diags, text)?).ok()
    }
}
