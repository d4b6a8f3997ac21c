//! Nodes come and go, and no ghost remains.

use crate::harness::{Cli, Cluster, Project};

#[track_caller]
fn assert_nodes(project: &Project, control_planes: usize, workers: usize) {
    let lab = project.lab();
    assert_eq!(lab.report().etcd_members.len(), control_planes);
    assert_eq!((lab.kubernetes_nodes().len(), lab.bootstrap_calls()), (control_planes + workers, 1));
}

#[test]
fn control_planes_go_from_one_to_five_and_back() {
    let mut project = Project::new(Cli::Tofu);
    for (control_planes, workers) in [(1, 1), (3, 2), (5, 2)] {
        project.configure(Cluster::of(control_planes, workers)).apply().succeeds();
    }
    project.lab().add_pod("web", "w-2");
    project.configure(Cluster::of(3, 1)).converge();
    assert_nodes(&project, 3, 1);
    assert_eq!(project.lab().undrained_reboots(), [""; 0]);

    project.configure(Cluster::of(1, 1)).apply().fails_with("keeps at least 2 of them");
    project.converge();
    assert_nodes(&project, 1, 1);

    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    project.configure(Cluster::of(5, 1)).apply().succeeds();
    project.configure(Cluster::of(3, 1)).converge();
    assert_nodes(&project, 3, 1);
    project.tear_down();
}

#[test]
fn a_live_a_dead_and_a_deleted_control_plane_are_rebuilt_under_the_same_kubeconfig() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(3, 0)).apply().succeeds();
    let kubeconfig = project.output("kubeconfig");
    project.replace(&["cp-1"]).succeeds().never_says("~ kubeconfig");
    project.lab().power_off("cp-2");
    project.replace(&["cp-2"]).succeeds();
    project.lab().delete_vm("cp-3");
    project.converge();
    assert_nodes(&project, 3, 0);
    assert_eq!((project.output("kubeconfig"), project.lab().report().vms_created), (kubeconfig, 6));
}

#[test]
fn replacing_every_control_plane_keeps_etcd_whatever_is_allowed() {
    for allowed in ["", "prod"] {
        let mut project = Project::new(Cli::Tofu);
        project.set_env("TALOS_ALLOW_DESTROY", allowed);
        project.configure(Cluster::of(3, 0)).apply().succeeds();
        project.lab().put_object("precious");
        project.configure(Cluster::of(3, 0).on("cp-", "disk", r#"{ bus = "scsi" }"#));
        for _ in 0..2 {
            project.apply().fails_with("began with 3 etcd members and keeps at least 2 of them");
        }
        project.apply().succeeds();
        assert_nodes(&project, 3, 0);
        assert!(
            project.lab().has_object("precious")
                && project.lab().vms().iter().all(|vm| vm.config.contains_key("scsi0"))
        );
    }
}

#[test]
fn a_tainted_second_member_does_not_stick() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(2, 0)).apply().succeeds();
    project.run(&["taint", "talos_proxmox_node.cp-2"]).succeeds();
    project.converge();
    assert_nodes(&project, 2, 0);
}

#[test]
fn a_ghost_is_removed_by_the_apply_that_upgrades() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(4, 0)).apply().succeeds();
    project.lab().delete_vm("cp-4");
    project.configure(Cluster::of(3, 0).versions("1.12.7", "1.34.3")).converge();
    assert_nodes(&project, 3, 0);
    assert_eq!(project.lab().node("cp-1").unwrap().version, "v1.12.7");
}

#[test]
fn with_a_host_off_others_change_and_once_it_is_lost_its_nodes_are_rebuilt() {
    let (mut project, cluster) = (Project::new(Cli::Tofu), Cluster::of(3, 2));
    project.configure(&cluster).apply().succeeds();
    project.lab().host_offline("pve1");
    let cluster = cluster.on("w-2", "cores", "4");
    project
        .configure(&cluster)
        .apply()
        .succeeds()
        .says("Node cp-1 could not be refreshed")
        .says("0 added, 1 changed, 0 destroyed");

    project.set_env("TALOS_LOST_HOSTS", "pve1");
    project.configure(cluster.without("w-1").on("cp-1", "host", r#""pve2""#)).converge();
    assert_nodes(&project, 3, 1);
}

#[test]
fn a_renamed_key_needs_moved_and_then_touches_nothing() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(1, 1));
    project.configure(&cluster).apply().succeeds();
    let renamed = cluster.to_string().replace(r#"node" "w-1""#, r#"node" "first""#).replace("node.w-1", "node.first");
    project.configure(&renamed).plan().fails_with("`moved` block");
    let moved = "moved {\n  from = talos_proxmox_node.w-1\n  to = talos_proxmox_node.first\n}";
    project.configure(format!("{renamed}\n{moved}")).converge().says("0 added, 0 changed, 0 destroyed");
}

#[test]
fn workers_in_a_second_state_join_and_are_upgraded_with_the_cluster() {
    let project = Project::new(Cli::Tofu);
    let exported = Cluster::of(1, 0)
        .and("output \"handle\" {\n  value = talos_proxmox_cluster.prod.handle\n  sensitive = true\n}");
    project.configure(&exported).apply().succeeds();
    let workers = r#"
        terraform {
          required_providers { talos = { source = "talos-proxmox/talos" } }
        }
        data "terraform_remote_state" "main" {
          backend = "local"
          config  = { path = "../terraform.tfstate" }
        }
        resource "talos_proxmox_node" "w" {
          cluster = data.terraform_remote_state.main.outputs.handle
          name    = "w-1"
          role    = "worker"
          host    = "pve2"
        }"#;
    project.write("workers/main.tf", workers);
    let apply_workers = || project.run(&["-chdir=workers", "apply", "-auto-approve"]);
    apply_workers().succeeds();
    assert_eq!(project.lab().report().files_with_secrets, [""; 0]);

    project.configure(exported.versions("1.12.6", "1.35.2")).converge();
    assert_eq!(project.lab().kubernetes_versions("w-1")[&talos_lab::Component::Kubelet], "v1.35.2");
    apply_workers().succeeds();
    project.run(&["-chdir=workers", "plan", "-detailed-exitcode"]).succeeds();
    assert_nodes(&project, 1, 1);
}
