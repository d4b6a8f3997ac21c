//! What holds a node back from going down, and what lets it go regardless.

use serde_json::json;
use talos_lab::{Effect, Lab, Rule};

use super::{Cheap, assert_says, from_guide};
use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project};

const PATIENCE: std::time::Duration = std::time::Duration::from_secs(120);

fn set_ceph(lab: &Lab, health: &str) {
    lab.store_object(&json!({
        "apiVersion": "ceph.rook.io/v1", "kind": "CephCluster", "metadata": { "name": "rook-ceph", "namespace": "rook-ceph" },
        "status": { "ceph": { "health": health } },
    }));
}

fn set_volume(lab: &Lab, name: &str, state: &str, robustness: &str) {
    lab.store_object(&json!({
        "apiVersion": "longhorn.io/v1beta2", "kind": "Volume", "metadata": { "name": name, "namespace": "longhorn-system" },
        "status": { "state": state, "robustness": robustness },
    }));
}

#[test]
fn the_guides_checks_hold_the_second_worker_back_until_ceph_has_recovered() {
    let guide = from_guide("maintenance", "Checks", "hcl");
    let checks = &guide[guide.find("checks = [").unwrap()..=guide.rfind(']').unwrap()];
    let rollout = |timeout: &str| format!("{{\n{checks}\ncheck_timeout = {timeout:?}\n}}");
    let (project, cluster) = (Project::with(Cli::Tofu, lab_options()), Cluster::of(1, 2));
    let (lab, reboots) = (project.lab(), || project.lab().report().reboots.values().sum::<usize>());
    let torn = cluster.clone().set("rollout", &rollout("1s").replace("== 'HEALTH_OK'", "== ("));
    project.configure(torn).plan().fails_with("`rollout.checks[0].expression` is not valid CEL");
    project.configure(&cluster).apply().succeeds();

    set_ceph(lab, "HEALTH_OK");
    set_volume(lab, "idle", "detached", "unknown");
    set_volume(lab, "pvc-1", "attached", "degraded");
    let (cluster, database) = (
        cluster.on("w-", "cores", "4"),
        json!({
            "apiVersion": "postgresql.cnpg.io/v1", "kind": "Cluster", "metadata": { "name": "main", "namespace": "db" },
            "spec": { "instances": 3 }, "status": { "readyInstances": 3 },
        }),
    );
    project.configure(cluster.clone().set("rollout", &rollout("1s")));
    let failure = project.apply();
    failure.fails_with(
        "of Volume longhorn-system/pvc-1, `status.state == 'detached' || status.robustness == 'healthy'` is false",
    );
    set_volume(lab, "pvc-1", "attached", "healthy");
    project.apply().fails_with(
        "of Cluster *, `status.readyInstances == object.spec.instances` cannot be evaluated: there is no such",
    );
    assert!(reboots() == 0 && lab.kubernetes_nodes().iter().all(|node| !node.unschedulable));

    lab.store_object(&database);
    let first_start = lab.inject(Rule::proxmox("POST", "/status/start").times(1), Effect::HoldReply);
    let apply = project.configure(cluster.set("rollout", &rollout("2m"))).start(&["apply", "-auto-approve"]);
    assert!(first_start.wait_until_hit(PATIENCE));
    set_ceph(lab, "HEALTH_WARN");
    let fifth_look = lab.inject(Rule::kubernetes("GET", "/cephclusters/rook-ceph").skip(4).times(1), Effect::HoldReply);
    first_start.release();
    assert!(fifth_look.wait_until_hit(PATIENCE));
    assert!(reboots() == 1 && lab.kubernetes_nodes().iter().all(|node| !node.unschedulable));
    set_ceph(lab, "HEALTH_OK");
    fifth_look.release();
    apply.wait().succeeds();
    assert_eq!(reboots(), 2);

    // Neither a node that is down already nor a teardown asks.
    set_ceph(lab, "HEALTH_ERR");
    lab.power_off("w-1");
    project.converge();
    let mut project = project;
    project.tear_down();
}

#[test]
fn a_drain_can_be_forced_or_skipped_and_our_labels_are_put_back() {
    let mut cheap = Cheap::of(&["cp-1", "w-1", "w-2"], |config| {
        config.cluster["rollout"] = json!({ "drain": "force", "drain_timeout": "300ms" });
        let worker = config.nodes.get_mut("w-2").unwrap();
        (worker["labels"], worker["taints"]) =
            (json!({ "node-role.kubernetes.io/db": "" }), json!({ "db": "PreferNoSchedule" }));
    });
    let lab = cheap.lab();
    lab.add_pod("stubborn", "w-1");
    lab.block_eviction("stubborn");
    cheap.set("w-1", "cores", json!(4)).converge();
    assert_eq!(lab.undrained_reboots(), ["w-1"]);

    let cordons = || lab.history().iter().filter(|event| matches!(event, talos_lab::Event::Cordon { .. })).count();
    let before = cordons();
    assert_says(
        &cheap
            .set("w-1", "drain", json!("skip"))
            .set("w-1", "patches", json!(["machine: {env: {A: b}}"]))
            .plan()
            .unwrap(),
        "change machine.env; reboot\n",
    );
    cheap.converge();
    assert_eq!((cordons(), lab.report().reboots["w-1"]), (before, 2));

    let node = || lab.kubernetes_nodes().into_iter().find(|node| node.name == "w-2").unwrap();
    let dressed = node();
    lab.relabel_node("w-2", &[("someone/else", "theirs")]);
    assert_says(&cheap.plan().unwrap(), "w-2: #2: mend: its labels or taints were changed in Kubernetes");
    cheap.converge();
    assert!(node().labels.contains_key("node-role.kubernetes.io/db") && node().labels["someone/else"] == "theirs");
    assert_eq!(node().taints, dressed.taints);
}

#[test]
fn a_kubernetes_that_has_removed_a_setting_in_use_is_refused_at_plan() {
    let mut cheap = Cheap::of(&["cp-1"], |config| {
        config.cluster["kubernetes_version"] = json!("1.31.4");
        config.cluster["patches"] =
            json!(["machine: {kubelet: {extraArgs: {pod-infra-container-image: x, feature-gates: 'AppArmor=true'}}}"]);
    });
    cheap.config.cluster["kubernetes_version"] = json!("1.35.2");
    let refusal = cheap.plan().unwrap_err();
    assert_says(&refusal, "the feature gate AppArmor, gone in 1.33");
    assert_says(&refusal, "the flag --pod-infra-container-image of kubelet, gone in 1.35");
    cheap.config.cluster["patches"] = json!(null);
    assert_says(&cheap.plan().unwrap(), "upgrade Kubernetes 1.31.4 -> 1.32.4 -> 1.33.6 -> 1.34.1 -> 1.35.2");
}
