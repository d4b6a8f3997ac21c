//! Applies that failed, or were killed together with their CLI.

use talos_lab::{Effect, Rule};

use super::{bare_node, debian, put_debian};
use crate::harness::{Cluster, Project, eventually};
use crate::released::{Recorder, lab_options};

/// Starts an apply, and kills it once every one of these calls is held and `is_saved`.
fn kill_at(project: &Project, calls: Vec<(Rule, Effect)>, is_saved: impl Fn() -> bool) {
    let faults: Vec<_> =
        calls.into_iter().map(|(rule, effect)| (format!("{rule:?}"), project.lab().inject(rule, effect))).collect();
    let apply = project.start(&["apply", "-auto-approve", "-parallelism=20"]);
    faults.iter().for_each(|(rule, fault)| eventually(rule, || fault.hits() > 0));
    eventually("the state is saved", is_saved);
    apply.signal("KILL");
}

fn after(rule: Rule) -> (Rule, Effect) {
    (rule, Effect::HoldReply)
}

fn start_of(name: &str) -> Rule {
    Rule::proxmox("POST", "/status/start").on(name)
}

/// A rollout: `cp-1` is upgraded but not released, `w-1` is cordoned, `w-2` has a staged config, and `w-3` and the
/// plain VM are shut down for an edit.
pub fn mid_step(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    put_debian(&project);
    let cluster = Cluster::of(3, 3).set("rollout", "{ max_unavailable_workers = 3 }");
    project.configure(cluster.clone().and(&debian("web", ""))).apply().succeeds();
    let file = r#"[yamlencode({ machine = { files = [{ path = "/var/a", op = "create", content = "a", permissions = 420 }] } })]"#;
    let edited = cluster
        .on("cp-1", "talos_version", r#""1.12.7""#)
        .on("w-1", "memory_mib", "8192")
        .on("w-2", "patches", file)
        .on("w-3", "cores", "4");
    project.configure(edited.and(&debian("web", "cores = 4")));
    let calls = vec![
        after(Rule::talos("/Upgrade$").on("cp-1")),
        after(Rule::kubernetes("PATCH", "/nodes/w-1")),
        (Rule::talos("/Reboot").on("w-2"), Effect::Hold),
        after(Rule::proxmox("POST", "/status/shutdown").on("w-3")),
        after(Rule::proxmox("POST", "/status/shutdown").on("web")),
    ];
    kill_at(&project, calls, || true);
    project
}

/// New VMs beside a running cluster. Those that failed to start are tainted, and the state lacks the others.
pub fn unfinished(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    let lab = project.lab();
    put_debian(&project);
    project.configure(Cluster::of(1, 0)).apply().succeeds();
    let others = [debian("tainted", ""), debian("absent", ""), bare_node("bare", "")];
    project.configure(Cluster::of(1, 3).and(&others.concat()));
    let failure = || Effect::fail_task("start failed: QEMU exited with code 1");
    let calls = vec![
        (start_of("w-1"), failure()),
        after(Rule::proxmox("POST", "/upload").on("pve2")),
        after(start_of("w-3")),
        (start_of("tainted"), failure()),
        after(start_of("absent")),
        after(start_of("bare")),
    ];
    kill_at(&project, calls, || {
        let is_tainted = |name| project.instance(name)["status"] == "tainted";
        is_tainted("w-1") && is_tainted("tainted") && lab.vm("w-2").is_some()
    });
    project
}

/// A first apply of Talos 1.13 that has chosen a control plane for the bootstrap and has not asked it yet.
pub fn chosen(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    project.configure(Cluster::of(3, 1).versions("1.13.4", "1.34.3"));
    let is_saved = || ["cp-1", "cp-2", "cp-3", "w-1"].iter().all(|name| !project.instance(name).is_null());
    kill_at(&project, vec![(Rule::talos("/Bootstrap"), Effect::Hold)], is_saved);
    project
}
