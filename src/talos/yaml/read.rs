//! Text to trees, within limits.

use std::collections::{HashMap, HashSet};

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{Entry, Node, Origin, Value};
use crate::talos::wrapped;

/// The largest input, before and after aliases are expanded. A config has to fit into one message of Talos's API twice
/// over, beside its manifests.
pub const MAX_BYTES: usize = 4 << 20;
/// The deepest nesting, after aliases are expanded.
pub const MAX_DEPTH: usize = 64;
/// The most keys and values in one input, after aliases are expanded; and again in what its anchors name.
pub const MAX_NODES: usize = 100_000;
/// The most documents in one input.
pub const MAX_DOCUMENTS: usize = 1_000;

/// Why a text is not YAML that we read. It never quotes a value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct ReadError {
    /// The line, from 1.
    pub line: usize,
    /// The cause.
    pub message: String,
}

/// Reads every document of `text` that is not empty, and marks each node as coming from `patch`.
///
/// Takes CRLF and byte-order marks. As in Talos, an anchor lasts beyond its document and a repeated key is an error.
pub fn read(text: &str, patch: Option<usize>) -> Result<Vec<Node>, ReadError> {
    if text.len() > MAX_BYTES {
        return Err(ReadError { line: 1, message: too_large() });
    }
    let options = granit_parser::options! {
        emit_comments: false,
        emit_anchor_events: true,
        emit_unresolved_aliases: true,
        block_scalar_eof_without_line_feed: true,
    };
    // Joining files leaves the byte-order marks of the later ones at the start of a line.
    let text = text.replace("\n\u{feff}", "\n");
    let mut builder = Builder { patch, ..Builder::default() };
    for event in Parser::new_from_str_with_options(&text, options) {
        let (event, span) = event.map_err(|error| ReadError {
            line: error.marker().line(),
            message: format!("not valid YAML: {}", error.info()),
        })?;
        let line = span.start.line();
        let rest = span.end.byte_offset().and_then(|end| text.get(end..)).unwrap_or_default();
        if builder.is_tail(&event, rest) {
            let message = "a comma ends a value inside `{ }`, and what follows this one has no `:`; quote the value";
            return Err(ReadError { line, message: message.into() });
        }
        builder.take(event, line).map_err(|message| ReadError { line, message })?;
    }
    Ok(builder.documents)
}

fn too_large() -> String {
    format!("larger than the limit of {} MiB; load large manifests by URL or with Helm instead", MAX_BYTES >> 20)
}

/// What a subtree costs, so that an alias is charged before it is copied.
#[derive(Clone, Copy, Default)]
struct Weight {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// A collection whose end has not been read yet.
struct Open {
    node: Node,
    anchor: usize,
    weight: Weight,
    key: Option<Node>,
    keys: HashSet<String>,
}

#[derive(Default)]
struct Builder {
    patch: Option<usize>,
    documents: Vec<Node>,
    open: Vec<Open>,
    anchor_ids: HashMap<String, usize>,
    anchored: HashMap<usize, (Node, Weight)>,
    spent: Weight,
    /// What `anchored` has been given. An anchor within another counts for both.
    kept: Weight,
}

impl Builder {
    /// Whether an event is the `cd` of `{password: ab,cd}`, before the `rest` of the text. As a key it would cut the
    /// value short, and show in messages.
    fn is_tail(&self, event: &Event<'_>, rest: &str) -> bool {
        let last = self.open.last().filter(|open| open.key.is_none()).and_then(|open| open.node.entries().last());
        let follows_text = last.is_some_and(|last| matches!(last.node.value, Value::Plain(_)) && !last.node.is_null());
        follows_text && matches!(event, Event::Scalar { .. }) && rest.trim_start().starts_with([',', '}'])
    }

    fn take(&mut self, event: Event<'_>, line: usize) -> Result<(), String> {
        let origin = Origin { patch: self.patch, line: Some(line) };
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let weight = Weight { nodes: 1, bytes: value.len(), depth: 0 };
                self.spend(weight)?;
                self.attach(Node::at(origin, scalar(value.into_owned(), style, tag.as_deref())?), anchor_id, weight)
            }
            Event::SequenceStart { anchor_id, .. } => self.begin(Node::at(origin, Value::List(Vec::new())), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.begin(Node::at(origin, Value::Map(Vec::new())), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(done) => self.attach(done.node, done.anchor, done.weight),
                None => Ok(()),
            },
            Event::Anchor { anchor_id, name, .. } => {
                self.anchor_ids.insert(name.into_owned(), anchor_id);
                Ok(())
            }
            Event::Alias { anchor_id, .. } => self.expand(anchor_id, origin),
            Event::UnresolvedAlias { name, .. } => match self.anchor_ids.get(name.as_ref()) {
                Some(&anchor_id) => self.expand(anchor_id, origin),
                None => Err("an alias has no anchor before it; quote a value that starts with `*`".into()),
            },
            _ => Ok(()),
        }
    }

