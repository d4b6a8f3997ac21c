//! Admin credentials that are a function of a CA's key and of their own names and dates.
//!
//! An ephemeral resource is opened anew for every plan and apply, and what it feeds is compared between them. So the
//! client's key and the serial come from HKDF, and signatures use no randomness. The labels and the order of the
//! derived bytes are those of `siderolabs/talos`, whose results other resources have stored.

use aws_lc_rs::encoding::{AsDer, EcPrivateKeyRfc5915Der};
use aws_lc_rs::{agreement, hkdf};
use p256::ecdsa::signature::Signer as _;
use p256::pkcs8::DecodePrivateKey;
use rcgen::{
    CertificateParams, CustomExtension, DistinguishedName, DnType, DnValue, ExtendedKeyUsagePurpose, Issuer, KeyPair,
    KeyUsagePurpose, PublicKeyData, SignatureAlgorithm, SigningKey,
};
use rustls::pki_types::PrivateKeyDer;
use time::OffsetDateTime;
use x509_parser::extensions::ParsedExtension;

use super::credentials::ClientCredentials;
use super::secrets::pki::{self, Authority, NewKey};
use super::secrets::{CertificateAndKey, Secrets, SecretsError};
use crate::talos::wrapped;

const AUTHORITY_KEY_IDENTIFIER: [u64; 4] = [2, 5, 29, 35];
/// PKCS#8 version 1 for Ed25519, up to the seed (RFC 8410, section 7).
const ED25519_PREFIX: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const FAILED: SecretsError = SecretsError::Crypto("deriving a client certificate");

/// When a certificate is valid, in whole seconds.
#[derive(Clone, Copy, Debug)]
pub struct Validity {
    not_before: OffsetDateTime,
    not_after: OffsetDateTime,
}

impl Validity {
    /// `None` if it leaves the years 0 to 9999, which are all that a certificate can name.
    pub fn new(not_before: OffsetDateTime, lifetime: std::time::Duration) -> Option<Self> {
        let in_utc = |time: OffsetDateTime| {
            OffsetDateTime::from_unix_timestamp(time.unix_timestamp()).ok().filter(|time| time.year() >= 0)
        };
        let not_after = not_before.checked_add(lifetime.try_into().ok()?)?;
        Some(Self { not_before: in_utc(not_before)?, not_after: in_utc(not_after)? })
    }

    /// Whether the certificate can be used at this moment.
    pub fn is_current(&self) -> bool {
        (self.not_before..=self.not_after).contains(&OffsetDateTime::now_utc())
    }
}

impl ClientCredentials {
    /// A certificate with the role `os:admin`, the same at every call. Without a validity it has its CA's.
    pub fn derive_talos_admin(secrets: &Secrets, name: &str, validity: Option<Validity>) -> Result<Self, SecretsError> {
        let ca = Deriver::load("os", &secrets.parts().os, validity)?;
        let bytes = ca.derive("talos-clientconfig", name)?;
        let (serial, seed) = bytes.split_at(16);
        let key = if ca.signer.algorithm() == &rcgen::PKCS_ED25519 { ed25519(seed) } else { p256(seed) };
        let subject = [(DnType::OrganizationName, "os:admin")];
        ca.issue(key?, serial, &subject, vec![KeyUsagePurpose::DigitalSignature])
    }

    /// A certificate for `admin` in `system:masters`, the same at every call. Without a validity it has its CA's.
    pub fn derive_kubernetes_admin(
        secrets: &Secrets,
        name: &str,
        server: &str,
        validity: Option<Validity>,
    ) -> Result<Self, SecretsError> {
        let ca = Deriver::load("k8s", &secrets.parts().k8s, validity)?;
        let bytes = ca.derive("talos-kubeconfig", &format!("{name}:{server}"))?;
        let (scalar, serial) = bytes.split_at(32);
        let subject = [(DnType::OrganizationName, "system:masters"), (DnType::CommonName, "admin")];
        let usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::KeyEncipherment];
        ca.issue(p256(scalar)?, serial, &subject, usages)
    }
}

fn ed25519(seed: &[u8]) -> Result<NewKey, SecretsError> {
    NewKey::from_pem(Some(pki::to_pem("PRIVATE KEY", &[ED25519_PREFIX, seed].concat())))
}

fn p256(scalar: &[u8]) -> Result<NewKey, SecretsError> {
    let key = agreement::PrivateKey::from_private_key(&agreement::ECDH_P256, scalar).ok();
    let sec1: Option<EcPrivateKeyRfc5915Der<'_>> = key.and_then(|key| key.as_der().ok());
    NewKey::from_pem(sec1.map(|der| pki::to_pem(pki::EC_KEY, der.as_ref())))
}

