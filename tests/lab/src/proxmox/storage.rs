//! Volumes: the disks and files on each storage.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;

use super::Datacenter;
use super::error::{ApiError, Result, fail};
use crate::talos::{System, iso};
use crate::world::{World, unix_time};
use crate::{Storage, Violation, factory};

/// Names one volume for its whole life. A volid does not: it is reused, and repeats across hosts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VolumeId(u64);

#[derive(Default)]
pub struct Volume {
    pub volid: String,
    /// Absent on shared storage.
    pub host: Option<String>,
    pub content: String,
    pub size: u64,
    pub created: i64,
    /// The VM id in a disk's name. Only that VM's deletion frees the disk.
    pub owner: Option<u32>,
    /// Planted by a test, so no client may delete it.
    pub foreign: bool,
    /// A file's bytes, or those that a disk was imported from.
    pub bytes: Bytes,
    pub holds_secrets: bool,
    /// The Talos installed on a disk.
    pub system: Option<System>,
}

impl Volume {
    pub fn storage(&self) -> &str {
        self.volid.split(':').next().unwrap_or_default()
    }

    pub fn is_on(&self, host: &str) -> bool {
        self.host.as_deref().is_none_or(|own| own == host)
    }

    pub fn location(&self) -> String {
        self.host.as_ref().map_or_else(|| self.volid.clone(), |host| format!("{host}/{}", self.volid))
    }

    pub fn format(&self) -> &str {
        match self.volid.rsplit_once('.') {
            _ if self.content == "iso" => "iso",
            Some((_, extension)) if !extension.contains(':') => extension,
            _ => "raw",
        }
    }

    /// The format as QEMU sees it.
    pub fn image_format(&self) -> &str {
        if self.content == "iso" { "raw" } else { self.format() }
    }

    /// The size in whole sectors, as QEMU sees it.
    pub fn virtual_size(&self) -> u64 {
        self.size.checked_next_multiple_of(512).unwrap_or(self.size)
    }
}

impl Datacenter {
    pub(super) fn storage(&self, name: &str) -> Result<&Storage> {
        let storage = self.storages.iter().find(|storage| storage.name == name);
        storage.ok_or_else(|| fail(format!("storage '{name}' does not exist")))
    }

    pub(super) fn storage_on(&self, host: &str, name: &str) -> Result<&Storage> {
        let missing = || fail(format!("storage '{name}' is not available on node '{host}'"));
        Some(self.storage(name)?).filter(|storage| storage.is_on(host)).ok_or_else(missing)
    }

    /// How long a host takes to probe its storages, one after the other, or `only` one of them.
    pub(super) fn probe_time(&self, host: &str, only: Option<&str>) -> Duration {
        let probed =
            self.storages.iter().filter(|storage| storage.is_on(host) && only.is_none_or(|name| name == storage.name));
        probed.filter_map(|storage| self.probes.get(&storage.name)).sum()
    }

    /// Refuses a storage that holds no disks.
    pub(super) fn check_takes_disks(&self, name: &str) -> Result<()> {
        match self.storage(name)?.takes("images") {
            true => Ok(()),
            false => Err(ApiError::parameter("storage", format!("storage '{name}' does not support vm images"))),
        }
    }

    pub fn find_volume(&self, host: &str, volid: &str) -> Option<(VolumeId, &Volume)> {
        self.volumes.iter().find(|(_, volume)| volume.volid == volid && volume.is_on(host)).map(|(&id, v)| (id, v))
    }

    pub(super) fn volume(&self, host: &str, volid: &str) -> Result<&Volume> {
        let found = self.find_volume(host, volid).map(|(_, volume)| volume);
        found.ok_or_else(|| fail(format!("volume '{volid}' does not exist")))
    }

    pub fn holds_etcd_data(&self, member: u64) -> bool {
        self.volumes
            .values()
            .any(|volume| volume.system.as_ref().and_then(|s| s.etcd).is_some_and(|e| e.member == member))
    }

