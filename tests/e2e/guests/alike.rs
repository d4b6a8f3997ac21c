//! What a node and a plain VM do alike, since they share one lifecycle.

use talos_lab::{Effect, Rule};

use super::servers::qcow2;
use super::{configure, vm_with};
use crate::harness::{Cli, Cluster, Project};

/// A project whose storage has the image of [`web`].
pub fn with_image(cli: Cli) -> Project {
    let project = Project::new(cli);
    project.lab().put_file("pve1", "local:import/debian.qcow2", &qcow2());
    project
}

/// A VM with a system, which shuts down when it is asked to.
pub fn web(arguments: &str) -> String {
    let arguments = format!(r#"name = "web"; host = "pve1"; image = "local:import/debian.qcow2"; {arguments}"#);
    format!("resource \"talos_proxmox_vm\" \"web\" {{\n{}\n}}\n", arguments.replace("; ", "\n"))
}

#[test]
fn hardware_that_is_pending_is_drift_and_nodes_restart_for_it_in_turn() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(3, 0));
    project.configure(&cluster).apply().succeeds();
    let lab = project.lab();
    for name in ["cp-1", "cp-2"] {
        lab.edit_vm(name, &[("cores", "4")], &[]);
    }
    project.configure(cluster.only_on("cp-1", "cores", "4").only_on("cp-2", "cores", "4"));
    project.converge().says("#2: mend: some settings wait for a restart; drain; reboot\"");
    for name in ["cp-1", "cp-2"] {
        vm_with(&project, name, &[("cores", "4")]);
    }
    let report = lab.report();
    assert_eq!(Vec::from_iter(report.reboots), [("cp-1".to_owned(), 1), ("cp-2".to_owned(), 1)]);
    assert_eq!((report.max_control_planes_down, lab.undrained_reboots()), (1, vec![]));
}

#[test]
fn a_node_is_not_restarted_for_what_became_pending_after_the_plan() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(1, 0));
    project.configure(&cluster).apply().succeeds();
    project.configure(cluster.on("cp-1", "tags", r#"["a"]"#)).run(&["plan", "-out=plan"]).succeeds();
    project.lab().edit_vm("cp-1", &[("keyboard", "de")], &[]);
    project.run(&["apply", "plan"]).succeeds();
    assert!(project.lab().report().reboots.is_empty());
    project.plan().says("some settings wait for a restart; drain; reboot").says("This restart is an outage");
}

#[test]
fn a_dropped_tpm_leaves_nothing_that_blocks_a_destroy() {
    let project = with_image(Cli::Tofu);
    configure(&project, &web("tpm = true")).apply().succeeds();
    configure(&project, &web("tpm = false")).converge();
    assert_eq!(project.lab().volumes().len(), 1, "the boot disk");
    project.destroy().succeeds();
    assert_eq!((project.lab().vms(), project.lab().volumes()), (vec![], vec![]));
}

#[test]
fn one_apply_mends_a_failed_create_before_destroy() {
    for cli in [Cli::Tofu, Cli::Terraform] {
        let project = with_image(cli);
        project.lab().inject(Rule::proxmox("POST", "/status/start").times(1), Effect::fail_task("start failed"));
        configure(&project, &web("lifecycle { create_before_destroy = true }")).apply().fails_with("start failed");
        project.converge().says("was left alone");
        assert_eq!((project.lab().vm("web").unwrap().running, project.lab().report().vms_created), (true, 1));
    }
}
