//! The schema and the state.

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::render::{self, hash};
use crate::lifecycle::unmanaged::ApplyMode;
use crate::plugin::attributes::{computed, defaulted, object, optional, sensitive, strings, with};
use crate::plugin::on_change::{Effects, OnChange, with_effects};
use crate::resources::siderolabs::connection::{Access, Client};
use crate::resources::support::{Flag, Input, Text, Texts, Unset, text};
use crate::talos::api::{Endpoint, Reset};

const ID: &str = "machine_configuration_apply";

/// The state of `talos_machine_configuration_apply`.
#[derive(Clone, Serialize, Deserialize)]
pub struct Model {
    id: Text,
    #[serde(flatten)]
    pub access: Access,
    pub client_configuration_wo: Client,
    pub machine_configuration_input: Text,
    pub machine_configuration_input_wo: Text,
    pub config_patches: Texts,
    pub apply_mode: Text,
    on_destroy: Value<OnDestroy>,
    pub machine_configuration: Text,
    pub machine_configuration_hash: Text,
    pub resolved_apply_mode: Text,
}

#[derive(Clone, Serialize, Deserialize)]
struct OnDestroy {
    reset: Flag,
    graceful: Flag,
    reboot: Flag,
}

impl Model {
    pub fn access(&self) -> (&Access, &Client) {
        (&self.access, &self.client_configuration_wo)
    }

    pub fn with_defaults(mut self) -> Self {
        self.apply_mode.default_to(ApplyMode::Auto.as_str());
        if let Some(on_destroy) = self.on_destroy.as_mut_option() {
            on_destroy.reset.default_to(false);
            on_destroy.graceful.default_to(true);
            on_destroy.reboot.default_to(false);
        }
        Self { id: text(ID), access: self.access.filled(), ..self }
    }

    pub fn without_write_only(self) -> Self {
        Self { client_configuration_wo: Value::Null, machine_configuration_input_wo: Value::Null, ..self }
    }

    pub fn mode(&self, diags: &mut Diagnostics) -> Option<ApplyMode> {
        Input::configuration(diags).at("apply_mode").parse(&self.apply_mode)
    }

    /// The config before patches, from whichever argument has it.
    pub fn input(&self) -> &Text {
        let write_only = &self.machine_configuration_input_wo;
        if write_only.is_null() { &self.machine_configuration_input } else { write_only }
    }

    /// Whether both name one node, however they spell it.
    pub fn has_node_of(&self, other: &Self) -> bool {
        let node = |model: &Self| model.access.node.as_deref_option()?.parse::<Endpoint>().ok();
        node(self).is_some_and(|own| Some(own) == node(other))
    }

    /// The reset that destroying it asks for.
    pub fn reset(&self) -> Option<Reset> {
        let on_destroy = self.on_destroy.as_ref_option().filter(|on_destroy| on_destroy.reset.contains(&true))?;
        Some(Reset { graceful: !on_destroy.graceful.contains(&false), reboot: on_destroy.reboot.contains(&true) })
    }

    /// Whether a reset would find no credentials in state.
    pub fn cannot_reset(&self) -> bool {
        self.reset().is_some() && self.access.client_configuration.is_null()
    }
}

/// Fills in what `siderolabs/talos` did not store before 0.11, so that a plan shows no change for it.
pub fn migrate(version: i64, stored: Json) -> Json {
    let Json::Object(mut stored) = stored else { return stored };
    if version == 0 {
        // Its `machine_configuration` was the input, and what was sent was not stored.
        let input = stored.remove("machine_configuration").unwrap_or_default();
        let patches = stored.get("config_patches").and_then(Json::as_array).into_iter().flatten().map(Json::as_str);
        let patches: Vec<_> = patches.collect();
        let sent = input.as_str().and_then(|input| render::patched(input, &patches).ok()).map(|(sent, _)| sent);
        let mode = stored.remove("mode").unwrap_or_default();
        let renamed =
            [("machine_configuration_input", input), ("machine_configuration", sent.into()), ("apply_mode", mode)];
        stored.extend(renamed.map(|(name, value)| (name.to_owned(), value)));
    }
    let get = |name| stored.get(name).and_then(Json::as_str).filter(|text| !text.is_empty());
    let hash = get("machine_configuration_hash").map(str::to_owned).or(get("machine_configuration").map(hash));
    let implied = get("apply_mode").filter(|mode| *mode != ApplyMode::StagedIfNeedingReboot.as_str());
    let resolved = get("resolved_apply_mode").or(implied).unwrap_or(ApplyMode::Auto.as_str()).to_owned();
    stored.insert("machine_configuration_hash".into(), hash.into());
    stored.insert("resolved_apply_mode".into(), resolved.into());
    stored.into()
}

/// What the plan makes of an edit.
const EFFECTS: &Effects<'static> = &[
    (OnChange::Nothing, &["*"]),
    (
        OnChange::Varies("sends the config, with a reboot as `apply_mode` says"),
        &["node", "machine_configuration_input", "machine_configuration_input_wo", "config_patches"],
    ),
];

#[rustfmt::skip]
pub fn schema() -> Schema {
    use AttributeType::{Bool, String};
    let on_destroy = object([
        ("reset", defaulted(Bool, "Whether to wipe the node's config and data. Default: `false`.")),
        ("graceful", defaulted(Bool, "Whether a reset drains it and leaves etcd first. Default: `true`.")),
        ("reboot", defaulted(Bool, "Whether it boots again after a reset, and does not power off. Default: `false`.")),
    ]);
    let mode = "`auto`, `reboot`, `no_reboot`, `staged` or `staged_if_needing_reboot`. Default: `auto`.";
    let resolved = "`apply_mode`, with `staged_if_needing_reboot` resolved to `staged` or `auto`.";
    let attributes = with(Access::attributes_with_write_only(&["create", "update", "delete"]), [
        ("id", computed(String, "Always `machine_configuration_apply`.")),
        ("machine_configuration_input", sensitive(optional(String, "The machine config, before `config_patches`. Set \
            this or its `_wo` form. Default: none."))),
        ("machine_configuration_input_wo", optional(String, "Instead of `machine_configuration_input`; state keeps \
            only the result's hash. Default: none.")),
        ("config_patches", optional(strings(), "Strategic or RFC 6902 patches, applied in order. Default: none.")),
        ("apply_mode", defaulted(String, mode)),
        ("on_destroy", optional(on_destroy, "What destroying does to the node, as last applied. Default: nothing.")),
        ("machine_configuration", sensitive(computed(String, "The config that was sent. Null with a write-only \
            input."))),
        ("machine_configuration_hash", computed(String, "The SHA-256 of the config, in hex.")),
        ("resolved_apply_mode", computed(String, resolved)),
    ]);
    let attributes = with_effects(attributes, EFFECTS);
    crate::plugin::attributes::schema(
        1,
        "Gives a node its machine config, and sends it again only when that changes.",
        attributes,
    )
}
