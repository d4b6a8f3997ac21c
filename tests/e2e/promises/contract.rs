//! An apply does what its plan has named, and nothing more.

use serde_json::json;

use super::{Scene, apply};
use crate::driver::{CLUSTER, Flags};
use crate::soak::edits::patch;
use crate::soak::hand::{Hand, Meddling};
use crate::soak::story::Apply;

/// An apply of a plan that was saved before this was done to `w-1`.
fn stale(meddling: Meddling) -> Apply {
    Apply { meanwhile: Some(Hand(meddling, "w-1".into())), ..apply() }
}

#[test]
fn a_saved_plan_does_not_undo_an_upgrade_by_hand() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "patches", patch(json!({ "machine": { "sysctls": { "vm.swappiness": "1" } } })));
    scene.fails(stale(Meddling::UpgradeTalos), "The plan is out of date");
    assert_eq!((scene.lab.node("w-1").unwrap().version.as_str(), scene.restarts("w-1")), ("v1.13.5", 1));
}

#[test]
fn a_saved_plan_does_not_reboot_for_cores_that_were_edited_since() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "description", json!("Notes.")).fails(stale(Meddling::RaiseCores), "The plan is out of date");
    scene.settles().set("w-1", "talos_version", json!("1.13.4"));
    assert_eq!(scene.restarts("w-1"), 1);
    scene.fails(stale(Meddling::RaiseCores), "The plan is out of date");
    assert_eq!(scene.restarts("w-1"), 1);
    scene.settles();
}

#[test]
fn a_stopped_node_is_upgraded_at_its_next_start_and_each_plan_says_so() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "started", json!(false)).settles();
    scene.set("w-1", "talos_version", json!("1.13.4")).plans("w-1", "at its next start").settles();
    scene.set("w-1", "started", json!(true)).plans("w-1", "Talos").plans("w-1", "reboot").succeeds(apply()).settles();
}

#[test]
fn a_stopped_node_that_has_lost_its_agent_gets_a_talos_without_one() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "started", json!(false)).succeeds(apply()).set("w-1", "agent", json!(false)).succeeds(apply());
    scene.set("w-1", "started", json!(true)).succeeds(apply()).settles();
    assert_eq!(scene.lab.node("w-1").unwrap().extensions, [""; 0]);
}

#[test]
fn a_stopped_worker_leaves_the_plan_empty_after_a_kubernetes_upgrade() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "started", json!(false)).settles();
    scene.set(CLUSTER, "kubernetes_version", json!("1.35.2")).succeeds(apply());
    assert!(scene.try_plan(&Flags::default()).unwrap().is_none());
    scene.set("w-1", "started", json!(true)).settles();
}

#[test]
fn an_upgrade_with_a_hardware_edit_makes_the_reboots_that_it_announces() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "talos_version", json!("1.13.4")).set("w-1", "cores", json!(4));
    assert_eq!(scene.plans("w-1", "reboot once more").succeeds(apply()).restarts("w-1"), 2);
    scene.set("w-1", "talos_version", json!("1.13.5")).set("w-1", "cores", json!(6));
    assert!(!scene.plan().changes["w-1"].words().contains("once more"));
    assert_eq!(scene.succeeds(apply()).settles().restarts("w-1"), 3);
}

fn is_drift(meddling: Meddling, words: &str) {
    let mut scene = Scene::of(1, 1);
    scene.by_hand(meddling, "w-1").plans("w-1", words).succeeds(apply()).settles();
    assert_eq!(scene.lab.report().vms_created, 2);
}

#[test]
fn a_boot_order_without_the_boot_disk_is_drift() {
    is_drift(Meddling::BootFromNetwork, "the boot order lacks the boot disk");
}

#[test]
fn a_nic_without_a_bridge_is_drift() {
    is_drift(Meddling::UnplugNic, "net0 has no bridge");
}

#[test]
fn a_detached_boot_disk_is_drift() {
    is_drift(Meddling::DetachBootDisk, "the boot disk was detached");
}

#[test]
fn a_reinstall_does_not_move_a_vm_back_unless_its_plan_has_said_so() {
    let mut scene = Scene::of(1, 1);
    scene.set("w-1", "install_generation", json!(1)).fails(stale(Meddling::Migrate), "would now take a migration");
    assert_eq!(scene.restarts("w-1"), 0);
    scene.plans("w-1", "migrate").succeeds(apply()).settles();
}
