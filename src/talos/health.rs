//! The checks of a cluster's health that need only the Talos API. They are those of `talosctl health`.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use tonic::Code;

use super::api::{Dialer, Endpoint, Node, Stage, TalosError, Target};

const MIB: u64 = 1 << 20;
/// What the kernel leaves of the smallest machines that Talos supports.
const CONTROL_PLANE_MEMORY: u64 = 1698 * MIB;
const WORKER_MEMORY: u64 = 874 * MIB;
/// What the system's partitions leave of a 6 GiB disk.
const EPHEMERAL_SIZE: u64 = 3932 * MIB;

/// Why a check does not pass.
#[derive(Debug, thiserror::Error)]
pub enum Ailment {
    /// A node could not be asked.
    #[error(transparent)]
    Call(#[from] TalosError),
    /// What was found in place of health.
    #[error("{0}")]
    Found(String),
}

/// A check's verdict.
pub type Verdict = Result<(), Ailment>;

fn expect(holds: bool, found: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(Ailment::Found(found())) }
}

/// The nodes that a cluster should have, and the way to them.
pub struct Roster {
    /// What may be dialled.
    pub endpoints: Vec<Endpoint>,
    /// The control planes' addresses.
    pub control_planes: Vec<IpAddr>,
    /// The workers' addresses.
    pub workers: Vec<IpAddr>,
}

/// An open connection, with the address of the node that it leads to.
pub struct Member(IpAddr, pub Node);

impl Roster {
    /// Connects to each of these nodes, and hears from it.
    pub async fn reach(&self, dialer: &Dialer, nodes: &[IpAddr]) -> Result<Vec<Member>, Ailment> {
        try_join_all(nodes.iter().map(|&address| self.reach_one(dialer, address))).await
    }

    /// Tries the node itself if it is an endpoint, then the others. Workers come last, since they pass no call on.
    async fn reach_one(&self, dialer: &Dialer, address: IpAddr) -> Result<Member, Ailment> {
        let mut endpoints = Vec::from_iter(&self.endpoints);
        endpoints.sort_by_key(|endpoint| {
            let own = endpoint.address();
            (own != Some(address), own.is_some_and(|own| self.workers.contains(&own)))
        });
        let mut first_failure = None;
        for endpoint in endpoints {
            let target = Target { endpoint: endpoint.clone(), node: address.into() };
            let attempt = async {
                let node = dialer.connect(&target).await?;
                node.version().await.map(|_| node)
            };
            match attempt.await {
                Ok(node) => return Ok(Member(address, node)),
                Err(error) => first_failure = first_failure.or(Some(error)),
            }
        }
        Err(first_failure.map_or_else(|| Ailment::Found("there is no endpoint".into()), Ailment::Call))
    }

    /// The control planes agree on etcd's members, and each member is one of them.
    pub async fn check_etcd_members(&self, control_planes: &[Member]) -> Verdict {
        let views = try_join_all(control_planes.iter().map(|Member(_, node)| node.etcd_members())).await?;
        let summary = |index: usize| {
            BTreeSet::from_iter(views[index].iter().map(|member| (member.id, &member.hostname, member.is_learner)))
        };
        for (index, Member(address, _)) in control_planes.iter().enumerate() {
            let first = control_planes[0].0;
            expect(summary(index) == summary(0), || format!("{address} and {first} list different members"))?;
        }
        views.iter().flatten().try_for_each(|member| {
            let stranger = member.addresses.iter().find(|address| !self.control_planes.contains(address));
            stranger.map_or(Ok(()), |address| {
                let name = &member.hostname;
                Err(Ailment::Found(format!("the member {name:?} at {address} is not among the control planes")))
            })
        })
    }

    /// A node has the memory and the disk that Talos needs.
    pub async fn check_size(&self, Member(address, node): &Member) -> Verdict {
        if node.is_container().await? {
            return Ok(());
        }
        let enough = |what, size: u64, least: u64| {
            expect(size >= least, || format!("{address} has {} MiB of {what}, and needs {}", size / MIB, least / MIB))
        };
        let least = if self.control_planes.contains(address) { CONTROL_PLANE_MEMORY } else { WORKER_MEMORY };
        enough("memory", node.memory().await?, least)?;
        let size = unless_too_old(node.ephemeral_size().await)?;
        size.map_or(Ok(()), |size| enough("EPHEMERAL", size.unwrap_or(0), EPHEMERAL_SIZE))
    }
}

/// Talos forbids a type of resource that it does not have yet.
fn unless_too_old<T>(reply: Result<T, TalosError>) -> Result<Option<T>, TalosError> {
    match reply {
        Err(error) if error.is(Code::PermissionDenied) => Ok(None),
        reply => reply.map(Some),
    }
}

impl Member {
    /// One of its services runs and is healthy.
    pub async fn check_service(&self, id: &str) -> Verdict {
        let service = self.1.services().await?.into_iter().find(|service| service.id == id);
        let state = match &service {
            Some(service) if service.state == "Running" && service.healthy => return Ok(()),
            Some(service) if service.state == "Running" => "running, but not healthy",
            Some(service) => &service.state,
            None => "not started",
        };
        Err(Ailment::Found(format!("{id} on {} is {state}", self.0)))
    }

    /// It has noticed nothing wrong with its set-up.
    pub async fn check_diagnostics(&self) -> Verdict {
        let found = unless_too_old(self.1.diagnostics().await)?.unwrap_or_default();
        expect(found.is_empty(), || format!("{} reports: {}", self.0, found.join("; ")))
    }

    /// It has finished booting.
    pub async fn check_booted(&self) -> Verdict {
        let stage = self.1.stage().await?;
        expect(stage == Stage::Running, || format!("{} is in stage {stage}", self.0))
    }

    /// Its kubelet has started these components.
    pub async fn check_static_pods(&self, components: &[&str]) -> Verdict {
        for component in components {
            expect(self.1.has_static_pod(component).await?, || format!("{} has no {component}", self.0))?;
        }
        Ok(())
    }
}

/// Runs one check on all of these nodes at once.
pub async fn on_each<'a, F: Future<Output = Verdict>>(
    members: impl IntoIterator<Item = &'a Member>,
    check: impl FnMut(&'a Member) -> F,
) -> Verdict {
    try_join_all(members.into_iter().map(check).collect::<Vec<_>>()).await.map(drop)
}
