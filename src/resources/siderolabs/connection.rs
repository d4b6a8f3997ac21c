//! What the types that call a node share: `client_configuration`, `endpoint`, `node` and `timeouts`.

use std::time::Duration;

use tf_provider::schema::{Attribute, AttributeConstraint, AttributeType};
use tf_provider::value::Value;

use super::client_configuration::ClientConfiguration;
use crate::plugin::attributes::{defaulted, object, optional, required};
use crate::resources::support::{Input, Text, TextMap, syntax};
use crate::talos::api::{Dialer, Endpoint, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The `timeouts` object, whose fields differ from type to type.
pub type Timeouts = TextMap;

/// `client_configuration`, made by `required` or `optional`.
pub fn client_attribute(attribute: fn(AttributeType, &str) -> Attribute) -> Attribute {
    let fields = AttributeType::AttributeSingle(ClientConfiguration::attributes());
    let mut client = attribute(fields, "The credentials for the Talos API, as `talos_machine_secrets` gives them.");
    if client.constraint != AttributeConstraint::Required {
        client.description.content += " Set this or `client_configuration_wo`. Default: none.";
    }
    client
}

pub fn write_only_client_attribute() -> Attribute {
    optional(
        AttributeType::AttributeSingle(ClientConfiguration::attributes()),
        "Instead of `client_configuration`, and never stored. Default: none.",
    )
}

pub fn node_attribute() -> Attribute {
    required(AttributeType::String, "The node's address or host name.")
}

pub fn endpoint_attribute() -> Attribute {
    let description = "What to dial, with or without a port: the node, or a control plane that passes calls on to it. \
                       Default: `node`.";
    defaulted(AttributeType::String, description)
}

/// `timeouts`, with a field for each of `operations`.
pub fn timeouts_attribute(operations: &[&'static str]) -> Attribute {
    let limit = || optional(AttributeType::String, "A duration, such as `90s` or `1h30m`. Default: `10m`.");
    optional(
        object(operations.iter().map(|&name| (name, limit()))),
        "How long each operation may take. Default: `10m` each.",
    )
}

/// Reads a `client_configuration`; `input` is at that attribute.
pub fn dialer(input: &mut Input<'_>, client: &Value<ClientConfiguration>) -> Option<Dialer> {
    const SUMMARY: &str = "Invalid client configuration";
    let client = input.known(client).filter(|client| client.is_known())?;
    match client.credentials().map(|credentials| Dialer::with_credentials(&credentials)) {
        Ok(Ok(dialer)) => Some(dialer),
        Ok(Err(error)) => input.fail(SUMMARY, format!("is refused: {error}")),
        Err(error) => {
            input.fail(SUMMARY, format!("is not valid: {error}. Give base64 of PEM, as `talos_machine_secrets` does"))
        }
    }
}

/// Reads `endpoint` and `node`. An endpoint that is null or empty is the node.
pub fn target(input: &mut Input<'_>, endpoint: &Text, node: &Text) -> Option<Target> {
    let is_unset = endpoint.is_null() || endpoint.as_deref_option() == Some("") || endpoint == node;
    let node = input.at("node").parse::<Endpoint>(node);
    let endpoint = if is_unset { node.clone() } else { input.at("endpoint").parse(endpoint) };
    Some(Target { endpoint: endpoint?, node: node? })
}

/// Reads one field of `timeouts`.
pub fn timeout(input: &mut Input<'_>, timeouts: &Timeouts, operation: &'static str) -> Option<Duration> {
    let given = timeouts.as_ref().and_then(|fields| fields.get(operation).cloned().unwrap_or_default());
    let mut input = input.at("timeouts");
    let limit = input.at(operation).maybe_with(&given, syntax::duration)?;
    Some(limit.unwrap_or(DEFAULT_TIMEOUT))
}
