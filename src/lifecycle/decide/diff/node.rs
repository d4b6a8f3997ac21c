//! The edits to a node of a cluster. How it was first installed does not matter to one that exists.

use std::net::IpAddr;

use super::vm::{SECURE_BOOT, of_vm};
use super::{Edit, Edits, Effect, Rule, hold, reinstall, restarts, rules, system};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{ClusterSpec, Drift, Limits, Memo, NetworkSource, NodeSpec, VmSpec, unset_mtu};
use crate::talos::config::{Config, Difference, Release, Role};

rules! {
    /// The rules for what only a node has.
    NODE_RULES;
    HOSTNAME: ["hostname"] => Reinstall, but Replace "Without `cluster`, on a sole control plane, or where a data disk's key would be lost, it";
    ROLE: ["role", "firmware", "secure_boot"] => Reinstall, but Replace "Where a new `hostname` would, it";
    GENERATION: ["install_generation"] => Reinstall, but Nothing "Lowering it";
    LABELS: ["labels"] => Live;
    TAINTS: ["taints"] => Live;
    SYSTEM: ["talos_version", "extensions", "kernel_args", "schematic_id"]
        => Restart, but Nothing "A node without `cluster` keeps its Talos, so there it";
    INSTALLER: ["installer_image"] => Restart, but Nothing "Another that names the node's schematic";
    NAMESERVERS: ["nameservers"] => Live, but Restart "On a node without `cluster` it";
    BOOT_DISK_GROWTH: ["disk.size_gib"] => Restart, but Reinstall "Shrinking it, like a new `hostname`,";
    PATCHES: ["patches"] => Live, but Restart "What Talos reads at boot, such as `machine.files`,";
    ADDRESS: ["network", "network.address", "network.address6", "network.dhcp", "network.primary"] => Restart;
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
        install_generation: _,
        drain: _,
        nameservers: _,
        patches: _,
        adopted: _,
    } = old;
    // An unfinished node is finished as its state has it, before anything else.
    let runs = vm.started || memo.has(&Drift::Unfinished);
    let cold = |edit: Edit| Edit { effect: if runs { edit.effect } else { while_off(edit.effect) }, ..edit };
    let (mut edits, mut network, mut system, mut config) = <(Edits, Edits, Edits, Edits)>::default();
    of_cluster(&mut edits, cluster, new);
    edits.value(HOSTNAME.at_worst(), hostname, &new.hostname);
    edits.value(ROLE.at_worst(), *role, new.role);
    edits.value(SECURE_BOOT, image.build.secure_boot, new.image.build.secure_boot);
    if old.static_address() != new.static_address() && (address.is_none() || new.static_address() != address) {
        of_address(&mut network, old, new);
    } else if new.network_source() != NetworkSource::Config {
        network.changed(ADDRESS, (interfaces, *primary), (&new.interfaces, new.primary));
    }
    edits.extend(network.0.into_iter().map(cold));
    if let Some(nic) = unset_mtu(interfaces, &new.interfaces).filter(|_| new.network_source() == NetworkSource::Seed) {
        let text = "reboot once more, since Talos can keep an unset MTU for one boot";
        edits.add(Subject::Nic(nic, "mtu"), ADDRESS.effect, text);
    }
    system::of_system(&mut system, old, new, memo);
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
    let edits = reinstall::in_place(edits.0, (old, new), memo);
    if new.is_held() { hold::back(edits) } else { edits }
}

fn of_address(edits: &mut Edits, old: &NodeSpec, new: &NodeSpec) {
    let at = || Subject::Nic(new.primary, "address");
    edits.add(at(), ADDRESS.effect, "change the node's address");
    if old.static_address().is_some_and(|address| new.cluster.access().host() == address.to_string()) {
        edits.add(
            at(),
            Effect::Refused,
            "its address is the cluster's `endpoint`, which has to move with it or before it",
        );
    }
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
fn while_off(effect: Effect) -> Effect {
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

fn of_cluster(edits: &mut Edits, old: &ClusterSpec, node: &NodeSpec) {
    let new = &node.cluster;
    if old.id() != new.id() {
        return edits.0.push(other_identity());
    }
    for (name, _) in fixed_settings(old, new) {
        edits.add(Subject::Setting("cluster"), Effect::Refused, format!("the cluster's {name} cannot change"));
    }
    let (was, is) = (&old.settings, &new.settings);
    // Behind a name that stays, one VIP may take the place of another at once.
    let needs_both = was.endpoint != is.endpoint && was.vip.is_some() && was.vip != is.vip;
    if needs_both && node.role == Role::ControlPlane && !node.holds_several_vips() {
        let text = "it takes Talos 1.12 to keep the old `vip` while the endpoint moves. Upgrade Talos first";
        edits.add(Subject::Setting("cluster"), Effect::Refused, text);
    }
}

/// The settings that differ although no cluster can change them, each with the reason.
pub fn fixed_settings(old: &ClusterSpec, new: &ClusterSpec) -> Vec<(&'static str, &'static str)> {
    let (was, is) = (&old.settings, &new.settings);
    let fixed = [
        ("name", was.name != is.name, "its nodes and their markers go by that name"),
        ("service_account_issuer", old.issuer() != new.issuer(), "every service account token names it"),
        ("pod_subnets", was.pod_subnets != is.pod_subnets, "running pods and Nodes have addresses from them"),
        ("service_subnets", was.service_subnets != is.service_subnets, "running services have addresses from them"),
        ("dns_domain", was.dns_domain != is.dns_domain, "running pods and their certificates use it"),
    ];
    fixed.into_iter().filter_map(|(name, differs, reason)| differs.then_some((name, reason))).collect()
}

/// Names the paths that differ, and never their values. Returns whether the old Talos can read the new config.
fn of_config(edits: &mut Edits, old: &NodeSpec, new: &NodeSpec) -> bool {
    if old.renders_as(new) {
        return true;
    }
    let Ok((was, _)) = old.render() else {
        edits.add(Subject::Whole, PATCHES.effect, "rewrite the machine config");
        return true;
    };
    let Ok(is) = new.render_over(was.config()) else { return true };
    let mut differences = was.config().differences(is.config());
    if old.image.build != new.image.build {
        differences.retain(|each| !each.is_installer());
    }
    // Unless reboots are held, one that takes a boot takes the others along.
    let (later, now): (Vec<_>, _) = differences.into_iter().partition(|each| each.takes_boot() && new.is_held());
    for differences in [now, later].into_iter().filter(|differences| !differences.is_empty()) {
        let effect = PATCHES.effect(differences.iter().any(Difference::takes_boot));
        edits.add(Subject::Setting("patches"), effect, format!("change {}", paths(&differences)));
    }
    let (from, to) = (&old.cluster.settings.kubernetes_version, &new.cluster.settings.kubernetes_version);
    for removed in is.config().removed_between(from, to) {
        edits.add(
            Subject::Setting("patches"),
            Effect::Refused,
            format!("a patch sets {removed}. Take that out to go to Kubernetes {to}"),
        );
    }
    let version = &old.image.build.version;
    let read = || Config::parse(Release::nearest(version.contract()), is.text());
    *version == new.image.build.version || read().is_ok_and(|config| config.validate(version).errors.is_empty())
}

/// A list short enough for a plan.
pub fn paths(differences: &[Difference]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<&str> = differences.iter().take(SHOWN).map(|each| each.path.as_str()).collect();
    let more = differences.len().checked_sub(SHOWN).filter(|more| *more > 0);
    format!("{}{}", shown.join(", "), more.map(|more| format!(" and {more} more")).unwrap_or_default())
}
