//! How two answers differ.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde_json::Value;

use super::answer;

/// One value that is not as expected.
pub struct Difference {
    pub request: String,
    /// The way to it through the answer, such as `data/vmbr0/method`.
    pub place: String,
    expected: Option<Value>,
    pub found: Option<Value>,
}

pub fn between(expected: &[(String, Value)], found: &[(String, Value)]) -> Vec<Difference> {
    let pairs = expected.iter().zip(found);
    pairs.flat_map(|((request, expected), (_, found))| compare(request, "", Some(expected), Some(found))).collect()
}

fn compare(request: &str, place: &str, expected: Option<&Value>, found: Option<&Value>) -> Vec<Difference> {
    let is_same_kind = expected.map(Value::is_array) == found.map(Value::is_array);
    match (expected.and_then(parts), found.and_then(parts)) {
        _ if expected == found => Vec::new(),
        (Some(expected), Some(found)) if is_same_kind => {
            let within = |name: &String| {
                let place = format!("{place}/{name}");
                compare(request, place.trim_start_matches('/'), expected.get(name).copied(), found.get(name).copied())
            };
            BTreeSet::from_iter(expected.keys().chain(found.keys())).into_iter().flat_map(within).collect()
        }
        _ => {
            let (expected, found) = (expected.cloned(), found.cloned());
            vec![Difference { request: request.into(), place: place.into(), expected, found }]
        }
    }
}

/// An object's members, or a list's rows by name. Rows that share a name go by position.
fn parts(value: &Value) -> Option<BTreeMap<String, &Value>> {
    match value {
        Value::Object(fields) => Some(fields.iter().map(|(name, value)| (name.clone(), value)).collect()),
        Value::Array(rows) => {
            let named = BTreeMap::from_iter(rows.iter().filter_map(|row| Some((answer::name(row)?, row))));
            let numbered = || rows.iter().enumerate().map(|(index, row)| (index.to_string(), row)).collect();
            Some(if named.len() == rows.len() { named } else { numbered() })
        }
        _ => None,
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [expected, found] =
            [&self.expected, &self.found].map(|value| value.as_ref().map_or("nothing".into(), Value::to_string));
        write!(f, "{}\n    {}: expected {expected}, found {found}", self.request, self.place)
    }
}
