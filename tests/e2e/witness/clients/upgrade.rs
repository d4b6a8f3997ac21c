//! `talosctl upgrade-k8s`, and what it reads.

use talos_lab::Options;

use super::{CP, Case, Release, Talosctl, V1_12, V1_13, V1_14, WORKER, built, kubectl};
use crate::harness::{Project, eventually};

const INVENTORY: &str = "talos-bootstrap-manifests-inventory";
/// What the `kube-apiserver` on `PATH` says that it is, whatever the nodes' configs ask for.
const REAL_KUBERNETES: &str = "1.34.3";

pub fn is_planned_and_not_made(case: &Case, project: &Project) {
    let talosctl = Talosctl::new(project, case.upgrader);
    let (lab, from, to) = (project.lab(), case.kubernetes, case.next_kubernetes);
    let (before, config) = (lab.kubernetes_versions("cp-1"), lab.node("cp-1").unwrap().active_config.unwrap());
    let policy = if case.is_before_1_13() { "" } else { "--manifests-inventory-policy MustMatch" };
    let dry_run = format!("upgrade-k8s --dry-run --to {to} {policy}");
    let run = talosctl.run(CP, &dry_run);
    run.succeeds().says(&format!("detected the lowest Kubernetes version {from}"));
    run.says(&format!("discovered worker nodes [\"{}\"]", lab.address(WORKER)));
    run.says(&format!("update kube-apiserver: {}{from} -> {to}", if case.is_before_1_13() { "v" } else { "" }));
    run.says(&format!("update kubelet: {from} -> {to}"));
    // The objects in Kubernetes are what the node's manifests say.
    run.says(if case.is_before_1_13() { "no changes" } else { "unchanged DaemonSet/kube-system/kube-proxy" });
    run.never_says("@@");
    assert_eq!(lab.kubernetes_versions("cp-1"), before);
    // Even a dry run sends each control plane its config again, in Talos's own layout. That is no drift.
    assert!(lab.node("cp-1").unwrap().active_config.unwrap() != config);
    project.assert_no_changes();

    let (image, gate) = (format!("image: registry.k8s.io/kube-scheduler:v{from}"), case.removed_feature_gate);
    let indent = config.lines().find_map(|line| line.strip_suffix(&image)).unwrap();
    let with_gate = format!("{image}\n{indent}extraArgs: {{feature-gates: {gate}=true}}");
    lab.edit_config("cp-1", |_| config.replace(&image, &with_gate));
    let scheduler = || talosctl.run(CP, "get staticpod kube-scheduler --output yaml").stdout;
    eventually("the scheduler has the flag", || scheduler().contains(gate));
    talosctl.run(CP, &dry_run).fails_with(&format!("kube-scheduler {gate}"));
}

/// There the comparison with the manifests is Kubernetes's own server-side apply.
#[test]
#[ignore = "make witness"]
fn talosctl_1_14_plans_an_upgrade_through_a_real_api_server() {
    let case = Case { talos: V1_14.talos, kubernetes: REAL_KUBERNETES, upgrader: V1_14.upgrader, ..V1_12 };
    is_planned_and_not_made(&case, &with_real_kubernetes(&case));
}

/// It goes from one component to the next when the pod carries the version of its COSI resource.
#[test]
#[ignore = "make witness"]
fn talosctl_1_14_makes_an_upgrade_that_the_provider_then_accepts() {
    for case in [V1_13, V1_14] {
        let (project, to) = (with_real_kubernetes(&Case { kubernetes: "1.33.5", ..case }), REAL_KUBERNETES);
        let (lab, talosctl) = (project.lab(), Talosctl::new(&project, case.upgrader));
        // It would go on to wait for the status of a Deployment, which no controller writes.
        let mut upgrade = talosctl.follow(CP, &format!("upgrade-k8s --to {to}"));
        upgrade.until(|line| line.contains("configured DaemonSet/kube-system/kube-proxy"));
        drop(upgrade);
        let versions = ["cp-1", "w-1"].into_iter().flat_map(|node| lab.kubernetes_versions(node).into_values());
        assert_eq!(Vec::from_iter(versions), vec![format!("v{to}"); 5]);

        let history = lab.history();
        project.configure(case.cluster(1, 1).versions(case.talos, to)).converge();
        assert_eq!(lab.history(), history);
    }
}

fn with_real_kubernetes(case: &Case) -> Project {
    let project = built(Options { real_kubernetes: true, ..Options::default() }, case.cluster(1, 1));
    kubectl(&project, &format!("wait -n kube-system --for=create configmap/{INVENTORY}")).succeeds();
    project
}

/// As far as the one on `PATH` can show it.
#[test]
fn a_node_of_1_14_has_what_the_newer_clients_read() {
    let project = built(Options::default(), V1_14.cluster(1, 0));
    let (lab, talosctl) = (project.lab(), Talosctl::new(&project, Release::OnPath));
    talosctl.run(CP, "get member cp-1").succeeds();
    talosctl.run(CP, "get kubeletconfig kubelet").succeeds();

    let inventory = lab.object("ConfigMap", "kube-system", INVENTORY).unwrap();
    assert_eq!(inventory["data"]["_system__coredns_rbac.authorization.k8s.io_ClusterRole"], "");
    let service = || lab.object("Service", "kube-system", "kube-dns");
    assert_eq!(service().unwrap()["metadata"]["annotations"]["config.k8s.io/owning-inventory"], INVENTORY);
    // What is on the list is not made again.
    kubectl(&project, "delete service kube-dns -n kube-system --wait=false").succeeds();
    lab.power_off("cp-1");
    lab.power_on("cp-1");
    eventually("the node has gone through its manifests", || talosctl.run(CP, "get nodestatus cp-1").code == Some(0));
    assert_eq!(service(), None);

    // The newer `health` looks for a static pod only if this resource exists.
    lab.edit_config("cp-1", super::health::without_scheduler);
    let scheduler = || talosctl.run(CP, "get schedulerconfig final-kube-scheduler --output yaml");
    eventually("the scheduler is off", || scheduler().succeeds().stdout.contains("enabled: false"));
}
