//! The provider block, and the environment variables behind it.

mod secrets;
mod ssh;

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Deserialize;
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use self::ssh::SshModel;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::spec::AllowDestroy;
use crate::plugin::attributes::{attributes, object, optional, schema, sensitive, string_map, strings};
use crate::plugin::{Provider, Report};
use crate::proxmox::{Client, Connection, Credentials, Trust};
use crate::resources::support::{
    Context, Flag, Input, Settings, Text, TextMap, Texts, Unset, field, syntax, text, texts,
};
use crate::talos::factory::{Factory, PUBLIC_FACTORY};

#[derive(Default, Deserialize)]
pub struct ProviderModel {
    proxmox: Value<ProxmoxModel>,
    image_factory_url: Text,
    cluster_secrets: TextMap,
    previous_cluster_secrets: TextMap,
    allow_destroy: Texts,
    lost_hosts: Texts,
}

#[derive(Clone, Default, Deserialize)]
struct ProxmoxModel {
    endpoints: Texts,
    api_token: Text,
    username: Text,
    password: Text,
    ca_pem: Text,
    fingerprints: Texts,
    insecure: Flag,
    ssh: Value<SshModel>,
}

pub struct TalosProvider(pub Arc<Context>);

impl Provider for TalosProvider {
    type Config = Value<ProviderModel>;

    #[rustfmt::skip]
    fn schema(&self) -> Schema {
        use AttributeType::{Bool, String};
        let proxmox = object([
            ("endpoints", optional(strings(), "URLs of Proxmox hosts, tried in turn; the one that answers is kept. \
                Default: `PROXMOX_VE_ENDPOINT`, separated by commas.")),
            ("api_token", sensitive(optional(String, "`USER@REALM!NAME=SECRET`. It need not be root's. Default: \
                `PROXMOX_VE_API_TOKEN`."))),
            ("username", optional(String, "A user with its realm and no second factor, to log in without a token. \
                Default: `PROXMOX_VE_USERNAME`.")),
            ("password", sensitive(optional(String, "The password of `username`. Default: `PROXMOX_VE_PASSWORD`."))),
            ("ca_pem", optional(String, "The CA of the hosts' certificates, in place of the system's. Default: the \
                file that `PROXMOX_VE_CA_FILE` names, else the system's CAs.")),
            ("fingerprints", optional(strings(), "SHA-256 fingerprints of certificates to accept as they are. The \
                error for an unknown one prints the line to paste. Default: `PROXMOX_VE_FINGERPRINTS`, separated by \
                commas.")),
            ("insecure", optional(Bool, "Accept any certificate. Default: `PROXMOX_VE_INSECURE`, else `false`.")),
            ("ssh", ssh::attribute()),
        ]);
        let attributes = attributes([
            ("proxmox", optional(proxmox, "How to reach Proxmox. Only resources that call it need this. Default: from \
                the environment.")),
            ("image_factory_url", optional(String, "The Talos image factory. Default: `TALOS_IMAGE_FACTORY_URL`, else \
                `https://factory.talos.dev`.")),
            ("cluster_secrets", sensitive(optional(string_map(), "From a cluster's name to the text of its \
                `secrets.yaml`, which then stays out of the state, and from an `ephemeral` variable out of saved plans \
                too. Default: none."))),
            ("previous_cluster_secrets", sensitive(optional(string_map(), "The same for the secrets that a cluster had \
                before its Talos or Kubernetes CA was changed in `cluster_secrets`, until that rotation has ended. \
                Default: none."))),
            ("allow_destroy", optional(strings(), "Clusters (`prod`) that may be torn down, and nodes (`prod/w-1`) or \
                VMs without a cluster (`vm/NAME`) whose data disks may go. `TALOS_ALLOW_DESTROY` adds more, separated \
                by commas. Default: none.")),
            ("lost_hosts", optional(strings(), "Proxmox hosts that are gone for good: while one is offline, its VMs \
                count as deleted. `TALOS_LOST_HOSTS` adds more, separated by commas. Default: none.")),
        ]);
        schema(0, "Builds Talos Kubernetes clusters on Proxmox VE.", attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: Self::Config) {
        settings(diags, &config.unwrap_or_default());
    }

    fn configure(&self, diags: &mut Diagnostics, config: Self::Config) {
        let config = config.unwrap_or_default().with_environment(diags);
        // The CLI configures a process once.
        let _ = self.0.settings.set(settings(diags, &config));
    }

    fn stop(&self) {
        self.0.stop.cancel();
    }
}

/// Proxmox and the factory as an empty provider block has them. The error says what is wrong with the environment.
pub fn datacenter_from_environment() -> Result<Datacenter, String> {
    let mut diags = Diagnostics::default();
    let model = ProviderModel::default().with_environment(&mut diags);
    let dc = settings(&mut diags, &model).dc.filter(|_| diags.errors.is_empty());
    dc.unwrap_or_else(|| Err(diags.errors.iter().map(|error| &*error.detail).collect::<Vec<_>>().join(" ")))
}

/// An empty variable counts as unset, as in CI systems that define every variable.
pub fn variable(name: &str) -> Text {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty()).into()
}

