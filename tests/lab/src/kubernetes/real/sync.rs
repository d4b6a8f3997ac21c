//! The lab's kubelets and controllers against a real API server: read its objects, run a simulated round on them, and
//! write back what that changed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::budgets;
use crate::kubernetes::objects::Key;
use crate::kubernetes::{Node, Pod, ownership};
use crate::net::pki::Error;
use crate::talos::Cluster;
use crate::world::{Sim, World};
use crate::yaml::Loose;

type Pods = BTreeMap<(String, String), Pod>;

pub struct Server {
    pub address: SocketAddr,
    client: reqwest::Client,
    /// The lab's own objects that the server has been given.
    sent: BTreeSet<Key>,
}

impl Server {
    pub fn new(cluster: &Cluster, address: SocketAddr) -> Result<Self, Error> {
        Ok(Self { address, client: Self::client(cluster)?, sent: BTreeSet::new() })
    }

    /// Goes on with the CAs that a cluster has now.
    pub fn trust(&mut self, cluster: &Cluster) -> Result<(), Error> {
        Self::client(cluster).map(|client| self.client = client)
    }

    fn client(cluster: &Cluster) -> Result<reqwest::Client, Error> {
        let authority = cluster.authority.as_ref().ok_or("the config has no Kubernetes CA key")?;
        let admin = authority.issue_client("talos-lab", "system:masters")?;
        let identity = reqwest::Identity::from_pem((admin.certificate.pem() + &admin.key.serialize_pem()).as_bytes())?;
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .tls_certs_only([reqwest::Certificate::from_der(&authority.certificate)?])
            .identity(identity)
            .user_agent("talos")
            .timeout(Duration::from_secs(10));
        Ok(client.build()?)
    }