    fn spend(&mut self, weight: Weight) -> Result<(), String> {
        self.spent.nodes += weight.nodes;
        self.spent.bytes += weight.bytes;
        if self.open.len() + weight.depth > MAX_DEPTH {
            Err(format!("nested deeper than the limit of {MAX_DEPTH} levels"))
        } else if self.spent.nodes > MAX_NODES {
            Err(format!("more than the limit of {MAX_NODES} keys and values, counting what aliases expand to"))
        } else if self.spent.bytes > MAX_BYTES {
            Err(format!("with its aliases expanded, {}", too_large()))
        } else {
            Ok(())
        }
    }

    fn begin(&mut self, node: Node, anchor: usize) -> Result<(), String> {
        let weight = Weight { nodes: 1, bytes: 0, depth: 1 };
        self.spend(weight)?;
        self.open.push(Open { node, anchor, weight, key: None, keys: HashSet::new() });
        Ok(())
    }

    fn expand(&mut self, anchor: usize, origin: Origin) -> Result<(), String> {
        let weight = self.anchored.get(&anchor).ok_or("an alias refers to the value that contains it")?.1;
        self.spend(weight)?;
        let value = self.anchored.get(&anchor).map(|(node, _)| node.value.clone()).unwrap_or_default();
        self.attach(Node { value, origin, aliased: true }, 0, weight)
    }

    fn attach(&mut self, mut node: Node, anchor: usize, weight: Weight) -> Result<(), String> {
        if anchor != 0 {
            self.kept.nodes += weight.nodes;
            self.kept.bytes += weight.bytes;
            if self.kept.nodes > MAX_NODES || self.kept.bytes > MAX_BYTES {
                return Err(format!(
                    "its anchors name more than the limit of {MAX_NODES} keys and values or {} MiB, counting each \
                     anchor whole; remove those that no alias uses",
                    MAX_BYTES >> 20
                ));
            }
            self.anchored.insert(anchor, (node.clone(), weight));
        }
        let Some(parent) = self.open.last_mut() else {
            self.documents.extend((!node.is_null()).then_some(node));
            let within_limit = self.documents.len() <= MAX_DOCUMENTS;
            return within_limit
                .then_some(())
                .ok_or_else(|| format!("more than the limit of {MAX_DOCUMENTS} documents"));
        };
        parent.weight.nodes += weight.nodes;
        parent.weight.bytes += weight.bytes;
        parent.weight.depth = parent.weight.depth.max(weight.depth + 1);
        match (&mut parent.node.value, parent.key.take()) {
            (Value::List(items), _) => items.push(node),
            (Value::Map(entries), Some(key)) => {
                node.origin = key.origin;
                let plain_key = matches!(key.value, Value::Plain(_));
                entries.push(Entry { key: key.as_str().unwrap_or_default().to_owned(), plain_key, node });
            }
            _ => {
                let key = node.as_str().ok_or("a key is a list or a map; is a `{{ template }}` left unfilled?")?;
                if !parent.keys.insert(key.to_owned()) {
                    return Err(
                        "this key appears twice in one map; join the two, or put `---` between documents".into()
                    );
                }
                parent.key = Some(node);
            }
        }
        Ok(())
    }
}

fn scalar(text: String, style: ScalarStyle, tag: Option<&Tag>) -> Result<Value, String> {
    let Some(tag) = tag else {
        return Ok(if matches!(style, ScalarStyle::Plain { .. }) { Value::Plain(text) } else { Value::Text(text) });
    };
    match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
        Some("int" | "float" | "bool" | "null" | "timestamp" | "merge") => Ok(Value::Plain(text)),
        Some("binary") => {
            wrapped::text(&text).map(Value::Text).ok_or_else(|| "a `!!binary` value is not base64 of UTF-8 text".into())
        }
        // Talos drops a tag and keeps what is left, which turns the subnet `!10.0.0.0/8` into an empty string.
        None if text.is_empty() || tag.original() == "!" => {
            Err("a value that starts with `!` is a YAML tag; put it in quotes".into())
        }
        _ => Ok(Value::Text(text)),
    }
}
