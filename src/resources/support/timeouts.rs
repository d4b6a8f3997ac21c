//! The `timeouts` attribute.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use super::input::Input;
use super::syntax;
use super::values::{Text, field};
use crate::plugin::attributes::{object, optional};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct TimeoutsModel {
    create: Text,
    update: Text,
    delete: Text,
}

pub struct Timeouts {
    pub create: Duration,
    pub update: Duration,
    pub delete: Duration,
}

pub fn attribute() -> Attribute {
    let limit = |description| optional(AttributeType::String, description);
    optional(
        object([
            ("create", limit("For creation. Default: `20m`.")),
            ("update", limit("For an update. Default: `60m`.")),
            ("delete", limit("For deletion, as last applied. Default: `20m`.")),
        ]),
        "How long the work may take, such as `90s` or `1h30m`. Waiting for another node's turn does not \
                 count. Default: that of each field.",
    )
}

pub fn parse(input: &mut Input<'_>, model: &Value<TimeoutsModel>) -> Option<Timeouts> {
    let mut input = input.at("timeouts");
    let mut limit = |name, value: Text, minutes: u64| {
        let limit = input.at(name).maybe_with(&value, syntax::duration);
        Some(limit?.unwrap_or(Duration::from_secs(60 * minutes)))
    };
    let create = limit("create", field(model, |model| &model.create), 20);
    let update = limit("update", field(model, |model| &model.update), 60);
    let delete = limit("delete", field(model, |model| &model.delete), 20);
    Some(Timeouts { create: create?, update: update?, delete: delete? })
}
