//! New versions of Talos and Kubernetes roll through a running cluster.

use std::time::Duration;

use talos_lab::{Component, Effect, Event, Rule};

use crate::harness::{Cli, Cluster, Project, eventually};

fn built(cluster: &Cluster) -> Project {
    let project = Project::new(Cli::Tofu);
    project.configure(cluster).apply().succeeds();
    project
}

fn versions(project: &Project) -> Vec<String> {
    let mut names: Vec<String> = project.lab().vms().into_iter().map(|vm| vm.name).collect();
    names.sort();
    names.iter().map(|name| project.lab().node(name).map_or("down".to_owned(), |node| node.version)).collect()
}

#[test]
fn talos_goes_one_node_at_a_time_by_both_apis_behind_a_canary() {
    let cluster = Cluster::of(3, 2);
    let project = built(&cluster);
    let lab = project.lab();
    lab.add_pod("web", "w-1");
    let key = |config: String| config.lines().find(|line| line.contains("secretbox")).map(str::to_owned);
    let key_before = key(lab.node("cp-1").unwrap().config.unwrap());

    project
        .configure(cluster.clone().on("w-1", "talos_version", r#""1.13.4""#))
        .converge()
        .says("#2: upgrade Talos 1.12.6 -> 1.13.4; drain; reboot");
    assert_eq!(versions(&project), ["v1.12.6", "v1.12.6", "v1.12.6", "v1.13.4", "v1.12.6"]);
    // Only 1.13 knows this document, so no node may be sent it before its upgrade.
    let newer = r#"["{apiVersion: v1alpha1, kind: BlackholeRouteConfig, name: 198.51.100.0/24}"]"#;
    project.configure(cluster.clone().versions("1.13.4", "1.34.3").set("patches", newer)).converge();
    let latest = cluster.versions("1.14.1", "1.35.2").set("patches", newer);
    project.configure(latest).converge();

    assert_eq!(versions(&project), ["v1.14.1"; 5]);
    assert_eq!(lab.kubernetes_versions("w-2")[&Component::Kubelet], "v1.35.2");
    assert!(lab.talos_calls().iter().any(|call| call.path.ends_with("LifecycleService/Upgrade")));
    assert_eq!((lab.report().max_control_planes_down, lab.max_workers_down()), (1, 1));
    assert_eq!((lab.refused_applies(), lab.undrained_reboots()), (vec![], vec![]));
    assert!(lab.report().reboots.values().all(|reboots| *reboots == 2), "{:?}", lab.report());
    assert_eq!(key(lab.node("cp-1").unwrap().config.unwrap()), key_before);
    assert_eq!(project.instance("prod")["attributes"]["config_contract"], "1.12");
}

#[test]
fn new_contents_arrive_at_the_same_version_by_both_apis_and_the_address_survives() {
    for talos in ["1.9.6", "1.13.4"] {
        let cluster = Cluster::of(1, 0).versions(talos, "1.32.4");
        let project = built(&cluster);
        let fuller = cluster.set("extensions", r#"["iscsi-tools"]"#).on("cp-1", "kernel_args", r#"["quiet"]"#);
        project.configure(fuller).converge().says("This restart is an outage");
        let node = project.lab().node("cp-1").unwrap();
        assert!(node.extensions.iter().any(|name| name.ends_with("iscsi-tools")));
        assert_eq!(project.instance("cp-1")["attributes"]["schematic_id"], node.schematic.unwrap());
        assert_eq!((node.platform.as_str(), node.addresses[0]), ("nocloud", project.lab().address(11).into()));
    }
}

#[test]
fn a_wrong_platform_and_an_unsupported_path_are_refused_at_plan() {
    let cluster = Cluster::of(1, 0).versions("1.9.6", "1.32.4");
    let project = built(&cluster);
    let metal = format!("\"factory.example/installer/{}:v1.9.6\"", "a".repeat(64));
    project.configure(cluster.clone().on("cp-1", "installer_image", &metal)).plan().fails_with("platform `metal`");
    let ahead = cluster.clone().versions("1.11.5", "1.32.4");
    project.configure(&ahead).plan().succeeds().says("upgrade Talos 1.9.6 -> 1.10.9 -> 1.11.5");
    let own = ahead.on("cp-1", "installer_image", r#""registry.example/talos:v1.11.5""#);
    project.configure(own).plan().fails_with("its `installer_image` has only one release");
    project.configure(cluster.versions("1.10.5", "1.31.1")).plan().fails_with("Unsupported Kubernetes upgrade");
}

#[test]
fn the_halfway_pair_is_refused_at_plan() {
    let cluster = Cluster::of(1, 0).versions("1.12.6", "1.30.5");
    built(&cluster)
        .configure(cluster.versions("1.13.4", "1.31.2"))
        .plan()
        .fails_with(r#"1. talos_version = "1.12.6", kubernetes_version = "1.31.2""#);
}

#[test]
fn a_contract_bump_keeps_the_encryption_key() {
    let cluster = Cluster::of(1, 1).versions("1.14.1", "1.35.2").set("config_contract", r#""1.13""#);
    let project = built(&cluster);
    project.configure(cluster.set("config_contract", r#""1.14""#)).converge();
    let secrets = project.instance("prod")["attributes"]["machine_secrets"].clone();
    let config = project.lab().node("cp-1").unwrap().config.unwrap();
    assert!(
        config.contains("name: key2")
            && config.contains(secrets["secrets"]["secretbox_encryption_secret"].as_str().unwrap())
    );
}

#[test]
fn a_rollback_is_a_failure_and_a_bad_image_costs_one_worker() {
    let cluster = Cluster::of(1, 3).on("w-", "timeouts", r#"{ update = "10s" }"#);
    let project = built(&cluster);
    let lab = project.lab();
    lab.break_upgrade("w-1");
    project
        .configure(cluster.clone().on("w-1", "talos_version", r#""1.12.7""#))
        .apply()
        .fails_with("w-1 was upgraded, but");
    lab.clear_faults();
    project.configure(&cluster).converge().says("an earlier change did not end");

    ["w-1", "w-2", "w-3"].into_iter().for_each(|name| lab.kill_on_upgrade(name));
    project.configure(cluster.on("w-", "talos_version", r#""1.12.8""#)).apply().fails_with("The rollout has stopped");
    // The order of the rollout has chosen the victim. Its mending times out, and the others wait for that in vain.
    let is_spared = |name: &&str| lab.vm(name).unwrap().console.iter().all(|line| !line.contains("Kernel panic"));
    let (spared, dead): (Vec<_>, Vec<_>) = ["w-1", "w-2", "w-3"].into_iter().partition(is_spared);
    let ([spared, _], [dead]) = (&spared[..], &dead[..]) else { panic!("{dead:?} are dead") };
    let stalled = format!("an earlier change to {dead} has not ended well");
    crate::harness::end_leases(lab);
    let mending = project.apply();
    mending.fails_with(&format!("Could not update node {dead}")).says("not done after 10s").says(&stalled);
    assert_eq!(mending.text().matches("Could not update node").count(), 1);
    crate::harness::end_leases(lab);
    project.run(&["apply", "-auto-approve", &format!("-target=talos_proxmox_node.{spared}")]).fails_with(&stalled);
    assert_eq!(versions(&project).iter().filter(|version| *version == "v1.12.6").count(), 3);
    assert_eq!(lab.max_workers_down(), 1);
}

#[test]
fn an_apply_killed_in_a_legacy_upgrade_does_not_cost_a_second_control_plane() {
    let cluster = Cluster::of(3, 0);
    let project = built(&cluster);
    project.configure(cluster.versions("1.12.7", "1.34.3")).interrupt(Rule::talos("MachineService/Upgrade"), "KILL");
    project.apply().succeeds();
    project.assert_no_changes();
    assert_eq!(
        (versions(&project), project.lab().report().max_control_planes_down),
        (vec!["v1.12.7".to_owned(); 3], 1)
    );
}

#[test]
fn two_applies_at_once_take_one_control_plane_down() {
    let cluster = Cluster::of(3, 0);
    let project = built(&cluster);
    std::fs::copy(project.path("terraform.tfstate"), project.path("other.tfstate")).unwrap();
    project.configure(cluster.versions("1.12.7", "1.34.3"));
    let apply = |state: &str, node: &str| {
        project.start(&[
            "apply",
            "-auto-approve",
            &format!("-state={state}"),
            &format!("-target=talos_proxmox_node.{node}"),
        ])
    };
    let held = project.lab().inject(Rule::talos("MachineService/Upgrade").on("cp-1"), Effect::Hold);
    let first = apply("terraform.tfstate", "cp-1");
    assert!(held.wait_until_hit(Duration::from_secs(120)));
    let reads = || {
        project.lab().talos_calls().iter().filter(|call| call.node == "cp-2" && call.path.ends_with("/Read")).count()
    };
    let (before, second) = (reads(), apply("other.tfstate", "cp-2"));
    eventually("the second apply has looked a few times", || reads() > before + 5);
    assert!(!project.lab().history().contains(&Event::Cordon { node: "cp-2".into() }));

    held.release();
    first.wait().succeeds();
    second.wait().succeeds();
    assert_eq!(
        (versions(&project), project.lab().report().max_control_planes_down),
        (["v1.12.7", "v1.12.7", "v1.12.6"].map(String::from).to_vec(), 1)
    );
}

#[test]
fn kubernetes_moves_in_upstreams_order_and_a_new_worker_never_gets_ahead() {
    let cluster = Cluster::of(3, 3);
    let project = built(&cluster);
    let (lab, newer) = (project.lab(), cluster.versions("1.12.6", "1.35.2"));
    let start = lab.history().len();
    let refused = lab.inject(Rule::talos("/ApplyConfiguration").on("cp-2"), Effect::refuse(13, "broken"));
    project.configure(&newer).apply().fails_with("broken");
    project.configure(newer.with("w-4")).apply().fails_with("broken");
    assert_eq!(lab.kubernetes_versions("w-4")[&Component::Kubelet], "v1.34.3");

    refused.release();
    project.converge();
    let moved = lab.history().into_iter().skip(start).filter_map(|event| match event {
        Event::ComponentVersion { node, component, version } if version == "v1.35.2" => Some((component, node)),
        _ => None,
    });
    let moved: Vec<_> = moved.collect();
    assert!(moved.len() >= 16 && moved.is_sorted(), "{moved:?}");
    assert!(lab.add_on_image("kube-proxy").unwrap().ends_with(":v1.35.2"));
    assert!(lab.report().reboots.values().all(|reboots| *reboots == 0));
}
