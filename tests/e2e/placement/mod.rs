//! Hosts and addresses that the provider chooses, and Proxmox's HA. All of it runs through real CLIs.

mod examples;
mod ha;
mod hosts;
mod pools;

use std::collections::BTreeMap;

use talos_lab::Lab;

use crate::harness::Cluster;

/// A pool of the lab's addresses from the `first` to the `last`.
fn pool(first: u32, last: u32) -> String {
    format!(r#"{{ ranges = ["${{local.ip[{first}]}}-${{local.ip[{last}]}}"], prefix = 20, gateway = local.ip[1] }}"#)
}

/// A cluster that names no host and no address.
fn placed(control_planes: usize, workers: usize) -> Cluster {
    Cluster::of(control_planes, workers)
        .set("address_pool", &pool(11, 99))
        .on("", "host", "null")
        .on("", "network", "null")
}

/// How many of the VMs whose names begin so each host has.
fn spread(lab: &Lab, prefix: &str) -> BTreeMap<String, usize> {
    let vms = lab.vms().into_iter().filter(|vm| vm.name.starts_with(prefix));
    vms.fold(BTreeMap::new(), |mut counts, vm| {
        *counts.entry(vm.host).or_default() += 1;
        counts
    })
}

fn counts(lab: &Lab, prefix: &str) -> Vec<usize> {
    spread(lab, prefix).into_values().collect()
}

fn host_of(lab: &Lab, name: &str) -> String {
    lab.vm(name).unwrap().host
}

fn label(lab: &Lab, node: &str, name: &str) -> Option<String> {
    let mut node = lab.kubernetes_nodes().into_iter().find(|each| each.name == node)?;
    node.labels.remove(&format!("topology.kubernetes.io/{name}"))
}
