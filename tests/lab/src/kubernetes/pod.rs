//! The Pod object, as far as the lab reads and writes it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::world::uuid;
use crate::yaml::Loose;

pub const MIRROR: &str = "kubernetes.io/config.mirror";
/// Holds a workload's name, for a budget to select it by.
pub const WORKLOAD: &str = "app";
pub const CORE_DNS: &str = "coredns";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub node: Option<String>,
    /// Its node's address, which only a mirror pod has here.
    pub host_ip: Option<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub controller: Option<Controller>,
    pub container: String,
    pub image: String,
    pub phase: Phase,
    pub ready: bool,
    /// When it was told to go.
    pub deleted: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Controller {
    pub kind: String,
    pub name: String,
    pub uid: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Pod {
    /// A pod with one container, which is named after its controller.
    pub fn new(namespace: &str, name: &str, controller: Controller, image: &str) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
            uid: uuid(),
            container: controller.name.clone(),
            controller: Some(controller),
            image: image.into(),
            ..Self::default()
        }
    }

    pub fn read(object: &Value) -> Self {
        let text = |value: &Value| value.text().unwrap_or_default();
        let (metadata, container) = (&object["metadata"], &object["spec"]["containers"][0]);
        let controller = metadata["ownerReferences"].items().iter().find(|owner| owner["controller"] == true);
        let conditions = object["status"]["conditions"].items();
        Self {
            namespace: text(&metadata["namespace"]),
            name: text(&metadata["name"]),
            uid: text(&metadata["uid"]),
            node: object["spec"]["nodeName"].text(),
            host_ip: object["status"]["hostIP"].text(),
            labels: metadata["labels"].text_map(),
            annotations: metadata["annotations"].text_map(),
            controller: controller.and_then(|owner| Controller::deserialize(owner).ok()),
            container: text(&container["name"]),
            image: text(&container["image"]),
            phase: Phase::deserialize(&object["status"]["phase"]).unwrap_or_default(),
            ready: conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == "True"),
            deleted: metadata["deletionTimestamp"].text(),
        }
    }

    pub fn object(&self) -> Value {
        let owners = self.controller.iter().map(|Controller { kind, name, uid }| {
            let api_version = if kind == "Node" { "v1" } else { "apps/v1" };
            json!({ "apiVersion": api_version, "kind": kind, "name": name, "uid": uid, "controller": true })
        });
        let mut object = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "namespace": self.namespace,
                "name": self.name,
                "uid": self.uid,
                "labels": self.labels,
                "annotations": self.annotations,
                "ownerReferences": Vec::from_iter(owners),
            },
            "spec": { "containers": [{ "name": self.container, "image": self.image }] },
            "status": match self.phase {
                Phase::Running => pod_status(&self.container, &self.image, self.ready),
                phase => json!({ "phase": phase }),
            },
        });
        if let Some(node) = &self.node {
            object["spec"]["nodeName"] = json!(node);
        }
        if let Some(address) = &self.host_ip {
            object["status"]["hostIP"] = json!(address);
        }
        if let Some(deleted) = &self.deleted {
            object["metadata"]["deletionTimestamp"] = json!(deleted);
        }
        object
    }

    pub fn key(&self) -> (String, String) {
        (self.namespace.clone(), self.name.clone())
    }

    pub fn is_on(&self, node: &str) -> bool {
        self.node.as_deref() == Some(node)
    }

    pub fn is_mirror(&self) -> bool {
        self.annotations.contains_key(MIRROR)
    }

    pub fn is_daemon(&self) -> bool {
        self.controller.as_ref().is_some_and(|controller| controller.kind == "DaemonSet")
    }

    pub fn is_core_dns(&self) -> bool {
        self.controller.as_ref().is_some_and(|owner| owner.kind == "ReplicaSet" && owner.name == CORE_DNS)
    }

    pub fn is_running(&self) -> bool {
        self.phase == Phase::Running && self.deleted.is_none()
    }

    pub fn has_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether a drain should move it before its node goes down. CoreDNS moves by itself here.
    pub fn is_evictable(&self) -> bool {
        !self.is_mirror() && !self.is_daemon() && !self.is_core_dns() && !self.has_finished()
    }
}

/// The status of a running pod with one container.
pub fn pod_status(container: &str, image: &str, ready: bool) -> Value {
    let condition = |kind, holds| json!({ "type": kind, "status": if holds { "True" } else { "False" } });
    json!({
        "phase": "Running",
        "conditions": [condition("Initialized", true), condition("Ready", ready), condition("ContainersReady", ready)],
        "containerStatuses": [{
            "name": container, "image": image, "imageID": "", "ready": ready, "restartCount": 0,
            "state": { "running": {} },
        }],
    })
}
