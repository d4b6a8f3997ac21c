//! The parts of Kubernetes that a node starts from its config. Each follows a new config late, and by a restart.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use serde_json::Value;

use super::manifests::object;
use super::proto::cosi;
use super::{Node, TalosError};

const STATIC_PODS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];

/// Those of a static pod, in which Talos counts the versions of its settings, its files and its secrets.
pub type Annotations = BTreeMap<String, String>;

/// What a node has told its components to run. Any difference restarts one.
#[derive(Debug, PartialEq)]
pub struct Components {
    /// The static pods of a control plane, by name. It has none until its etcd is healthy.
    pub pods: BTreeMap<&'static str, Annotations>,
    /// The version of the kubelet's settings.
    pub kubelet: String,
}

impl Node {
    /// What its components are to run.
    pub async fn components(&self) -> Result<Components, TalosError> {
        let pods = STATIC_PODS.map(|name| self.document("StaticPods.kubernetes.talos.dev", name.to_owned()));
        let (pods, kubelet) =
            tokio::try_join!(try_join_all(pods), self.get("k8s", "KubeletSpecs.kubernetes.talos.dev", "kubelet"))?;
        let annotations =
            |pod: Value| serde_json::from_value(pod["metadata"]["annotations"].clone()).unwrap_or_default();
        Ok(Components {
            pods: STATIC_PODS.into_iter().zip(pods).filter_map(|(name, pod)| Some((name, annotations(pod?)))).collect(),
            kubelet: kubelet.and_then(|kubelet| kubelet.metadata).unwrap_or_default().version,
        })
    }

    /// The name of its Node in Kubernetes.
    pub async fn node_name(&self) -> Result<String, TalosError> {
        let name = self.resource::<cosi::Text>("k8s", "Nodenames.kubernetes.talos.dev", "nodename").await?;
        Ok(name.unwrap_or_default().text)
    }

    /// Whether its kubelet reports the static pod of a control-plane component, such as `kube-apiserver`.
    pub async fn has_static_pod(&self, component: &str) -> Result<bool, TalosError> {
        Ok(self.static_pod_is_ready(component, &self.node_name().await?).await?.is_some())
    }

    /// Whether such a pod was Ready up to 15 seconds ago; `None` if its kubelet has not reported it.
    pub async fn static_pod_is_ready(&self, component: &str, node_name: &str) -> Result<Option<bool>, TalosError> {
        let id = format!("kube-system/{component}-{node_name}");
        let is_ready = |condition: &Value| condition["type"] == "Ready" && condition["status"] == "True";
        let status = self.document("StaticPodStatuses.kubernetes.talos.dev", id).await?;
        Ok(status.map(|status| status["conditions"].as_array().into_iter().flatten().any(is_ready)))
    }

    async fn document(&self, kind: &str, id: String) -> Result<Option<Value>, TalosError> {
        let item = self.resource::<cosi::manifest::Item>("k8s", kind, &id).await?;
        item.map(|item| object(item).ok_or_else(|| self.malformed("Get"))).transpose()
    }
}
