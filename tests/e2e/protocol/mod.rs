//! Identities, lists and actions, through Terraform; and the oldest CLIs, which have none of them.

mod actions;
mod identity;
mod query;

use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project};

/// Built by the newest Terraform, whose state has identities, and then taken on by each of the oldest CLIs.
#[test]
fn the_oldest_clis_carry_a_cluster_on() {
    let mut project = Project::with(Cli::Terraform, lab_options());
    let reboot = |round: u8| {
        format!(
            "resource \"talos_reboot\" \"w\" {{\n cluster = talos_proxmox_cluster.prod.handle\n \
             nodes = [talos_proxmox_node.w-1.member]\n triggers = {{ round = {round} }}\n}}"
        )
    };
    project.configure(Cluster::of(1, 1)).apply().succeeds();
    assert_eq!(project.instance("w-1")["identity"]["vm_id"], project.lab().vm("w-1").unwrap().id);
    for (cli, round) in [(Cli::OldTerraform, 1), (Cli::OldTofu, 2)] {
        project.switch_to(cli);
        project
            .configure(Cluster::of(1, 1).on("w-1", "tags", &format!("[\"r{round}\"]")).and(&reboot(round)))
            .converge();
        assert_eq!(project.lab().report().reboots["w-1"], usize::from(round));
        assert_eq!(project.lab().vm("w-1").unwrap().config["tags"], format!("r{round}"));
    }
    project.tear_down();
}
