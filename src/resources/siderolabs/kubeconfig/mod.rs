//! `talos_cluster_kubeconfig`, as a resource and as a data source.

mod resource;
mod source;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

pub use self::resource::KubeconfigResource;
pub use self::source::KubeconfigSource;
use super::caller::Caller;
use super::connection::Access;
use crate::plugin::attributes::{Attributes, computed, object, sensitive, with};
use crate::resources::siderolabs::client_configuration::ClientConfiguration;
use crate::resources::support::{Text, text};
use crate::talos::credentials::ClientCredentials;

/// A kubeconfig, whole and in parts.
#[derive(Serialize, Deserialize)]
pub struct Kubeconfig {
    kubeconfig_raw: Text,
    kubernetes_client_configuration: Value<KubernetesClient>,
}

#[derive(Serialize, Deserialize)]
struct KubernetesClient {
    host: Text,
    #[serde(flatten)]
    client: ClientConfiguration,
}

impl Kubeconfig {
    pub fn new(raw: &str, host: &str, credentials: ClientCredentials) -> Self {
        let client = KubernetesClient { host: text(host), client: credentials.into() };
        Self { kubeconfig_raw: text(raw), kubernetes_client_configuration: client.into() }
    }

    fn unknown() -> Self {
        let client = KubernetesClient { host: Value::Unknown, client: ClientConfiguration::UNKNOWN };
        Self { kubeconfig_raw: Value::Unknown, kubernetes_client_configuration: client.into() }
    }

    pub fn attributes() -> [(&'static str, Attribute); 2] {
        use AttributeType::String;
        let client = object([
            ("host", computed(String, "The URL of the Kubernetes API.")),
            ("ca_certificate", computed(String, "The CA of Kubernetes, as base64 of PEM.")),
            ("client_certificate", computed(String, "The admin's certificate, as base64 of PEM.")),
            ("client_key", sensitive(computed(String, "The admin's private key, as base64 of PEM."))),
        ]);
        let parts = computed(client, "Its parts, for the `kubernetes` and `helm` providers.");
        [
            ("kubeconfig_raw", sensitive(computed(String, "The text of the kubeconfig."))),
            ("kubernetes_client_configuration", parts),
        ]
    }
}

/// The cluster's name, and a kubeconfig from its node.
async fn fetch(
    diags: &mut Diagnostics,
    caller: &Caller,
    access: &Access,
    operation: &'static str,
) -> Option<(Text, Kubeconfig)> {
    let call = caller.prepare(diags, (access, &Value::Null), operation)?;
    let got = call.run(diags, "get a kubeconfig from", call.machine.kubeconfig(&call.op)).await?;
    Some((text(got.cluster), Kubeconfig::new(got.text.expose_secret(), &got.server, got.credentials)))
}

fn shared_attributes(operations: &[&'static str]) -> Attributes {
    let id = ("id", computed(AttributeType::String, "The cluster's name."));
    with(Access::attributes(operations), Kubeconfig::attributes().into_iter().chain([id]))
}