    pub(super) async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<Value>,
    ) -> reqwest::Result<reqwest::Response> {
        let content_type = match method {
            Method::PATCH if path.contains("?fieldManager=") => "application/apply-patch+yaml",
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = self.client.request(method, format!("https://{}{path}", self.address));
        let body = body.map(|body| body.to_string()).unwrap_or_default();
        request.header("content-type", content_type).body(body).send().await?.error_for_status()
    }

    pub(super) async fn list(&self, path: &str) -> Result<Vec<Value>, Error> {
        let list: Value = self.send(Method::GET, path, None).await?.json().await?;
        Ok(list["items"].items().to_vec())
    }

    pub async fn is_ready(&self) -> bool {
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"] {
            if self.send(Method::GET, path, None).await.is_err() {
                return false;
            }
        }
        true
    }

    /// Gives a new server the Nodes of the snapshot that its etcd was restored from.
    pub async fn restore_nodes(&self, sim: &Sim, etcd: usize) -> Result<(), Error> {
        for node in sim.read(|world| world.etcds[etcd].kubernetes.nodes.clone()).values() {
            self.write_node(None, node).await?;
        }
        Ok(())
    }

    /// A write that loses a race against a client's is made up for by the next round.
    pub async fn round(&mut self, sim: &Sim, etcd: usize) -> Result<(), Error> {
        // Pods first, so that a round which sees an eviction also sees the cordon before it.
        let pods: Pods = self.list("/api/v1/pods").await?.iter().map(Pod::read).map(|pod| (pod.key(), pod)).collect();
        let nodes = self.list("/api/v1/nodes").await?;
        let nodes = nodes.iter().filter_map(|item| Node::deserialize(item).ok());
        let nodes: BTreeMap<_, _> = nodes.map(|node| (node.metadata.name.clone(), node)).collect();
        let (changed_nodes, new_pods) = sim.note(|world| {
            let registry = &mut world.etcds[etcd].kubernetes;
            (registry.nodes, registry.pods) = (nodes.clone(), pods.clone());
            let names = world.run_kubelets(etcd, Instant::now());
            let registry = &world.etcds[etcd].kubernetes;
            (Vec::from_iter(names.iter().filter_map(|name| registry.nodes.get(name).cloned())), registry.pods.clone())
        });
        for node in changed_nodes {
            let _ = self.write_node(nodes.get(&node.metadata.name), &node).await;
        }
        let _ = budgets::reconcile(self, &pods, &sim.read(World::protected_pods)).await;
        for key in pods.keys().chain(new_pods.keys()).collect::<BTreeSet<_>>() {
            let _ = self.write_pod(key, pods.get(key), new_pods.get(key)).await;
        }
        self.create_objects(sim, etcd).await;
        Ok(())
    }

    async fn write_node(&self, old: Option<&Node>, node: &Node) -> Result<(), Error> {
        let (name, new) = (&node.metadata.name, &node.metadata);
        let Some(old) = old.map(|old| &old.metadata) else {
            let metadata = json!({ "name": name, "labels": new.labels, "annotations": new.annotations });
            let object = json!({ "metadata": metadata, "spec": node.spec, "status": node.status });
            self.send(Method::POST, "/api/v1/nodes", Some(object)).await?;
            return Ok(());
        };
        let metadata = json!({
            "resourceVersion": old.resource_version,
            "labels": replacing(&old.labels, &new.labels),
            "annotations": replacing(&old.annotations, &new.annotations),
        });
        let spec = json!({ "taints": node.spec.taints, "unschedulable": node.spec.unschedulable });
        let path = format!("/api/v1/nodes/{name}");
        self.send(Method::PATCH, &path, Some(json!({ "metadata": metadata, "spec": spec }))).await?;
        self.send(Method::PATCH, &format!("{path}/status"), Some(json!({ "status": node.status }))).await?;
        Ok(())
    }

    async fn write_pod(&self, key: &(String, String), old: Option<&Pod>, new: Option<&Pod>) -> Result<(), Error> {
        let (namespace, name) = key;
        let pods = format!("/api/v1/namespaces/{namespace}/pods");
        let post = |part: &'static str, body: Value| {
            let path = format!("{pods}/{name}/{part}");
            async move { self.send(Method::POST, &path, Some(body)).await }
        };
        let Some((old, new)) = old.zip(new).filter(|(old, new)| old.uid == new.uid) else {
            if let Some(old) = old {
                let options = json!({ "gracePeriodSeconds": 0, "preconditions": { "uid": old.uid } });
                self.send(Method::DELETE, &format!("{pods}/{name}"), Some(options)).await?;
            }
            if let Some(new) = new {
                self.send(Method::POST, &pods, Some(Pod { uid: String::new(), ..new.clone() }.object())).await?;
            }
            return Ok(());
        };
        let metadata = json!({ "name": name, "namespace": namespace });
        if old.node != new.node {
            post("binding", json!({ "metadata": metadata, "target": { "kind": "Node", "name": new.node } })).await?;
        }
        if (old.phase, old.ready) != (new.phase, new.ready) {
            let patch = json!({ "status": new.object()["status"] });
            self.send(Method::PATCH, &format!("{pods}/{name}/status"), Some(patch)).await?;
        }
        if old.deleted != new.deleted {
            post("eviction", json!({ "apiVersion": "policy/v1", "kind": "Eviction", "metadata": metadata })).await?;
        }
        Ok(())
    }

    /// Creates the manifests' objects and the tests' markers, each once, and by applying it if it has a manager.
    async fn create_objects(&mut self, sim: &Sim, etcd: usize) {
        let unsent = sim.read(|world| {
            let unsent = world.etcds[etcd].kubernetes.objects.iter().filter(|(key, _)| !self.sent.contains(key));
            Vec::from_iter(unsent.map(|(key, object)| (key.clone(), object.clone())))
        });
        for (key, mut object) in unsent {
            let (method, path) = match ownership::manager(&object) {
                Some(manager) => (Method::PATCH, format!("{}/{}?fieldManager={manager}", key.collection(), key.name)),
                None => (Method::POST, key.collection()),
            };
            if let Some(metadata) = object["metadata"].as_object_mut() {
                metadata.retain(|field, _| ["name", "namespace", "labels", "annotations"].contains(&field.as_str()));
            }
            let refusal = self.send(method, &path, Some(object)).await.err();
            // One whose namespace is yet to come is tried again. One that exists, or is invalid, is not.
            if refusal
                .is_none_or(|error| error.status().is_some_and(|status| [400, 409, 422].contains(&status.as_u16())))
            {
                self.sent.insert(key);
            }
        }
    }

    /// Learns what clients have made of the add-ons, so that their pods follow and tests can look. Tells the server
    /// how many pods each DaemonSet should have.
    pub async fn read_add_ons(&mut self, sim: &Sim, etcd: usize) {
        for key in Vec::from_iter(self.sent.iter().filter(|key| key.resource.api_version == "apps/v1").cloned()) {
            match self.send(Method::GET, &format!("{}/{}", key.collection(), key.name), None).await {
                Ok(response) => {
                    let Ok(object) = response.json::<Value>().await else { continue };
                    let desired = |set: &Value| set["status"]["desiredNumberScheduled"].as_u64();
                    let (path, told) = (format!("{}/{}/status", key.collection(), key.name), desired(&object));
                    let own = sim.note(|world| world.etcds[etcd].kubernetes.objects.insert(key, object));
                    if let Some(own) = own.filter(|own| desired(own) != told) {
                        let _ = self.send(Method::PATCH, &path, Some(json!({ "status": own["status"] }))).await;
                    }
                }
                Err(error) if error.status() == Some(reqwest::StatusCode::NOT_FOUND) => {
                    sim.note(|world| world.etcds[etcd].kubernetes.objects.remove(&key));
                    self.sent.remove(&key);
                }
                Err(_) => {}
            }
        }
    }
}

/// The merge patch that turns one map into the other.
fn replacing(old: &BTreeMap<String, String>, new: &BTreeMap<String, String>) -> Value {
    old.keys().chain(new.keys()).map(|key| (key.clone(), json!(new.get(key)))).collect()
}
