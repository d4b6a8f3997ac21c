//! `talos_reboot`.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};

use super::{Common, Target};
use crate::lifecycle::campaign;
use crate::lifecycle::spec::{Member, Reboots};
use crate::plugin::attributes::{attributes, required, schema, with};
use crate::plugin::{Action, Progress, Report};
use crate::resources::shared::member::{self, Members};
use crate::resources::support::{Context, Input, outcome};
use crate::talos::config::Role;

pub struct Reboot(pub Arc<Context>);

#[derive(Serialize, Deserialize)]
pub struct Config {
    #[serde(flatten)]
    common: Common,
    nodes: Members,
}

impl Reboot {
    fn parse(&self, diags: &mut Diagnostics, config: &Config) -> Option<(Target, Vec<Member>)> {
        let mut input = Input::configuration(diags);
        let target = config.common.parse(&mut input, &self.0);
        target.zip(member::parse_members(&mut input, &config.common.cluster, &config.nodes))
    }

    /// The same for a run that is about to happen.
    fn allowed(&self, diags: &mut Diagnostics, config: &Config) -> Option<(Target, Vec<Member>)> {
        let (target, members) = self.parse(diags, config)?;
        if target.cluster.rollout.reboots == Reboots::Hold {
            let detail = "The cluster has `rollout.reboots = \"hold\"`. Take that out, and apply, before this runs.";
            return diags.fail("cluster", "Reboots are held", detail);
        }
        Some((target, members))
    }
}

impl Action for Reboot {
    type Config = Config;

    fn schema(&self) -> Schema {
        let nodes = required(AttributeType::AttributeList(member::schema()), "The `member` of each node to reboot.");
        let description = "Drains and reboots nodes in their turns, by the cluster's `rollout`.";
        schema(0, description, with(attributes(Common::attributes()), [("nodes", nodes)]))
    }

    fn validate(&self, diags: &mut Diagnostics, config: &Config) {
        self.parse(diags, config);
    }

    async fn plan(&self, diags: &mut Diagnostics, config: &Config) {
        let has_control_plane =
            |(_, members): &(Target, Vec<Member>)| members.iter().any(|it| it.role == Role::ControlPlane);
        let target = self.allowed(diags, config).filter(has_control_plane);
        if let Some(((target, _), dc)) = target.zip(self.0.datacenter_if_known(diags)) {
            outcome::report(diags, campaign::outage(dc, &target.cluster, "reboots").await);
        }
    }

    async fn invoke(&self, diags: &mut Diagnostics, config: &Config, progress: Progress) -> Option<()> {
        let ((target, members), dc) = (self.allowed(diags, config)?, self.0.datacenter(diags)?);
        let (op, action) = (target.operation(progress), format!("reboot nodes of cluster {}", target.cluster.name()));
        let findings =
            self.0.perform(diags, &op, &action, campaign::reboot(dc, &op, &target.cluster, &members)).await?;
        outcome::report(diags, findings);
        Some(())
    }
}
