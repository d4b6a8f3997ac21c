//! The Talos API of one node.
//!
//! A [`Node`] is always behind verified mutual TLS. Whatever answers at a node's address could otherwise be handed the
//! cluster's secrets, so a node in maintenance mode is a type of its own, and has to be asked for.

use std::fmt;
use std::net::IpAddr;
use std::time::Duration;

use prost::Message;
use tonic::{Code, Response, Status};

use self::dial::Channel;
use self::proto::cosi;
use self::proto::cosi::resource_reply::Resource;
use self::proto::cosi::state_client::StateClient;
use self::proto::machine::machine_service_client::MachineServiceClient;
use self::proto::machine::{self, Empty};
use super::version::TalosVersion;
use crate::cause;

mod cluster;
mod components;
mod dial;
mod etcd;
mod identity;
mod inventory;
mod maintenance;
mod manifests;
mod reset;
mod state;
mod target;
mod upgrade;

pub use self::components::{Annotations, Components};
pub use self::dial::Dialer;
pub use self::etcd::{EtcdMember, EtcdStatus};
pub use self::identity::Identity;
pub use self::inventory::Disk;
pub use self::maintenance::{Maintenance, Reached};
pub use self::manifests::Manifest;
pub use self::proto::cosi::machine_status::Stage;
pub use self::reset::Reset;
pub use self::state::{Applying, Unmet};
pub use self::target::{Endpoint, Target};

#[allow(missing_docs, clippy::all, reason = "generated")]
mod proto {
    pub mod machine {
        tonic::include_proto!("machine");
    }
    pub mod cosi {
        tonic::include_proto!("cosi.resource");
    }
}

/// Calls that reach etcd have no deadline of their own, and hang while it has no leader.
const READ_TIMEOUT: Duration = Duration::from_secs(3);
const CONFIG_TIMEOUT: Duration = Duration::from_secs(30);
const WRITE_TIMEOUT: Duration = Duration::from_secs(60);
/// For pulling an image or moving a snapshot.
const LONG_TIMEOUT: Duration = Duration::from_secs(30 * 60);

/// Talos's own limit. It sends every resource twice over, as protobuf and as YAML.
const MAX_MESSAGE: usize = 32 << 20;

/// A failed call to a node.
#[derive(Clone, Debug, thiserror::Error)]
pub enum TalosError {
    /// No client certificate could be made, or the given one is of no use.
    #[error("the Talos client certificate cannot be used: {0}")]
    Credentials(String),
    /// The port is closed or silent.
    #[error("the Talos API at {0} does not answer: {1}")]
    Unreachable(Endpoint, String),
    /// Something answers, but not as a node of this cluster.
    #[error(
        "the Talos API at {0} has a certificate from another CA: it is another machine, has no config yet, or its CA \
         was rotated"
    )]
    Foreign(Endpoint),
    /// The CA is right, but one side refuses the other's certificate, and will go on doing so.
    #[error("the Talos API at {0} {1}")]
    Certificate(Endpoint, &'static str),
    /// A config is written back with edits, so none of its bytes may be replaced.
    #[error("the node's config is not UTF-8; apply one that is with `talosctl`")]
    NotText,
    /// The node answered with an error.
    #[error("Talos at {address} answered {call} with {code:?}: {message}")]
    Refused {
        /// The node.
        address: String,
        /// The method.
        call: &'static str,
        /// The gRPC status.
        code: Code,
        /// Talos's words.
        message: String,
    },
}

impl TalosError {
    /// Whether the node answered with this status.
    pub fn is(&self, wanted: Code) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted)
    }

    /// Whether waiting can mend it, as it does while a node boots.
    pub fn is_transient(&self) -> bool {
        use Code::{Aborted, Cancelled, DeadlineExceeded, FailedPrecondition, Unavailable};
        let passing = [Aborted, Cancelled, DeadlineExceeded, FailedPrecondition, Unavailable];
        matches!(self, Self::Unreachable(..)) || passing.into_iter().any(|code| self.is(code))
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.as_str_name().to_lowercase())
    }
}

/// One of a node's system services.
#[derive(Debug)]
pub struct Service {
    /// Such as `etcd`.
    pub id: String,
    /// Such as `Preparing` or `Running`.
    pub state: String,
    /// The verdict of its last health check.
    pub healthy: bool,
    /// When that verdict last changed, as it does at every start, in seconds and nanoseconds.
    pub since: (i64, i32),
}

/// An open connection to a node.
pub struct Node {
    target: Target,
    channel: Channel,
}

impl Node {
    /// The version that it runs.
    pub async fn version(&self) -> Result<TalosVersion, TalosError> {
        let reply = self.call("Version", READ_TIMEOUT, self.machine().version(Empty {})).await?;
        let tag = reply.messages.into_iter().find_map(|item| item.version).unwrap_or_default().tag;
        tag.parse().map_err(|_| self.malformed("Version"))
    }

