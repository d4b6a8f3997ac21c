//! Sending requests: login, endpoint failover, a cap on concurrency, and retries where they are safe.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::{BoxFuture, OptionFuture};
use hyper::ext::ReasonPhrase;
use reqwest::header::HeaderMap;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Mutex, OnceCell, Semaphore};

use super::auth::Ticket;
use super::request::{Request, segments};
use super::tls::Verifier;
use super::{ApiError, Credentials, Endpoint, HostName, Trust};
use crate::{cause, http};

/// A host runs three API workers, and a slow call occupies one.
const MAX_IN_FLIGHT: usize = 8;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Proxmox closes an idle connection after five seconds; a write sent on it just then would be lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(3);
/// An upload gets this, and a second for each MiB.
const UPLOAD_TIMEOUT: Duration = Duration::from_secs(600);

/// Where Proxmox is and how to log in.
#[derive(Debug)]
pub struct Connection {
    /// Tried in turn; the one that answers is kept.
    pub endpoints: Vec<Endpoint>,
    /// Who we are.
    pub credentials: Credentials,
    /// Who they are.
    pub trust: Trust,
}

/// A Proxmox cluster's API. Clones share their connections and their login.
#[derive(Clone)]
pub struct Client {
    shared: Arc<Shared>,
    patience: Patience,
    /// The one endpoint to use, where there is to be no failover.
    only: Option<usize>,
}

struct Shared {
    http: reqwest::Client,
    verifier: Arc<Verifier>,
    endpoints: Vec<Endpoint>,
    preferred: AtomicUsize,
    credentials: Credentials,
    ticket: Mutex<Option<Ticket>>,
    /// Every 401 is held back for three seconds and may count towards a ban, so wrong credentials are sent once.
    refused: OnceLock<ApiError>,
    in_flight: Semaphore,
    /// Held while one host passes an upload on to another.
    relaying: Mutex<()>,
    /// The host behind each endpoint.
    hosts: Vec<OnceCell<Option<HostName>>>,
}

/// The body of a successful reply.
#[derive(Deserialize)]
pub(super) struct Envelope<T> {
    pub data: T,
    /// Beside a host's interfaces, the diff of what is staged.
    pub changes: Option<serde_json::Value>,
}

/// Takes in such a body. With its type erased, the code that sends a request is compiled once, and not for each reply.
type Reader<'a> = &'a mut (dyn FnMut(&[u8]) -> serde_json::Result<()> + Send);

/// Where a reply is put.
struct Slot<T>(Option<Envelope<T>>);

impl<T: DeserializeOwned + Send> Slot<T> {
    fn reader(&mut self) -> impl FnMut(&[u8]) -> serde_json::Result<()> + Send {
        |body| serde_json::from_slice(body).map(|envelope| self.0 = Some(envelope))
    }

    fn take(self, request: &Request) -> Result<Envelope<T>, ApiError> {
        self.0.ok_or_else(|| ApiError::Uncertain { call: request.to_string(), cause: "there was no reply".to_owned() })
    }
}

#[derive(Clone, Copy)]
struct Patience {
    timeout: Duration,
    /// Tries while Proxmox or a host does not answer.
    deliveries: u32,
    /// Tries while someone else holds a lock.
    contentions: u32,
    /// Whether a backup is waited out. The caller owns the deadline.
    outlasts_backups: bool,
    longest_pause: Duration,
}

impl Patience {
    /// Proxmox relays a call to another host for at most 30 seconds.
    const FULL: Self = Self {
        timeout: Duration::from_secs(45),
        deliveries: 7,
        contentions: 20,
        outlasts_backups: true,
        longest_pause: Duration::from_secs(5),
    };
    const BRIEF: Self = Self {
        timeout: Duration::from_secs(10),
        deliveries: 3,
        contentions: 1,
        outlasts_backups: false,
        longest_pause: Duration::from_millis(100),
    };

    fn outlasts(self, error: &ApiError, tries: u32) -> bool {
        error.is_contention() && (tries < self.contentions || (self.outlasts_backups && error.is_backing_up()))
    }
}

