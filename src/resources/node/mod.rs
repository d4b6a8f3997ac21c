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
use serde_json::Value as Json;
use tf_provider::schema::Schema;
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use self::model::NodeModel;
use self::unclustered::Unclustered;
use crate::lifecycle::node::Deletion;
use crate::plugin::{Plan, Report, Resource};
use crate::resources::machine::takeover;
use crate::resources::support::{Context, Fate};

/// A node with `cluster` is this module's business, and one without is handed on.
pub struct NodeResource(Arc<Context>, Unclustered);

impl NodeResource {
    pub fn new(context: Arc<Context>) -> Self {
        Self(context.clone(), Unclustered::new(context))
    }

    async fn plan_new(&self, diags: &mut Diagnostics, config: NodeModel, fate: Option<Fate>) -> NodeModel {
        match config.cluster.is_null() {
            true => self.1.plan_create(diags, config, fate).await,
            false => plan::create(diags, &self.0, config, fate).await,
        }
    }

    async fn remove(&self, diags: &mut Diagnostics, prior: NodeModel, why: Deletion) -> Option<()> {
        match prior.restored() {
            prior if prior.cluster.is_null() => self.1.delete(diags, prior).await,
            prior => apply::delete(diags, &self.0, &prior, why).await,
        }
    }
}

fn refuse_leaving<T>(diags: &mut Diagnostics) -> Option<T> {
    let detail = "This node has a `cluster`, which is what lets it be restarted and deleted safely. Put `cluster` back, \
        or remove the node.";
    diags.fail(AttributePath::new("cluster"), "`cluster` cannot be removed", detail)
}

#[async_trait]
impl Resource for NodeResource {
    type Model = NodeModel;

    fn schema(&self) -> Schema {
        schema::resource()
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        takeover::moved(diags, source_type, &stored)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: NodeModel) {
        // A node that was taken over inherits, and only the plan knows whether this is one.
        let mut config = NodeModel { inherited: Value::Unknown, ..config };
        config.hardware.await_inheritance();
        match config {
            config if config.cluster.is_null() => self.1.validate(diags, config).await,
            // A `cluster` that is still unknown may turn out to be null.
            config if config.cluster.is_unknown() && config.role.is_null() => {}
            config => plan::validate(diags, &self.0, config).await,
        }
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: NodeModel) -> NodeModel {
        self.plan_new(diags, config, Some(Fate::Created)).await
    }

    async fn plan_replacement(&self, diags: &mut Diagnostics, config: NodeModel) -> NodeModel {
        self.plan_new(diags, config, None).await
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: NodeModel,
        config: NodeModel,
    ) -> Option<Plan<NodeModel>> {
        let prior = prior.before(&config);
        let (planned, replace) = match (prior.cluster.is_null(), config.cluster.is_null()) {
            (true, true) => self.1.plan_update(diags, prior.clone(), config.clone()).await?,
            (true, false) => (adopt::plan(diags, &self.0, &prior, config.clone()).await?, Vec::new()),
            (false, true) => refuse_leaving(diags)?,
            (false, false) => plan::update(diags, &self.0, &prior, config.clone()).await?,
        };
        Some((planned.planned(&prior, &config), replace))
    }

    fn plan_destroy(&self, diags: &mut Diagnostics, prior: NodeModel) {
        match prior.restored() {
            prior if prior.cluster.is_null() => self.1.plan_destroy(diags, prior),
            prior => drop(plan::destroy(diags, &self.0, &prior)),
        }
    }

    async fn create(&self, diags: &mut Diagnostics, config: NodeModel) -> Option<NodeModel> {
        match config.cluster.is_null() {
            true => self.1.create(diags, config).await,
            false => apply::create(diags, &self.0, config).await,
        }
    }

    async fn read(&self, diags: &mut Diagnostics, state: NodeModel) -> Option<Value<NodeModel>> {
        let state = match state.restored() {
            state if state.cluster.is_null() => self.1.read(diags, state).await,
            state => apply::refresh(diags, &self.0, state).await,
        };
        Some(state?.map(NodeModel::stored))
    }

    async fn update(
        &self,
        diags: &mut Diagnostics,
        prior: NodeModel,
        planned: NodeModel,
        config: NodeModel,
    ) -> Option<NodeModel> {
        let (planned, prior) = (planned.restored(), prior.before(&config));
        let state = match (prior.cluster.is_null(), config.cluster.is_null()) {
            (true, true) => self.1.update(diags, prior, planned, config).await,
            (true, false) => Box::pin(adopt::apply(diags, &self.0, &prior, planned, config)).await,
            (false, _) => Box::pin(apply::update(diags, &self.0, &prior, planned, config)).await,
        };
        state.map(NodeModel::stored)
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: NodeModel) -> Option<()> {
        self.remove(diags, prior, Deletion::Removal).await
    }

    async fn delete_replaced(&self, diags: &mut Diagnostics, prior: NodeModel) -> Option<()> {
        self.remove(diags, prior, Deletion::Replacement).await
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<NodeModel> {
        self.1.import(diags, id).await.map(NodeModel::stored)
    }
}
