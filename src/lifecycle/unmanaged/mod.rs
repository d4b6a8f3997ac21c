//! Nodes that we know only by an address and a client certificate, as the `siderolabs/talos` types name them.
//!
//! There is no VM to hold a marker, so the order among control planes rests on a turn in this process, and their
//! safety on what etcd says.

mod bootstrap;
mod configure;
mod quorum;
mod reset;

use std::sync::{Arc, OnceLock};

pub use self::configure::{ApplyMode, Change, Delivery};
use crate::lifecycle::Error;
use crate::lifecycle::operation::{Group, Keyed, Operation, Setback, Turn, Turns, not_yet};
use crate::talos::api::{Dialer, Endpoint, Node, Reached, TalosError, Target};
use crate::talos::kubeconfig::Kubeconfig;

/// What this run has done to the control planes of each cluster, by its CA.
#[derive(Default)]
pub struct Machines {
    turns: Turns,
    /// The control plane that was told to bootstrap, whether or not it answered.
    bootstrapped: Keyed<String, OnceLock<Endpoint>>,
}

/// One node, and the means to call it.
pub struct Machine {
    pub all: Arc<Machines>,
    /// Its cluster's CA.
    pub ca: String,
    pub dialer: Dialer,
    pub target: Target,
}

impl Machine {
    /// Its address or name.
    pub fn name(&self) -> String {
        self.target.node.name()
    }

    /// Taken by whoever bootstraps, reboots or resets a control plane.
    async fn turn(&self, op: &Operation) -> Turn {
        self.all.turns.take(op, Group::Certified(self.ca.clone())).await
    }

    /// Has a control plane issue a kubeconfig.
    pub async fn kubeconfig(&self, op: &Operation) -> Result<Kubeconfig, Error> {
        op.wait("a kubeconfig").until(|_| async { Ok(self.configured().await?.kubeconfig().await?) }).await
    }

    /// Connects to a node that may still be on its way out of maintenance mode.
    async fn configured(&self) -> Result<Node, Setback> {
        match self.dialer.connect_or_maintenance(&self.target).await? {
            Reached::Configured(node) => Ok(node),
            Reached::Maintenance(_) => Err(not_yet(format!("{} has no config yet", self.target.endpoint))),
        }
    }

    /// Connects to another node through our endpoint, since only its peers may be able to reach it.
    async fn peer(&self, node: Endpoint) -> Result<Node, TalosError> {
        self.dialer.connect(&Target { endpoint: self.target.endpoint.clone(), node }).await
    }
}
