//! What a control plane does with its bootstrap manifests. From 1.13 it keeps a list of the objects in Kubernetes.

use serde_json::{Value, json};

use super::objects::Key;
use super::{Registry, ownership};
use crate::talos::Version;
use crate::yaml::Loose;

const INVENTORY: &str = "talos-bootstrap-manifests-inventory";
const OWNER: &str = "config.k8s.io/owning-inventory";

impl Registry {
    /// Creates what is missing. An object on the list is never made again, and one that exists is only listed.
    pub(super) fn create_manifests<'a>(&mut self, objects: impl Iterator<Item = &'a Value>, talos: Version) {
        for name in ["default", "kube-system"] {
            self.create_missing(&json!({ "apiVersion": "v1", "kind": "Namespace", "metadata": { "name": name } }));
        }
        if talos.minor < 13 {
            return objects.for_each(|object| self.create_missing(object));
        }
        let metadata = json!({ "name": INVENTORY, "namespace": "kube-system" });
        let empty = json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata });
        let Some(place) = Key::of(&empty) else { return };
        let mut inventory = self.objects.get(&place).cloned().unwrap_or(empty);
        for (key, object) in objects.filter_map(|object| Some((Key::of(object)?, object))) {
            if inventory["data"][entry(&key)].is_null() {
                inventory["data"][entry(&key)] = "".into();
                let mut object = object.clone();
                let mut annotations = object["metadata"]["annotations"].text_map();
                annotations.insert(OWNER.into(), INVENTORY.into());
                object["metadata"]["annotations"] = json!(annotations);
                object["metadata"]["managedFields"] = ownership::claim("talos", &object);
                self.create_missing(&object);
            }
        }
        if self.objects.get(&place) != Some(&inventory) {
            self.put(place, inventory);
        }
    }
}

/// A ConfigMap's keys cannot hold the colons that the names of roles have.
fn entry(key: &Key) -> String {
    let group = key.resource.api_version.split_once('/').map_or("", |(group, _)| group);
    format!("{}_{}_{group}_{}", key.namespace, key.name.replace(':', "__"), key.resource.kind)
}
