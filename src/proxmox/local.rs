//! Getting a file from this machine onto a storage. It is read once to be measured and once more on its way, and is
//! never held in memory or stored decompressed.

use std::io;
use std::path::PathBuf;
use std::pin::Pin;
use std::sync::Arc;

use async_compression::tokio::bufread::{BzDecoder, GzipDecoder, XzDecoder, ZstdDecoder};
use aws_lc_rs::digest::{Algorithm, Context, Digest, SHA256};
use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use hyper::body::Bytes;
use tokio::io::{AsyncRead, BufReader};
use tokio_util::io::ReaderStream;

use super::request::Payload;
use super::{Checksum, Client, Compression, HostName, TransferError, VolumeId};

const CHUNK: usize = 256 << 10;

/// A file on this machine.
#[derive(Clone, Debug, PartialEq)]
pub struct LocalFile {
    /// Where it is.
    pub path: PathBuf,
    /// What it must hash to.
    pub checksum: Option<Checksum>,
    /// What to undo before it is stored.
    pub compression: Option<Compression>,
}

impl LocalFile {
    /// Its SHA-256 in hex, before any decompression.
    pub async fn sha256(&self) -> Result<String, TransferError> {
        self.hash(&SHA256).await
    }

    /// Fails unless it has its checksum.
    pub async fn verify(&self) -> Result<(), TransferError> {
        let Some(checksum) = &self.checksum else { return Ok(()) };
        let found = self.hash(checksum.algorithm).await?;
        if found == checksum.digest { Ok(()) } else { Err(TransferError::Mismatch(found)) }
    }

    async fn hash(&self, algorithm: &'static Algorithm) -> Result<String, TransferError> {
        let measured = measure(content(self.path.clone(), None), algorithm).await;
        measured.map(|(_, hash)| hex::encode(hash)).map_err(TransferError::Unreadable)
    }
}

type Chunks = BoxStream<'static, io::Result<Bytes>>;

fn content(path: PathBuf, compression: Option<Compression>) -> Chunks {
    let open = async move {
        let file = BufReader::with_capacity(CHUNK, tokio::fs::File::open(path).await?);
        // Parallel compressors write several members in a row.
        macro_rules! every_member {
            ($decoder:ident) => {{
                let mut decoder = $decoder::new(file);
                decoder.multiple_members(true);
                Box::pin(decoder)
            }};
        }
        let reader: Pin<Box<dyn AsyncRead + Send>> = match compression {
            None => Box::pin(file),
            Some(Compression::Gzip) => every_member!(GzipDecoder),
            Some(Compression::Xz) => every_member!(XzDecoder),
            Some(Compression::Zstd) => every_member!(ZstdDecoder),
            Some(Compression::Bzip2) => every_member!(BzDecoder),
        };
        io::Result::Ok(ReaderStream::with_capacity(reader, CHUNK))
    };
    stream::once(open).try_flatten().boxed()
}

async fn measure(mut chunks: Chunks, algorithm: &'static Algorithm) -> io::Result<(u64, Digest)> {
    let (mut hash, mut size) = (Context::new(algorithm), 0);
    while let Some(chunk) = chunks.try_next().await? {
        hash.update(&chunk);
        size += chunk.len() as u64;
        // Gigabytes of zeros come out of one read, and Ctrl-C must get its turn.
        tokio::task::yield_now().await;
    }
    Ok((size, hash.finish()))
}

impl Client {
    /// Puts a file of this machine on a host's storage.
    pub async fn send_local(&self, host: &HostName, file: &VolumeId, local: &LocalFile) -> Result<(), TransferError> {
        let LocalFile { path, compression, .. } = local.clone();
        let open = Arc::new(move || content(path.clone(), compression));
        let (size, sha256) = measure(open(), &SHA256).await.map_err(|error| match compression {
            Some(method) => TransferError::Damaged(method, error.to_string()),
            None => TransferError::Unreadable(error),
        })?;
        Ok(self.send_file(host, file, Payload { size, sha256, open }).await?)
    }
}
