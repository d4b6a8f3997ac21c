//! Proxmox's HA: which VMs it keeps, and where it has got to with one.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::request::{Request, segments};
use super::{ApiError, Client, Vm, VmId, reply};
use crate::pace::Pace;

/// How hard HA tries to start a VM.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ha {
    /// Further tries on one host.
    pub max_restart: u32,
    /// Further hosts.
    pub max_relocate: u32,
}

/// What the HA manager is doing with a VM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum HaState {
    /// It has yet to see the VM, and drops every request for it.
    #[default]
    Queued,
    Started,
    Stopped,
    #[serde(alias = "relocate")]
    Migrate,
    /// It has given up, and does nothing until the VM is disabled.
    Error,
    #[serde(other)]
    Changing,
}

#[derive(Deserialize)]
struct Resource {
    sid: String,
    state: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    max_restart: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    max_relocate: Option<String>,
}

impl Resource {
    fn vm(&self) -> Option<VmId> {
        self.sid.strip_prefix("vm:")?.parse::<i64>().ok()?.try_into().ok()
    }

    /// `None` while it is `ignored`.
    fn settings(&self) -> Option<Ha> {
        let [max_restart, max_relocate] = [&self.max_restart, &self.max_relocate]
            .map(|limit| limit.as_ref().and_then(|n| n.parse().ok()).unwrap_or(1));
        (self.state.as_deref() != Some("ignored")).then_some(Ha { max_restart, max_relocate })
    }
}

impl Client {
    async fn ha_resources(&self) -> Result<Vec<Resource>, ApiError> {
        self.call(&Request::get(segments!["cluster", "ha", "resources"])).await
    }

    /// Every VM that HA keeps.
    pub async fn vms_under_ha(&self) -> Result<BTreeMap<VmId, Ha>, ApiError> {
        Ok(self.ha_resources().await?.iter().filter_map(|resource| resource.vm().zip(resource.settings())).collect())
    }
}

impl Vm {
    fn sid(&self) -> String {
        format!("vm:{}", self.id)
    }

    /// Puts it under HA with the power that it has, or takes it out.
    pub async fn set_ha(&self, wanted: Option<Ha>) -> Result<(), ApiError> {
        let (sid, mut tries) = (self.sid(), 0);
        loop {
            let found = self.client.ha_resources().await?.into_iter().find(|resource| resource.sid == sid);
            let settings = found.as_ref().and_then(Resource::settings);
            let request = match wanted {
                _ if settings == wanted => return Ok(()),
                None => Request::delete(segments!["cluster", "ha", "resources", sid]),
                Some(Ha { max_restart, max_relocate }) => {
                    let power = if self.is_running().await? { "started" } else { "stopped" };
                    let request = match found {
                        Some(_) => Request::put(segments!["cluster", "ha", "resources", sid]),
                        None => Request::post(segments!["cluster", "ha", "resources"]).with("sid", &sid),
                    };
                    let request = request.with_some("state", settings.is_none().then_some(power));
                    request.with("max_restart", max_restart).with("max_relocate", max_relocate)
                }
            };
            tries += 1;
            match self.client.call::<IgnoredAny>(&request).await {
                Err(error) if self.client.may_retry(tries, &error).await => {}
                result => return result.map(drop),
            }
        }
    }

    /// Has HA take requests for it again, if it had given up. Returns whether it had.
    pub(super) async fn clear_ha_error(&self) -> Result<bool, ApiError> {
        let has_given_up = async || Ok::<_, ApiError>(self.status().await?.ha() == Some(HaState::Error));
        if !has_given_up().await? {
            return Ok(false);
        }
        let request = Request::put(segments!["cluster", "ha", "resources", self.sid()]).with("state", "disabled");
        match self.client.run(&request.repeatable()).await {
            Err(error) if error.is_forbidden() => return Err(ApiError::HaError(self.id)),
            result => result?,
        }
        let pace = Pace::start();
        while has_given_up().await? {
            pace.pause().await;
        }
        Ok(true)
    }
}
