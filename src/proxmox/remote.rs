//! Getting a file from a URL onto a storage.
//!
//! A host fetches it itself where it can. But Proxmox decompresses only into `iso` content, and never xz, so other
//! compressed files pass through here: they are kept compressed in a temporary file.

use std::io;
use std::str::FromStr;
use std::time::Duration;

use aws_lc_rs::digest::{self, Context, SHA256};
use tempfile::{NamedTempFile, TempPath};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::request::{Request, segments};
use super::{ApiError, Client, Content, HostName, LocalFile, VolumeId};
use crate::cause;
use crate::keyword::keywords;

const SILENCE: Duration = Duration::from_secs(60);

keywords! {
    /// How a file is compressed, by its usual extension.
    pub enum Compression {
        Gzip = "gz",
        Xz = "xz",
        Zstd = "zst",
        Bzip2 = "bz2",
    }
}

/// The hash of a file as it is downloaded, before any decompression.
#[derive(Clone, Debug, PartialEq)]
pub struct Checksum {
    name: &'static str,
    pub(super) algorithm: &'static digest::Algorithm,
    /// In lower-case hex.
    pub digest: String,
}

impl FromStr for Checksum {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        let (named, hex) = text.split_once(':').map_or((None, &*text), |(name, hex)| (Some(name), hex));
        let length = hex::decode(hex).map_or(0, |bytes| bytes.len());
        [("sha224", &digest::SHA224), ("sha256", &SHA256), ("sha384", &digest::SHA384), ("sha512", &digest::SHA512)]
            .into_iter()
            .find(|(name, algorithm)| algorithm.output_len() == length && named.is_none_or(|named| named == *name))
            .map(|(name, algorithm)| Self { name, algorithm, digest: hex.to_owned() })
            .ok_or("write a SHA-224, -256, -384 or -512 hash in hex, bare or after its name, as in sha256:9f86...")
    }
}

/// A file on a web server.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    /// Where it is. It can carry a password or a signature, so no message quotes it.
    pub url: Url,
    /// What it must hash to.
    pub checksum: Option<Checksum>,
    /// What to undo before it is stored.
    pub compression: Option<Compression>,
}

/// Why a file did not arrive.
#[derive(Debug, thiserror::Error)]
pub enum TransferError {
    /// Proxmox failed.
    #[error(transparent)]
    Proxmox(#[from] ApiError),
    /// The web server failed.
    #[error("the download failed: {0}. A compressed image is fetched by this machine; check `url` and the route to it")]
    Download(String),
    /// It is not the file that was asked for.
    #[error("it has the hash {0}, which is not `checksum`. That must be the hash of the compressed file")]
    Mismatch(String),
    /// It is damaged, or compressed in another way.
    #[error("it cannot be decompressed as {0}: {1}. Check the file and `decompress`")]
    Damaged(Compression, String),
    /// This machine has no room for it.
    #[error("keeping the compressed download in the temporary directory: {0}")]
    Spool(io::Error),
    /// A file on this machine cannot be read.
    #[error("it cannot be read: {0}. A relative path starts at the CLI's working directory")]
    Unreadable(io::Error),
}

impl Remote {
    /// Whether it has to pass through this machine to become such a file.
    pub fn needs_relay(&self, file: &VolumeId) -> bool {
        self.compression.is_some_and(|method| method == Compression::Xz || file.content() != Some(Content::Iso))
    }

    pub(super) fn request(&self, host: &HostName, file: &VolumeId) -> Request {
        Request::post(segments!["nodes", host, "storage", file.storage, "download-url"])
            .with("url", &self.url)
            .with_some("content", file.content())
            .with("filename", file.file_name())
            .with_some("checksum-algorithm", self.checksum.as_ref().map(|checksum| checksum.name))
            .with_some("checksum", self.checksum.as_ref().map(|checksum| &checksum.digest))
            .with_some("compression", self.compression)
    }

    async fn spool(&self) -> Result<TempPath, TransferError> {
        let failed = |error: reqwest::Error| TransferError::Download(cause::root(&error.without_url()));
        let http = reqwest::Client::builder().connect_timeout(SILENCE).read_timeout(SILENCE).build().map_err(failed)?;
        let sent = http.get(self.url.clone()).send().await;
        let mut response = sent.and_then(reqwest::Response::error_for_status).map_err(failed)?;
        let (file, path) = NamedTempFile::new().map_err(TransferError::Spool)?.into_parts();
        let mut file = tokio::fs::File::from_std(file);
        let mut hash = Context::new(self.checksum.as_ref().map_or(&SHA256, |checksum| checksum.algorithm));
        while let Some(chunk) = response.chunk().await.map_err(failed)? {
            hash.update(&chunk);
            file.write_all(&chunk).await.map_err(TransferError::Spool)?;
        }
        file.flush().await.map_err(TransferError::Spool)?;
        let found = hex::encode(hash.finish());
        match &self.checksum {
            Some(checksum) if checksum.digest != found => Err(TransferError::Mismatch(found)),
            _ => Ok(path),
        }
    }
}

impl Client {
    /// Puts a remote file on a host's storage.
    pub async fn fetch(&self, host: &HostName, file: &VolumeId, remote: &Remote) -> Result<(), TransferError> {
        let Some(method) = remote.compression.filter(|_| remote.needs_relay(file)) else {
            return Ok(self.download_from(host, file, remote).await.map(drop)?);
        };
        let spool = remote.spool().await?;
        let local = LocalFile { path: spool.to_path_buf(), checksum: None, compression: Some(method) };
        self.send_local(host, file, &local).await
    }

    /// Has the host hash a file that it already holds, where the checksum can tell. Nothing is downloaded.
    pub async fn verify(&self, host: &HostName, file: &VolumeId, remote: &Remote) -> Result<bool, ApiError> {
        if remote.checksum.is_none() || remote.compression.is_some() {
            return Ok(false);
        }
        self.run(&remote.request(host, file).repeatable()).await.map(|()| true)
    }

    /// Waits for a download of this file that a process which has since died left running.
    pub async fn outlast_download(&self, host: &HostName, file: &VolumeId) -> Result<(), ApiError> {
        self.outlast_about(host, "download", Some(file.file_name())).await
    }
}
