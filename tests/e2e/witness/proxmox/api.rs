//! A client for any Proxmox, the lab's or a real one, that hides nothing of a reply.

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
        let ca = reqwest::Certificate::from_pem(ca_pem.as_bytes()).unwrap();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([ca]).pool_max_idle_per_host(0);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self { endpoint: endpoint.into(), http: http.build().unwrap(), credentials: HeaderMap::new(), runtime }
    }

    pub fn with_password(mut self, user: &str, password: &str) -> Self {
        let login = self.call("POST /access/ticket", &[("username", user), ("password", password)]).data();
        let cookie = format!("PVEAuthCookie={}", login["ticket"].as_str().unwrap());
        self.credentials.insert("cookie", cookie.parse().unwrap());
        self.credentials.insert("csrfpreventiontoken", login["CSRFPreventionToken"].as_str().unwrap().parse().unwrap());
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
        eventually("the task ends", || {
            std::thread::sleep(Duration::from_millis(50));
            self.get(&path)["status"] == "stopped"
        });
        text(&self.get(&path)["exitstatus"])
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
