//! From process start to a listening server: the CLI's environment, the socket and the handshake line.

use std::sync::Arc;
use std::time::Duration;
use std::{env, io};

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use futures::StreamExt;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use super::proto::controller::grpc_controller_server::GrpcControllerServer;
use super::proto::provider_server::ProviderServer;
use super::registry::Registry;
use super::server::Controller;
use super::tls;

/// Tells a start by the CLI from a start by hand. It is no secret.
const MAGIC_COOKIE: &str = "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2";

/// A plan request carries every value up to three times, so tonic's 4 MiB would be too little.
const MAX_MESSAGE: usize = 256 << 20;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Why the server did not run.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// The CLI is too old.
    #[error("this provider needs plugin protocol 6: use OpenTofu, or Terraform 1.0 or newer")]
    Protocol,
    /// The CLI offered no certificate.
    #[error(
        "the CLI gave no client certificate, so any local process could call the provider; unset TF_DISABLE_PLUGIN_TLS"
    )]
    NoCertificate,
    /// TLS could not be set up.
    #[error("setting up TLS with the CLI")]
    Tls(#[source] Box<dyn std::error::Error + Send + Sync>),
    /// No socket could be opened.
    #[error("listening for the CLI")]
    Listen(#[source] io::Error),
    /// The server broke down.
    #[error("serving the CLI")]
    Serve(#[source] tonic::transport::Error),
}

/// What the CLI tells a plugin that it starts.
pub struct Launch {
    protocols: String,
    client_certificate: Option<String>,
}

impl Launch {
    /// `None` when a person, not the CLI, started this process.
    pub fn from_env() -> Option<Self> {
        (env::var("TF_PLUGIN_MAGIC_COOKIE").ok()? == MAGIC_COOKIE).then(|| Self {
            protocols: env::var("PLUGIN_PROTOCOL_VERSIONS").unwrap_or_default(),
            client_certificate: env::var("PLUGIN_CLIENT_CERT").ok().filter(|pem| !pem.is_empty()),
        })
    }

    /// Serves until the CLI says to shut down. The registry is built while the CLI connects.
    pub async fn serve(self, registry: impl FnOnce() -> Registry) -> Result<(), LaunchError> {
        if !self.protocols.split(',').any(|version| version == "6") {
            return Err(LaunchError::Protocol);
        }
        let client = self.client_certificate.ok_or(LaunchError::NoCertificate)?;
        let (config, certificate) = tls::pinned(&client).map_err(LaunchError::Tls)?;
        // Ctrl-C reaches the whole process group. The CLI answers it with `StopProvider` and then waits for our
        // state, so the signal itself must do nothing.
        let _interrupts = socket::catch_interrupts().map_err(LaunchError::Listen)?;
        let (connections, address, _directory) = socket::listen().await.map_err(LaunchError::Listen)?;

        let acceptor = TlsAcceptor::from(Arc::new(config));
        let admitted = connections
            .map(|connection| async { tokio::time::timeout(HANDSHAKE_TIMEOUT, acceptor.accept(connection?)).await? })
            .buffer_unordered(16)
            .filter(|handshake| {
                if let Err(error) = handshake {
                    tracing::warn!("refused a client: {error}");
                }
                std::future::ready(handshake.is_ok())
            });

        let shutdown = CancellationToken::new();
        announce(&address, &certificate);
        let server = tonic::transport::Server::builder()
            .add_service(ProviderServer::new(registry()).max_decoding_message_size(MAX_MESSAGE))
            .add_service(GrpcControllerServer::new(Controller(shutdown.clone())))
            .serve_with_incoming_shutdown(admitted, shutdown.cancelled());
        tokio::select! {
            result = server => result.map_err(LaunchError::Serve),
            () = socket::orphaned() => Ok(()),
        }
    }
}

#[expect(clippy::print_stdout, reason = "the CLI reads the handshake from stdout")]
fn announce(address: &str, certificate: &[u8]) {
    println!("1|6|{address}|grpc|{}", STANDARD_NO_PAD.encode(certificate));
}

#[cfg(unix)]
mod socket {
    use std::fs::Permissions;
    use std::io;
    use std::os::unix::fs::PermissionsExt;
    use std::os::unix::process::parent_id;
    use std::time::Duration;

    use tempfile::TempDir;
    use tokio::net::UnixListener;
    use tokio::signal::unix::{Signal, SignalKind, signal};
    use tokio_stream::wrappers::UnixListenerStream;

    /// A socket in a private directory. A socket's path holds about 100 bytes, so a long `TMPDIR` gives way to `/tmp`.
    pub async fn listen() -> io::Result<(UnixListenerStream, String, TempDir)> {
        let bind = |parent: &std::path::Path| {
            let private = Permissions::from_mode(0o700);
            let directory = tempfile::Builder::new().prefix("talos-").permissions(private).tempdir_in(parent)?;
            let path = directory.path().join("plugin");
            let listener = UnixListener::bind(&path)?;
            Ok((UnixListenerStream::new(listener), format!("unix|{}", path.display()), directory))
        };
        bind(&std::env::temp_dir()).or_else(|_: io::Error| bind("/tmp".as_ref()))
    }

    pub fn catch_interrupts() -> io::Result<Signal> {
        signal(SignalKind::interrupt())
    }

    /// Ends when the CLI was killed, which leaves nobody to shut us down.
    pub async fn orphaned() {
        let parent = parent_id();
        while parent_id() == parent {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

#[cfg(windows)]
mod socket {
    use std::io;

    use tokio::signal::windows::{CtrlC, ctrl_c};
    use tonic::transport::server::TcpIncoming;

    pub async fn listen() -> io::Result<(TcpIncoming, String, ())> {
        let listener = tokio::net::TcpListener::bind((std::net::Ipv4Addr::LOCALHOST, 0)).await?;
        let address = format!("tcp|{}", listener.local_addr()?);
        Ok((TcpIncoming::from(listener).with_nodelay(Some(true)), address, ()))
    }

    pub fn catch_interrupts() -> io::Result<CtrlC> {
        ctrl_c()
    }

    pub async fn orphaned() {
        std::future::pending().await
    }
}
