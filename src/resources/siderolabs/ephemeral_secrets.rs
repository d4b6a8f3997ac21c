//! The ephemeral resource `talos_machine_secrets`.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use super::client_configuration::ClientConfiguration;
use super::{DEFAULT_TALOS_VERSION, secrets};
use crate::plugin::DataSource;
use crate::plugin::attributes::schema;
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

impl DataSource for EphemeralSecrets {
    type Model = Model;

    fn schema(&self) -> Schema {
        let attributes = secrets::shared_attributes(
            "Without effect on the secrets. Default: `v1.13`.",
            "Admin credentials, for a year.",
        );
        let description = "New secrets at every plan and every apply. Write them to a secret store once, and configure \
                           nodes only from that store.";
        schema(0, description, attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.talos_version.as_deref_option().and_then(|version| super::contract(diags, version));
    }

    async fn read(&self, diags: &mut Diagnostics, mut config: Model) -> Option<Model> {
        let secrets = machine_secrets::generate(diags).await?;
        config.talos_version.default_to(DEFAULT_TALOS_VERSION);
        config.machine_secrets = Value::Value(MachineSecrets::from(&secrets));
        config.client_configuration = Value::Value(secrets::issue(diags, &secrets)?);
        Some(config)
    }
}
