//! What a list resource implements, and the same with its types erased.

use async_trait::async_trait;
use serde::de::DeserializeOwned;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;

use super::codec::{self, Checked};
use super::diagnostics::Report;
use super::dispatch::Erased;
use super::identity;
use super::proto::{DynamicValue, ListEvent, ListRequest};
use super::resource::Resource;

/// An object that a list has found.
pub struct Listed<M> {
    /// What people know it by.
    pub name: String,
    /// As an import would give it.
    pub state: M,
}

/// A search for the objects of one resource type, for `terraform query`. `None` always comes with an error.
pub trait List: Send + Sync + 'static {
    /// The type that it lists, and whose name it has.
    type Of: Resource;
    /// Its `config` block.
    type Config: DeserializeOwned + Default + Send;

    /// That block's schema.
    fn schema(&self) -> Schema;

    /// Checks a configuration, in which anything may still be unknown.
    fn validate(&self, diags: &mut Diagnostics, config: Self::Config);

    /// Finds them all.
    fn list(
        &self,
        diags: &mut Diagnostics,
        config: Self::Config,
    ) -> impl Future<Output = Option<Vec<Listed<<Self::Of as Resource>::Model>>>> + Send;
}

#[async_trait]
pub(super) trait AnyList: Send + Sync {
    fn schema(&self) -> &Schema;
    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    async fn list(&self, diags: &mut Diagnostics, request: &ListRequest) -> Option<Vec<ListEvent>>;
}

impl<L: List> Erased<L> {
    /// The block may be left out.
    fn filter(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<L::Config> {
        let config: tf_provider::value::Value<L::Config> = Checked::new(diags, &self.kind, config)?.decode(diags)?;
        Some(config.unwrap_or_default())
    }
}

#[async_trait]
impl<L: List> AnyList for Erased<L> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        let config = self.filter(diags, config)?;
        self.served.validate(diags, config);
        diags.passed()
    }

    async fn list(&self, diags: &mut Diagnostics, request: &ListRequest) -> Option<Vec<ListEvent>> {
        let config = self.filter(diags, request.config.as_ref())?;
        let found = self.served.list(diags, config).await?;
        if usize::try_from(request.limit).is_ok_and(|limit| found.len() > limit) {
            let (all, limit) = (found.len(), request.limit);
            let detail = format!("There are {all}, and only the first {limit} are shown. Raise the list's `limit`.");
            diags.warn("", "The list is cut short", detail);
        }
        let event = |Listed { name, state }| {
            let identity = identity::of(L::Of::IDENTITY, &state);
            let state = if request.include_state { Some(codec::encode(diags, &state)?) } else { None };
            Some(ListEvent { identity, display_name: name, state, diagnostics: Vec::new() })
        };
        found.into_iter().map(event).collect()
    }
}
