//! A model in the terms of `lifecycle`.

use tf_provider::Diagnostics;

use super::hardware::{CommonModel, UNPLACED};
use super::{MachineModel, Outputs, takeover};
use crate::lifecycle::decide::diff::{self, Edit};
use crate::lifecycle::spec::{
    Additions, Blueprint, Drain, Drift, Hosts, Marker, Memo, NodeSpec, Notes, Successor, Token, VmRef,
};
use crate::plugin::Report;
use crate::proxmox::VmId;
use crate::resources::shared::member;
use crate::resources::support::{Context, Input, Text, outcome, text};

/// Any guest, and what more there is to say of a node of a cluster.
#[derive(Clone)]
pub struct Described {
    pub guest: Blueprint,
    pub node: Option<NodeSpec>,
}

impl From<Blueprint> for Described {
    fn from(guest: Blueprint) -> Self {
        Self { guest, node: None }
    }
}

impl From<NodeSpec> for Described {
    fn from(node: NodeSpec) -> Self {
        Self { guest: node.blueprint(), node: Some(node) }
    }
}

/// What a state holds.
pub fn held(diags: &mut Diagnostics, context: &Context, state: &impl MachineModel) -> Option<(Described, VmRef)> {
    takeover::require_read(diags, state)?;
    let mut input = Input::state(diags);
    let described = state.describe(&mut input, context)?;
    let vm = member::vm_ref(&mut input, &state.common().vm_id, &state.common().outputs.creation_id)?;
    let mac = described.guest.vm.mac(0);
    Some((described, VmRef { mac, ..vm }))
}

impl Described {
    /// Whether its host is one of Proxmox's, and no stand-in.
    pub fn is_placed(&self) -> bool {
        self.guest.vm.host.to_string() != UNPLACED
    }

    /// What it takes to become `new`. Its state has the outputs `before`.
    pub fn edits(&self, new: &Self, before: &Outputs) -> Vec<Edit> {
        match self.node.as_ref().zip(new.node.as_ref()) {
            Some((old, new)) => diff::of_node(old, new, before.last_address(), &before.memo),
            None => diff::of_blueprint(&self.guest, &new.guest, &before.memo.limits),
        }
    }

    /// Its memo once it has become `new`.
    pub fn memo_after(&self, new: &Self, memo: &Memo) -> Memo {
        let Some((old, new)) = self.node.as_ref().zip(new.node.as_ref()) else { return Memo::default() };
        let after = memo.after(old, new, !new.vm.started && diff::has_config_for_boot(old, new));
        if new.is_held() { diff::memo_of_held((old, new), memo, after) } else { after }
    }

    /// What the delete of a guest that this one replaces has to know.
    pub fn as_successor(&self) -> Successor {
        Successor {
            hostname: self.guest.hostname.clone(),
            cluster: self.node.as_ref().map(|node| (node.cluster.name().to_owned(), node.cluster.id())),
            host: self.guest.vm.host.clone(),
            requisites: self.guest.requisites(),
            image: self.guest.talos().map(|image| image.file()),
        }
    }

    /// The characters of notes that leave its marker room, even if an edit were to add all that it has.
    pub fn room_for_notes(&self) -> usize {
        let (id, token) = (VmId::LAST, Token::generate());
        let mut marker = match &self.node {
            Some(node) => node.marker(id, token),
            None => Marker::new(id, token, self.guest.hostname.clone()),
        };
        marker.list_addresses(&self.guest);
        marker.added = Some(Additions { after: "0".repeat(8), parts: self.guest.vm.hardware.parts() });
        Notes::room(marker)
    }

    /// Its first `change`.
    pub fn creation(&self) -> Text {
        let what = match (&self.node, self.guest.talos()) {
            (Some(node), _) => format!("{} with Talos {}", node.role, node.image.build.version),
            (None, Some(image)) => format!("node with Talos {}", image.build.version),
            (None, None) => if self.guest.template { "template" } else { "VM" }.to_owned(),
        };
        match self.guest.vm.placement.hosts {
            Hosts::Named => text(format!("#1: create a {what} on {}", self.guest.vm.host)),
            _ => text(format!("#1: create a {what}")),
        }
    }

    /// One entry of its `drift`. It `runs` or is off.
    pub fn words(&self, drift: &Drift, runs: bool) -> String {
        match drift.takes_restart() {
            true if self.node.is_some() => format!("{drift}; {}", self.restart_words(false)),
            true if runs => format!("{drift} (restarts it)"),
            _ => drift.to_string(),
        }
    }

    /// What its `change` calls a restart.
    pub fn restart_words(&self, is_adoption: bool) -> &'static str {
        match &self.node {
            Some(node) if node.cluster.rollout.drain == Drain::Skip => "reboot",
            Some(_) => "drain; reboot",
            None if is_adoption => "leave what needs a restart to the next apply",
            None => "restart",
        }
    }

    /// Refuses a plan that destroys its data disks unasked, or anything that is protected. It `becomes` this, or goes.
    pub fn guard(&self, diags: &mut Diagnostics, context: &Context, becomes: Option<&CommonModel>) {
        let (Blueprint { vm, hostname, .. }, cluster) =
            (&self.guest, self.node.as_ref().map(|node| node.cluster.name()));
        let stays = |name| becomes.is_some_and(|is| is.data_disks.is_unknown() || is.data_disk_names().contains(name));
        let lost = Vec::from_iter(vm.hardware.data_disks.keys().filter(|name| !stays(*name)).cloned());
        outcome::report(
            diags,
            context.allow_destroy().and_then(|listed| listed.guard_disks(cluster, hostname, vm, &lost).err()),
        );
        let removes_more = becomes.is_none_or(|is| vm.hardware.settings.tpm && is.settings.tpm == false.into());
        if (removes_more || !lost.is_empty()) && vm.hardware.is_protected() {
            let detail = format!(
                "Proxmox removes neither {hostname} nor a disk of it while it has `protection`. Switch that off in an apply \
                 of its own."
            );
            diags.reject("", "The VM is protected", detail);
        }
    }
}
