//! `talosctl etcd alarm`.

use super::{CP, Case, Talosctl, WORKER, cordon};

pub fn are_listed_and_disarmed(case: &Case, talosctl: &Talosctl) {
    assert_eq!(talosctl.run(CP, "etcd alarm list").succeeds().stdout, "");
    talosctl.run(WORKER, "etcd alarm list").fails_with("only available on control plane nodes");

    let last = format!("cp-{}", case.control_planes);
    talosctl.project.lab().fill_etcd(&last);
    let members = talosctl.run(CP, "etcd members").stdout;
    let member = members.lines().find(|line| line.contains(&last)).unwrap().split_whitespace().nth(1).unwrap();
    talosctl.run(CP, "etcd alarm list").succeeds().says(&format!("{member} NOSPACE"));
    talosctl.run(CP, "etcd status").succeeds().says("alarm:NOSPACE");
    cordon(talosctl.project, "w-1").fails_with("database space exceeded");
    talosctl.run(CP, "etcd alarm disarm").succeeds().says(&format!("{member} NOSPACE"));
    assert_eq!(talosctl.run(CP, "etcd alarm list").succeeds().stdout, "");
}
