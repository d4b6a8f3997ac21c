//! A client for any Proxmox, the lab's or a real one, that hides nothing of a reply.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use hyper::ext::ReasonPhrase;
use reqwest::RequestBuilder;
use reqwest::header::HeaderMap;
use serde_json::Value;
use tokio::runtime::Runtime;

use crate::harness::eventually;

pub type Params<'a> = &'a [(&'a str, &'a str)];

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub reason: String,
    /// Null unless it is JSON.
    pub body: Value,
}

impl Reply {
    #[track_caller]
    pub fn data(mut self) -> Value {
        assert_eq!(self.status, 200, "{} {}", self.reason, self.body);
        self.body["data"].take()
    }
}

pub struct Api {
    endpoint: String,
    http: reqwest::Client,
    credentials: HeaderMap,
    runtime: Runtime,
}

impl Api {
    pub fn anonymous(endpoint: &str, ca_pem: &str) -> Self {
        Self::connected(endpoint, ca_pem, 0)
    }

    /// The same with one connection for many calls, which saves most of a call's cost.
    pub fn anonymous_and_kept_alive(endpoint: &str, ca_pem: &str) -> Self {
        Self::connected(endpoint, ca_pem, 1)
    }

    fn connected(endpoint: &str, ca_pem: &str, idle: usize) -> Self {
        let ca = reqwest::Certificate::from_pem(ca_pem.as_bytes()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).pool_max_idle_per_host(idle);
        let http = http.pool_idle_timeout(Duration::from_secs(1));
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { endpoint: endpoint.into(), http: http.build().unwrap(), credentials: HeaderMap::new(), runtime }
    }

    pub fn with_password(self, user: &str, password: &str) -> Self {
        let login = self.call("POST /access/ticket", &[("username", user), ("password", password)]).data();
        self.with_header("cookie", &format!("PVEAuthCookie={}", text(&login["ticket"])))
            .with_header("csrfpreventiontoken", &text(&login["CSRFPreventionToken"]))
    }

    pub fn with_token(self, token: &str) -> Self {
        self.with_header("authorization", &format!("PVEAPIToken={token}"))
    }

    pub fn with_header(mut self, name: &'static str, value: &str) -> Self {
        self.credentials.insert(name, value.parse().unwrap());
        self
    }

    /// From a line such as `GET /version`.
    pub fn request(&self, line: &str) -> RequestBuilder {
        let (method, path) = line.split_once(' ').unwrap();
        let url = format!("{}/api2/json{path}", self.endpoint);
        self.http.request(method.parse().unwrap(), url).headers(self.credentials.clone())
    }

    pub fn send(&self, request: RequestBuilder) -> Reply {
        self.runtime.block_on(async {
            let response = request.send().await.unwrap();
            let status = response.status().as_u16();
            let reason = response.extensions().get::<ReasonPhrase>().map(|reason| reason.as_bytes().to_vec());
            let body = serde_json::from_slice(&response.bytes().await.unwrap()).unwrap_or_default();
            Reply { status, reason: String::from_utf8(reason.unwrap_or_default()).unwrap(), body }
        })
    }

    pub fn call(&self, line: &str, params: Params) -> Reply {
        let request = self.request(line);
        self.send(if line.starts_with('P') { request.form(params) } else { request.query(params) })
    }

    /// Sends `parts` in their order. The one called `filename` carries the file.
    pub fn upload(&self, line: &str, parts: Params, file: &[u8]) -> Reply {
        const BOUNDARY: &str = "0f1e2d3c4b5a69788796a5b4c3d2e1f0";
        let mut body = Vec::new();
        for &(name, value) in parts {
            let (rest, content) = match name {
                "filename" => (format!("; filename=\"{value}\"\r\nContent-Type: application/octet-stream"), file),
                _ => (String::new(), value.as_bytes()),
            };
            let head = format!("--{BOUNDARY}\r\nContent-Disposition: form-data; name=\"{name}\"{rest}\r\n\r\n");
            body.extend([head.as_bytes(), content, b"\r\n"].concat());
        }
        body.extend(format!("--{BOUNDARY}--\r\n").bytes());
        let kind = format!("multipart/form-data; boundary={BOUNDARY}");
        self.send(self.request(line).header("content-type", kind).body(body))
    }

    /// Downloads a file from elsewhere, without credentials.
    pub fn fetch(&self, url: &str) -> Vec<u8> {
        self.runtime.block_on(async { self.http.get(url).send().await.unwrap().bytes().await.unwrap().into() })
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Value {
        self.call(&format!("GET {path}"), &[]).data()
    }

    /// One field of each entry of a list, as text.
    #[track_caller]
    pub fn list(&self, path: &str, field: &str) -> Vec<String> {
        let mut found = Vec::from_iter(self.get(path).as_array().unwrap().iter().map(|entry| text(&entry[field])));
        found.sort();
        found
    }

    /// An object's fields, as text.
    #[track_caller]
    pub fn fields(&self, path: &str) -> BTreeMap<String, String> {
        self.get(path).as_object().unwrap().iter().map(|(key, value)| (key.clone(), text(value))).collect()
    }

    /// Waits for a task, and returns its exit status.
    pub fn finish(&self, upid: &str) -> String {
        let path = format!("/nodes/{}/tasks/{upid}/status", upid.split(':').nth(1).unwrap());
        let last = RefCell::new(Value::Null);
        eventually("the task ends", || {
            std::thread::sleep(Duration::from_millis(50));
            last.replace(self.get(&path));
            last.borrow()["status"] == "stopped"
        });
        text(&last.take()["exitstatus"])
    }

    /// Makes a call that has to succeed, with the task that it may start.
    #[track_caller]
    pub fn run(&self, line: &str, params: Params) {
        if let Some(upid) = self.call(line, params).data().as_str().filter(|data| data.starts_with("UPID:")) {
            assert_eq!(self.finish(upid), "OK", "{line}");
        }
    }
}

/// Proxmox is free to send a number as a string.
pub fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
