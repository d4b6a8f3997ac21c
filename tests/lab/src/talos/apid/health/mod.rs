//! ClusterService's HealthCheck: the node runs the checks of `talosctl health` itself, and streams their progress.

mod checks;

use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures::StreamExt;
use futures::channel::mpsc::{self, UnboundedSender};
use prost::Message;
use tonic::Status;

use self::checks::{CHECKS, Pass, Survey};
use super::machine::only_control_plane;
use super::{Answer, Call, Reply, control_plane, gone, wire};
use crate::talos::Os;
use crate::world::World;

/// A node that the cluster should have. It is called at the first of its addresses.
struct Expected {
    addresses: Vec<IpAddr>,
    is_control_plane: bool,
}

type Progress = UnboundedSender<Result<Vec<u8>, Status>>;

pub fn check(call: &Call) -> Answer {
    let request: wire::HealthRequest = call.request()?;
    let wire::Span { seconds, nanos } = request.wait_timeout.unwrap_or_default();
    let patience = Duration::new(seconds.clamp(0, 86_400).unsigned_abs(), nanos.unsigned_abs());
    let given = request.cluster_info.unwrap_or_default();
    let (expected, boot_id) = call.read(|world, os| {
        if os.version().minor >= 13 {
            only_control_plane(os, "cluster health check")?;
        }
        Ok((expected(world, os, &given)?, os.boot_id.clone()))
    })?;

    let endpoint = Some(given.force_endpoint).filter(|endpoint| !endpoint.is_empty());
    let run = Run { call: call.clone(), boot_id, expected, endpoint, deadline: Instant::now() + patience };
    let (progress, messages) = mpsc::unbounded();
    tokio::spawn(async move {
        if let Err(status) = run.all(&progress).await {
            let _ = progress.unbounded_send(Err(status));
        }
    });
    Ok(Reply::Fallible(messages.boxed()))
}

/// The nodes that the client names, or else the discovery service's members, or else Kubernetes's Nodes.
fn expected(world: &World, os: &Os, given: &wire::ClusterInfo) -> Result<Vec<Expected>, Status> {
    let named = |(address, is_control_plane): (&String, bool)| {
        let unreadable = |_| Status::unknown(format!("ParseAddr({address:?}): unable to parse IP"));
        Ok(Expected { addresses: vec![address.parse().map_err(unreadable)?], is_control_plane })
    };
    let control_planes = given.control_plane_nodes.iter().map(|address| (address, true));
    let all = control_planes.chain(given.worker_nodes.iter().map(|address| (address, false)));
    let mut expected = all.map(named).collect::<Result<Vec<_>, Status>>()?;
    if expected.is_empty() {
        expected.extend(control_plane::discovered(world, os).map(|member| Expected {
            addresses: member.own_addresses().map(|address| address.addr()).collect(),
            is_control_plane: member.is_control_plane(),
        }));
    }
    if expected.is_empty() {
        let registry = checks::kubernetes(world, os, Some(&*given.force_endpoint).filter(|own| !own.is_empty()));
        expected.extend(registry.map_err(Status::unknown)?.nodes.values().map(|node| Expected {
            addresses: node.internal_ip().and_then(|address| address.parse().ok()).into_iter().collect(),
            is_control_plane: node.is_control_plane(),
        }));
    }
    expected.retain(|node| !node.addresses.is_empty());
    Ok(expected)
}

struct Run {
    call: Call,
    boot_id: String,
    expected: Vec<Expected>,
    /// Where to find Kubernetes, in place of the cluster's endpoint.
    endpoint: Option<String>,
    deadline: Instant,
}

impl Run {
    /// Each check is repeated until it passes, and is not looked at again. A line is sent only when it is new.
    async fn all(&self, progress: &Progress) -> Result<(), Status> {
        let mut last = String::new();
        let mut say = |message: String| {
            if std::mem::replace(&mut last, message.clone()) != message {
                let _ = progress.unbounded_send(Ok(wire::HealthProgress { message }.encode_to_vec()));
            }
        };
        let addresses = Vec::from_iter(self.expected.iter().map(|node| format!("\"{}\"", node.addresses[0])));
        say(format!("discovered nodes: [{}]", addresses.join(" ")));
        for (name, check) in CHECKS {
            say(format!("waiting for {name}: ..."));
            loop {
                let (verdict, pause) = self.call.read(|world, os| {
                    let (expected, endpoint) = (&self.expected[..], self.endpoint.as_deref());
                    let survey = Survey { world, os, vm: self.call.vm, role: self.call.role, expected, endpoint };
                    (os.boot_id == self.boot_id).then(|| (check(&survey), world.beat())).ok_or_else(gone)
                })?;
                let outcome = match &verdict {
                    Ok(Pass::Met) => "OK",
                    Ok(Pass::Skipped) => "SKIP",
                    Err(found) => found,
                };
                say(format!("waiting for {name}: {outcome}"));
                if verdict.is_ok() {
                    break;
                }
                tokio::time::sleep(pause).await;
                if progress.is_closed() || Instant::now() >= self.deadline {
                    return Err(Status::deadline_exceeded("context deadline exceeded"));
                }
            }
        }
        Ok(())
    }
}
