//! pveproxy: HTTPS in, and the JSON envelope out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::Bytes;
use hyper::ext::ReasonPhrase;
use hyper::header::{CONNECTION, HeaderValue};
use serde::Serialize;
use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::access::Caller;
use super::api::{self, Route};
use super::call::Call;
use super::error::{ApiError, Result};
use super::multipart;
use crate::faults::{Api, Fault, Interference};
use crate::net::http::{self, HangUp, Response, header, percent_decode};
use crate::world::Sim;

const IDLE: Duration = Duration::from_secs(5);
const REQUESTS_PER_CONNECTION: usize = 100;
const MAX_BODY: usize = 512 << 10;

/// A request as a Proxmox host received it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Request {
    /// The host that the client connected to.
    pub host: String,
    /// The HTTP method.
    pub method: String,
    /// The path, decoded and without `/api2/json`.
    pub path: String,
    /// The parameters of the query and the body together, with passwords masked.
    pub parameters: BTreeMap<String, String>,
    /// Whether the client used an API token.
    pub token: bool,
    /// The reply's status, or 0 if there has been no reply.
    pub status: u16,
}

pub async fn serve(sim: Arc<Sim>, host: String, stream: TcpStream) {
    let Ok(stream) = TlsAcceptor::from(sim.proxmox_tls.clone()).accept(stream).await else { return };
    let (sim, host, served) = (&sim, &host, &AtomicUsize::new(0));
    http::serve(stream, Some(IDLE), |request| async move {
        let last = served.fetch_add(1, Ordering::Relaxed) + 1 >= REQUESTS_PER_CONNECTION || is_upload(&request);
        // A task of its own, because a client that hangs up stops nothing.
        let mut response = tokio::spawn(answer(sim.clone(), host.clone(), request)).await.map_err(|_| HangUp)??;
        if last || response.status().as_u16() >= 400 {
            response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
        }
        Ok(response)
    })
    .await;
}

async fn answer(sim: Arc<Sim>, via: String, request: http::Request) -> std::result::Result<Response, HangUp> {
    let method = request.method().as_str();
    let raw_path = request.uri().path();
    let path = percent_decode(raw_path.strip_prefix("/api2/json").unwrap_or(raw_path).trim_end_matches('/'));
    let input = parameters(&request);
    let route = api::route(method, &path).filter(|_| raw_path.starts_with("/api2/json/"));

    let mut parameters = input.as_ref().map(|(params, _)| params.clone()).unwrap_or_default();
    parameters.iter_mut().filter(|(name, _)| name.ends_with("password")).for_each(|(_, value)| *value = "*".repeat(10));
    let token = header(request.headers(), "authorization").is_some();
    let placeholder = |name: &str| route.as_ref().and_then(|(_, path)| path.get(name));
    let mut names = vec![placeholder("node").unwrap_or(&via).clone()];
    names.extend(parameters.get("name").cloned());
    let logged = sim.note(|world| {
        let vm = placeholder("vmid").map(String::as_str).or_else(|| placeholder("upid")?.split(':').nth(6));
        names.extend(vm.and_then(|id| world.pve.vms.get(&id.parse().ok()?)).map(|vm| vm.name()));
        let (host, method, path) = (via.clone(), method.into(), path.clone());
        world.ledger.requests.push(Request { host, method, path, parameters, token, status: 0 });
        world.ledger.requests.len() - 1
    });

    sim.travel().await;
    if let Some(target) = placeholder("node").filter(|target| is_upload(&request) && **target != via) {
        relay(&sim, &via, target).await?;
    }
    let fault = sim.faults.draw(Api::Proxmox, method, &path, &names);
    let effect = fault.as_ref().map(Fault::effect);
    let outcome = Fault::around(fault, |doom| async {
        let (params, file) = input?;
        let caller = authenticate(&sim, &request, route.as_ref().map(|(route, _)| *route))?;
        let (route, path) =
            route.ok_or_else(|| ApiError::new(501, format!("Method '{method} {path}' not implemented")))?;
        route.serve(Call { sim: sim.clone(), via, caller, path, params, file, doom }).await
    });
    let response = match outcome.await {
        Ok(Ok(body)) => http::garbled(json_response(200, &body), effect),
        // An upload's privileges are checked before its body is read.
        Ok(Err(error)) if error.status == 403 && is_upload(&request) => {
            refusal(&sim, ApiError { bare: true, ..error }).await
        }
        Ok(Err(error)) => refusal(&sim, error).await,
        Err(Interference::Refused(status @ 595.., text)) => refusal(&sim, ApiError::bare(status, text)).await,
        Err(Interference::Refused(status, text)) => refusal(&sim, ApiError::new(status, text)).await,
        Err(Interference::Dropped) => return Err(HangUp),
    };
    sim.note(|world| world.ledger.requests[logged].status = response.status().as_u16());
    Ok(response)
}

