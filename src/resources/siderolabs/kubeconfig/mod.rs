//! `talos_cluster_kubeconfig`, as a resource and as a data source.

mod resource;
mod source;

use secrecy::ExposeSecret;
use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

pub use self::resource::KubeconfigResource;
pub use self::source::KubeconfigSource;
use super::caller::{Access, Caller};
use super::connection;
use crate::plugin::attributes::{Attributes, attributes, computed, object, required, sensitive};
use crate::resources::support::{Text, text};
use crate::talos::credentials::ClientCredentials;

/// The `kubernetes_client_configuration` object.
#[derive(Clone, Serialize, Deserialize)]
struct KubernetesClient {
    host: Text,
    ca_certificate: Text,
    client_certificate: Text,
    client_key: Text,
}

impl KubernetesClient {
    fn credentials(&self) -> Option<ClientCredentials> {
        let [ca, certificate, key] =
            [&self.ca_certificate, &self.client_certificate, &self.client_key].map(Text::as_deref_option);
        ClientCredentials::from_base64(ca?, certificate?, key?).ok()
    }
}

/// What a node's kubeconfig fills in.
struct Fetched {
    id: Text,
    kubeconfig_raw: Text,
    kubernetes_client_configuration: Value<KubernetesClient>,
}

async fn fetch(
    diags: &mut Diagnostics,
    caller: &Caller,
    access: Access<'_>,
    operation: &'static str,
) -> Option<Fetched> {
    let call = caller.prepare(diags, &access, operation)?;
    let kubeconfig = call.run(diags, "get a kubeconfig from", call.machine.kubeconfig(&call.op)).await?;
    let [ca_certificate, client_certificate, client_key] = kubeconfig.credentials.to_base64().map(text);
    let client = KubernetesClient { host: text(kubeconfig.server), ca_certificate, client_certificate, client_key };
    Some(Fetched {
        id: text(kubeconfig.cluster),
        kubeconfig_raw: text(kubeconfig.text.expose_secret()),
        kubernetes_client_configuration: client.into(),
    })
}

fn shared_attributes(operations: &[&'static str]) -> Attributes {
    use AttributeType::String;
    let client = object([
        ("host", computed(String, "The URL of the Kubernetes API.")),
        ("ca_certificate", computed(String, "The CA of Kubernetes, as base64 of PEM.")),
        ("client_certificate", computed(String, "The admin's certificate, as base64 of PEM.")),
        ("client_key", sensitive(computed(String, "The admin's private key, as base64 of PEM."))),
    ]);
    attributes([
        ("id", computed(String, "The cluster's name.")),
        ("node", connection::node_attribute()),
        ("endpoint", connection::endpoint_attribute()),
        ("client_configuration", connection::client_attribute(required)),
        ("timeouts", connection::timeouts_attribute(operations)),
        ("kubeconfig_raw", sensitive(computed(String, "The text of the kubeconfig."))),
        ("kubernetes_client_configuration", computed(client, "Its parts, for the `kubernetes` and `helm` providers.")),
    ])
}