    /// Puts `volume` on the storage that its volid names, in place of any other with that volid.
    pub fn add_volume(&mut self, host: &str, mut volume: Volume) -> Result<()> {
        volume.host = (!self.storage_on(host, volume.storage())?.shared).then(|| host.into());
        volume.created = unix_time();
        self.volumes.retain(|_, other| other.volid != volume.volid || !other.is_on(host));
        self.insert_volume(volume);
        Ok(())
    }

    pub fn insert_volume(&mut self, volume: Volume) {
        self.volumes_made += 1;
        self.volumes.insert(VolumeId(self.volumes_made), volume);
    }

    /// Writes the file `STORAGE:CONTENT/NAME`.
    pub fn write_file(&mut self, host: &str, volid: &str, bytes: Bytes) -> Result<()> {
        let content = volid.split([':', '/']).nth(1).unwrap_or_default().into();
        let (size, holds_secrets) = (bytes.len() as u64, holds_secrets(&bytes));
        self.add_volume(host, Volume { volid: volid.into(), content, size, holds_secrets, bytes, ..Volume::default() })
    }
}

/// Looks for the tokens that every machine config has, also in a seed's compressed `user-data`.
fn holds_secrets(bytes: &[u8]) -> bool {
    static TOKEN: LazyLock<Option<regex::bytes::Regex>> =
        LazyLock::new(|| regex::bytes::Regex::new(r#"token"?: *["']?[a-z0-9]{6}\.[a-z0-9]{16}"#).ok());
    let has_token = |bytes: &[u8]| TOKEN.as_ref().is_some_and(|token| token.is_match(bytes));
    let compressed = iso::read(bytes).and_then(|iso| factory::decompress("gz", iso.files.get("user-data")?));
    has_token(bytes) || compressed.is_some_and(|user_data| has_token(&user_data))
}

impl World {
    /// A file storage's directory on the hosts.
    pub fn storage_path(&self, storage: &str) -> String {
        match &self.options.storage_root {
            Some(root) => root.join(storage).display().to_string(),
            None if storage == "local" => "/var/lib/vz".into(),
            None => format!("/mnt/pve/{storage}"),
        }
    }

    /// What QEMU would open for a volume. Thin pools are in the volume group `pve`, and Ceph pools have their storage's name.
    pub(super) fn volume_path(&self, volume: &Volume) -> Result<String> {
        let (id, name) = volume.volid.split_once(':').unwrap_or_default();
        let (storage, root) = (self.pve.storage(id)?, self.storage_path(id));
        Ok(match volume.content.as_str() {
            _ if !storage.file_based && storage.shared => format!("rbd:{id}/{name}:conf=/etc/pve/ceph.conf"),
            _ if !storage.file_based => format!("/dev/pve/{name}"),
            "images" => format!("{root}/images/{name}"),
            "iso" => format!("{root}/template/{name}"),
            "vztmpl" => format!("{root}/template/cache/{}", name.trim_start_matches("vztmpl/")),
            _ => format!("{root}/{name}"),
        })
    }

    /// The volume at a path on a host.
    pub(super) fn volume_at(&self, host: &str, path: &str) -> Result<&Volume> {
        let mut local = self.pve.volumes.values().filter(|volume| volume.is_on(host));
        let found = local.find(|volume| self.volume_path(volume).is_ok_and(|own| own == path));
        found.ok_or_else(|| fail(format!("can't find file '{path}'")))
    }

    /// Deletes a volume for a client. Nothing checks whether a VM still uses it.
    pub(super) fn free_volume(&mut self, host: &str, volid: &str) {
        let id = self.pve.find_volume(host, volid).map(|(id, _)| id);
        let Some(volume) = id.and_then(|id| self.pve.volumes.remove(&id)) else { return };
        if let Some((storage, name)) =
            volid.split_once(':').filter(|_| volume.content == "snippets" && self.options.storage_root.is_some())
        {
            let _ = std::fs::remove_file(format!("{}/{name}", self.storage_path(storage)));
        }
        if volume.foreign {
            self.ledger.violated(Violation::ForeignDiskDeleted { volume: volume.volid.clone() });
        }
        for vm in self.pve.vms.values_mut() {
            if self.guests.contains_key(&vm.id) && volume.is_on(&vm.host) && vm.uses(volid) {
                vm.unlinked.insert(volid.into(), volume.bytes.clone());
            }
        }
    }
}
