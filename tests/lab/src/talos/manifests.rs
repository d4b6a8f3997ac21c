//! The bootstrap manifests that a control plane derives from its config. They are cut down, but valid.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Version;
use super::config::Documents;
use crate::yaml::{self, Loose};

const RBAC: &str = "rbac.authorization.k8s.io";

/// Kubernetes objects, by the id of the Manifest resource that holds them.
pub type Manifests = BTreeMap<String, Vec<Value>>;

/// The CoreDNS and the Flannel of a release. They change with Talos, without any change to the config.
fn bundled(talos: Version) -> (&'static str, &'static str) {
    match talos.minor {
        ..=9 => ("v1.12.0", "v0.26.5"),
        10 => ("v1.12.1", "v0.26.7"),
        11 => ("v1.12.4", "v0.27.4"),
        12 => ("v1.13.2", "v0.27.4"),
        13 => ("v1.14.6", "0.28.8"),
        _ => ("v1.14.6", "0.28.9"),
    }
}

pub fn of_config(documents: &Documents, talos: Version) -> Manifests {
    let (core_dns, flannel) = bundled(talos);
    // A config in the newer form leaves an add-on out by leaving its document out.
    let is_legacy = documents.get("KubeNetworkConfig").is_null();
    let image = |kind, legacy, default: String| {
        let (document, legacy) = (documents.get(kind), documents.legacy(legacy));
        let absent = document.is_null() && legacy.is_null() && !is_legacy;
        let enabled = !absent && document["enabled"] != false && !legacy["disabled"].is_true();
        enabled.then(|| document["image"].text().or_else(|| legacy["image"].text()).unwrap_or(default))
    };

    let mut manifests = Manifests::new();
    let mut add = |id: &str, objects: Vec<Value>| drop(manifests.insert(id.into(), objects));
    if let Some((id, secret)) = documents.legacy("/cluster/token").as_str().and_then(|token| token.split_once('.')) {
        let mut token = namespaced("v1", "Secret", &format!("bootstrap-token-{id}"));
        token["type"] = "bootstrap.kubernetes.io/token".into();
        token["stringData"] = json!({ "token-id": id, "token-secret": secret });
        add("00-kubelet-bootstrapping-token", vec![token]);
    }
    let bootstrappers = json!({ "kind": "Group", "apiGroup": RBAC, "name": "system:bootstrappers:nodes" });
    add(
        "01-csr-node-bootstrap",
        vec![binding("system-bootstrap-node-bootstrapper", "system:node-bootstrapper", bootstrappers)],
    );

    let legacy_flannel = documents.legacy("/cluster/network/cni/name").as_str().is_none_or(|name| name == "flannel");
    if (is_legacy && legacy_flannel) || !documents.get("KubeFlannelCNIConfig").is_null() {
        let pods = workload("DaemonSet", "kube-flannel", "flannel", &format!("ghcr.io/siderolabs/flannel:{flannel}"));
        add("05-flannel", [reader("flannel", "flannel", "nodes"), vec![pods]].concat());
    }
    let default_proxy = format!("registry.k8s.io/kube-proxy:{}", talos.default_kubernetes());
    if let Some(image) = image("KubeProxyConfig", "/cluster/proxy", default_proxy) {
        let rights = binding("kube-proxy", "system:node-proxier", account("kube-proxy"));
        let pods = workload("DaemonSet", "kube-proxy", "kube-proxy", &image);
        add("10-kube-proxy", vec![pods, namespaced("v1", "ServiceAccount", "kube-proxy"), rights]);
    }
    let default_dns = format!("registry.k8s.io/coredns/coredns:{core_dns}");
    if let Some(image) = image("KubeCoreDNSConfig", "/cluster/coreDNS", default_dns) {
        let mut settings = namespaced("v1", "ConfigMap", "coredns");
        settings["data"] = json!({ "Corefile": ".:53 {\n    kubernetes\n}\n" });
        let mut pods = workload("Deployment", "coredns", "kube-dns", &image);
        pods["spec"]["replicas"] = 2.into();
        add("11-core-dns", [reader("coredns", "system:coredns", "services"), vec![settings, pods]].concat());
        let mut service = namespaced("v1", "Service", "kube-dns");
        let port = json!({ "name": "dns", "port": 53, "protocol": "UDP" });
        service["spec"] = json!({ "selector": { "k8s-app": "kube-dns" }, "ports": [port] });
        add("11-core-dns-svc", vec![service]);
    }

    let newer = documents.others.iter().filter(|document| document["kind"] == "KubeInlineManifestConfig");
    for inline in documents.legacy("/cluster/inlineManifests").items().iter().chain(newer) {
        let text = inline["contents"].text().or_else(|| inline["manifest"].text()).unwrap_or_default();
        let objects = yaml::documents(&text).unwrap_or_default().into_iter().filter(Value::is_object);
        add(&format!("99-{}", inline["name"].text().unwrap_or_default()), objects.collect());
    }
    manifests
}

fn namespaced(api_version: &str, kind: &str, name: &str) -> Value {
    json!({ "apiVersion": api_version, "kind": kind, "metadata": { "name": name, "namespace": "kube-system" } })
}

fn workload(kind: &str, name: &str, app: &str, image: &str) -> Value {
    let labels = json!({ "k8s-app": app });
    let pod = json!({ "containers": [{ "name": name, "image": image }], "terminationGracePeriodSeconds": 30 });
    let mut object = namespaced("apps/v1", kind, name);
    object["metadata"]["labels"] = labels.clone();
    object["spec"] =
        json!({ "selector": { "matchLabels": labels }, "template": { "metadata": { "labels": labels }, "spec": pod } });
    object
}

fn account(name: &str) -> Value {
    json!({ "kind": "ServiceAccount", "name": name, "namespace": "kube-system" })
}

fn binding(name: &str, role: &str, subject: Value) -> Value {
    json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRoleBinding",
        "metadata": { "name": name },
        "roleRef": { "apiGroup": RBAC, "kind": "ClusterRole", "name": role },
        "subjects": [subject],
    })
}

/// A service account with a role of its own that lets it watch `resource`.
fn reader(name: &str, role: &str, resource: &str) -> Vec<Value> {
    let rights = json!({
        "apiVersion": format!("{RBAC}/v1"),
        "kind": "ClusterRole",
        "metadata": { "name": role },
        "rules": [{ "apiGroups": [""], "resources": [resource], "verbs": ["list", "watch"] }],
    });
    vec![namespaced("v1", "ServiceAccount", name), rights, binding(role, role, account(name))]
}
