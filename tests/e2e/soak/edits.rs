//! Edits of the configuration, right and wrong.

use std::fmt;

use fastrand::Rng;
use serde_json::{Value, json};
use talos_lab::Lab;

use crate::driver::{CLUSTER, Config};

/// Stands in a mistyped patch. No diagnostic may repeat it.
pub const SECRET: &str = "hunter2";
const TIMEOUT: &str = "45s";
const NOTES: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: notes}}";

#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Set(Setting),
    /// One that cannot work, and that its author mends before settling.
    Typo(Setting),
    Add(String),
    Remove(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// The cluster, or the start of the names of nodes.
    pub whose: String,
    pub argument: &'static str,
    /// For `network`, what is added to the node's first NIC, and any further NICs. Null unsets it.
    pub value: Value,
}

pub fn patch(patch: Value) -> Value {
    json!([patch.to_string()])
}

fn of_nodes() -> Vec<(&'static str, Value)> {
    let storage = |mtu: Option<u16>| json!({ "dhcp": false, "mtu": mtu });
    vec![
        ("description", json!("Notes.")),
        ("tags", json!(["a", "b"])),
        ("pool", json!("team")),
        ("host", json!("pve2")),
        ("migration", json!("restart")),
        ("cores", json!(4)),
        ("sockets", json!(2)),
        ("cpu_type", json!("host")),
        ("cpu_flags", json!(["+aes"])),
        ("numa", json!(true)),
        ("memory_mib", json!(6144)),
        ("balloon_mib", json!(2048)),
        ("machine", json!("pc")),
        ("firmware", json!("uefi")),
        ("secure_boot", json!(true)),
        ("tpm", json!(true)),
        ("agent", json!(false)),
        ("start_on_boot", json!(false)),
        ("protection", json!(false)),
        ("startup", json!({ "order": 2 })),
        ("disk", json!({ "size_gib": 40 })),
        ("disk", json!({ "cache": "writeback" })),
        ("data_disks", json!({ "data": { "size_gib": 4 } })),
        ("data_disks", json!({ "data": { "size_gib": 4 }, "logs": { "size_gib": 2, "bus": "sata" } })),
        ("network", json!([{}, storage(None)])),
        ("network", json!([{ "mtu": 1450 }, storage(Some(1450))])),
        ("pci", json!([{ "mapping": "gpu" }])),
        ("firewall", json!({ "input_policy": "ACCEPT", "rules": [{ "protocol": "tcp", "ports": "22" }] })),
        ("started", json!(false)),
        ("extra_config", json!({ "keyboard": "de" })),
        ("talos_version", json!("1.13.4")),
        ("extensions", json!(["iscsi-tools"])),
        ("kernel_args", json!(["quiet"])),
        ("install", json!("iso")),
        ("install_generation", json!(1)),
        ("drain", json!("force")),
        ("nameservers", json!(["192.0.2.53"])),
        ("labels", json!({ "node-role.kubernetes.io/storage": "" })),
        ("taints", json!({ "slow": "PreferNoSchedule" })),
        ("patches", patch(json!({ "machine": { "sysctls": { "vm.swappiness": "1" } } }))),
        ("patches", patch(json!({ "machine": { "env": { "NOTE": "a" } } }))),
    ]
}

fn of_the_cluster() -> Vec<(&'static str, Value)> {
    vec![
        ("talos_version", json!("1.13.4")),
        ("kubernetes_version", json!("1.35.2")),
        ("config_contract", json!("1.11")),
        ("extensions", json!(["lldpd"])),
        ("kube_proxy", json!(false)),
        ("nameservers", json!(["192.0.2.54"])),
        ("search_domains", json!(["example.com"])),
        ("cert_sans", json!(["k8s.example.com"])),
        ("schedule_on_control_planes", json!(true)),
        ("patches", patch(json!({ "machine": { "env": { "SITE": "a" } } }))),
        ("control_plane_patches", patch(json!({ "cluster": { "apiServer": { "extraArgs": { "v": "2" } } } }))),
        ("worker_patches", patch(json!({ "machine": { "kubelet": { "extraArgs": { "v": "2" } } } }))),
        (
            "control_plane_patches",
            patch(json!({ "cluster": { "inlineManifests": [{ "name": "notes", "contents": NOTES }] } })),
        ),
        ("rollout", json!({ "max_unavailable_workers": 2 })),
    ]
}

fn typos() -> Vec<(bool, &'static str, Value)> {
    let of_cluster = [("machine_secrets", json!(1)), ("talos_version", json!("1.12.99")), ("dns_domain", json!("a.b"))];
    let of_nodes = [
        ("network", json!([{}, { "dhcp": false, "bridge": "vmbr9" }])),
        ("pci", json!([{ "mapping": "gpo" }])),
        ("pool", json!("taem")),
        ("disk", json!({ "storage": "local-lvn" })),
        ("cpu_flags", json!(["+aez"])),
        ("cores", json!(4000)),
        ("extra_config", json!({ "keyboard": SECRET })),
        ("patches", json!([format!("machine: {{registries: {{config: {{a: {{auth: {{password: a,{SECRET}}}}}}}}}}}")])),
    ];
    let of_cluster = of_cluster.into_iter().map(|(argument, value)| (true, argument, value));
    of_cluster.chain(of_nodes.into_iter().map(|(argument, value)| (false, argument, value))).collect()
}

