//! What the types that call a node share: `client_configuration`, `endpoint`, `node` and `timeouts`.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use super::client_configuration::ClientConfiguration;
use crate::plugin::attributes::{Attributes, attributes, defaulted, object, optional, required, with};
use crate::resources::support::{Input, Text, TextMap, syntax};
use crate::talos::api::{Dialer, Endpoint, Target};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// The `timeouts` object, whose fields differ from type to type.
pub type Timeouts = TextMap;
pub type Client = Value<ClientConfiguration>;

/// The arguments that say how to reach a node.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Access {
    pub node: Text,
    endpoint: Text,
    pub client_configuration: Client,
    pub timeouts: Timeouts,
}

impl Access {
    /// With a field in `timeouts` for each of `operations`.
    #[rustfmt::skip]
    pub fn attributes(operations: &[&'static str]) -> Attributes {
        attributes([
            ("node", required(AttributeType::String, "The node's address or host name.")),
            ("endpoint", defaulted(AttributeType::String, "What to dial, with or without a port: the node, or a \
                control plane that passes calls on to it. Default: `node`.")),
            ("client_configuration", client_attribute()),
            ("timeouts", timeouts_attribute(operations)),
        ])
    }

    /// The same, and `client_configuration_wo`.
    pub fn attributes_with_write_only(operations: &[&'static str]) -> Attributes {
        let Attribute { attr_type, description, .. } = client_attribute();
        let plain = format!("{} Set this or `client_configuration_wo`. Default: none.", description.content);
        let write_only =
            optional(attr_type.clone(), "Instead of `client_configuration`, and never stored. Default: none.");
        let clients = [("client_configuration", optional(attr_type, &plain)), ("client_configuration_wo", write_only)];
        with(Self::attributes(operations), clients)
    }

    /// Checks all but the credentials, which may be about to be renewed.
    pub fn validate(&self, input: &mut Input<'_>) {
        self.target(input);
        for operation in ["create", "read", "update", "delete"] {
            timeout(input, &self.timeouts, operation);
        }
    }

    pub fn filled(self) -> Self {
        Self { endpoint: self.endpoint.or(self.node.clone()), ..self }
    }

    /// An endpoint that is null or empty is the node.
    pub fn target(&self, input: &mut Input<'_>) -> Option<Target> {
        let Self { node, endpoint, .. } = self;
        let is_unset = endpoint.is_null() || endpoint.as_deref_option() == Some("") || endpoint == node;
        let node = input.at("node").parse::<Endpoint>(node);
        let endpoint = if is_unset { node.clone() } else { input.at("endpoint").parse(endpoint) };
        Some(Target { endpoint: endpoint?, node: node? })
    }
}

pub fn client_attribute() -> Attribute {
    let fields = AttributeType::AttributeSingle(ClientConfiguration::attributes());
    required(fields, "The credentials for the Talos API, as `talos_machine_secrets` gives them.")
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
pub fn dialer(input: &mut Input<'_>, client: &Client) -> Option<Dialer> {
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

/// Reads one field of `timeouts`.
pub fn timeout(input: &mut Input<'_>, timeouts: &Timeouts, operation: &'static str) -> Option<Duration> {
    let given = timeouts.as_ref().and_then(|fields| fields.get(operation).cloned().unwrap_or_default());
    let mut input = input.at("timeouts");
    let limit = input.at(operation).maybe_with(&given, syntax::duration)?;
    Some(limit.unwrap_or(DEFAULT_TIMEOUT))
}

/// Requires either the argument `name` or its write-only twin.
pub fn exactly_one<T>(input: &mut Input<'_>, name: &'static str, plain: &Value<T>, write_only: &Value<T>) {
    let mut input = input.at(name);
    input.require(
        !(plain.is_null() && write_only.is_null()),
        "Missing argument",
        format!("or `{name}_wo` must be set"),
    );
    let detail = format!("and `{name}_wo` are both set; keep one");
    input.require(!(plain.is_value() && write_only.is_value()), "Conflicting arguments", detail);
}
