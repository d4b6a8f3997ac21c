//! Secrets and admin credentials, judged by `openssl` and `talosctl`.

use std::time::{Duration, SystemTime};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use regex::Regex;
use secrecy::ExposeSecret;
use talos_provider::talos::config::Role;
use talos_provider::talos::credentials::{ClientCredentials, expires_at, talosconfig_certificate};
use talos_provider::talos::secrets::{Secrets, SecretsParts};

use crate::support::{ENDPOINT, SECRETS, Sample, Scratch, Talosctl, first_difference, generate, minor, release};

const HOUR: Duration = Duration::from_secs(3600);

fn pem(encoded: &str) -> String {
    String::from_utf8(BASE64_STANDARD.decode(encoded).unwrap()).unwrap()
}

/// openssl does not know Talos's label for an Ed25519 key.
fn for_openssl(key: &str) -> String {
    key.replace("ED25519 PRIVATE KEY", "PRIVATE KEY")
}

#[test]
fn openssl_finds_the_authorities_that_talos_would_make() {
    let (parts, scratch) = (SECRETS.parts(), Scratch::new());
    for (pair, subject, label, algorithm) in [
        (&parts.etcd, "O=etcd", "EC", "ecdsa-with-SHA256"),
        (&parts.k8s, "O=kubernetes", "EC", "ecdsa-with-SHA256"),
        (&parts.k8s_aggregator, "", "EC", "ecdsa-with-SHA256"),
        (&parts.os, "O=talos", "ED25519", "ED25519"),
    ] {
        assert!(pem(&pair.key).starts_with(&format!("-----BEGIN {label} PRIVATE KEY-----\n")));
        scratch.write("ca.crt", &pem(&pair.cert));
        scratch.write("ca.key", &for_openssl(&pem(&pair.key)));
        let text = scratch.run("openssl x509 -in ca.crt -noout -text -nameopt RFC2253").unwrap();
        let subject = format!("Subject: {subject}\n");
        for expected in [&subject, algorithm, "CA:TRUE", "Digital Signature, Certificate Sign", "Subject Key Id"] {
            assert!(text.contains(expected), "{expected} in {text}");
        }
        scratch.run("openssl x509 -in ca.crt -noout -checkend 315000000").unwrap();
        assert_eq!(
            scratch.run("openssl pkey -in ca.key -pubout"),
            scratch.run("openssl x509 -in ca.crt -noout -pubkey")
        );
    }
    assert!(pem(&parts.k8s_serviceaccount_key).starts_with("-----BEGIN RSA PRIVATE KEY-----\n"));
    scratch.write("sa.key", &pem(&parts.k8s_serviceaccount_key));
    assert!(scratch.run("openssl rsa -in sa.key -noout -text").unwrap().contains("4096 bit"));
    assert!(scratch.run("openssl rsa -in sa.key -noout -check").unwrap().contains("RSA key ok"));
    let token = Regex::new(r"^[a-z0-9]{6}\.[a-z0-9]{16}$").unwrap();
    assert!(token.is_match(&parts.bootstrap_token) && token.is_match(&parts.trustd_token));
    assert_ne!(parts.bootstrap_token, parts.trustd_token);
}

#[test]
fn openssl_verifies_both_admin_certificates() {
    let scratch = Scratch::new();
    for (credentials, subject) in [
        (ClientCredentials::talos_admin(&SECRETS, HOUR).unwrap(), "subject=O=os:admin\n"),
        (ClientCredentials::kubernetes_admin(&SECRETS, HOUR).unwrap(), "subject=CN=admin,O=system:masters\n"),
    ] {
        scratch.write("ca.crt", &credentials.ca_pem);
        scratch.write("me.crt", &credentials.certificate_pem);
        scratch.write("me.key", &for_openssl(credentials.key_pem.expose_secret()));
        scratch.run("openssl verify -CAfile ca.crt -purpose sslclient me.crt").unwrap();
        assert_eq!(scratch.run("openssl x509 -in me.crt -noout -subject -nameopt RFC2253").unwrap(), subject);
        assert_eq!(
            scratch.run("openssl pkey -in me.key -pubout"),
            scratch.run("openssl x509 -in me.crt -noout -pubkey")
        );
        let left = expires_at(&credentials.certificate_pem).unwrap().duration_since(SystemTime::now()).unwrap();
        assert!(left <= HOUR && left > HOUR / 2);
        assert!(credentials.tls_client_config().unwrap().client_auth_cert_resolver.has_certs());
    }
}

#[test]
fn talosctl_generates_our_bytes_from_our_secrets() {
    let talosctl = Talosctl::new(&SECRETS);
    for contract in (0..=12).map(minor) {
        for role in [Role::ControlPlane, Role::Worker] {
            let theirs = talosctl.generate(contract, role, &[]).unwrap();
            assert_eq!(first_difference(&generate(release(12), contract, role, &SECRETS).to_yaml(), &theirs), None);
        }
    }
}

