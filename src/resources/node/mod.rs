//! `talos_proxmox_node`.

use std::sync::Arc;

use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use self::model::NodeModel;
use crate::lifecycle::decide::diff::other_identity;
use crate::lifecycle::node::Deletion;
use crate::plugin::{Key, Plan, Private, Report, Resource};
use crate::resources::machine::{MachineModel, apply, is_settled, plan, takeover};
use crate::resources::support::{Context, Fate, Input, Text, field};
use crate::talos::factory::Install;

mod adopt;

mod image;
mod inherit;
mod manifests;
mod model;
mod parse;

mod schema;
mod unclustered;

pub struct NodeResource(pub Arc<Context>);

impl NodeResource {
    async fn plan_new(&self, diags: &mut Diagnostics, config: NodeModel, fate: Option<Fate>) -> NodeModel {
        let mut model = config.filled(None, self.0.factory());
        check_new(&mut Input::configuration(diags), &model);
        model.machine_config = if model.cluster.is_null() { Value::Null } else { Value::Unknown };
        plan::create(diags, &self.0, model, fate).await
    }

    async fn plan_edit(
        &self,
        diags: &mut Diagnostics,
        prior: &NodeModel,
        config: NodeModel,
    ) -> Option<Plan<NodeModel>> {
        let model = config.filled(Some(prior), self.0.factory());
        let differs = |was: &Text, is: &Text| was.is_value() && is.is_value() && was != is;
        if model.cluster.is_null() && differs(&prior.installer_image, &model.installer_image) {
            let detail = format!(
                "{} has no `cluster`, so the provider holds no credentials for it and it keeps the Talos that it runs. \
                 Upgrade it to the new `installer_image` by your own means, or rebuild it with `-replace`.",
                model.hostname.clone().unwrap_or_default()
            );
            diags.warn("talos_version", "The node is not upgraded", detail);
        }
        if model.enrols_keys(prior) {
            check_new(&mut Input::configuration(diags), &model);
        }
        let [was, is] = [prior, &model].map(|model| field(&model.cluster, |handle| &handle.id));
        let foregone = Vec::from_iter(differs(&was, &is).then(other_identity));
        let (mut planned, replace) = plan::update(diags, &self.0, prior, model.clone(), foregone).await?;
        planned.plan_manifests(&self.0, prior, &model);
        Some((planned, replace))
    }
}

/// Rules that only a node which is yet to be installed has to keep.
fn check_new(input: &mut Input<'_>, config: &NodeModel) {
    input.at("started").require(
        !config.cluster.is_value() || config.common.started != false.into(),
        "A new node has to boot",
        "must be true: a node takes its config at its first boot",
    );
    let source = image::source(&mut Input::state(&mut Diagnostics::default()), &config.image);
    let (implied, stated) = (source.and_then(|source| source.install()), config.install.as_deref_option());
    let build = image::build(&mut Input::state(&mut Diagnostics::default()), config);
    if let Some(build) = build.filter(|build| build.needs_iso()) {
        let detail = format!(
            "would enforce nothing from a disk image: on Talos {}, only the ISO has keys for the firmware to enrol. Use \
             `install = \"iso\"` and no `image` but an ISO, or Talos 1.14",
            build.version
        );
        let is_copied = implied.or(stated.and_then(|install| install.parse().ok())) == Some(Install::DiskImage);
        input.at("secure_boot").require(!is_copied, "Secure Boot needs the ISO", detail);
    }
    if let Some((implied, install)) = implied.zip(stated) {
        let detail = format!("is {install}, but `image` is not of that kind; leave `install` out");
        input.at("install").require(implied.as_str() == install, "Conflicting image", detail);
    }
}

fn refuse_leaving<T>(diags: &mut Diagnostics) -> Option<T> {
    let detail = "This node has a `cluster`, which is what lets it be restarted and deleted safely. Put `cluster` back, \
        or remove the node.";
    diags.fail("cluster", "`cluster` cannot be removed", detail)
}

impl Resource for NodeResource {
    type Model = NodeModel;

