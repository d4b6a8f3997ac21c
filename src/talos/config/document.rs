//! A machine config as a list of typed documents.

use std::collections::HashMap;
use std::fmt;

use super::Findings;
use super::decode::Decoder;
use super::encode::encode;
use super::problem::{Problem, printable};
use super::release::Release;
use super::schema::Kind;
use crate::talos::yaml::{self, Node};

/// The kind of the `machine:` and `cluster:` document, which has none.
pub(super) const LEGACY: &str = "";

/// The kinds that each define a link.
pub(super) const LINK_KINDS: [&str; 8] = [
    "LinkConfig",
    "BondConfig",
    "BridgeConfig",
    "VLANConfig",
    "DummyLinkConfig",
    "WireguardConfig",
    "VRFConfig",
    "VethConfig",
];

/// Groups of kinds among which a name may be used only once.
const NAMESPACES: [&[&str]; 3] =
    [&LINK_KINDS, &["Layer2VIPConfig", "HCloudVIPConfig"], &["UserVolumeConfig", "ExistingVolumeConfig"]];

#[derive(Clone)]
pub(super) struct Document {
    pub kind: &'static Kind,
    /// In the normal form that `decode` describes.
    pub root: Node,
}

impl Document {
    /// Empty unless the kind is a named one.
    pub fn name(&self) -> &str {
        self.root.get("name").and_then(Node::as_str).unwrap_or_default()
    }

    pub fn is(&self, kind: &str, name: &str) -> bool {
        self.kind.name == kind && self.name() == name
    }

    /// How paths in problems start: `HostnameConfig`, `LinkConfig[eth0]`, or with nothing in the legacy document.
    pub fn label(&self) -> String {
        Self::label_of(self.kind, &self.root)
    }

    pub fn label_of(kind: &Kind, root: &Node) -> String {
        match root.get("name").and_then(Node::as_str).filter(|_| kind.named) {
            Some(name) => format!("{}[{}]", kind.name, printable(name)),
            None => kind.name.to_owned(),
        }
    }
}

/// A machine config, as one Talos release understands it.
#[derive(Clone)]
pub struct Config {
    pub(super) release: &'static Release,
    /// The legacy document first, then the others in order of arrival.
    pub(super) documents: Vec<Document>,
}

impl Config {
    /// Reads a whole config as strictly as a node does.
    pub fn parse(release: &'static Release, text: &str) -> Result<Self, Vec<Problem>> {
        let nodes = yaml::read(text, None).map_err(|error| vec![Problem::unreadable(error, None)])?;
        if nodes.iter().all(|node| *node == Node::empty_map()) {
            return Err(vec![Problem::general("the config is empty")]);
        }
        Self::from_nodes(release, &nodes)
    }

    pub(super) fn from_nodes(release: &'static Release, nodes: &[Node]) -> Result<Self, Vec<Problem>> {
        let mut findings = Findings::default();
        let mut config = Self { release, documents: Vec::with_capacity(nodes.len()) };
        for node in nodes {
            let Some(document) = Decoder::new(release, &mut findings).document(node) else { continue };
            if config.position(document.kind.name, document.name()).is_some() {
                findings.errors.push(Problem::new(node.origin, document.label(), "the config has this document twice"));
            }
            config.push(document);
        }
        findings.into_result()?;
        config.check_names().map(|()| config)
    }

    /// The release by whose rules the config is read, patched and written.
    pub fn release(&self) -> &'static Release {
        self.release
    }

    /// The config as Talos writes it with comments off. It holds secrets.
    pub fn to_yaml(&self) -> String {
        let write = |document| yaml::write(&self.encode(document), self.release.dialect.style);
        self.documents.iter().map(write).collect::<Vec<_>>().join("---\n")
    }

    pub(super) fn encode(&self, document: &Document) -> Node {
        encode(self.release.schema(), &document.root, &document.kind.root)
    }

    pub(super) fn push(&mut self, document: Document) {
        let index = if document.kind.name == LEGACY { 0 } else { self.documents.len() };
        self.documents.insert(index, document);
    }

    pub(super) fn position(&self, kind: &str, name: &str) -> Option<usize> {
        self.documents.iter().position(|document| document.is(kind, name))
    }

    /// The first document of a kind.
    pub(super) fn root(&self, kind: &str) -> Option<&Node> {
        self.documents.iter().find(|document| document.kind.name == kind).map(|document| &document.root)
    }

    /// Every document of a kind.
    pub(super) fn roots(&self, kind: &'static str) -> impl Iterator<Item = &Node> {
        self.documents.iter().filter(move |document| document.kind.name == kind).map(|document| &document.root)
    }

    /// The value at a dotted path in the first document of a kind.
    pub(super) fn find(&self, kind: &str, path: &str) -> Option<&Node> {
        self.root(kind)?.find(path)
    }

    /// The document of an unnamed kind, which is added if it is missing. `None` if the release lacks the kind.
    pub(super) fn root_or_insert(&mut self, name: &str) -> Option<&mut Node> {
        if self.position(name, "").is_none() {
            let root = serde_json::json!({ "apiVersion": "v1alpha1", "kind": name }).into();
            self.push(Document { kind: self.release.schema().kind(name)?, root });
        }
        self.position(name, "").map(|index| &mut self.documents[index].root)
    }

    /// Sets a value that is already in normal form.
    pub(super) fn set(&mut self, kind: &str, path: &str, value: impl Into<Node>) {
        if let Some(root) = self.root_or_insert(kind) {
            root.set(path, value);
        }
    }

    /// Takes a value out, if it is there.
    pub(super) fn unset(&mut self, kind: &str, path: &str) {
        let root = self.documents.iter_mut().find(|document| document.kind.name == kind).map(|it| &mut it.root);
        let mut keys = path.split('.');
        let last = keys.next_back().unwrap_or_default();
        root.and_then(|root| keys.try_fold(root, Node::get_mut)).map(|parent| parent.remove(last));
    }

    /// Talos refuses to even load two documents that define the same link, VIP or volume.
    pub(super) fn check_names(&self) -> Result<(), Vec<Problem>> {
        let mut taken = HashMap::new();
        for document in &self.documents {
            let Some(namespace) = NAMESPACES.iter().position(|kinds| kinds.contains(&document.kind.name)) else {
                continue;
            };
            let peer = document.root.find("peer.name").and_then(Node::as_str);
            for name in std::iter::once(document.name()).chain(peer) {
                if let Some(other) = taken.insert((namespace, name), document.kind.name) {
                    let message = format!("a {other} already has the name `{}`; keep one of the two", printable(name));
                    return Err(vec![Problem::new(document.root.origin, document.label(), message)]);
                }
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let documents: Vec<_> = self.documents.iter().map(Document::label).collect();
        f.debug_struct("Config").field("talos", &self.release.contract).field("documents", &documents).finish()
    }
}
