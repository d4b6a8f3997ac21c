//! The operations, and what the cluster has to look like after each.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};
use talos_lab::{Duty, Lab, Shift};

use crate::driver::{CLUSTER, Config};
use crate::harness::Cluster;

/// Far beyond any step in the lab.
const TIMEOUT: &str = "60s";
const NEWER_TALOS: &str = "1.13.5";

/// In the order in which one lab goes through them. Each but the first may be left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Operation {
    Create,
    /// Of `cp-1`, which bootstrapped the cluster.
    Replace,
    /// Of `cp-2` for its firmware, and of `w-1`, which has a data disk, by its `install_generation`.
    Reinstall,
    /// Of both CAs, in two applies.
    Rotation,
    /// To another VIP, in two applies.
    Move,
    KubernetesUpgrade,
    /// A flag, which needs no reboot.
    ApiServerEdit,
    /// Of `cp-3` and `w-2` by the lifecycle API of 1.13, and of the others by the `Upgrade` call of 1.12.
    TalosUpgrade,
    /// Of `pve2`, by taking it out of `hosts`.
    Evacuation,
    /// To 2+1.
    ScaleDown,
    /// Never after a scale-down, so that it always has every node.
    Destroy,
}

impl Operation {
    pub const ALL: [Self; 11] = {
        use Operation::*;
        [
            Create,
            Replace,
            Reinstall,
            Rotation,
            Move,
            KubernetesUpgrade,
            ApiServerEdit,
            TalosUpgrade,
            Evacuation,
            ScaleDown,
            Destroy,
        ]
    };

    pub fn takes_two_applies(self) -> bool {
        matches!(self, Self::Rotation | Self::Move)
    }

    /// Whether a kill takes all that its apply has written to the state.
    pub fn loses_state(self) -> bool {
        self.takes_two_applies() || self == Self::Reinstall
    }
}

/// A cluster with two workers.
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub control_planes: usize,
    /// Whether its hosts and addresses are left to the provider.
    pub is_placed: bool,
}

impl Shape {
    pub const USUAL: Self = Self { control_planes: 3, is_placed: false };
}

impl std::fmt::Display for Shape {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}+2{}", self.control_planes, if self.is_placed { " placed" } else { "" })
    }
}

/// A configuration. One without nodes is a destroy.
#[derive(Clone)]
pub struct Wanted {
    pub nodes: Vec<&'static str>,
    pub talos: &'static str,
    pub kubernetes: &'static str,
    /// That of the boot disk of `cp-1`.
    bus: &'static str,
    is_reinstalled: bool,
    is_rotated: bool,
    /// The number of its VIP.
    vip: u32,
    /// The API server's `--audit-log-maxage`.
    audit_days: Option<u8>,
    is_placed: bool,
    is_evacuated: bool,
    pub may_destroy: bool,
    /// VM ids by node.
    pub imports: BTreeMap<String, String>,
}

impl Wanted {
    pub fn new(Shape { control_planes, is_placed }: Shape) -> Self {
        let nodes = [&["cp-1", "cp-2", "cp-3"][..control_planes], &["w-1", "w-2"]].concat();
        let (audit_days, is_evacuated, may_destroy, imports) = Default::default();
        Self {
            nodes,
            talos: "1.12.6",
            kubernetes: "1.34.3",
            bus: "virtio",
            is_reinstalled: false,
            is_rotated: false,
            vip: 10,
            audit_days,
            is_placed,
            is_evacuated,
            may_destroy,
            imports,
        }
    }

    pub fn edit(&mut self, operation: Operation) {
        (self.imports, self.may_destroy) = Default::default();
        match operation {
            Operation::Create => {}
            Operation::Replace => self.bus = "scsi",
            Operation::Reinstall => self.is_reinstalled = true,
            Operation::Rotation => self.is_rotated = true,
            Operation::Move => self.vip = 20,
            Operation::KubernetesUpgrade => self.kubernetes = "1.35.2",
            Operation::ApiServerEdit => self.audit_days = Some(7),
            Operation::TalosUpgrade => self.talos = NEWER_TALOS,
            Operation::Evacuation => self.is_evacuated = true,
            Operation::ScaleDown => self.nodes.retain(|node| !["cp-3", "w-2"].contains(node)),
            Operation::Destroy => (self.nodes, self.may_destroy) = (Vec::new(), true),
        }
    }

