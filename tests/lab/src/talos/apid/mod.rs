//! apid: the Talos API over mutual TLS, with its roles and its routing between nodes.

mod apply;
mod control_plane;
mod cosi;
mod etcd;
mod events;
mod grpc;
mod health;
mod machine;
mod resources;
mod store;
mod upgrade;
mod watch;

use std::sync::Arc;

use bytes::Bytes;
use futures::future::join_all;
use hyper::HeaderMap;
use hyper::body::Incoming;
use hyper::server::conn::http2;
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rustls::ServerConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tonic::{Code, Status};

use self::grpc::Reply;
pub use self::store::Store;
use super::{Api, Os};
use crate::faults::{self, Fault, Interference};
use crate::net::http::HangUp;
use crate::net::pki::{Authority, Peer};
use crate::world::{Quirk, Sim, World};
use crate::{TalosCall, Violation};

pub const PORT: u16 = 50_000;

mod wire {
    include!(concat!(env!("OUT_DIR"), "/machine.rs"));

    pub mod cosi {
        include!(concat!(env!("OUT_DIR"), "/cosi.rs"));
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Nobody,
    Reader,
    Operator,
    Admin,
}

impl Role {
    fn of(peer: &Peer) -> Self {
        let roles = peer.organizations.iter().map(|name| match name.as_str() {
            "os:admin" => Self::Admin,
            "os:operator" => Self::Operator,
            "os:reader" => Self::Reader,
            _ => Self::Nobody,
        });
        roles.max().unwrap_or(Self::Nobody)
    }

