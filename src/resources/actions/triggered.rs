//! An action as a resource: it runs when that is created, and whenever its `triggers` change.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;

use crate::plugin::attributes::{optional, schema, string_map, with};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Action, Plan, Resource};
use crate::resources::support::TextMap;

pub struct Triggered<A>(pub A);

#[derive(Serialize, Deserialize)]
pub struct Model<C> {
    #[serde(flatten)]
    config: C,
    triggers: TextMap,
}

impl<A: Action> Triggered<A> {
    /// A failure stores nothing, so the next apply runs it again. Its progress is in the log.
    async fn run(&self, diags: &mut Diagnostics, model: Model<A::Config>) -> Option<Model<A::Config>> {
        self.0.invoke(diags, &model.config, Arc::new(drop)).await.map(|()| model)
    }
}

impl<A: Action<Config: Serialize>> Resource for Triggered<A> {
    type Model = Model<A::Config>;

    fn schema(&self) -> Schema {
        let action = self.0.schema().block;
        let triggers = optional(string_map(), "Any values, such as a date. Default: none.");
        let effects =
            [(OnChange::Nothing, &["*"][..]), (OnChange::Varies("does it again, and replaces nothing"), &["triggers"])];
        let description = format!(
            "{} It does so when it is created and when `triggers` change, for a CLI that has no actions.",
            action.description.content
        );
        schema(0, &description, with_effects(with(action.attributes, [("triggers", triggers)]), &effects))
    }

    async fn validate(&self, diags: &mut Diagnostics, model: Self::Model) {
        self.0.validate(diags, &model.config);
    }

    async fn plan_create(&self, diags: &mut Diagnostics, model: Self::Model) -> Self::Model {
        self.0.plan(diags, &model.config).await;
        model
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: Self::Model,
        model: Self::Model,
    ) -> Option<Plan<Self::Model>> {
        if model.triggers != prior.triggers {
            self.0.plan(diags, &model.config).await;
        }
        Some((model, Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, model: Self::Model) -> Option<Self::Model> {
        self.run(diags, model).await
    }

    async fn update(&self, diags: &mut Diagnostics, [prior, planned, _]: [Self::Model; 3]) -> Option<Self::Model> {
        if planned.triggers == prior.triggers { Some(planned) } else { self.run(diags, planned).await }
    }
}
