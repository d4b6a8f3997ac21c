//! The edits to a guest that belongs to no cluster.

use super::node::HOSTNAME;
use super::vm::{NETWORK, NOCLOUD, SECURE_BOOT, of_vm};
use super::{Edit, Edits, Effect, Rule, rules};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Blueprint, Limits, Origin, SeedRef};

rules! {
    /// The rules for what only a plain VM has.
    BLUEPRINT_RULES;
    ORIGIN: ["image", "clone"]
        => Replace, but Nothing "Unsetting it, or setting it where neither `image` nor `clone` was,";
    CDROM: ["cdrom"] => Live;
    TEMPLATE: ["template"]
        => Live, but Replace "Going back to `false`, or growing or moving a template's boot disk,";

    CLOUD_INIT: ["cloud_init.*"] => Restart;
    GUEST_NAME: ["name"] => Live, but Restart "With a cloud-init drive it";
}

/// Every difference between two guests.
pub fn of_blueprint(old: &Blueprint, new: &Blueprint, limits: &Limits) -> Vec<Edit> {
    // The rest reaches the guest only through our seed or its cloud-init drive.
    let Blueprint {
        vm,
        hostname,
        origin,
        cdrom,
        secure_boot,
        template,
        seed,
        drive,
        interfaces: _,
        primary: _,
        has_own_seed: _,
        nameservers: _,
    } = old;
    let mut edits = Edits(of_vm(vm, &new.vm, limits));
    // Talos enrols its own keys, so an imported node shows neither its name nor whether it boots securely.
    if *origin != Origin::FoundTalos {
        edits.value(SECURE_BOOT, *secure_boot, new.secure_boot);
        edits.value(HOSTNAME, if new.is_talos() { hostname } else { &new.hostname }, &new.hostname);
    }
    // An imported VM's origin is not known, and naming it later says only what a rebuild would use.
    if matches!(new.origin, Origin::Image(_) | Origin::Clone(_)) && *origin != new.origin {
        let name = if matches!(new.origin, Origin::Image(_)) { "image" } else { "clone" };
        edits.0.extend((*origin != Origin::Blank).then(|| other_origin(name)));
    }
    if *template != new.template {
        edits.add(Subject::Setting("template"), TEMPLATE.effect(*template), "change template");
    }
    // A template's disks are read-only.
    for edit in edits.0.iter_mut().filter(|edit| matches!(edit.subject, Subject::Disk(None, "size_gib" | "storage"))) {
        edit.effect = edit.effect.max(TEMPLATE.effect(*template));
    }
    if *hostname != new.hostname {
        edits.add(Subject::Setting("name"), GUEST_NAME.effect(new.drive.is_some()), "rename the guest");
    }
    let content = |seed: &Option<SeedRef>| seed.clone().map(|seed| SeedRef { host: None, ..seed });
    edits.changed(CDROM, cdrom, &new.cdrom);
    edits.changed(NETWORK, old.own_seed(), new.own_seed());
    edits.changed(NOCLOUD, content(seed), content(&new.seed));
    edits.changed(CLOUD_INIT, drive, &new.drive);
    edits.0
}

/// The edit of a VM that gets another `image` or `clone`.
pub fn other_origin(name: &'static str) -> Edit {
    Edit { subject: Subject::Setting(name), effect: ORIGIN.effect, text: format!("change {name}") }
}
