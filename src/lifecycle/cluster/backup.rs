//! Reading a snapshot from a file, which `talos-backup` may have compressed with zstd and then encrypted with age.

use std::io::Read;
use std::path::PathBuf;

use async_compression::tokio::bufread::ZstdDecoder;
use tokio::io::AsyncReadExt;

use super::Snapshot;
use crate::lifecycle::Error;

const AGE: &[u8] = b"age-encryption.org/";
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
/// etcd advises against a larger database.
const MAX_SIZE: u64 = 8 << 30;

/// A file to restore etcd from.
#[derive(Clone, Debug, PartialEq)]
pub struct Backup {
    pub path: PathBuf,
    /// A file with the age key that it was encrypted to.
    pub identity_file: Option<PathBuf>,
}

impl Backup {
    /// Talos would accept a damaged one, and fail only afterwards.
    pub async fn read(&self) -> Result<Snapshot, Error> {
        let unusable = |cause: String| {
            let detail = format!(
                "{} cannot be restored: {cause}. Name a file from `rollout.snapshot_dir`, `talosctl etcd snapshot` or \
                 `talos-backup`.",
                self.path.display()
            );
            Error::about("restore_from", "Unusable snapshot", detail)
        };
        let mut bytes = tokio::fs::read(&self.path).await.map_err(|error| unusable(error.to_string()))?;
        if bytes.starts_with(AGE) {
            let keys = self.identities().await?;
            let mut plain = Vec::new();
            let reader =
                age::Decryptor::new(&bytes[..]).and_then(|file| file.decrypt(keys.iter().map(|key| &**key as _)));
            match reader {
                Err(age::DecryptError::NoMatchingKeys) => {
                    return Err(self.wrong_identity("has no key that it was encrypted to"));
                }
                reader => reader.ok().and_then(|mut reader| reader.read_to_end(&mut plain).ok()),
            }
            .ok_or_else(|| unusable("its encryption is damaged".to_owned()))?;
            bytes = plain;
        }
        if bytes.starts_with(ZSTD) {
            let mut plain = Vec::new();
            let read = ZstdDecoder::new(&bytes[..]).take(MAX_SIZE + 1).read_to_end(&mut plain).await;
            if read.map_err(|error| unusable(format!("its compression is damaged ({error})")))? as u64 > MAX_SIZE {
                return Err(unusable("it holds more than 8 GiB".to_owned()));
            }
            bytes = plain;
        }
        Snapshot::verify(bytes).map_err(|cause| unusable(cause.to_owned()))
    }

    async fn identities(&self) -> Result<Vec<Box<dyn age::Identity + Send + Sync>>, Error> {
        let path = self.identity_file.as_ref().ok_or_else(|| self.wrong_identity("is not set"))?;
        let text = tokio::fs::read_to_string(path).await;
        let text = text.map_err(|error| self.wrong_identity(&format!("cannot be read as UTF-8 text ({error})")))?;
        let file = age::IdentityFile::from_buffer(text.trim_start_matches('\u{feff}').trim().as_bytes()).ok();
        file.and_then(|file| file.into_identities().ok())
            .ok_or_else(|| self.wrong_identity("holds something else than age keys"))
    }

    fn wrong_identity(&self, fault: &str) -> Error {
        let detail = format!(
            "{} is encrypted with age, and `restore_identity_file` {fault}. Name the file that `age-keygen` wrote.",
            self.path.display()
        );
        Error::about("restore_identity_file", "The snapshot cannot be decrypted", detail)
    }
}
