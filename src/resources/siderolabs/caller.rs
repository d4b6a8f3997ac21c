//! From the arguments of a type to calls on its node.

use std::sync::Arc;

use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::connection::{self, Access, Client};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::unmanaged::{Machine, Machines};
use crate::lifecycle::{Error, Failure};
use crate::resources::support::{Context, Input};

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
    pub context: &'a Context,
}

impl Caller {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, all: Arc::default() }
    }

    /// Prepares the operation that is called `operation` in `timeouts`. `None` too while an argument is unknown.
    pub fn prepare(
        &self,
        diags: &mut Diagnostics,
        (access, write_only): (&Access, &Client),
        operation: &'static str,
    ) -> Option<Call<'_>> {
        let (name, client) = match write_only {
            Value::Null => ("client_configuration", &access.client_configuration),
            client => ("client_configuration_wo", client),
        };
        let mut input = Input::configuration(diags);
        let dialer = connection::dialer(&mut input.at(name), client);
        let target = access.target(&mut input);
        let limit = connection::timeout(&mut input, &access.timeouts, operation)?;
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
        self.context.perform(diags, &self.op, &format!("{action} {}", self.machine.name()), work).await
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
