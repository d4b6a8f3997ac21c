//! What is done to a cluster once, and is no state. Each is an action, and for a CLI that has none, a resource too.

mod defragment;
mod reboot;
mod snapshot;
mod triggered;

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use self::defragment::Defragment;
use self::reboot::Reboot;
use self::snapshot::Snapshot;
use self::triggered::Triggered;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::ClusterSpec;
use crate::plugin::attributes::optional;
use crate::plugin::{Progress, Registry};
use crate::resources::shared::{Handle, handle_attribute, parse_handle};
use crate::resources::support::{Context, Input, Text, syntax};

const USUAL_TIMEOUT: Duration = Duration::from_secs(60 * 60);

pub fn register(registry: &mut Registry, context: &Arc<Context>) {
    registry.action("talos_etcd_defragment", Defragment(context.clone()));
    registry.resource("talos_etcd_defragment", Triggered(Defragment(context.clone())));
    registry.action("talos_etcd_snapshot", Snapshot(context.clone()));
    registry.resource("talos_etcd_snapshot", Triggered(Snapshot(context.clone())));
    registry.action("talos_reboot", Reboot(context.clone()));
    registry.resource("talos_reboot", Triggered(Reboot(context.clone())));
}

/// The arguments that all of them have.
#[derive(Serialize, Deserialize)]
pub struct Common {
    cluster: Value<Handle>,
    timeout: Text,
}

impl Common {
    fn attributes() -> [(&'static str, Attribute); 2] {
        let timeout = "How long the work on one node may take. Waiting for a turn does not count. Default: `60m`.";
        [("cluster", handle_attribute()), ("timeout", optional(AttributeType::String, timeout))]
    }

    fn parse(&self, input: &mut Input<'_>, context: &Context) -> Option<Target> {
        let cluster = parse_handle(input, context, &self.cluster);
        let limit = input.at("timeout").maybe_with(&self.timeout, syntax::duration);
        Some(Target { cluster: cluster?, limit: limit?.unwrap_or(USUAL_TIMEOUT) })
    }
}

struct Target {
    cluster: ClusterSpec,
    limit: Duration,
}

impl Target {
    fn operation(&self, progress: Progress) -> Operation {
        Operation::new(self.cluster.name(), self.limit).heard_by(progress)
    }
}
