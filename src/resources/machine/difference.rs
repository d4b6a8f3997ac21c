//! Comparing two models attribute by attribute, whatever their type.

use rmpv::Value as Tree;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::plugin::attributes::is_write_only;
use crate::plugin::reader;

/// What no edit of a VM follows from.
const INERT: [&str; 10] = [
    "hosts",
    "migration",
    "address",
    "creation_id",
    "change",
    "drift",
    "member",
    "machine_config",
    "inherited",
    "timeouts",
];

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
    is_known(&tree(model))
}

fn is_known(tree: &Tree) -> bool {
    match tree {
        Tree::Ext(..) => false,
        Tree::Array(items) => items.iter().all(is_known),
        Tree::Map(entries) => entries.iter().all(|(_, value)| is_known(value)),
        _ => true,
    }
}

/// The model with each unknown taken to stay as it was. One in a new part has nothing to stay as, so in a second model
/// every attribute that holds an unknown stays as a whole.
pub fn as_far_as_known<M: Serialize + DeserializeOwned>(prior: &M, model: &M) -> impl Iterator<Item = M> {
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
    let (old, mut fine, mut coarse) = (tree(prior), tree(model), tree(model));
    fill(&old, &mut fine);
    if let Tree::Map(entries) = &mut coarse {
        for (name, value) in entries.iter_mut().filter(|(_, value)| !is_known(value)) {
            *value = old[name.as_str().unwrap_or_default()].clone();
        }
    }
    [fine, coarse].into_iter().filter_map(|filled| reader::read(&filled))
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
