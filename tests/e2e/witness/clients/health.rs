//! `talosctl health`. By default the node runs the checks, and then they are the lab's. With `--server=false` they are
//! Talos's own code. Every verdict is asked for in both ways.

use talos_lab::{Component, Lab, Options, Stage};

use super::{CP, Case, Talosctl, V1_12, V1_13, V1_14, WORKER, built, cordon, kubectl};
use crate::harness::eventually;

const LAST_CHECK: &str = "all k8s nodes to report schedulable";

/// Both pass the same checks in the same order.
#[track_caller]
pub fn assert_healthy(talosctl: &Talosctl, skipped: &[&str]) {
    let [lab, own] = ["true", "false"].map(|server| {
        let run = talosctl.run(CP, &format!("health --wait-timeout 2m --server={server}"));
        let lines = run.succeeds().stderr.lines().filter_map(|line| line.strip_prefix("waiting for "));
        Vec::from_iter(lines.filter(|line| line.ends_with(": OK") || line.ends_with(": SKIP")).map(String::from))
    });
    assert_eq!(lab, own);
    assert_eq!(own.last(), Some(&format!("{LAST_CHECK}: OK")));
    assert_eq!(Vec::from_iter(own.iter().filter_map(|line| line.strip_suffix(": SKIP"))), skipped);
}

/// Both get as far as `check`, and find `fault` there.
#[track_caller]
fn assert_unhealthy(talosctl: &Talosctl, nodes: &str, check: &str, fault: &str) {
    for server in [true, false] {
        let mut health = talosctl.follow(CP, &format!("health --server={server} {nodes}"));
        let lines = health.until(|line| line.contains(fault));
        let last = lines.iter().rfind(|line| line.starts_with("waiting for "));
        assert!(last.is_some_and(|line| line.starts_with(&format!("waiting for {check}: "))), "{lines:#?}");
    }
}

/// The flags that name the nodes, by their places in the lab's subnet.
fn named(lab: &Lab, control_planes: &[u32], workers: &[u32]) -> String {
    let flags = [("control-plane-nodes", control_planes), ("worker-nodes", workers)].into_iter();
    let flags = flags.flat_map(|(flag, places)| places.iter().map(move |&n| format!("--{flag}={} ", lab.address(n))));
    flags.collect()
}

fn restart_worker(lab: &Lab, settings: &[(&str, &str)]) {
    lab.edit_vm("w-1", settings, &[]);
    lab.power_off("w-1");
    lab.power_on("w-1");
}

/// Breaks the checks from the last to the first, so that nothing has to be mended.
pub fn finds_each_fault(case: &Case, talosctl: &Talosctl) {
    let (project, lab) = (talosctl.project, talosctl.project.lab());
    let control_planes = Vec::from_iter(CP..CP + case.control_planes);
    let all = named(lab, &control_planes, &[WORKER]);
    let finds = |check: &str, fault: &str| assert_unhealthy(talosctl, &all, check, fault);
    let unreachable = |place| format!("dial tcp {}:50000", lab.address(place));

    cordon(project, "w-1").succeeds();
    finds(LAST_CHECK, "some nodes are not schedulable: [w-1]");
    for server in [true, false] {
        talosctl.run(CP, &format!("health --wait-timeout 500ms --server={server}")).fails_with("eadline");
    }
    for n in 1..=case.control_planes {
        cordon(project, &format!("cp-{n}")).succeeds();
    }
    finds("coredns to report ready", "no ready pods found for namespace \"kube-system\"");
    let strays = r#"{"metadata":{"labels":{"k8s-app":"stray"}},"spec":{"containers":[{"name":"a","image":"b"}]}}"#;
    let patch = format!(r#"--type=merge --patch {{"spec":{{"template":{strays}}}}}"#);
    kubectl(project, &format!("patch daemonset kube-proxy -n kube-system {patch}")).succeeds();
    let proxies = || kubectl(project, "get pods -n kube-system -l k8s-app=kube-proxy -o name");
    eventually("the pods follow", || proxies().succeeds().stdout.is_empty());
    finds("kube-proxy to report ready", "no pods found for namespace \"kube-system\"");
    kubectl(project, "label node w-1 node-role.kubernetes.io/control-plane=").succeeds();
    let stranger = format!("unexpected nodes with IPs [\"{}\"]", lab.address(WORKER));
    finds("all control plane components to be ready", &stranger);
    lab.edit_config("cp-1", without_scheduler);
    eventually("the scheduler stops", || !lab.kubernetes_versions("cp-1").contains_key(&Component::Scheduler));
    finds("all control plane static pods to be running", "[kube-system/kube-scheduler]");
    assert_unhealthy(talosctl, &named(lab, &control_planes, &[]), "all k8s nodes to report", &stranger);

    // The guest agent's service waits for its port, and the boot for the service.
    let answers = || talosctl.run(WORKER, "get machinestatus").code == Some(0);
    restart_worker(lab, &[("agent", "0")]);
    eventually("the worker answers", answers);
    finds("all nodes to finish boot sequence", &format!("nodes are not running: booting: [{}]", lab.address(WORKER)));
    lab.report_diagnostics("w-1", &["addresses overlap"]);
    finds("no diagnostics", &format!("active diagnostics: {}: addresses overlap", lab.address(WORKER)));
    restart_worker(lab, &[("agent", "1"), ("memory", "800")]);
    eventually("the worker runs", || lab.node("w-1").is_some_and(|node| node.stage == Stage::Running));
    finds("all nodes memory sizes", "expected at least 874 MiB, actual 760 MiB");
    lab.power_off("w-1");
    finds("apid to be ready", &unreachable(WORKER));
    if let [_, _, last] = control_planes[..] {
        let two = named(lab, &control_planes[..2], &[]);
        assert_unhealthy(talosctl, &two, "etcd members to be control plane nodes", "are not subset of control plane");
        lab.power_off("cp-3");
        finds("etcd to be healthy", &unreachable(last));
    }
}

pub fn without_scheduler(config: &str) -> String {
    match config.contains("kind: KubeSchedulerConfig") {
        true => config.replace("kind: KubeSchedulerConfig", "kind: KubeSchedulerConfig\nenabled: false"),
        false => config.replacen("\nmachine:\n", "\nmachine:\n    controlPlane: {scheduler: {disabled: true}}\n", 1),
    }
}

#[test]
fn talosctl_1_12_waits_for_a_cni() {
    let project = built(Options::default(), V1_12.cluster(1, 0).set("cni", "\"none\""));
    let talosctl = Talosctl::new(&project, V1_12.client);
    assert_unhealthy(&talosctl, "", "all k8s nodes to report ready", "some nodes are not ready: [cp-1]");
    project.lab().install_cni();
    assert_healthy(&talosctl, &[]);
}

#[test]
#[ignore = "make witness"]
fn later_ones_do_without_a_cni_that_is_left_to_the_user() {
    for case in [V1_13, V1_14] {
        let project = built(Options::default(), case.cluster(1, 0).set("cni", "\"none\""));
        let skipped = ["all k8s nodes to report ready", "coredns to report ready"];
        assert_healthy(&Talosctl::new(&project, case.client), &skipped);
        assert!(!project.lab().kubernetes_nodes()[0].ready);
    }
}
