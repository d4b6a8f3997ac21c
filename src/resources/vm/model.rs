//! The attributes of a VM, and the guest that they describe.

use serde::{Deserialize, Serialize};
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;

use super::cloud_init::{self, CloudInitModel};
use crate::lifecycle::decide::diff::BLUEPRINT_RULES;
use crate::lifecycle::spec::{Blueprint, Drive, Origin, SeedRef, Token};
use crate::lifecycle::vm::{Discovered, Refreshed};
use crate::plugin::attributes::{attributes, computed, defaulted, optional, schema};
use crate::plugin::on_change::{Effects, OnChange};
use crate::proxmox::{Content, VolumeId};
use crate::resources::machine::hardware::{self, CommonModel, Inherited, Machine};
use crate::resources::machine::{Described, MachineModel, Outputs, complete_drive, with_rules};
use crate::resources::shared::seed::{self, SeedModel};
use crate::resources::support::{Choices, Context, Flag, Input, Number, Text, Unset, maybe_text, text_map};

/// In an inheritance: the VM was found with a cloud-init drive.
const DRIVE: &str = "cloud_init";
/// In an inheritance: `template` has never been set.
const TEMPLATE: &str = "template";

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct VmModel {
    #[serde(flatten)]
    pub common: CommonModel,
    pub image: Text,
    pub cdrom: Text,
    pub clone: Number,
    pub template: Flag,
    pub nocloud: Value<SeedModel>,
    pub cloud_init: Value<CloudInitModel>,
}

/// The arguments that have no rule.
const OTHERS: &Effects<'static> = &[
    (OnChange::Nothing, &["timeouts.*", "network.primary"]),
    (OnChange::Varies("does nothing until `password_wo_version` changes"), &["cloud_init.password_wo"]),
];

#[rustfmt::skip]
pub fn resource() -> Schema {
    use AttributeType::{Bool, Number, String};
    let mut all = hardware::attributes();
    all.extend(attributes([
        ("started", defaulted(Bool, "Whether it is powered on. Default: `true`, except for a template.")),
        ("image", optional(String, "The disk image that its boot disk is a copy of, such as \
            `local:import/debian.qcow2`. Default: a blank disk.")),
        ("cdrom", optional(String, "An ISO in a drive, such as `local:iso/debian.iso`. It boots after the disk. \
            Default: none.")),
        ("clone", optional(Number, "Instead of `image`, the id of a VM or template. It is copied in full on its own \
            host, then migrated to `host`. Default: none.")),
        ("template", defaulted(Bool, "Whether it is a template, which is never started. Default: `false`.")),
        ("nocloud", seed::attribute("The `seed` of a `talos_nocloud_snippet`. An ISO seed excludes `cloud_init`. \
            Default: none.")),
        ("cloud_init", cloud_init::attribute()),
        ("address", computed(String, "The address of its primary NIC; null with DHCP unless the guest agent tells.")),
    ]));
    let all = with_rules(all, BLUEPRINT_RULES, OTHERS);
    schema(0, "Any other Proxmox VM: from a cloud image, an ISO or a template.", all)
}

impl VmModel {
    /// What a clone takes from its source: all but its place and its power.
    pub fn inherited_from(source: &Discovered) -> Inherited {
        let (_, mut inherited) = CommonModel::discovered(source);
        inherited.retain(|path, _| path != "started" && path != "pool");
        inherited.extend(drive_of(source));
        inherited
    }

    /// A configuration with what is left of an inheritance, its defaults, and what was chosen for the `prior` VM.
    pub fn filled(mut self, mut inherited: Inherited, prior: Option<&Self>) -> Self {
        self.common.override_inherited(&mut inherited);
        inherited.retain(|path, _| {
            (path != DRIVE || self.cloud_init.is_null()) && (path != TEMPLATE || self.template.is_null())
        });
        if let Some(prior) = prior.filter(|_| inherited.contains_key(TEMPLATE)) {
            self.template = prior.template;
        }
        self.template.default_to(false);
        if self.template == true.into() {
            inherited.remove("started");
        }
        self.common.take_inherited(&inherited);
        self.common.started.inherit(&self.template.map(|template| !template));
        self.common.fill(prior.map(|prior| &prior.common), &Value::Null);
        self.common.inherited = text_map(&inherited);
        self
    }

    /// A state with what it inherits, as the starting point of a change to `config`.
    pub fn before(mut self, config: &Self) -> Self {
        self.common.edit_inheritance(|common, inherited| common.claim(&config.common, inherited));
        self
    }

    /// A state that wears its inheritance, as arguments.
    pub fn into_arguments(self) -> Self {
        Self { common: self.common.into_arguments(), ..self }
    }

    fn origin(&self, input: &mut Input<'_>) -> Option<Origin> {
        let image = input.at("image").secret().maybe_with(&self.image, parse_image);
        let source = input.at("clone").maybe_number(&self.clone, 100..=999_999_999);
        match (image?, source?) {
            (None, None) => Some(Origin::Blank),
            (Some(file), None) => Some(Origin::Image(file)),
            (None, Some(id)) => Some(Origin::Clone(id)),
            (Some(_), Some(_)) => {
                input.at("clone").fail("Conflicting origin", "is set beside `image`; keep one of them")
            }
        }
    }

