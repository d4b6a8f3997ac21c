//! Asking a question before it is known that the answer will be needed.

use std::pin::Pin;

use futures::future::{FutureExt, MaybeDone, maybe_done, pending};

/// A question that changes nothing. Dropping it ends it.
pub struct Ahead<F: Future>(Pin<Box<MaybeDone<F>>>);

impl<F: Future> Ahead<F> {
    pub fn new(question: F) -> Self {
        Self(Box::pin(maybe_done(question)))
    }

    /// Lets it go on while other work is done, and no longer.
    pub async fn beside<T>(&mut self, work: impl Future<Output = T>) -> T {
        tokio::select! {
            outcome = work => outcome,
            never = self.0.as_mut().then(|()| pending()) => never,
        }
    }

    /// Waits for what is left of it.
    pub async fn answer(mut self) -> Option<F::Output> {
        self.0.as_mut().await;
        self.0.as_mut().take_output()
    }
}
