//! Requests as data, each saying whether it is safe to send twice.

use std::sync::Arc;
use std::{fmt, io};

use aws_lc_rs::digest::{Digest, SHA256, digest};
use futures::stream::{self, BoxStream, StreamExt};
use hyper::body::Bytes;
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE};
use reqwest::{Body, Method, RequestBuilder};

use super::{Content, Endpoint};

/// Builds the segments of an API path from anything that prints.
macro_rules! segments {
    ($($segment:expr),+) => { vec![$($segment.to_string()),+] };
}
pub(super) use segments;

pub(super) struct Request {
    method: Method,
    segments: Vec<String>,
    parameters: Vec<(String, String)>,
    upload: Option<Upload>,
    /// Sending it again after a lost reply does no harm.
    pub repeatable: bool,
    /// It is an upload that one host may have to pass on to another.
    pub is_relayed: bool,
}

struct Upload {
    boundary: String,
    head: Bytes,
    payload: Payload,
}

/// A file to upload. Proxmox wants its length and hash before its first byte, and a retry reads it again.
#[derive(Clone)]
pub(super) struct Payload {
    pub size: u64,
    pub sha256: Digest,
    pub open: Arc<dyn Fn() -> BoxStream<'static, io::Result<Bytes>> + Send + Sync>,
}

impl From<&[u8]> for Payload {
    fn from(bytes: &[u8]) -> Self {
        let (size, sha256, bytes) = (bytes.len() as u64, digest(&SHA256, bytes), Bytes::copy_from_slice(bytes));
        Self { size, sha256, open: Arc::new(move || stream::iter([Ok(bytes.clone())]).boxed()) }
    }
}

impl Request {
    pub fn get(segments: Vec<String>) -> Self {
        Self::new(Method::GET, segments).repeatable()
    }

    pub fn post(segments: Vec<String>) -> Self {
        Self::new(Method::POST, segments)
    }

    pub fn put(segments: Vec<String>) -> Self {
        Self::new(Method::PUT, segments)
    }

    pub fn delete(segments: Vec<String>) -> Self {
        Self::new(Method::DELETE, segments)
    }

    /// A file upload. Proxmox parses multipart by hand: the parts must come in this order, and without a checksum a
    /// misread header would end up in the file unnoticed.
    pub fn upload(segments: Vec<String>, content: Content, file_name: &str, payload: Payload) -> Self {
        let checksum = hex::encode(payload.sha256);
        // A file cannot contain its own hash.
        let boundary = checksum[..48].to_owned();
        let part = |name: &str| format!("--{boundary}\r\nContent-Disposition: form-data; name=\"{name}\"");
        let mut head = String::new();
        for (name, value) in [("content", content.as_str()), ("checksum-algorithm", "sha256"), ("checksum", &checksum)]
        {
            head += &format!("{}\r\n\r\n{value}\r\n", part(name));
        }
        head += &format!("{}; filename=\"{file_name}\"\r\n", part("filename"));
        head += "Content-Type: application/octet-stream\r\n\r\n";
        Self { upload: Some(Upload { boundary, head: head.into(), payload }), ..Self::post(segments) }.repeatable()
    }

    fn new(method: Method, segments: Vec<String>) -> Self {
        Self { method, segments, parameters: Vec::new(), upload: None, repeatable: false, is_relayed: false }
    }

    pub fn repeatable(self) -> Self {
        Self { repeatable: true, ..self }
    }

    pub fn relayed(self) -> Self {
        Self { is_relayed: true, ..self }
    }

    pub fn with(self, name: &str, value: impl ToString) -> Self {
        self.with_all([(name, value)])
    }

    pub fn with_some(self, name: &str, value: Option<impl ToString>) -> Self {
        self.with_all(value.map(|value| (name, value)))
    }

    pub fn with_all(mut self, parameters: impl IntoIterator<Item = (impl ToString, impl ToString)>) -> Self {
        self.parameters.extend(parameters.into_iter().map(|(name, value)| (name.to_string(), value.to_string())));
        self
    }

    pub fn upload_size(&self) -> Option<u64> {
        self.upload.as_ref().map(|upload| upload.payload.size)
    }

    /// Proxmox refuses a body on GET and DELETE, and a chunked one anywhere.
    pub fn build(&self, http: &reqwest::Client, endpoint: &Endpoint) -> RequestBuilder {
        let builder = http.request(self.method.clone(), endpoint.url(&self.segments));
        match (&self.upload, &self.method) {
            (Some(Upload { boundary, head, payload }), _) => {
                let tail = Bytes::from(format!("\r\n--{boundary}--\r\n"));
                let length = (head.len() + tail.len()) as u64 + payload.size;
                let parts = stream::iter([Ok(head.clone())]).chain((payload.open)()).chain(stream::iter([Ok(tail)]));
                builder
                    .header(CONTENT_TYPE, format!("multipart/form-data; boundary={boundary}"))
                    .header(CONTENT_LENGTH, length)
                    .body(Body::wrap_stream(parts))
            }
            (None, &Method::GET | &Method::DELETE) => builder.query(&self.parameters),
            (None, _) => builder.form(&self.parameters),
        }
    }
}

/// Method and path only: parameters can be secret.
impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} /{}", self.method, self.segments.join("/"))
    }
}
