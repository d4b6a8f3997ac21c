//! What an imported, moved or adopted node was found with, beside its hardware.

use tf_provider::value::Value;

use super::model::NodeModel;

use crate::lifecycle::node::Candidate;
use crate::lifecycle::spec::Adopted;
use crate::lifecycle::vm::Discovered;
use crate::resources::machine::hardware::{CommonModel, Inherited, unclaimed_disks};
use crate::resources::shared::borrow_secrets;
use crate::resources::support::{field, items, text, text_map};

/// It has no seed of our making, and gets none.
const SEEDLESS: &str = "seed";
/// It has a cloud-init drive.
const DRIVE: &str = "cloud_init";
/// Nobody has said which Talos it runs.
const VERSION: &str = "talos_version";
/// Nobody has said what is in its image, so that stays as it is.
const SCHEMATIC: &str = "schematic_id";
/// Its [`Adopted`], as JSON.
const ADOPTED: &str = "talos";

impl NodeModel {
    /// The state of a VM that is taken over. What runs in it can be read only with its cluster's secrets.
    pub fn discovered(found: &Discovered) -> Self {
        let (common, mut inherited) = CommonModel::discovered(found);
        let is_foreign = !found.has_own_seed;
        let flags = [(VERSION, true), (SEEDLESS, is_foreign), (DRIVE, is_foreign && found.addresses.is_some())];
        inherited.extend(flags.into_iter().filter(|(_, holds)| *holds).map(|(key, _)| (key.to_owned(), String::new())));
        inherited.extend(unclaimed_disks(&found.other_disks));
        let hostname = text(found.hostname.to_lowercase());
        Self { common: CommonModel { inherited: text_map(&inherited), ..common }, hostname, ..Self::default() }
    }

    /// A state that wears its inheritance, as arguments. It says nothing that only the node itself can tell.
    pub fn into_arguments(self) -> Self {
        let mut common = self.common.into_arguments();
        items(&mut common.network).take(1).for_each(|(_, nic)| nic.dhcp = Value::Null);
        let is_usual = self.hostname == common.name.as_deref().map(str::to_lowercase);
        Self { common, hostname: if is_usual { Value::Null } else { self.hostname }, ..self }
    }

    /// Whether it keeps what it was found with at this path. In a validation, which knows no state, it may.
    pub fn inherits(&self, path: &str) -> bool {
        self.common.inherited.is_unknown() || self.common.inherited.iter().any(|inherited| inherited.contains_key(path))
    }

    pub fn is_seedless(&self) -> bool {
        self.inherits(SEEDLESS)
    }

    pub fn has_found_drive(&self) -> bool {
        self.common.inherited.is_value() && self.inherits(DRIVE)
    }

    pub fn may_lack_version(&self) -> bool {
        self.inherits(VERSION)
    }

    pub fn adopted(&self) -> Option<Adopted> {
        serde_json::from_str(self.common.inherited.as_ref_option()?.get(ADOPTED)?.as_deref_option()?).ok()
    }

    /// Gives a configuration what is left of the `prior` state's inheritance.
    pub(super) fn succeed(&mut self, prior: &Self) {
        let mut inherited = prior.common.inheritance();
        self.common.override_inherited(&mut inherited);
        self.common.take_inherited(&inherited);
        // The guest agent is part of the image.
        let is_image_unset =
            self.is_image_unset() && self.common.settings.agent.or(true.into()) == prior.common.settings.agent;
        inherited.retain(|key, _| match key.as_str() {
            SEEDLESS | DRIVE => self.cluster.is_null() && self.nocloud.is_null(),
            VERSION => self.cluster.is_null() && self.talos_version.is_null(),
            SCHEMATIC => is_image_unset,
            _ => true,
        });
        if inherited.contains_key(SCHEMATIC) {
            self.schematic_id = prior.schematic_id.clone();
        }
        self.set_inherited(&inherited);
    }

    fn is_image_unset(&self) -> bool {
        let shared = field(&self.cluster, |handle| &handle.settings.extensions);
        self.schematic_id.is_null() && [&self.extensions, &self.kernel_args, &shared].iter().all(|list| list.is_null())
    }

    /// Takes into a state without `cluster` what its node says of itself, for the `config` that adopts it.
    pub(super) fn take_in(&mut self, found: &Candidate, config: &Self, default_schematic: &str) {
        let mut inherited = self.common.inheritance();
        let adopted = found.adopted.as_ref().and_then(|adopted| serde_json::to_string(adopted).ok());
        inherited.extend(adopted.map(|json| (ADOPTED.to_owned(), json)));
        let schematic = found.schematic.as_ref().map(ToString::to_string).filter(|id| id != default_schematic);
        if let Some(schematic) = schematic.filter(|_| config.is_image_unset()) {
            self.schematic_id = text(schematic);
            inherited.insert(SCHEMATIC.to_owned(), String::new());
        }
        self.hostname = text(&found.hostname);
        self.set_inherited(&inherited);
    }

    /// A state with what it inherits, as the starting point of a change to `config`.
    pub fn before(mut self, config: &Self) -> Self {
        self.common.edit_inheritance(|common, inherited| {
            common.claim(&config.common, inherited);
            if self.cluster.is_null() && !config.cluster.is_null() {
                common.lease_if_unaddressed(inherited);
            }
        });
        borrow_secrets(&mut self.cluster, &config.cluster);
        self
    }

    fn set_inherited(&mut self, inherited: &Inherited) {
        self.common.inherited = if inherited.is_empty() { Value::Null } else { text_map(inherited) };
    }
}
