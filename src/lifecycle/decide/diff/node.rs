//! The edits to a node of a cluster. How it was first installed does not matter to one that exists.

use std::net::IpAddr;

use super::vm::{SECURE_BOOT, of_vm};
use super::{Edit, Edits, Effect, Rule, restarts, rules};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{ClusterSpec, Drift, Limits, Memo, NetworkSource, NodeSpec, VmSpec, unset_mtu};
use crate::talos::config::{Config, Difference, Release, Role};
use crate::talos::version::{KubernetesVersion, TalosVersion};

rules! {
    /// The rules for what only a node has.
    NODE_RULES;
    HOSTNAME: ["hostname"] => Replace;
    ROLE: ["role"] => Replace;
    LABELS: ["labels"] => Live;
    TAINTS: ["taints"] => Live;
    SYSTEM: ["talos_version", "extensions", "kernel_args", "schematic_id"]
        => Restart, but Nothing "A node without `cluster` keeps its Talos, so there it";
    INSTALLER: ["installer_image"] => Restart, but Nothing "Another that names the node's schematic";
    NAMESERVERS: ["nameservers"] => Live, but Restart "On a node without `cluster` it";
    BOOT_DISK_GROWTH: ["disk.size_gib"] => Restart, but Replace "Shrinking it";
    PATCHES: ["patches"] => Live, but Restart "What Talos reads at boot, such as `machine.files`,";
    ADDRESS: ["network", "network.address", "network.address6", "network.dhcp", "network.primary"]
        => Restart, but Replace "Another primary address of a node with `cluster`";
}

/// Every difference between two nodes. The old one was last seen at `address`, which is no other for being written down.
pub fn of_node(old: &NodeSpec, new: &NodeSpec, address: Option<IpAddr>, memo: &Memo) -> Vec<Edit> {
    let old = &if new.vm.started { memo.recall(old) } else { old.clone() };
    // Name servers, patches and what was adopted show in the config.
    let NodeSpec {
        cluster,
        vm,
        interfaces,
        primary,
        hostname,
        role,
        image,
        labels,
        taints,
        nameservers: _,
        patches: _,
        adopted: _,
    } = old;
    // An unfinished node is finished as its state has it, before anything else.
    let runs = vm.started || memo.has(&Drift::Unfinished);
    let cold = |edit: Edit| Edit { effect: if runs { edit.effect } else { without_restart(edit.effect) }, ..edit };
    let (mut edits, mut network, mut system, mut config) = <(Edits, Edits, Edits, Edits)>::default();
    of_cluster(&mut edits, cluster, &new.cluster);
    edits.value(HOSTNAME, hostname, &new.hostname);
    edits.value(ROLE, *role, new.role);
    edits.value(SECURE_BOOT, image.build.secure_boot, new.image.build.secure_boot);
    if old.static_address() != new.static_address() && (address.is_none() || new.static_address() != address) {
        edits.add(Subject::Nic(new.primary, "address"), ADDRESS.effect(true), "change the node's address");
    } else if new.network_source() != NetworkSource::Config {
        network.changed(ADDRESS, (interfaces, *primary), (&new.interfaces, new.primary));
    }
    edits.extend(network.0.into_iter().map(cold));
    if let Some(nic) = unset_mtu(interfaces, &new.interfaces).filter(|_| new.network_source() == NetworkSource::Seed) {
        let text = "reboot once more, since Talos can keep an unset MTU for one boot";
        edits.add(Subject::Nic(nic, "mtu"), ADDRESS.effect, text);
    }
    of_system(&mut system, old, new, memo);
    let is_readable = of_config(&mut config, old, new);
    if new.vm.started && memo.missed.as_ref().is_some_and(|missed| missed.config) {
        config.add(Subject::Setting("patches"), Effect::Restart, "give it the config that it has missed");
    }
    let hardware = Vec::from_iter(of_node_vm(vm, new, &memo.limits).into_iter().map(cold));
    let upgrades = new.vm.started && restarts(&system.0);
    let cycles_power =
        restarts(&hardware) || restarts(&edits.0) || (runs && memo.drift.iter().any(Drift::takes_power_cycle));

    let inside = |edit: Edit| match edit.effect {
        Effect::Live | Effect::Restart if !new.vm.started => {
            Edit { effect: Effect::Live, text: format!("{} at its next start", edit.text), ..edit }
        }
        _ => edit,
    };
    let needs_new_talos = upgrades && !is_readable && restarts(&config.0);
    edits.extend(system.0.into_iter().map(inside));
    edits.changed(LABELS, labels, &new.labels);
    edits.changed(TAINTS, taints, &new.taints);
    edits.extend(hardware.into_iter().chain(config.0.into_iter().map(inside)));
    if upgrades && cycles_power && !image.build.version.installs_quietly() {
        edits.add(
            Subject::Whole,
            Effect::Restart,
            "reboot once more, since Talos before 1.13 reboots by itself to upgrade",
        );
    } else if needs_new_talos {
        edits.add(Subject::Whole, Effect::Restart, "reboot once more, since only the new Talos reads that config");
    }
    edits.0
}

