//! The resource `talos_machine_bootstrap`.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::caller::Caller;
use super::connection::{Access, Client, exactly_one};
use crate::plugin::attributes::{computed, schema, with};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Key, Plan, Resource};
use crate::resources::support::{Input, Text, outcome, text};

const ID: &str = "machine_bootstrap";

/// The state of `talos_machine_bootstrap`.
#[derive(Default, Serialize, Deserialize)]
pub struct Model {
    id: Text,
    #[serde(flatten)]
    access: Access,
    client_configuration_wo: Client,
}

impl Model {
    fn into_state(self) -> Self {
        Self { id: text(ID), access: self.access.filled(), client_configuration_wo: Value::Null }
    }
}

/// Starts etcd when it is created. Nothing else about it calls a node.
pub struct BootstrapResource(pub Caller);

impl Resource for BootstrapResource {
    type Model = Model;

    const IDENTITY: &'static [Key<Model>] =
        &[Key::text("id", "Always `machine_bootstrap`. An import calls no node.", |_| text(ID))];

    fn schema(&self) -> Schema {
        let id = computed(AttributeType::String, "Always `machine_bootstrap`.");
        let attributes = with(Access::attributes_with_write_only(&["create"]), [("id", id)]);
        let attributes = with_effects(attributes, &[(OnChange::Nothing, &["*"])]);
        schema(1, "Starts etcd on one control plane, unless the cluster has one.", attributes)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        let mut input = Input::configuration(diags);
        config.access.validate(&mut input);
        exactly_one(
            &mut input,
            "client_configuration",
            &config.access.client_configuration,
            &config.client_configuration_wo,
        );
    }

    async fn plan_create(&self, _: &mut Diagnostics, config: Model) -> Model {
        config.into_state()
    }

    async fn plan_update(&self, _: &mut Diagnostics, _: Model, config: Model) -> Option<Plan<Model>> {
        Some((config.into_state(), Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let call = self.0.prepare(diags, (&config.access, &config.client_configuration_wo), "create")?;
        let skipped = call.run(diags, "bootstrap", call.machine.bootstrap(&call.op)).await?;
        outcome::report(diags, skipped);
        Some(config.into_state())
    }

    async fn import(&self, _: &mut Diagnostics, _: &str) -> Option<Model> {
        Some(Model::default().into_state())
    }
}