    const IDENTITY: &'static [Key<NodeModel>] = &[takeover::identity()];

    fn schema(&self) -> Schema {
        schema::resource()
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        takeover::moved(diags, source_type, &stored)
    }

    fn private(model: &mut NodeModel) -> Option<&mut dyn Private> {
        Some(&mut model.common.outputs.memo)
    }

    async fn validate(&self, diags: &mut Diagnostics, mut config: NodeModel) {
        // A node that was taken over inherits, and only the plan knows whether this is one.
        config.common.inherited = Value::Unknown;
        config.common.await_inheritance();
        // A `cluster` that is still unknown may turn out to be null.
        if !(config.cluster.is_unknown() && config.role.is_null()) {
            plan::validate(diags, &self.0, &config.filled(None, None)).await;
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
        let (mut planned, replace) = match (prior.cluster.is_null(), config.cluster.is_null()) {
            (true, false) => (adopt::plan(diags, &self.0, &prior, config.clone()).await?, Vec::new()),
            (false, true) => refuse_leaving(diags)?,
            _ => self.plan_edit(diags, &prior, config.clone()).await?,
        };
        let is_adoption = prior.cluster.is_null() && !config.cluster.is_null();
        let is_open = is_adoption || (prior.common.inherited.is_value() && !is_settled(&config));
        let is_same = planned.cluster == prior.cluster && planned.common.outputs.change == prior.common.outputs.change;
        if is_same || planned.cluster.is_null() {
            planned.machine_config = prior.machine_config;
        } else if !is_open && is_settled(&planned) && planned.has_secrets(&self.0) {
            planned = planned.with_machine_config(&self.0);
        } else {
            planned.machine_config = Value::Unknown;
        }
        Some((planned.planned(is_open), replace))
    }

    fn plan_destroy(&self, diags: &mut Diagnostics, prior: NodeModel) {
        plan::destroy(diags, &self.0, &prior.restored());
    }

    async fn create(&self, diags: &mut Diagnostics, config: NodeModel) -> Option<NodeModel> {
        let created = apply::create(diags, &self.0, config.filled(None, self.0.factory()), &[]).await?;
        Some(created.with_machine_config(&self.0))
    }

    async fn read(&self, diags: &mut Diagnostics, state: NodeModel) -> Option<Value<NodeModel>> {
        Some(
            apply::refresh(diags, &self.0, state.restored())
                .await?
                .map(|state| state.with_machine_config(&self.0).stored()),
        )
    }

    async fn update(&self, diags: &mut Diagnostics, [prior, planned, config]: [NodeModel; 3]) -> Option<NodeModel> {
        let (shown, planned, prior) = (planned.machine_config.clone(), planned.restored(), prior.before(&config));
        let mut state = if prior.cluster.is_null() && !config.cluster.is_null() {
            Box::pin(adopt::apply(diags, &self.0, &prior, planned, config)).await
        } else {
            let model = config.filled(Some(&prior), self.0.factory());
            let mut state = apply::update(diags, &self.0, &prior, planned.clone(), model).await;
            state.iter_mut().filter(|_| diags.errors.is_empty()).for_each(|state| state.keep_manifests(&planned));
            state
        };
        state.iter_mut().filter(|_| diags.errors.is_empty()).for_each(|state| state.machine_config = shown.clone());
        state.map(|state| state.with_machine_config(&self.0).stored())
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: NodeModel) -> Option<()> {
        apply::delete(diags, &self.0, &prior.restored(), Deletion::Removal).await
    }

    async fn delete_replaced(&self, diags: &mut Diagnostics, prior: NodeModel) -> Option<()> {
        apply::delete(diags, &self.0, &prior.restored(), Deletion::Replacement).await
    }

    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<NodeModel> {
        takeover::import(diags, &self.0, id).await.map(NodeModel::stored)
    }

    fn arguments(state: NodeModel) -> NodeModel {
        let fill = |config: NodeModel| {
            let prior = state.clone().before(&config);
            config.filled(Some(&prior), None)
        };
        takeover::writable(state.clone().restored().into_arguments(), fill)
    }
}
