//! The ephemeral resource `talos_machine_secrets`.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{DataSource, Diagnostics};

use super::client_configuration::ClientConfiguration;
use super::{DEFAULT_TALOS_VERSION, secrets};
use crate::plugin::attributes::{as_computed, attributes, computed, defaulted, schema};
use crate::resources::shared::machine_secrets::{self, MachineSecrets};
use crate::resources::support::{Text, Unset};

/// The result of `talos_machine_secrets`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    talos_version: Text,
    machine_secrets: Value<MachineSecrets>,
    client_configuration: Value<ClientConfiguration>,
}

/// Generates secrets that only a write-only argument can keep.
pub struct EphemeralSecrets;

#[async_trait]
impl DataSource for EphemeralSecrets {
    type State<'a> = Model;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        let output = |fields, description| computed(AttributeType::AttributeSingle(as_computed(fields)), description);
        let attributes = attributes([
            ("talos_version", defaulted(AttributeType::String, "Without effect on the secrets. Default: `v1.13`.")),
            ("machine_secrets", output(machine_secrets::schema(computed), "The cluster's identity, tokens and CAs.")),
            ("client_configuration", output(ClientConfiguration::attributes(), "Admin credentials, for a year.")),
        ]);
        let description = "New secrets at every plan and every apply. Write them to a secret store once, and configure \
                           nodes only from that store.";
        Some(schema(0, description, attributes))
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: Model) -> Option<()> {
        config.talos_version.as_deref_option().map_or(Some(()), |version| super::contract(diags, version).map(drop))
    }

    async fn read<'a>(&self, diags: &mut Diagnostics, mut config: Model, _: ValueEmpty) -> Option<Model> {
        let secrets = machine_secrets::generate(diags).await?;
        config.talos_version.default_to(DEFAULT_TALOS_VERSION);
        config.machine_secrets = Value::Value(MachineSecrets::from(&secrets));
        config.client_configuration = Value::Value(secrets::issue(diags, &secrets)?);
        Some(config)
    }
}
