//! The attributes of a snippet, and the documents that they describe.

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use crate::lifecycle::Subject;
use crate::lifecycle::host::{Delivery, SeedLocation};
use crate::nocloud::{Document, Documents};
use crate::plugin::attributes::{
    as_computed, attributes, computed, defaulted, optional, required, schema, sensitive, string_map, strings,
};
use crate::plugin::on_change::{Effects, OnChange, with_effects};
use crate::resources::machine::hardware::{GuestNics, guest_network, guest_nics};
use crate::resources::shared::seed::{self, SeedModel};
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{Choices, Input, Number, Text, TextMap, Texts, Unset, maybe_text, text};
use crate::talos::network_config::Reading;

/// What Proxmox reads of one snippet.
const MAX_SNIPPET: usize = 1 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SnippetModel {
    pub host: Text,
    pub storage: Text,
    pub name: Text,
    pub delivery: Text,
    pub user_data: Text,
    pub user_data_wo: Text,
    pub user_data_wo_version: Number,
    pub meta_data: Text,
    pub hostname: Text,
    pub network_config: Text,
    pub network: GuestNics,
    pub nameservers: Texts,
    pub vendor_data: Text,
    pub seed: Value<SeedModel>,
    pub file_id: Text,
    pub file_ids: TextMap,
    pub stamps: TextMap,
    pub drift: Texts,
}

/// What the plan makes of an edit.
const EFFECTS: &Effects<'static> = &[
    (OnChange::Varies("reboots each guest that has the `seed`"), &["*"]),
    (OnChange::Replace, &["host", "storage", "name", "delivery"]),
    (OnChange::Nothing, &["network.bridge", "network.vlan", "network.extra"]),
    (OnChange::Varies("does nothing until `user_data_wo_version` changes"), &["user_data_wo"]),
];

#[rustfmt::skip]
pub fn resource() -> Schema {
    use AttributeType::{AttributeSingle, Number, String};
    let all = attributes([
        ("host", required(String, "The Proxmox host that it is written on. Unless the storage is shared, its VM must \
            be there.")),
        ("storage", defaulted(String, "The storage there. Default: the only one that takes `iso`, or `snippets`, \
            content.")),
        ("name", required(String, "What its files are named after.")),
        ("delivery", defaulted(String, "`iso`, which needs only the API token, or `snippets`, which needs \
            `proxmox.ssh`. Default: `iso`.")),
        ("user_data", sensitive(optional(String, "A Talos machine config or a `#cloud-config`. Default: for an ISO a \
            placeholder, with which Talos waits in maintenance mode. Blank text becomes the placeholder too."))),
        ("user_data_wo", sensitive(optional(String, "Instead of `user_data`, and kept out of plans and state. Needs \
            Terraform or OpenTofu 1.11. Default: none."))),
        ("user_data_wo_version", optional(Number, "A number that stands for the text of `user_data_wo`. Default: \
            none.")),
        ("meta_data", optional(String, "The meta-data, as text. Default: for an ISO, an instance id and `hostname`.")),
        ("hostname", optional(String, "Instead of `meta_data`, the guest's name. Default: none.")),
        ("network_config", optional(String, "The network-config, as text. Default: none.")),
        ("network", optional(guest_nics(), "Instead of `network_config`, the guest's NICs. One value can serve here \
            and on its VM. Default: none.")),
        ("nameservers", optional(strings(), "With `network`, its DNS servers. Default: none.")),
        ("vendor_data", sensitive(optional(String, "The vendor-data, which cloud-init reads and Talos does not. \
            Default: none."))),
        ("seed", computed(AttributeSingle(as_computed(seed::fields())), "What a VM or node takes as `nocloud`. It may \
            gain fields, so a module should take it as `any`.")),
        ("file_id", computed(String, "`STORAGE:iso/nocloud-NAME.iso`, for other providers' VMs; null with \
            `snippets`.")),
        ("file_ids", computed(string_map(), "`STORAGE:snippets/nocloud-NAME.DOCUMENT.yaml`, by `user_data`, \
            `meta_data`, `network_config` and `vendor_data`; null with `iso`.")),
        ("stamps", computed(string_map(), "Each file's size and time when it was written, by which an edit by hand is \
            noticed.")),
        ("drift", computed(strings(), "Files that were changed or deleted since. The next apply writes them again.")),
    ]);
    schema(0, "A NoCloud seed on a Proxmox storage, for Talos or cloud-init.", with_effects(all, EFFECTS))
}

