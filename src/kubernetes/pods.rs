//! Pods and their eviction.

use std::collections::BTreeMap;
use std::fmt;

use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;

use super::{Client, Condition, KubernetesError, List, Node, NodeTaint};

/// A Pod object.
#[derive(Debug, Deserialize)]
pub struct Pod {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    namespace: String,
    uid: String,
    annotations: BTreeMap<String, String>,
    owner_references: Vec<Owner>,
    deletion_timestamp: Option<String>,
}

#[derive(Debug, Deserialize)]
struct Owner {
    kind: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    containers: Vec<Container>,
    tolerations: Vec<Toleration>,
}

/// An empty `key` or `effect` stands for any.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Toleration {
    key: String,
    operator: String,
    value: String,
    effect: String,
}

impl Toleration {
    fn covers(&self, taint: &NodeTaint) -> bool {
        ["", &taint.key].contains(&self.key.as_str())
            && ["", taint.field("effect")].contains(&self.effect.as_str())
            && (self.operator == "Exists" || self.value == taint.field("value"))
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Container {
    image: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    phase: String,
    conditions: Vec<Condition>,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    state: BTreeMap<String, serde::de::IgnoredAny>,
}

impl Pod {
    /// Tells it from a later pod of the same name.
    pub fn uid(&self) -> &str {
        &self.metadata.uid
    }

    /// Whether a drain moves it. The pods of a DaemonSet and a node's own static ones would come straight back.
    pub fn is_evictable(&self) -> bool {
        !self.is_static() && !self.metadata.owner_references.iter().any(|owner| owner.kind == "DaemonSet")
    }

    /// Whether a Node's lasting taints let it in.
    pub fn may_go_to(&self, node: &Node) -> bool {
        let is_tolerated = |taint| self.spec.tolerations.iter().any(|toleration| toleration.covers(taint));
        node.taints().iter().filter(|taint| taint.repels()).all(is_tolerated)
    }

    /// Whether it has all of these annotations.
    pub fn carries(&self, annotations: &BTreeMap<String, String>) -> bool {
        annotations.iter().all(|(key, value)| self.metadata.annotations.get(key) == Some(value))
    }

    /// Whether it is on its way out.
    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    /// Whether it is the static pod of this control-plane component, such as `kube-apiserver`.
    pub fn runs(&self, component: &str) -> bool {
        self.is_static() && self.metadata.namespace == "kube-system" && self.metadata.name.starts_with(component)
    }

    /// Whether it is Ready, with an image of this tag.
    pub fn is_ready_at(&self, tag: &str) -> bool {
        let has_tag = self.spec.containers.iter().any(|container| container.image.ends_with(&format!(":{tag}")));
        has_tag && self.is_ready()
    }

    /// Whether it has stopped for good. A node's shutdown leaves such pods behind, some still in phase `Running`.
    pub fn has_ended(&self) -> bool {
        let containers = &self.status.container_statuses;
        let all_ended = !containers.is_empty() && containers.iter().all(|each| each.state.contains_key("terminated"));
        all_ended || matches!(self.status.phase.as_str(), "Failed" | "Succeeded")
    }

    /// Whether it is Ready.
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "True")
    }

    fn is_static(&self) -> bool {
        self.metadata.annotations.contains_key("kubernetes.io/config.mirror")
    }
}

impl fmt::Display for Pod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.metadata.namespace, self.metadata.name)
    }
}

impl Client {
    /// The pods that are bound to a Node.
    pub async fn pods_on(&self, node: &str) -> Result<Vec<Pod>, KubernetesError> {
        let mut url = self.url(&["api", "v1", "pods"]);
        url.query_pairs_mut().append_pair("fieldSelector", &format!("spec.nodeName={node}"));
        self.get(url).await.map(|List { items }| items)
    }

    /// Asks for a pod to be evicted. One that is gone already counts as evicted; a disruption budget refuses with 429.
    pub async fn evict(&self, pod: &Pod) -> Result<(), KubernetesError> {
        let Metadata { name, namespace, .. } = &pod.metadata;
        let eviction =
            json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name, "namespace": namespace}});
        let url = self.url(&["api", "v1", "namespaces", namespace, "pods", name, "eviction"]);
        match self.send(self.http.post(url).json(&eviction)).await {
            Err(KubernetesError::Refused(StatusCode::NOT_FOUND, _)) => Ok(()),
            result => result.map(drop),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_may_go_where_it_tolerates_every_lasting_taint() {
        let taints = json!([
            {"key": "gpu", "value": "a", "effect": "NoSchedule"},
            {"key": "slow", "effect": "PreferNoSchedule"},
            {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"},
        ]);
        let node: Node =
            serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": {"taints": taints}})).unwrap();
        for (toleration, may) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu", "operator": "Exists"}), true),
            (json!({"key": "gpu", "value": "a", "effect": "NoSchedule"}), true),
            (json!({"key": "gpu", "value": "b"}), false),
            (json!({"key": "gpu", "value": "a", "effect": "NoExecute"}), false),
            (json!({"key": "other", "operator": "Exists"}), false),
        ] {
            let pod: Pod =
                serde_json::from_value(json!({"metadata": {}, "spec": {"tolerations": [toleration]}})).unwrap();
            assert_eq!(pod.may_go_to(&node), may, "{toleration}");
        }
    }
}
