//! A node's attributes as they travel: their defaults, their choices and their outputs.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::image;
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{ImageSource, ImageSpec, NodeSpec, Token};
use crate::proxmox::Content;
use crate::resources::machine::hardware::HardwareModel;
use crate::resources::shared::Handle;
use crate::resources::shared::member::MemberModel;
use crate::resources::shared::seed::SeedModel;
use crate::resources::support::timeouts::TimeoutsModel;
use crate::resources::support::{Choices, Input, Text, TextMap, Texts, Unset, field, maybe_text, text, text_map};
use crate::talos::factory::{Factory, Install};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeModel {
    #[serde(flatten)]
    pub hardware: HardwareModel,
    pub cluster: Value<Handle>,
    pub role: Text,
    pub hostname: Text,
    pub talos_version: Text,
    pub extensions: Texts,
    pub kernel_args: Texts,
    pub schematic_id: Text,
    pub install: Text,
    pub image: Text,
    pub installer_image: Text,
    pub image_storage: Text,
    pub nocloud: Value<SeedModel>,
    pub nameservers: Texts,
    pub labels: TextMap,
    pub taints: TextMap,
    pub patches: Texts,
    pub timeouts: Value<TimeoutsModel>,
    pub address: Text,
    pub member: Value<MemberModel>,
    pub inherited: TextMap,
    pub creation_id: Text,
    pub change: Text,
    pub drift: Texts,
}

impl NodeModel {
    /// Fills in the defaults, and what was chosen when the `prior` node was made. What is yet to be chosen stays null.
    pub fn fill(&mut self, prior: Option<&Self>, factory: Option<&Factory>) {
        prior.inspect(|prior| self.succeed(prior));
        self.hardware.agent.default_to(true);
        self.hardware.fill(prior.map(|prior| &prior.hardware));
        if let Some(prior) = prior {
            self.hostname.inherit(&prior.hostname);
            self.install.inherit(&prior.install);
            self.image_storage.inherit(&prior.image_storage);
        }
        self.hostname.inherit(&self.hardware.name.as_deref().map(str::to_lowercase));
        self.talos_version.inherit(&field(&self.cluster, |handle| &handle.settings.talos_version));

        self.drift = Value::Value(Vec::new());
        if self.has_no_image() {
            return;
        }

        // Whatever is wrong with the inputs of these two is reported when the model is parsed.
        let mut ignored = Diagnostics::default();
        let contents = image::Contents::parse(&mut Input::state(&mut ignored), self);
        self.schematic_id.inherit(&contents.map_or(Value::Unknown, |contents| text(contents.id())));
        let build = image::build(&mut Input::state(&mut ignored), self);
        self.installer_image
            .inherit(&factory.zip(build).map_or(Value::Unknown, |(factory, build)| text(factory.installer(&build))));
    }

    /// Whether it is a node that was found, and of whose Talos nothing is said.
    fn has_no_image(&self) -> bool {
        self.talos_version.is_null() && self.cluster.is_null()
    }

    /// Makes every choice that is still open, except the VM's id.
    pub fn choose(&mut self, choices: &mut Choices<'_>) {
        let id = field(&self.cluster, |handle| &handle.id).unwrap_or_default();
        choices.identity = match self.cluster {
            // Nothing lasting tells such a node from all others: names and hosts change, and are used again.
            Value::Null => Token::generate().0,
            _ => format!("{id}\n{}", self.hostname.as_deref_option().unwrap_or_default()),
        };
        self.hardware.choose(choices);
        if self.has_no_image() {
            return;
        }

        let source = image::source(&mut Input::state(&mut Diagnostics::default()), &self.image);
        let Some(source) = source.filter(|_| !self.image_storage.is_unknown()) else {
            return self.defer_image_choices();
        };
        let named = |storage: &&_| {
            self.image_storage.as_ref_option().is_none_or(|named| *named == ToString::to_string(*storage))
        };
        let can_import =
            choices.facts.is_none_or(|facts| facts.storages_for(Content::Import).any(|storage| named(&storage)));
        self.install.default_to(
            source.install().unwrap_or(if can_import { Install::DiskImage } else { Install::Iso }).as_str(),
        );
        let Some(install) = self.install.as_deref_option().and_then(|install| install.parse().ok()) else {
            return self.defer_image_choices();
        };
        if let ImageSource::File(file) = source {
            self.image_storage.default_to(file.storage.to_string());
        }
        choices.pick(&mut self.image_storage, |facts| {
            facts.only_storage(ImageSpec::content(install), Subject::Setting("image_storage"))
        });
    }

    /// Marks what is yet to be chosen as known only after the apply.
    pub fn defer_choices(&mut self) {
        self.hardware.defer_choices();
        self.defer_image_choices();
    }

    fn defer_image_choices(&mut self) {
        if !self.has_no_image() {
            self.install.defer();
            self.image_storage.defer();
        }
    }

    /// The address that the configuration gives a new node; unknown with DHCP.
    pub fn planned_address(node: Option<&NodeSpec>) -> Text {
        maybe_text(node.and_then(NodeSpec::static_address)).or(Value::Unknown)
    }

    /// Sets `member` from the other attributes. `node` is `None` while not all of them are known.
    pub fn publish(&mut self, node: Option<&NodeSpec>) {
        let admin_labels = match node {
            Some(node) => text_map(&node.admin_labels()),
            None if self.labels.is_null() => text_map([]),
            None => Value::Unknown,
        };
        self.member = Value::Value(MemberModel {
            cluster_id: field(&self.cluster, |handle| &handle.id),
            hostname: self.hostname.clone(),
            role: self.role.clone(),
            host: self.hardware.host.clone(),
            vm_id: self.hardware.vm_id,
            creation_id: self.creation_id.clone(),
            address: self.address.clone(),
            admin_labels,
        });
    }
}
