//! From the arguments of a type to calls on its node.

use std::sync::Arc;

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::client_configuration::ClientConfiguration;
use super::connection::{self, Timeouts};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::unmanaged::{Machine, Machines};
use crate::lifecycle::{Error, Failure};
use crate::resources::support::{Context, Input, Text, outcome};

/// The arguments that say how to reach a node.
pub struct Access<'a> {
    pub client: &'a Value<ClientConfiguration>,
    /// `None` for a type that has no `client_configuration_wo`.
    pub client_wo: Option<&'a Value<ClientConfiguration>>,
    pub endpoint: &'a Text,
    pub node: &'a Text,
    pub timeouts: &'a Timeouts,
}

impl Access<'_> {
    /// Checks all but the credentials, which may be about to be renewed.
    pub fn validate(&self, diags: &mut Diagnostics) {
        let mut input = Input::configuration(diags);
        connection::target(&mut input, self.endpoint, self.node);
        for operation in ["create", "read", "update", "delete"] {
            connection::timeout(&mut input, self.timeouts, operation);
        }
        if let Some(client_wo) = self.client_wo {
            exactly_one(&mut input, "client_configuration", self.client, client_wo);
        }
    }

    /// The `endpoint` to store.
    pub fn planned_endpoint(&self) -> Text {
        if self.endpoint.is_null() { self.node.clone() } else { self.endpoint.clone() }
    }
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

/// Shared by the types that call nodes, so that they take turns.
#[derive(Clone)]
pub struct Caller {
    context: Arc<Context>,
    all: Arc<Machines>,
}

/// One operation on one node.
pub struct Call<'a> {
    pub machine: Machine,
    pub op: Operation,
    context: &'a Context,
}

impl Caller {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, all: Arc::default() }
    }

    /// Prepares the operation that is called `operation` in `timeouts`. `None` too while an argument is unknown.
    pub fn prepare(&self, diags: &mut Diagnostics, access: &Access<'_>, operation: &'static str) -> Option<Call<'_>> {
        let (name, client) = match access.client_wo.filter(|client| !client.is_null()) {
            Some(client) => ("client_configuration_wo", client),
            None => ("client_configuration", access.client),
        };
        let mut input = Input::configuration(diags);
        let dialer = connection::dialer(&mut input.at(name), client);
        let target = connection::target(&mut input, access.endpoint, access.node);
        let limit = connection::timeout(&mut input, access.timeouts, operation)?;
        let ca = client.as_ref_option()?.credentials().ok()?.ca_pem;
        let machine = Machine { all: self.all.clone(), ca, dialer: dialer?, target: target? };
        Some(Call { op: Operation::new(machine.name(), limit), machine, context: &self.context })
    }
}

impl Call<'_> {
    /// Runs the work within its timeout, and reports a failure. `action` is such as "bootstrap".
    pub async fn run<T>(
        &self,
        diags: &mut Diagnostics,
        action: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        let result = self.op.run(&self.context.stop, work).await;
        outcome::conclude(diags, &format!("{action} {}", self.machine.name()), result)
    }
}

/// Why a data source's wait ended badly. `of` follows "Gave up after 2s".
pub fn gave_up(failure: Failure, of: &str) -> String {
    match failure.error {
        Error::TimedOut { limit, last_seen } => {
            let seen = last_seen.as_deref().unwrap_or("no answer").trim_end_matches('.');
            format!("Gave up after {}{of}. Last seen: {seen}.", humantime::format_duration(limit))
        }
        error => format!("Stopped: {error}."),
    }
}
