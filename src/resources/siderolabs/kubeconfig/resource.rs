//! The resource, which keeps one certificate until it nears its end.

use std::time::Duration;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::{Fetched, KubernetesClient};
use crate::plugin::attributes::{defaulted, schema};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Plan, Resource, no_import};
use crate::resources::siderolabs::caller::{Access, Caller};
use crate::resources::siderolabs::client_configuration::ClientConfiguration;
use crate::resources::siderolabs::connection::Timeouts;
use crate::resources::siderolabs::renewal;
use crate::resources::support::{Input, Text, Unset};

const DEFAULT_RENEWAL: &str = "720h";

/// The state of the resource.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    node: Text,
    endpoint: Text,
    client_configuration: Value<ClientConfiguration>,
    timeouts: Timeouts,
    certificate_renewal_duration: Text,
    kubeconfig_raw: Text,
    kubernetes_client_configuration: Value<KubernetesClient>,
}

impl Model {
    fn access(&self) -> Access<'_> {
        let Self { node, endpoint, timeouts, .. } = self;
        Access { client: &self.client_configuration, client_wo: None, endpoint, node, timeouts }
    }

    fn with_defaults(mut self) -> Self {
        self.certificate_renewal_duration.default_to(DEFAULT_RENEWAL);
        Self { endpoint: self.access().planned_endpoint(), ..self }
    }

    fn with(self, Fetched { id, kubeconfig_raw, kubernetes_client_configuration }: Fetched) -> Self {
        Self { id, kubeconfig_raw, kubernetes_client_configuration, ..self }
    }

    fn renewal_margin(&self, diags: &mut Diagnostics) -> Option<Duration> {
        let parse = |text: &str| humantime::parse_duration(text).map_err(|_| "write a duration such as 720h");
        let mut input = Input::configuration(diags);
        input.at("certificate_renewal_duration").parse_with(&self.certificate_renewal_duration, parse)
    }
}

fn still_to_fetch(id: Text) -> Fetched {
    let [host, ca_certificate, client_certificate, client_key] = [const { Value::Unknown }; 4];
    let client = KubernetesClient { host, ca_certificate, client_certificate, client_key };
    Fetched { id, kubeconfig_raw: Value::Unknown, kubernetes_client_configuration: client.into() }
}

/// Fetches a kubeconfig when it is created, and again when its certificate is due.
pub struct KubeconfigResource(pub Caller);

#[async_trait]
impl Resource for KubeconfigResource {
    type Model = Model;

    fn schema(&self) -> Schema {
        let mut attributes = super::shared_attributes(&["create", "update"]);
        let renewal = "How long before the certificate expires a plan renews it. Default: `720h`.";
        attributes.insert("certificate_renewal_duration".into(), defaulted(AttributeType::String, renewal));
        schema(1, "An admin kubeconfig from a control plane.", with_effects(attributes, &[(OnChange::Nothing, &["*"])]))
    }

    fn migrate(&self, _: &mut Diagnostics, version: i64, mut stored: Json) -> Option<Json> {
        if let Some(attributes) = stored.as_object_mut().filter(|_| version == 0) {
            attributes.insert("certificate_renewal_duration".into(), DEFAULT_RENEWAL.into());
        }
        Some(stored)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: Model) {
        config.access().validate(diags);
        config.with_defaults().renewal_margin(diags);
    }

    async fn plan_create(&self, _: &mut Diagnostics, config: Model) -> Model {
        config.with_defaults().with(still_to_fetch(Value::Unknown))
    }

    async fn plan_update(&self, diags: &mut Diagnostics, prior: Model, config: Model) -> Option<Plan<Model>> {
        let Model { id, kubeconfig_raw, kubernetes_client_configuration, .. } = prior;
        let credentials = kubernetes_client_configuration.as_ref_option().and_then(KubernetesClient::credentials);
        let config = config.with_defaults();
        let outputs = match config.renewal_margin(diags) {
            Some(margin) if !renewal::is_due(credentials, margin) => {
                Fetched { id, kubeconfig_raw, kubernetes_client_configuration }
            }
            _ => still_to_fetch(id),
        };
        Some((config.with(outputs), Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let fetched = super::fetch(diags, &self.0, config.access(), "create").await?;
        Some(config.with_defaults().with(fetched))
    }

    async fn update(&self, diags: &mut Diagnostics, [prior, planned, _]: [Model; 3]) -> Option<Model> {
        if !planned.kubeconfig_raw.is_unknown() {
            return Some(planned);
        }
        let fetched = super::fetch(diags, &self.0, planned.access(), "update").await?;
        Some(planned.with(Fetched { id: prior.id, ..fetched }))
    }

    async fn import(&self, diags: &mut Diagnostics, _: &str) -> Option<Model> {
        no_import(diags, "Create it instead: that only reads from the node.")
    }
}
