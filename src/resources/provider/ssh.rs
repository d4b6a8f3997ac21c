//! `proxmox.ssh` in the provider block.

use std::path::PathBuf;
use std::sync::Arc;

use russh::keys::decode_secret_key;
use serde::Deserialize;
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use super::{list_variable, variable};
use crate::plugin::attributes::{object, optional, sensitive, string_map, strings};
use crate::proxmox::sftp::Ssh;
use crate::resources::support::{Input, Number, Text, TextMap, Texts, Unset, syntax};

#[derive(Clone, Default, Deserialize)]
pub struct SshModel {
    username: Text,
    private_key: Text,
    agent_socket: Text,
    password: Text,
    addresses: TextMap,
    port: Number,
    fingerprints: Texts,
    known_hosts_file: Text,
}

#[rustfmt::skip]
pub fn attribute() -> Attribute {
    use AttributeType::{Number, String};
    let fields = object([
        ("username", optional(String, "The account on the hosts, which must be able to write to the storage's \
            `snippets` folder. Default: `PROXMOX_VE_SSH_USERNAME`, else `root`.")),
        ("private_key", sensitive(optional(String, "The text of an Ed25519, ECDSA or RSA key without a passphrase, \
            tried first. Default: `PROXMOX_VE_SSH_PRIVATE_KEY`."))),
        ("agent_socket", optional(String, "An SSH agent, tried after `private_key`. Default: \
            `PROXMOX_VE_SSH_AUTH_SOCK`, else `SSH_AUTH_SOCK`.")),
        ("password", sensitive(optional(String, "The password of `username`, tried last. Default: \
            `PROXMOX_VE_SSH_PASSWORD`."))),
        ("addresses", optional(string_map(), "Where to reach each host, by its name. Default: its address in the \
            Proxmox cluster.")),
        ("port", optional(Number, "The SSH port. Default: `PROXMOX_VE_SSH_PORT`, else `22`.")),
        ("fingerprints", optional(strings(), "Host keys to accept, as `SHA256:...`. Default: \
            `PROXMOX_VE_SSH_FINGERPRINTS`, separated by commas.")),
        ("known_hosts_file", optional(String, "Further host keys, by plain or hashed name; wildcards, `@revoked` and \
            `@cert-authority` are not read. Default: `PROXMOX_VE_SSH_KNOWN_HOSTS_FILE`, else `~/.ssh/known_hosts`.")),
    ]);
    optional(
        fields,
        "Only for seeds with `delivery = \"snippets\"`. Host keys are always verified. Default: from the \
                 environment.",
    )
}

impl SshModel {
    pub fn add_environment(&mut self, input: &mut Input<'_>) {
        self.username.inherit(&variable("PROXMOX_VE_SSH_USERNAME"));
        self.private_key.inherit(&variable("PROXMOX_VE_SSH_PRIVATE_KEY"));
        self.agent_socket.inherit(&variable("PROXMOX_VE_SSH_AUTH_SOCK").or(variable("SSH_AUTH_SOCK")));
        self.password.inherit(&variable("PROXMOX_VE_SSH_PASSWORD"));
        self.fingerprints.inherit(&list_variable("PROXMOX_VE_SSH_FINGERPRINTS"));
        self.known_hosts_file.inherit(&variable("PROXMOX_VE_SSH_KNOWN_HOSTS_FILE"));
        if let (Value::Null, port @ Value::Value(_)) = (self.port, variable("PROXMOX_VE_SSH_PORT")) {
            self.port = input
                .at("port")
                .parse_with(&port, |port| port.parse::<i64>().map_err(|_| "set PROXMOX_VE_SSH_PORT to a number"))
                .into();
        }
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<Ssh> {
        let mut text = |name, value| input.at(name).optional(value, Input::text);
        let (username, password) = (text("username", &self.username), text("password", &self.password));
        let mut path = |name, value| input.at(name).maybe_checked(value, syntax::path);
        let (agent, known_hosts) =
            (path("agent_socket", &self.agent_socket), path("known_hosts_file", &self.known_hosts_file));
        let private_key = input.at("private_key").secret().optional(&self.private_key, |input, key| {
            let fix =
                "give the text of an Ed25519, ECDSA or RSA private key; load one that has a passphrase into the agent";
            input.parse_with(key, |key| {
                syntax::plain_text(key)?;
                decode_secret_key(key.trim_start_matches('\u{feff}').trim(), None).map_err(|_| fix)
            })
        });
        let addresses = input.at("addresses").entries(&self.addresses, |_, address| syntax::word("-_.:")(address));
        let port = input.at("port").maybe_number(&self.port, 1..=65535);
        let fingerprints = input.at("fingerprints").list(&self.fingerprints, |input, fingerprint| {
            input.parse_with(fingerprint, |text| {
                text.parse().map_err(|_| "write it as `ssh-keygen -l` prints it, from SHA256: on")
            })
        });
        Some(Ssh {
            username: username?.unwrap_or_else(|| "root".to_owned()),
            private_key: private_key?.map(Arc::new),
            agent_socket: agent?.map(PathBuf::from),
            password: password?.map(Into::into),
            addresses: addresses?,
            port: port?.unwrap_or(22),
            fingerprints: fingerprints?,
            known_hosts: known_hosts?
                .map(PathBuf::from)
                .or_else(|| Some(std::env::home_dir()?.join(".ssh/known_hosts"))),
        })
    }
}
