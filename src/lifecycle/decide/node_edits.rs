//! What the difference between two descriptions of a node does to it. No I/O.

use std::fmt::Display;
use std::net::IpAddr;

use crate::lifecycle::Subject;
use crate::lifecycle::spec::{ClusterSpec, NetworkSource, NodeSpec, VmSpec};
use crate::proxmox::hardware::{Bus, Disk};
use crate::talos::config::Difference;
use crate::talos::version::{KubernetesVersion, TalosVersion};

/// What an edit takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It is made while the node runs.
    Live,
    /// The node is drained and restarted.
    Restart,
    /// Only a new VM can have it.
    Replace,
    /// It would lose data, or cut the node off from its cluster.
    Refused,
}

/// One difference.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    /// The setting that differs.
    pub subject: Subject,
    /// What it takes.
    pub effect: Effect,
    /// What happens, in words that hold no secret.
    pub text: String,
}

#[derive(Default)]
struct Edits(Vec<Edit>);

impl Edits {
    fn add(&mut self, subject: Subject, effect: Effect, text: impl Into<String>) {
        self.0.push(Edit { subject, effect, text: text.into() });
    }

    /// A setting whose values are too long to show, or secret.
    fn changed<T: PartialEq>(&mut self, name: &'static str, effect: Effect, old: T, new: T) {
        if old != new {
            self.add(Subject::Setting(name), effect, format!("change {name}"));
        }
    }

    fn value<T: PartialEq + Display>(&mut self, name: &'static str, effect: Effect, old: T, new: T) {
        if old != new {
            self.add(Subject::Setting(name), effect, format!("{name} {old} -> {new}"));
        }
    }
}

/// Every difference that matters to a node that exists. How it was first installed does not. It was last seen at
/// `address`, which is no other for being written down.
pub fn between(old: (&ClusterSpec, &NodeSpec), new: (&ClusterSpec, &NodeSpec), address: Option<IpAddr>) -> Vec<Edit> {
    let mut edits = Edits::default();
    of_cluster(&mut edits, old.0, new.0);
    let (was, is) = (old.1, new.1);
    edits.value("hostname", Effect::Replace, &was.hostname, &is.hostname);
    edits.value("role", Effect::Replace, was.role, is.role);
    edits.value("secure_boot", Effect::Replace, was.image.build.secure_boot, is.image.build.secure_boot);
    if was.static_address() != is.static_address() && (address.is_none() || is.static_address() != address) {
        edits.add(Subject::Nic(is.primary, "address"), Effect::Replace, "change the node's address");
    } else if is.network_source() != NetworkSource::Config {
        edits.changed("network", Effect::Restart, (&was.interfaces, was.primary), (&is.interfaces, is.primary));
    }
    of_system(&mut edits, old, new);
    edits.changed("labels", Effect::Live, &was.labels, &is.labels);
    edits.changed("taints", Effect::Live, &was.taints, &is.taints);
    edits.0.extend(of_vm(&was.vm, &is.vm));
    of_config(&mut edits, old, new);
    let mut said = std::collections::HashSet::new();
    edits.0.retain(|edit| said.insert(edit.text.clone()));
    edits.0
}

