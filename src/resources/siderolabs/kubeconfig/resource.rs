//! The resource, which keeps one certificate until it nears its end.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::Kubeconfig;
use crate::plugin::attributes::{defaulted, schema};
use crate::plugin::on_change::{OnChange, with_effects};
use crate::plugin::{Plan, Resource, no_import};
use crate::resources::siderolabs::caller::Caller;
use crate::resources::siderolabs::connection::Access;
use crate::resources::siderolabs::renewal;
use crate::resources::support::{Input, Text, Unset};

const DEFAULT_RENEWAL: &str = "720h";

/// The state of the resource.
#[derive(Serialize, Deserialize)]
pub struct Model {
    id: Text,
    #[serde(flatten)]
    access: Access,
    certificate_renewal_duration: Text,
    #[serde(flatten)]
    kubeconfig: Kubeconfig,
}

impl Model {
    fn with_defaults(mut self) -> Self {
        self.certificate_renewal_duration.default_to(DEFAULT_RENEWAL);
        Self { access: self.access.filled(), ..self }
    }

    fn renewal_margin(&self, diags: &mut Diagnostics) -> Option<Duration> {
        let parse = |text: &str| humantime::parse_duration(text).map_err(|_| "write a duration such as 720h");
        let mut input = Input::configuration(diags);
        input.at("certificate_renewal_duration").parse_with(&self.certificate_renewal_duration, parse)
    }
}

/// Fetches a kubeconfig when it is created, and again when its certificate is due.
pub struct KubeconfigResource(pub Caller);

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
        config.access.validate(&mut Input::configuration(diags));
        config.with_defaults().renewal_margin(diags);
    }

    async fn plan_create(&self, _: &mut Diagnostics, config: Model) -> Model {
        Model { id: Value::Unknown, kubeconfig: Kubeconfig::unknown(), ..config.with_defaults() }
    }

    async fn plan_update(&self, diags: &mut Diagnostics, prior: Model, config: Model) -> Option<Plan<Model>> {
        let (config, stored) =
            (config.with_defaults(), prior.kubeconfig.kubernetes_client_configuration.as_ref_option());
        let credentials = stored.and_then(|stored| stored.client.credentials().ok());
        let is_due = config.renewal_margin(diags).is_none_or(|margin| renewal::is_due(credentials, margin));
        let kubeconfig = if is_due { Kubeconfig::unknown() } else { prior.kubeconfig };
        Some((Model { id: prior.id, kubeconfig, ..config }, Vec::new()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: Model) -> Option<Model> {
        let (id, kubeconfig) = super::fetch(diags, &self.0, &config.access, "create").await?;
        Some(Model { id, kubeconfig, ..config.with_defaults() })
    }

    async fn update(&self, diags: &mut Diagnostics, [_, mut planned, _]: [Model; 3]) -> Option<Model> {
        if planned.kubeconfig.kubeconfig_raw.is_unknown() {
            planned.kubeconfig = super::fetch(diags, &self.0, &planned.access, "update").await?.1;
        }
        Some(planned)
    }

    async fn import(&self, diags: &mut Diagnostics, _: &str) -> Option<Model> {
        no_import(diags, "Create it instead: that only reads from the node.")
    }
}
