//! Everything that one provider serves.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use tf_provider::schema::Schema;
use tf_provider::{Diagnostics, Function};

use super::action::{Action, AnyAction};
use super::codec::{self, Checked};
use super::data_source::{AnyDataSource, DataSource};
use super::dispatch::{AnyResource, Erased};
use super::function::{self, AnyFunction};
use super::list::{AnyList, List};
use super::proto::DynamicValue;
use super::resource::Resource;

/// The provider block.
pub trait Provider: Send + Sync + 'static {
    /// The block's model.
    type Config: DeserializeOwned;

    /// The block's schema.
    fn schema(&self) -> Schema;

    /// Checks the block, in which anything may still be unknown.
    fn validate(&self, diags: &mut Diagnostics, config: Self::Config);

    /// Takes the block. It is called once, before any read, plan or apply.
    fn configure(&self, diags: &mut Diagnostics, config: Self::Config);

    /// The user pressed Ctrl-C: running handlers must return soon, with the state that they have.
    fn stop(&self);
}

pub(super) trait AnyProvider: Send + Sync {
    fn schema(&self) -> Schema;
    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    fn configure(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()>;
    fn stop(&self);
}

impl<P: Provider> AnyProvider for P {
    fn schema(&self) -> Schema {
        Provider::schema(self)
    }

    fn validate(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        decode(self, diags, config).map(|config| Provider::validate(self, diags, config))
    }

    fn configure(&self, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<()> {
        decode(self, diags, config).map(|config| Provider::configure(self, diags, config))
    }

    fn stop(&self) {
        Provider::stop(self);
    }
}

fn decode<P: Provider>(provider: &P, diags: &mut Diagnostics, config: Option<&DynamicValue>) -> Option<P::Config> {
    Checked::new(diags, &codec::object_type(&Provider::schema(provider)), config)?.decode(diags)
}

/// A provider with all of its types and functions, each under its full name.
pub struct Registry {
    pub(super) provider: Box<dyn AnyProvider>,
    pub(super) resources: BTreeMap<&'static str, Box<dyn AnyResource>>,
    pub(super) data_sources: BTreeMap<&'static str, Box<dyn AnyDataSource>>,
    pub(super) ephemerals: BTreeMap<&'static str, Box<dyn AnyDataSource>>,
    pub(super) functions: BTreeMap<&'static str, Box<dyn AnyFunction>>,
    pub(super) lists: BTreeMap<&'static str, Box<dyn AnyList>>,
    pub(super) actions: BTreeMap<&'static str, Arc<dyn AnyAction>>,
}

impl Registry {
    /// A provider that serves nothing yet.
    pub fn new(provider: impl Provider) -> Self {
        Self {
            provider: Box::new(provider),
            resources: BTreeMap::new(),
            data_sources: BTreeMap::new(),
            ephemerals: BTreeMap::new(),
            functions: BTreeMap::new(),
            lists: BTreeMap::new(),
            actions: BTreeMap::new(),
        }
    }

    /// Adds a managed resource.
    pub fn resource(&mut self, name: &'static str, resource: impl Resource) {
        self.resources.insert(name, Erased::new(resource.schema(), resource));
    }

    /// Adds a data source.
    pub fn data_source(&mut self, name: &'static str, source: impl DataSource) {
        self.data_sources.insert(name, Erased::new(source.schema(), source));
    }

    /// Adds an ephemeral resource. None of ours holds anything to renew or to close, so each is a data source whose
    /// result is never stored.
    pub fn ephemeral(&mut self, name: &'static str, source: impl DataSource) {
        self.ephemerals.insert(name, Erased::new(source.schema(), source));
    }

    /// Adds a list of the resources of this name.
    pub fn list(&mut self, name: &'static str, list: impl List) {
        self.lists.insert(name, Erased::new(list.schema(), list));
    }

    /// Adds an action.
    pub fn action(&mut self, name: &'static str, action: impl Action) {
        let erased: Box<dyn AnyAction> = Erased::new(action.schema(), action);
        self.actions.insert(name, erased.into());
    }

    /// Adds a function.
    pub fn function(&mut self, name: &'static str, function: impl Function + 'static) {
        if let Some(schema) = function.schema(&mut Diagnostics::default()) {
            self.functions.insert(name, Box::new(function::Erased { function, schema }));
        }
    }
}
