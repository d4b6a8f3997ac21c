//! Schematics, and the canonical YAML whose hash is their id.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::digest::sha256;
use crate::yaml::{self, Loose};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Schematic {
    pub id: String,
    pub yaml: String,
    pub extensions: Vec<String>,
}

/// The type of a field. The factory decodes into typed structures, which fixes key order and drops empty values.
#[derive(Clone, Copy)]
enum Shape {
    Text,
    /// A number or a boolean.
    Plain,
    FreeForm,
    List(&'static Shape),
    Object(&'static [(&'static str, Shape)]),
}

use Shape::{FreeForm, List, Object, Plain, Text};

const SCHEMATIC: Shape = Object(&[
    ("owner", Text),
    ("overlay", Object(&[("image", Text), ("name", Text), ("options", FreeForm)])),
    (
        "customization",
        Object(&[
            ("embeddedMachineConfiguration", Text),
            ("extraKernelArgs", List(&Text)),
            ("meta", List(&Object(&[("key", Plain), ("value", Text)]))),
            ("systemExtensions", Object(&[("officialExtensions", List(&Text))])),
            ("bootloader", Text),
            ("secureboot", Object(&[("enrollKeys", Text), ("includeWellKnownCertificates", Plain)])),
            ("diskImage", Object(&[("sectorSize", Plain)])),
        ]),
    ),
]);

/// Written even when empty, if their object is written at all.
const ALWAYS: [&str; 4] = ["image", "name", "key", "value"];

impl Schematic {
    pub fn empty() -> Self {
        Self::from_lines(Vec::new(), Vec::new())
    }

    pub fn kernel_args(&self) -> Vec<String> {
        yaml::document(&self.yaml).unwrap_or_default()["customization"]["extraKernelArgs"].texts()
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let document = yaml::document(text)?;
        let extensions = document["customization"]["systemExtensions"]["officialExtensions"].texts();
        Ok(Self::from_lines(block(SCHEMATIC, &document)?, extensions))
    }

    fn from_lines(mut lines: Vec<String>, extensions: Vec<String>) -> Self {
        if !lines.iter().any(|line| line == "customization:") {
            lines.push("customization: {}".into());
        }
        let yaml = lines.join("\n") + "\n";
        Self { id: sha256(&yaml), yaml, extensions }
    }
}

/// The lines of a list or a mapping, not indented; none if it is empty.
fn block(shape: Shape, value: &Value) -> Result<Vec<String>, String> {
    let mut lines = Vec::new();
    match (shape, value) {
        (_, Value::Null) => {}
        (List(_) | FreeForm, Value::Array(items)) => {
            let shape = if let List(item) = shape { *item } else { FreeForm };
            for item in items {
                let nested = item.is_object() || item.is_array();
                let item = if nested { block(shape, item)? } else { scalar(shape, item)? };
                lines.extend(
                    item.iter().enumerate().map(|(n, line)| format!("{} {line}", if n == 0 { '-' } else { ' ' })),
                );
            }
        }
        (Object(fields), Value::Object(given)) => {
            if let Some(unknown) = given.keys().find(|key| fields.iter().all(|(name, _)| name != key)) {
                return Err(format!(
                    "yaml: unmarshal errors:\n  field {unknown} not found in type schematic.Schematic"
                ));
            }
            for &(name, shape) in fields {
                if !is_empty(&value[name]) || (ALWAYS.contains(&name) && !is_empty(value)) {
                    lines.extend(entry(name, shape, &value[name])?);
                }
            }
        }
        (FreeForm, Value::Object(given)) => {
            let mut keys: Vec<_> = given.keys().collect();
            keys.sort();
            for key in keys {
                lines.extend(entry(key, FreeForm, &value[key])?);
            }
        }
        _ => return Err(mistyped(value)),
    }
    Ok(lines)
}

fn entry(name: &str, shape: Shape, value: &Value) -> Result<Vec<String>, String> {
    let indent = |line: &String| if line.is_empty() { String::new() } else { format!("    {line}") };
    if value.is_object() || value.is_array() {
        let lines = block(shape, value)?;
        let heading = (!lines.is_empty()).then(|| format!("{name}:"));
        return Ok(heading.into_iter().chain(lines.iter().map(indent)).collect());
    }
    let lines = scalar(shape, value)?;
    Ok(lines
        .iter()
        .enumerate()
        .map(|(n, line)| if n == 0 { format!("{name}: {line}") } else { indent(line) })
        .collect())
}

/// One line, or a literal block's header and its lines.
fn scalar(shape: Shape, value: &Value) -> Result<Vec<String>, String> {
    let text = match (shape, value) {
        (List(_) | Object(_), _) | (Plain, Value::String(_)) => return Err(mistyped(value)),
        (Plain, Value::Null) => return Ok(vec!["0".into()]),
        (Text, _) | (FreeForm, Value::String(_)) => value.text().unwrap_or_default(),
        (Plain | FreeForm, _) => return Ok(vec![value.to_string()]),
    };
    if text.contains('\n') {
        let header = if text.ends_with('\n') { "|" } else { "|-" };
        return Ok([header].into_iter().chain(text.lines()).map(String::from).collect());
    }
    let words = ["", "~", "null", "true", "false", "y", "n", "yes", "no", "on", "off"];
    let reads_as_other_type = words.contains(&text.to_lowercase().as_str()) || text.parse::<f64>().is_ok();
    let breaks_syntax = text.starts_with(|first| "!&*#|>@`\"'%,[]{} ".contains(first))
        || ["- ", "? "].iter().any(|start| text.starts_with(start))
        || text.ends_with([':', ' '])
        || text.contains(": ")
        || text.contains(" #");
    Ok(vec![match (reads_as_other_type, breaks_syntax) {
        (true, _) => format!("{text:?}"),
        (_, true) => format!("'{}'", text.replace('\'', "''")),
        _ => text,
    }])
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null() || value == "" || value == false || value == 0,
    }
}

fn mistyped(value: &Value) -> String {
    format!("yaml: unmarshal errors:\n  cannot unmarshal {value} into a field of schematic.Schematic")
}