    /// Adds the `import` blocks that an error asks for, and the leave to rebuild VMs whose CAs were lost.
    pub fn heed(&mut self, error: &str) {
        self.may_destroy |=
            error.contains("Another cluster has this name") && error.contains("TALOS_ALLOW_DESTROY=prod");
        static ADVICE: LazyLock<Regex> =
            LazyLock::new(|| Regex::new(r#"(?s)is\s+the\s+node\s+(\S+)\s+of\s+cluster.*?id = "([0-9]+)""#).unwrap());
        self.imports.extend(ADVICE.captures_iter(error).map(|found| (found[1].to_owned(), found[2].to_owned())));
    }

    pub fn timeouts() -> Value {
        json!({ "create": TIMEOUT, "update": TIMEOUT, "delete": TIMEOUT })
    }

    fn talos_of(&self, node: &str) -> &'static str {
        if self.talos != NEWER_TALOS && ["cp-3", "w-2"].contains(&node) { "1.13.4" } else { self.talos }
    }

    fn patches(&self) -> Value {
        let patch =
            |days: u8| json!({ "cluster": { "apiServer": { "extraArgs": { "audit-log-maxage": days.to_string() } } } });
        self.audit_days.map(|days| vec![patch(days).to_string()]).into()
    }

    /// What is special about one node.
    pub fn arguments(&self, node: &str) -> impl Iterator<Item = (&'static str, Value)> {
        let all = [
            ("talos_version", json!(self.talos_of(node)), self.talos_of(node) != self.talos),
            ("disk", json!({ "bus": self.bus }), node == "cp-1"),
            ("firmware", json!("uefi"), node == "cp-2" && self.is_reinstalled),
            ("install_generation", json!(1), node == "w-1" && self.is_reinstalled),
            ("data_disks", json!({ "ceph": { "size_gib": 1 } }), node == "w-1"),
        ];
        all.into_iter().filter(|(.., is_set)| *is_set).map(|(argument, value, _)| (argument, value))
    }

    fn ca_generation(&self) -> Value {
        self.is_rotated.then(|| json!({ "talos": 1, "kubernetes": 1 })).into()
    }

    /// The same arguments as [`Self::hcl`] gives, which places nothing.
    pub fn config(&self, lab: &Lab) -> Config {
        let node = |name: &&str| {
            let mut node = Config::node(lab, name);
            node["timeouts"] = Self::timeouts();
            let unset = [("host", self.is_placed || self.is_evacuated), ("network", self.is_placed)];
            unset.into_iter().filter(|(_, is_unset)| *is_unset).for_each(|(argument, _)| node[argument] = Value::Null);
            self.arguments(name).for_each(|(argument, value)| node[argument] = value);
            (name.to_string(), node)
        };
        // It has no address to spare.
        let pool = json!({ "ranges": [format!("{}-{}", lab.address(10), lab.address(15))], "prefix": 20, "gateway": lab.address(1) });
        Config {
            cluster: json!({
                "name": CLUSTER, "vip": lab.address(self.vip), "ca_generation": self.ca_generation(), "talos_version": self.talos, "kubernetes_version": self.kubernetes,
                "control_plane_patches": self.patches(), "hosts": self.is_evacuated.then_some(["pve1", "pve3"]),
                "address_pool": self.is_placed.then_some(pool),
            }),
            nodes: self.nodes.iter().map(node).collect(),
            kubernetes: json!({ "timeouts": Self::timeouts() }),
            imports: self.imports.clone(),
            allow_destroy: self.may_destroy.then(|| CLUSTER.to_owned()).into_iter().collect(),
        }
    }

    pub fn hcl(&self) -> Cluster {
        let timeouts = Self::timeouts().to_string();
        let mut cluster = Cluster::of(0, 0).versions(self.talos, self.kubernetes).kubernetes("timeouts", &timeouts);
        cluster = cluster.set("control_plane_patches", &self.patches().to_string());
        cluster = cluster
            .set("vip", &format!("local.ip[{}]", self.vip))
            .set("ca_generation", &self.ca_generation().to_string());
        for node in &self.nodes {
            cluster = cluster.with(node).only_on(node, "timeouts", &timeouts);
            for (argument, value) in self.arguments(node) {
                cluster = cluster.only_on(node, argument, &value.to_string());
            }
        }
        let import = |(node, id)| format!("import {{\n  to = talos_proxmox_node.{node}\n  id = \"{id}\"\n}}\n");
        cluster.and(&self.imports.iter().map(import).collect::<String>())
    }

    /// Holds the lab against this, and against everything that must never have happened.
    pub fn check(&self, lab: &Lab) -> Result<(), String> {
        let (report, vms) = (lab.report(), lab.vms());
        same("violations", report.violations, vec![])?;
        same("VMs", sorted(vms.iter().map(|vm| vm.name.as_str())), self.nodes.clone())?;
        let files = lab.files().into_iter().map(|file| file.volid).filter(|file| !file.contains("nocloud-amd64"));
        same("files other than images", sorted(files), vec![])?;
        let disks = vms.len() + if vms.is_empty() { 0 } else { 1 + usize::from(self.is_reinstalled) };
        same("disks", lab.volumes().len(), disks)?;
        let control_planes = self.nodes.iter().filter(|node| node.starts_with("cp"));
        same("etcd's members", report.etcd_members, sorted(control_planes.map(ToString::to_string)))?;
        if self.nodes.is_empty() {
            return Ok(());
        }

        same(
            "more than one node of a role down",
            report.max_control_planes_down.max(lab.max_workers_down()) > 1,
            false,
        )?;
        same("workers that were cut off", report.cut_off, [].into())?;
        same("nodes that went down undrained", report.undrained_reboots, vec![])?;
        same("API servers down at once", Some(self.most_api_servers_down(lab)).filter(|most| *most > 1), None)?;
        let hosts = |role| BTreeSet::from_iter(vms.iter().filter(|vm| vm.name.starts_with(role)).map(|vm| &vm.host));
        if self.is_placed {
            same("hosts of the control planes and of the workers", (hosts("cp").len(), hosts("w").len()), (3, 2))?;
        }
        same("VMs on a host that was emptied", self.is_evacuated && vms.iter().any(|vm| vm.host == "pve2"), false)?;
        let registered = lab.kubernetes_nodes();
        same("Nodes", sorted(registered.iter().map(|node| node.name.as_str())), self.nodes.clone())?;
        let unfit = registered.iter().filter(|node| node.unschedulable || !node.ready);
        same("Nodes that are cordoned or not Ready", sorted(unfit.map(|node| &node.name)), vec![])?;
        let kubernetes = format!("v{}", self.kubernetes);
        let proxy = lab.add_on_image("kube-proxy").unwrap_or_default();
        same("kube-proxy", proxy.rsplit(':').next(), Some(&kubernetes))?;
        for vm in &vms {
            let (name, notes) = (&vm.name, &vm.config["description"]);
            let talos = lab.node(name).map(|node| node.version);
            same(&format!("Talos on {name}"), talos, Some(format!("v{}", self.talos_of(name))))?;
            let others = lab.kubernetes_versions(name).into_iter().filter(|(_, version)| *version != kubernetes);
            same(&format!("other versions of Kubernetes on {name}"), sorted(others), vec![])?;
            let has_flag = lab.api_server_flags(name).iter().any(|flag| flag.starts_with("--audit-log-maxage"));
            same(&format!("the flag on {name}"), has_flag, self.audit_days.is_some() && name.starts_with("cp"))?;
            let node = lab.node(name).ok_or(format!("{name} is off"))?;
            let config = node.active_config.unwrap_or_default();
            same(&format!("an old CA on {name}"), config.contains("acceptedCAs") || !node.pods_trust_api, false)?;
            let vips = [10, 20].map(|number| config.contains(&format!("name: {}\n", lab.address(number))));
            same(
                &format!("VIPs of {name}"),
                vips,
                [10, 20].map(|number| name.starts_with("cp") && number == self.vip),
            )?;
            let is_done = [r#""stage":"ready""#, r#""bootstrap":"done""#].iter().all(|mark| notes.contains(mark))
                && !["\"step\"", "\"seed\""].iter().any(|mark| notes.contains(mark));
            same(&format!("unfinished work on {name}"), Some(notes).filter(|_| !is_done), None)?;
        }
        same("SCSI on cp-1", vms.iter().any(|vm| vm.config.contains_key("scsi0")), self.bus == "scsi")?;
        same("UEFI on cp-2", vms.iter().any(|vm| vm.config.contains_key("efidisk0")), self.is_reinstalled)
    }

    fn most_api_servers_down(&self, lab: &Lab) -> usize {
        let mut down = BTreeSet::new();
        let counts = lab.shifts().into_iter().map(|Shift { duty, is_served }| {
            if matches!(&duty, Duty::ApiServer(node) if self.nodes.contains(&node.as_str())) {
                _ = if is_served { down.remove(&duty) } else { down.insert(duty) };
            }
            down.len()
        });
        counts.max().unwrap_or_default()
    }
}

fn sorted<T: Ord>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut items = Vec::from_iter(items);
    items.sort();
    items
}

fn same<T: PartialEq + Debug>(what: &str, found: T, wanted: T) -> Result<(), String> {
    if found == wanted { Ok(()) } else { Err(format!("{what}: {found:?}, not {wanted:?}")) }
}
