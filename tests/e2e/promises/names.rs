//! One name and one address belong to one node.

use serde_json::json;

use super::{START, Scene, apply, killed};
use crate::driver::{CLUSTER, Config, Driver, Flags};
use crate::soak::edits::{Edit, patch};
use crate::soak::hand::Meddling;
use crate::soak::story::{Apply, Moment, Step};

#[test]
fn hostnames_are_compared_as_kubernetes_and_etcd_will_have_them() {
    let mut scene = Scene::unbuilt(2, 2);
    scene.set("w-1", "hostname", json!("w.rack1.example")).set("w-2", "hostname", json!("w.rack2.example"));
    scene.cannot_plan("have the hostname w. A domain does not count");
    scene.set(CLUSTER, "patches", patch(json!({ "machine": { "kubelet": { "registerWithFQDN": true } } }))).plan();
    scene.set("cp-1", "hostname", json!("cp.rack1.example")).set("cp-2", "hostname", json!("cp.rack2.example"));
    scene.cannot_plan("the name cp in etcd");
}

#[test]
fn a_name_is_compared_with_those_of_nodes_outside_the_plan_too() {
    let mut scene = Scene::of(1, 1);
    scene.add("w-2").set("w-2", "hostname", json!("w-1.rack2.example"));
    let flags = Flags { target: Some("w-2".into()), replace: Vec::new() };
    scene.fails(Apply { flags, ..apply() }, "Two nodes have one name");
    assert_eq!(scene.lab.report().vms_created, 2);
}

#[test]
fn of_two_applies_that_add_one_node_only_one_makes_it() {
    let mut scene = Scene::of(1, 0);
    let side = || (Some(Edit::Add("w-2".into())), Flags::default());
    scene.then(Step::Race(Box::new([side(), side()])));
    assert_eq!(scene.lab.vms().iter().filter(|vm| vm.name == "w-2").count(), 1, "{}", scene.log);
    scene.settles();
}

#[test]
fn a_node_that_has_lost_its_state_and_its_marker_is_not_made_twice() {
    let mut scene = Scene::of(1, 0);
    for (name, moment) in [("w-2", Moment::Proxmox("POST", "/qemu$", 0)), ("w-3", START)] {
        scene.then(Step::Edit(Edit::Add(name.into()))).fails(killed(moment), "has died");
        scene.by_hand(Meddling::OverwriteNotes, name).fails(apply(), "but no marker");
        scene.settles();
    }
}

#[test]
fn a_plan_warns_of_a_node_that_a_crash_has_left_and_reads_no_other_vm_twice() {
    let mut scene = Scene::unbuilt(1, 0);
    scene.lab.plant_vm(900, "pve1", &[("name", "mail")]);
    scene.succeeds(apply()).add("w-2").fails(killed(START), "has died");
    let requests = scene.lab.requests().len();
    assert!(scene.then(Step::TakeBack).try_plan(&Flags::default()).unwrap().is_none());
    assert!(scene.driver.warnings.concat().contains("The creation of w-2 (VM 101) did not end"));
    assert!(!scene.lab.requests()[requests..].iter().any(|request| request.path.contains("/900/")));
}

#[test]
fn a_second_cluster_cannot_take_the_first_ones_vip() {
    let scene = Scene::of(1, 0);
    let (mut other, mut config) = (Driver::new(scene.lab.clone()), scene.drafts.written.clone());
    (config.cluster["name"], config.cluster["machine_secrets"]) = (json!("staging"), json!(1));
    config.nodes = [("cp-2".to_owned(), Config::node(&scene.lab, "cp-2"))].into();
    let plan = other.plan(&config, &Flags::default(), None).unwrap().unwrap();
    assert!(other.apply(&config, &plan, None).is_err_and(|error| error.contains("The VIP is in use")));
    assert_eq!(scene.lab.vms().len(), 1);
}

#[test]
fn the_vip_cannot_be_the_gateway() {
    let mut scene = Scene::unbuilt(1, 0);
    let gateway = json!(scene.lab.address(1));
    scene.set(CLUSTER, "vip", gateway).cannot_plan("The gateway is the VIP");
}
