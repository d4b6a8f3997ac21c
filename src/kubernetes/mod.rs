//! The few calls to the Kubernetes API that a cluster's lifecycle needs.

mod check;
pub mod health;
mod nodes;
mod objects;
mod pods;

use std::time::Duration;

use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;

use url::Url;

pub use self::check::Check;
pub use self::nodes::{Node, NodeTaint};
pub use self::objects::Selector;
pub use self::pods::Pod;
use crate::{cause, http};

const TIMEOUT: Duration = Duration::from_secs(10);

/// A failed call.
#[derive(Debug, thiserror::Error)]
pub enum KubernetesError {
    /// No usable reply came.
    #[error("the Kubernetes API at {0} does not answer: {1}")]
    Unreachable(String, String),
    /// The API answered with an error.
    #[error("the Kubernetes API answered {0}: {1}")]
    Refused(StatusCode, String),
}

#[derive(Clone, Debug, Deserialize)]
struct Condition {
    r#type: String,
    status: String,
    #[serde(default)]
    message: String,
}

#[derive(Deserialize)]
struct List<T> {
    items: Vec<T>,
}

/// A cluster's API.
pub struct Client {
    http: reqwest::Client,
    server: Url,
    /// Tried in turn by a call that cannot connect or is not let in.
    fallbacks: Vec<Self>,
}

impl Client {
    /// `tls` holds the cluster's CA and our client certificate.
    pub fn new(server: Url, tls: rustls::ClientConfig) -> Result<Self, KubernetesError> {
        let builder =
            reqwest::Client::builder().tls_backend_preconfigured(tls).redirect(reqwest::redirect::Policy::none());
        match builder.timeout(TIMEOUT).connect_timeout(Duration::from_secs(3)).build() {
            Ok(http) => Ok(Self { http, server, fallbacks: Vec::new() }),
            Err(error) => Err(KubernetesError::Unreachable(server.authority().to_owned(), cause::chain(&error))),
        }
    }

    /// The same, with other servers or certificates to turn to while a cluster moves from those.
    #[must_use]
    pub fn or_else(self, fallbacks: Vec<Self>) -> Self {
        Self { fallbacks, ..self }
    }

    /// Succeeds once the API server is ready for requests.
    pub async fn check_ready(&self) -> Result<(), KubernetesError> {
        self.send(self.http.get(self.url(&["readyz"]))).await.map(drop)
    }

    /// The version of the API server that answers, such as `v1.34.3`.
    pub async fn version(&self) -> Result<String, KubernetesError> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Version {
            git_version: String,
        }
        self.get::<Version>(self.url(&["version"])).await.map(|version| version.git_version)
    }

    async fn get<T: serde::de::DeserializeOwned>(&self, url: Url) -> Result<T, KubernetesError> {
        let reply = self.send(self.http.get(url)).await?;
        serde_json::from_slice(&reply).map_err(|error| self.unreachable(error.to_string()))
    }

    fn url(&self, segments: &[&str]) -> Url {
        http::url(&self.server, segments)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Vec<u8>, KubernetesError> {
        let request = request.build().map_err(|error| self.unreachable(cause::root(&error)))?;
        let (mut spare, mut outcome) =
            (request.try_clone().filter(|_| !self.fallbacks.is_empty()), self.execute(request).await);
        for fallback in &self.fallbacks {
            let is_shut_out = matches!(
                outcome,
                Err(KubernetesError::Unreachable(..) | KubernetesError::Refused(StatusCode::UNAUTHORIZED, _))
            );
            let Some(mut again) = spare.take().filter(|_| is_shut_out) else { break };
            spare = again.try_clone();
            *again.url_mut() =
                fallback.server.join(&again.url()[url::Position::BeforePath..]).unwrap_or(again.url().clone());
            outcome = match fallback.execute(again).await {
                Err(KubernetesError::Unreachable(..)) => outcome,
                answer => answer,
            };
        }
        outcome
    }

    async fn execute(&self, request: reqwest::Request) -> Result<Vec<u8>, KubernetesError> {
        #[derive(Deserialize)]
        struct Status {
            message: String,
        }
        let response = self.http.execute(request).await.map_err(|error| self.unreachable(cause::root(&error)))?;
        let status = response.status();
        let body = http::body(response).await.map_err(|error| self.unreachable(error.to_string()))?;
        if status.is_success() {
            return Ok(body);
        }
        let message = serde_json::from_slice(&body).map_or_else(|_| http::excerpt(&body), |Status { message }| message);
        Err(KubernetesError::Refused(status, message))
    }

    fn unreachable(&self, cause: String) -> KubernetesError {
        KubernetesError::Unreachable(self.server.authority().to_owned(), cause)
    }
}