impl Client {
    /// Prepares a client; nothing is sent yet.
    pub fn new(connection: Connection) -> Result<Self, Box<dyn std::error::Error + Send + Sync>> {
        let Connection { endpoints, credentials, trust } = connection;
        let verifier = Verifier::new(trust);
        let http = reqwest::Client::builder()
            .tls_backend_preconfigured(crate::tls::judged_by(verifier.clone())?)
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .build()?;
        let shared = Shared {
            http,
            verifier,
            relaying: Mutex::default(),
            hosts: vec![OnceCell::new(); endpoints.len()],
            endpoints,
            preferred: AtomicUsize::new(0),
            credentials,
            ticket: Mutex::default(),
            refused: OnceLock::new(),
            in_flight: Semaphore::new(MAX_IN_FLIGHT),
        };
        Ok(Self { shared: Arc::new(shared), patience: Patience::FULL, only: None })
    }

    /// The same client, but one that gives up quickly: for plans, which never wait.
    #[must_use]
    pub fn brief(&self) -> Self {
        Self { patience: Patience::BRIEF, ..self.clone() }
    }

    /// Each endpoint, with a client that uses no other.
    pub fn by_endpoint(&self) -> impl Iterator<Item = (&Endpoint, Self)> {
        let through = |(index, endpoint)| (endpoint, Self { only: Some(index), ..self.clone() });
        self.shared.endpoints.iter().enumerate().map(through)
    }

    /// What is known of the host behind its only endpoint.
    pub(super) fn endpoints_host(&self) -> Option<&OnceCell<Option<HostName>>> {
        self.shared.hosts.get(self.only?)
    }

    /// Whether any certificate is accepted.
    pub fn is_insecure(&self) -> bool {
        self.shared.verifier.is_insecure()
    }

    /// The user or token id.
    pub fn principal(&self) -> &str {
        self.shared.credentials.principal()
    }

    /// Whether root-only settings are open to us. A token of `root@pam` is not root.
    pub fn is_root(&self) -> bool {
        self.principal() == "root@pam"
    }

    /// Sends a request until it is answered, as far as that is safe.
    pub(super) async fn call<T: DeserializeOwned + Send>(&self, request: &Request) -> Result<T, ApiError> {
        self.call_for_envelope(request).await.map(|Envelope { data, .. }| data)
    }

    /// The same, for a reply that has more than its `data`.
    pub(super) async fn call_for_envelope<T: DeserializeOwned + Send>(
        &self,
        request: &Request,
    ) -> Result<Envelope<T>, ApiError> {
        let mut slot = Slot(None);
        self.persist(request, &mut slot.reader()).await?;
        slot.take(request)
    }

    async fn persist(&self, request: &Request, read: Reader<'_>) -> Result<(), ApiError> {
        let mut tries = 0;
        loop {
            let error = match self.exchange(request, read).await {
                Ok(()) => return Ok(()),
                Err(error) => error,
            };
            tries += 1;
            let again = if error.is_undelivered() || (error.is_uncertain() && request.repeatable) {
                tries < self.patience.deliveries
            } else {
                request.repeatable && self.patience.outlasts(&error, tries)
            };
            if !again {
                return Err(error);
            }
            self.back_off(tries, &error).await;
        }
    }

    /// Pauses and says yes, if work that failed for the `tries`th time on a lock or a lost reply deserves another go.
    pub(super) async fn may_retry(&self, tries: u32, error: &ApiError) -> bool {
        let again = self.patience.outlasts(error, tries) || (error.is_uncertain() && tries < self.patience.deliveries);
        if again {
            self.back_off(tries, error).await;
        }
        again
    }

    /// The same for a host without a quorum. Only work that leaves nothing behind when it fails so may ask.
    pub(super) async fn may_await_quorum(&self, tries: u32, error: &ApiError) -> bool {
        let again = error.is_read_only() && tries < self.patience.contentions;
        if again {
            self.back_off(tries, error).await;
        }
        again
    }

