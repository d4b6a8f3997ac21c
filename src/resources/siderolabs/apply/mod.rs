//! The resource `talos_machine_configuration_apply`.

mod model;
mod render;

use std::sync::OnceLock;

use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use self::model::Model;
use self::render::Payload;
use super::caller::Caller;
use super::connection::exactly_one;
use crate::lifecycle::unmanaged::{ApplyMode, Change, Delivery};
use crate::plugin::{Plan, Report, Resource, no_import};
use crate::resources::support::{Input, Text, outcome, text};

const NO_CREDENTIALS: &str = "Destroying sees only state, and `client_configuration_wo` is never stored. Use \
                              `client_configuration`, or set `on_destroy.reset` to false; apply that, then destroy.";

/// Sends a config when the node or the config changes, and at no other time.
pub struct ApplyResource(pub Caller);

impl ApplyResource {
    async fn plan(&self, diags: &mut Diagnostics, config: Model, prior: Option<&Model>) -> Model {
        let mut planned = config.with_defaults();
        let payload = render::render(diags, &mut planned, prior);
        planned.resolved_apply_mode = match (planned.mode(diags), &payload, prior) {
            (Some(ApplyMode::StagedIfNeedingReboot), Payload::Nothing, Some(prior)) => {
                text(if is_staged(&prior.resolved_apply_mode) { ApplyMode::Staged } else { ApplyMode::Auto })
            }
            (Some(ApplyMode::StagedIfNeedingReboot), Payload::Text(config), Some(prior))
                if prior.has_node_of(&planned) =>
            {
                self.foresee(diags, &planned, config).await
            }
            (Some(ApplyMode::StagedIfNeedingReboot) | None, ..) => Value::Unknown,
            (Some(mode), ..) => text(mode),
        };
        if matches!(payload, Payload::Nothing)
            && prior.is_some_and(|prior| is_staged(&prior.resolved_apply_mode))
            && planned.resolved_apply_mode.is_value()
            && !is_staged(&planned.resolved_apply_mode)
        {
            let detail = "The config is unchanged, so it is not sent again. It takes effect when the node next boots, \
                          if it has not since it was staged.";
            diags.warn("apply_mode", "A staged config stays staged", detail);
        }
        if planned.cannot_reset() {
            diags.warn("on_destroy", "The node cannot be reset", NO_CREDENTIALS);
        }
        planned.without_write_only()
    }

    /// Resolves `staged_if_needing_reboot` by a dry run. Without an answer it is left to the apply.
    async fn foresee(&self, diags: &mut Diagnostics, config: &Model, bytes: &str) -> Text {
        let Some(call) = self.0.prepare(diags, config.access(), "update") else { return Value::Unknown };
        match call.machine.needs_reboot(&call.op, bytes).await {
            Ok(false) => text(ApplyMode::Auto),
            Ok(true) => {
                warn_of_staging(diags, &call.machine.name());
                text(ApplyMode::Staged)
            }
            Err(error) => {
                let detail = format!("The apply asks again, and reboots in neither case: {error}.");
                diags.warn("apply_mode", "Cannot tell whether the change needs a reboot", detail);
                Value::Unknown
            }
        }
    }