    fn needed_for(method: &str) -> Self {
        match method {
            "Version" | "Memory" | "ServiceList" | "Events" | "Disks" | "Get" | "List" | "Watch" => Self::Reader,
            "EtcdMemberList" | "EtcdStatus" | "EtcdAlarmList" | "HealthCheck" => Self::Reader,
            "Reboot" | "Shutdown" | "EtcdSnapshot" | "EtcdDefragment" | "EtcdAlarmDisarm" | "ImagePull" | "Pull" => {
                Self::Operator
            }
            _ => Self::Admin,
        }
    }
}

/// One call, on the node that answers it.
#[derive(Clone)]
struct Call {
    sim: Arc<Sim>,
    vm: u32,
    /// Absent for a client without a certificate.
    role: Option<Role>,
    path: String,
    messages: Vec<Bytes>,
    connection: CancellationToken,
}

type Answer = Result<Reply, Status>;

impl Call {
    fn method(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    fn request<M: prost::Message + Default>(&self) -> Result<M, Status> {
        decode(self.messages.first().map_or(&[], |message| &message[..]))
    }

    fn read<T>(&self, look: impl FnOnce(&World, &Os) -> Result<T, Status>) -> Result<T, Status> {
        self.sim.read(|world| look(world, world.os(self.vm).ok_or_else(gone)?))
    }
}

fn decode<M: prost::Message + Default>(message: &[u8]) -> Result<M, Status> {
    M::decode(message).map_err(|error| Status::internal(format!("grpc: error unmarshalling request: {error}")))
}

fn gone() -> Status {
    Status::unavailable("error reading from server: EOF")
}

pub async fn serve(sim: Arc<Sim>, vm: u32, stream: TcpStream) {
    sim.note(|world| world.ledger.talos_connections += 1);
    let Some(tls) = sim.note(|world| {
        let ahead = world.reports(vm).map(|reports| reports.clock_ahead).max().unwrap_or_default();
        tls(world.os_mut(vm)?, ahead)
    }) else {
        return;
    };
    let Ok(stream) = TlsAcceptor::from(tls).accept(stream).await else { return };
    let role = match Peer::of(stream.get_ref().1) {
        Some(peer) if !peer.client_auth_only => return,
        peer => peer.as_ref().map(Role::of),
    };
    let connection = CancellationToken::new();
    let service = service_fn(|request: hyper::Request<Incoming>| {
        let (sim, connection) = (sim.clone(), connection.clone());
        async move {
            let (head, body) = request.into_parts();
            let messages = grpc::read_messages(body).await?;
            let call = Call { sim, vm, role, path: head.uri.path().into(), messages, connection: connection.clone() };
            let answer = route(call, &head.headers).await;
            if connection.is_cancelled() { Err(HangUp) } else { Ok(grpc::respond(answer)) }
        }
    });
    let serving = http2::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(stream), service);
    connection.run_until_cancelled(serving).await;
}

/// A certificate is valid from its node's own now, which may be `ahead` of everyone else's.
fn tls(os: &mut Os, ahead: std::time::Duration) -> Option<Arc<ServerConfig>> {
    let mut names: Vec<_> = os.addresses().map(|address| address.addr().to_string()).collect();
    names.extend([os.hostname().into(), os.fqdn.clone()]);
    let secured = match (&os.api, &os.config) {
        (Api::Secured(certification), Some(config)) => Some((certification, config)),
        (Api::Maintenance, _) => None,
        _ => return None,
    };
    let purpose =
        format!("{names:?} {ahead:?} {:?}", secured.map(|(has, config)| (&config.cert_sans, &has.client_cas)));
    if let Some((_, tls)) = os.tls.as_ref().filter(|(made_for, _)| *made_for == purpose) {
        return Some(tls.clone());
    }
    let tls = match secured {
        Some((has, config)) => {
            names.extend(config.cert_sans.iter().cloned());
            has.authority.issue_server_ahead(&os.fqdn, names, ahead).ok()?.server(&has.client_cas, "h2")
        }
        None => {
            names.extend(["127.0.0.1".into(), "::1".into()]);
            let throwaway = Authority::generate("maintenance", &rcgen::PKCS_ED25519).ok()?;
            throwaway.issue_server("maintenance-service.talos.dev", names).ok()?.server(&[], "h2")
        }
    };
    Some(os.tls.insert((purpose, tls.ok()?)).1.clone())
}

/// Sends the call where its `node` or `nodes` header says.
async fn route(call: Call, headers: &HeaderMap) -> Answer {
    let (maintenance, hostname) =
        call.read(|_, os| Ok((matches!(os.api, Api::Maintenance), os.hostname().to_owned())))?;
    if maintenance {
        return answer(call).await;
    }
    if call.role.is_none() {
        // Real apid ends the handshake. The lab first hears what the client was about to send, to tell on it.
        if call.method() == "ApplyConfiguration" {
            call.sim.note(|world| world.ledger.violated(Violation::UnverifiedConfig { node: hostname }));
        }
        call.connection.cancel();
        return Err(gone());
    }

    let values = |name| Vec::from_iter(headers.get_all(name).iter().filter_map(|value| value.to_str().ok()));
    match (values("nodes").as_slice(), values("node").as_slice()) {
        ([], []) => answer(call).await,
        ([], [target]) => forward(&call, target).await,
        ([], _) => Err(Status::invalid_argument("node metadata must be single-valued")),
        _ if call.path.starts_with("/cosi.") => {
            Err(Status::invalid_argument("one-2-many proxying is not supported for COSI methods"))
        }
        _ if ["/machine.ImageService/", "/machine.LifecycleService/"].iter().any(|s| call.path.starts_with(s)) => {
            Err(Status::invalid_argument(format!("one-2-many proxying is not supported for method {}", call.path)))
        }
        (targets, _) => {
            let answers = join_all(targets.iter().map(|target| forward(&call, target))).await;
            if let Some(Err(refusal)) = answers.iter().find(|a| a.as_ref().is_err_and(|e| e.message() == NO_FORWARDING))
            {
                return Err(refusal.clone());
            }
            let streams =
                ["Kubeconfig", "Read", "List", "Events", "EtcdSnapshot", "HealthCheck"].contains(&call.method());
            Ok(grpc::gather(targets.iter().map(|&target| target.into()).zip(answers).collect(), streams))
        }
    }
}

const NO_FORWARDING: &str = "no request forwarding";

/// The VM that a node passes a call for `target` to, which may be its own.
fn route_to(world: &World, from: u32, target: &str) -> Result<u32, Status> {
    let host = target.strip_suffix(":50000").unwrap_or(target);
    let is_target = |os: &Os| os.hostname() == host || os.addresses().any(|address| address.addr().to_string() == host);
    let own = world.os(from).ok_or_else(gone)?;
    if is_target(own) || host == "127.0.0.1" {
        return Ok(from);
    }
    let config = own.config.as_ref().filter(|config| config.control_plane);
    let config = config.ok_or_else(|| Status::permission_denied(NO_FORWARDING))?;
    let trusted = |os: &Os| matches!(&os.api, Api::Secured(has) if config.os_cas.contains(&has.authority.certificate) && has.client_cas.contains(&config.os_cas[0]));
    world.nodes().find(|(_, os)| is_target(os) && trusted(os)).map(|(vm, _)| vm).ok_or_else(|| {
        let why = if world.nodes().any(|(_, os)| is_target(os)) { "connection refused" } else { "no route to host" };
        let cause = format!("dial tcp {host}:{PORT}: connect: {why}");
        Status::unavailable(format!("connection error: desc = \"transport: Error while dialing: {cause}\""))
    })
}

async fn forward(call: &Call, target: &str) -> Answer {
    let vm = call.sim.read(|world| route_to(world, call.vm, target))?;
    if vm != call.vm {
        call.sim.until(|world| (!world.has_quirk(vm, Quirk::BlackHole)).then_some(())).await;
    }
    answer(Call { vm, ..call.clone() }).await
}

/// Records the call and answers it, unless a fault gets in the way.
async fn answer(call: Call) -> Answer {
    let node = call.read(|_, os| Ok(os.hostname().to_owned()))?;
    let names = call.sim.note(|world| {
        world.ledger.talos_calls.push(TalosCall { node: node.clone(), path: call.path.clone() });
        Vec::from_iter(world.pve.vms.get(&call.vm).map(|vm| vm.name()).into_iter().chain([node]))
    });
    call.sim.travel().await;
    let fault = call.sim.faults.draw(faults::Api::Talos, "POST", &call.path, &names);
    let effect = fault.as_ref().map(Fault::effect);
    match Fault::around(fault, |_| dispatch(&call)).await {
        Ok(answer) => answer.map(|reply| reply.garbled(effect)),
        Err(Interference::Refused(code, text)) => Err(Status::new(Code::from(i32::from(code)), text)),
        Err(Interference::Dropped) => {
            call.connection.cancel();
            Err(gone())
        }
    }
}

fn authorize(call: &Call, os: &Os) -> Result<(), Status> {
    let (method, maintenance) = (call.method(), matches!(os.api, Api::Maintenance));
    let unauthorized = Err(Status::permission_denied("not authorized"));
    match method {
        "ApplyConfiguration" if maintenance => Ok(()),
        // Up to 1.12 maintenance mode is a small server of its own.
        _ if maintenance && os.version().minor <= 12 => match method {
            _ if method == "Disks" || call.path.starts_with("/cosi.") => Ok(()),
            "Version" | "Upgrade" | "Reset" => Err(Status::unimplemented("API is not implemented in maintenance mode")),
            _ => Err(Status::unimplemented(format!("method {method} not implemented"))),
        },
        _ if call.role.is_none() && !maintenance => unauthorized,
        _ if call.role.unwrap_or(Role::Reader) < Role::needed_for(method) => unauthorized,
        _ => Ok(()),
    }
}

async fn dispatch(call: &Call) -> Answer {
    call.read(|_, os| authorize(call, os))?;
    match call.path.trim_start_matches("/machine.MachineService/") {
        "Version" => machine::version(call),
        "Memory" => machine::memory(call),
        "ServiceList" => machine::service_list(call),
        "Kubeconfig" => machine::kubeconfig(call),
        "Read" => machine::read(call),
        "List" => machine::list(call),
        "Reboot" => machine::reboot(call),
        "Shutdown" => machine::shutdown(call),
        "Reset" => machine::reset(call),
        "ApplyConfiguration" => apply::apply(call),
        "Events" => events::watch(call),
        "Bootstrap" => etcd::bootstrap(call),
        "EtcdMemberList" => etcd::member_list(call).await,
        "EtcdStatus" => etcd::status(call).await,
        "EtcdDefragment" => etcd::defragment(call).await,
        "EtcdAlarmList" => etcd::alarm_list(call).await,
        "EtcdAlarmDisarm" => etcd::alarm_disarm(call).await,
        "EtcdLeaveCluster" => etcd::leave(call).await,
        "EtcdRemoveMemberByID" => etcd::remove_member(call).await,
        "EtcdForfeitLeadership" => etcd::forfeit_leadership(call).await,
        "EtcdSnapshot" => etcd::snapshot(call).await,
        "EtcdRecover" => etcd::upload_snapshot(call),
        "Upgrade" => upgrade::legacy(call).await,
        "Rollback" => upgrade::rollback(call),
        "ImagePull" => upgrade::legacy_pull(call).await,
        "/machine.ImageService/Pull" => upgrade::pull(call).await,
        "/machine.LifecycleService/Upgrade" => upgrade::lifecycle(call),
        "/storage.StorageService/Disks" => machine::disks(call),
        "/cluster.ClusterService/HealthCheck" => health::check(call),
        "/cosi.resource.State/Get" => cosi::get(call),
        "/cosi.resource.State/List" => cosi::list(call),
        "/cosi.resource.State/Watch" => watch::watch(call),
        _ => Err(Status::unimplemented(format!("the lab does not model {}", call.path))),
    }
}