pub fn list_variable(name: &str) -> Texts {
    variable(name).and_then(|list| texts(list.split(',').map(str::trim).filter(|item| !item.is_empty())))
}

impl ProviderModel {
    fn with_environment(mut self, diags: &mut Diagnostics) -> Self {
        self.image_factory_url.inherit(&variable("TALOS_IMAGE_FACTORY_URL"));
        for (list, name) in
            [(&mut self.allow_destroy, "TALOS_ALLOW_DESTROY"), (&mut self.lost_hosts, "TALOS_LOST_HOSTS")]
        {
            list.default_to([]);
            list.iter_mut().for_each(|list| list.extend(list_variable(name).into_iter().flatten()));
        }
        self.proxmox.default_to(ProxmoxModel::default());
        let Value::Value(proxmox) = &mut self.proxmox else { return self };
        proxmox.endpoints.inherit(&list_variable("PROXMOX_VE_ENDPOINT"));
        proxmox.fingerprints.inherit(&list_variable("PROXMOX_VE_FINGERPRINTS"));
        proxmox.ssh.default_to(SshModel::default());
        if let Value::Value(ssh) = &mut proxmox.ssh {
            ssh.add_environment(&mut Input::configuration(diags).at("proxmox").at("ssh"));
        }
        // A login in the block is not overruled by a token in the environment.
        if proxmox.username.is_null() && proxmox.password.is_null() {
            proxmox.api_token.inherit(&variable("PROXMOX_VE_API_TOKEN"));
        }
        if proxmox.api_token.is_null() {
            proxmox.username.inherit(&variable("PROXMOX_VE_USERNAME"));
            proxmox.password.inherit(&variable("PROXMOX_VE_PASSWORD"));
        }
        if let (Value::Null, Value::Value(file)) = (&proxmox.ca_pem, variable("PROXMOX_VE_CA_FILE")) {
            match std::fs::read_to_string(&file) {
                Ok(pem) => proxmox.ca_pem = text(pem),
                Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                    let detail = format!(
                        "PROXMOX_VE_CA_FILE names {file}, which is no UTF-8 text. If it is in UTF-16, save it as UTF-8; if it is a \
         DER certificate, `openssl x509 -inform der` makes PEM of it."
                    );
                    diags.reject("", "Unreadable CA file", detail);
                }
                Err(error) => diags.reject(
                    "",
                    "Unreadable CA file",
                    format!("PROXMOX_VE_CA_FILE names {file}, which cannot be read: {error}."),
                ),
            }
        }
        match variable("PROXMOX_VE_INSECURE").map(|flag| flag.trim().to_lowercase()).as_deref_option() {
            Some("true" | "1") => proxmox.insecure.default_to(true),
            Some("false" | "0") | None => {}
            Some(_) => diags.reject("", "Invalid value", "PROXMOX_VE_INSECURE must be `true` or `false`."),
        }
        self
    }
}

