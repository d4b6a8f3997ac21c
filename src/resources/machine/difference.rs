//! Comparing two models attribute by attribute, whatever their type.

use rmpv::Value as Tree;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::plugin::attributes::is_write_only;

/// What no edit of a VM follows from.
const INERT: [&str; 7] = ["address", "creation_id", "change", "drift", "member", "inherited", "timeouts"];

/// A model without what is write-only, which no state holds to compare it with.
fn tree(model: &impl Serialize) -> Tree {
    fn blank(tree: &mut Tree) {
        let Tree::Map(entries) = tree else { return };
        for (name, value) in entries {
            if name.as_str().is_some_and(is_write_only) { *value = Tree::Nil } else { blank(value) }
        }
    }
    let bytes = rmp_serde::to_vec_named(model).unwrap_or_default();
    let mut tree = rmpv::decode::read_value(&mut bytes.as_slice()).unwrap_or(Tree::Nil);
    blank(&mut tree);
    tree
}

/// Whether nothing in a value is unknown.
pub fn is_settled(model: &impl Serialize) -> bool {
    fn walk(tree: &Tree) -> bool {
        match tree {
            Tree::Ext(..) => false,
            Tree::Array(items) => items.iter().all(walk),
            Tree::Map(entries) => entries.iter().all(|(_, value)| walk(value)),
            _ => true,
        }
    }
    walk(&tree(model))
}

/// The model with each unknown taken to stay as it was. What is known to change can then be judged now: the CLI does
/// not let an update turn into a replacement later.
pub fn as_far_as_known<M: Serialize + DeserializeOwned>(prior: &M, model: &M) -> Option<M> {
    fn fill(old: &Tree, new: &mut Tree) {
        match new {
            Tree::Ext(..) => *new = old.clone(),
            Tree::Array(items) => items.iter_mut().enumerate().for_each(|(index, item)| fill(&old[index], item)),
            Tree::Map(entries) => {
                entries.iter_mut().for_each(|(key, value)| fill(&old[key.as_str().unwrap_or_default()], value))
            }
            _ => {}
        }
    }
    let (mut filled, mut bytes) = (tree(model), Vec::new());
    fill(&tree(prior), &mut filled);
    rmpv::encode::write_value(&mut bytes, &filled).ok()?;
    rmp_serde::from_slice(&bytes).ok()
}

/// Each attribute that differs, in words. Only numbers, flags and the host are quoted: other text can be secret.
pub fn edits<M: Serialize>(prior: &M, model: &M) -> Vec<String> {
    let (old, Tree::Map(new)) = (tree(prior), tree(model)) else { return Vec::new() };
    let describe = |(name, is): &(Tree, Tree)| {
        let name = name.as_str().filter(|name| !INERT.contains(name))?;
        let quoted = |value: &Tree| match value {
            Tree::Integer(_) | Tree::Boolean(_) => Some(value.to_string()),
            _ => value.as_str().filter(|_| name == "host").map(str::to_owned),
        };
        (old[name] != *is).then(|| match quoted(&old[name]).zip(quoted(is)) {
            Some((from, to)) => format!("{name} {from} -> {to}"),
            None => format!("change {name}"),
        })
    };
    new.iter().filter_map(describe).collect()
}
