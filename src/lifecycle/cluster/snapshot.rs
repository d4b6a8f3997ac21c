//! etcd snapshots on the local disk.

use std::io::Write;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use super::etcd;
use super::permit::Permit;
use crate::lifecycle::Error;
use crate::lifecycle::decide::etcd::Condition;

/// etcd's database is whole pages, so a length with 32 bytes over ends in a hash.
const PAGE: usize = 512;
const HASH: usize = 32;

/// A snapshot that is whole, as far as can be told.
pub struct Snapshot {
    pub bytes: Vec<u8>,
    /// A database copied from a member's disk has none.
    pub has_hash: bool,
}

impl Snapshot {
    fn verify(bytes: Vec<u8>) -> Result<Self, &'static str> {
        match bytes.split_last_chunk::<HASH>() {
            Some(_) if bytes.len().is_multiple_of(PAGE) => Ok(Self { bytes, has_hash: false }),
            Some((database, hash))
                if database.len().is_multiple_of(PAGE) && digest(&SHA256, database).as_ref() == hash =>
            {
                Ok(Self { bytes, has_hash: true })
            }
            _ => Err("it is no etcd snapshot, or is damaged"),
        }
    }

    /// Talos would accept a damaged one, and fail only afterwards.
    pub async fn read(path: &Path) -> Result<Self, Error> {
        let read = tokio::fs::read(path).await.map_err(|error| error.to_string());
        read.and_then(|bytes| Self::verify(bytes).map_err(str::to_owned)).map_err(|cause| {
            let detail = format!(
                "{} cannot be restored: {cause}. Name a file from `rollout.snapshot_dir` or `talosctl etcd snapshot`.",
                path.display()
            );
            Error::about("restore_from", "Unusable snapshot", detail)
        })
    }

    /// Written whole or not at all, and readable only by its owner: it holds every Secret.
    fn write(&self, directory: &Path, cluster: &str) -> std::io::Result<PathBuf> {
        std::fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&self.bytes)?;
        file.as_file().sync_all()?;
        let now = time::OffsetDateTime::now_utc();
        let (hour, minute, second, milli) = now.to_hms_milli();
        let name = cluster.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
        let path =
            directory.join(format!("{name}-{}T{hour:02}{minute:02}{second:02}.{milli:03}Z.snapshot", now.date()));
        file.persist_noclobber(&path)?;
        Ok(path)
    }
}

impl Permit<'_> {
    /// Takes this apply's snapshot, if the cluster wants one and has an etcd to take it from.
    pub async fn snapshot(&self) -> Result<(), Error> {
        let Self { dc, op, cluster, .. } = *self;
        let Some(directory) = &cluster.rollout.snapshot_dir else { return Ok(()) };
        let take = async || {
            op.step("taking an etcd snapshot");
            let etcd = etcd::look(dc, cluster).await?;
            let healthy = etcd.machines.values().find(|machine| machine.condition == Condition::Healthy);
            let Some(address) = healthy.and_then(|machine| machine.address) else { return Ok(()) };
            let bytes = cluster.talos()?.dial(address).await?.etcd_snapshot().await?;
            let snapshot = Snapshot::verify(bytes)
                .ok()
                .filter(|snapshot| snapshot.has_hash)
                .ok_or_else(|| "it arrived damaged".to_owned());
            let saved = snapshot
                .and_then(|snapshot| snapshot.write(directory, cluster.name()).map_err(|error| error.to_string()));
            let path = saved.map_err(|cause| {
                let detail = format!(
                    "No snapshot could be saved in {}: {cause}. Nothing was taken down. Check \
                 `rollout.snapshot_dir`, and apply again.",
                    directory.display()
                );
                Error::refused("No etcd snapshot", detail)
            })?;
            tracing::info!("{}: saved {}", cluster.name(), path.display());
            Ok::<_, Error>(())
        };
        dc.clusters.get(cluster.id()).snapshot.get_or_try_init(take).await.map(drop)
    }
}
