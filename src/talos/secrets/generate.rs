//! New secrets, of the kinds and lifetimes that Talos gives them.

use std::time::Duration;

use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use rcgen::{BasicConstraints, ExtendedKeyUsagePurpose, IsCa, KeyUsagePurpose};

use super::pki::{self, NewKey};
use super::{Ca, CertificateAndKey, SecretsError, SecretsParts};

const CA_LIFETIME: Duration = Duration::from_secs(3650 * 24 * 3600);

pub(super) fn parts() -> Result<SecretsParts, SecretsError> {
    Ok(SecretsParts {
        cluster_id: BASE64_URL_SAFE.encode(pki::random::<32>()?),
        cluster_secret: BASE64_STANDARD.encode(pki::random::<32>()?),
        bootstrap_token: token()?,
        secretbox_encryption_secret: Some(BASE64_STANDARD.encode(pki::random::<32>()?)),
        aescbc_encryption_secret: None,
        trustd_token: token()?,
        etcd: authority(Some("etcd"), NewKey::p256()?)?,
        k8s: rotatable(Ca::Kubernetes)?,
        k8s_aggregator: authority(None, NewKey::p256()?)?,
        k8s_serviceaccount_key: BASE64_STANDARD.encode(NewKey::rsa4096()?.pem),
        os: rotatable(Ca::Talos)?,
    })
}

pub(super) fn rotatable(ca: Ca) -> Result<CertificateAndKey, SecretsError> {
    match ca {
        Ca::Talos => authority(Some("talos"), NewKey::ed25519()?),
        Ca::Kubernetes => authority(Some("kubernetes"), NewKey::p256()?),
    }
}

fn authority(organization: Option<&str>, key: NewKey) -> Result<CertificateAndKey, SecretsError> {
    let mut params = pki::certificate_params(organization, CA_LIFETIME)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyCertSign];
    params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
    let certificate = params.self_signed(&key.pair).map_err(|_| SecretsError::Crypto("signing a CA certificate"))?;
    Ok(CertificateAndKey {
        cert: BASE64_STANDARD.encode(pki::to_pem(pki::CERTIFICATE, certificate.der())),
        key: BASE64_STANDARD.encode(key.pem),
    })
}

/// A token in the form of Kubernetes's bootstrap tokens: `[a-z0-9]{6}.[a-z0-9]{16}`.
fn token() -> Result<String, SecretsError> {
    const ALPHABET: &[u8] = b"abcdefghijklmnopqrstuvwxyz0123456789";
    let mut token = String::new();
    while token.len() < 22 {
        // Six random bits that fall outside the alphabet are dropped, so that every character is equally likely.
        let [byte] = pki::random()?;
        token.extend(ALPHABET.get(usize::from(byte % 64)).copied().map(char::from));
    }
    token.insert(6, '.');
    Ok(token)
}
