//! One VM: its configuration, its power and its end.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;

use super::hardware::whole_gib;
use super::request::{Request, segments};
use super::{ApiError, Client, HostName, PoolName, Properties, StorageName, VmId, VolumeId, reply};
use crate::mac::Mac;
use crate::pace::Pace;

/// How long a VM may stay locked by its creation before we take the lock for stale.
const MAX_CREATION: Duration = Duration::from_secs(300);

const MAX_RESIZES: u32 = 8;

/// A VM's settings as Proxmox lists them, pending ones included. Unset keys are absent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(from = "BTreeMap<String, serde_json::Value>")]
pub struct VmConfig(pub(super) BTreeMap<String, String>);

impl From<BTreeMap<String, serde_json::Value>> for VmConfig {
    fn from(raw: BTreeMap<String, serde_json::Value>) -> Self {
        Self(raw.into_iter().filter_map(|(key, value)| Some((key, reply::text(value)?))).collect())
    }
}

impl VmConfig {
    /// One setting.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// The notes.
    pub fn description(&self) -> &str {
        self.get("description").unwrap_or_default()
    }

    /// The lock of some work that ends by itself, and until then forbids every change.
    pub fn passing_lock(&self) -> Option<&str> {
        self.get("lock").filter(|lock| !["create", "suspended"].contains(lock))
    }

    /// The UUID that the guest sees.
    pub fn uuid(&self) -> Option<String> {
        Properties::parse(self.get("smbios1")?, "").remove("uuid")
    }

    /// The volume in a drive or CD-ROM slot.
    pub fn volume(&self, key: &str) -> Option<VolumeId> {
        Properties::parse(self.get(key)?, "file").get("file")?.parse().ok()
    }

    /// The serial of the disk in a slot.
    pub fn serial(&self, key: &str) -> Option<String> {
        Properties::parse(self.get(key)?, "file").remove("serial")
    }

    /// The address of the NIC under a key.
    pub fn mac(&self, key: &str) -> Option<Mac> {
        self.get(key)?.split([',', '=']).find_map(|part| part.parse().ok())
    }

    /// Whether one of its NICs has this address.
    pub fn has_mac(&self, mac: Mac) -> bool {
        self.0.keys().any(|key| key.starts_with("net") && self.mac(key) == Some(mac))
    }

    /// Whether one of its NICs is plugged into this bridge.
    pub fn uses_bridge(&self, bridge: &super::BridgeName) -> bool {
        let mut nics = self.0.iter().filter(|(key, _)| key.starts_with("net"));
        nics.any(|(_, value)| Properties::parse(value, "model").get("bridge") == Some(&bridge.to_string()))
    }

    /// Every disk that is attached or merely referenced, by slot. CD-ROMs and firmware state are left out.
    pub fn disks(&self) -> impl Iterator<Item = (&str, VolumeId)> {
        self.0.iter().filter_map(|(key, value)| {
            let bus = key.trim_end_matches(|c: char| c.is_ascii_digit());
            let is_disk = ["virtio", "scsi", "sata", "ide", "unused"].contains(&bus)
                && Properties::parse(value, "file").get("media") != Some("cdrom");
            Some((key.as_str(), self.volume(key).filter(|_| is_disk)?))
        })
    }
}

/// One write to a VM's configuration. Proxmox applies its keys one by one, so a failure can leave some of them set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigEdit {
    /// Keys with their whole new value.
    pub set: BTreeMap<String, String>,
    /// Keys to remove. A disk is only detached.
    pub delete: Vec<String>,
}

impl ConfigEdit {
    /// This edit and one more key.
    #[must_use]
    pub fn with(mut self, key: &str, value: impl ToString) -> Self {
        self.set.insert(key.to_owned(), value.to_string());
        self
    }

    /// This edit and a CD-ROM drive, loaded or empty. A change of medium takes effect at once.
    #[must_use]
    pub fn with_cdrom(self, key: &str, medium: Option<&VolumeId>) -> Self {
        self.with(key, format!("{},media=cdrom", medium.map_or("none".to_owned(), ToString::to_string)))
    }

    /// Whether it changes nothing.
    pub fn is_empty(&self) -> bool {
        self.set.is_empty() && self.delete.is_empty()
    }

    fn changes_only_notes(&self) -> bool {
        self.delete.is_empty() && self.set.keys().eq(["description"])
    }

