//! Nodes that we know only by an address and a client certificate, as the `siderolabs/talos` types name them.
//!
//! There is no VM to hold a marker, so the order among control planes rests on a lock in this process, and their
//! safety on what etcd says.

mod bootstrap;
mod configure;
mod quorum;
mod reset;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;

pub use self::configure::{ApplyMode, Change, Delivery};
use crate::lifecycle::Error;
use crate::lifecycle::operation::Operation;
use crate::talos::api::{Dialer, Endpoint, Node, Reached, TalosError, Target};
use crate::talos::kubeconfig::Kubeconfig;

/// What this run has done to the control planes of each cluster.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Turn>>>>);

/// Held by whoever bootstraps, reboots or resets a control plane.
#[derive(Default)]
struct Turn {
    /// A control plane that was rebooted and has not been seen well since.
    rebooting: Option<Endpoint>,
    /// The control plane that was told to bootstrap, whether or not it answered.
    bootstrapped: Option<Endpoint>,
}

/// One node, and the means to call it.
pub struct Machine {
    dialer: Dialer,
    target: Target,
    turn: Arc<tokio::sync::Mutex<Turn>>,
}

impl Turns {
    /// A node of the cluster that has this CA.
    pub fn machine(&self, ca: &str, dialer: Dialer, target: Target) -> Machine {
        let turn = self.0.lock().entry(ca.to_owned()).or_default().clone();
        Machine { dialer, target, turn }
    }
}

impl Machine {
    /// Its address or name.
    pub fn name(&self) -> String {
        self.target.node.name()
    }

    /// Has a control plane issue a kubeconfig.
    pub async fn kubeconfig(&self, op: &Operation) -> Result<Kubeconfig, Error> {
        retry(op, "a kubeconfig", || async { Ok(self.configured().await?.kubeconfig().await?) }).await
    }

    /// Connects to a node that may still be on its way out of maintenance mode.
    async fn configured(&self) -> Result<Node, Setback> {
        match self.dialer.connect_or_maintenance(&self.target).await? {
            Reached::Configured(node) => Ok(node),
            Reached::Maintenance(_) => Err(Setback::NotYet(format!("{} has no config yet", self.target.endpoint))),
        }
    }

    /// Connects to another node through our endpoint, since only its peers may be able to reach it.
    async fn peer(&self, node: Endpoint) -> Result<Node, TalosError> {
        self.dialer.connect(&Target { endpoint: self.target.endpoint.clone(), node }).await
    }
}

/// Why one attempt did not do it.
enum Setback {
    NotYet(String),
    Final(Error),
}

impl From<TalosError> for Setback {
    fn from(error: TalosError) -> Self {
        if error.is_transient() { Self::NotYet(error.to_string()) } else { Self::Final(error.into()) }
    }
}

/// Makes attempts until one succeeds, one fails for good, or the job's time is up.
async fn retry<T, F>(op: &Operation, what: &str, mut attempt: impl FnMut() -> F) -> Result<T, Error>
where
    F: Future<Output = Result<T, Setback>>,
{
    let wait = op.wait(what);
    loop {
        match attempt().await {
            Ok(value) => return Ok(value),
            Err(Setback::NotYet(seen)) => wait.not_yet(seen).await,
            Err(Setback::Final(error)) => return Err(error),
        }
    }
}