fn of_system(edits: &mut Edits, (old_cluster, was): (&ClusterSpec, &NodeSpec), (_, is): (&ClusterSpec, &NodeSpec)) {
    let (from, to) = (&was.image.build.version, &is.image.build.version);
    let mut add = |effect, text| edits.add(Subject::Setting("talos_version"), effect, text);
    if from != to {
        let verb = if to > from { "upgrade" } else { "downgrade" };
        add(Effect::Restart, format!("{verb} Talos {from} -> {to}"));
        if let Some(obstacle) = upgrade_obstacle(from, to, [&old_cluster.settings.kubernetes_version]) {
            add(Effect::Refused, obstacle);
        }
    } else if was.image.build.schematic != is.image.build.schematic || has_other_installer(was, is) {
        add(Effect::Restart, format!("reinstall Talos {to} with other contents"));
    }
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

/// Names the paths that differ, and never their values.
fn of_config(
    edits: &mut Edits,
    (old_cluster, was): (&ClusterSpec, &NodeSpec),
    (cluster, is): (&ClusterSpec, &NodeSpec),
) {
    let Ok((old, _)) = was.render(old_cluster) else {
        return edits.add(Subject::Whole, Effect::Live, "rewrite the machine config");
    };
    let Ok(new) = is.render_over(cluster, old.config()) else { return };
    let mut differences = old.config().differences(new.config());
    if was.image.build != is.image.build {
        differences.retain(|each| !each.is_installer());
    }
    if !differences.is_empty() {
        let effect = if differences.iter().any(Difference::needs_reboot) { Effect::Restart } else { Effect::Live };
        edits.add(Subject::Setting("patches"), effect, format!("change {}", paths(&differences)));
    }
}

/// A list short enough for a plan.
pub fn paths(differences: &[Difference]) -> String {
    const SHOWN: usize = 12;
    let shown: Vec<&str> = differences.iter().take(SHOWN).map(|each| each.path.as_str()).collect();
    let more = differences.len().checked_sub(SHOWN).filter(|more| *more > 0);
    format!("{}{}", shown.join(", "), more.map(|more| format!(" and {more} more")).unwrap_or_default())
}

fn of_cluster(edits: &mut Edits, old: &ClusterSpec, new: &ClusterSpec) {
    let (was, is) = (&old.settings, &new.settings);
    let fixed = [
        ("name", was.name != is.name),
        ("endpoint", was.endpoint != is.endpoint),
        ("pod_subnets", was.pod_subnets != is.pod_subnets),
        ("service_subnets", was.service_subnets != is.service_subnets),
        ("dns_domain", was.dns_domain != is.dns_domain),
    ];
    let mut add = |effect, text: String| edits.add(Subject::Setting("cluster"), effect, text);
    if old.id() != new.id() {
        return add(Effect::Replace, "join a cluster with another identity".to_owned());
    }
    for (name, _) in fixed.into_iter().filter(|(_, differs)| *differs) {
        add(Effect::Refused, format!("change the cluster's {name}"));
    }
}

/// The differences that Proxmox carries out.
pub fn of_vm(old: &VmSpec, new: &VmSpec) -> Vec<Edit> {
    let mut edits = Edits::default();
    let (was, is) = (&old.hardware, &new.hardware);
    if let (Some(old), Some(new)) = (old.id, new.id) {
        edits.value("vm_id", Effect::Replace, old, new);
    }
    edits.value("firmware", Effect::Replace, was.firmware, is.firmware);
    if old.host != new.host {
        // A device of the host cannot come along while the VM runs.
        let effect = if was.pci.is_empty() { Effect::Live } else { Effect::Restart };
        edits.add(Subject::Setting("host"), effect, format!("migrate {} -> {}", old.host, new.host));
    }
    edits.value("name", Effect::Live, &was.name, &is.name);
    edits.changed("description", Effect::Live, &old.notes, &new.notes);
    edits.changed("tags", Effect::Live, &was.tags, &is.tags);
    edits.changed("pool", Effect::Live, &old.pool, &new.pool);
    edits.changed("firewall", Effect::Live, &old.firewall, &new.firewall);
    edits.value("start_on_boot", Effect::Live, was.start_on_boot, is.start_on_boot);
    edits.value("cores", Effect::Restart, was.cores, is.cores);
    edits.value("sockets", Effect::Restart, was.sockets, is.sockets);
    edits.value("cpu_type", Effect::Restart, &was.cpu_type, &is.cpu_type);
    edits.changed("cpu_flags", Effect::Restart, &was.cpu_flags, &is.cpu_flags);
    edits.value("numa", Effect::Restart, was.numa, is.numa);
    edits.value("memory_mib", Effect::Restart, was.memory_mib, is.memory_mib);
    edits.value("balloon_mib", Effect::Restart, was.balloon_mib, is.balloon_mib);
    edits.changed("hugepages", Effect::Restart, was.hugepages, is.hugepages);
    edits.value("machine", Effect::Restart, &was.machine, &is.machine);
    edits.value("tpm", Effect::Restart, was.tpm, is.tpm);
    edits.value("agent", Effect::Restart, was.agent, is.agent);
    edits.changed("network", Effect::Restart, &was.nics, &is.nics);
    edits.changed("pci", Effect::Restart, &was.pci, &is.pci);
    edits.changed("extra_config", Effect::Restart, &was.extra, &is.extra);
    of_disk(&mut edits, None, &was.disk, &is.disk);
    for (serial, disk) in &is.data_disks {
        match was.data_disks.get(serial) {
            Some(old) => of_disk(&mut edits, Some(serial), old, disk),
            None => {
                let effect = if disk.bus == Bus::Sata { Effect::Restart } else { Effect::Live };
                edits.add(Subject::Entry("data_disks", serial.clone()), effect, format!("add disk {serial}"));
            }
        }
    }
    for serial in was.data_disks.keys().filter(|serial| !is.data_disks.contains_key(*serial)) {
        edits.add(Subject::Setting("data_disks"), Effect::Restart, format!("destroy disk {serial}"));
    }
    match (old.started, new.started) {
        (false, true) => edits.add(Subject::Setting("started"), Effect::Live, "start"),
        (true, false) => edits.add(Subject::Setting("started"), Effect::Restart, "stop"),
        _ => {}
    }
    edits.0
}

fn of_disk(edits: &mut Edits, serial: Option<&String>, was: &Disk, is: &Disk) {
    let name = serial.map_or("the boot disk".to_owned(), |serial| format!("disk {serial}"));
    let mut add = |field, effect, text| edits.add(Subject::Disk(serial.cloned(), field), effect, text);
    let (from, to) = (was.size_gib, is.size_gib);
    if to > from {
        add("size_gib", Effect::Live, format!("grow {name} {from} -> {to} GiB"));
    } else if to < from {
        let effect = if serial.is_some() { Effect::Refused } else { Effect::Replace };
        add("size_gib", effect, format!("shrink {name} {from} -> {to} GiB"));
    }
    if was.key() != is.key() {
        let effect = if serial.is_some() { Effect::Refused } else { Effect::Replace };
        add("bus", effect, format!("reattach {name} {} -> {}", was.key(), is.key()));
    }
    if was.storage != is.storage || (is.format.is_some() && was.format != is.format) {
        add("storage", Effect::Live, format!("move {name} to {}", is.storage));
    }
    let options = |disk: &Disk| (disk.cache, disk.discard, disk.ssd, disk.iothread, disk.extra.clone());
    if options(was) != options(is) {
        add("cache", Effect::Restart, format!("change the options of {name}"));
    }
}
