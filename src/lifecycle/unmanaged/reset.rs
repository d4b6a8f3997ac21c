//! Resetting a node whose resource is destroyed.

use std::time::Duration;

use super::Machine;
use super::quorum::serves_etcd;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::{Reached, Reset, Target};

/// How long a node gets to show up again. It may well do so on another address, having lost its config.
const RETURN_PATIENCE: Duration = Duration::from_secs(150);

impl Machine {
    /// Wipes the node's config and data, unless it has none. Control planes leave etcd one at a time.
    pub async fn reset(&self, op: &Operation, how: Reset) -> Result<Option<Finding>, Error> {
        let role = |_| async {
            match self.dialer.connect_or_maintenance(&self.target).await? {
                Reached::Maintenance(_) if self.target.endpoint == self.target.node => Ok(None),
                Reached::Maintenance(_) => Err(not_yet(format!("{} has no config", self.target.endpoint))),
                Reached::Configured(node) => Ok(Some(node.is_control_plane().await?)),
            }
        };
        let Some(is_control_plane) = op.wait("the node to answer").until(role).await? else { return Ok(None) };
        let turn = if is_control_plane { Some(self.turn(op).await) } else { None };
        let look = |_| async {
            let node = self.dialer.connect(&self.target).await?;
            // etcd does not let its last member leave, and Talos then gives up the reset.
            let is_last = is_control_plane
                && how.graceful
                && serves_etcd(&node).await?
                && node.etcd_members().await.map_err(not_yet)?.len() == 1;
            Ok((node.boot_id().await?, is_last, node))
        };
        let (boot, is_last, node) = op.wait("the node to answer").until(look).await?;
        op.step("resetting the node");
        node.reset(Reset { graceful: how.graceful && !is_last, ..how }).await?;
        drop(turn);
        if !how.reboot {
            return Ok(None);
        }
        op.wait("the node to boot again").until(|waited| self.has_returned(&boot, waited)).await
    }

    async fn has_returned(&self, boot: &str, waited: Waited) -> Result<Option<Finding>, Setback> {
        let warning = |summary, detail: String| Ok(Some(Finding::warning(Subject::Whole, summary, detail)));
        if !waited.is_within(RETURN_PATIENCE) {
            let detail =
                format!("{} was reset, and has not answered since. It may have another address now.", self.name());
            return warning("The node has not come back", detail);
        }
        // No endpoint passes calls on to a node in maintenance mode.
        let itself = Some(Target::from(self.target.node.clone())).filter(|itself| *itself != self.target);
        for target in std::iter::once(&self.target).chain(&itself) {
            match self.dialer.connect_or_maintenance(target).await {
                Ok(Reached::Maintenance(_)) => return Ok(None),
                Ok(Reached::Configured(node)) if node.boot_id().await.is_ok_and(|now| now != boot) => {
                    let detail = format!(
                        "{} has booted with a config. Either its platform gave it one, as a NoCloud seed does, or the \
                         reset failed; its console says which.",
                        self.name()
                    );
                    return warning("The node is configured again", detail);
                }
                _ => {}
            }
        }
        Err(not_yet("it is not in maintenance mode"))
    }
}
