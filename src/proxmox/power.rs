//! Starting and stopping a VM. For one under HA, Proxmox's task only queues the request.

use std::time::Duration;

use serde::Deserialize;

use super::ha::HaState;
use super::request::Request;
use super::{ApiError, Vm, reply};
use crate::pace::Pace;

/// By then the HA manager, whose rounds take ten seconds, has taken up a request or dropped it.
pub(super) const HA_PATIENCE: Duration = Duration::from_secs(45);

#[derive(Deserialize)]
pub(super) struct Status {
    status: String,
    ha: Option<Management>,
}

#[derive(Deserialize)]
struct Management {
    #[serde(default, deserialize_with = "reply::flag")]
    managed: bool,
    state: Option<HaState>,
}

impl Status {
    pub fn is_running(&self) -> bool {
        self.status == "running"
    }

    /// `None` unless it is under HA.
    pub fn ha(&self) -> Option<HaState> {
        self.ha.as_ref().filter(|ha| ha.managed).map(|ha| ha.state.unwrap_or_default())
    }
}

impl Vm {
    pub(super) async fn status(&self) -> Result<Status, ApiError> {
        self.client.call(&Request::get(self.path(&["status", "current"]))).await
    }

    /// Whether it has a QEMU process right now.
    pub async fn is_running(&self) -> Result<bool, ApiError> {
        Ok(self.status().await?.is_running())
    }

    /// Powers it on, unless it is on. HA may do that on another host.
    pub async fn start(&self) -> Result<(), ApiError> {
        let request = Request::post(self.path(&["status", "start"])).repeatable();
        let task = match self.client.run_task(&request).await {
            Err(error) if error.says("already running") => return Ok(()),
            Err(ApiError::Task { .. }) if self.clear_ha_error().await? => self.client.run_task(&request).await?,
            result => result?,
        };
        if task.is_some_and(|task| task.is_for_ha()) { self.await_start_by_ha().await } else { Ok(()) }
    }

    async fn await_start_by_ha(&self) -> Result<(), ApiError> {
        let (mut vm, pace) = (self.clone(), Pace::start());
        loop {
            match vm.status().await {
                Ok(status) if status.is_running() => return Ok(()),
                Ok(status) if matches!(status.ha(), None | Some(HaState::Error)) => {
                    return Err(ApiError::HaFailed { vm: self.id, verb: "start" });
                }
                Ok(_) => {}
                Err(error) if error.is_vm_elsewhere() => {
                    vm.host =
                        self.client.guests().await?.into_iter().find(|guest| guest.id == vm.id).ok_or(error)?.host;
                }
                Err(error) => return Err(error),
            }
            pace.pause().await;
        }
    }

    /// Asks the guest to shut down, and cuts the power after `grace`.
    pub async fn shut_down(&self, grace: Duration) -> Result<(), ApiError> {
        let request = if grace.is_zero() {
            let may_overrule = self.status().await?.ha().is_none();
            Request::post(self.path(&["status", "stop"])).with_some("overrule-shutdown", may_overrule.then_some(1))
        } else {
            Request::post(self.path(&["status", "shutdown"])).with("timeout", grace.as_secs()).with("forceStop", 1)
        };
        let request = request.repeatable();
        self.client.run(&request).await?;
        let (pace, mut asked) = (Pace::start(), Some(Pace::start()));
        loop {
            let status = self.status().await?;
            match (status.is_running(), status.ha()) {
                // In any other state HA would start it again.
                (false, None | Some(HaState::Stopped | HaState::Error)) => return Ok(()),
                (true, Some(HaState::Error)) => return Err(ApiError::HaFailed { vm: self.id, verb: "stop" }),
                (_, Some(HaState::Queued)) => asked = None,
                (_, Some(HaState::Started)) if asked.as_ref().is_none_or(|asked| asked.elapsed() > HA_PATIENCE) => {
                    self.client.run(&request).await?;
                    asked = Some(Pace::start());
                }
                _ => {}
            }
            pace.pause().await;
        }
    }
}
