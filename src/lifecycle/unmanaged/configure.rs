//! Giving a node its config.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tonic::Code;

use super::Machine;
use super::quorum::check_serves;
use crate::keyword::keywords;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::{Applying, Node, Reached, TalosError};
use crate::talos::version::Contract;

/// The apply repeats a plan's dry run, perhaps while the endpoint restarts its API, and must get the same answer.
const DRY_RUN_PATIENCE: Duration = Duration::from_secs(10);
/// The first release that shows a staged config.
const SHOWS_STAGED: Contract = Contract::new(1, 10);

keywords! {
    /// What a config may do to a node that has one already.
    pub enum ApplyMode {
        /// Reboot if the change needs it.
        Auto = "auto",
        Reboot = "reboot",
        /// Fail if the change needs a reboot.
        NoReboot = "no_reboot",
        /// Wait for the next boot.
        Staged = "staged",
        /// Wait for the next boot if the change needs one.
        StagedIfNeedingReboot = "staged_if_needing_reboot",
    }
}

/// A config for a node.
pub struct Change<'a> {
    pub text: &'a str,
    pub mode: ApplyMode,
    /// Whether we gave this node a config before. Nothing unverified at its address is then taken for it.
    pub is_known: bool,
}

/// How a node took a config.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Delivery {
    /// It was in maintenance mode, where a config has nothing to disrupt and is never staged.
    First,
    /// It is in effect, or will be after the reboot that has begun.
    Active,
    /// It waits for a boot.
    Staged,
}

impl Machine {
    /// Asks whether a config takes a reboot, and changes nothing.
    pub async fn needs_reboot(&self, op: &Operation, text: &str) -> Result<bool, Error> {
        let ask = |waited: Waited| async move {
            match async { self.dialer.connect(&self.target).await?.needs_reboot_for(text).await }.await {
                Err(error) if waited.time >= DRY_RUN_PATIENCE => Err(Setback::Final(error.into())),
                answer => Ok(answer?),
            }
        };
        op.wait("a dry run").until(ask).await
    }

    /// Applies a config. A control plane that has to reboot waits for its turn, and is waited for.
    ///
    /// `delivery` is set once the node has the config, which it keeps even if this then fails.
    pub async fn configure(
        &self,
        op: &Operation,
        change: &Change<'_>,
        delivery: &OnceLock<Delivery>,
    ) -> Result<(), Error> {
        let has_tried = AtomicBool::new(false);
        let attempt = |_| async {
            match self.dialer.connect_or_maintenance(&self.target).await? {
                Reached::Configured(node) => deliver(&node, change, &has_tried).await,
                Reached::Maintenance(_) if change.is_known => Err(Setback::Final(self.has_lost_its_config())),
                Reached::Maintenance(node) => {
                    has_tried.store(true, Ordering::Relaxed);
                    Ok(node.configure(change.text).await.map(|()| Some(Delivery::First))?)
                }
            }
        };
        match op.wait("the node to take its config").until(attempt).await? {
            Some(how) => {
                delivery.get_or_init(|| how);
                Ok(())
            }
            None => self.reboot_in_turn(op, change.text, delivery).await,
        }
    }

    async fn reboot_in_turn(&self, op: &Operation, text: &str, delivery: &OnceLock<Delivery>) -> Result<(), Error> {
        op.step("waiting for its turn to reboot");
        let mut turn = self.turn(op).await;
        turn.check(&self.name())?;
        let gate = |_| async {
            let node = self.dialer.connect(&self.target).await?;
            Ok((node.boot_id().await?, self.check_can_be_spared(&node).await?))
        };
        let (boot, served) = op.wait("every member of etcd to be well before a reboot").until(gate).await?;

        turn.begin(&self.name())?;
        let send = |_| async {
            let node = self.dialer.connect(&self.target).await?;
            // After a lost reply the reboot may be over already.
            if node.boot_id().await? == boot || node.config().await? != text {
                apply_and_reboot(&node, text).await?;
            }
            Ok(())
        };
        op.wait("the node to take its config").until(send).await?;
        delivery.get_or_init(|| Delivery::Active);

        let is_back = |_| async {
            let node = self.dialer.connect(&self.target).await?;
            if node.boot_id().await? == boot {
                return Err(not_yet("it has not rebooted yet"));
            }
            if served { check_serves(&node, &["etcd", "kubelet"]).await } else { Ok(()) }
        };
        op.wait("the control plane to come back healthy").until(is_back).await?;
        turn.finish();
        Ok(())
    }

    fn has_lost_its_config(&self) -> Error {
        let detail = format!(
            "{} was given a config before, but what answers at {} is in maintenance mode and cannot be verified, so \
             the cluster's secrets were not sent. If you rebuilt or reset the node, apply with `-replace` for this \
             resource.",
            self.name(),
            self.target.endpoint
        );
        Error::about("node", "The node cannot be verified", detail)
    }
}

/// Gives a configured node its config. `None`, with nothing changed, for a control plane that has to reboot.
async fn deliver(node: &Node, change: &Change<'_>, has_tried: &AtomicBool) -> Result<Option<Delivery>, Setback> {
    let Change { text, mode, .. } = *change;
    if node.config().await? == text {
        let is_settled = match node.saved_config().await? {
            Some(saved) => saved == text,
            None => has_tried.load(Ordering::Relaxed) || node.version().await?.contract() >= SHOWS_STAGED,
        };
        if is_settled {
            return Ok(Some(Delivery::Active));
        }
    }
    has_tried.store(true, Ordering::Relaxed);
    if !matches!(mode, ApplyMode::Reboot | ApplyMode::Staged) && node.apply(text, Applying::Now).await? {
        return Ok(Some(Delivery::Active));
    }
    match mode {
        ApplyMode::NoReboot => {
            let detail =
                "Talos applies this change only at a boot. Use `auto` to reboot the node, or `staged` to wait.";
            let finding = Finding::error(Subject::Setting("apply_mode"), "The change needs a reboot", detail);
            Err(Setback::Final(finding.into()))
        }
        ApplyMode::Staged | ApplyMode::StagedIfNeedingReboot => {
            node.apply(text, Applying::AtBoot).await?;
            Ok(Some(Delivery::Staged))
        }
        ApplyMode::Auto | ApplyMode::Reboot if node.is_control_plane().await? => Ok(None),
        ApplyMode::Auto | ApplyMode::Reboot => {
            Ok(apply_and_reboot(node, text).await.map(|()| Some(Delivery::Active))?)
        }
    }
}

/// Talos 1.14 has no mode for this, and takes two calls.
async fn apply_and_reboot(node: &Node, text: &str) -> Result<(), TalosError> {
    match node.apply(text, Applying::ByReboot).await {
        Err(error) if error.is(Code::Unimplemented) => {
            node.apply(text, Applying::AtBoot).await?;
            node.reboot().await
        }
        result => result.map(drop),
    }
}
