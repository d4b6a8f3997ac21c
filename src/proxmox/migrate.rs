//! Moving a VM to another host, and the changes that wait for its next start.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value as Json;

use super::ha::HaState;
use super::power::HA_PATIENCE;
use super::request::Request;
use super::{ApiError, HostName, StorageName, Vm, VmConfig};
use crate::pace::Pace;

/// What a migration needs besides its target.
#[derive(Default)]
pub struct Passage {
    /// For each storage that the target lacks, the one that takes its disks.
    pub storages: BTreeMap<StorageName, StorageName>,
    /// Whether it keeps a device that is named by its address. Only `root@pam` may move such a VM, and only while it is off.
    pub has_raw_device: bool,
}

impl Vm {
    /// The keys of the devices that tie it to its host, or that the target lacks.
    pub async fn ties(&self, target: &HostName) -> Result<Vec<String>, ApiError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Preview {
            local_resources: Vec<String>,
            #[serde(rename = "mapped-resources")]
            mapped: Vec<String>,
            not_allowed_nodes: Json,
        }
        let request = Request::get(self.path(&["migrate"])).with("target", target);
        let Preview { local_resources: mut keys, mapped, not_allowed_nodes } = self.client.call(&request).await?;
        keys.retain(|key| !mapped.contains(key));
        let missing = not_allowed_nodes[target.to_string()]["unavailable-resources"].as_array().into_iter().flatten();
        Ok(keys.into_iter().chain(missing.filter_map(|key| Some(key.as_str()?.to_owned()))).collect())
    }

    /// Moves it with its disks, live if it runs. A file of a local storage in a CD-ROM drive blocks that, and so does
    /// a PCI device while it runs.
    pub async fn migrate(&self, target: &HostName, passage: &Passage) -> Result<Self, ApiError> {
        let moved = self.client.vm(target.clone(), self.id);
        let status = self.status().await?;
        let online = status.is_running().then_some([("online", 1), ("with-local-disks", 1)]);
        let storages = Vec::from_iter(passage.storages.iter().map(|(from, to)| format!("{from}:{to}"))).join(",");
        let request = Request::post(self.path(&["migrate"]))
            .with("target", target)
            .with_all(online.into_iter().flatten())
            .with_some("targetstorage", Some(storages).filter(|pairs| !pairs.is_empty()))
            .with_some("force", passage.has_raw_device.then_some(1));
        let mut ha = status.ha();
        if ha.is_some() {
            self.clear_ha_error().await?;
        }
        let pace = Pace::start();
        while ha == Some(HaState::Queued) {
            pace.pause().await;
            ha = self.status().await?.ha();
        }
        match self.client.run(&request.repeatable()).await {
            // An earlier try, whose reply was lost, has moved it.
            Err(error) if error.is_vm_elsewhere() && moved.config().await?.is_some() => {}
            result => result?,
        }
        if ha.is_some() {
            self.await_departure_by_ha().await?;
        }
        let pace = Pace::start();
        while moved.config().await?.is_none_or(|config| config.get("lock") == Some("migrate")) {
            pace.pause().await;
        }
        Ok(moved)
    }

    /// HA reports a migration that it has refused or failed at to nobody.
    async fn await_departure_by_ha(&self) -> Result<(), ApiError> {
        let (pace, mut has_begun) = (Pace::start(), false);
        loop {
            match self.status().await {
                Err(error) if error.is_vm_elsewhere() => return Ok(()),
                Err(error) => return Err(error),
                Ok(status) if status.ha() == Some(HaState::Migrate) => has_begun = true,
                Ok(_) if has_begun || pace.elapsed() > HA_PATIENCE => {
                    return Err(ApiError::HaFailed { vm: self.id, verb: "migrate" });
                }
                Ok(_) => {}
            }
            pace.pause().await;
        }
    }

    /// Its configuration as [`Self::config`] gives it, and the one in effect if part of that waits for a new QEMU
    /// process. A reboot from inside the guest does not make one.
    pub async fn config_and_pending(&self) -> Result<Option<(VmConfig, Option<VmConfig>)>, ApiError> {
        #[derive(Deserialize)]
        struct Row {
            key: String,
            value: Option<Json>,
            pending: Option<Json>,
            delete: Option<IgnoredAny>,
        }
        let rows: Vec<Row> = match self.client.call(&Request::get(self.path(&["pending"]))).await {
            Err(error) if error.is_vm_elsewhere() => return Ok(None),
            result => result?,
        };
        let is_pending = rows.iter().any(|row| row.pending.is_some() || row.delete.is_some());
        let values = rows.iter().filter_map(|row| Some((row.key.clone(), row.value.clone()?)));
        let in_effect = is_pending.then(|| BTreeMap::from_iter(values).into());
        let kept = rows.into_iter().filter(|row| row.delete.is_none());
        let keys: BTreeMap<_, _> = kept.filter_map(|row| Some((row.key, row.pending.or(row.value)?))).collect();
        Ok(Some((keys.into(), in_effect)))
    }
}
