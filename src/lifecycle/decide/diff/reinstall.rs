//! The edits for which Talos is installed anew, so that they cost a node no data disk.

use super::node::GENERATION;
use super::{Edit, Effect};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Drift, Memo, NodeSpec};

/// Whether a node is installed anew for any of these edits, or because that has begun already.
pub fn reinstalls(edits: &[Edit], memo: &Memo) -> bool {
    memo.has(&Drift::Reinstall) || edits.iter().any(|edit| edit.effect == Effect::Reinstall)
}

/// Turns the edits that would replace a node into a reinstall, where that does.
pub(super) fn in_place(mut edits: Vec<Edit>, (old, new): (&NodeSpec, &NodeSpec), memo: &Memo) -> Vec<Edit> {
    let is_for_it = |edit: &Edit| {
        let subject = &edit.subject;
        edit.effect == Effect::Replace
            && matches!(
                subject,
                Subject::Setting("hostname" | "role" | "firmware" | "secure_boot") | Subject::Disk(None, "size_gib")
            )
    };
    let is_raised = new.install_generation > old.install_generation;
    if !is_raised && !edits.iter().any(is_for_it) && !memo.has(&Drift::Reinstall) {
        return edits;
    }
    let (subject, obstacle) = (Subject::Setting(GENERATION.name()), obstacle(old, new, memo));
    edits.extend(is_raised.then(|| match obstacle {
        Some(why) => Edit { subject, effect: Effect::Refused, text: format!("it cannot be reinstalled: {why}") },
        None => Edit {
            subject,
            effect: GENERATION.effect,
            text: format!("install_generation {} -> {}", old.install_generation, new.install_generation),
        },
    }));
    if obstacle.is_some() {
        return edits;
    }
    let (was, is) = (&old.vm.hardware.disk, &new.vm.hardware.disk);
    for edit in &mut edits {
        edit.effect = if is_for_it(edit) { Effect::Reinstall } else { edit.effect };
        match (&edit.subject, edit.effect) {
            (Subject::Disk(..), Effect::Reinstall) => {
                edit.text = format!("shrink the boot disk {} -> {} GiB", was.size_gib, is.size_gib)
            }
            (Subject::Setting("talos_version"), Effect::Restart) => {
                edit.text = format!("install Talos {}", new.image.build.version)
            }
            _ => {}
        }
    }
    // A new installation boots once.
    edits.retain(|edit| {
        !(matches!(edit.subject, Subject::Whole | Subject::Nic(_, "mtu")) && edit.effect == Effect::Restart)
    });
    let refusal = match () {
        () if !new.vm.started => Some(("started", "a node that is reinstalled has to boot, and `started` is false")),
        () if old.vm.hardware.is_protected() => {
            Some(("protection", "Proxmox erases no boot disk of a VM that has `protection`"))
        }
        () => None,
    };
    edits.extend(refusal.map(|(name, text)| Edit {
        subject: Subject::Setting(name),
        effect: Effect::Refused,
        text: text.to_owned(),
    }));
    edits
}

fn obstacle(old: &NodeSpec, new: &NodeSpec, memo: &Memo) -> Option<&'static str> {
    let boot = |node: &NodeSpec| (node.vm.hardware.settings.firmware, node.image.build.secure_boot);
    let has_disks = !(new.vm.hardware.data_disks.is_empty() && new.vm.hardware.attached.is_empty());
    let loses_keys = || old.render().is_ok_and(|(rendered, _)| rendered.config().loses_keys(boot(old) != boot(new)));
    match () {
        () if memo.has(&Drift::Reinstall) => None,
        () if memo.has(&Drift::Unfinished) => Some("its creation did not end"),
        // One that has left etcd does not count among its voters.
        () if memo.voters == Some(1) && !memo.has(&Drift::OutsideEtcd) => Some("it has the only copy of etcd's data"),
        () if has_disks && loses_keys() => {
            Some("every key of an encrypted volume on a data disk is bound to this installation")
        }
        () => None,
    }
}
