//! The Kubernetes API and the workers keep serving.

use std::time::Duration;

use serde_json::json;
use talos_lab::{Duty, Effect, Event, Rule};

use super::{START, Scene, apply, ctrl_c, replacing};
use crate::driver::{CLUSTER, Config, Driver, Flags};
use crate::harness::{Cli, Cluster, Project, eventually};
use crate::soak::edits::patch;
use crate::soak::story::Step;

/// How often a duty that `counts` has ended.
fn lapses(scene: &Scene, counts: impl Fn(&Duty) -> bool) -> usize {
    scene.lab.shifts().iter().filter(|shift| !shift.is_served && counts(&shift.duty)).count()
}

fn is_api_server(duty: &Duty) -> bool {
    matches!(duty, Duty::ApiServer(_))
}

#[test]
fn workers_are_replaced_one_at_a_time() {
    let mut scene = Scene::unbuilt(1, 3);
    scene.set("w", "data_disks", json!(null)).judged(|stage| stage.build());
    scene
        .succeeds(replacing(&["w-1", "w-2", "w-3"]))
        .set("w", "disk", json!({ "bus": "scsi" }))
        .succeeds(apply())
        .settles();
    assert_eq!(scene.lab.report().vms_deleted, 6);
}

#[test]
fn a_worker_is_not_deleted_while_the_cli_has_no_slot_for_the_last_ones_successor() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(1, 3)).apply().succeeds();
    let (lab, begun) = (project.lab(), project.lab().shifts().len());
    let edited = project.configure(Cluster::of(1, 3).on("w-", "disk", r#"{ bus = "scsi" }"#));
    let applied = edited.run(&["apply", "-auto-approve", "-parallelism=1"]);
    if applied.code != Some(0) {
        applied.fails_with("-parallelism");
    }
    project.converge();
    let mut down = 0;
    for shift in lab.shifts().iter().skip(begun).filter(|shift| matches!(shift.duty, Duty::Worker(_))) {
        down += if shift.is_served { -1 } else { 1 };
        assert!(down <= 1, "{:?}", lab.shifts());
    }
}

#[test]
fn live_edits_restart_one_api_server_or_kubelet_at_a_time() {
    let mut scene = Scene::slow(3, 2);
    let audit = json!({ "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [{ "level": "None" }] });
    let mut server = json!({});
    for (key, value) in [("extraArgs", json!({ "v": "2" })), ("auditPolicy", audit), ("certSANs", json!(["a.example"]))]
    {
        server[key] = value;
        scene.set(CLUSTER, "control_plane_patches", patch(json!({ "cluster": { "apiServer": server } })));
        scene.succeeds(apply());
    }
    let kubelet = patch(json!({ "machine": { "kubelet": { "extraArgs": { "v": "2" } } } }));
    scene.set(CLUSTER, "worker_patches", kubelet).succeeds(apply());
    assert_eq!((lapses(&scene, is_api_server), lapses(&scene, |duty| matches!(duty, Duty::Worker(_)))), (9, 2));
    assert_eq!(scene.settles().lab.report().reboots, [].into());
}

#[test]
fn a_flag_that_the_api_server_exits_on_reaches_one_of_them_and_can_be_taken_back() {
    let mut scene = Scene::slow(3, 0);
    let flag = patch(json!({ "cluster": { "apiServer": { "extraArgs": { "no-such-flag": "1" } } } }));
    scene.set(CLUSTER, "control_plane_patches", flag).set("cp", "timeouts", json!({ "update": "8s" }));
    scene.fails(apply(), "kube-apiserver");
    assert_eq!(lapses(&scene, is_api_server), 1);
    scene.then(Step::TakeBack).succeeds(apply()).settles();
    assert_eq!(lapses(&scene, is_api_server), 1);
}

#[test]
fn a_rebooted_control_plane_keeps_its_turn_until_its_pods_are_reported() {
    let mut scene = Scene::of(3, 0);
    ["cp-1", "cp-2", "cp-3"].iter().for_each(|node| scene.lab.delay_static_pods(node));
    scene.set("cp", "cores", json!(4)).succeeds(apply());
    assert_eq!(lapses(&scene, is_api_server), 3);
}

#[test]
fn a_worker_is_drained_although_the_only_control_plane_goes_down_just_before() {
    let mut scene = Scene::of(1, 2);
    let hold = |rule: Rule| scene.lab.inject(rule.times(1), Effect::Hold);
    let start = hold(Rule::proxmox("POST", "/status/start").on("cp-1"));
    // The first look is the plan's.
    let look = hold(Rule::proxmox("GET", "/pending").on("w-1").skip(1));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(start.wait_until_hit(Duration::from_secs(40)));
            look.release();
            std::thread::sleep(Duration::from_secs(3));
            start.release();
        });
        scene.set("cp-1", "cores", json!(4)).set("w-1", "cores", json!(4)).succeeds(apply());
    });
    assert!(scene.lab.history().contains(&Event::Eviction { node: "w-1".into(), pod: "pod-of-w-1".into() }));
}

