//! No edit costs data unasked.

use serde_json::json;
use talos_lab::Rule;

use super::{START, Scene, apply, ctrl_c, replacing};
use crate::driver::CLUSTER;
use crate::guests::configure;
use crate::harness::{Cli, Cluster, Project};
use crate::soak::hand::Meddling;
use crate::soak::story::Step;

#[test]
fn the_secrets_of_another_cluster_are_refused_at_plan() {
    let mut scene = Scene::of(1, 0);
    let error = scene.set(CLUSTER, "machine_secrets", json!(1)).cannot_plan("This would destroy a cluster");
    assert!(error.contains("TALOS_ALLOW_DESTROY=prod"), "{error}");
}

#[test]
fn a_renamed_cluster_is_told_of_moved_and_never_made_again() {
    let (mut project, cluster) = (Project::new(Cli::Tofu), Cluster::of(0, 0).unbootstrapped().to_string());
    project.configure(&cluster).apply().succeeds();
    let renamed = cluster.replace(r#""talos_proxmox_cluster" "prod""#, r#""talos_proxmox_cluster" "main""#);
    project.configure(&renamed).plan().fails_with("add a `moved` block");
    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    project.plan().fails_with("A cluster would be destroyed and made again");
    let moved = "moved {\nfrom = talos_proxmox_cluster.prod\nto = talos_proxmox_cluster.main\n}";
    project.configure(renamed + moved).plan().succeeds().says("0 to add, 0 to change, 0 to destroy");
}

#[test]
fn a_node_that_was_untainted_in_mid_boot_is_finished_and_keeps_its_data_disk() {
    let mut scene = Scene::of(1, 0);
    scene.add("w-1").fails(ctrl_c(apply(), START), "interrupted");
    scene.then(Step::Untaint).plans("w-1", "its creation did not end");
    scene.fails(replacing(&["w-1"]), "TALOS_ALLOW_DESTROY=prod/w-1");
    scene.set(CLUSTER, "kubernetes_version", json!("1.35.2")).succeeds(apply()).settles();
    assert_eq!(scene.lab.report().vms_created, 2);
}

#[test]
fn a_vm_that_was_untainted_in_mid_boot_is_finished_and_keeps_its_data_disk() {
    let project = Project::new(Cli::Tofu);
    let vm = "name = \"db\"\nhost = \"pve1\"\nagent = false\ndata_disks = { data = { size_gib = 4 } }";
    configure(&project, &format!("resource \"talos_proxmox_vm\" \"db\" {{\n{vm}\n}}"));
    project.interrupt(Rule::proxmox("POST", "/status/start"), "INT").fails_with("interrupted");
    project.run(&["untaint", "talos_proxmox_vm.db"]).succeeds();
    project.run(&["apply", "-auto-approve", "-replace=talos_proxmox_vm.db"]).fails_with("TALOS_ALLOW_DESTROY=vm/db");
    project.converge().says("its creation did not end");
    assert!(project.lab().vm("db").unwrap().config["description"].contains(r#""stage":"ready""#));
    assert_eq!(project.lab().report().vms_created, 1);
}

#[test]
fn a_detached_data_disk_is_attached_again_or_named() {
    let mut scene = Scene::of(1, 1);
    let volume = scene.lab.vm("w-1").unwrap().config["virtio1"].split(',').next().unwrap().to_owned();
    scene.by_hand(Meddling::DetachDataDisk, "w-1").set("w-1", "cores", json!(4));
    assert!(scene.plan().changes["w-1"].words().ends_with(&format!("attach {volume} again; drain; reboot")));
    scene.settles();

    scene.lab.edit_vm("w-1", &[("scsi3", "local-lvm:1")], &[]);
    scene.lab.edit_vm("w-1", &[], &["scsi3", "virtio1"]);
    assert!(scene.fails(apply(), "A disk is missing").contains(&volume));
    scene.lab.edit_vm("w-1", &[("virtio1", &format!("{volume},serial=data"))], &[]);
    scene.settles();
}
