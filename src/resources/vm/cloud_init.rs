//! `cloud_init`, and when a VM gets Proxmox's cloud-init drive.

use russh::keys::PublicKey;
use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType};

use crate::lifecycle::spec::Drive;
use crate::plugin::attributes::{object, optional, sensitive, strings};
use crate::proxmox::cloud_init::{CloudInit, Password};
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{Input, Number, Text, Texts};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct CloudInitModel {
    user: Text,
    password: Text,
    pub password_wo: Text,
    password_wo_version: Number,
    ssh_keys: Texts,
    nameservers: Texts,
    domain: Text,
    storage: Text,
}

pub fn attribute() -> Attribute {
    use AttributeType::{Number, String};
    let fields = object([
        ("user", optional(String, "The account to make. Default: the image's.")),
        ("password", sensitive(optional(String, "The account's password. Default: none."))),
        (
            "password_wo",
            sensitive(optional(String, "Instead of `password`, and kept out of plans and state. Default: none.")),
        ),
        ("password_wo_version", optional(Number, "A number that stands for the text of `password_wo`. Default: none.")),
        ("ssh_keys", optional(strings(), "The account's public keys. Default: none.")),
        ("nameservers", optional(strings(), "DNS servers. Default: the host's.")),
        ("domain", optional(String, "The search domain, or several with spaces between them. Default: the host's.")),
        ("storage", optional(String, "Where the drive is kept. Default: beside the boot disk.")),
    ]);
    optional(
        fields,
        "Proxmox's cloud-init drive, which also gives the guest its `name` and the addresses in \
                 `network`. Default: none.",
    )
}

impl CloudInitModel {
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Drive> {
        let user = input.at("user").maybe_checked(&self.user, word("-_.@"));
        let mut secret = |name, value| input.at(name).secret().maybe_checked(value, syntax::line);
        let password = secret("password", &self.password);
        // It may be unknown until the apply, and no plan depends on it.
        let hidden = if self.password_wo.is_unknown() { Some(None) } else { secret("password_wo", &self.password_wo) };
        let ssh_keys = input.at("ssh_keys").secret().each_checked(&self.ssh_keys, check_keys);
        let nameservers = input.at("nameservers").each_with(&self.nameservers, syntax::ip);
        let domain =
            input.at("domain").maybe_checked(&self.domain, |domains| domains.split(' ').try_for_each(syntax::dns_name));
        let storage = input.at("storage").optional(&self.storage, Input::parse);
        let version = input.optional(&self.password_wo_version, |input, version| input.known(version).copied())?;

        const CONFLICT: &str = "Conflicting password";
        let (password, hidden) = (password?, hidden?);
        input.at("password_wo").require(
            password.is_none() || hidden.is_none(),
            CONFLICT,
            "is set beside `password`; keep one of them",
        )?;
        let detail = "and `password_wo_version` go together, since a change to the password cannot be seen";
        input.at("password_wo").require(
            self.password_wo.is_unknown() || hidden.is_some() == version.is_some(),
            CONFLICT,
            detail,
        )?;
        let settings = CloudInit {
            user: user?,
            password: version.map(|version| Password::Versioned(version, hidden)).or(password.map(Password::Plain)),
            ssh_keys: ssh_keys?.iter().flat_map(|keys| key_lines(keys)).map(str::to_owned).collect(),
            nameservers: nameservers?,
            domain: domain?,
            ..CloudInit::default()
        };
        Some(Drive { storage: storage?, settings })
    }
}

/// An entry may be the whole text of an `authorized_keys` file.
fn key_lines(text: &str) -> impl Iterator<Item = &str> {
    text.lines()
        .map(|line| line.trim_start_matches('\u{feff}').trim())
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
}

fn check_keys(text: &str) -> Result<(), &'static str> {
    syntax::plain_text(text)?;
    let is_key = |line: &str| {
        let words: Vec<&str> = line.split_whitespace().collect();
        words.windows(2).any(|pair| PublicKey::from_openssh(&pair.join(" ")).is_ok())
    };
    if key_lines(text).all(is_key) { Ok(()) } else { Err("give public keys as a `.pub` file has them, one to a line") }
}
