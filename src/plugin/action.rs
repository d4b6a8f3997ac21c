//! What an action implements, and the same with its types erased.

use std::sync::Arc;

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;

use super::codec::Checked;
use super::diagnostics::Report;
use super::dispatch::Erased;
use super::proto::DynamicValue;

/// Shows a line to the user while an action runs.
pub type Progress = Arc<dyn Fn(String) + Send + Sync>;

/// Something that is done once and leaves no state. `None` always comes with an error.
pub trait Action: Send + Sync + 'static {
    /// Its `config` block.
    type Config: DeserializeOwned + Send + Sync;

    /// That block's schema.
    fn schema(&self) -> Schema;

    /// Checks what needs no provider settings. Anything may still be unknown.
    fn validate(&self, diags: &mut Diagnostics, config: &Self::Config);

    /// Says what can be known of a run that is about to be approved.
    fn plan(&self, diags: &mut Diagnostics, config: &Self::Config) -> impl Future<Output = ()> + Send {
        async {
            self.validate(diags, config);
        }
    }

    /// Does it.
    fn invoke(
        &self,
        diags: &mut Diagnostics,
        config: &Self::Config,
        progress: Progress,
    ) -> impl Future<Output = Option<()>> + Send;
}

#[async_trait]
pub(super) trait AnyAction: Send + Sync {
    fn schema(&self) -> &Schema;
    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    async fn plan(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    async fn invoke(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>, progress: Progress) -> Option<()>;
}

impl<A: Action> Erased<A> {
    fn arguments(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<A::Config> {
        let config: tf_provider::value::Value<A::Config> = Checked::new(diags, &self.kind, config)?.decode(diags)?;
        config.as_option().or_else(|| diags.fail("", "Missing `config`", "This action needs a `config` block."))
    }
}

#[async_trait]
impl<A: Action> AnyAction for Erased<A> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        let config = self.arguments(diags, config)?;
        self.served.validate(diags, &config);
        // The plan would show them twice.
        diags.warnings.clear();
        diags.passed()
    }

    async fn plan(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        let config = self.arguments(diags, config)?;
        self.served.plan(diags, &config).await;
        diags.passed()
    }

    async fn invoke(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>, progress: Progress) -> Option<()> {
        let config = self.arguments(diags, config)?;
        self.served.invoke(diags, &config, progress).await
    }
}
