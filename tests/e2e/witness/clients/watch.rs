//! `talosctl get --watch`.

use serde_json::{Value, json};

use super::{Talosctl, WORKER, cordon};

pub fn sees_changes_until_a_reboot(talosctl: &Talosctl) {
    let told = |event: Value, field: &str| json!([event["event"], event["metadata"]["id"], event["spec"][field]]);
    let lab = talosctl.project.lab();

    lab.report_diagnostics("w-1", &["first"]);
    let mut kind = talosctl.follow(WORKER, "get diagnostics --watch --output json");
    assert_eq!(told(kind.event(), "message"), json!(["created", "lab-0", "first"]));
    lab.report_diagnostics("w-1", &["first", "second"]);
    assert_eq!(told(kind.event(), "message"), json!(["created", "lab-1", "second"]));
    lab.report_diagnostics("w-1", &["first"]);
    assert_eq!(told(kind.event(), "message"), json!(["destroyed", "lab-1", "second"]));
    lab.report_diagnostics("w-1", &[]);
    assert_eq!(told(kind.event(), "message"), json!(["destroyed", "lab-0", "first"]));

    let mut one = talosctl.follow(WORKER, "get nodestatus w-1 --watch --output json");
    let before = one.event();
    cordon(talosctl.project, "w-1").succeeds();
    let after = one.event();
    assert_eq!(after["metadata"]["version"], before["metadata"]["version"].as_u64().unwrap() + 1);
    assert_eq!(told(before, "unschedulable"), json!(["created", "w-1", false]));
    assert_eq!(told(after, "unschedulable"), json!(["updated", "w-1", true]));

    // The client comes back with its last bookmark, which the next boot does not know.
    lab.power_off("w-1");
    lab.power_on("w-1");
    one.until(|line| line.contains("invalid watch bookmark"));
    assert_eq!(one.exit_code(), Some(1));
}
