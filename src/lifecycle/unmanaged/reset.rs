//! Resetting a node whose resource is destroyed.

use std::time::Duration;

use super::quorum::serves_etcd;
use super::{Machine, Setback, retry};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::{Reached, Reset, Target};

/// How long a node gets to show up again. It may well do so on another address, having lost its config.
const RETURN_PATIENCE: Duration = Duration::from_secs(150);

impl Machine {
    /// Wipes the node's config and data, unless it has none. Control planes leave etcd one at a time.
    pub async fn reset(&self, op: &Operation, how: Reset) -> Result<Option<Finding>, Error> {
        let role = || async {
            match self.dialer.connect_or_maintenance(&self.target).await? {
                Reached::Maintenance(_) if self.target.endpoint == self.target.node => Ok(None),
                Reached::Maintenance(_) => Err(Setback::NotYet(format!("{} has no config", self.target.endpoint))),
                Reached::Configured(node) => Ok(Some(node.is_control_plane().await?)),
            }
        };
        let Some(is_control_plane) = retry(op, "the node to answer", role).await? else { return Ok(None) };
        let turn = if is_control_plane { Some(op.queue(self.turn.lock()).await) } else { None };
        let look = || async {
            let node = self.dialer.connect(&self.target).await?;
            // etcd does not let its last member leave, and Talos then gives up the reset.
            let is_last = is_control_plane
                && how.graceful
                && serves_etcd(&node).await?
                && node.etcd_members().await.map_err(|error| Setback::NotYet(error.to_string()))?.len() == 1;
            Ok((node.boot_id().await?, is_last, node))
        };
        let (boot, is_last, node) = retry(op, "the node to answer", look).await?;
        op.step("resetting the node");
        node.reset(Reset { graceful: how.graceful && !is_last, ..how }).await?;
        drop(turn);
        Ok(if how.reboot { self.await_return(op, &boot).await } else { None })
    }

    async fn await_return(&self, op: &Operation, boot: &str) -> Option<Finding> {
        let (wait, itself) = (op.wait("the node to boot again"), Target::from(self.target.node.clone()));
        while wait.elapsed() < op.patience(RETURN_PATIENCE) {
            // No endpoint passes calls on to a node in maintenance mode.
            let ways = [&self.target, &itself];
            for target in &ways[..if itself == self.target { 1 } else { 2 }] {
                match self.dialer.connect_or_maintenance(target).await {
                    Ok(Reached::Maintenance(_)) => return None,
                    Ok(Reached::Configured(node)) if node.boot_id().await.is_ok_and(|now| now != boot) => {
                        let detail = format!(
                            "{} has booted with a config. Either its platform gave it one, as a NoCloud seed does, \
                             or the reset failed; its console says which.",
                            self.name()
                        );
                        return Some(Finding::warning(Subject::Whole, "The node is configured again", detail));
                    }
                    _ => {}
                }
            }
            wait.not_yet("it is not in maintenance mode").await;
        }
        let detail = format!("{} was reset, and has not answered since. It may have another address now.", self.name());
        Some(Finding::warning(Subject::Whole, "The node has not come back", detail))
    }
}
