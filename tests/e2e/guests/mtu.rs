//! Talos can set up the network that it saved before it reads a seed, and a seed without an MTU resets none.

use super::configure;
use crate::harness::{Cli, Cluster, Project};

#[test]
fn an_mtu_that_is_unset_is_gone_when_the_apply_ends() {
    let project = Project::new(Cli::Tofu);
    let (lab, nic) = (project.lab(), "[{ address = local.cidr[11], mtu = 1450 }]");
    project.configure(Cluster::of(1, 0).on("cp-1", "network", nic)).apply().succeeds();
    assert_eq!(lab.node("cp-1").unwrap().mtus["eth0"], 1450);

    let applied = project.configure(Cluster::of(1, 0)).converge();
    assert_eq!(lab.node("cp-1").unwrap().mtus, [].into());
    applied.says("reboot once more, since Talos can keep an unset MTU for one boot");
    assert_eq!((lab.report().reboots["cp-1"], lab.undrained_reboots()), (2, vec![]));
    project.assert_whole(1, &["cp-1"]);
}

#[test]
fn a_node_without_a_cluster_is_told_that_it_keeps_the_mtu() {
    let project = Project::new(Cli::Tofu);
    let node = |mtu: &str| {
        let nic = format!("{{ address = \"{}/20\", mtu = {mtu} }}", project.lab().address(11));
        let arguments = format!("name = \"a\"\nhost = \"pve1\"\ntalos_version = \"1.12.6\"\nnetwork = [{nic}]");
        format!("resource \"talos_proxmox_node\" \"a\" {{\n{arguments}\n}}\n")
    };
    configure(&project, &node("1450")).apply().succeeds();
    configure(&project, &node("1500")).plan().succeeds().never_says("keep its MTU");
    configure(&project, &node("null")).plan().succeeds().says("The node can keep its MTU for one boot");
}