/// A CA, about to issue one certificate.
struct Deriver {
    certificate_pem: String,
    key_pem: String,
    key_id: Option<Vec<u8>>,
    signer: Signer,
    validity: Validity,
}

impl Deriver {
    fn load(name: &str, pair: &CertificateAndKey, validity: Option<Validity>) -> Result<Self, SecretsError> {
        let certificate_pem = Authority::load(name, pair)?.pem;
        let key_pem = wrapped::text(&pair.key).ok_or(FAILED)?;
        let der = pki::certificate_der(&certificate_pem).ok_or(FAILED)?;
        let (_, certificate) = x509_parser::parse_x509_certificate(&der).map_err(|_| FAILED)?;
        let key_id = certificate.extensions().iter().find_map(|extension| match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => Some(id.0.to_vec()),
            _ => None,
        });
        let own = certificate.validity();
        let own = Validity { not_before: own.not_before.to_datetime(), not_after: own.not_after.to_datetime() };
        let signer = Signer::new(&key_pem).ok_or(FAILED)?;
        Ok(Self { certificate_pem, key_pem, key_id, signer, validity: validity.unwrap_or(own) })
    }

    /// Enough bytes for a serial and a key.
    fn derive(&self, purpose: &str, names: &str) -> Result<[u8; 48], SecretsError> {
        let [from, until] = [self.validity.not_before, self.validity.not_after].map(OffsetDateTime::unix_timestamp);
        let info = format!("{purpose}:v1:{names}:{from}:{until}");
        let key =
            hkdf::Salt::new(hkdf::HKDF_SHA256, format!("{purpose}-v1").as_bytes()).extract(self.key_pem.as_bytes());
        let mut bytes = [0; 48];
        // The second argument only gives the output's length.
        key.expand(&[info.as_bytes()], hkdf::HKDF_SHA384)
            .and_then(|output| output.fill(&mut bytes))
            .map_err(|_| FAILED)?;
        Ok(bytes)
    }

    /// Laid out as Go does it: printable strings, and the CA's key id as the last extension.
    fn issue(
        self,
        key: NewKey,
        serial: &[u8],
        subject: &[(DnType, &str)],
        usages: Vec<KeyUsagePurpose>,
    ) -> Result<ClientCredentials, SecretsError> {
        let mut params = CertificateParams::default();
        params.serial_number = Some(serial.to_vec().into());
        (params.not_before, params.not_after) = (self.validity.not_before, self.validity.not_after);
        params.distinguished_name = DistinguishedName::new();
        for (part, text) in subject {
            let text = (*text).try_into().map_err(|_| FAILED)?;
            params.distinguished_name.push(part.clone(), DnValue::PrintableString(text));
        }
        params.key_usages = usages;
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        if let Some(id) = self.key_id.filter(|id| id.len() < 126) {
            let length = id.len() as u8;
            let content = [&[0x30, length + 2, 0x80, length], &id[..]].concat();
            params.custom_extensions.push(CustomExtension::from_oid_content(&AUTHORITY_KEY_IDENTIFIER, content));
        }
        let der = pki::certificate_der(&self.certificate_pem).ok_or(FAILED)?;
        let issuer = Issuer::from_ca_cert_der(&der, self.signer).map_err(|_| FAILED)?;
        let certificate = params.signed_by(&key.pair, &issuer).map_err(|_| FAILED)?;
        let certificate_pem = pki::to_pem(pki::CERTIFICATE, certificate.der());
        Ok(ClientCredentials { ca_pem: self.certificate_pem, certificate_pem, key_pem: key.pem.into() })
    }
}

/// A CA's key. Ed25519 and RSA need no randomness; P-256 gets its nonces from RFC 6979, which AWS-LC lacks.
struct Signer {
    pair: KeyPair,
    p256: Option<p256::ecdsa::SigningKey>,
}

impl Signer {
    fn new(pem: &str) -> Option<Self> {
        let der = pki::key_der(pem)?;
        let p256 = match &der {
            PrivateKeyDer::Sec1(_) => p256::SecretKey::from_sec1_der(der.secret_der()).ok(),
            _ => p256::SecretKey::from_pkcs8_der(der.secret_der()).ok(),
        };
        Some(Self { pair: KeyPair::try_from(&der).ok()?, p256: p256.map(Into::into) })
    }
}

impl PublicKeyData for Signer {
    fn der_bytes(&self) -> &[u8] {
        self.pair.der_bytes()
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        self.pair.algorithm()
    }
}

impl SigningKey for Signer {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, rcgen::Error> {
        let Some(key) = &self.p256 else { return self.pair.sign(message) };
        let signature: p256::ecdsa::Signature = key.try_sign(message).map_err(|_| rcgen::Error::RemoteKeyError)?;
        Ok(signature.to_der().as_bytes().to_vec())
    }
}
