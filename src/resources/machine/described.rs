//! A model in the terms of `lifecycle`.

use std::net::IpAddr;

use tf_provider::{AttributePath, Diagnostics};

use super::{MachineModel, takeover};
use crate::lifecycle::decide::diff::{self, Edit};
use crate::lifecycle::spec::{Blueprint, Drift, NodeSpec, VmRef};
use crate::plugin::Report;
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
    let vm = member::vm_ref(&mut input, &state.hardware().vm_id, &state.outputs().creation_id)?;
    let mac = described.guest.vm.mac(0);
    Some((described, VmRef { mac, ..vm }))
}

impl Described {
    /// What it takes to become `new`. It was last seen at `address`.
    pub fn edits(&self, new: &Self, address: Option<IpAddr>) -> Vec<Edit> {
        match self.node.as_ref().zip(new.node.as_ref()) {
            Some((old, new)) => diff::of_node(old, new, address),
            None => diff::of_blueprint(&self.guest, &new.guest),
        }
    }

    /// Its first `change`.
    pub fn creation(&self) -> Text {
        let what = match (&self.node, self.guest.talos()) {
            (Some(node), _) => format!("{} with Talos {}", node.role, node.image.build.version),
            (None, Some(image)) => format!("node with Talos {}", image.build.version),
            (None, None) => if self.guest.template { "template" } else { "VM" }.to_owned(),
        };
        text(format!("#1: create a {what} on {}", self.guest.vm.host))
    }

    /// One entry of its `drift`. It `runs` or is off.
    pub fn words(&self, drift: &Drift, runs: bool) -> String {
        match drift.takes_restart() {
            true if self.node.is_some() => format!("{drift}; drain; reboot"),
            true if runs => format!("{drift} (restarts it)"),
            _ => drift.to_string(),
        }
    }

    /// Refuses a plan that destroys these data disks, unless that is allowed. It `removes_more` with the VM or its TPM.
    pub fn guard(&self, diags: &mut Diagnostics, context: &Context, disks: &[String], removes_more: bool) {
        let (hardware, cluster) = (&self.guest.vm.hardware, self.node.as_ref().map(|node| node.cluster.name()));
        let name = if cluster.is_some() { &self.guest.hostname } else { &hardware.name };
        outcome::report(
            diags,
            context.allow_destroy().and_then(|listed| listed.guard_disks(cluster, name, disks).err()),
        );
        if (removes_more || !disks.is_empty()) && hardware.is_protected() {
            let detail = format!(
                "Proxmox removes neither {name} nor a disk of it while it has `protection`. Switch that off in an apply \
                 of its own."
            );
            diags.reject(AttributePath::root(), "The VM is protected", detail);
        }
    }
}
