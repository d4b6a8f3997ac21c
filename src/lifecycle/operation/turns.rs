//! Whose turn it is within this process. A turn only orders; the live check that its holder makes is what protects.

use std::sync::{Arc, OnceLock};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::{Keyed, Operation};
use crate::lifecycle::Error;
use crate::lifecycle::spec::ClusterId;
use crate::proxmox::HostName;

/// Nodes that take turns with each other.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Group {
    Cluster(ClusterId),
    /// The nodes without `cluster`, which may well form one.
    Unclustered,
    /// The nodes known by address alone that have this CA.
    Certified(String),
    /// No nodes, but the changes to the network of a host.
    Network(HostName),
    /// The VMs that leave a host.
    Departures(HostName),
}

#[derive(Default)]
pub struct Turns(Keyed<Group, Queue>);

#[derive(Default)]
struct Queue {
    /// The seats of control planes, and those of workers.
    seats: [OnceLock<Arc<Semaphore>>; 2],
    /// The first node whose change failed.
    failed: OnceLock<String>,
}

/// A turn. Dropped between [`Turn::begin`] and [`Turn::finish`], by an error or a timeout, it stops the rollout.
pub struct Turn {
    queue: Arc<Queue>,
    culprit: Option<String>,
    _seat: Option<OwnedSemaphorePermit>,
}

impl Turns {
    /// Waits, with the clock stopped, to be the only one of a group at work. In a cluster, that is whoever changes
    /// etcd's members or takes a control plane down.
    pub async fn take(&self, op: &Operation, group: Group) -> Turn {
        self.seat(op, group, 0, 1).await
    }

    /// The same for one of the `limit` workers that may be down.
    pub async fn take_as_worker(&self, op: &Operation, group: Group, limit: usize) -> Turn {
        self.seat(op, group, 1, limit).await
    }

    async fn seat(&self, op: &Operation, group: Group, row: usize, seats: usize) -> Turn {
        let queue = self.0.get(group);
        let seats = queue.seats[row].get_or_init(|| Arc::new(Semaphore::new(seats))).clone();
        Turn { _seat: op.queue(seats.acquire_owned()).await.ok(), queue, culprit: None }
    }
}

impl Turn {
    /// Fails if the rollout has stopped.
    pub fn check(&self, name: &str) -> Result<(), Error> {
        let Some(culprit) = self.queue.failed.get() else { return Ok(()) };
        let detail = format!(
            "{name} was not touched, because the change to {culprit} failed first. Mend that, and apply again."
        );
        Err(Error::refused("The rollout has stopped", detail))
    }

    /// Makes the change to a node part of the rollout, unless that has stopped.
    pub fn begin(&mut self, name: &str) -> Result<(), Error> {
        self.check(name).map(|()| self.culprit = Some(name.to_owned()))
    }

    /// Lets the next node go.
    pub fn finish(mut self) {
        self.culprit = None;
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Some(culprit) = self.culprit.take() {
            let _ = self.queue.failed.set(culprit);
        }
    }
}
