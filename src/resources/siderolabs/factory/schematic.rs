//! The resource `talos_image_factory_schematic`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::ask;
use crate::plugin::attributes::{attributes, computed, optional, schema};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Key, Plan, Report, Resource};
use crate::resources::support::{Context, Text, outcome, text};
use crate::talos::factory::SchematicId;
use crate::talos::schematic::Schematic;

/// The state of `talos_image_factory_schematic`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    schematic: Text,
}

impl Model {
    /// `None` while it is unknown, and after reporting a bad one.
    fn parse(&self, diags: &mut Diagnostics) -> Option<Schematic> {
        let at = || AttributePath::new("schematic");
        let source = if self.schematic.is_null() { "" } else { self.schematic.as_deref_option()? };
        match Schematic::from_loose_yaml(source) {
            Ok((schematic, ignored)) => {
                for part in ignored {
                    diags.warn(at(), "Part of the schematic is ignored", format!("`schematic`, {part}."));
                }
                Some(schematic)
            }
            Err(error) => diags.fail(at(), "Invalid schematic", format!("`schematic`, {error}.")),
        }
    }
}

/// Registers a schematic. A factory never forgets or deletes one, so read and delete make no call.
pub struct SchematicResource(pub Arc<Context>);

impl Resource for SchematicResource {
    type Model = Model;

    const IDENTITY: &'static [Key<Model>] =
        &[Key::text("id", "Its id at the image factory.", |schematic| schematic.id.clone())];

    fn schema(&self) -> Schema {
        let attributes = attributes([
            ("id", computed(AttributeType::String, "The id that the factory gave it.")),
            ("schematic", optional(AttributeType::String, "The schematic, as YAML. Default: the empty one.")),
        ]);
        let attributes =
            with_effects(attributes, &[(OnChange::Varies("gives a new `id`, and replaces nothing"), &["schematic"])]);
        schema(0, "A schematic in the image factory.", attributes)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.parse(diags);
    }

    /// The id is left unknown, since a factory that requires a login adds its owner to what it hashes.
    async fn plan_create(&self, diags: &mut Diagnostics, config: Model) -> Model {
        config.parse(diags);
        Model { id: Value::Unknown, ..config }
    }

    /// An edit of comments or layout keeps the id, and makes no call.
    async fn plan_update(&self, diags: &mut Diagnostics, prior: Model, config: Model) -> Option<Plan<Model>> {
        let wanted = config.parse(diags).map(|schematic| schematic.id());
        let stored = prior.parse(&mut Diagnostics::default()).map(|schematic| schematic.id());
        let id = if wanted.is_some() && wanted == stored { prior.id } else { Value::Unknown };
        Some((Model { id, ..config }, Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let schematic = config.parse(diags)?;
        let id = ask(diags, &self.0, "Cannot register the schematic", |factory| factory.submit(&schematic)).await?;
        Some(Model { id: text(id), ..config })
    }

    async fn update(&self, diags: &mut Diagnostics, [_, planned, config]: [Model; 3]) -> Option<Model> {
        if planned.id.is_value() { Some(planned) } else { self.create(diags, config).await }
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<Model> {
        const SUMMARY: &str = "Cannot import the schematic";
        let Ok(id) = id.parse::<SchematicId>() else {
            return outcome::malformed_id(diags, id, "64 lower-case hex digits");
        };
        match ask(diags, &self.0, SUMMARY, |factory| factory.schematic(&id)).await? {
            Some(schematic) => Some(Model { id: text(id), schematic: text(schematic) }),
            None => diags.fail("", SUMMARY, format!("The image factory does not know {id}.")),
        }
    }
}
