//! Connections that are no HTTP requests, by the rule that ours follow: through the proxy that `HTTPS_PROXY` or
//! `ALL_PROXY` names, unless `NO_PROXY` has the peer.

use std::io;
use std::sync::{Arc, LazyLock};

use hyper::Uri;
use hyper_util::client::legacy::connect::proxy::{SocksV4, SocksV5, Tunnel};
use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use hyper_util::rt::TokioIo;
use rustls::pki_types::ServerName;
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tower::{BoxError, ServiceExt, service_fn};

use crate::cause;

/// A connection, however it was made.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// Connects to `HOST:PORT`.
pub async fn connect(peer: &str) -> io::Result<Box<dyn Stream>> {
    static RULE: LazyLock<Matcher> = LazyLock::new(Matcher::from_env);
    let target: Uri = format!("https://{peer}").parse().map_err(io::Error::other)?;
    let Some(proxy) = RULE.intercept(&target) else { return Ok(Box::new(tcp(peer).await?)) };
    tunnel(&proxy, target).await.map_err(|error| {
        let (proxy, cause) = (proxy.uri(), cause::root(&*error));
        io::Error::other(format!("through the proxy {proxy}: {cause}. If it needs no proxy, add it to NO_PROXY"))
    })
}

async fn tcp(peer: &str) -> io::Result<TcpStream> {
    let stream = TcpStream::connect(peer).await?;
    stream.set_nodelay(true).map(|()| stream)
}

async fn tunnel(proxy: &Intercept, target: Uri) -> Result<Box<dyn Stream>, BoxError> {
    let (uri, dial) = (proxy.uri().clone(), service_fn(dial));
    let stream = match proxy.uri().scheme_str().unwrap_or_default() {
        scheme @ ("socks4" | "socks4a") => {
            SocksV4::new(uri, dial).local_dns(scheme == "socks4").oneshot(target).await?
        }
        scheme @ ("socks5" | "socks5h") => {
            let socks = SocksV5::new(uri, dial).local_dns(scheme == "socks5");
            let login = proxy.raw_auth().into_iter();
            login
                .fold(socks, |socks, (user, password)| socks.with_auth(user.into(), password.into()))
                .oneshot(target)
                .await?
        }
        _ => {
            proxy
                .basic_auth()
                .cloned()
                .into_iter()
                .fold(Tunnel::new(uri, dial), Tunnel::with_auth)
                .oneshot(target)
                .await?
        }
    };
    Ok(stream.into_inner())
}

/// Connects to the proxy itself.
async fn dial(proxy: Uri) -> Result<TokioIo<Box<dyn Stream>>, BoxError> {
    let (host, scheme) = (proxy.host().unwrap_or_default(), proxy.scheme_str());
    let usual = match scheme {
        Some("http") => 80,
        Some("https") => 443,
        _ => 1080,
    };
    let stream = tcp(&format!("{host}:{}", proxy.port_u16().unwrap_or(usual))).await?;
    if scheme != Some("https") {
        return Ok(TokioIo::new(Box::new(stream)));
    }
    let tls = TlsConnector::from(Arc::new(rustls::ClientConfig::with_platform_verifier()?));
    let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())?;
    Ok(TokioIo::new(Box::new(tls.connect(name, stream).await?)))
}