#[test]
fn talosctl_reads_our_talosconfig() {
    let (credentials, scratch) = (ClientCredentials::talos_admin(&SECRETS, HOUR).unwrap(), Scratch::new());
    let talosconfig = credentials.talosconfig("on", &["192.0.2.11".into()], &["2001:db8::1".into()]);
    scratch.write("talosconfig", &talosconfig);
    assert!(scratch.run("talosctl --talosconfig talosconfig config info").unwrap().contains("os:admin"));
    scratch.run("talosctl --talosconfig talosconfig config endpoint 192.0.2.11").unwrap();
    assert_eq!(first_difference(&talosconfig, &scratch.read("talosconfig")), None, "talosctl saved other bytes");
    assert_eq!(talosconfig_certificate(&talosconfig), Some(credentials.certificate_pem));
}

#[test]
fn a_kubeconfig_names_its_cluster_user_and_context() {
    let credentials = ClientCredentials::kubernetes_admin(&SECRETS, HOUR).unwrap();
    let file: serde_json::Value = serde_saphyr::from_str(&credentials.kubeconfig("prod", ENDPOINT)).unwrap();
    assert_eq!(file["current-context"], "admin@prod");
    assert_eq!(file["contexts"][0]["context"]["user"], file["users"][0]["name"]);
    assert_eq!(file["clusters"][0]["cluster"]["server"], ENDPOINT);
    assert_eq!(pem(file["users"][0]["user"]["client-certificate-data"].as_str().unwrap()), credentials.certificate_pem);
}

#[test]
fn an_old_bundle_from_talosctl_survives_with_its_aescbc_key() {
    let scratch = Scratch::new();
    scratch.run("talosctl gen secrets --talos-version v1.2 -o old.yaml").unwrap();
    let secrets = Secrets::from_yaml(&scratch.read("old.yaml")).unwrap();
    assert_eq!(first_difference(&secrets.to_yaml(), &scratch.read("old.yaml")), None);
    ClientCredentials::talos_admin(&secrets, HOUR).unwrap();

    let key = secrets.parts().aescbc_encryption_secret.clone().unwrap();
    let render = |number| {
        let Sample { cluster, node } = Sample::new(number, Role::ControlPlane);
        talos_provider::talos::config::render(&cluster, &node, &secrets, &[]).unwrap().text().replace("  ", "")
    };
    assert!(render(12).contains(&format!("\naescbcEncryptionSecret: {key}\n")));
    assert!(render(14).contains(&format!("\n- aescbc:\nkeys:\n- name: key1\nsecret: {key}\n")));
}

#[test]
fn a_damaged_bundle_names_the_field_and_quotes_nothing() {
    let parts = SECRETS.parts();
    let damaged = |damage: &dyn Fn(&mut SecretsParts)| {
        let mut parts = parts.clone();
        damage(&mut parts);
        Secrets::from_parts(parts).unwrap_err().to_string()
    };
    assert!(damaged(&|p| p.os.key = parts.k8s.key.clone()).starts_with("`certs.os.key` is not the key of its"));
    assert!(damaged(&|p| p.etcd.cert = pem(&parts.etcd.cert)).starts_with("`certs.etcd.crt` is not base64"));
    assert!(damaged(&|p| p.k8s.cert = parts.k8s.key.clone()).starts_with("`certs.k8s.crt` is not a certificate"));
    assert!(damaged(&|p| p.trustd_token.clear()).starts_with("`trustdinfo.token` is missing"));
    assert!(damaged(&|p| p.secretbox_encryption_secret = Some(String::new())).contains("secretboxencryptionsecret"));
    assert_eq!(Secrets::from_parts(parts.clone()).unwrap(), *SECRETS);
}

#[test]
fn debug_output_holds_no_secret() {
    let credentials = ClientCredentials::talos_admin(&SECRETS, HOUR).unwrap();
    let rendered = Sample::new(12, Role::ControlPlane).render(&[]).unwrap();
    let shown = format!("{:?} {:?} {credentials:?} {rendered:?}", *SECRETS, SECRETS.parts());
    for secret in [&SECRETS.parts().trustd_token, &SECRETS.parts().os.key, "PRIVATE KEY"] {
        assert!(!shown.contains(secret));
    }
}

#[test]
fn the_placeholder_renders_everywhere_and_signs_nothing() {
    for number in 9..=14 {
        for role in [Role::ControlPlane, Role::Worker] {
            let Sample { cluster, node } = Sample::new(number, role);
            talos_provider::talos::config::render(&cluster, &node, &Secrets::placeholder(), &[]).unwrap();
        }
    }
    assert!(ClientCredentials::talos_admin(&Secrets::placeholder(), HOUR).is_err());
}