    /// Where it is in its boot.
    pub async fn stage(&self) -> Result<Stage, TalosError> {
        self.status().await.map(|(stage, _)| stage)
    }

    /// Whether it runs from a disk, and not from an ISO that has yet to install it.
    pub async fn is_installed(&self) -> Result<bool, TalosError> {
        Ok(self.resource::<cosi::SystemDisk>("runtime", "SystemDisks.block.talos.dev", "system-disk").await?.is_some())
    }

    /// Its services.
    pub async fn services(&self) -> Result<Vec<Service>, TalosError> {
        let reply = self.call("ServiceList", READ_TIMEOUT, self.machine().service_list(Empty {})).await?;
        let services = reply.messages.into_iter().flat_map(|item| item.services);
        let service = |each: machine::service_list_reply::Service| {
            let health = each.health.unwrap_or_default();
            let since = health.last_change.map(|at| (at.seconds, at.nanos)).unwrap_or_default();
            Service { id: each.id, state: each.state, healthy: health.healthy, since }
        };
        Ok(services.map(service).collect())
    }

    /// Why a sequence such as the installation failed, if one has or does so within `window`.
    pub async fn sequence_failure(&self, window: Duration) -> Option<String> {
        let watch = async {
            let mut events = self.machine().events(machine::EventsRequest { tail_events: -1 }).await.ok()?.into_inner();
            loop {
                let payload =
                    events.message().await.ok()??.data.filter(|data| data.type_url.ends_with(".SequenceEvent"));
                let event = payload.and_then(|data| machine::SequenceEvent::decode(&data.value[..]).ok());
                if let Some(error) = event.and_then(|event| event.error).filter(|error| error.code == 0) {
                    return Some(error.message);
                }
            }
        };
        tokio::time::timeout(window, watch).await.ok().flatten()
    }

    /// Whether this node reaches the API of another; `None` if it does not say within `patience`.
    pub async fn reaches(&self, other: IpAddr, patience: Duration) -> Option<bool> {
        let mut request = tonic::Request::new(Empty {});
        request.metadata_mut().insert("node", other.to_string().parse().ok()?);
        match self.call("Version", patience, self.machine().version(request)).await {
            Ok(_) => Some(true),
            Err(error) => error.is(Code::Unavailable).then_some(false),
        }
    }

    fn machine(&self) -> MachineServiceClient<Channel> {
        MachineServiceClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    fn state(&self) -> StateClient<Channel> {
        StateClient::new(self.channel.clone()).max_decoding_message_size(MAX_MESSAGE)
    }

    async fn resource<T: Message + Default>(
        &self,
        namespace: &str,
        kind: &str,
        id: &str,
    ) -> Result<Option<T>, TalosError> {
        let Some(resource) = self.get(namespace, kind, id).await? else { return Ok(None) };
        T::decode(&resource.spec.unwrap_or_default().proto[..]).map(Some).map_err(|_| self.malformed("Get"))
    }

    async fn get(&self, namespace: &str, kind: &str, id: &str) -> Result<Option<Resource>, TalosError> {
        let request = cosi::GetRequest { namespace: namespace.into(), r#type: kind.into(), id: id.into() };
        // A config can have megabytes.
        let timeout = if namespace == "config" { CONFIG_TIMEOUT } else { READ_TIMEOUT };
        match self.call("Get", timeout, self.state().get(request)).await {
            Err(error) if error.is(Code::NotFound) => Ok(None),
            reply => Ok(Some(reply?.resource.unwrap_or_default())),
        }
    }

    async fn call<T>(
        &self,
        call: &'static str,
        timeout: Duration,
        reply: impl Future<Output = Result<Response<T>, Status>>,
    ) -> Result<T, TalosError> {
        let address = self.target.node.name();
        tracing::trace!("{call} at {address}");
        let silent = |cause| TalosError::Unreachable(self.target.endpoint.clone(), cause);
        match tokio::time::timeout(timeout, reply).await {
            Ok(Ok(reply)) => Ok(reply.into_inner()),
            // Only a status that was made here, from a broken connection, has a source.
            Ok(Err(status)) if std::error::Error::source(&status).is_some() => Err(silent(cause::root(&status))),
            Ok(Err(status)) => {
                Err(TalosError::Refused { address, call, code: status.code(), message: status.message().into() })
            }
            Err(_) => Err(silent(format!("{call} timed out"))),
        }
    }

    fn malformed(&self, call: &'static str) -> TalosError {
        let address = self.target.node.name();
        TalosError::Refused { address, call, code: Code::DataLoss, message: "an unreadable reply".into() }
    }
}

async fn concatenate(reply: Response<tonic::Streaming<machine::Data>>) -> Result<Response<Vec<u8>>, Status> {
    let (mut chunks, mut bytes) = (reply.into_inner(), Vec::new());
    while let Some(chunk) = chunks.message().await? {
        bytes.extend(chunk.bytes);
    }
    Ok(Response::new(bytes))
}
