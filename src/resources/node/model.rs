//! A node's attributes as they travel: their defaults, their choices and their outputs.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::image;
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{ImageSource, ImageSpec, Token};
use crate::lifecycle::vm::{Discovered, Refreshed};
use crate::proxmox::Content;
use crate::resources::machine::hardware::CommonModel;
use crate::resources::machine::{Described, MachineModel, Outputs};
use crate::resources::shared::Handle;
use crate::resources::shared::member::MemberModel;
use crate::resources::shared::seed::SeedModel;
use crate::resources::support::{
    Choices, Context, Input, Number, Text, TextMap, Texts, Unset, field, maybe_text, text, text_map,
};
use crate::talos::factory::{Factory, Install};

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct NodeModel {
    #[serde(flatten)]
    pub common: CommonModel,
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
    pub install_generation: Number,
    pub drain: Text,
    pub machine_config: Text,
    pub member: Value<MemberModel>,
}

impl NodeModel {
    /// Fills in the defaults, and what was chosen when the `prior` node was made. What is yet to be chosen stays null.
    pub fn filled(mut self, prior: Option<&Self>, factory: Option<&Factory>) -> Self {
        prior.inspect(|prior| self.succeed(prior));
        self.common.settings.agent.default_to(true);
        self.common.fill(prior.map(|prior| &prior.common), &self.cluster);
        if let Some(prior) = prior {
            self.hostname.inherit(&prior.hostname);
            if !self.enrols_keys(prior) {
                self.install.inherit(&prior.install);
                self.image_storage.inherit(&prior.image_storage);
            }
            self.member = prior.member.clone();
        }
        self.hostname.inherit(&self.common.name.as_deref().map(str::to_lowercase));
        self.talos_version.inherit(&field(&self.cluster, |handle| &handle.settings.talos_version));

        if self.has_no_image() {
            return self;
        }

        // Whatever is wrong with the inputs of these two is reported when the model is parsed.
        let mut ignored = Diagnostics::default();
        let contents = image::contents(&mut Input::state(&mut ignored), &self);
        self.schematic_id.inherit(&contents.map_or(Value::Unknown, |contents| text(contents.id())));
        let build = image::build(&mut Input::state(&mut ignored), &self);
        self.installer_image
            .inherit(&factory.zip(build).map_or(Value::Unknown, |(factory, build)| text(factory.installer(&build))));
        self
    }

    /// Whether it is reinstalled for Secure Boot, which may take another kind of image than it came from.
    pub fn enrols_keys(&self, prior: &Self) -> bool {
        prior.cluster.is_value() && prior.common.secure_boot == false.into() && self.common.secure_boot == true.into()
    }

    /// The same with its `machine_config`, if that is left to be worked out and can be.
    pub fn with_machine_config(mut self, context: &Context) -> Self {
        if !self.machine_config.is_value() {
            let node = (self.cluster.is_value() && self.has_secrets(context))
                .then(|| self.parse(&mut Input::state(&mut Diagnostics::default()), context));
            self.machine_config = maybe_text(node.flatten().and_then(|node| node.masked_config()));
        }
        self
    }

    /// Whether it is a node that was found, and of whose Talos nothing is said.
    fn has_no_image(&self) -> bool {
        self.talos_version.is_null() && self.cluster.is_null()
    }

    fn defer_image_choices(&mut self) {
        if !self.has_no_image() {
            self.install.defer();
            self.image_storage.defer();
        }
    }
}

impl MachineModel for NodeModel {
    fn found(found: &Discovered) -> Result<Self, &'static str> {
        if found.template {
            Err("It is a template. Take it over as a `talos_proxmox_vm`.")
        } else {
            Ok(Self::discovered(found))
        }
    }

    fn common(&self) -> &CommonModel {
        &self.common
    }

    fn common_mut(&mut self) -> &mut CommonModel {
        &mut self.common
    }

    fn membership(&self) -> (&Value<Handle>, &Text) {
        (&self.cluster, &self.hostname)
    }

    fn make_choices(&mut self, choices: &mut Choices<'_>) {
        let id = field(&self.cluster, |handle| &handle.id).unwrap_or_default();
        choices.identity = match self.cluster {
            // Nothing lasting tells such a node from all others: names and hosts change, and are used again.
            Value::Null => Token::generate().0,
            _ => format!("{id}\n{}", self.hostname.as_deref_option().unwrap_or_default()),
        };
        self.common.choose(choices);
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
        let needs_iso =
            image::build(&mut Input::state(&mut Diagnostics::default()), self).is_some_and(|it| it.needs_iso());
        let usual = if can_import && !needs_iso { Install::DiskImage } else { Install::Iso };
        self.install.default_to(source.install().unwrap_or(usual).as_str());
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

    fn leave_choices(&mut self) {
        self.common.defer_choices();
        self.defer_image_choices();
    }

    fn describe(&self, input: &mut Input<'_>, context: &Context) -> Option<Described> {
        match self.cluster {
            Value::Null => self.unclustered(input).map(Described::from),
            _ => self.parse(input, context).map(Described::from),
        }
    }

    fn record(&mut self, now: &Refreshed) {
        if let Some(build) = &now.build {
            (self.talos_version, self.schematic_id) = (text(&build.version), text(&build.schematic));
        }
    }

    fn publish(&mut self, outputs: Outputs, described: Option<&Described>) {
        let admin_labels = match described.and_then(|described| described.node.as_ref()) {
            Some(node) => text_map(&node.admin_labels()),
            None if self.labels.is_null() => text_map([]),
            None => Value::Unknown,
        };
        // A move that no configuration has asked for is no news to what takes the member.
        let is_named = self.common.exists && self.common.candidates.is_none();
        let first_host = if is_named { Value::Null } else { field(&self.member, |member| &member.host) };
        let member = MemberModel {
            cluster_id: field(&self.cluster, |handle| &handle.id),
            hostname: self.hostname.clone(),
            role: self.role.clone(),
            host: first_host.or(self.common.host.clone()),
            vm_id: self.common.vm_id,
            creation_id: outputs.creation_id.clone(),
            address: outputs.address.clone(),
            admin_labels,
            drain: self.drain.clone(),
            manifests: self.member.as_ref_option().map_or(Value::Null, |member| member.manifests.clone()),
        };
        (self.member, self.common.outputs) = ((!self.cluster.is_null()).then_some(member).into(), outputs);
    }
}
