//! Inline manifests: large ones, and edits of them.

use serde_json::{Value, json};
use talos_lab::Options;

use crate::driver::{CLUSTER, KUBERNETES};
use crate::harness::{Cli, Cluster, Project};
use crate::promises::{Scene, apply, replacing};
use crate::soak::edits::patch;

fn inline(objects: &[Value]) -> Value {
    let contents = Vec::from_iter(objects.iter().map(Value::to_string)).join("\n---\n");
    patch(json!({ "cluster": { "inlineManifests": [{ "name": "cilium", "contents": contents }] } }))
}

fn config_map(name: &str, value: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "namespace": "kube-system" }, "data": { "a": value } })
}

fn operator(label: &str, field: &str) -> Value {
    let pod = json!({ "metadata": { "labels": { "app": label } }, "spec": { "containers": [{ "name": "a", "image": "a" }] } });
    let spec = json!({ field: 1, "selector": { "matchLabels": { "app": label } }, "template": pod });
    json!({ "apiVersion": "apps/v1", "kind": "Deployment", "metadata": { "name": "operator", "namespace": "kube-system" }, "spec": spec })
}

#[test]
fn the_real_api_server_gets_an_edit_in_the_same_apply_or_its_refusal_is_short() {
    let project = Project::with(Cli::Tofu, Options { real_kubernetes: true, ..Options::default() });
    let with = |objects: &[Value]| {
        project.configure(Cluster::of(1, 0).set("control_plane_patches", &inline(objects).to_string()))
    };
    with(&[config_map("cilium-config", "1"), operator("a", "replicas")]).apply().succeeds();
    let kubeconfig = project.output_file("kubeconfig");
    let get = |what: &str| {
        project.tool(
            "kubectl",
            &["--kubeconfig", &kubeconfig, "-n", "kube-system", "get", what, "-o", "jsonpath={.data.a}"],
        )
    };
    crate::harness::eventually("the manifests are made", || get("deployment/operator").code == Some(0));

    with(&[config_map("cilium-config", "2"), operator("a", "replicas")])
        .converge()
        .says("#1: apply ConfigMap kube-system/cilium-config\"");
    assert_eq!(get("configmap/cilium-config").stdout, "2");

    let refused = with(&[config_map("cilium-config", "3"), operator("hunter2", "replicas")]).apply();
    refused.fails_with("never changes `spec.selector` of Deployment kube-system/operator. Delete that object");
    assert!(!refused.stderr.contains("hunter2") && get("configmap/cilium-config").stdout == "3");
    with(&[operator("a", "replicsa")])
        .apply()
        .fails_with("Deployment kube-system/operator was not applied")
        .says(".spec.replicsa");

    project
        .tool("kubectl", &["--kubeconfig", &kubeconfig, "-n", "kube-system", "delete", "deployment/operator"])
        .succeeds();
    with(&[operator("hunter2", "replicas")]).converge();
}

#[test]
fn only_the_objects_that_a_plan_names_are_applied_and_none_once_that_is_off() {
    let mut scene = Scene::unbuilt(3, 0);
    let maps = |one: &str, other: &str| inline(&[config_map("one", one), config_map("other", other)]);
    let found = |scene: &Scene| {
        ["one", "other"].map(|name| scene.lab.object("ConfigMap", "kube-system", name).unwrap()["data"]["a"].clone())
    };
    scene.set("cp", "patches", maps("1", "1")).settles();
    let core_dns = scene.lab.add_on_image("coredns");

    scene.sync_manifests(false).set("cp", "patches", maps("2", "2")).set(
        CLUSTER,
        "kubernetes_version",
        json!("1.35.2"),
    );
    assert!(scene.plan().changes[KUBERNETES].words().ends_with("upgrade Kubernetes 1.34.3 -> 1.35.2"));
    assert_eq!(found(scene.settles()), ["1", "1"]);
    assert!(scene.lab.add_on_image("kube-proxy").unwrap().ends_with("v1.34.3"));
    assert_eq!(found(scene.sync_manifests(true).plans(KUBERNETES, "apply every manifest").settles()), ["2", "2"]);

    scene.set(CLUSTER, "talos_version", json!("1.13.4")).set("cp", "patches", maps("3", "2"));
    scene.plans(KUBERNETES, ": apply Talos's own manifests, ConfigMap kube-system/one");
    let other = scene.lab.object("ConfigMap", "kube-system", "other");
    assert_eq!(found(scene.succeeds(apply())), ["3", "2"]);
    assert!(
        scene.lab.add_on_image("coredns") != core_dns && scene.lab.object("ConfigMap", "kube-system", "other") == other
    );
    let annotations = &scene.lab.object("ConfigMap", "kube-system", "one").unwrap()["metadata"]["annotations"];
    assert_eq!(annotations["config.k8s.io/owning-inventory"], "talos-bootstrap-manifests-inventory");

    scene.set("cp", "patches", Value::Null).set(CLUSTER, "control_plane_patches", maps("4", "2"));
    assert_eq!(found(scene.succeeds(replacing(&["cp-1"]))), ["4", "2"]);
}

#[test]
fn a_config_of_megabytes_with_a_deep_crd_bootstraps_and_upgrades() {
    let schema = (0..40).fold(json!({ "type": "string" }), |inner, _| json!({ "items": inner }));
    let deep = json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": { "name": "sets.argoproj.io" },
        "spec": schema,
    });
    let large = (0..3).map(|n| config_map(&format!("part-{n}"), &"x".repeat(750_000)));
    let mut scene = Scene::unbuilt(1, 0);
    scene.set(CLUSTER, "control_plane_patches", inline(&Vec::from_iter(large.chain([deep])))).succeeds(apply());
    scene.set(CLUSTER, "kubernetes_version", json!("1.35.2")).succeeds(apply());
    assert!(scene.lab.add_on_image("kube-proxy").unwrap().ends_with("v1.35.2"));
}
