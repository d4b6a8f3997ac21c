//! Keys and certificates in the PEM forms that Talos uses.

use std::time::Duration;

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{ECDSA_P256_SHA256_ASN1_SIGNING, EcdsaKeyPair, Ed25519KeyPair};
use rcgen::{CertificateParams, DistinguishedName, DnType, Issuer, KeyPair};
use rsa::pkcs1::EncodeRsaPrivateKey;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use time::OffsetDateTime;

use super::{CertificateAndKey, SecretsError};
use crate::talos::wrapped;

pub(crate) const CERTIFICATE: &str = "CERTIFICATE";
pub(crate) const EC_KEY: &str = "EC PRIVATE KEY";
const RSA_KEY: &str = "RSA PRIVATE KEY";
/// Talos's own label for PKCS#8 that holds an Ed25519 key. Most PEM readers, rustls's included, do not know it.
const ED25519_KEY: &str = "ED25519 PRIVATE KEY";

/// A new VM's clock may lag ours until it has synchronised, and would refuse a certificate from its future.
const BACKDATING: Duration = Duration::from_secs(5 * 60);

pub(crate) fn random<const N: usize>() -> Result<[u8; N], SecretsError> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| SecretsError::Crypto("reading the system's random source"))?;
    Ok(bytes)
}

pub(crate) fn to_pem(label: &str, der: &[u8]) -> String {
    pem::encode_config(&pem::Pem::new(label, der), pem::EncodeConfig::new().set_line_ending(pem::LineEnding::LF))
}

pub(crate) fn certificate_der(text: &str) -> Option<CertificateDer<'static>> {
    pem::parse(text).ok().filter(|block| block.tag() == CERTIFICATE).map(|block| block.into_contents().into())
}

pub(crate) fn key_der(text: &str) -> Option<PrivateKeyDer<'static>> {
    let block = pem::parse(text).ok()?;
    match block.tag() {
        EC_KEY => Some(PrivateKeyDer::Sec1(block.into_contents().into())),
        RSA_KEY => Some(PrivateKeyDer::Pkcs1(block.into_contents().into())),
        ED25519_KEY | "PRIVATE KEY" => Some(PrivateKeyDer::Pkcs8(block.into_contents().into())),
        _ => None,
    }
}

fn unwrap_field(field: &str, encoded: &str) -> Result<String, SecretsError> {
    let problem = if encoded.is_empty() { "is missing" } else { "is not base64 of PEM text" };
    (wrapped::text(encoded).filter(|text| !text.is_empty()))
        .ok_or_else(|| SecretsError::Field { field: field.to_owned(), problem })
}

pub(crate) fn load_key(field: &str, encoded: &str) -> Result<KeyPair, SecretsError> {
    (key_der(&unwrap_field(field, encoded)?).and_then(|der| KeyPair::try_from(&der).ok()))
        .ok_or_else(|| SecretsError::Field { field: field.to_owned(), problem: "is not a private key" })
}

/// A certificate authority that is ready to sign.
pub(crate) struct Authority {
    pub pem: String,
    pub issuer: Issuer<'static, KeyPair>,
}

impl Authority {
    /// Loads the pair that `secrets.yaml` calls `certs.NAME`.
    pub fn load(name: &str, pair: &CertificateAndKey) -> Result<Self, SecretsError> {
        let (cert_field, key_field) = (format!("certs.{name}.crt"), format!("certs.{name}.key"));
        let pem = unwrap_field(&cert_field, &pair.cert)?;
        let key = load_key(&key_field, &pair.key)?;
        let unreadable = || SecretsError::Field { field: cert_field.clone(), problem: "is not a certificate" };
        let der = certificate_der(&pem).ok_or_else(unreadable)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).map_err(|_| unreadable())?;
        if *certificate.public_key().subject_public_key.data != *key.public_key_raw() {
            return Err(SecretsError::Field { field: key_field, problem: "is not the key of its certificate" });
        }
        Ok(Self { issuer: Issuer::from_ca_cert_der(&der, key).map_err(|_| unreadable())?, pem })
    }
}

/// A fresh key, and its PEM as Talos would write it.
pub(crate) struct NewKey {
    pub pair: KeyPair,
    pub pem: String,
}

impl NewKey {
    pub fn p256() -> Result<Self, SecretsError> {
        let key = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_ASN1_SIGNING).ok();
        let sec1: Option<EcPrivateKeyRfc5915Der<'_>> = key.and_then(|key| key.private_key().as_der().ok());
        Self::from_pem(sec1.map(|der| to_pem(EC_KEY, der.as_ref())))
    }

    /// PKCS#8 version 1, as Go writes it; some readers refuse version 2.
    pub fn ed25519() -> Result<Self, SecretsError> {
        let pkcs8 = Ed25519KeyPair::generate_pkcs8v1(&SystemRandom::new()).ok();
        Self::from_pem(pkcs8.map(|der| to_pem(ED25519_KEY, der.as_ref())))
    }

    pub fn rsa4096() -> Result<Self, SecretsError> {
        // A debug build can be told to settle for less, since the search would be a third of the tests' time.
        let is_short = cfg!(dev_build) && std::env::var_os("TALOS_SHORT_RSA_KEY").is_some();
        let der = super::rsa::generate(if is_short { 2048 } else { 4096 }).and_then(|key| key.to_pkcs1_der().ok());
        Self::from_pem(der.map(|der| to_pem(RSA_KEY, der.as_bytes())))
    }

    /// Signing with the key as read back from its PEM proves that the PEM is usable.
    pub fn from_pem(pem: Option<String>) -> Result<Self, SecretsError> {
        pem.and_then(|pem| Some(Self { pair: KeyPair::try_from(&key_der(&pem)?).ok()?, pem }))
            .ok_or(SecretsError::Crypto("generating a private key"))
    }
}

/// What all our certificates share: a random serial, a subject without rcgen's default name, and a validity.
pub(crate) fn certificate_params(
    organization: Option<&str>,
    lifetime: Duration,
) -> Result<CertificateParams, SecretsError> {
    let now = OffsetDateTime::now_utc();
    let mut params = CertificateParams::default();
    params.serial_number = Some(random::<16>()?.to_vec().into());
    params.not_before = now - BACKDATING;
    params.not_after = (time::Duration::try_from(lifetime).ok().and_then(|lifetime| now.checked_add(lifetime)))
        .ok_or(SecretsError::Crypto("dating a certificate beyond the year 9999"))?;
    params.distinguished_name = DistinguishedName::new();
    if let Some(organization) = organization {
        params.distinguished_name.push(DnType::OrganizationName, organization);
    }
    Ok(params)
}
