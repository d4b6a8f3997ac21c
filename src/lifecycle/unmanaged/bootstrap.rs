//! Starting etcd, unless the cluster has one. Talos looks only at the node that it is asked on.

use futures::future::join_all;
use tonic::Code;
use url::Url;

use super::Machine;
use crate::kubernetes::Client;
use crate::lifecycle::operation::{Operation, Setback};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::{Endpoint, Node, TalosError};
use crate::talos::kubeconfig::Kubeconfig;

impl Machine {
    /// Bootstraps this node. If there is any sign of an etcd it does not, and returns a warning that names the sign.
    pub async fn bootstrap(&self, op: &Operation) -> Result<Option<Finding>, Error> {
        let (_turn, bootstrapped) = (self.turn(op).await, self.all.bootstrapped.get(self.ca.clone()));
        if let Some(other) = bootstrapped.get().filter(|other| **other != self.target.node) {
            return Ok(Some(self.skipped(&format!("This apply has bootstrapped {}", other.name()))));
        }
        let look = |_| async { self.sign_of_etcd(&self.configured().await?).await };
        if let Some(sign) = op.wait("the control plane to answer").until(look).await? {
            return Ok(Some(self.skipped(&sign)));
        }
        bootstrapped.get_or_init(|| self.target.node.clone());
        let attempt = |_| async {
            let node = self.configured().await?;
            // A node that is not ready for the call may also not have heard of its peers yet.
            if let Some(sign) = self.sign_elsewhere(&node).await? {
                return Ok(Some(self.skipped(&sign)));
            }
            match node.bootstrap().await {
                Err(error) if !error.is(Code::AlreadyExists) => Err(error.into()),
                _ => Ok(None),
            }
        };
        op.wait("the control plane to accept the bootstrap").until(attempt).await
    }

    async fn sign_of_etcd(&self, node: &Node) -> Result<Option<String>, Setback> {
        if !node.is_control_plane().await? {
            let detail = format!("{} is a worker. Name a control plane.", self.name());
            let finding = Finding::error(Subject::Setting("node"), "A worker cannot be bootstrapped", detail);
            return Err(Setback::Final(finding.into()));
        }
        Ok(node.has_etcd_data().await?.then(|| format!("{} has etcd data", self.name())))
    }

    /// Asks the control planes that discovery knows, and whatever is at the cluster's endpoint. Silence is no sign,
    /// since in a new cluster most of them are silent.
    async fn sign_elsewhere(&self, node: &Node) -> Result<Option<String>, TalosError> {
        let (kubeconfig, discovered) = (node.kubeconfig().await?, node.discovered_control_planes().await?);
        let server = Url::parse(&kubeconfig.server).ok();
        let host = server.as_ref().and_then(|server| server.host_str()?.parse().ok());
        let peers = discovered.into_iter().map(Endpoint::from).chain(host).filter(|peer| *peer != self.target.node);
        let ask = |peer: Endpoint| async move {
            let has_data = self.peer(peer.clone()).await.ok()?.has_etcd_data().await.ok()?;
            has_data.then(|| format!("{} has etcd data", peer.name()))
        };
        let (signs, kubernetes) = tokio::join!(join_all(peers.map(ask)), sign_in_kubernetes(&kubeconfig, server));
        Ok(signs.into_iter().flatten().next().or(kubernetes))
    }

    fn skipped(&self, sign: &str) -> Finding {
        let detail = format!("{sign}, so {} was not told to start an etcd: it belongs in that one.", self.name());
        Finding::warning(Subject::Whole, "The cluster is bootstrapped already", detail)
    }
}

/// An API server that has the cluster's CA and answers has an etcd behind it.
async fn sign_in_kubernetes(kubeconfig: &Kubeconfig, server: Option<Url>) -> Option<String> {
    let client = Client::new(server?, kubeconfig.credentials.tls_client_config().ok()?).ok()?;
    client.version().await.ok().map(|_| format!("Kubernetes answers at {}", kubeconfig.server))
}
