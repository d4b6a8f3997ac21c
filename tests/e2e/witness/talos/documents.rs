//! Which `network-config` documents Talos reads: a whole one of each version, with each of its values spoilt in turn.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Deserialize;
use serde_json::Value;

use super::judge::{Judge, Request, Talos};
use crate::witness::facts;

const SPOILERS: [&str; 10] = ["null", r#""""#, r#""x""#, r#""1""#, "-1", "70000", "true", "[]", r#"["x"]"#, "{}"];

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Read {
    Addresses(BTreeSet<IpAddr>),
    Error(serde::de::IgnoredAny),
}

/// The JSON pointer of everything below a value.
fn pointers(at: &str, value: &Value) -> Vec<String> {
    let children: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (format!("{at}/{key}"), field)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(index, item)| (format!("{at}/{index}"), item)).collect(),
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|(at, child)| [vec![at.clone()], pointers(&at, child)].concat()).collect()
}

#[test]
#[ignore = "make witness"]
fn the_table_of_network_configs_is_what_both_versions_read() {
    let whole: Vec<Value> = serde_json::from_str(include_str!("../../../lab/data/network-configs.json")).unwrap();
    for talos in Talos::ALL {
        let (mut judge, mut rows) = (Judge::start(talos), vec![format!("version\tpointer\t{}", SPOILERS.join("\t"))]);
        for document in &whole {
            for pointer in pointers("", document) {
                let cells = SPOILERS.map(|spoiler| {
                    let mut spoilt = document.clone();
                    *spoilt.pointer_mut(&pointer).unwrap() = spoiler.parse().unwrap();
                    match judge.ask(&Request::Read(&spoilt.to_string())) {
                        Read::Addresses(addresses) => addresses.len().to_string(),
                        Read::Error(_) => "-".to_owned(),
                    }
                });
                rows.push(format!("{}\t{pointer}\t{}", document["version"], cells.join("\t")));
            }
        }
        facts::confirm("network-configs.tsv", &rows);
    }
}