    /// Whether it makes a disk, which may take longer than a synchronous call is allowed.
    fn allocates(&self) -> bool {
        let is_size = |file: &str| file.split_once(':').is_some_and(|(_, size)| size.parse::<u64>().is_ok());
        self.set.iter().any(|(key, value)| key != "description" && value.split(',').next().is_some_and(is_size))
    }
}

/// A VM on the host where it was last seen.
#[derive(Clone)]
pub struct Vm {
    pub(super) client: Client,
    /// The host that calls go to.
    pub host: HostName,
    /// Its id.
    pub id: VmId,
    /// Its configuration a moment ago, until an edit has used that.
    seen: Option<Arc<Mutex<Option<VmConfig>>>>,
}

impl fmt::Display for Vm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "VM {} on {}", self.id, self.host)
    }
}

impl Client {
    /// Addresses a VM, which need not exist.
    pub fn vm(&self, host: HostName, id: VmId) -> Vm {
        Vm { client: self.clone(), host, id, seen: None }
    }
}

impl Vm {
    pub(super) fn path(&self, rest: &[&str]) -> Vec<String> {
        let mut path = segments!["nodes", self.host, "qemu", self.id];
        path.extend(rest.iter().map(ToString::to_string));
        path
    }

    /// The same VM, whose next edit need not read this `config` again if it changes only the notes. The digest guards it
    /// either way.
    #[must_use]
    pub fn seen_with(&self, config: &VmConfig) -> Self {
        Self { seen: config.get("digest").map(|_| Arc::new(Mutex::new(Some(config.clone())))), ..self.clone() }
    }

    /// Creates the VM. A failure leaves neither VM nor disks. It is never sent twice: after a lost reply the caller must
    /// look whether a VM of its own came of it.
    pub async fn create(&self, config: &ConfigEdit, pool: Option<&PoolName>) -> Result<(), ApiError> {
        let request =
            Request::post(segments!["nodes", self.host, "qemu"]).with("vmid", self.id).with_some("pool", pool);
        self.client.run(&request.with_all(&config.set)).await
    }

    /// Pauses and says yes, if a creation that failed for the `tries`th time deserves another go.
    pub async fn may_retry_creation(&self, tries: u32, error: &ApiError) -> bool {
        self.client.may_retry(tries, error).await
    }

    /// Its configuration; `None` if this host has no such VM.
    pub async fn config(&self) -> Result<Option<VmConfig>, ApiError> {
        match self.client.call(&Request::get(self.path(&["config"]))).await {
            Err(error) if error.is_vm_elsewhere() => Ok(None),
            result => result.map(Some),
        }
    }

    /// Like [`Self::config`], but waits out a running creation, during which a VM shows nothing but a lock.
    pub async fn settled_config(&self) -> Result<Option<VmConfig>, ApiError> {
        let pace = Pace::start();
        loop {
            match self.config().await? {
                Some(config) if config.get("lock") == Some("create") && pace.elapsed() < MAX_CREATION => {
                    pace.pause().await
                }
                config => return Ok(config),
            }
        }
    }

    /// The snapshots that led to its `live` configuration, latest first, each with what it holds.
    pub async fn snapshots(&self, live: &VmConfig) -> Result<Vec<(String, VmConfig)>, ApiError> {
        let (mut found, mut parent) = (Vec::<(String, VmConfig)>::new(), live.get("parent").map(str::to_owned));
        while let Some(name) = parent.take().filter(|name| found.iter().all(|(seen, _)| seen != name)) {
            let config: VmConfig =
                self.client.call(&Request::get(self.path(&["config"])).with("snapshot", &name)).await?;
            parent = config.get("parent").map(str::to_owned);
            found.push((name, config));
        }
        Ok(found)
    }

    /// Reads the configuration and writes what `plan` makes of it, unless someone else wrote in between. Then, and
    /// after a lost reply, it starts over, so `plan` must ask only for what is still missing.
    pub async fn edit(&self, mut plan: impl FnMut(&VmConfig) -> ConfigEdit + Send) -> Result<(), ApiError> {
        self.edit_by(&mut plan).await
    }