    /// The pause doubles and is jittered, so that nodes that collided once do not collide again.
    pub(super) async fn back_off(&self, tries: u32, error: &ApiError) {
        tracing::debug!("trying again after: {error}");
        let mut jitter = [128];
        let _ = aws_lc_rs::rand::fill(&mut jitter);
        let pause = (Duration::from_millis(50) * 2_u32.pow(tries.min(10))).min(self.patience.longest_pause);
        tokio::time::sleep(pause.mul_f32(0.5 + f32::from(jitter[0]) / 512.0)).await;
    }

    pub(super) async fn call_once<T: DeserializeOwned + Send>(&self, request: &Request) -> Result<T, ApiError> {
        let mut slot = Slot(None);
        self.exchange(request, &mut slot.reader()).await?;
        slot.take(request).map(|Envelope { data, .. }| data)
    }

    /// On the heap, or it would be part of every future that may call Proxmox.
    fn exchange<'a>(&'a self, request: &'a Request, read: Reader<'a>) -> BoxFuture<'a, Result<(), ApiError>> {
        Box::pin(async move {
            if let Some(error) = self.shared.refused.get() {
                return Err(error.clone());
            }
            let headers = self.headers(None).await?;
            match self.deliver(request, &headers, read).await {
                // A ticket can die early, when the cluster's key is rotated or this machine has slept.
                Err(ApiError::Unauthorized { .. })
                    if matches!(self.shared.credentials, Credentials::Password { .. }) =>
                {
                    self.deliver(request, &self.headers(Some(&headers)).await?, read).await
                }
                result => result,
            }
            .inspect_err(|error| self.remember_refusal(error))
        })
    }

    fn remember_refusal(&self, error: &ApiError) {
        if matches!(error, ApiError::Unauthorized { .. } | ApiError::SecondFactor(_)) {
            let _ = self.shared.refused.set(error.clone());
        }
    }

    /// The headers that authenticate a request. A ticket is replaced when it is old or made the `stale` ones.
    async fn headers(&self, stale: Option<&HeaderMap>) -> Result<HeaderMap, ApiError> {
        let (username, password) = match &self.shared.credentials {
            Credentials::Token(token) => return Ok(token.headers()),
            Credentials::Password { username, password } => (username, password),
        };
        let mut held = self.shared.ticket.lock().await;
        let current = held.as_ref().filter(|ticket| ticket.is_fresh()).map(Ticket::headers);
        if let Some(headers) = current.filter(|headers| Some(headers) != stale) {
            return Ok(headers);
        }
        if let Some(error) = self.shared.refused.get() {
            return Err(error.clone());
        }
        let login = Request::post(segments!["access", "ticket"])
            .with_all([("username", username.as_str()), ("password", password.expose_secret())]);
        let mut slot = Slot::<Ticket>(None);
        let delivered = self.deliver(&login, &HeaderMap::new(), &mut slot.reader()).await;
        let ticket = match delivered.and_then(|()| slot.take(&login)).map(|reply| reply.data) {
            Ok(ticket) if ticket.needs_second_factor => Err(ApiError::SecondFactor(username.clone())),
            // The request that wanted this login has not been sent.
            Err(error @ ApiError::Uncertain { .. }) => Err(ApiError::Unreachable { tried: error.to_string() }),
            result => result,
        };
        Ok(held.insert(ticket.inspect_err(|error| self.remember_refusal(error))?).headers())
    }

    /// Tries each endpoint until one takes the connection.
    async fn deliver(&self, request: &Request, headers: &HeaderMap, read: Reader<'_>) -> Result<(), ApiError> {
        let Shared { http, endpoints, preferred, verifier, in_flight, relaying, .. } = &*self.shared;
        let _alone = OptionFuture::from(request.is_relayed.then(|| relaying.lock())).await;
        let prefer = |index| self.only.is_none().then(|| preferred.store(index, Relaxed));
        let _slot = in_flight.acquire().await;
        let timeout = request
            .upload_size()
            .map_or(self.patience.timeout, |size| UPLOAD_TIMEOUT + Duration::from_secs(size >> 20));
        let (mut failures, mut untrusted) = (Vec::new(), None);
        let in_turn = endpoints.iter().enumerate().cycle().skip(preferred.load(Relaxed)).take(endpoints.len());
        for (index, endpoint) in in_turn.filter(|(index, _)| self.only.is_none_or(|only| only == *index)) {
            tracing::trace!("{request} at {endpoint}");
            let error = match request.build(http, endpoint).headers(headers.clone()).timeout(timeout).send().await {
                Ok(response) => {
                    prefer(index);
                    return self.interpret(request, response, read).await;
                }
                Err(error) => error,
            };
            let cause = cause::root(&error);
            if !error.is_connect() {
                prefer((index + 1) % endpoints.len());
                return Err(ApiError::Uncertain { call: request.to_string(), cause });
            }
            failures.push(format!("{endpoint}: {cause}"));
            if let Some(fingerprint) = verifier.rejected(endpoint.host()) {
                untrusted.get_or_insert(ApiError::Untrusted { endpoint: endpoint.to_string(), fingerprint, cause });
            }
        }
        Err(untrusted.unwrap_or(ApiError::Unreachable { tried: failures.join("; ") }))
    }

    async fn interpret(
        &self,
        request: &Request,
        response: reqwest::Response,
        read: Reader<'_>,
    ) -> Result<(), ApiError> {
        let (call, status) = (request.to_string(), response.status().as_u16());
        let reason = response.extensions().get::<ReasonPhrase>().map(|reason| http::excerpt(reason.as_bytes()));
        let body = http::body(response).await;
        match (status, body) {
            (200, Ok(body)) => read(&body)
                .map_err(|error| ApiError::Uncertain { call, cause: format!("the reply has the wrong form: {error}") }),
            (200, Err(error)) => Err(ApiError::Uncertain { call, cause: error.to_string() }),
            (401, _) => Err(ApiError::Unauthorized {
                principal: self.principal().to_owned(),
                setting: match self.shared.credentials {
                    Credentials::Token(_) => "`proxmox.api_token` or PROXMOX_VE_API_TOKEN",
                    Credentials::Password { .. } => "`proxmox.password` or PROXMOX_VE_PASSWORD",
                },
            }),
            // Proxmox's relay to another host, or a proxy in front of it, gave up after sending.
            (596..=599 | 502..=504, _) => {
                Err(ApiError::Uncertain { call, cause: format!("{status} {}", reason.unwrap_or_default()) })
            }
            (_, body) => {
                Err(ApiError::Refused { call, status, message: explanation(reason, &body.unwrap_or_default()) })
            }
        }
    }
}

