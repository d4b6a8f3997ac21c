//! `talos_etcd_snapshot`.

use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};

use super::{Common, Target};
use crate::lifecycle::campaign;
use crate::plugin::attributes::{attributes, optional, schema, with};
use crate::plugin::{Action, Progress};
use crate::resources::support::{Context, Input, Text, syntax};

pub struct Snapshot(pub Arc<Context>);

#[derive(Serialize, Deserialize)]
pub struct Config {
    #[serde(flatten)]
    common: Common,
    directory: Text,
}

impl Snapshot {
    fn parse(&self, diags: &mut Diagnostics, config: &Config) -> Option<(Target, PathBuf)> {
        let mut input = Input::configuration(diags);
        let target = config.common.parse(&mut input, &self.0);
        let directory = input.at("directory").maybe_checked(&config.directory, syntax::path);
        let (target, directory) = (target?, directory?.map(PathBuf::from));
        match directory.or(target.cluster.rollout.snapshot_dir.clone()) {
            Some(directory) => Some((target, directory)),
            None => input.at("directory").fail(
                "No place for the snapshot",
                "is not set, and the cluster has no `rollout.snapshot_dir`. Set one",
            ),
        }
    }
}

impl Action for Snapshot {
    type Config = Config;

    fn schema(&self) -> Schema {
        let directory = "A directory on the machine that runs the CLI. Default: the cluster's `rollout.snapshot_dir`.";
        let all = with(attributes(Common::attributes()), [("directory", optional(AttributeType::String, directory))]);
        schema(0, "Saves a snapshot of a cluster's etcd, after checking its hash.", all)
    }

    fn validate(&self, diags: &mut Diagnostics, config: &Config) {
        self.parse(diags, config);
    }

    async fn invoke(&self, diags: &mut Diagnostics, config: &Config, progress: Progress) -> Option<()> {
        let ((target, directory), dc) = (self.parse(diags, config)?, self.0.datacenter(diags)?);
        let (op, action) =
            (target.operation(progress), format!("take a snapshot of cluster {}", target.cluster.name()));
        self.0.perform(diags, &op, &action, campaign::snapshot(dc, &op, &target.cluster, &directory)).await
    }
}