/// The same for its VM alone. Talos grows EPHEMERAL only as it boots, on whichever disk that may be.
pub fn of_node_vm(old: &VmSpec, new: &NodeSpec, limits: &Limits) -> Vec<Edit> {
    let moves_ephemeral = || new.render().is_ok_and(|(rendered, _)| rendered.config().moves_ephemeral());
    let with_growth = |edit: Edit| match &edit.subject {
        Subject::Disk(serial, "size_gib") if serial.is_none() || moves_ephemeral() => {
            Edit { effect: edit.effect.max(BOOT_DISK_GROWTH.effect), ..edit }
        }
        _ => edit,
    };
    of_vm(old, &new.vm, limits).into_iter().map(with_growth).collect()
}

/// What is done to a VM that is off takes no restart.
fn without_restart(effect: Effect) -> Effect {
    if effect == Effect::Restart { Effect::Live } else { effect }
}

/// Whether the new node has a config that the old one takes only at a boot.
pub fn has_config_for_boot(old: &NodeSpec, new: &NodeSpec) -> bool {
    let mut config = Edits::default();
    of_config(&mut config, old, new);
    restarts(&config.0)
}

/// The edit of a node whose cluster gets other secrets.
pub fn other_identity() -> Edit {
    let text = "join a cluster with another identity".to_owned();
    Edit { subject: Subject::Setting("cluster"), effect: Effect::Replace, text }
}

fn of_cluster(edits: &mut Edits, old: &ClusterSpec, new: &ClusterSpec) {
    if old.id() != new.id() {
        return edits.0.push(other_identity());
    }
    for (name, _) in fixed_settings(old, new) {
        edits.add(Subject::Setting("cluster"), Effect::Refused, format!("the cluster's {name} cannot change"));
    }
}

/// The settings that differ although no cluster can change them, each with the reason.
pub fn fixed_settings(old: &ClusterSpec, new: &ClusterSpec) -> Vec<(&'static str, &'static str)> {
    let (was, is) = (&old.settings, &new.settings);
    let issuer = "it is the issuer of every service account token. To move the `vip`, first name the old endpoint in \
        `endpoint`";
    let fixed = [
        ("name", was.name != is.name, "its nodes and their markers go by that name"),
        ("endpoint", was.endpoint != is.endpoint, issuer),
        ("pod_subnets", was.pod_subnets != is.pod_subnets, "running pods and Nodes have addresses from them"),
        ("service_subnets", was.service_subnets != is.service_subnets, "running services have addresses from them"),
        ("dns_domain", was.dns_domain != is.dns_domain, "running pods and their certificates use it"),
    ];
    fixed.into_iter().filter_map(|(name, differs, reason)| differs.then_some((name, reason))).collect()
}

