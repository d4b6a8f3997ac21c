//! A running cluster: the members of its etcd, its Kubernetes Nodes, and leave to take one of them down.

pub mod components;
mod drain;
pub mod etcd;
pub mod lease;
pub mod manifests;
pub mod membership;
pub mod nodes;
mod permit;
mod snapshot;
pub mod versions;
pub mod vip;

use std::time::Duration;

pub use self::drain::Drained;
pub use self::permit::{Permit, Procedure, View};
pub use self::snapshot::Snapshot;
use crate::kubernetes;
use crate::lifecycle::Error;
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::Dialer;
use crate::talos::credentials::ClientCredentials;

impl ClusterSpec {
    pub fn talos(&self) -> Result<Dialer, Error> {
        Ok(Dialer::new(&self.secrets)?)
    }

    /// Its API, with a certificate that is minted for this run.
    pub fn kubernetes(&self) -> Result<kubernetes::Client, Error> {
        let admin = ClientCredentials::kubernetes_admin(&self.secrets, Duration::from_secs(48 * 3600))?;
        Ok(kubernetes::Client::new(self.settings.endpoint.clone(), admin.tls_client_config()?)?)
    }
}
