//! A mistake takes no node down for good, and can be taken back.

use std::time::Duration;

use serde_json::{Value, json};
use talos_lab::{Effect, Rule};

use super::{START, Scene, apply, ctrl_c, replacing};
use crate::soak::story::Step;

fn stops_no_node(argument: &'static str, value: Value, error: &str) {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", argument, value).fails(apply(), error);
    assert_eq!(scene.then(Step::TakeBack).settles().restarts("w-1"), 0);
}

#[test]
fn a_missing_bridge_stops_no_node() {
    stops_no_node("network", json!([{}, { "dhcp": false, "bridge": "vmbr9" }]), "no bridge vmbr9");
}

#[test]
fn an_unknown_mapping_stops_no_node() {
    stops_no_node("pci", json!([{ "mapping": "gpo" }]), "no PCI mapping gpo");
}

#[test]
fn what_an_interrupted_edit_has_added_goes_when_it_is_taken_back() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "network", json!([{}, { "dhcp": false }])).set("w-1", "extra_config", json!({ "keyboard": "de" }));
    scene.set("w-1", "data_disks", json!({ "data": { "size_gib": 4 }, "logs": { "size_gib": 2 } }));
    scene.fails(ctrl_c(apply(), START), "interrupted");
    let has_them = |scene: &Scene| {
        ["net1", "keyboard", "virtio2"].map(|key| scene.lab.vm("w-1").unwrap().config.contains_key(key))
    };
    assert_eq!(has_them(&scene), [true; 3]);
    assert_eq!(has_them(scene.then(Step::TakeBack).settles()), [false; 3]);
}

#[test]
fn a_node_is_not_destroyed_for_a_successor_that_cannot_be_made() {
    let mut scene = Scene::of(3, 0);
    scene.set("cp-3", "disk", json!({ "storage": "local-lvn" })).fails(replacing(&["cp-3"]), "local-lvn");
    assert_eq!((scene.lab.report().vms_deleted, scene.lab.etcd_voters(), scene.is_cordoned("cp-3")), (0, 3, false));
}

#[test]
fn what_proxmox_would_refuse_of_a_stopped_vm_is_refused_at_plan() {
    let mut scene = Scene::of(1, 1);
    for (argument, value, summary) in [
        ("cpu_flags", json!(["+avx2"]), "Unknown CPU flag"),
        ("cpu_type", json!("Skylake-Sever"), "Unknown CPU model"),
        ("cores", json!(400), "Too many CPUs"),
    ] {
        scene.set("w-1", argument, value).cannot_plan(summary);
        scene.set("w-1", argument, json!(null));
    }
    scene.lab.snapshot_vm("w-1", "monday");
    scene.drafts.written.allow_destroy.insert("prod/w-1".into());
    scene.set("w-1", "data_disks", json!(null)).cannot_plan("the snapshot monday");
    scene.lab.delete_snapshots();
    scene.set("w-1", "cpu_type", json!("Skylake-Server")).succeeds(apply()).settles();
}

#[test]
fn a_node_runs_and_takes_pods_again_after_proxmox_has_refused_its_edit() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "cores", json!(4)).set("w-1", "extra_config", json!({ "keyboard": "klingon" }));
    scene.fails(apply(), "w-1 was put back as it was");
    assert!(scene.lab.vm("w-1").unwrap().running && !scene.is_cordoned("w-1"));

    scene.lab.inject(Rule::proxmox("POST", "/status/start").times(1), Effect::fail_task("cannot allocate memory"));
    scene.set("w-1", "extra_config", json!(null)).set("w-1", "memory_mib", json!(65536));
    scene.fails(apply(), "w-1 was put back as it was");
    let vm = scene.lab.vm("w-1").unwrap();
    assert_eq!((vm.running, vm.config["memory"].as_str(), scene.is_cordoned("w-1")), (true, "4096", false));
}

#[test]
fn nothing_is_begun_on_a_node_until_its_backup_has_ended() {
    let mut scene = Scene::of(3, 1);
    let (lab, ids) = (scene.lab.clone(), ["cp-3", "w-1"].map(|node| scene.lab.vm(node).unwrap().id));
    scene.drafts.written.allow_destroy.insert("prod".into());
    ids.iter().for_each(|id| lab.set_backing_up(*id, true));
    let (history, requests) = (lab.history(), lab.requests().len());
    let (meanwhile, writes) = std::thread::scope(|scope| {
        let backup = scope.spawn(|| {
            std::thread::sleep(Duration::from_secs(5));
            let writes = lab.requests().into_iter().skip(requests).filter(|request| request.method != "GET").count();
            let seen = (lab.history(), writes);
            ids.iter().for_each(|id| lab.set_backing_up(*id, false));
            seen
        });
        scene.set("w-1", "cores", json!(4)).succeeds(replacing(&["cp-3"]));
        backup.join().unwrap()
    });
    assert_eq!((meanwhile, writes), (history, 0));
    scene.settles();
}
