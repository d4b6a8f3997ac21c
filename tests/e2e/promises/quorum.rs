//! etcd keeps its quorum and its members.

use std::time::Duration;

use serde_json::json;
use talos_lab::{Duty, Effect, Event, Rule};

use super::{Scene, apply, ctrl_c, killed, replacing};
use crate::driver::Flags;
use crate::harness::{Cli, Cluster, Project};
use crate::soak::hand::Meddling;
use crate::soak::story::{Apply, Moment, Step};

fn has_lost_quorum(scene: &Scene) -> bool {
    scene.lab.shifts().iter().any(|shift| shift.duty == Duty::Quorum && !shift.is_served)
}

#[test]
fn the_survivors_of_a_replacement_reboot_only_once_they_are_three_again() {
    let mut scene = Scene::of(3, 0);
    scene.set("cp", "cores", json!(4)).succeeds(replacing(&["cp-3"])).settles();
    assert!(!has_lost_quorum(&scene));
}

#[test]
fn the_two_that_are_left_of_three_reboot_only_under_a_plan_that_warns() {
    let mut scene = Scene::of(3, 0);
    scene.set("cp", "cores", json!(4)).remove("cp-3").then(Step::Apply(apply()));
    assert!(!has_lost_quorum(&scene));
    scene.settles();
}

#[test]
fn a_control_plane_that_has_to_stay_is_not_drained_first() {
    let mut scene = Scene::of(3, 0);
    scene.by_hand(Meddling::Delete, "cp-3").remove("cp-1");
    scene.fails(
        Apply { flags: Flags { target: Some("cp-1".into()), replace: Vec::new() }, ..apply() },
        "keeps at least 2",
    );
    assert!(!scene.is_cordoned("cp-1"));
}

#[test]
fn a_refused_replacement_says_what_keeps_the_cluster() {
    let mut scene = Scene::of(1, 0);
    scene.set("cp", "disk", json!({ "size_gib": 40 })).succeeds(apply());
    scene.then(Step::TakeBack).fails(apply(), "If an edit calls for its replacement, take that back");
    scene.add("cp-2").set("cp-1", "disk", json!({ "size_gib": 40 })).settles();
    scene.set("cp-2", "cores", json!(4)).fails(killed(Moment::Proxmox("POST", "/status/shutdown", 0)), "has died");
    scene.set("cp-2", "disk", json!({ "bus": "scsi", "size_gib": 40 })).fails(apply(), "Start those that are off");
    scene.settles();
}

#[test]
fn the_warning_of_an_outage_counts_voters() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(1, 0)).apply().succeeds();
    let plan = project.configure(Cluster::of(1, 0).on("cp", "cores", "4")).plan();
    plan.succeeds().says("is down while cp-1 restarts. etcd has one voter, and needs three to do without one.");
}

#[test]
fn of_two_applies_that_replace_control_planes_only_one_takes_a_member_away() {
    let mut scene = Scene::of(3, 0);
    let (lab, config) = (scene.lab.clone(), scene.drafts.written.clone());
    let [(mut first, its_plan), (mut second, other_plan)] = ["cp-2", "cp-3"].map(|node| {
        let mut driver = scene.driver.copy();
        let plan = driver.plan(&config, &replacing(&[node]).flags, None).unwrap().unwrap();
        (driver, plan)
    });
    let creation = lab.inject(Rule::proxmox("POST", "/qemu$").times(1), Effect::Hold);
    let (voters, refusal) = std::thread::scope(|scope| {
        scope.spawn(|| first.apply(&config, &its_plan, None).unwrap());
        assert!(creation.wait_until_hit(Duration::from_secs(60)));
        let refusal = second.apply(&config, &other_plan, None).err().unwrap_or_default();
        let voters = lab.etcd_voters();
        creation.release();
        (voters, refusal)
    });
    assert!(voters == 2 && refusal.contains("keeps at least 2"), "{voters} voters; {refusal}");
    scene.driver = first;
    let sides = ["cp-2", "cp-3"].map(|node| (None, replacing(&[node]).flags));
    scene.then(Step::Race(Box::new(sides))).settles();
    assert!(!has_lost_quorum(&scene));
}

#[test]
fn a_stopped_control_plane_that_has_lost_its_marker_stays_a_member() {
    let mut scene = Scene::of(3, 0);
    scene.by_hand(Meddling::Stop, "cp-3").by_hand(Meddling::OverwriteNotes, "cp-3").set("cp-1", "cores", json!(4));
    scene.fails(Apply { flags: Flags { target: Some("cp-1".into()), replace: Vec::new() }, ..apply() }, "cp-3");
    scene.settles();
    assert!(!scene.lab.history().iter().any(|event| matches!(event, Event::MemberRemoved { .. })));
}

#[test]
fn a_control_plane_outside_etcd_is_drift_and_joins_again() {
    let mut scene = Scene::of(3, 0);
    scene.by_hand(Meddling::LeaveEtcd, "cp-2").plans("cp-2", "no member of etcd").succeeds(apply()).settles();
    scene.fails(ctrl_c(replacing(&["cp-3"]), Moment::Talos("/EtcdLeaveCluster")), "interrupted");
    scene.plans("cp-3", "no member of etcd").succeeds(apply()).settles();
    assert_eq!(scene.lab.report().vms_created, 3);
}

#[test]
fn an_alarm_is_named_and_keeps_every_node_up() {
    let mut scene = Scene::of(3, 1);
    scene.by_hand(Meddling::FillEtcd, "cp-2").set("", "cores", json!(4));
    let error = scene.fails(apply(), "etcd has the alarm NOSPACE");
    assert!(error.contains("talos_etcd_defragment") && !error.contains("-replace"), "{error}");
    scene.drafts.written.allow_destroy.insert("prod".into());
    scene.fails(replacing(&["cp-1"]), "etcd has the alarm NOSPACE");
    assert_eq!(["cp-1", "cp-2", "cp-3", "w-1"].map(|node| scene.restarts(node)), [0; 4]);
    scene.settles();
}

#[test]
fn a_control_plane_outside_etcd_is_replaced_ahead_of_those_that_wait_for_it() {
    let mut scene = Scene::of(3, 0);
    let (lab, config) = (scene.lab.clone(), scene.drafts.written.clone());
    scene.by_hand(Meddling::LeaveEtcd, "cp-3");
    let plan = scene.driver.plan(&config, &replacing(&["cp-1", "cp-3"]).flags, None).unwrap().unwrap();
    let look = lab.inject(Rule::proxmox("GET", "/pending").on("cp-3").times(1), Effect::Hold);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            // The other has the turn by then.
            std::thread::sleep(Duration::from_secs(2));
            look.release();
        });
        assert_eq!(scene.driver.apply(&config, &plan, None), Ok(()));
    });
    assert_eq!((lab.etcd_voters(), lab.report().vms_deleted, has_lost_quorum(&scene)), (3, 2, false));
}
