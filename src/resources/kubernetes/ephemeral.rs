//! `talos_proxmox_credentials`: an administrator's credentials that are short-lived and never stored.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::AttributeType::{AttributeList, String as StringType};
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use super::credentials::Exports;
use crate::resources::shared::member::Members;

use crate::lifecycle::cluster::ways;
use crate::lifecycle::spec::{ClusterSpec, Member};
use crate::plugin::attributes::{attributes, computed, optional, schema};
use crate::plugin::{DataSource, Report};
use crate::resources::shared::{Handle, handle_attribute, member, parse_handle};
use crate::resources::support::{Context, Input, Text, syntax, text};

const DEFAULT_TTL: Duration = Duration::from_secs(3600);
const MAX_TTL: Duration = Duration::from_secs(365 * 24 * 3600);

#[derive(Serialize, Deserialize)]
pub struct EphemeralModel {
    cluster: Value<Handle>,
    nodes: Members,
    ttl: Text,
    expires_at: Text,
    #[serde(flatten)]
    exports: Exports,
}

pub struct EphemeralCredentials(pub Arc<Context>);

impl EphemeralCredentials {
    fn parse(&self, diags: &mut Diagnostics, model: &EphemeralModel) -> Option<(ClusterSpec, Vec<Member>, Duration)> {
        let mut input = Input::configuration(diags);
        let cluster = parse_handle(&mut input, &self.0, &model.cluster);
        let members = member::parse_members(&mut input, &model.cluster, &model.nodes);
        let ttl = input.at("ttl").maybe_with(&model.ttl, |ttl| {
            syntax::duration(ttl).and_then(|ttl| (ttl <= MAX_TTL).then_some(ttl).ok_or("write at most a year"))
        });
        Some((cluster?, members?, ttl?.unwrap_or(DEFAULT_TTL)))
    }
}

impl DataSource for EphemeralCredentials {
    type Model = EphemeralModel;

    #[rustfmt::skip]
    fn schema(&self) -> Schema {
        let mut all = attributes([
            ("cluster", handle_attribute()),
            ("nodes", optional(AttributeList(member::schema()), "Members, whose control planes become the \
                talosconfig's endpoints. Give it the `nodes` of `talos_kubernetes`, so that it also waits for the API. \
                Default: none.")),
            ("ttl", optional(StringType, "How long the certificates last. It has to outlast the run. Default: `1h`.")),
            ("expires_at", computed(StringType, "When they end, in RFC 3339 form.")),
        ]);
        all.extend(Exports::attributes("It lasts for `ttl`."));
        schema(0, "A short-lived kubeconfig and talosconfig, signed locally and never stored.", all)
    }

    fn validate(&self, diags: &mut Diagnostics, config: EphemeralModel) {
        self.parse(diags, &config);
    }

    async fn read(&self, diags: &mut Diagnostics, mut model: EphemeralModel) -> Option<EphemeralModel> {
        let has_secrets = model.cluster.as_ref_option().is_some_and(|handle| handle.has_secrets(&self.0));
        (model.exports, model.expires_at) = (Exports::unknown(), Value::Unknown);
        if let Some((cluster, members, ttl)) = self.parse(diags, &model).filter(|_| has_secrets) {
            model.exports.issue(diags, &ways::as_accepted(cluster, &members).await, &members, ttl)?;
            model.expires_at = text(humantime::format_rfc3339_seconds(SystemTime::now() + ttl));
        }
        diags.passed().map(|()| model)
    }
}
