//! TLS for a client that judges the server's certificate in a way of its own.

use std::fmt::Debug;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid as Valid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{CertificateDer as Der, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct as Signed, Error, SignatureScheme};

/// Says whether a certificate will do. That the server has its key is checked either way.
pub trait Judge: Debug + Send + Sync + 'static {
    fn judge(&self, leaf: &Der<'_>, chain: &[Der<'_>], name: &ServerName<'_>, now: UnixTime) -> Result<(), Error>;
}

/// Has no client certificate.
pub fn judged_by(judge: Arc<dyn Judge>) -> Result<ClientConfig, Error> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let verifier = Arc::new(Judged(judge, provider.signature_verification_algorithms));
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    Ok(builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth())
}

#[derive(Debug)]
struct Judged(Arc<dyn Judge>, WebPkiSupportedAlgorithms);

impl ServerCertVerifier for Judged {
    fn verify_server_cert(
        &self,
        leaf: &Der<'_>,
        chain: &[Der<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.0.judge(leaf, chain, name, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(&self, message: &[u8], leaf: &Der<'_>, signature: &Signed) -> Result<Valid, Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.1)
    }

    fn verify_tls13_signature(&self, message: &[u8], leaf: &Der<'_>, signature: &Signed) -> Result<Valid, Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.1)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.1.supported_schemes()
    }
}