/// What a seed says.
pub struct Contents {
    pub documents: Documents,
    hash: String,
    address: Option<IpAddr>,
    configures: bool,
}

impl SnippetModel {
    pub fn choose(&mut self, choices: &mut Choices<'_>) {
        self.delivery.default_to(Delivery::Iso.as_str());
        let delivery = self.delivery.as_deref_option().and_then(|delivery| delivery.parse::<Delivery>().ok());
        if let Some(delivery) = delivery.filter(|_| choices.facts.is_some()) {
            choices
                .pick(&mut self.storage, |facts| facts.only_storage(delivery.content(), Subject::Setting("storage")));
        }
        self.storage.defer();
    }

    pub fn location(&self, input: &mut Input<'_>) -> Option<SeedLocation> {
        let (host, storage) = (input.at("host").parse(&self.host), input.at("storage").parse(&self.storage));
        let name = input.at("name").checked(&self.name, |name| match word("-_.")(name) {
            Ok(()) if name.len() > 200 || name.contains("-cloudinit") => {
                Err("give at most 200 characters, and leave out `-cloudinit`, which Proxmox takes for its own"
                    .to_owned())
            }
            verdict => verdict,
        });
        let delivery = input.at("delivery").parse(&self.delivery);
        Some(SeedLocation { host: host?, storage: storage?, name: name?, delivery: delivery? })
    }

    /// Reads a configuration. Write-only user-data that is not known yet counts as blank, since nothing that is planned
    /// depends on it.
    pub fn contents(&self, input: &mut Input<'_>) -> Option<Contents> {
        self.check_pairs(input)?;
        let is_iso = self.delivery.as_deref_option().map(|delivery| delivery == Delivery::Iso.as_str());
        let fits = |text: &str| {
            if is_iso == Some(false) && text.len() > MAX_SNIPPET {
                Err("Proxmox reads at most 1 MiB of a snippet; use `delivery = \"iso\"`")
            } else {
                syntax::plain_text(text)
            }
        };
        let mut raw = |name, value: &Text| input.at(name).secret().maybe_checked(value, fits);
        let hidden = if self.user_data_wo.is_unknown() {
            Some(Some(String::new()))
        } else {
            raw("user_data_wo", &self.user_data_wo)
        };
        let (user, meta) = (raw("user_data", &self.user_data), raw("meta_data", &self.meta_data));
        let (written, vendor) = (raw("network_config", &self.network_config), raw("vendor_data", &self.vendor_data));
        let hostname = input.at("hostname").maybe_checked(&self.hostname, syntax::dns_name);
        let typed = input.optional(&self.network, |input, nics| guest_network(input, nics, &self.nameservers));

        let (hidden, hostname, written, typed, is_iso) = (hidden?, hostname?, written?, typed?, is_iso?);
        let reading = written.as_deref().map(Reading::of);
        let listed = reading.iter().flat_map(|reading| reading.addresses.iter().copied()).min_by_key(IpAddr::is_ipv6);
        let address = typed.as_ref().map_or(listed, |(_, address)| *address);
        let mut documents = Documents::default()
            .with(Document::UserData, user?)
            .with(Document::MetaData, meta?)
            .with(Document::NetworkConfig, typed.map(|(network, _)| network.to_document()).or(written))
            .with(Document::VendorData, vendor?);
        let cloud_config = documents.get(Document::UserData).map(|text| text.strip_prefix("#cloud-config"));
        let configures = hidden.is_some() || cloud_config == Some(None);
        let is_for_cloud_init = documents.get(Document::VendorData).is_some()
            || cloud_config
                .flatten()
                .is_some_and(|rest| rest.lines().any(|line| line.contains(':') && !line.starts_with('#')));
        warn_of_talos(input, reading, &documents, hostname.is_some() && is_iso, is_for_cloud_init);

        // The hash goes into the state, so it covers write-only user-data by its version alone.
        let version = self.user_data_wo_version.or(0.into()).as_option()?;
        let stand_in = hidden.as_ref().map(|_| format!("write-only, version {version}"));
        let hash =
            documents.clone().with(Document::UserData, stand_in).with(Document::MetaData, hostname.clone()).hash();
        if hostname.is_some() || (is_iso && documents.get(Document::MetaData).is_none()) {
            documents = documents.named(hostname.as_deref(), &hash);
        }
        let documents = documents.with(Document::UserData, hidden);
        let detail = "is `snippets`, but there is no document to write; set one, such as `vendor_data`";
        input.at("delivery").require(documents.iter().next().is_some(), "Empty seed", detail)?;
        Some(Contents { documents, hash, address, configures })
    }

