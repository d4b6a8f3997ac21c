//! Whether a cluster is as its configuration says, once the plan is empty.

use serde_json::Value;
use talos_lab::{Lab, Vm};

use super::judge::{Breach, expect};
use crate::driver::Config;

fn same<T: PartialEq + std::fmt::Debug>(what: &str, whose: &str, found: T, wanted: T) -> Result<(), Breach> {
    expect(
        found == wanted,
        &format!("the plan is empty, but {what} is not as configured"),
        (whose, &found, "not", &wanted),
    )
}

pub fn check(lab: &Lab, config: &Config) -> Result<(), Breach> {
    let mut vms = lab.vms();
    vms.sort_by(|a, b| a.name.cmp(&b.name));
    let names = || config.nodes.keys().cloned();
    same("the set of VMs", "", Vec::from_iter(vms.iter().map(|vm| vm.name.clone())), names().collect())?;
    for vm in &vms {
        hardware(vm, &config.nodes[&vm.name])?;
        if vm.running {
            software(lab, vm, config)?;
        }
    }
    let control_planes = names().filter(|name| name.starts_with("cp")).collect();
    same("etcd's membership", "", lab.report().etcd_members, control_planes)?;
    same("the set of seeds", "", lab.report().files_with_secrets, Vec::new())?;
    let mut nodes = lab.kubernetes_nodes();
    same("the set of Nodes", "", Vec::from_iter(nodes.iter().map(|node| node.name.clone())), names().collect())?;
    nodes.retain(|node| config.nodes[&node.name]["started"] != false && (node.unschedulable || !node.ready));
    same("a Node's readiness", "", Vec::from_iter(nodes.iter().map(|node| &node.name)), Vec::new())
}

fn hardware(vm: &Vm, node: &Value) -> Result<(), Breach> {
    let (name, key) = (&vm.name, |key: &str| vm.config.get(key).map(String::as_str));
    let count = |stem: &str| vm.config.keys().filter(|key| key.trim_end_matches(char::is_numeric) == stem).count();
    let length = |argument: &str| node[argument].as_array().map_or(0, Vec::len);
    same("a VM's power", name, vm.running, node["started"] != false)?;
    same("a VM's host", name, Some(vm.host.as_str()), node["host"].as_str())?;
    same("a VM's pool", name, vm.pool.as_deref(), node["pool"].as_str())?;
    same("a VM's pending hardware", name, Vec::from_iter(vm.pending.keys()), Vec::new())?;
    for (argument, own, default) in [("cores", "cores", 2), ("sockets", "sockets", 1), ("memory_mib", "memory", 4096)] {
        same(argument, name, key(own), Some(&node[argument].as_u64().unwrap_or(default).to_string()))?;
    }
    same("extra_config", name, key("keyboard"), node["extra_config"]["keyboard"].as_str())?;
    same("the number of NICs", name, count("net"), length("network"))?;
    same("the number of PCI devices", name, count("hostpci"), length("pci"))?;
    same("tpm", name, count("tpmstate") > 0, node["tpm"] == true)?;
    let data_disks = vm.config.values().filter(|value| value.contains("serial=")).count();
    same("the number of data disks", name, data_disks, node["data_disks"].as_object().map_or(0, |disks| disks.len()))?;
    same("a NIC's bridge", name, key("net0").is_some_and(|nic| nic.contains("bridge=vmbr0")), true)?;
    let boot_disk = format!("{}0", node["disk"]["bus"].as_str().unwrap_or("virtio"));
    same("the boot disk", name, key(&boot_disk).is_some(), true)?;
    same(
        "the boot order",
        name,
        key("boot").is_some_and(|order| order.starts_with(&format!("order={boot_disk}"))),
        true,
    )?;
    let notes = key("description").unwrap_or_default();
    let is_finished = notes.contains(r#""stage":"ready""#) && !(vm.running && notes.contains(r#""step""#));
    same("a VM's marker", name, Some(notes).filter(|_| !is_finished), None)
}

fn software(lab: &Lab, Vm { name, .. }: &Vm, config: &Config) -> Result<(), Breach> {
    let tag = |version: &Value| version.as_str().map(|version| format!("v{version}"));
    let (node, running) = (&config.nodes[name], lab.node(name));
    let talos = tag(&node["talos_version"]).or(tag(&config.cluster["talos_version"]));
    same("the version of Talos", name, running.as_ref().map(|node| node.version.clone()), talos)?;
    let mut others = lab.kubernetes_versions(name);
    others.retain(|_, version| Some(&*version) != tag(&config.cluster["kubernetes_version"]).as_ref());
    same("the version of Kubernetes", name, others, Default::default())?;
    let patches = [node["patches"].to_string(), config.cluster["patches"].to_string()].concat();
    let [booted, active] = running.map(|node| [node.booted_config, node.active_config]).unwrap_or_default();
    for (config, word) in [(&booted, "NOTE"), (&booted, "SITE"), (&active, "swappiness")] {
        let has = config.as_ref().is_some_and(|config| config.contains(word));
        same("the machine config", name, (word, has), (word, patches.contains(word)))?;
    }
    Ok(())
}
