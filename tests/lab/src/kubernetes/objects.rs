//! The kinds of object that the simulated API server has, and the store for those that it does not look into.

use serde_json::{Value, json};

use super::{Registry, timestamp};
use crate::world::uuid;
use crate::yaml::Loose;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Resource {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

const fn resource(api_version: &'static str, kind: &'static str, plural: &'static str, namespaced: bool) -> Resource {
    Resource { api_version, kind, plural, namespaced }
}

const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Nodes and Pods are not among them, since they have types of their own.
pub static RESOURCES: [Resource; 19] = [
    resource("v1", "ConfigMap", "configmaps", true),
    resource("v1", "Namespace", "namespaces", false),
    resource("v1", "Secret", "secrets", true),
    resource("v1", "Service", "services", true),
    resource("v1", "ServiceAccount", "serviceaccounts", true),
    resource("apps/v1", "DaemonSet", "daemonsets", true),
    resource("apps/v1", "Deployment", "deployments", true),
    resource("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", false),
    resource("coordination.k8s.io/v1", "Lease", "leases", true),
    resource(RBAC, "ClusterRole", "clusterroles", false),
    resource(RBAC, "ClusterRoleBinding", "clusterrolebindings", false),
    resource(RBAC, "Role", "roles", true),
    resource(RBAC, "RoleBinding", "rolebindings", true),
    resource("storage.k8s.io/v1", "StorageClass", "storageclasses", false),
    resource("batch/v1", "CronJob", "cronjobs", true),
    // A real server has these only once someone has defined them.
    resource("ceph.rook.io/v1", "CephCluster", "cephclusters", true),
    resource("longhorn.io/v1beta2", "Volume", "volumes", true),
    resource("postgresql.cnpg.io/v1", "Cluster", "clusters", true),
    resource("talos.dev/v1alpha1", "ServiceAccount", "serviceaccounts", true),
];

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub resource: &'static Resource,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn of(object: &Value) -> Option<Self> {
        let resource = RESOURCES.iter().find(|r| object["apiVersion"] == r.api_version && object["kind"] == r.kind)?;
        let namespace = object["metadata"]["namespace"].text().unwrap_or_else(|| "default".into());
        let namespace = if resource.namespaced { namespace } else { String::new() };
        Some(Self { resource, namespace, name: object["metadata"]["name"].text()? })
    }

    /// The path of the collection that the object is in.
    pub fn collection(&self) -> String {
        let Resource { api_version, plural, namespaced, .. } = self.resource;
        let root = if api_version.contains('/') { "apis" } else { "api" };
        match namespaced {
            true => format!("/{root}/{api_version}/namespaces/{}/{plural}", self.namespace),
            false => format!("/{root}/{api_version}/{plural}"),
        }
    }
}

impl Registry {
    /// What a node does with a manifest: an object that exists is left as it is, however old.
    pub fn create_missing(&mut self, object: &Value) {
        if let Some(key) = Key::of(object).filter(|key| !self.objects.contains_key(key)) {
            self.put(key, object.clone());
        }
    }

    /// Stores an object, whose `metadata` must be a mapping, with the fields that the server fills in.
    pub fn put(&mut self, key: Key, mut object: Value) -> Value {
        self.revision += 1;
        let first = || json!({ "uid": uuid(), "creationTimestamp": timestamp() });
        let old = self.objects.get(&key).map_or_else(first, |old| old["metadata"].clone());
        let metadata = &mut object["metadata"];
        for field in ["uid", "creationTimestamp"] {
            metadata[field] = old[field].clone();
        }
        metadata["resourceVersion"] = self.revision.to_string().into();
        if key.resource.namespaced {
            metadata["namespace"] = key.namespace.as_str().into();
        }
        self.objects.insert(key, object.clone());
        object
    }
}