#[test]
fn a_worker_that_is_started_and_rebooted_takes_its_turn() {
    let mut scene = Scene::of(1, 3);
    scene.set("w-1", "started", json!(false)).succeeds(apply()).set("w-1", "started", json!(true));
    scene.set("w", "patches", patch(json!({ "machine": { "env": { "NOTE": "a" } } }))).succeeds(apply()).settles();
}

#[test]
fn a_tainted_worker_that_has_joined_is_drained() {
    let mut scene = Scene::of(1, 1);
    scene.add("w-2").fails(ctrl_c(apply(), START), "interrupted");
    eventually("it has joined", || scene.lab.kubernetes_nodes().iter().any(|node| node.name == "w-2" && node.ready));
    scene.lab.add_pod("web", "w-2");
    scene.succeeds(apply());
    assert!(scene.lab.history().contains(&Event::Eviction { node: "w-2".into(), pod: "web".into() }));
}

#[test]
fn the_vip_moves_before_its_holder_leaves_etcd() {
    let mut scene = Scene::of(3, 0);
    let holder = ["cp-1", "cp-2", "cp-3"].into_iter().find(|node| scene.lab.node(node).unwrap().vip.is_some());
    scene.succeeds(replacing(&[holder.unwrap()]));
    assert_eq!(scene.lab.report().vip_lapses, [""; 0]);
}

#[test]
fn a_node_whose_pods_have_nowhere_to_go_is_not_drained() {
    let mut scene = Scene::unbuilt(1, 0);
    scene.set(CLUSTER, "schedule_on_control_planes", json!(true)).set(CLUSTER, "talos_version", json!("1.13.4"));
    scene.set(CLUSTER, "rollout", json!({ "drain_timeout": "2s" })).settles();
    ["database", "web"].iter().for_each(|pod| scene.lab.add_pod(pod, "cp-1"));
    scene.lab.block_eviction("database");
    scene.set(CLUSTER, "talos_version", json!("1.13.5")).succeeds(apply()).settles();
    assert!(!scene.lab.history().iter().any(|event| matches!(event, Event::Eviction { .. } | Event::Cordon { .. })));
}

#[test]
fn pods_move_to_a_node_that_has_joined_since_their_drain() {
    let mut scene = Scene::of(1, 1);
    let (lab, hold) = (scene.lab.clone(), |rule: Rule| scene.lab.inject(rule.times(1), Effect::Hold));
    let (start, staging) =
        (hold(Rule::proxmox("POST", "/status/start").on("w-2")), hold(Rule::talos("/ApplyConfiguration").on("w-1")));
    scene.add("w-2");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            assert!(staging.wait_until_hit(Duration::from_secs(40)));
            start.release();
            eventually("it has joined", || lab.kubernetes_nodes().iter().any(|node| node.name == "w-2"));
            staging.release();
        });
        scene.set("w-1", "patches", patch(json!({ "machine": { "env": { "NOTE": "a" } } }))).succeeds(apply());
    });
    assert!(lab.history().contains(&Event::Eviction { node: "w-1".into(), pod: "pod-of-w-1".into() }));
}

#[test]
fn an_imported_worker_that_an_edit_has_left_off_is_started_again() {
    let scene = Scene::of(1, 2);
    let (lab, mut config) = (&scene.lab, scene.drafts.written.clone());
    let (mut driver, is_running) = (Driver::new(lab.clone()), || lab.vm("w-2").unwrap().running);
    let mut run = |config: &Config| {
        let plan = driver.plan(config, &Flags::default(), None)?;
        plan.map_or(Ok(()), |plan| driver.apply(config, &plan, None))
    };
    config.imports = lab.vms().into_iter().map(|vm| (vm.name, vm.id.to_string())).collect();
    run(&config).unwrap();

    config.nodes.get_mut("w-2").unwrap()["cores"] = json!(5);
    let refusal = lab.inject(Rule::proxmox("POST", "/status/start"), Effect::refuse(500, "no memory"));
    assert!(run(&config).is_err() && !is_running());
    refusal.release();
    lab.refresh_listing();
    run(&config).unwrap();
    assert!(is_running() && !scene.is_cordoned("w-2"));
}