fn of_system(edits: &mut Edits, old: &NodeSpec, new: &NodeSpec, memo: &Memo) {
    let (from, to) = (&old.image.build.version, &new.image.build.version);
    let mut add = |effect, text| edits.add(Subject::Setting("talos_version"), effect, text);
    let reinstall = format!("reinstall Talos {to} with other contents");
    if from != to {
        add(SYSTEM.effect, format!("{} Talos {from} -> {to}", if to > from { "upgrade" } else { "downgrade" }));
        let obstacle = upgrade_obstacle(from, to, [&old.cluster.settings.kubernetes_version]);
        if let Some(obstacle) = obstacle.or_else(|| etcd_obstacle(from, new, memo.etcd_minor)) {
            add(Effect::Refused, format!("it would have to {obstacle}"));
        }
    } else if old.image.build.schematic != new.image.build.schematic {
        add(SYSTEM.effect, reinstall);
    } else {
        add(INSTALLER.effect(!has_other_installer(old, new)), reinstall);
    }
}

/// Names the paths that differ, and never their values. Returns whether the old Talos can read the new config.
fn of_config(edits: &mut Edits, old: &NodeSpec, new: &NodeSpec) -> bool {
    let Ok((was, _)) = old.render() else {
        edits.add(Subject::Whole, PATCHES.effect, "rewrite the machine config");
        return true;
    };
    let Ok(is) = new.render_over(was.config()) else { return true };
    let mut differences = was.config().differences(is.config());
    if old.image.build != new.image.build {
        differences.retain(|each| !each.is_installer());
    }
    if !differences.is_empty() {
        let effect = PATCHES.effect(differences.iter().any(Difference::takes_boot));
        edits.add(Subject::Setting("patches"), effect, format!("change {}", paths(&differences)));
    }
    let version = &old.image.build.version;
    let read = || Config::parse(Release::nearest(version.contract()), is.text());
    *version == new.image.build.version || read().is_ok_and(|config| config.validate(version).errors.is_empty())
}

/// An installer that names its schematic says what it holds, wherever it is pulled from. Any other does not.
pub fn has_other_installer(was: &NodeSpec, is: &NodeSpec) -> bool {
    was.image.installer != is.image.installer && !is.image.installer.contains(&is.image.build.schematic.to_string())
}

/// Why a node cannot go from one Talos to another while it runs these versions of Kubernetes. Talos moves first, and
/// newer installers no longer check either condition.
pub fn upgrade_obstacle<'a>(
    from: &TalosVersion,
    to: &TalosVersion,
    kubernetes: impl IntoIterator<Item = &'a KubernetesVersion>,
) -> Option<String> {
    let ((old_major, old_minor), (major, minor)) = (from.contract().numbers(), to.contract().numbers());
    if old_major != major || old_minor.abs_diff(minor) > 1 {
        return Some(format!(
            "skip a minor between Talos {from} and {to}, which can skip one of etcd too. Move one minor at a time"
        ));
    }
    let fault = kubernetes.into_iter().find_map(|running| to.supports(running).err())?;
    Some(format!(
        "run Talos {to} with the Kubernetes that it has now: {fault}. Upgrade Kubernetes first, in an apply of its own"
    ))
}

/// Why a control plane cannot go back to an older Talos: its etcd would not start on data of a newer minor. Unless etcd
/// has told that `data_minor`, it is taken for its own.
pub fn etcd_obstacle(from: &TalosVersion, node: &NodeSpec, data_minor: Option<u64>) -> Option<String> {
    let to = &node.image.build.version;
    let (data, older) = (data_minor.unwrap_or(from.etcd_minor()), to.etcd_minor());
    let is_pinned = || node.render().is_ok_and(|(rendered, _)| rendered.config().pins_etcd());
    (node.role == Role::ControlPlane && older < from.etcd_minor().min(data) && !is_pinned()).then(|| {
        format!(
            "run the etcd 3.{older} of Talos {to}, which does not start on the data of 3.{data}. Keep that etcd with a patch \
             that sets `cluster.etcd.image`, or first run `talosctl etcd downgrade enable 3.{older}`"
        )
    })
}

/// A list short enough for a plan.
pub fn paths(differences: &[Difference]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<&str> = differences.iter().take(SHOWN).map(|each| each.path.as_str()).collect();
    let more = differences.len().checked_sub(SHOWN).filter(|more| *more > 0);
    format!("{}{}", shown.join(", "), more.map(|more| format!(" and {more} more")).unwrap_or_default())
}
