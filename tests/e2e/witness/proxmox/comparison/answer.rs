//! A reply with nothing left in it that depends on the host, the clock or chance. Every value keeps its JSON type.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::{Value, json};

use super::step::Filter;
use crate::witness::proxmox::api::{Reply, text};

/// Fields of which only the type counts.
const INCIDENTAL: &str = "CSRFPreventionToken avail cpu ctime disk diskread diskwrite endtime ip maxcpu mem memhost \
    netin netout pid priority pstart repoid ssl_fingerprint starttime ticket tokenid total uptime used used_fraction \
    version";

/// Fields that name a row, by which rows are sorted and paired.
const NAMING: [&str; 12] =
    ["n", "pos", "volid", "iface", "key", "id", "storage", "poolid", "vmid", "name", "cidr", "node"];

const MASKS: [(&str, &str); 14] = [
    (r"UPID:([^:]+):[0-9A-F]{8}:[0-9A-F]{8,9}:[0-9A-F]{8}:", "UPID:$1:"),
    (r"terraform@pve!\w+", "TOKEN"),
    (r"BC:24:11(:[0-9A-F]{2}){3}", "MAC"),
    (r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}", "UUID"),
    (r"http://127\.[0-9.:]+/image/\w+/v[0-9.]+", "IMAGES"),
    (r"\b([0-9a-f]{64}|[0-9a-f]{40})\b", "HASH"),
    (r"creation-qemu=[0-9.]+,ctime=[0-9]+", "creation-qemu=VERSION,ctime=TIME"),
    (r" at /usr/share/perl5/\S+ line [0-9]+\.", ""),
    (r"qemu-img\S*: ", "qemu-img: "),
    (r"path=[0-9a-f:.]+,id=[0-9a-f:]+,subsystem-id=[0-9a-f:]+,iommugroup=[0-9]+", "DEVICE"),
    (r"MAX [0-9]+ vcpus", "MAX N vcpus"),
    (r"pveupload-[0-9a-f]+", "pveupload-NAME"),
    (r"\.tmp(_dwnl|_dcom)?\.[0-9]+", ".tmp.PID"),
    (r"(?s)^--- /etc/network/interfaces.*", "DIFF"),
];

/// The status, the reason phrase of a refusal, and the members of the body.
pub fn of(reply: Reply, filter: &Filter) -> Value {
    let mut answer = json!({ "status": reply.status });
    let is_refusal = reply.status != 200;
    match reply.body {
        Value::Object(body) => answer.as_object_mut().unwrap().extend(body),
        _ => answer["json"] = false.into(),
    }
    if is_refusal {
        // What nearly every refusal has is left out, and a lack of it is shown.
        let fields = answer.as_object_mut().unwrap();
        for (field, usual) in [("data", Value::Null), ("message", format!("{}\n", reply.reason).into())] {
            let found = fields.remove(field).unwrap_or("absent".into());
            if found != usual && !fields.contains_key("json") {
                fields.insert(field.into(), found);
            }
        }
        answer["reason"] = reply.reason.into();
    } else if let Some(data) = answer.get_mut("data") {
        select(data, filter);
        // Counts rows that a filter leaves out.
        answer.get_mut("total").into_iter().for_each(blank);
    }
    answer
}

fn select(data: &mut Value, filter: &Filter) {
    match data {
        Value::Array(rows) => {
            let is_wanted = |row: &Value| {
                filter
                    .rows
                    .iter()
                    .any(|(field, start)| row.get(field).is_some_and(|value| text(value).starts_with(start)))
            };
            rows.retain(|row| filter.rows.is_empty() || is_wanted(row));
            rows.iter_mut().for_each(|row| select(row, &Filter { fields: filter.fields.clone(), ..Filter::default() }));
            rows.sort_by_cached_key(|row| (name(row), row.to_string()));
        }
        Value::Object(fields) => {
            fields.retain(|field, _| filter.fields.is_empty() || filter.fields.contains(field));
            let is_host = fields.get("type").is_some_and(|kind| kind == "node");
            let is_config = fields.contains_key("smbios1");
            for (field, value) in fields {
                match (field.as_str(), &*value) {
                    // In the order of a Perl hash.
                    ("content", Value::String(list)) => *value = sorted(list).into(),
                    ("maxmem" | "maxdisk", _) if is_host => blank(value),
                    _ if !is_config && INCIDENTAL.split_whitespace().any(|own| own == field) => blank(value),
                    _ => select(value, &Filter::default()),
                }
            }
        }
        _ => {}
    }
}

/// What tells a row from the others.
pub fn name(row: &Value) -> Option<String> {
    NAMING.iter().find_map(|field| row.get(field)).map(text)
}

fn sorted(list: &str) -> String {
    let mut items = Vec::from_iter(list.split(','));
    items.sort_unstable();
    items.join(",")
}

fn blank(value: &mut Value) {
    match value {
        Value::Number(_) => *value = 0.into(),
        Value::String(_) => *value = "…".into(),
        _ => {}
    }
}

pub fn masked(value: Value) -> Value {
    static COMPILED: LazyLock<[(Regex, &str); MASKS.len()]> =
        LazyLock::new(|| MASKS.map(|(pattern, mask)| (Regex::new(pattern).unwrap(), mask)));
    match value {
        Value::String(text) => {
            COMPILED.iter().fold(text, |text, (pattern, mask)| pattern.replace_all(&text, *mask).into_owned()).into()
        }
        Value::Array(items) => items.into_iter().map(masked).collect(),
        Value::Object(fields) => {
            let mut fields = Vec::from_iter(fields);
            fields.sort_by(|a, b| a.0.cmp(&b.0));
            fields.into_iter().map(|(field, value)| (field, masked(value))).collect()
        }
        other => other,
    }
}
