//! Storages and the files on them.

use std::collections::BTreeMap;

use serde::Deserialize;
use url::Url;

use super::hardware::Format;
use super::request::{Request, segments};
use super::{ApiError, Client, HostName, Properties, Remote, StorageName, VolumeId, reply};
use crate::keyword::keywords;

keywords! {
    /// What a storage may be set up to hold.
    #[derive(serde::Serialize, Deserialize)]
    pub enum Content {
        /// The disks of VMs.
        Images = "images",
        /// CD-ROM images.
        Iso = "iso",
        /// Disk images to copy into a new disk.
        Import = "import",
        /// Text files, which no API call can write.
        Snippets = "snippets",
    }
}

/// A storage as the cluster defines it.
#[derive(Clone, Debug, Deserialize)]
pub struct Storage {
    /// Its name.
    #[serde(rename = "storage")]
    pub name: StorageName,
    /// Whether every host sees the same files.
    #[serde(default, deserialize_with = "reply::flag")]
    pub shared: bool,
    /// What it is set up for, joined with commas.
    #[serde(default)]
    pub content: String,
    /// Its plugin, such as `lvmthin`.
    #[serde(rename = "type", default)]
    pub kind: String,
    #[serde(default, deserialize_with = "reply::flag")]
    disable: bool,
    /// The hosts that have it, joined with commas; all of them if there are none.
    #[serde(default, deserialize_with = "reply::optional_text")]
    nodes: Option<String>,
    #[serde(rename = "snapshot-as-volume-chain", default, deserialize_with = "reply::flag")]
    has_chains: bool,
}

impl Storage {
    /// Whether it is set up for this content.
    pub fn takes(&self, content: Content) -> bool {
        self.content.split(',').any(|each| each == content.as_str())
    }

    /// Whether a host has it.
    pub fn is_on(&self, host: &HostName) -> bool {
        self.nodes.as_ref().is_none_or(|hosts| hosts.split(',').any(|each| each == host.to_string()))
    }

    /// Whether it keeps disks in this format. Asked for another, Proxmox makes a copy raw without a word.
    pub fn keeps(&self, format: Format) -> bool {
        match self.kind.as_str() {
            "lvm" if self.has_chains => format != Format::Vmdk,
            "lvm" | "lvmthin" | "zfspool" | "zfs" | "rbd" | "btrfs" | "iscsi" | "iscsidirect" => format == Format::Raw,
            _ => true,
        }
    }

    /// Whether Proxmox keeps `io_uring` away from it, and so moves no disk there that is in use with that.
    pub fn shuns_io_uring(&self) -> bool {
        matches!(self.kind.as_str(), "lvm" | "cifs")
    }
}

impl Client {
    /// The enabled storages that we may audit or allocate on. A host's own list would probe each, and wait for any that
    /// is dead.
    pub async fn storages(&self) -> Result<Vec<Storage>, ApiError> {
        let mut storages: Vec<Storage> = self.call(&Request::get(segments!["storage"])).await?;
        storages.retain(|storage| !storage.disable);
        storages.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(storages)
    }

    /// Whether a file is there.
    pub async fn has_file(&self, host: &HostName, file: &VolumeId) -> Result<bool, ApiError> {
        Ok(self.stamp(host, file).await?.is_some())
    }

    /// A file's size and time of change, which is all that Proxmox tells of its content; `None` if it is missing. Only
    /// the listing can say: asking for a missing file gives an unrelated error.
    pub async fn stamp(&self, host: &HostName, file: &VolumeId) -> Result<Option<String>, ApiError> {
        Ok(self.stamps(host, &file.storage, file.content()).await?.remove(file))
    }

    /// The same for every file on a storage.
    pub async fn stamps(
        &self,
        host: &HostName,
        storage: &StorageName,
        content: Option<Content>,
    ) -> Result<BTreeMap<VolumeId, String>, ApiError> {
        #[derive(Deserialize)]
        struct Entry {
            volid: String,
            #[serde(default, deserialize_with = "reply::optional_text")]
            size: Option<String>,
            #[serde(default, deserialize_with = "reply::optional_text")]
            ctime: Option<String>,
        }
        let request =
            Request::get(segments!["nodes", host, "storage", storage, "content"]).with_some("content", content);
        let stamped = |Entry { volid, size, ctime }| {
            Some((volid.parse().ok()?, format!("{}@{}", size.unwrap_or_default(), ctime.unwrap_or_default())))
        };
        Ok(self.call::<Vec<Entry>>(&request).await?.into_iter().filter_map(stamped).collect())
    }

    /// Where a file lies on its hosts; `None` if its storage is no directory.
    pub async fn path_of(&self, file: &VolumeId) -> Result<Option<String>, ApiError> {
        #[derive(Deserialize)]
        struct Definition {
            path: Option<String>,
            #[serde(rename = "content-dirs", default)]
            folders: String,
        }
        let Definition { path, folders } = self.call(&Request::get(segments!["storage", file.storage])).await?;
        let folders = Properties::parse(&folders, "");
        Ok(path.zip(file.content()).map(|(path, content)| {
            let usual = if content == Content::Iso { "template/iso" } else { content.as_str() };
            let folder = folders.get(content.as_str()).unwrap_or(usual).trim_matches('/');
            format!("{}/{folder}/{}", path.trim_end_matches('/'), file.file_name())
        }))
    }

    /// Has the host fetch a file, unless it is there already. The file appears only once it is whole. Returns
    /// whether this call has fetched it.
    pub async fn download(&self, host: &HostName, file: &VolumeId, url: &Url) -> Result<bool, ApiError> {
        self.download_from(host, file, &Remote { url: url.clone(), checksum: None, compression: None }).await
    }

    pub(super) async fn download_from(
        &self,
        host: &HostName,
        file: &VolumeId,
        remote: &Remote,
    ) -> Result<bool, ApiError> {
        let request = remote.request(host, file);
        let mut tries = 0;
        loop {
            if self.has_file(host, file).await? {
                return Ok(tries > 0);
            }
            tries += 1;
            match self.run(&request).await {
                // Someone else was faster.
                Err(error) if error.says("refusing to override existing file") => return Ok(false),
                Err(error) if self.may_retry(tries, &error).await => self.outlast(host, "download").await?,
                result => return result.map(|()| true),
            }
        }
    }

    /// Deletes a file; one that is missing counts as deleted. Proxmox does not check whether a VM still uses it.
    pub async fn delete_file(&self, host: &HostName, file: &VolumeId) -> Result<(), ApiError> {
        self.run(&Request::delete(segments!["nodes", host, "storage", file.storage, "content", file]).repeatable())
            .await
    }

    /// Waits for uploads that are still being copied into place, as after a process died in the middle of one.
    pub async fn outlast_uploads(&self) -> Result<(), ApiError> {
        for host in self.hosts().await?.iter().filter(|host| !host.is_offline()) {
            self.outlast(&host.name, "imgcopy").await?;
        }
        Ok(())
    }
}
