//! What a refresh or a plan hands to an apply as private data gets there through a real CLI too.

use crate::harness::{Cli, Cluster, Project, with_both_clis};

with_both_clis!(a_saved_plan_is_held_to_what_it_names);

fn a_saved_plan_is_held_to_what_it_names(cli: Cli) {
    let (project, cluster) = (Project::new(cli), Cluster::of(1, 1));
    project.configure(&cluster).apply().succeeds();
    let lab = project.lab();
    let save = |flags: &[&str]| project.run(&[&["plan", "-out=saved"], flags].concat());
    let apply = || project.run(&["apply", "saved"]);

    project.configure(cluster.clone().on("w-1", "description", r#""Notes.""#));
    save(&[]).succeeds().never_says("reboot");
    lab.edit_vm("w-1", &[("cores", "6")], &[]);
    apply().fails_with("The plan is out of date");
    assert_eq!(lab.report().reboots, [].into());

    // Only the private data says that this plan has seen the pending cores.
    project.configure(cluster.clone().on("w-1", "cores", "6"));
    save(&[]).succeeds().says("some settings wait for a restart; drain; reboot");
    apply().succeeds();
    assert_eq!((lab.report().reboots["w-1"], lab.vm("w-1").unwrap().pending.len()), (1, 0));

    project.configure(cluster.on("w-1", "disk", r#"{ storage = "local-lvn" }"#));
    save(&["-replace=talos_proxmox_node.w-1"]).succeeds();
    apply().fails_with("no enabled storage local-lvn");
    assert_eq!(lab.report().vms_deleted, 0);
    assert!(lab.kubernetes_nodes().iter().all(|node| !node.unschedulable));
}
