//! What a managed resource implements.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tf_provider::schema::Schema;
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::diagnostics::Report;
use super::identity::Key;

/// A planned state, and the attributes that make it a replacement.
pub type Plan<M> = (M, Vec<AttributePath>);

/// A managed resource, written against its model alone. `None` always comes with an error.
pub trait Resource: Send + Sync + 'static {
    /// Its attributes.
    type Model: Serialize + DeserializeOwned + Send + Sync;

    /// What names one of its objects for good. A type that can be imported has some.
    const IDENTITY: &'static [Key<Self::Model>] = &[];

    /// Its schema.
    fn schema(&self) -> Schema;

    /// The part of a model that the CLI keeps for us beside the attributes, and shows to nobody.
    fn private(_model: &mut Self::Model) -> Option<&mut dyn Private> {
        None
    }

    /// Rewrites state stored under an older schema version. Added and dropped attributes need no help.
    fn migrate(&self, _diags: &mut Diagnostics, _version: i64, stored: Json) -> Option<Json> {
        Some(stored)
    }

    /// Turns the stored state of another type into ours, for a `moved` block. The provider may not be configured yet,
    /// and `read` follows. Attributes that are left out are null.
    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, _stored: Json) -> Option<Json> {
        unsupported_move(diags, source_type)
    }

    /// Checks what needs no provider settings. Its warnings are dropped, or the plan would show them twice.
    fn validate(&self, diags: &mut Diagnostics, config: Self::Model) -> impl Future<Output = ()> + Send;

    /// Plans a new object.
    fn plan_create(&self, diags: &mut Diagnostics, config: Self::Model) -> impl Future<Output = Self::Model> + Send;

    /// Plans the new half of a replacement, whose old half has just been through `plan_update`. The configuration comes
    /// with that plan's private data, and this plan's goes to the delete.
    fn plan_replacement(
        &self,
        diags: &mut Diagnostics,
        config: Self::Model,
    ) -> impl Future<Output = Self::Model> + Send {
        self.plan_create(diags, config)
    }

    /// Plans for an object that exists.
    fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: Self::Model,
        config: Self::Model,
    ) -> impl Future<Output = Option<Plan<Self::Model>>> + Send;

    /// Plans a removal. A replacement makes no such plan.
    fn plan_destroy(&self, _diags: &mut Diagnostics, _prior: Self::Model) {}

    /// A failure after something may have been made returns a state too, which the CLI keeps as tainted.
    fn create(&self, diags: &mut Diagnostics, config: Self::Model) -> impl Future<Output = Option<Self::Model>> + Send;

    /// Null for what is proven gone.
    fn read(
        &self,
        _diags: &mut Diagnostics,
        state: Self::Model,
    ) -> impl Future<Output = Option<Value<Self::Model>>> + Send {
        async { Some(state.into()) }
    }

    /// Carries out a plan, given with the prior state and the configuration. What is write-only is in that alone.
    fn update(
        &self,
        _diags: &mut Diagnostics,
        [_, planned, _]: [Self::Model; 3],
    ) -> impl Future<Output = Option<Self::Model>> + Send {
        async { Some(planned) }
    }

    /// Removes an object.
    fn delete(&self, _diags: &mut Diagnostics, _prior: Self::Model) -> impl Future<Output = Option<()>> + Send {
        async { Some(()) }
    }

    /// Removes the old half of a replacement.
    fn delete_replaced(&self, diags: &mut Diagnostics, prior: Self::Model) -> impl Future<Output = Option<()>> + Send {
        self.delete(diags, prior)
    }

    /// The state of the object with this id. `read` follows.
    fn import(&self, diags: &mut Diagnostics, _id: &str) -> impl Future<Output = Option<Self::Model>> + Send {
        async { no_import(diags, "Create it instead.") }
    }

    /// The arguments that describe an imported object, for generated HCL. What only the provider sets is left out anyway.
    fn arguments(state: Self::Model) -> Self::Model {
        state
    }
}

/// A value that is kept as private data.
pub trait Private {
    /// Takes what was stored. What cannot be read is another release's, and counts as nothing.
    fn load(&mut self, stored: Json);
    /// What to store.
    fn save(&self) -> Json;
}

impl<T: Default + Serialize + DeserializeOwned> Private for T {
    fn load(&mut self, stored: Json) {
        *self = serde_json::from_value(stored).unwrap_or_default();
    }

    fn save(&self) -> Json {
        serde_json::to_value(self).unwrap_or_default()
    }
}

/// Refuses an import.
pub fn no_import<T>(diags: &mut Diagnostics, advice: &str) -> Option<T> {
    diags.fail("", "This resource cannot be imported", advice)
}

/// Refuses a `moved` block.
pub fn unsupported_move<T>(diags: &mut Diagnostics, source_type: &str) -> Option<T> {
    let detail = format!("This type cannot take the state of `{source_type}`. Use `removed` and `import` blocks.");
    diags.fail("", "Unsupported move", detail)
}