    fn check_pairs(&self, input: &mut Input<'_>) -> Option<()> {
        let rules = [
            (
                "user_data_wo",
                self.user_data_wo.is_value() && self.user_data.is_value(),
                "is set beside `user_data`; keep one of them",
            ),
            (
                "user_data_wo",
                self.user_data_wo.is_value() && self.user_data_wo_version.is_null(),
                "needs `user_data_wo_version`, since a change to it cannot be seen",
            ),
            (
                "user_data_wo_version",
                self.user_data_wo_version.is_value() && self.user_data_wo.is_null(),
                "needs `user_data_wo` beside it",
            ),
            (
                "hostname",
                self.hostname.is_value() && self.meta_data.is_value(),
                "is set beside `meta_data`; keep one of them",
            ),
            (
                "network",
                self.network.is_value() && self.network_config.is_value(),
                "is set beside `network_config`; keep one of them",
            ),
            ("nameservers", self.nameservers.is_value() && self.network.is_null(), "needs `network` beside it"),
        ];
        rules
            .map(|(name, broken, detail)| input.at(name).require(!broken, "Conflicting seed", detail))
            .into_iter()
            .collect()
    }

    /// Sets the outputs that follow from the configuration, and forgets what is write-only.
    pub fn publish(&mut self, contents: Option<&Contents>) {
        let location = self.location(&mut Input::state(&mut Diagnostics::default()));
        (self.file_id, self.file_ids) = match (&location, contents) {
            (Some(location), _) if location.delivery == Delivery::Iso => (text(location.iso()), Value::Null),
            (Some(location), Some(contents)) => {
                let files = contents
                    .documents
                    .iter()
                    .map(|(document, _)| (document.to_string(), text(location.snippet(document))));
                (Value::Null, Value::Value(files.collect()))
            }
            (Some(_), None) => (Value::Null, Value::Unknown),
            (None, _) => (Value::Unknown, Value::Unknown),
        };
        self.seed = Value::Value(SeedModel {
            host: self.host.clone(),
            file_id: self.file_id.clone(),
            file_ids: self.file_ids.clone(),
            hash: contents.map_or(Value::Unknown, |contents| text(&contents.hash)),
            has_network: contents
                .map_or(Value::Unknown, |contents| contents.documents.get(Document::NetworkConfig).is_some().into()),
            address: contents.map_or(Value::Unknown, |contents| maybe_text(contents.address)),
            configures: contents.map_or(Value::Unknown, |contents| contents.configures.into()),
        });
        (self.user_data_wo, self.drift) = (Value::Null, Value::Value(Vec::new()));
    }
}

/// Talos says what it drops only on its console. What it merely passes over is no news for a seed that is evidently
/// meant for cloud-init.
fn warn_of_talos(
    input: &mut Input<'_>,
    reading: Option<Reading>,
    documents: &Documents,
    is_named: bool,
    is_for_cloud_init: bool,
) {
    let Reading { fatal, ignored, .. } = reading.unwrap_or_default();
    if !fatal.is_empty() {
        let detail = format!(
            "would be dropped whole, and the hostname with it: {}. `network` writes a form that Talos reads",
            fatal.join("; ")
        );
        input.at("network_config").warn("Talos would discard this network-config", detail);
    } else if !ignored.is_empty() && !is_for_cloud_init {
        input.at("network_config").warn(
            "Talos would ignore part of this network-config",
            format!("has settings that it does not read: {}", ignored.join(", ")),
        );
    }
    if (is_named || documents.get(Document::MetaData).is_some())
        && documents.get(Document::NetworkConfig).is_none()
        && !is_for_cloud_init
    {
        let detail = "takes effect in Talos only beside a network-config. Add `network = [{}]` for one NIC with DHCP";
        input.at(if is_named { "hostname" } else { "meta_data" }).warn("Talos would ignore the meta-data", detail);
    }
}