    /// Sends what there is to send. `resolved` is the mode that the plan shows.
    async fn send(
        &self,
        diags: &mut Diagnostics,
        config: Model,
        prior: Option<&Model>,
        resolved: Text,
    ) -> Option<Model> {
        let mut model = config.with_defaults();
        model.resolved_apply_mode = resolved;
        let bytes = match render::render(diags, &mut model, prior) {
            Payload::Unknown => return None,
            Payload::Nothing => return Some(model.without_write_only()),
            Payload::Text(bytes) => bytes,
        };
        let asked = model.mode(diags)?;
        let mode = if is_staged(&model.resolved_apply_mode) { ApplyMode::Staged } else { asked };
        let change = Change { text: &bytes, mode, is_known: prior.is_some_and(|prior| prior.has_node_of(&model)) };
        let call = self.0.prepare(diags, model.access(), if prior.is_some() { "update" } else { "create" })?;
        let delivery = OnceLock::new();
        let ended = call.run(diags, "configure", call.machine.configure(&call.op, &change, &delivery)).await;
        // State follows what the node has. But a failed create would be tainted, and its replacement may reset the node.
        let delivery = *delivery.get().filter(|_| ended.is_some() || prior.is_some())?;

        let is_conditional = mode == ApplyMode::StagedIfNeedingReboot;
        if is_conditional && delivery == Delivery::Staged {
            warn_of_staging(diags, &call.machine.name());
        } else if mode == ApplyMode::Staged && delivery == Delivery::First {
            let detail = format!("{} was in maintenance mode, so its first config took effect.", call.machine.name());
            diags.warn("apply_mode", "The config was not staged", detail);
        }
        if model.resolved_apply_mode.is_unknown() {
            let conditional = if delivery == Delivery::Staged { ApplyMode::Staged } else { ApplyMode::Auto };
            model.resolved_apply_mode = text(if is_conditional { conditional } else { mode });
        }
        Some(model.without_write_only())
    }
}

fn is_staged(mode: &Text) -> bool {
    mode.as_deref_option() == Some(ApplyMode::Staged.as_str())
}

fn warn_of_staging(diags: &mut Diagnostics, node: &str) {
    let detail =
        format!("The change needs a reboot, so {node} only saves it. Then run `talosctl reboot --nodes {node}`.");
    diags.warn("apply_mode", "The config waits for a reboot", detail);
}

impl Resource for ApplyResource {
    type Model = Model;

    fn schema(&self) -> Schema {
        model::schema()
    }

    fn migrate(&self, _: &mut Diagnostics, version: i64, stored: Json) -> Option<Json> {
        Some(model::migrate(version, stored))
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        let mut input = Input::configuration(diags);
        config.access.validate(&mut input);
        exactly_one(
            &mut input,
            "client_configuration",
            &config.access.client_configuration,
            &config.client_configuration_wo,
        );
        let (plain, write_only) = (&config.machine_configuration_input, &config.machine_configuration_input_wo);
        exactly_one(&mut input, "machine_configuration_input", plain, write_only);
        render::check(diags, &config);
        config.with_defaults().mode(diags);
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: Model) -> Model {
        self.plan(diags, config, None).await
    }

    async fn plan_update(&self, diags: &mut Diagnostics, prior: Model, config: Model) -> Option<Plan<Model>> {
        Some((self.plan(diags, config, Some(&prior)).await, Vec::new()))
    }

    fn plan_destroy(&self, diags: &mut Diagnostics, prior: Model) {
        if prior.cannot_reset() {
            diags.reject("on_destroy", "The node cannot be reset", NO_CREDENTIALS);
        }
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        self.send(diags, config, None, Value::Unknown).await
    }

    async fn update(&self, diags: &mut Diagnostics, [prior, planned, config]: [Model; 3]) -> Option<Model> {
        self.send(diags, config, Some(&prior), planned.resolved_apply_mode).await
    }

    async fn delete(&self, diags: &mut Diagnostics, prior: Model) -> Option<()> {
        let Some(how) = prior.reset() else { return Some(()) };
        // A replacement makes no destroy plan.
        self.plan_destroy(diags, prior.clone());
        diags.passed()?;
        let call = self.0.prepare(diags, prior.access(), "delete")?;
        let doubt = call.run(diags, "reset", call.machine.reset(&call.op, how)).await?;
        outcome::report(diags, doubt);
        Some(())
    }

    async fn import(&self, diags: &mut Diagnostics, _: &str) -> Option<Model> {
        no_import(diags, "Create it instead: a node that has the same config is sent nothing.")
    }
}
