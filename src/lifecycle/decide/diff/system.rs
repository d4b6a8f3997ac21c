//! The edits to the Talos that a node runs.

use super::node::{INSTALLER, SYSTEM};
use super::{Edits, Effect};
use crate::lifecycle::Subject;
use crate::lifecycle::decide::route::{self, Versions};
use crate::lifecycle::spec::{Memo, NodeSpec};
use crate::talos::config::Role;
use crate::talos::version::TalosVersion;

pub(super) fn of_system(edits: &mut Edits, old: &NodeSpec, new: &NodeSpec, memo: &Memo) {
    let (from, to) = (&old.image.build.version, &new.image.build.version);
    let mut add = |effect, text| edits.add(Subject::Setting("talos_version"), effect, text);
    let reinstall = format!("reinstall Talos {to} with other contents");
    if from != to {
        let way = String::from_iter(hops(from, new).iter().map(|hop| format!(" -> {hop}")));
        add(SYSTEM.effect, format!("{} Talos {from}{way} -> {to}", if to > from { "upgrade" } else { "downgrade" }));
        if let Some(obstacle) = route_obstacle(old, new, memo).or_else(|| etcd_obstacle(from, new, memo.etcd_minor)) {
            add(Effect::Refused, format!("it would have to {obstacle}"));
        }
    } else if old.image.build.schematic != new.image.build.schematic {
        add(SYSTEM.effect, reinstall);
    } else {
        add(INSTALLER.effect(!has_other_installer(old, new)), reinstall);
    }
}

/// The releases that a node passes on its way from another to its own.
pub fn hops(from: &TalosVersion, node: &NodeSpec) -> Vec<TalosVersion> {
    let mut hops = route::talos_hops(from, &node.image.build.version, node.role);
    hops.retain(|_| node.image.is_factory_installer);
    hops
}

fn route_obstacle(old: &NodeSpec, new: &NodeSpec, memo: &Memo) -> Option<String> {
    let [from, to] = [old, new].map(|node| Versions {
        talos: node.image.build.version.clone(),
        kubernetes: node.cluster.settings.kubernetes_version.clone(),
    });
    let can_hop = new.image.is_factory_installer;
    let has_peers = new.role == Role::ControlPlane && memo.voters != Some(1);
    let among_peers = || route::peers_obstacle(&from.talos, &to.talos).filter(|_| has_peers);
    let obstacle = from.obstacle(&to.talos, can_hop).or_else(among_peers)?;
    Some(match from.directions(&to, can_hop) {
        Some(directions) => format!("{obstacle}. Get there by these applies:\n{directions}\n"),
        None => format!("{obstacle}. Move one minor at a time"),
    })
}

/// An installer that names its schematic says what it holds, wherever it is pulled from. Any other does not.
pub fn has_other_installer(was: &NodeSpec, is: &NodeSpec) -> bool {
    was.image.installer != is.image.installer && !is.image.installer.contains(&is.image.build.schematic.to_string())
}

/// Why a control plane cannot have the etcd of another Talos: that starts only on data of its own minor or of the one
/// before. Unless etcd has told that `data_minor`, it is taken for the node's own.
pub fn etcd_obstacle(from: &TalosVersion, node: &NodeSpec, data_minor: Option<u64>) -> Option<String> {
    let to = &node.image.build.version;
    let (data, minor) = (data_minor.unwrap_or(from.etcd_minor()), to.etcd_minor());
    let way_out = match () {
        () if minor < from.etcd_minor().min(data) => format!(
            "Keep that etcd with a patch that sets `cluster.etcd.image`, or first run `talosctl etcd downgrade enable 3.{minor}`"
        ),
        () if minor > from.etcd_minor() && minor > data + 1 => "Upgrade the other control planes first".to_owned(),
        () => return None,
    };
    let is_pinned = || node.render().is_ok_and(|(rendered, _)| rendered.config().pins_etcd());
    (node.role == Role::ControlPlane && !is_pinned()).then(|| {
        format!("run the etcd 3.{minor} of Talos {to}, which does not start on the data of 3.{data}. {way_out}")
    })
}
