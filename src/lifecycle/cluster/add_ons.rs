//! Deleting what Talos has deployed for Flannel and kube-proxy once they are off. Talos itself deletes nothing.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use reqwest::StatusCode;
use serde_json::Value;

use super::versions::read;
use crate::kubernetes::{Client, KubernetesError, Selector};
use crate::lifecycle::Error;
use crate::lifecycle::decide::Waited;
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::config::Objects;

const RBAC: &str = "rbac.authorization.k8s.io/v1";
/// By the id of their manifest, with the pods first. From Talos 1.14 kube-proxy has a ConfigMap, which its pods name.
const ADD_ONS: [(&str, &str, &str, &str); 8] = [
    ("05-flannel", "apps/v1", "DaemonSet", "kube-flannel"),
    ("05-flannel", "v1", "ConfigMap", "kube-flannel-cfg"),
    ("05-flannel", RBAC, "ClusterRoleBinding", "flannel"),
    ("05-flannel", RBAC, "ClusterRole", "flannel"),
    ("05-flannel", "v1", "ServiceAccount", "flannel"),
    ("10-kube-proxy", "apps/v1", "DaemonSet", "kube-proxy"),
    ("10-kube-proxy", RBAC, "ClusterRoleBinding", "kube-proxy"),
    ("10-kube-proxy", "v1", "ServiceAccount", "kube-proxy"),
];
/// The labels and annotations by which Helm, `kubectl apply`, Argo CD and Flux say that an object is theirs.
const OWNERS: [&str; 4] = [
    "app.kubernetes.io/managed-by",
    "kubectl.kubernetes.io/last-applied-configuration",
    "argocd.argoproj.io/tracking-id",
    "kustomize.toolkit.fluxcd.io/name",
];
const PATIENCE: std::time::Duration = std::time::Duration::from_secs(60);

/// Deletes the objects of those that none of the `control_planes` has any more, since that would make them again.
pub async fn prune_add_ons(op: &Operation, cluster: &ClusterSpec, control_planes: &[IpAddr]) -> Result<(), Error> {
    let api = &cluster.kubernetes()?;
    let prune = move || async move {
        let manifests = |address| async move { Ok::<_, Error>(read(cluster, address).await?.api.manifests().await?) };
        let manifests = try_join_all(control_planes.iter().copied().map(manifests)).await?;
        let ids = BTreeSet::from_iter(manifests.iter().flatten().map(|manifest| manifest.id.as_str()));
        let listed = BTreeSet::from_iter(manifests.iter().flatten().flat_map(|each| &each.objects).map(Objects::label));
        for (_, api_version, kind, name) in ADD_ONS.into_iter().filter(|(id, ..)| !ids.contains(id)) {
            let selector = Selector { api_version, kind, namespace: Some("kube-system"), name: Some(name) };
            match delete(api, selector, &listed).await {
                Err(KubernetesError::Refused(StatusCode::NOT_FOUND, _)) => {}
                outcome => outcome?,
            }
        }
        Ok::<_, Error>(())
    };
    let attempt = |waited: Waited| async move {
        prune().await.map_err(|error| if waited.is_within(PATIENCE) { not_yet(error) } else { Setback::Final(error) })
    };
    op.wait("Flannel and kube-proxy to be deleted where they are off").until(attempt).await
}

/// Deletes an object, unless some manifest has `listed` it or it is someone else's.
async fn delete(api: &Client, selector: Selector<'_>, listed: &BTreeSet<String>) -> Result<(), KubernetesError> {
    let is_claimed = |object: &Value| {
        let marks = ["labels", "annotations"].map(|marks| &object["metadata"][marks]);
        listed.contains(&Objects::label(object))
            || OWNERS.iter().any(|owner| marks.iter().any(|marks| marks.get(owner).is_some()))
    };
    let Some(object) = api.objects(selector).await?.pop().filter(|object| !is_claimed(object)) else { return Ok(()) };
    api.delete(selector).await?;
    let volumes = object.pointer("/spec/template/spec/volumes").and_then(Value::as_array).into_iter().flatten();
    for name in volumes.filter_map(|volume| volume["configMap"]["name"].as_str()) {
        if name.starts_with("kube-proxy-config-") {
            api.delete(Selector { api_version: "v1", kind: "ConfigMap", name: Some(name), ..selector }).await?;
        }
    }
    Ok(())
}
