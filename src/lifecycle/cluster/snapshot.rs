//! etcd snapshots on the local disk.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::{Path, PathBuf};

use aws_lc_rs::digest::{SHA256, digest};

use super::etcd;
use super::permit::Permit;
use crate::lifecycle::Error;
use crate::lifecycle::decide::etcd::Condition;
use crate::talos::api::Node;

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
    pub(super) fn verify(bytes: Vec<u8>) -> Result<Self, &'static str> {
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

    /// Written whole or not at all, and readable only by its owner: it holds every Secret.
    fn write(&self, directory: &Path, cluster: &str) -> std::io::Result<PathBuf> {
        std::fs::create_dir_all(directory)?;
        let mut file = tempfile::NamedTempFile::new_in(directory)?;
        file.write_all(&self.bytes)?;
        file.as_file().sync_all()?;
        let now = time::OffsetDateTime::now_utc();
        let (hour, minute, second, milli) = now.to_hms_milli();
        let name = file_prefix(cluster);
        let path = directory.join(format!("{name}{}T{hour:02}{minute:02}{second:02}.{milli:03}Z.snapshot", now.date()));
        file.persist_noclobber(&path)?;
        Ok(path)
    }
}

fn file_prefix(cluster: &str) -> String {
    format!("{}-", cluster.replace(|c: char| !c.is_alphanumeric() && c != '-', "_"))
}

/// Deletes all but the newest of a cluster's snapshots. Only a file with just such a name as we give counts.
fn prune(directory: &Path, cluster: &str, kept: usize) -> std::io::Result<()> {
    let prefix = file_prefix(cluster);
    let is_ours = |name: &String| {
        let time = name.strip_prefix(&prefix).unwrap_or_default();
        time.replace(|c: char| c.is_ascii_digit(), "0") == "0000-00-00T000000.000Z.snapshot"
    };
    let names = std::fs::read_dir(directory)?.filter_map(|entry| entry.ok()?.file_name().into_string().ok());
    let ours = BTreeSet::from_iter(names.filter(is_ours));
    ours.iter().rev().skip(kept).try_for_each(|name| std::fs::remove_file(directory.join(name)))
}

impl Permit<'_> {
    /// Takes this apply's snapshot, if the cluster wants one and has an etcd to take it from.
    pub async fn snapshot(&self) -> Result<(), Error> {
        let Self { dc, cluster, .. } = *self;
        let Some(directory) = &cluster.rollout.snapshot_dir else { return Ok(()) };
        let take = async || {
            let etcd = etcd::look(dc, cluster).await?;
            let healthy = etcd.machines.values().find(|machine| machine.condition == Condition::Healthy);
            let Some(address) = healthy.and_then(|machine| machine.address) else { return Ok(()) };
            self.save_snapshot(&cluster.talos()?.dial(address).await?, directory).await
        };
        dc.clusters.get(cluster.id()).snapshot.get_or_try_init(take).await.map(drop)
    }

    /// Takes one from this control plane. Older ones are pruned only in the cluster's own directory.
    pub async fn save_snapshot(&self, node: &Node, directory: &Path) -> Result<(), Error> {
        let (op, name, rollout) = (self.op, self.cluster.name(), &self.cluster.rollout);
        op.step("taking an etcd snapshot");
        let snapshot = Snapshot::verify(node.etcd_snapshot().await?).ok().filter(|snapshot| snapshot.has_hash);
        let snapshot = snapshot.ok_or_else(|| "it arrived damaged".to_owned());
        let saved = snapshot.and_then(|snapshot| snapshot.write(directory, name).map_err(|error| error.to_string()));
        let is_own = rollout.snapshot_dir.as_deref() == Some(directory);
        let path = saved.map_err(|cause| {
            let setting = if is_own { "rollout.snapshot_dir" } else { "directory" };
            let detail = format!(
                "No snapshot could be saved in {}: {cause}. Nothing was taken down. Check `{setting}`, and apply again.",
                directory.display()
            );
            Error::refused("No etcd snapshot", detail)
        })?;
        op.tell(format!("saved {}", path.display()));
        if let Some(Err(error)) = rollout.snapshots_kept.filter(|_| is_own).map(|kept| prune(directory, name, kept)) {
            tracing::warn!("{name}: older snapshots were not deleted: {error}");
        }
        Ok(())
    }
}