/// The configuration that a story begins with. Its first worker has a data disk.
pub fn first(lab: &Lab, nodes: &[String]) -> Config {
    let mut config = Config { cluster: usual(lab, CLUSTER), ..Config::default() };
    config.kubernetes = json!({ "timeouts": config_timeouts() });
    config.nodes.extend(nodes.iter().map(|name| (name.clone(), usual(lab, name))));
    config
}

fn config_timeouts() -> Value {
    json!({ "create": TIMEOUT, "update": TIMEOUT, "delete": TIMEOUT })
}

fn usual(lab: &Lab, name: &str) -> Value {
    if name == CLUSTER {
        return json!({ "name": name, "vip": lab.address(10), "talos_version": "1.12.6", "kubernetes_version": "1.34.3" });
    }
    let mut node = Config::node(lab, name);
    node["timeouts"] = config_timeouts();
    node["data_disks"] = (name == "w-1").then(|| json!({ "data": { "size_gib": 4 } })).into();
    node
}

impl Edit {
    pub fn draw(random: &mut Rng, nodes: &[String]) -> Self {
        let node = nodes[random.usize(..nodes.len())].clone();
        let whose = |of_cluster: bool, roll: u8| match roll {
            _ if of_cluster => CLUSTER.to_owned(),
            0 => "cp".to_owned(),
            1 => "w".to_owned(),
            _ => node.clone(),
        };
        match (random.u8(..20), random.u8(..4)) {
            (0, _) => Self::Add(["cp-6", "w-4"][random.usize(..2)].to_owned()),
            (1, _) => Self::Remove(node),
            (2..5, roll) => {
                let (of_cluster, argument, value) = random.choice(typos()).unwrap();
                Self::Typo(Setting { whose: whose(of_cluster, roll), argument, value })
            }
            (kind, roll) => {
                let (argument, value) = random.choice(if kind < 9 { of_the_cluster() } else { of_nodes() }).unwrap();
                Self::Set(Setting { whose: whose(kind < 9, roll), argument, value })
            }
        }
    }

    pub fn apply(&self, lab: &Lab, config: &mut Config) {
        match self {
            Self::Add(name) => drop(config.nodes.entry(name.clone()).or_insert_with(|| usual(lab, name))),
            // A cluster without a control plane is a destroy, which no story is about.
            Self::Remove(name) if config.nodes.keys().any(|other| other != name && other.starts_with("cp")) => {
                config.nodes.remove(name);
            }
            Self::Remove(_) => {}
            Self::Set(setting) | Self::Typo(setting) if setting.whose == CLUSTER => {
                config.cluster[setting.argument] = setting.value.clone();
            }
            Self::Set(Setting { whose, argument, value }) | Self::Typo(Setting { whose, argument, value }) => {
                for (name, node) in config.nodes.iter_mut().filter(|(name, _)| name.starts_with(whose)) {
                    node[argument] = value.clone();
                    if let Some(nic) = node[argument][0].as_object().filter(|_| *argument == "network").cloned() {
                        let mut first = Config::node(lab, name)["network"][0].take();
                        first.as_object_mut().unwrap().extend(nic);
                        node[argument][0] = first;
                    }
                }
            }
        }
    }
}

impl fmt::Display for Edit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(Setting { whose, argument, value }) => write!(f, "set {argument} = {value} on {whose}"),
            Self::Typo(Setting { whose, argument, value }) => write!(f, "mistype {argument} = {value} on {whose}"),
            Self::Add(name) => write!(f, "add {name}"),
            Self::Remove(name) => write!(f, "remove {name}"),
        }
    }
}

/// A new argument has to be given a value above, or a reason here.
#[test]
fn stories_edit_every_argument_but_these() {
    // A story knows a node by these; the others need a file, root, or a node without a cluster.
    let identity = ["name", "hostname", "role", "vm_id", "cluster", "timeouts"];
    let others = ["image", "image_storage", "installer_image", "schematic_id", "hugepages", "nocloud"];
    // They are fixed, as `dns_domain` is; and without a CNI no Node is ever Ready.
    let of_cluster = ["name", "service_account_issuer", "pod_subnets", "service_subnets", "cni"];
    // These take two applies, and `make faults` has them.
    let of_cluster = [&of_cluster[..], &["endpoint", "vip", "ca_generation"]].concat();
    // A story names every host and address. `placement` has tests of its own for these.
    let placement = ["hosts", "ha", "address_pool", "address_pool6", "region"];
    let driver = crate::driver::Driver::new(super::play::new_lab(crate::driver::lab_options()));
    let mistyped = typos().into_iter().filter(|(of_cluster, ..)| *of_cluster).map(|(_, argument, _)| argument);
    let names = |table: Vec<(&'static str, Value)>| table.into_iter().map(|(argument, _)| argument);
    for (resource, known) in [
        ("w-1", Vec::from_iter(names(of_nodes()).chain(identity).chain(others))),
        (CLUSTER, Vec::from_iter(names(of_the_cluster()).chain(mistyped).chain(of_cluster))),
    ] {
        let mut missing = driver.arguments(resource);
        missing.retain(|argument| !known.contains(&argument.as_str()) && !placement.contains(&argument.as_str()));
        assert_eq!(missing, [""; 0], "{resource}");
    }
}
