//! `talos_proxmox_node`.

mod adopt;
mod apply;
mod image;
mod inherit;
mod model;
mod parse;
mod plan;
mod schema;
mod unclustered;

use std::sync::Arc;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::schema::Schema;
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, Diagnostics, Resource};

use self::model::NodeModel;
use self::unclustered::Unclustered;
use crate::lifecycle::node::Deletion;
use crate::plugin::{Managed, Report};
use crate::resources::machine::takeover;
use crate::resources::support::{Context, Fate, Plain};

/// A node with `cluster` is this module's business, and one without is handed on.
pub struct NodeResource(Arc<Context>, Unclustered);

impl NodeResource {
    pub fn new(context: Arc<Context>) -> Self {
        Self(context.clone(), Unclustered::new(context))
    }

    async fn plan_new(&self, diags: &mut Diagnostics, config: State, fate: Option<Fate>) -> Option<(State, Private)> {
        let planned = match config.as_option()? {
            config if config.cluster.is_null() => self.1.plan_create(diags, config, fate).await,
            config => plan::create(diags, &self.0, config, fate).await,
        };
        Some((planned.into(), None))
    }
}

fn refuse_leaving<T>(diags: &mut Diagnostics) -> Option<T> {
    let detail = "This node has a `cluster`, which is what lets it be restarted and deleted safely. Put `cluster` back, \
        or remove the node.";
    diags.fail(AttributePath::new("cluster"), "`cluster` cannot be removed", detail)
}

/// Left by a destroy plan for its Delete. The Delete of a replacement gets the create plan's data instead, and this
/// is the only way in which it can tell.
#[derive(Serialize, Deserialize)]
pub struct PlannedRemoval {
    removal: bool,
}

type State = Value<NodeModel>;
type Private = Option<PlannedRemoval>;

#[async_trait]
impl Managed for NodeResource {
    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        takeover::moved(diags, source_type, &stored)
    }

    async fn plan_replacement<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State,
        config: State,
        _: ValueEmpty,
    ) -> Option<(State, Private)> {
        self.plan_new(diags, config, None).await
    }
}

#[async_trait]
impl Resource for NodeResource {
    type State<'a> = State;
    type PrivateState<'a> = Private;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(schema::resource())
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: State) -> Option<()> {
        // A node that was taken over inherits, and only the plan knows whether this is one.
        let mut config = NodeModel { inherited: Value::Unknown, ..config.as_option()? };
        config.hardware.await_inheritance();
        match config {
            config if config.cluster.is_null() => self.1.validate(diags, config).await,
            // A `cluster` that is still unknown may turn out to be null.
            config if config.cluster.is_unknown() && config.role.is_null() => {}
            config => plan::validate(diags, &self.0, config).await,
        }
        diags.warnings.clear();
        diags.passed()
    }

    async fn read<'a>(
        &self,
        diags: &mut Diagnostics,
        state: State,
        _: Private,
        _: ValueEmpty,
    ) -> Option<(State, Private)> {
        let state = match state.as_option()?.restored() {
            state if state.cluster.is_null() => self.1.read(diags, state).await,
            state => apply::refresh(diags, &self.0, state).await,
        };
        Some((state?.map(NodeModel::stored), None))
    }

    async fn plan_create<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State,
        config: State,
        _: ValueEmpty,
    ) -> Option<(State, Private)> {
        self.plan_new(diags, config, Some(Fate::Created)).await
    }

    async fn plan_update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State,
        _: State,
        config: State,
        _: Private,
        _: ValueEmpty,
    ) -> Option<(State, Private, Vec<AttributePath>)> {
        let config = config.as_option()?;
        let prior = prior.as_option()?.before(&config);
        let (planned, replace) = match (prior.cluster.is_null(), config.cluster.is_null()) {
            (true, true) => self.1.plan_update(diags, prior.clone(), config.clone()).await?,
            (true, false) => (adopt::plan(diags, &self.0, &prior, config.clone()).await?, Vec::new()),
            (false, true) => refuse_leaving(diags)?,
            (false, false) => plan::update(diags, &self.0, &prior, config.clone()).await?,
        };
        Some((planned.planned(&prior, &config).into(), None, replace))
    }

    async fn plan_destroy<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State,
        _: Private,
        _: ValueEmpty,
    ) -> Option<Private> {
        match prior.as_option()?.restored() {
            prior if prior.cluster.is_null() => self.1.plan_destroy(diags, prior),
            prior => plan::destroy(diags, &self.0, &prior)?,
        }
        diags.passed().map(|()| Some(PlannedRemoval { removal: true }))
    }

    async fn create<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State,
        config: State,
        _: Private,
        _: ValueEmpty,
    ) -> Option<(State, Private)> {
        let state = match config.as_option()? {
            config if config.cluster.is_null() => self.1.create(diags, config).await,
            config => apply::create(diags, &self.0, config).await,
        };
        Some((state?.into(), None))
    }

    async fn update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State,
        planned: State,
        config: State,
        _: Private,
        _: ValueEmpty,
    ) -> Option<(State, Private)> {
        let (planned, config) = (planned.as_option()?.restored(), config.as_option()?);
        let prior = prior.as_option()?.before(&config);
        let state = match (prior.cluster.is_null(), config.cluster.is_null()) {
            (true, true) => self.1.update(diags, prior, planned, config).await,
            (true, false) => Box::pin(adopt::apply(diags, &self.0, &prior, planned, config)).await,
            (false, _) => Box::pin(apply::update(diags, &self.0, &prior, planned, config)).await,
        };
        Some((state?.stored().into(), None))
    }

    async fn destroy<'a>(&self, diags: &mut Diagnostics, prior: State, private: Private, _: ValueEmpty) -> Option<()> {
        let why =
            if private.is_some_and(|planned| planned.removal) { Deletion::Removal } else { Deletion::Replacement };
        match prior.as_option()?.restored() {
            prior if prior.cluster.is_null() => self.1.delete(diags, prior).await,
            prior => apply::delete(diags, &self.0, &prior, why).await,
        }
    }

    async fn import<'a>(&self, diags: &mut Diagnostics, id: String) -> Option<(State, Private)> {
        Some((self.1.import(diags, &id).await?.stored().into(), None))
    }
}
