//! No error repeats a secret, and input past a limit is refused at plan.

use serde_json::json;

use super::{Scene, apply};
use crate::soak::edits::SECRET;

#[test]
fn no_error_repeats_the_tail_of_a_password() {
    let mut scene = Scene::unbuilt(1, 0);
    let patch = format!("machine: {{registries: {{config: {{a: {{auth: {{password: ab,{SECRET}}}}}}}}}}}");
    assert!(!scene.set("cp-1", "patches", json!([patch])).fails(apply(), "quote the value").contains(SECRET));
}

#[test]
fn no_error_repeats_a_value_of_extra_config() {
    let mut scene = Scene::unbuilt(1, 0);
    scene.set("cp-1", "extra_config", json!({ "keyboard": SECRET }));
    assert!(!scene.fails(apply(), "keyboard").contains(SECRET));
}

#[test]
fn anchors_within_anchors_count_towards_the_limit() {
    let (depth, items) = (55, "1,".repeat(90_000));
    let opening = String::from_iter((0..depth).map(|level| format!("&a{level} [")));
    let patch = format!("machine: {{kubelet: {{extraConfig: {{a: {opening}{items}{}}}}}}}", "]".repeat(depth));
    Scene::unbuilt(1, 0).set("cp-1", "patches", json!([patch])).cannot_plan("its anchors name more than the limit");
}

#[test]
fn the_longest_notes_that_a_plan_takes_leave_the_marker_room() {
    let mut scene = Scene::unbuilt(1, 0);
    let hostname = format!("cp-1.{}", vec!["a".repeat(60); 4].join("."));
    let error = scene
        .set("cp-1", "hostname", json!(hostname))
        .set("cp-1", "description", json!("a".repeat(7000)))
        .cannot_plan("The notes are too long");
    let room: usize = error.split("Shorten it to ").nth(1).unwrap()[..4].parse().unwrap();
    scene.set("cp-1", "description", json!("é".repeat(room))).succeeds(apply());
    scene.set("cp-1", "network", json!([{ "mtu": 1450 }])).succeeds(apply());
}
