//! The ways into a cluster's APIs. One that has changed its CAs or its endpoint may be anywhere between old and new.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::timeout;
use url::Url;

use crate::kubernetes;
use crate::lifecycle::Error;
use crate::lifecycle::spec::{ClusterSpec, Member};
use crate::talos::api::Dialer;
use crate::talos::config::Role;
use crate::talos::credentials::ClientCredentials;
use crate::talos::secrets::{Ca, Secrets};

/// The most that asking may cost a plan.
const PATIENCE: Duration = Duration::from_secs(2);

impl ClusterSpec {
    pub fn talos(&self) -> Result<Dialer, Error> {
        Ok(Dialer::new(&self.secrets)?)
    }

    /// Its API, with a certificate that is minted for this run.
    pub fn kubernetes(&self) -> Result<kubernetes::Client, Error> {
        let fallbacks = self.ways_in().skip(1).map(|(endpoint, signer)| api_at(endpoint, &signer));
        Ok(api_at(&self.settings.endpoint, &self.secrets)?.or_else(fallbacks.collect::<Result<_, _>>()?))
    }

    /// Each endpoint with each Kubernetes CA that it has had, the newest first.
    fn ways_in(&self) -> impl Iterator<Item = (&Url, Secrets)> {
        let former = self.former.iter().map(|former| &former.endpoint).filter(|endpoint| self.has_left(endpoint));
        let endpoints = std::iter::once(&self.settings.endpoint).chain(former);
        endpoints.flat_map(|endpoint| self.secrets.signers(Ca::Kubernetes).map(move |signer| (endpoint, signer)))
    }
}

/// The API at one endpoint, with a certificate from the newest CA of these secrets.
pub fn api_at(endpoint: &Url, secrets: &Secrets) -> Result<kubernetes::Client, Error> {
    let admin = ClientCredentials::kubernetes_admin(secrets, Duration::from_secs(48 * 3600))?;
    Ok(kubernetes::Client::new(endpoint.clone(), admin.tls_client_config()?)?)
}

/// Whether some control plane takes a certificate from the newest Talos CA of these secrets.
pub async fn talos_answers(secrets: &Secrets, members: &[Member]) -> bool {
    let Ok(dialer) = Dialer::signed_by(secrets) else { return false };
    let control_planes = members.iter().filter(|member| member.role == Role::ControlPlane);
    let answers = join_all(control_planes.map(|member| timeout(PATIENCE, dialer.dial(member.address)))).await;
    answers.into_iter().any(|answer| matches!(answer, Ok(Ok(_))))
}

/// A cluster with the newest endpoint and CAs that it takes now, or with its own where it does not say.
pub async fn as_accepted(mut cluster: ClusterSpec, members: &[Member]) -> ClusterSpec {
    if !cluster.has_past() {
        return cluster;
    }
    let works = |(endpoint, signer): (&Url, Secrets)| {
        let endpoint = endpoint.clone();
        async move {
            timeout(PATIENCE, api_at(&endpoint, &signer).ok()?.nodes()).await.ok()?.ok().map(|_| (endpoint, signer))
        }
    };
    let ways = Vec::from_iter(cluster.ways_in().map(works));
    if let Some(way) = join_all(ways).await.into_iter().flatten().next() {
        (cluster.settings.endpoint, cluster.secrets) = way;
    }
    for signer in Vec::from_iter(cluster.secrets.signers(Ca::Talos)) {
        if talos_answers(&signer, members).await {
            return ClusterSpec { secrets: signer, ..cluster };
        }
    }
    cluster
}