/// A worker probes every storage of the host that an upload is for. Meanwhile the idle timer of the connection runs on.
async fn relay(sim: &Sim, via: &str, target: &str) -> std::result::Result<(), HangUp> {
    let workers = sim.read(|world| world.pve.host(via).map(|host| host.workers.clone())).ok_or(HangUp)?;
    let probe = async {
        let _worker = workers.acquire().await;
        tokio::time::sleep(sim.read(|world| world.pve.probe_time(target, None))).await;
    };
    tokio::time::timeout(IDLE, probe).await.map_err(|_| HangUp)
}

fn authenticate(sim: &Sim, request: &http::Request, route: Option<&Route>) -> Result<Caller> {
    if route.is_some_and(Route::is_login) {
        return Ok(Caller::default());
    }
    let needs_csrf = request.method() != "GET" && !is_upload(request);
    sim.read(|world| world.pve.access.authenticate(request.headers(), needs_csrf))
}

fn is_upload(request: &http::Request) -> bool {
    header(request.headers(), "content-type").is_some_and(|kind| kind.starts_with("multipart/form-data"))
}

fn parameters(request: &http::Request) -> Result<(BTreeMap<String, String>, Bytes)> {
    let (method, body) = (request.method(), request.body());
    if request.headers().contains_key("transfer-encoding") {
        return Err(ApiError::bare(501, "chunked transfer encoding not supported"));
    }
    let content_type = header(request.headers(), "content-type").unwrap_or("application/x-www-form-urlencoded");
    let (mut params, file) = match content_type.split(';').next().unwrap_or_default() {
        _ if body.is_empty() => Default::default(),
        _ if method != "POST" && method != "PUT" => {
            return Err(ApiError::bare(501, format!("Unexpected content for method '{method}'")));
        }
        "multipart/form-data" => multipart::parse(content_type, body)?,
        _ if body.len() > MAX_BODY => return Err(ApiError::bare(501, "for data too large")),
        "application/x-www-form-urlencoded" => (form(&String::from_utf8_lossy(body)), Bytes::new()),
        "application/json" => (json_object(body)?, Bytes::new()),
        other => return Err(ApiError::bare(506, format!("upload 'Content-Type '{other}' not implemented"))),
    };
    params.extend(form(request.uri().query().unwrap_or_default()));
    Ok((params, file))
}

/// Splits on `;` as well as `&`, and cuts a value at a second `=`, so a client must encode both.
fn form(text: &str) -> BTreeMap<String, String> {
    let decode = |part: Option<&str>| percent_decode(&part.unwrap_or_default().replace('+', " "));
    let pairs = text.split(['&', ';']).filter(|pair| !pair.is_empty()).map(|pair| pair.split('='));
    pairs.map(|mut parts| (decode(parts.next()), decode(parts.next()))).collect()
}

fn json_object(body: &[u8]) -> Result<BTreeMap<String, String>> {
    let object: BTreeMap<String, Value> =
        serde_json::from_slice(body).map_err(|error| ApiError::bare(500, format!("malformed JSON string, {error}")))?;
    let scalar = |(name, value): (String, Value)| match value {
        Value::String(text) => Ok((name, text)),
        Value::Bool(on) => Ok((name, u8::from(on).to_string())),
        Value::Number(number) => Ok((name, number.to_string())),
        other => Err(ApiError::parameter(&name, format!("type check ('string') failed - got {other}"))),
    };
    object.into_iter().map(scalar).collect()
}

fn json_response(status: u16, body: &Value) -> Response {
    http::response(status, "application/json;charset=UTF-8", body.to_string())
}

async fn refusal(sim: &Sim, error: ApiError) -> Response {
    if error.status == 401 {
        tokio::time::sleep(sim.options.unauthorized_delay).await;
    }
    let mut body = json!({ "data": null });
    // The router's own refusal is the one that is no Perl `die`.
    body["message"] = format!("{}{}", error.text, if error.status == 501 { "" } else { "\n" }).into();
    if !error.parameters.is_empty() {
        body["errors"] = json!(error.parameters);
    }
    let mut response =
        if error.bare { http::response(error.status, "text/plain", "") } else { json_response(error.status, &body) };
    if let Ok(reason) = ReasonPhrase::try_from(error.text.lines().next().unwrap_or_default().as_bytes()) {
        response.extensions_mut().insert(reason);
    }
    response
}
