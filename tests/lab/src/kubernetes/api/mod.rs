//! The simulated kube-apiserver: its TLS, its routes, and what its handlers share.

mod discovery;
mod nodes;
mod objects;
mod pods;
mod selector;

use serde_json::{Value, json};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;

use super::Registry;
use crate::faults::{Api, Fault, Interference};
use crate::net::http::{self, HangUp, Request, Response};
use crate::net::pki::Peer;
use crate::talos::Component;
use crate::world::{Sim, World};

const STALE: &str = "the object has been modified; please apply your changes to the latest version and try again";

pub struct Failure {
    code: u16,
    reason: &'static str,
    message: String,
    details: Value,
}

fn failure(code: u16, reason: &'static str, message: impl Into<String>) -> Failure {
    Failure { code, reason, message: message.into(), details: json!({}) }
}

fn not_found(plural: &str, name: &str) -> Failure {
    failure(404, "NotFound", format!("{plural} {name:?} not found"))
}

fn unknown_path() -> Failure {
    failure(404, "NotFound", "the server could not find the requested resource")
}

fn not_allowed() -> Failure {
    failure(405, "MethodNotAllowed", "the lab does not model this method")
}

fn conflict(plural: &str, name: &str, why: &str) -> Failure {
    failure(409, "Conflict", format!("Operation cannot be fulfilled on {plural} {name:?}: {why}"))
}

pub async fn serve(sim: &Sim, vm: u32, etcd: usize, stream: TcpStream) {
    let tls = sim.read(|world| {
        let cluster = world.os(vm)?.view_of(Component::ApiServer)?;
        let leaf =
            cluster.authority.as_ref()?.issue_server("kube-apiserver", Vec::from_iter(world.api_server_names(vm)));
        leaf.ok()?.server(&cluster.cas, "http/1.1").ok()
    });
    let Some(tls) = tls else { return };
    let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await else { return };
    let peer = &Peer::of(stream.get_ref().1);
    http::serve(stream, None, |request| async move {
        let answer = match peer {
            None => Err(failure(401, "Unauthorized", "Unauthorized")),
            Some(peer) if !peer.organizations.iter().any(|group| group == "system:masters") => {
                Err(failure(403, "Forbidden", "the lab admits only system:masters"))
            }
            Some(_) => {
                let names = Vec::from_iter(sim.read(|world| subject(&world.etcds[etcd].kubernetes, &request)));
                let fault = sim.faults.draw(Api::Kubernetes, request.method().as_str(), request.uri().path(), &names);
                let effect = fault.as_ref().map(Fault::effect);
                match Fault::around(fault, |_| async { sim.note(|world| answer(world, vm, etcd, &request)) }).await {
                    Ok(answer) => answer.map(|response| http::garbled(response, effect)),
                    Err(Interference::Refused(code, text)) => Err(failure(code, "InternalError", text)),
                    Err(Interference::Dropped) => return Err(HangUp),
                }
            }
        };
        Ok(answer.unwrap_or_else(|Failure { code, reason, message, details }| {
            reply(
                code,
                json!({
                    "kind": "Status", "status": "Failure", "code": code,
                    "reason": reason, "message": message, "details": details,
                }),
            )
        }))
    })
    .await;
}

/// The Node that a request is about.
fn subject(registry: &Registry, request: &Request) -> Option<String> {
    match request.uri().path().split('/').skip(3).collect::<Vec<_>>()[..] {
        ["nodes", name] => Some(name.into()),
        ["namespaces", namespace, "pods", name, ..] => {
            registry.pods.get(&(namespace.into(), name.into()))?.node.clone()
        }
        _ => Some(parameter(request, "fieldSelector")?.strip_prefix("spec.nodeName=")?.into()),
    }
}

fn reply(code: u16, mut body: Value) -> Response {
    if body.get("kind").is_some() && body.get("apiVersion").is_none() {
        body["apiVersion"] = "v1".into();
    }
    http::response(code, "application/json", body.to_string())
}