/// The status line has an error's first line. The body has all of them, unless the HTTP layer raised it.
fn explanation(reason: Option<String>, body: &[u8]) -> String {
    #[derive(Deserialize)]
    struct Failure {
        message: Option<String>,
        #[serde(default)]
        errors: BTreeMap<String, String>,
    }
    let Ok(Failure { message, errors }) = serde_json::from_slice(body) else {
        return reason.unwrap_or_else(|| http::excerpt(body));
    };
    let parameters = errors.iter().map(|(name, fault)| format!("{name}: {}", fault.trim().replace('\n', "; ")));
    let headline = message.or(reason).map(|text| text.trim().to_owned());
    headline.into_iter().chain(parameters).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_apply_outlasts_a_backup_and_no_other_lock() {
        let locked =
            |lock| ApiError::Refused { call: String::new(), status: 500, message: format!("VM is locked ({lock})") };
        let goes_on = |patience: Patience, lock| patience.outlasts(&locked(lock), 10_000);
        assert!(goes_on(Patience::FULL, "backup"));
        assert!(!goes_on(Patience::FULL, "migrate") && !goes_on(Patience::BRIEF, "backup"));
    }

    #[test]
    fn an_error_is_read_from_the_status_line_or_the_body() {
        let reason = || Some("Parameter verification failed.".to_owned());
        let body = br#"{"data":null,"errors":{"net0":"invalid format\ntag: too large\n"}}"#;
        assert_eq!(explanation(reason(), body), "Parameter verification failed. net0: invalid format; tag: too large");
        assert_eq!(explanation(reason(), br#"{"message":"one\ntwo\n"}"#), "one\ntwo");
        assert_eq!(explanation(None, b"<html>"), "<html>");
    }
}
