//! What a control plane's config has it put into Kubernetes, and which of that an edit changes.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value as Json;

use super::document::LEGACY;
use super::{Component, Config};
use crate::talos::yaml::{self, Node, Value};

/// How the paths begin that go into the manifests which Talos writes itself, on either side of contract 1.14.
const OWN: [&str; 11] = [
    "cluster.coreDNS",
    "cluster.network.cni",
    "cluster.proxy",
    "machine.features.kubePrism",
    "machine.features.kubernetesTalosAPIAccess",
    "KubeCoreDNS",
    "KubeFlannel",
    "KubePrism",
    "KubeProxy",
    "KubeTalosAPI",
    "KubeNetwork",
];
/// The same for those that it downloads.
const FETCHED: [&str; 3] = ["cluster.extraManifest", "cluster.externalCloudProvider.manifests", "KubeExternalManifest"];

/// Some of the objects in a control plane's manifests. States hold its text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objects {
    /// Every one.
    All,
    /// Those that Talos writes itself, such as CoreDNS's.
    Own,
    /// Those that it downloads.
    Fetched,
    /// Those of the inline manifest with this name, which we could not read.
    Inline(String),
    /// The one with this label, such as `ConfigMap kube-system/cilium-config`.
    One(String),
}

impl fmt::Display for Objects {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("every manifest"),
            Self::Own => f.write_str("Talos's own manifests"),
            Self::Fetched => f.write_str("the manifests from URLs"),
            Self::Inline(name) => write!(f, "the inline manifest {name}"),
            Self::One(label) => f.write_str(label),
        }
    }
}

impl From<&str> for Objects {
    fn from(text: &str) -> Self {
        let group = [Self::All, Self::Own, Self::Fetched].into_iter().find(|group| group.to_string() == text);
        let inline = text.strip_prefix("the inline manifest ").map(|name| Self::Inline(name.to_owned()));
        group.or(inline).unwrap_or_else(|| Self::One(text.to_owned()))
    }
}

impl Objects {
    /// The kind, namespace and name of an object.
    pub fn label(object: &Json) -> String {
        let text = |pointer| object.pointer(pointer).and_then(Json::as_str);
        let namespace = text("/metadata/namespace").map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("{} {namespace}{}", text("/kind").unwrap_or_default(), text("/metadata/name").unwrap_or_default())
    }

    /// Whether an object is one of these. It is in the manifest with this `id`, of a node with this `config`.
    pub fn include(&self, object: &Json, id: &str, config: &Config) -> bool {
        let added = id.strip_prefix("99-");
        match self {
            Self::All => true,
            Self::Own => added.is_none(),
            Self::Fetched => {
                added.is_some_and(|name| !config.inline_manifests().contains_key(name)) || id.contains("://")
            }
            Self::Inline(name) => added == Some(name),
            Self::One(label) => *label == Self::label(object),
        }
    }
}

impl Config {
    /// The objects that are new or different in `newer`.
    pub fn changed_objects(&self, newer: &Self) -> BTreeSet<Objects> {
        let (old, mut changed) = (self.inline_manifests(), BTreeSet::new());
        for (name, text) in newer.inline_manifests().into_iter().filter(|(name, text)| old.get(name) != Some(text)) {
            let Some(objects) = read(text) else {
                changed.insert(Objects::Inline(name.to_owned()));
                continue;
            };
            let before = old.get(name).and_then(|text| read(text)).unwrap_or_default();
            let differing = objects.into_iter().filter(|(label, object)| before.get(label) != Some(object));
            changed.extend(differing.map(|(label, _)| Objects::One(label)));
        }
        // Only a Kubernetes upgrade moves the image of kube-proxy, and that applies every manifest.
        let mut older = self.clone();
        newer.kubernetes_version(Component::Proxy).inspect(|it| older.set_kubernetes_version(Component::Proxy, it));
        let differences = older.differences(newer);
        let touches =
            |starts: &[&str]| differences.iter().any(|each| starts.iter().any(|start| each.path.starts_with(start)));
        changed.extend(touches(&OWN).then_some(Objects::Own));
        changed.extend(touches(&FETCHED).then_some(Objects::Fetched));
        changed
    }

    /// The objects of its inline manifests by label, as far as we can read them. They can hold secrets.
    pub fn inline_objects(&self) -> BTreeMap<String, Json> {
        self.inline_manifests().into_values().filter_map(read).flatten().collect()
    }

    /// The text of each by its name, in either form.
    fn inline_manifests(&self) -> BTreeMap<&str, &str> {
        let legacy = self.find(LEGACY, "cluster.inlineManifests").into_iter().flat_map(Node::items);
        let named = legacy.chain(self.roots("KubeInlineManifestConfig")).filter_map(|manifest| {
            Some((manifest.get("name")?.as_str()?, manifest.get("contents").or(manifest.get("manifest"))?.as_str()?))
        });
        named.collect()
    }
}

/// A manifest's objects by label. A list stands for its items.
fn read(text: &str) -> Option<BTreeMap<String, Json>> {
    let documents = yaml::read(text, None).ok()?;
    let objects = documents.iter().flat_map(|root| root.get("items").map_or(std::slice::from_ref(root), Node::items));
    Some(objects.map(json).filter(Json::is_object).map(|object| (Objects::label(&object), object)).collect())
}

fn json(node: &Node) -> Json {
    match &node.value {
        Value::List(items) => items.iter().map(json).collect(),
        Value::Map(entries) => entries.iter().map(|entry| (entry.key.clone(), json(&entry.node))).collect(),
        _ => match &*node.resolved() {
            Value::Bool(flag) => (*flag).into(),
            Value::Int(number) => serde_json::Number::from_i128(*number).into(),
            Value::Float(number) => (*number).into(),
            Value::Null => Json::Null,
            _ => node.spelling().as_deref().into(),
        },
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::Release;
    use super::*;

    fn changed(old: Json, new: Json) -> Vec<String> {
        let parse = |cluster| Config::parse(Release::newest(), &json!({ "cluster": cluster }).to_string()).unwrap();
        let changed = parse(old).changed_objects(&parse(new));
        assert!(changed.iter().all(|objects| Objects::from(objects.to_string().as_str()) == *objects));
        changed.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn an_edit_names_the_objects_that_it_changes_and_no_others() {
        let inline = |contents: &str| json!({ "inlineManifests": [{ "name": "cni", "contents": contents }] });
        let old = "kind: Namespace\nmetadata: {name: a}\n---\nkind: ConfigMap\nmetadata: {name: b, namespace: a}\ndata: {x: '1'}";
        assert_eq!(changed(inline(old), inline(&old.replace("'1'", "'2'"))), ["ConfigMap a/b"]);
        assert_eq!(changed(inline(old), inline(&format!("# A note.\n{old}"))), [""; 0]);
        assert_eq!(changed(inline(old), inline("kind: List\nitems: [{kind: Role, metadata: {name: c}}]")), ["Role c"]);
        assert_eq!(changed(inline(old), inline("a: 1\na: 2")), ["the inline manifest cni"]);
        let proxy = |tag: &str, mode: &str| json!({ "proxy": { "image": format!("kube-proxy:{tag}"), "mode": mode } });
        assert_eq!(changed(proxy("v1.34.3", "ipvs"), proxy("v1.35.0", "ipvs")), [""; 0]);
        assert_eq!(changed(proxy("v1.34.3", "ipvs"), proxy("v1.34.3", "nftables")), ["Talos's own manifests"]);
        assert_eq!(
            changed(json!({ "id": "a" }), json!({ "extraManifests": ["https://a.test"] })),
            ["the manifests from URLs"]
        );
    }
}
