//! Nodes that have no config yet, and so no certificate that anyone could verify.

use std::sync::Arc;

use rustls::CertificateError;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};

use super::proto::machine::apply_request::Mode;
use super::{Dialer, Endpoint, Node, TalosError, Target, dial};
use crate::tls::{Judge, judged_by};

/// The common name in the certificate of every node in maintenance mode.
const COMMON_NAME: &str = "maintenance-service.talos.dev";

/// A connection over **unverified** TLS to something that says it is a node in maintenance mode.
///
/// It is no [`Node`] and cannot become one, so only the calls that were written for it can be made on it.
pub struct Maintenance(pub(super) Node);

/// What answers at an endpoint.
pub enum Reached {
    /// A node of the cluster.
    Configured(Node),
    /// Nothing that can be verified. It answers for itself, whichever node was asked for.
    Maintenance(Maintenance),
}

impl Dialer {
    /// Like [`Self::connect`], for a node that may have no config yet. A node of another cluster is still an error.
    pub async fn connect_or_maintenance(&self, target: &Target) -> Result<Reached, TalosError> {
        match self.connect(target).await {
            // A new node's clock may be wrong, and then its certificate fails before its CA is looked at.
            Err(TalosError::Foreign(endpoint) | TalosError::Unreachable(endpoint, _)) => {
                match Maintenance::connect(&endpoint).await {
                    Ok(node) => Ok(Reached::Maintenance(node)),
                    // It may have taken a config between the two handshakes.
                    Err(TalosError::Foreign(_)) => self.connect(target).await.map(Reached::Configured),
                    Err(error) => Err(error),
                }
            }
            verified => verified.map(Reached::Configured),
        }
    }
}

impl Maintenance {
    /// Gives it its first config, and so the cluster's secrets. Every release takes that in this one mode.
    pub async fn configure(self, config: &str) -> Result<(), TalosError> {
        self.0.send_config(config, Mode::Auto, false).await.map(drop)
    }

    /// Connects without a client certificate. A node that has a config is [`TalosError::Foreign`].
    async fn connect(endpoint: &Endpoint) -> Result<Self, TalosError> {
        let unusable = |error: rustls::Error| TalosError::Unreachable(endpoint.clone(), error.to_string());
        let mut config = judged_by(Arc::new(ClaimsMaintenance)).map_err(unusable)?;
        config.alpn_protocols = vec![b"h2".to_vec()];
        let stream = dial::handshake(&Arc::new(config).into(), endpoint).await;
        let stream = stream.map_err(|error| dial::classify(endpoint, &error))?;
        dial::open(stream, &endpoint.clone().into()).await.map(Self)
    }
}

/// Proves nothing about who answers, but keeps every configured node out.
#[derive(Debug)]
struct ClaimsMaintenance;

impl Judge for ClaimsMaintenance {
    fn judge(
        &self,
        certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let claims = x509_parser::parse_x509_certificate(certificate).is_ok_and(|(_, certificate)| {
            certificate.subject().iter_common_name().any(|name| name.as_str().is_ok_and(|name| name == COMMON_NAME))
        });
        if claims { Ok(()) } else { Err(CertificateError::UnknownIssuer.into()) }
    }
}
