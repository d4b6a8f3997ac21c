//! One resource's work in an apply: its log, its deadline and its end on Ctrl-C.
//!
//! It is cut off by dropping its future wherever it stands, exactly as a crash would cut it off. Procedures
//! therefore need no cancellation logic, and the path that recovers from Ctrl-C is the one that recovers from a crash.

mod ahead;
mod keyed;
mod turns;
mod wait;

use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::{Mutex, MutexGuard};
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

pub use self::ahead::Ahead;
pub use self::keyed::Keyed;
pub use self::turns::{Group, Turn, Turns};
pub use self::wait::{Setback, Wait, not_yet};
use crate::lifecycle::decide::Waited;
use crate::lifecycle::{Error, Failure};

/// The work on one node, VM or cluster.
pub struct Operation {
    name: String,
    limit: Duration,
    progress: Mutex<Progress>,
    listener: Option<Listener>,
}

type Listener = Arc<dyn Fn(String) + Send + Sync>;

/// Where an operation stands.
pub struct Doing {
    /// Its step, with what it last saw.
    pub words: String,
    /// Whether it only looks, and changes nothing.
    pub is_waiting: bool,
    /// Whether it waits for a turn in this process.
    pub is_queued: bool,
}

struct Progress {
    step: String,
    advice: Option<String>,
    last_seen: Option<String>,
    /// `None` while it waits for its turn.
    deadline: Option<Instant>,
}

impl Operation {
    /// Work on `name` that may take up to `limit`, not counting the time that it spends in a queue.
    pub fn new(name: impl Display, limit: Duration) -> Self {
        let progress = Progress { step: "starting".to_owned(), advice: None, last_seen: None, deadline: after(limit) };
        Self { name: name.to_string(), limit, progress: Mutex::new(progress), listener: None }
    }

    /// The same, which also says each step to a listener.
    pub fn heard_by(self, listener: Listener) -> Self {
        Self { listener: Some(listener), ..self }
    }

    /// Runs the work until it ends, its time is up or `stop` is cancelled.
    pub async fn run<T>(
        &self,
        stop: &CancellationToken,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Failure> {
        let result = tokio::select! {
            biased;
            () = stop.cancelled() => Err(Error::Interrupted),
            result = work => result,
            () = self.expired() => Err(Error::TimedOut { limit: self.limit, last_seen: self.progress().last_seen.take() }),
        };
        let mut progress = self.progress();
        result.map_err(|error| Failure {
            step: std::mem::take(&mut progress.step),
            advice: progress.advice.take(),
            error,
        })
    }

    /// Says what happens next, in a form that can follow "while".
    pub fn step(&self, step: impl Display) {
        let step = step.to_string();
        if self.progress().step != step {
            self.tell(&step);
        }
        self.report(step, None, None);
    }

    /// Says something that is no step, such as a result.
    pub fn tell(&self, news: impl Display) {
        let line = format!("{}: {news}", self.name);
        tracing::info!("{line}");
        self.listener.iter().for_each(|listener| listener(line.clone()));
    }

    pub fn doing(&self) -> Doing {
        let Progress { step, last_seen, deadline, .. } = &*self.progress();
        let words = last_seen.as_ref().map_or_else(|| step.clone(), |seen| format!("{step}: {seen}"));
        let is_queued = deadline.is_none() && last_seen.is_none();
        Doing { words, is_waiting: is_queued || last_seen.is_some(), is_queued }
    }

    fn report(&self, step: String, advice: Option<String>, last_seen: Option<String>) {
        let mut progress = self.progress();
        (progress.step, progress.advice, progress.last_seen) = (step, advice, last_seen);
    }

    /// Does what a failure calls for, and adds how that went to the failure's message, which keeps its own step.
    pub async fn recover(&self, what: &str, work: impl Future<Output = Result<(), Error>>) {
        let failed = self.progress().step.clone();
        let outcome = match work.await {
            Ok(()) => format!("{what} was put back as it was, and runs."),
            Err(error) => format!("{what} could not be put back either: {error}"),
        };
        self.report(failed, Some(outcome), None);
    }

    /// Does work on each of some nodes side by side, each with a limit like this one's, and ends with the first failure
    /// once all have ended.
    pub async fn on_each<'a, T, F>(
        &self,
        nodes: impl IntoIterator<Item = (&'a str, T)>,
        work: impl Fn(Arc<Self>, T) -> F,
    ) -> Result<(), Error>
    where
        F: Future<Output = Result<(), Error>>,
    {
        let each = nodes.into_iter().map(|(name, node)| {
            let own = Arc::new(Self { listener: self.listener.clone(), ..Self::new(name, self.limit) });
            let work = work(own.clone(), node);
            async move { own.run(&CancellationToken::new(), work).await }
        });
        let outcomes: Vec<_> = self.queue(FuturesUnordered::from_iter(each).collect()).await;
        outcomes.into_iter().collect::<Result<(), _>>().map_err(|Failure { step, advice, error }| {
            self.report(step, advice, None);
            error
        })
    }

    /// Where a wait stands that has lasted for `time`.
    pub fn waited(&self, time: Duration) -> Waited {
        Waited { time, limit: self.limit }
    }

    /// Waits for a turn, with the clock stopped.
    async fn queue<T>(&self, turn: impl Future<Output = T>) -> T {
        let left = self.progress().deadline.take().map(|deadline| deadline - Instant::now());
        let turn = turn.await;
        self.progress().deadline = left.and_then(after);
        turn
    }

    async fn expired(&self) {
        loop {
            let deadline = self.progress().deadline;
            match deadline {
                Some(deadline) if deadline <= Instant::now() => return,
                Some(deadline) => sleep_until(deadline).await,
                None => tokio::time::sleep(Duration::from_secs(1)).await,
            }
        }
    }

    fn progress(&self) -> MutexGuard<'_, Progress> {
        self.progress.lock()
    }
}

fn after(duration: Duration) -> Option<Instant> {
    Instant::now().checked_add(duration)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    #[tokio::test(start_paused = true)]
    async fn a_timeout_names_the_step_and_what_was_last_seen() {
        let op = Operation::new("cp-2", 10 * MINUTE);
        let work = op.wait("etcd").until(|_| async { Err(not_yet("still a learner")) });
        let failure = op.run::<()>(&CancellationToken::new(), work).await.unwrap_err();
        assert_eq!(failure.step, "waiting for etcd");
        assert_eq!(failure.error.to_string(), "not done after 10m; last seen: still a learner");
    }

    #[tokio::test(start_paused = true)]
    async fn queueing_does_not_count_against_the_limit() {
        let op = Operation::new("cp-2", MINUTE);
        let work = async {
            op.queue(tokio::time::sleep(60 * MINUTE)).await;
            let end = Instant::now() + 60 * MINUTE;
            let look = |_| async {
                tokio::time::sleep(MINUTE / 4).await;
                if Instant::now() < end { Err(Setback::Queued("cp-1 is being changed".into())) } else { Ok(()) }
            };
            op.wait("room").until(look).await?;
            tokio::time::sleep(MINUTE / 2).await;
            Ok(())
        };
        assert!(op.run(&CancellationToken::new(), work).await.is_ok());
    }
}
