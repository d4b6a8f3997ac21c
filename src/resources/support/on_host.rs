//! What the resources that live on one host share: looking at it for a plan, a refresh or an apply.

use std::time::Duration;

use tf_provider::Diagnostics;

use super::choices::Choices;
use super::context::Context;
use super::outcome;
use super::values::Text;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::{Error, Finding};

/// How long work on a file or a bridge may take.
pub const LIMIT: Duration = Duration::from_secs(20 * 60);

/// Makes a model's open choices for a plan. Returns Proxmox again if the host is known and answers.
pub async fn try_choices<'a>(
    diags: &mut Diagnostics,
    dc: Option<&'a Datacenter>,
    host: Text,
    choose: impl FnOnce(&mut Choices<'_>),
) -> Option<&'a Datacenter> {
    let facts = match dc.zip(host.as_deref_option().and_then(|host| host.parse().ok())) {
        Some((dc, host)) => dc.host(&host).await.map_err(|error| outcome::report_unchecked(diags, error)).ok(),
        None => None,
    };
    let mut choices = Choices { facts: facts.as_deref(), ..Choices::default() };
    choose(&mut choices);
    outcome::report(diags, choices.findings);
    facts.and(dc)
}

/// Reports what a check at plan found, or why it could not be made.
pub fn report(diags: &mut Diagnostics, checked: Result<Vec<Finding>, Error>) {
    match checked {
        Ok(findings) => outcome::report(diags, findings),
        Err(error) => outcome::report_unchecked(diags, error),
    }
}

/// Makes a model's open choices in an apply. What is missing may have been made since this process first looked.
pub async fn choose<M: Clone>(
    dc: &Datacenter,
    host: &Text,
    model: &M,
    choose: impl Fn(&mut M, &mut Choices<'_>),
) -> Result<M, Error> {
    let host = host.as_deref_option().and_then(|host| host.parse().ok());
    let mut is_fresh = false;
    loop {
        let facts = match &host {
            Some(host) => dc.host(host).await.map(Some),
            None => Ok(None),
        };
        let attempt = facts.and_then(|facts| {
            let (mut chosen, mut choices) = (model.clone(), Choices { facts: facts.as_deref(), ..Choices::default() });
            choose(&mut chosen, &mut choices);
            if choices.findings.is_empty() { Ok(chosen) } else { Err(Error::Refused(choices.findings)) }
        });
        if attempt.is_ok() || std::mem::replace(&mut is_fresh, true) {
            return attempt;
        }
        dc.forget_inventory();
    }
}

impl Context {
    /// Runs an operation to its end or to Ctrl-C, and reports a failure. `action` is such as "create VM web".
    pub async fn perform<T>(
        &self,
        diags: &mut Diagnostics,
        op: &Operation,
        action: &str,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        outcome::conclude(diags, action, op.run(&self.stop, work).await)
    }

    /// Looks at something for a refresh. `None` keeps the state as it was, with a warning if the look failed.
    pub async fn observe<T>(
        &self,
        diags: &mut Diagnostics,
        name: &str,
        look: impl Future<Output = Result<T, Error>>,
    ) -> Option<T> {
        self.stop
            .run_until_cancelled(look)
            .await?
            .map_err(|error| outcome::report_unrefreshed(diags, name, &error))
            .ok()
    }
}
