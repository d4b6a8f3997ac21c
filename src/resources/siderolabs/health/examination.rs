//! The checks in their order, repeated until one round passes them all.

use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::kubernetes::{self, health as cluster};
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::resources::siderolabs::caller::gave_up;
use crate::talos::api::{Dialer, TalosError};
use crate::talos::health::{Ailment, Member, Roster, Verdict, on_each};

/// What is asked for.
pub struct Examination {
    pub dialer: Dialer,
    pub roster: Roster,
    pub includes_kubernetes: bool,
    pub timeout: Duration,
}

/// What lasts from round to round.
#[derive(Default)]
struct Progress {
    /// The check that is under way. It completes "waiting for".
    check: &'static str,
    /// The one that the last round ended at.
    failed: Option<&'static str>,
    /// Kept, since a node signs a new certificate for every kubeconfig.
    kubernetes: Option<kubernetes::Client>,
}

impl Examination {
    /// The error says which check failed last, and what it saw.
    pub async fn run(&self, stop: &CancellationToken) -> Result<(), String> {
        let (op, progress) = (Operation::new("health", self.timeout), tokio::sync::Mutex::new(Progress::default()));
        let round = |_| async {
            let progress = &mut *progress.lock().await;
            let verdict = self.round(progress).await;
            progress.failed = Some(progress.check);
            verdict.map_err(|ailment| match ailment {
                Ailment::Call(error @ TalosError::Certificate(..)) => Setback::Final(error.into()),
                ailment => not_yet(ailment),
            })
        };
        let result = op.run(stop, op.wait("the cluster to be healthy").until(round)).await;
        let Progress { check, failed, .. } = progress.into_inner();
        result.map_err(|failure| gave_up(failure, &format!(" of waiting for {}", failed.unwrap_or(check))))
    }

    async fn round(&self, progress: &mut Progress) -> Verdict {
        let roster = &self.roster;
        progress.check = "etcd to be healthy";
        let control_planes = roster.reach(&self.dialer, &roster.control_planes).await?;
        on_each(&control_planes, |member| member.check_service("etcd")).await?;
        progress.check = "etcd's members to be the control planes";
        roster.check_etcd_members(&control_planes).await?;
        progress.check = "the Talos API of every node";
        let workers = roster.reach(&self.dialer, &roster.workers).await?;
        let all = Vec::from_iter(control_planes.iter().chain(&workers));
        progress.check = "every node to have enough memory and disk";
        on_each(all.clone(), |member| roster.check_size(member)).await?;
        progress.check = "Talos's diagnostics to clear";
        on_each(all.clone(), Member::check_diagnostics).await?;
        progress.check = "the kubelets to be healthy";
        on_each(&control_planes, |member| member.check_service("kubelet")).await?;
        progress.check = "every node to finish booting";
        on_each(all, Member::check_booted).await?;
        if self.includes_kubernetes { self.kubernetes_round(progress, &control_planes).await } else { Ok(()) }
    }

    async fn kubernetes_round(&self, progress: &mut Progress, control_planes: &[Member]) -> Verdict {
        use Ailment::Found;
        let (Progress { check, kubernetes, .. }, roster) = (progress, &self.roster);
        *check = "the Nodes to register";
        let first = control_planes.first().ok_or_else(|| Found("there is no control plane".into()))?;
        let api = match kubernetes {
            Some(api) => api,
            None => kubernetes.insert(connect(first).await?),
        };
        let nodes = api.nodes().await.map_err(|error| Found(error.to_string()))?;
        cluster::check_registered(&nodes, &[&roster.control_planes[..], &roster.workers].concat()).map_err(Found)?;
        *check = "the static pods to start";
        on_each(control_planes, |member| member.check_static_pods(&cluster::COMPONENTS)).await?;
        *check = "the control plane to be ready";
        api.check_control_plane(&nodes, &roster.control_planes).await.map_err(Found)?;
        *check = "the Nodes to be Ready";
        let has_cni = !first.1.leaves_out_cni().await?;
        if has_cni {
            cluster::check_nodes_ready(&nodes).map_err(Found)?;
        }
        *check = "kube-proxy to be ready";
        api.check_kube_proxy().await.map_err(Found)?;
        *check = "CoreDNS to be ready";
        if has_cni {
            api.check_core_dns().await.map_err(Found)?;
        }
        *check = "the Nodes to be schedulable";
        cluster::check_schedulable(&nodes).map_err(Found)
    }
}

/// A client for the cluster's endpoint, from the kubeconfig that this control plane gives.
async fn connect(control_plane: &Member) -> Result<kubernetes::Client, Ailment> {
    let unusable = |error: &dyn std::error::Error| Ailment::Found(format!("the kubeconfig is of no use: {error}"));
    let kubeconfig = control_plane.1.kubeconfig().await?;
    let server = kubeconfig.server.parse().map_err(|error| unusable(&error))?;
    let tls = kubeconfig.credentials.tls_client_config().map_err(|error| unusable(&error))?;
    kubernetes::Client::new(server, tls).map_err(|error| unusable(&error))
}