fn answer(world: &mut World, vm: u32, etcd: usize, request: &Request) -> Result<Response, Failure> {
    let path = Vec::from_iter(request.uri().path().trim_matches('/').split('/').map(http::percent_decode));
    let path = Vec::from_iter(path.iter().map(String::as_str));
    let version = world.os(vm).and_then(|os| Some(os.running(Component::ApiServer)?.launch.version));
    let (has_quorum, protected) = (world.etcds[etcd].has_quorum(), world.protected_pods());
    let is_full = !world.etcds[etcd].out_of_space.is_empty();
    let registry = &mut world.etcds[etcd].kubernetes;

    let (code, body) = match (request.method().as_str(), path.as_slice()) {
        ("GET", ["readyz" | "livez" | "healthz"]) => {
            let (code, text) = if has_quorum { (200, "ok") } else { (500, "[-]etcd failed: reason withheld\n") };
            return Ok(http::response(code, "text/plain; charset=utf-8", text));
        }
        ("GET", ["version"]) => {
            let (minor, full) = version.map(|version| (version.minor.to_string(), version.to_string())).unzip();
            (200, json!({ "major": "1", "minor": minor, "gitVersion": full, "platform": "linux/amd64" }))
        }
        ("GET", ["api"]) => (200, json!({ "kind": "APIVersions", "versions": ["v1"] })),
        ("GET", ["apis"]) => (200, discovery::groups()),
        ("GET", ["api", version]) => (200, discovery::resources(version)?),
        ("GET", ["apis", group, version]) => (200, discovery::resources(&format!("{group}/{version}"))?),
        (_, ["api" | "apis", ..]) if !has_quorum => {
            return Err(failure(500, "InternalError", "etcdserver: request timed out"));
        }
        ("POST" | "PUT" | "PATCH", _) if is_full && parameter(request, "dryRun").is_none() => {
            return Err(failure(500, "InternalError", "etcdserver: mvcc: database space exceeded"));
        }
        ("GET", ["api", "v1", "nodes"]) => (200, nodes::all(registry, request)),
        (_, ["api", "v1", "nodes", name]) => (200, nodes::one(registry, name, request)?),
        ("GET", ["api", "v1", "pods"]) => (200, pods::all(registry, None, request)),
        ("GET", ["api", "v1", "namespaces", namespace, "pods"]) => (200, pods::all(registry, Some(namespace), request)),
        ("GET", ["api", "v1", "namespaces", namespace, "pods", name]) => (200, pods::get(registry, namespace, name)?),
        ("POST", ["api", "v1", "namespaces", namespace, "pods", name, "eviction"]) => {
            (201, pods::evict(registry, &protected, (namespace, name), request)?)
        }
        (_, ["api", "v1", "namespaces", _, "pods", ..]) => return Err(not_allowed()),
        (_, ["api", version, rest @ ..]) => objects::answer(registry, version, rest, request)?,
        (_, ["apis", group, version, rest @ ..]) => {
            objects::answer(registry, &format!("{group}/{version}"), rest, request)?
        }
        _ => return Err(unknown_path()),
    };
    world.record_cordons(etcd);
    Ok(reply(code, body))
}

fn parse(request: &Request) -> Result<Value, Failure> {
    serde_json::from_slice(request.body()).map_err(|error| failure(400, "BadRequest", error.to_string()))
}

fn parameter(request: &Request, name: &str) -> Option<String> {
    let mut query = url::form_urlencoded::parse(request.uri().query()?.as_bytes());
    query.find(|(own, _)| own == name).map(|(_, value)| value.into())
}

/// Only the list names the type: its items have neither `kind` nor `apiVersion`.
fn list(registry: &Registry, api_version: &str, kind: &str, items: impl Iterator<Item = Value>) -> Value {
    let metadata = json!({ "resourceVersion": registry.revision.to_string() });
    let mut items = Vec::from_iter(items);
    for item in items.iter_mut().filter_map(Value::as_object_mut) {
        item.retain(|key, _| key != "kind" && key != "apiVersion");
    }
    json!({ "apiVersion": api_version, "kind": format!("{kind}List"), "metadata": metadata, "items": items })
}

/// Whether an object has the labels and the fields that a request selects.
fn is_selected(object: &Value, request: &Request) -> bool {
    let holds = |name, read: selector::Read| selector::holds(&parameter(request, name).unwrap_or_default(), read);
    let field = |path: &str| path.split('.').fold(object, |value, key| &value[key]).as_str().unwrap_or_default().into();
    holds("labelSelector", &|key| object["metadata"]["labels"][key].as_str().map(String::from))
        && holds("fieldSelector", &|path| Some(field(path)))
}

/// RFC 7396.
fn merge(target: &mut Value, patch: Value) {
    let Value::Object(changes) = patch else { return *target = patch };
    let mut members = if let Value::Object(members) = target.take() { members } else { Default::default() };
    for (key, change) in changes {
        if change.is_null() {
            members.remove(&key);
        } else {
            merge(members.entry(key).or_insert(Value::Null), change);
        }
    }
    *target = members.into();
}