    /// A VM gets the drive when something needs it, and keeps one that it was found with.
    fn drive(
        &self,
        input: &mut Input<'_>,
        given: Option<Drive>,
        machine: &Machine,
        seed: Option<&SeedRef>,
    ) -> Option<Option<Drive>> {
        if seed.is_some_and(|seed| seed.iso.is_some()) {
            let detail = "is set beside a `nocloud` ISO, and the guest would read only one of them. Give the \
                seed `delivery = \"snippets\"`, or leave this out";
            return input.at("cloud_init").require(given.is_none(), "Two seeds", detail).map(|()| None);
        }
        let has_address = machine.interfaces.iter().any(|nic| nic.statics().next().is_some() || nic.autoconf.is_some());
        let is_needed = seed.is_some() || has_address || self.common.inheritance().contains_key(DRIVE);
        let Some(mut drive) = given.or_else(|| is_needed.then(Drive::default)) else { return Some(None) };
        complete_drive(input, &mut drive, &machine.interfaces, seed)?;
        let twice = drive.settings.keys().into_keys().find(|key| machine.vm.hardware.extra.contains_key(key));
        let detail = format!(
            "sets {}, which the cloud-init drive sets too; keep one of them",
            twice.as_deref().unwrap_or_default()
        );
        input.at("extra_config").require(twice.is_none(), "Conflicting cloud-init", detail)?;
        Some(Some(drive))
    }
}

fn drive_of(found: &Discovered) -> Option<(String, String)> {
    found.addresses.as_ref().map(|_| (DRIVE.to_owned(), String::new()))
}

fn parse_image(text: &str) -> Result<VolumeId, &'static str> {
    let file =
        text.parse::<VolumeId>().ok().filter(|file| matches!(file.content(), Some(Content::Import | Content::Iso)));
    match file {
        Some(file) if file.file_name().to_lowercase().ends_with(".iso") => Err("an ISO goes in `cdrom`"),
        file => file.ok_or("write the `file_id` of a `talos_proxmox_image`, such as local:import/debian.qcow2"),
    }
}

impl MachineModel for VmModel {
    fn found(found: &Discovered) -> Result<Self, &'static str> {
        if found.has_own_seed || found.cluster.is_some() {
            return Err("It is one of our Talos nodes. Take it over as a `talos_proxmox_node`.");
        }
        let (common, mut inherited) = CommonModel::discovered(found);
        inherited.extend(drive_of(found).into_iter().chain([(TEMPLATE.to_owned(), String::new())]));
        inherited.extend(hardware::unclaimed_disks(&found.other_disks));
        let common = CommonModel { inherited: text_map(&inherited), ..common };
        Ok(Self { common, template: found.template.into(), ..Self::default() })
    }

    fn common(&self) -> &CommonModel {
        &self.common
    }

    fn common_mut(&mut self) -> &mut CommonModel {
        &mut self.common
    }

    fn make_choices(&mut self, choices: &mut Choices<'_>) {
        // Nothing lasting tells a VM from all others: names and hosts change, and are used again.
        choices.identity = Token::generate().0;
        self.common.choose(choices);
    }

    fn describe(&self, input: &mut Input<'_>, _: &Context) -> Option<Described> {
        let (machine, origin, seed) = (self.common.parse(input), self.origin(input), seed::parse(input, &self.nocloud));
        let cdrom = input.at("cdrom").optional(&self.cdrom, |input, file| {
            let iso = |text: &str| text.parse::<VolumeId>().ok().filter(|file| file.content() == Some(Content::Iso));
            input.parse_with(file, |text| iso(text).ok_or("write a file under `iso/`, such as local:iso/debian.iso"))
        });
        let given = input.at("cloud_init").optional(&self.cloud_init, |input, model| input.known(model)?.parse(input));
        let (machine, seed, template) = (machine?, seed?, self.template.as_option()?);
        let drive = self.drive(input, given?, &machine, seed.as_ref())?;
        let Machine { vm, interfaces, primary } = machine;
        input.at("started").require(
            !(template && vm.started),
            "A template cannot run",
            "must not be true for a template",
        )?;
        input.at("ha").require(
            !(template && vm.ha.is_some()),
            "A template cannot run",
            "must not be set for a template",
        )?;
        let tags_itself =
            interfaces.iter().any(|nic| nic.vlan.is_some()) && !seed.as_ref().is_some_and(|seed| seed.has_network);
        let detail = "has a `guest_vlan`, which Proxmox's cloud-init cannot set up. Use `vlan`, or a \
            `talos_nocloud_snippet` with `network`";
        input.at("network").require(!tags_itself, "The VLAN would not apply", detail)?;
        Some(Described::from(Blueprint {
            hostname: vm.hardware.name.clone(),
            origin: origin?,
            cdrom: cdrom?,
            secure_boot: self.common.secure_boot.as_option()?,
            nameservers: Vec::new(),
            has_own_seed: false,
            vm,
            interfaces,
            primary,
            template,
            seed,
            drive,
        }))
    }

    fn publish(&mut self, outputs: Outputs, _: Option<&Described>) {
        self.cloud_init.iter_mut().for_each(|cloud_init| cloud_init.password_wo = Value::Null);
        self.common.outputs = outputs;
    }

    fn record(&mut self, now: &Refreshed) {
        (self.template, self.cdrom) = (now.template.into(), maybe_text(now.cdrom.as_ref()));
    }
}
