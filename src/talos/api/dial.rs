//! Connections over verified mutual TLS.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use hyper_util::rt::TokioIo;
use rustls::{AlertDescription, CertificateError};
use tokio::io::AsyncBufReadExt;

use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tonic::metadata::AsciiMetadataValue;
use tonic::service::Interceptor;
use tonic::service::interceptor::InterceptedService;
use tonic::{Request, Status, transport};

use super::{Endpoint, Node, TalosError, Target};
use crate::cause;
use crate::pace::Pace;
use crate::proxy::{self, Stream};
use crate::talos::credentials::{ClientCredentials, expires_at};
use crate::talos::secrets::{Ca, Secrets};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A node's names and addresses enter its certificate one by one, within moments of each other.
const NAMING_PATIENCE: Duration = Duration::from_secs(3);
/// Longer than any run.
const CERTIFICATE_LIFETIME: Duration = Duration::from_secs(48 * 3600);

pub(super) type Channel = InterceptedService<transport::Channel, Route>;

/// Adds the `node` header to calls that have none.
#[derive(Clone)]
pub(super) struct Route(Option<AsciiMetadataValue>);

impl Interceptor for Route {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        if let Some(node) = self.0.clone().filter(|_| !request.metadata().contains_key("node")) {
            request.metadata_mut().insert("node", node);
        }
        Ok(request)
    }
}

/// Opens connections to the nodes of one cluster.
#[derive(Clone)]
pub struct Dialer {
    tls: TlsConnector,
    /// With a certificate from each earlier CA, for a node that does not accept the newest yet.
    fallbacks: Vec<TlsConnector>,
}

impl Dialer {
    /// Mints an administrator's certificate for this run, so that none in state can expire.
    pub fn new(secrets: &Secrets) -> Result<Self, TalosError> {
        if let Some(dialer) = secrets.dialer.get() {
            return Ok(dialer.clone());
        }
        let mut dialer = Self::signed_by(secrets)?;
        for signer in secrets.signers(Ca::Talos).skip(1) {
            dialer.fallbacks.push(Self::signed_by(&signer)?.tls);
        }
        Ok(secrets.dialer.get_or_init(|| dialer).clone())
    }

    /// The same with a certificate from the newest CA alone.
    pub fn signed_by(secrets: &Secrets) -> Result<Self, TalosError> {
        let credentials = ClientCredentials::talos_admin(secrets, CERTIFICATE_LIFETIME);
        Self::with_credentials(&credentials.map_err(|error| TalosError::Credentials(cause::chain(&error)))?)
    }

    /// Uses a given certificate, unless it has expired.
    pub fn with_credentials(credentials: &ClientCredentials) -> Result<Self, TalosError> {
        let unusable = |error| TalosError::Credentials(cause::chain(&error));
        let mut config = credentials.tls_client_config().map_err(unusable)?;
        let expiry = expires_at(&credentials.certificate_pem).map_err(unusable)?;
        if expiry < SystemTime::now() {
            let day = time::OffsetDateTime::from(expiry).date();
            return Err(TalosError::Credentials(format!("it expired on {day}")));
        }
        config.alpn_protocols = vec![b"h2".to_vec()];
        // A resumed session would skip the check of the certificate, and Talos resumes none.
        config.resumption = rustls::client::Resumption::disabled();
        Ok(Self { tls: Arc::new(config).into(), fallbacks: Vec::new() })
    }

    async fn handshake(&self, endpoint: &Endpoint) -> io::Result<TlsStream<Box<dyn Stream>>> {
        let mut outcome = handshake(&self.tls, endpoint).await;
        for fallback in &self.fallbacks {
            // The alert by which a node refuses a certificate can be overtaken by its closing the connection.
            if outcome.as_ref().is_err_and(|error| error.kind() != io::ErrorKind::TimedOut) {
                outcome = handshake(fallback, endpoint).await;
            }
        }
        outcome
    }

