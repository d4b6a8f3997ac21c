//! What a data source implements, and the same with its types erased.

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;

use super::codec::{self, Checked};
use super::diagnostics::Report;
use super::dispatch::Erased;
use super::proto::DynamicValue;

/// A data source or an ephemeral resource, written against its model alone. `None` always comes with an error.
pub trait DataSource: Send + Sync + 'static {
    /// Its attributes.
    type Model: Serialize + DeserializeOwned + Send;

    /// Its schema.
    fn schema(&self) -> Schema;

    /// Checks a configuration, in which anything may still be unknown.
    fn validate(&self, _diags: &mut Diagnostics, _config: Self::Model) {}

    /// Fills in the rest.
    fn read(&self, diags: &mut Diagnostics, config: Self::Model) -> impl Future<Output = Option<Self::Model>> + Send;
}

#[async_trait]
pub(super) trait AnyDataSource: Send + Sync {
    fn schema(&self) -> &Schema;
    async fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    async fn read(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<DynamicValue>;
}

#[async_trait]
impl<D: DataSource> AnyDataSource for Erased<D> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        let config = Checked::new(diags, &self.kind, config)?.decode(diags)?;
        self.served.validate(diags, config);
        diags.passed()
    }

    async fn read(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<DynamicValue> {
        let config = Checked::new(diags, &self.kind, config)?.decode(diags)?;
        let state = self.served.read(diags, config).await?;
        codec::encode(diags, &state)
    }
}
