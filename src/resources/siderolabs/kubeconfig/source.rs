//! The deprecated data source.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType, Schema};
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, DataSource, Diagnostics};

use super::{Fetched, KubernetesClient};
use crate::plugin::Report;
use crate::plugin::attributes::{optional, schema};
use crate::resources::siderolabs::caller::{Access, Caller};
use crate::resources::siderolabs::client_configuration::ClientConfiguration;
use crate::resources::siderolabs::connection::Timeouts;
use crate::resources::support::{Flag, Text};

const ADVICE: &str = "It has a new certificate at every plan. Use the resource `talos_cluster_kubeconfig` instead.";

/// The state of the data source.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    node: Text,
    endpoint: Text,
    client_configuration: Value<ClientConfiguration>,
    timeouts: Timeouts,
    wait: Flag,
    kubeconfig_raw: Text,
    kubernetes_client_configuration: Value<KubernetesClient>,
}

impl Model {
    fn access(&self) -> Access<'_> {
        let Self { node, endpoint, timeouts, .. } = self;
        Access { client: &self.client_configuration, client_wo: None, endpoint, node, timeouts }
    }
}

/// Fetches a kubeconfig at every read.
pub struct KubeconfigSource(pub Caller);

#[async_trait]
impl DataSource for KubeconfigSource {
    type State<'a> = Model;
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        let mut attributes = super::shared_attributes(&["read"]);
        let wait = optional(AttributeType::Bool, "Without effect: the read always waits for the node. Default: none.");
        attributes.insert("wait".into(), Attribute { deprecated: true, ..wait });
        let mut schema = schema(0, &format!("An admin kubeconfig from a control plane. {ADVICE}"), attributes);
        schema.block.deprecated = true;
        Some(schema)
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: Model) -> Option<()> {
        diags.warn(AttributePath::root(), "Deprecated data source", ADVICE);
        config.access().validate(diags);
        diags.passed()
    }

    async fn read<'a>(&self, diags: &mut Diagnostics, config: Model, _: ValueEmpty) -> Option<Model> {
        let Fetched { id, kubeconfig_raw, kubernetes_client_configuration } =
            super::fetch(diags, &self.0, config.access(), "read").await?;
        let endpoint = config.access().planned_endpoint();
        Some(Model { id, endpoint, kubeconfig_raw, kubernetes_client_configuration, ..config })
    }
}
