//! Waiting for something, in the one way that there is.

use std::fmt::Display;
use std::time::Duration;

use super::Operation;
use crate::lifecycle::Error;
use crate::lifecycle::decide::Waited;
use crate::pace::Pace;
use crate::talos::api::TalosError;

/// Why one look did not end a wait.
pub enum Setback {
    /// What was seen instead.
    NotYet(String),
    /// Someone else's work has to end first, which no timeout counts.
    Queued(String),
    /// No wait will mend it.
    Final(Error),
}

pub fn not_yet(seen: impl ToString) -> Setback {
    Setback::NotYet(seen.to_string())
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Final(error)
    }
}

impl From<TalosError> for Setback {
    fn from(error: TalosError) -> Self {
        if error.is_transient() { not_yet(error) } else { Self::Final(error.into()) }
    }
}

/// A wait that remembers what it last saw, so that a timeout can say why.
pub struct Wait<'a> {
    op: &'a Operation,
    step: String,
    advice: Option<String>,
}

impl Operation {
    /// A step that is done once something else is.
    pub fn wait(&self, what: impl Display) -> Wait<'_> {
        Wait { op: self, step: format!("waiting for {what}"), advice: None }
    }
}

impl Wait<'_> {
    /// Adds what to look at should the wait not end.
    pub fn advising(self, advice: impl Display) -> Self {
        Self { advice: Some(advice.to_string()), ..self }
    }

    /// Looks until that succeeds, fails for good, or the operation's time is up.
    pub async fn until<T, F>(self, mut look: impl FnMut(Waited) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Setback>>,
    {
        let (op, pace, mut logged) = (self.op, Pace::start(), String::new());
        let mut queued = Duration::ZERO;
        op.step(&self.step);
        loop {
            let began = pace.elapsed();
            let (seen, is_queued) = match look(op.waited(began - queued)).await {
                Ok(value) => return Ok(value),
                Err(Setback::Final(error)) => return Err(error),
                Err(Setback::NotYet(seen)) => (seen, false),
                Err(Setback::Queued(seen)) => (seen, true),
            };
            if std::mem::replace(&mut logged, seen.clone()) != seen {
                if is_queued {
                    op.tell(format!("waiting, since {seen}"))
                } else {
                    tracing::debug!("{}: not yet: {seen}", op.name)
                }
            }
            // Of several waits at once, a timeout thus names one that is still open.
            op.report(self.step.clone(), self.advice.clone(), Some(seen));
            if is_queued {
                // The look that found it so was part of the queueing, and often the longer part.
                op.progress().deadline.iter_mut().for_each(|deadline| *deadline += pace.elapsed() - began);
                op.queue(pace.pause()).await;
                queued = pace.elapsed();
            } else {
                pace.pause().await;
            }
        }
    }
}
