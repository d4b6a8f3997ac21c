//! `talos_etcd_defragment`.

use std::sync::Arc;

use tf_provider::Diagnostics;
use tf_provider::schema::Schema;

use super::Common;
use crate::lifecycle::campaign;
use crate::plugin::attributes::{attributes, schema};
use crate::plugin::{Action, Progress};
use crate::resources::support::{Context, Input, outcome};

pub struct Defragment(pub Arc<Context>);

impl Action for Defragment {
    type Config = Common;

    fn schema(&self) -> Schema {
        let description =
            "Defragments the members of a cluster's etcd one at a time, and then clears the alarm `NOSPACE`.";
        schema(0, description, attributes(Common::attributes()))
    }

    fn validate(&self, diags: &mut Diagnostics, config: &Common) {
        config.parse(&mut Input::configuration(diags), &self.0);
    }

    async fn plan(&self, diags: &mut Diagnostics, config: &Common) {
        let target = config.parse(&mut Input::configuration(diags), &self.0);
        if let Some((target, dc)) = target.zip(self.0.datacenter_if_known(diags)) {
            outcome::report(diags, campaign::outage(dc, &target.cluster, "is defragmented").await);
        }
    }

    async fn invoke(&self, diags: &mut Diagnostics, config: &Common, progress: Progress) -> Option<()> {
        let (target, dc) = (config.parse(&mut Input::configuration(diags), &self.0)?, self.0.datacenter(diags)?);
        let (op, action) = (target.operation(progress), format!("defragment cluster {}", target.cluster.name()));
        self.0.perform(diags, &op, &action, campaign::defragment(dc, &op, &target.cluster)).await
    }
}