    /// With its type erased, this is compiled once, and not for each caller.
    async fn edit_by(&self, plan: &mut (dyn FnMut(&VmConfig) -> ConfigEdit + Send)) -> Result<(), ApiError> {
        let mut tries = 0;
        let seen = self.seen.as_ref().and_then(|seen| seen.lock().take());
        let mut planned = seen.map(|seen| (plan(&seen), seen)).filter(|(edit, _)| edit.changes_only_notes());
        loop {
            let (edit, live) = match planned.take() {
                Some(planned) => planned,
                None => {
                    let live: VmConfig = self.client.call(&Request::get(self.path(&["config"]))).await?;
                    (plan(&live), live)
                }
            };
            if edit.is_empty() {
                return Ok(());
            }
            let path = self.path(&["config"]);
            let request = if edit.allocates() { Request::post(path) } else { Request::put(path) }
                .with_all(&edit.set)
                .with_some("delete", Some(edit.delete.join(",")).filter(|keys| !keys.is_empty()))
                .with_some("digest", live.get("digest"));
            tries += 1;
            match self.client.run(&request).await {
                Err(error) if error.says("checksum mismatch") && tries < 20 => {}
                Err(error) if self.client.may_retry(tries, &error).await => {}
                // Each try would make another disk that no file lists.
                Err(error) if !edit.allocates() && self.client.may_await_quorum(tries, &error).await => {}
                result => return result,
            }
        }
    }

    /// Detaches a disk and destroys its data. A slot that is empty is left so.
    pub async fn wipe_slot(&self, key: &str) -> Result<(), ApiError> {
        let doomed = self.config().await?.and_then(|config| config.volume(key));
        self.client
            .run(&Request::put(self.path(&["config"])).with("delete", key).with("force", 1).repeatable())
            .await?;
        // A disk that was still pending is only set aside.
        self.edit(|live| {
            let aside =
                live.disks().filter(|(slot, volume)| slot.starts_with("unused") && Some(volume) == doomed.as_ref());
            ConfigEdit { delete: aside.map(|(slot, _)| slot.to_owned()).collect(), ..ConfigEdit::default() }
        })
        .await
    }

    /// Grows a disk to a size. One that has the size already is left alone.
    pub async fn grow_disk(&self, key: &str, size_gib: u32) -> Result<(), ApiError> {
        let request = Request::put(self.path(&["resize"])).with("disk", key).with("size", format!("{size_gib}G"));
        let request = request.repeatable();
        for tries in 1.. {
            match self.client.run(&request).await {
                // On a directory or a share it gets ten seconds, which imports beside it can use up.
                Err(error) if error.says("got timeout") && tries < MAX_RESIZES => {
                    self.client.back_off(tries, &error).await
                }
                result => {
                    result?;
                    break;
                }
            }
        }
        // A try that finds the volume grown leaves `size` as it was. Writing the drive again has Proxmox measure it.
        self.edit(|live| {
            let mut drive = Properties::parse(live.get(key).unwrap_or_default(), "file");
            let lags = drive.remove("size").and_then(|size| whole_gib(&size)).is_some_and(|size| size < size_gib);
            if lags { ConfigEdit::default().with(key, drive.spell("file")) } else { ConfigEdit::default() }
        })
        .await
    }

    /// Moves a disk to another storage, while the VM runs, and deletes the original.
    pub async fn move_disk(&self, key: &str, storage: &StorageName, format: Option<&str>) -> Result<(), ApiError> {
        let request = Request::post(self.path(&["move_disk"])).with("disk", key).with("storage", storage);
        match self.client.run(&request.with_some("format", format).with("delete", 1).repeatable()).await {
            Err(error) if error.says("to the same storage") => Ok(()),
            result => result,
        }
    }

    /// Deletes the stopped VM with the disks that carry its id. Files in its CD-ROM drives and others' disks stay.
    pub async fn destroy(&self) -> Result<(), ApiError> {
        // Never repeated blindly: the moment the id is free, it can be somebody else's.
        let identity = |config: Option<VmConfig>| config.map(|config| config.get("smbios1").map(str::to_owned));
        let doomed = identity(self.config().await?);
        let mut tries = 0;
        loop {
            tries += 1;
            match self.client.run(&Request::delete(self.path(&[])).with("purge", 1)).await {
                Err(error) if error.is_vm_elsewhere() && tries > 1 => return Ok(()),
                Err(error)
                    if self.client.may_retry(tries, &error).await
                        || self.client.may_await_quorum(tries, &error).await =>
                {
                    self.client.outlast(&self.host, "qmdestroy").await?;
                    if identity(self.config().await?) != doomed {
                        return Ok(());
                    }
                }
                result => return result,
            }
        }
    }
}