fn settings(diags: &mut Diagnostics, model: &ProviderModel) -> Settings {
    let mut input = Input::configuration(diags);
    let url = model.image_factory_url.clone().or(text(PUBLIC_FACTORY));
    let factory = input.at("image_factory_url").secret().parse::<Factory>(&url).map(Arc::new);
    let allowed = input.at("allow_destroy").list(&model.allow_destroy, |input, name| input.text(name));
    let allow_destroy = allowed.map(|names| AllowDestroy(names.into_iter().collect()));
    let lost_hosts = input.at("lost_hosts").each_with(&model.lost_hosts, str::parse);
    let proxmox = model.proxmox.clone().or(Value::Value(ProxmoxModel::default()));
    let connection = proxmox.as_ref_option().and_then(|proxmox| connection(&mut input.at("proxmox"), proxmox));
    let ssh = field(&proxmox, |proxmox| &proxmox.ssh).or(Value::Value(SshModel::default()));
    let ssh = ssh.as_ref_option().and_then(|ssh| ssh.parse(&mut input.at("proxmox").at("ssh")));
    let cluster_secrets = secrets::parse(&mut input, &model.cluster_secrets, &model.previous_cluster_secrets);
    let dc = || {
        let (factory, allowed, lost) = (factory.clone()?, allow_destroy.clone()?, BTreeSet::from_iter(lost_hosts?));
        let client = connection?.and_then(|connection| Client::new(connection).map_err(|error| error.to_string()));
        Some(client.map(|client| Datacenter::new(client, factory, allowed, lost)))
    };
    Settings { dc: dc(), factory, allow_destroy, ssh, cluster_secrets }
}

/// The inner error says what is missing.
fn connection(input: &mut Input<'_>, model: &ProxmoxModel) -> Option<Result<Connection, String>> {
    let endpoints = input.at("endpoints").secret().each_with(&model.endpoints, str::parse);
    let token = input.at("api_token").secret().optional(&model.api_token, Input::parse);
    let has_realm =
        |name: &str| if name.contains('@') { Ok(()) } else { Err("add the user's realm, as in terraform@pve") };
    let username = input.at("username").maybe_checked(&model.username, has_realm);
    let password = input.at("password").optional(&model.password, Input::text);
    let authorities = input
        .at("ca_pem")
        .secret()
        .maybe_with(&model.ca_pem, |pem| syntax::plain_text(pem).and(Trust::parse_authorities(pem)));
    let fingerprints = input.at("fingerprints").each_with(&model.fingerprints, str::parse);
    let insecure = input.at("insecure").optional(&model.insecure, |input, flag| input.known(flag).copied());

    let trust = Trust { authorities: authorities?, fingerprints: fingerprints?, insecure: insecure?.unwrap_or(false) };
    let credentials = match (token?, username?, password?) {
        (Some(token), None, None) => Credentials::Token(token),
        (Some(_), ..) => {
            return input
                .at("api_token")
                .fail("Conflicting credentials", "is set beside `username` or `password`; keep one way to log in");
        }
        (None, Some(username), Some(password)) => Credentials::Password { username, password: password.into() },
        (None, ..) => {
            let fix = "Set `proxmox.api_token` in the provider block, or PROXMOX_VE_API_TOKEN; or both \
                `proxmox.username` and `proxmox.password`.";
            return Some(Err(fix.to_owned()));
        }
    };
    let endpoints: Vec<_> = endpoints?;
    Some(if endpoints.is_empty() {
        Err("Set `proxmox.endpoints` in the provider block, or PROXMOX_VE_ENDPOINT.".to_owned())
    } else {
        Ok(Connection { endpoints, credentials, trust })
    })
}
