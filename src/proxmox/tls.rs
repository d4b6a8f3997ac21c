//! Deciding whether to trust a Proxmox host's certificate.

use std::collections::HashMap;
use std::fmt;
use std::str::FromStr;
use std::sync::{Arc, OnceLock};

use aws_lc_rs::digest::{SHA256, digest};
use parking_lot::Mutex;
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::ServerCertVerifier;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{CertificateError, RootCertStore, crypto};

use crate::tls::Judge;

/// The SHA-256 of a certificate, as Proxmox shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fingerprint([u8; 32]);

impl FromStr for Fingerprint {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bytes = hex::decode(text.trim().replace(':', "")).ok().and_then(|bytes| bytes.try_into().ok());
        bytes.map(Self).ok_or("write a SHA-256 fingerprint: 32 pairs of hex digits, with or without colons")
    }
}

impl fmt::Display for Fingerprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02X}")).join(":"))
    }
}

/// Which certificates to accept. With neither a CA nor a fingerprint, the system's CAs decide.
#[derive(Debug, Default)]
pub struct Trust {
    /// CAs that replace the system's.
    pub authorities: Option<RootCertStore>,
    /// Certificates that are accepted as they are, whatever their name, issuer or age.
    pub fingerprints: Vec<Fingerprint>,
    /// Accept anything.
    pub insecure: bool,
}

impl Trust {
    /// Reads one or more CA certificates.
    pub fn parse_authorities(pem: &str) -> Result<RootCertStore, &'static str> {
        let mut store = RootCertStore::empty();
        let pem = pem.trim_start_matches('\u{feff}').lines().map(str::trim).collect::<Vec<_>>().join("\n");
        store.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        if store.is_empty() {
            Err("give a PEM certificate, such as the text of /etc/pve/pve-root-ca.pem")
        } else {
            Ok(store)
        }
    }
}

/// Applies a [`Trust`], and remembers what it turned down so that the error can offer the fingerprint.
#[derive(Debug)]
pub(super) struct Verifier {
    trust: Trust,

    /// Built at the first handshake that needs it: loading the system's CAs is slow.
    chains: OnceLock<Option<Arc<dyn ServerCertVerifier>>>,
    rejected: Mutex<HashMap<String, Fingerprint>>,
}

impl Verifier {
    pub fn new(trust: Trust) -> Arc<Self> {
        Arc::new(Self { trust, chains: OnceLock::new(), rejected: Mutex::default() })
    }

    pub fn is_insecure(&self) -> bool {
        self.trust.insecure
    }

    /// The certificate that `host` last presented, if it was turned down.
    pub fn rejected(&self, host: &str) -> Option<Fingerprint> {
        self.rejected.lock().get(host).copied()
    }

    fn chain_verifier(&self) -> Option<Arc<dyn ServerCertVerifier>> {
        let provider = Arc::new(crypto::aws_lc_rs::default_provider());
        match &self.trust.authorities {
            Some(roots) => {
                Some(WebPkiServerVerifier::builder_with_provider(roots.clone().into(), provider).build().ok()?)
            }
            None if self.trust.fingerprints.is_empty() => {
                Some(Arc::new(rustls_platform_verifier::Verifier::new(provider).ok()?))
            }
            None => None,
        }
    }
}

impl Judge for Verifier {
    fn judge(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), rustls::Error> {
        let mut fingerprint = Fingerprint([0; 32]);
        fingerprint.0.copy_from_slice(digest(&SHA256, certificate).as_ref());
        if self.trust.insecure || self.trust.fingerprints.contains(&fingerprint) {
            return Ok(());
        }
        let verdict = match self.chains.get_or_init(|| self.chain_verifier()) {
            Some(chains) => chains.verify_server_cert(certificate, intermediates, name, &[], now).map(drop),
            None => Err(CertificateError::UnknownIssuer.into()),
        };
        let mut rejected = self.rejected.lock();
        match verdict {
            Ok(_) => rejected.remove(&*name.to_str()),
            Err(_) => rejected.insert(name.to_str().into_owned(), fingerprint),
        };
        verdict
    }
}
