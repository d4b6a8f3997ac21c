//! Kubernetes: the kubelets, and an API server that is either simulated or real.

mod api;
mod inventory;
mod kubelet;
mod node;
mod objects;
mod ownership;
mod pod;
mod real;
mod snapshot;
mod trust;
mod workloads;

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use serde_json::Value;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;
use tokio::net::TcpStream;

pub use self::node::{Node, Taint};
pub use self::objects::Key;
pub use self::pod::{Pod, pod_status};
pub use self::real::{check_programs, supervise};
use crate::Component;
use crate::world::{Sim, World};

pub const PORT: u16 = 6443;

/// What one etcd holds of Kubernetes.
#[derive(Default)]
pub struct Registry {
    pub nodes: BTreeMap<String, Node>,
    /// By namespace and name.
    pub pods: BTreeMap<(String, String), Pod>,
    pub objects: BTreeMap<objects::Key, Value>,
    /// The pods that tests asked for, each with the Node that it is to start on until it has.
    pub workloads: BTreeMap<String, Option<String>>,
    /// When the containers of each evicted pod have stopped, by uid.
    terminating: BTreeMap<String, Instant>,
    /// Once its manifest is applied a CNI stays, whatever the configs say later.
    pub has_cni: bool,
    /// Where the real API server listens, once it is ready.
    real_server: Option<SocketAddr>,
    heartbeats: BTreeMap<String, Instant>,
    revision: u64,
}

impl Registry {
    pub fn store(&mut self, mut node: Node) -> Node {
        self.revision += 1;
        node.metadata.resource_version = self.revision.to_string();
        self.nodes.insert(node.metadata.name.clone(), node.clone());
        node
    }
}

fn timestamp() -> Option<String> {
    OffsetDateTime::now_utc().replace_nanosecond(0).ok()?.format(&Rfc3339).ok()
}

impl World {
    /// Whether some API server of this etcd can serve a request.
    pub fn kubernetes_answers(&self, etcd: usize) -> bool {
        self.etcds[etcd].has_quorum() && self.guests.keys().any(|&vm| self.api_server(vm) == Some(etcd))
    }

    /// The etcd behind a node's kube-apiserver, if that is listening.
    pub fn api_server(&self, vm: u32) -> Option<usize> {
        let etcd = self.os(vm).filter(|os| os.api_server_is_up())?.membership()?.etcd;
        (!self.options.real_kubernetes || self.etcds[etcd].kubernetes.real_server.is_some()).then_some(etcd)
    }

    /// The Node that a VM's kubelet has registered.
    pub fn kubernetes_node(&self, vm: u32) -> Option<&Node> {
        let os = self.os(vm)?;
        self.etcds[os.kubelet?].kubernetes.nodes.get(&os.nodename())
    }

    /// The names in a node's kube-apiserver certificate.
    fn api_server_names(&self, vm: u32) -> BTreeSet<String> {
        let Some((os, cluster)) = self.os(vm).and_then(|os| Some((os, os.view_of(Component::ApiServer)?))) else {
            return BTreeSet::new();
        };
        let fixed =
            ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "localhost", "127.0.0.1", os.hostname()];
        let addresses = os.addresses().map(|address| address.addr().to_string());
        let configured = cluster.cert_sans.iter().chain([&cluster.endpoint_host]).cloned();
        fixed.map(String::from).into_iter().chain(addresses).chain(configured).collect()
    }
}

pub async fn serve(sim: Arc<Sim>, vm: u32, mut stream: TcpStream) {
    let Some(etcd) = sim.read(|world| world.api_server(vm)) else { return };
    match sim.read(|world| world.etcds[etcd].kubernetes.real_server) {
        None => api::serve(&sim, vm, etcd, stream).await,
        Some(server) => {
            if let Ok(mut upstream) = TcpStream::connect(server).await {
                let _ = upstream.set_nodelay(true);
                let _ = tokio::io::copy_bidirectional(&mut stream, &mut upstream).await;
            }
        }
    }
}