    /// Connects once to a node that we built, whose certificate can be at fault only for a while.
    pub async fn dial(&self, address: IpAddr) -> Result<Node, TalosError> {
        let target = Target::from(Endpoint::from(address));
        match self.handshake(&target.endpoint).await {
            Ok(stream) => open(stream, &target).await,
            Err(error) => Err(match classify(&target.endpoint, &error) {
                TalosError::Certificate(endpoint, _) => TalosError::Unreachable(endpoint, error.to_string()),
                error => error,
            }),
        }
    }

    /// Connects once. The connection is not reopened, so every answer on it comes from one boot of the endpoint.
    pub async fn connect(&self, target: &Target) -> Result<Node, TalosError> {
        let pace = Pace::start();
        loop {
            match self.handshake(&target.endpoint).await {
                Ok(stream) => return open(stream, target).await,
                Err(error) if is_misnamed(&error) && pace.elapsed() < NAMING_PATIENCE => pace.pause().await,
                Err(error) => return Err(classify(&target.endpoint, &error)),
            }
        }
    }
}

pub(super) async fn handshake(tls: &TlsConnector, endpoint: &Endpoint) -> io::Result<TlsStream<Box<dyn Stream>>> {
    let handshake = async {
        let tcp = proxy::connect(&endpoint.to_string()).await?;
        let mut stream = tls.connect(endpoint.host.clone(), tcp).await?;
        // In TLS 1.3 the verdict on our certificate follows the handshake: an alert, or HTTP/2's first frame.
        stream.fill_buf().await?;
        Ok(stream)
    };
    tokio::time::timeout(CONNECT_TIMEOUT, handshake).await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()))
}

pub(super) async fn open(stream: TlsStream<Box<dyn Stream>>, target: &Target) -> Result<Node, TalosError> {
    let mut stream = Some(TokioIo::new(stream));
    let once = tower::service_fn(move |_| std::future::ready(stream.take().ok_or("the connection was closed")));
    let unreachable = |error| TalosError::Unreachable(target.endpoint.clone(), cause::root(&error));
    let endpoint = transport::Endpoint::from_shared(format!("http://{}", target.endpoint)).map_err(unreachable)?;
    let channel = endpoint.connect_with_connector(once).await.map_err(unreachable)?;
    let route = Route(target.header().and_then(|node| node.parse().ok()));
    Ok(Node { target: target.clone(), channel: InterceptedService::new(channel, route) })
}

/// A fault in either certificate's dates counts as passing: ours has been checked, so it is the node's clock.
pub(super) fn classify(endpoint: &Endpoint, error: &io::Error) -> TalosError {
    use AlertDescription::{BadCertificate, CertificateUnknown, DecryptError, UnknownCA, UnsupportedCertificate};
    use CertificateError::{BadSignature, NotValidYet, NotValidYetContext, UnknownIssuer};
    let endpoint = endpoint.clone();
    match tls_error(error) {
        Some(rustls::Error::InvalidCertificate(UnknownIssuer | BadSignature)) => TalosError::Foreign(endpoint),
        Some(rustls::Error::AlertReceived(
            BadCertificate | CertificateUnknown | DecryptError | UnknownCA | UnsupportedCertificate,
        )) => TalosError::Certificate(endpoint, "refuses the client certificate: give one that its CA signed"),
        Some(rustls::Error::InvalidCertificate(NotValidYet | NotValidYetContext { .. })) => TalosError::Unreachable(
            endpoint,
            "its certificate is not valid yet, so its clock runs ahead of this machine's. Check NTP on both".to_owned(),
        ),
        _ if is_misnamed(error) => TalosError::Certificate(
            endpoint,
            "has no certificate for that name: use an address of the node, or add the name to `machine.certSANs`",
        ),
        _ => TalosError::Unreachable(endpoint, error.to_string()),
    }
}

fn is_misnamed(error: &io::Error) -> bool {
    use CertificateError::{NotValidForName, NotValidForNameContext};
    matches!(tls_error(error), Some(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
}

fn tls_error(error: &io::Error) -> Option<&rustls::Error> {
    error.get_ref()?.downcast_ref()
}
