//! A cluster's `rollout`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

use crate::kubernetes::Check;
use crate::lifecycle::spec::Rollout;
use crate::plugin::attributes::{object, objects, optional, required};
use crate::resources::support::{Input, Number, Text, field, syntax};

const USUAL_TIMEOUT: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RolloutModel {
    max_unavailable_workers: Number,
    drain: Text,
    drain_timeout: Text,
    reboots: Text,
    checks: Value<Vec<Value<CheckModel>>>,
    check_timeout: Text,
    snapshot_dir: Text,
    snapshots_kept: Number,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct CheckModel {
    api_version: Text,
    kind: Text,
    namespace: Text,
    name: Text,
    expression: Text,
}

#[rustfmt::skip]
pub fn schema() -> AttributeType {
    use AttributeType::{Number, String};
    let checks = objects([
        ("api_version", required(String, "Such as `ceph.rook.io/v1`.")),
        ("kind", required(String, "Such as `CephCluster`.")),
        ("namespace", optional(String, "Where the objects are. Default: everywhere, or with `name` in `default`.")),
        ("name", optional(String, "The one object to look at. Default: every one, of which there has to be some.")),
        ("expression", required(String, "CEL over `object` and its `status`, such as \
            `status.ceph.health == 'HEALTH_OK'`.")),
    ]);
    object([
        ("max_unavailable_workers", optional(Number, "How many workers may be down at once. Default: `1`.")),
        ("drain", optional(String, "`wait` fails at `drain_timeout`, `force` goes on after it, and `skip` evicts \
            nothing. Default: `wait`.")),
        ("drain_timeout", optional(String, "How long a node's pods get to leave it. Default: `10m`.")),
        ("reboots", optional(String, "With `hold`, edits that take a reboot stay drift, and the others are made. \
            Default: `allow`.")),
        ("checks", optional(checks, "What has to hold in Kubernetes before each node goes down. Default: none.")),
        ("check_timeout", optional(String, "How long a node waits for them. Default: `10m`.")),
        ("snapshot_dir", optional(String, "A local directory for an etcd snapshot before a disruptive step. Default: \
            none.")),
        ("snapshots_kept", optional(Number, "How many of this cluster's snapshots stay there. Default: all.")),
    ])
}

pub fn parse(input: &mut Input<'_>, model: &Value<RolloutModel>) -> Option<Rollout> {
    let workers = field(model, |model| &model.max_unavailable_workers);
    let workers = input.at("max_unavailable_workers").maybe_number(&workers, 1..=10_000);
    let drain = input.at("drain").optional(&field(model, |model| &model.drain), Input::parse);
    let drain_timeout =
        input.at("drain_timeout").maybe_with(&field(model, |model| &model.drain_timeout), syntax::duration);
    let reboots = input.at("reboots").optional(&field(model, |model| &model.reboots), Input::parse);
    let checks = input.at("checks").list(&field(model, |model| &model.checks), check);
    let check_timeout =
        input.at("check_timeout").maybe_with(&field(model, |model| &model.check_timeout), syntax::duration);
    let directory = input.at("snapshot_dir").maybe_checked(&field(model, |model| &model.snapshot_dir), syntax::path);
    let kept = input.at("snapshots_kept").maybe_number(&field(model, |model| &model.snapshots_kept), 1..=100_000);
    Some(Rollout {
        max_unavailable_workers: workers?.unwrap_or(1),
        drain: drain?.unwrap_or_default(),
        drain_timeout: drain_timeout?.unwrap_or(USUAL_TIMEOUT),
        reboots: reboots?.unwrap_or_default(),
        checks: checks?,
        check_timeout: check_timeout?.unwrap_or(USUAL_TIMEOUT),
        snapshot_dir: directory?.map(Into::into),
        snapshots_kept: kept?,
    })
}

fn check(input: &mut Input<'_>, model: &Value<CheckModel>) -> Option<Check> {
    let model = input.known(model)?;
    let api_version = input.at("api_version").checked(&model.api_version, |text| match text.split('/').count() {
        1 | 2 => {
            text.split('/').try_for_each(syntax::dns_name).map_err(|_| "write a group and a version, such as apps/v1")
        }
        _ => Err("write a group and a version, such as apps/v1"),
    });
    let kind = input.at("kind").checked(&model.kind, |kind| match kind.chars().all(char::is_alphanumeric) {
        true if kind.starts_with(char::is_uppercase) => Ok(()),
        _ => Err("write it as an object's `kind` has it, such as CephCluster"),
    });
    let namespace = input.at("namespace").maybe_checked(&model.namespace, syntax::dns_name);
    let name = input.at("name").maybe_checked(&model.name, syntax::word("-._:@"));
    let expression = input.at("expression").text(&model.expression);
    Some(Check { api_version: api_version?, kind: kind?, namespace: namespace?, name: name?, expression: expression? })
}
