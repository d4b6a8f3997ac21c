//! Edits while `rollout.reboots` is `hold`. What takes a reboot is left undone, and a refresh finds it again.

use super::{Edit, Effect, has_other_installer, of_node_vm, undisturbed};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Drift, Limits, Memo, NetworkSource, NodeSpec, VmSpec};

/// The edits as they are made now. Others would take a state's word for a new address or a new installation.
pub(super) fn back(edits: Vec<Edit>) -> Vec<Edit> {
    let refused = |edit: Edit| Edit {
        effect: Effect::Refused,
        text: format!("`rollout.reboots` is `hold`, and this cannot be left for later: {}", edit.text),
        ..edit
    };
    let held = edits.into_iter().filter_map(|edit| match (edit.effect, &edit.subject) {
        (Effect::Reinstall, _) | (Effect::Restart, Subject::Nic(_, "address")) => Some(refused(edit)),
        // These only count reboots.
        (Effect::Restart, Subject::Whole | Subject::Nic(_, "mtu")) => None,
        (Effect::Restart, _) => Some(Edit { effect: Effect::Live, text: format!("hold back: {}", edit.text), ..edit }),
        _ => Some(edit),
    });
    held.collect()
}

/// A node's VM as near to what is `wanted` as it gets from what it `has`, with no restart. It stays on its host unless it
/// `may_migrate`.
pub fn without_restart(has: &VmSpec, wanted: &NodeSpec, limits: &Limits, may_migrate: bool) -> VmSpec {
    let mut near = NodeSpec { vm: undisturbed(has, &wanted.vm), ..wanted.clone() };
    near.vm.host = if may_migrate { &wanted.vm } else { has }.host.clone();
    for Edit { subject, .. } in of_node_vm(has, &near, limits).into_iter().filter(|edit| edit.effect == Effect::Restart)
    {
        let hardware = &mut near.vm.hardware;
        match subject {
            Subject::Setting("host") => (near.vm.host, near.vm.placement) = (has.host.clone(), has.placement.clone()),
            Subject::Disk(serial, "size_gib") => hardware.keep_size(serial.as_deref(), &has.hardware),
            Subject::Disk(serial, "volume") => hardware.attached.retain(|own, _| Some(own) != serial.as_ref()),
            Subject::Disk(None, _) => hardware.disk = has.hardware.disk.clone(),
            Subject::Disk(Some(serial), _) | Subject::Entry(_, serial) => {
                hardware.data_disks.remove(&serial);
                hardware.data_disks.extend(has.hardware.data_disks.get(&serial).map(|disk| (serial, disk.clone())));
            }
            _ => {}
        }
    }
    near.vm
}

/// Adds to the memo `after` an edit what was held back and no refresh would find.
pub fn memo_of_held((old, new): (&NodeSpec, &NodeSpec), before: &Memo, after: Memo) -> Memo {
    let network = old.interfaces != new.interfaces && new.network_source() == NetworkSource::Seed;
    let installer = old.image.build == new.image.build && has_other_installer(old, new);
    let held = [(Drift::HeldNetwork, network), (Drift::HeldInstaller, installer)].into_iter();
    Memo {
        drift: held.filter(|(drift, is_new)| *is_new || before.has(drift)).map(|(drift, _)| drift).collect(),
        kept: &(&old.vm.hardware.parts() | &before.kept) - &new.vm.hardware.parts(),
        ..after
    }
}
