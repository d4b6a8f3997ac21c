//! The resource `talos_machine_bootstrap`.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::caller::{Access, Caller};
use super::client_configuration::ClientConfiguration;
use super::connection::{self, Timeouts};
use crate::plugin::attributes::{attributes, computed, optional, schema};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Plan, Resource};
use crate::resources::support::{Text, outcome, text};

const ID: &str = "machine_bootstrap";

/// The state of `talos_machine_bootstrap`.
#[derive(Default, Serialize, Deserialize)]
pub struct Model {
    id: Text,
    node: Text,
    endpoint: Text,
    client_configuration: Value<ClientConfiguration>,
    client_configuration_wo: Value<ClientConfiguration>,
    timeouts: Timeouts,
}

impl Model {
    fn access(&self) -> Access<'_> {
        let Self { node, endpoint, timeouts, .. } = self;
        let (client, client_wo) = (&self.client_configuration, Some(&self.client_configuration_wo));
        Access { client, client_wo, endpoint, node, timeouts }
    }

    fn into_state(self) -> Self {
        Self { id: text(ID), endpoint: self.access().planned_endpoint(), client_configuration_wo: Value::Null, ..self }
    }
}

/// Starts etcd when it is created. Nothing else about it calls a node.
pub struct BootstrapResource(pub Caller);

#[async_trait]
impl Resource for BootstrapResource {
    type Model = Model;

    fn schema(&self) -> Schema {
        let attributes = attributes([
            ("id", computed(AttributeType::String, "Always `machine_bootstrap`.")),
            ("node", connection::node_attribute()),
            ("endpoint", connection::endpoint_attribute()),
            ("client_configuration", connection::client_attribute(optional)),
            ("client_configuration_wo", connection::write_only_client_attribute()),
            ("timeouts", connection::timeouts_attribute(&["create"])),
        ]);
        let attributes = with_effects(attributes, &[(OnChange::Nothing, &["*"])]);
        schema(1, "Starts etcd on one control plane, unless the cluster has one.", attributes)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.access().validate(diags);
    }

    async fn plan_create(&self, _: &mut Diagnostics, config: Model) -> Model {
        config.into_state()
    }

    async fn plan_update(&self, _: &mut Diagnostics, _: Model, config: Model) -> Option<Plan<Model>> {
        Some((config.into_state(), Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let call = self.0.prepare(diags, &config.access(), "create")?;
        let skipped = call.run(diags, "bootstrap", call.machine.bootstrap(&call.op)).await?;
        outcome::report(diags, skipped);
        Some(config.into_state())
    }

    async fn update(&self, _: &mut Diagnostics, [_, _, config]: [Model; 3]) -> Option<Model> {
        Some(config.into_state())
    }

    async fn import(&self, _: &mut Diagnostics, _: &str) -> Option<Model> {
        Some(Model::default().into_state())
    }
}
