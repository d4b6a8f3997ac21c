//! Node objects.

use std::collections::BTreeMap;
use std::net::IpAddr;

use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Client, Condition, KubernetesError, List};

/// Says that a cordon is ours, also once the marker that said so is gone.
const CORDONED: &str = "terraform-provider-talos/cordoned";

/// A Node object.
#[derive(Clone, Debug, Deserialize)]
pub struct Node {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: Option<String>,
    #[serde(default)]
    labels: BTreeMap<String, String>,
    #[serde(default)]
    annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
    taints: Vec<NodeTaint>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    conditions: Vec<Condition>,
    node_info: Info,
    addresses: Vec<Address>,
}

#[derive(Clone, Debug, Deserialize)]
struct Address {
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    kubelet_version: String,
    #[serde(rename = "systemUUID")]
    system_uuid: String,
}

/// A taint on a Node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeTaint {
    /// Its key.
    pub key: String,
    #[serde(flatten)]
    rest: serde_json::Map<String, Value>,
}

impl NodeTaint {
    /// `value` may be empty.
    pub fn new(key: &str, value: &str, effect: &str) -> Self {
        let fields = [("value", value), ("effect", effect)].into_iter().filter(|(_, text)| !text.is_empty());
        Self { key: key.to_owned(), rest: fields.map(|(name, text)| (name.to_owned(), text.into())).collect() }
    }

    /// Its `value` or its `effect`.
    pub(super) fn field(&self, name: &str) -> &str {
        self.rest.get(name).and_then(Value::as_str).unwrap_or_default()
    }

    /// Whether it keeps pods away for good. Those that Kubernetes sets for a cordon or a reboot pass.
    pub(super) fn repels(&self) -> bool {
        self.field("effect") != "PreferNoSchedule" && !self.key.starts_with("node.kubernetes.io/")
    }
}

impl Node {
    /// Its name: the node's hostname, with or without its domain.
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// Whether this is one of its addresses, internal or external.
    pub fn has_address(&self, address: IpAddr) -> bool {
        self.status.addresses.iter().any(|own| own.address.parse() == Ok(address))
    }

    /// Whether it has the label of a control plane.
    pub fn is_control_plane(&self) -> bool {
        self.metadata.labels.contains_key("node-role.kubernetes.io/control-plane")
    }

    /// Whether it has this label with this value.
    pub fn has_label(&self, key: &str, value: &str) -> bool {
        self.metadata.labels.get(key).is_some_and(|own| own == value)
    }

    /// Whether it has this taint.
    pub fn has_taint(&self, taint: &NodeTaint) -> bool {
        let is_it = |own: &NodeTaint| ["value", "effect"].iter().all(|field| own.field(field) == taint.field(field));
        self.taints().iter().any(|own| own.key == taint.key && is_it(own))
    }

    /// Whether it takes no new pods.
    pub fn is_cordoned(&self) -> bool {
        self.spec.unschedulable
    }

    /// Whether we have cordoned it.
    pub fn has_our_cordon(&self) -> bool {
        self.is_cordoned() && self.metadata.annotations.contains_key(CORDONED)
    }

    /// The UUID of its machine, if its kubelet has told one.
    pub fn machine_uuid(&self) -> Option<&str> {
        Some(self.status.node_info.system_uuid.as_str()).filter(|uuid| !uuid.is_empty())
    }

    /// Whether its kubelet has stopped reporting.
    pub fn is_silent(&self) -> bool {
        self.status.conditions.iter().any(|condition| condition.r#type == "Ready" && condition.status == "Unknown")
    }

    /// Its taints, Kubernetes' own included.
    pub fn taints(&self) -> &[NodeTaint] {
        &self.spec.taints
    }

    /// Such as `v1.34.3`.
    pub fn kubelet_version(&self) -> &str {
        &self.status.node_info.kubelet_version
    }

    /// Why it is not Ready; `None` when it is.
    pub fn unreadiness(&self) -> Option<&str> {
        match self.status.conditions.iter().find(|condition| condition.r#type == "Ready") {
            Some(ready) if ready.status == "True" => None,
            Some(ready) => Some(&ready.message),
            None => Some("its kubelet has not reported yet"),
        }
    }
}

impl Client {
    /// Every Node.
    pub async fn nodes(&self) -> Result<Vec<Node>, KubernetesError> {
        self.get(self.url(&["api", "v1", "nodes"])).await.map(|List { items }| items)
    }

    /// Sets labels on a Node, and leaves its others alone.
    pub async fn label_node(&self, name: &str, labels: &BTreeMap<String, String>) -> Result<(), KubernetesError> {
        self.patch_node(name, json!({"metadata": {"labels": labels}})).await
    }

    /// Sets or removes labels and replaces all taints, unless the Node has changed since it was read.
    pub async fn set_labels_and_taints(
        &self,
        node: &Node,
        labels: &BTreeMap<String, Option<String>>,
        taints: &[NodeTaint],
    ) -> Result<(), KubernetesError> {
        let metadata = json!({"labels": labels, "resourceVersion": node.metadata.resource_version});
        self.patch_node(node.name(), json!({"metadata": metadata, "spec": {"taints": taints}})).await
    }

    /// Cordons a Node, or lifts its cordon.
    pub async fn set_cordon(&self, name: &str, is_cordoned: bool) -> Result<(), KubernetesError> {
        let metadata = json!({"annotations": {CORDONED: is_cordoned.then_some("true")}});
        self.patch_node(name, json!({"metadata": metadata, "spec": {"unschedulable": is_cordoned}})).await
    }

    /// Deletes a Node. One that is gone already counts as deleted.
    pub async fn delete_node(&self, name: &str) -> Result<(), KubernetesError> {
        match self.send(self.http.delete(self.url(&["api", "v1", "nodes", name]))).await {
            Err(KubernetesError::Refused(StatusCode::NOT_FOUND, _)) => Ok(()),
            result => result.map(drop),
        }
    }

    async fn patch_node(&self, name: &str, patch: Value) -> Result<(), KubernetesError> {
        let request = self.http.patch(self.url(&["api", "v1", "nodes", name]));
        self.send(request.header(CONTENT_TYPE, "application/merge-patch+json").body(patch.to_string())).await.map(drop)
    }
}
