//! The deprecated data source.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{Attribute, AttributeType, Schema};

use super::Kubeconfig;
use crate::plugin::attributes::{optional, schema};
use crate::plugin::{DataSource, Report};
use crate::resources::siderolabs::caller::Caller;
use crate::resources::siderolabs::connection::Access;
use crate::resources::support::{Flag, Input, Text};

const ADVICE: &str = "It has a new certificate at every plan. Use the resource `talos_cluster_kubeconfig` instead.";

/// The state of the data source.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    #[serde(flatten)]
    access: Access,
    wait: Flag,
    #[serde(flatten)]
    kubeconfig: Kubeconfig,
}

/// Fetches a kubeconfig at every read.
pub struct KubeconfigSource(pub Caller);

impl DataSource for KubeconfigSource {
    type Model = Model;

    fn schema(&self) -> Schema {
        let mut attributes = super::shared_attributes(&["read"]);
        let wait = optional(AttributeType::Bool, "Without effect: the read always waits for the node. Default: none.");
        attributes.insert("wait".into(), Attribute { deprecated: true, ..wait });
        let mut schema = schema(0, &format!("An admin kubeconfig from a control plane. {ADVICE}"), attributes);
        schema.block.deprecated = true;
        schema
    }

    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        diags.warn("", "Deprecated data source", ADVICE);
        config.access.validate(&mut Input::configuration(diags));
    }

    async fn read(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let (id, kubeconfig) = super::fetch(diags, &self.0, &config.access, "read").await?;
        Some(Model { id, access: config.access.filled(), kubeconfig, ..config })
    }
}
