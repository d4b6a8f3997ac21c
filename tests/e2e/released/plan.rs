//! A plan as text that holds only what a later release has to keep.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::Project;

/// What holds the certificates that a refresh of `talos_kubernetes` renews.
const RENEWED: [&str; 4] = ["kubeconfig", "talosconfig", "credentials.client_certificate", "credentials.client_key"];

/// A refresh gives a node two seconds to answer, which several at once can miss on a busy machine.
pub const ONE_AT_A_TIME: &str = "-parallelism=1";

/// Plans into the file `plan`. Gives each address with its action, the stored values that the refresh changed and the
/// values that the plan changes, and then the diagnostics. An attribute that the stored state lacks is left out.
pub fn describe(project: &Project, may_renew: bool) -> String {
    let stored = stored_instances(&project.state());
    let planned = project.run(&["plan", "-json", "-out=plan", ONE_AT_A_TIME]);
    let messages: Vec<Value> = planned.succeeds().stdout.lines().flat_map(serde_json::from_str).collect();
    let plan: Value = serde_json::from_str(&project.run(&["show", "-json", "plan"]).succeeds().stdout).unwrap();
    let refreshed = by_address(&plan["prior_state"]["values"]["root_module"]["resources"]);
    let changes = by_address(&plan["resource_changes"]);

    let mut lines = Vec::new();
    for address in stored.keys().map(String::as_str).chain(changes.keys().copied()).collect::<BTreeSet<_>>() {
        let planned = changes.get(address).copied().unwrap_or(&Value::Null);
        let change = &planned["change"];
        let actions = items(&change["actions"]).chain(planned.get("action_reason")).flat_map(Value::as_str);
        lines.push(format!("{address}: {}", Vec::from_iter(actions).join(", ")));
        let Some(stored) = stored.get(address) else { continue };
        let Some(refreshed) = refreshed.get(address).map(|resource| &resource["values"]) else {
            lines.push("  the refresh drops it".into());
            continue;
        };
        let is_renewed = |path: &str, now: &Value| {
            may_renew && RENEWED.contains(&path) && now.as_str().is_some_and(|it| !it.is_empty())
        };
        for (path, was, is) in differences(stored, stored, refreshed, "") {
            lines.extend(
                (!is_renewed(&path, is)).then(|| format!("  refreshed {path}: {} -> {}", brief(was), brief(is))),
            );
        }
        if change["actions"] == serde_json::json!(["update"]) {
            let after = with_unknowns(&change["after"], &change["after_unknown"]);
            let edits = differences(stored, &change["before"], &after, "");
            lines.extend(
                edits.iter().map(|(path, was, is)| format!("  planned {path}: {} -> {}", brief(was), brief(is))),
            );
        }
    }
    lines.extend(messages.iter().filter_map(|message| diagnostic(message.get("diagnostic")?)).collect::<BTreeSet<_>>());
    lines.join("\n") + "\n"
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn by_address(list: &Value) -> BTreeMap<&str, &Value> {
    items(list).map(|item| (item["address"].as_str().unwrap(), item)).collect()
}

/// The attributes of each instance in a state file.
fn stored_instances(state: &Value) -> BTreeMap<String, Value> {
    let mut instances = BTreeMap::new();
    for resource in items(&state["resources"]) {
        let [kind, name] = ["type", "name"].map(|key| resource[key].as_str().unwrap());
        for instance in items(&resource["instances"]) {
            let index = instance.get("index_key").map(|key| format!("[{key}]")).unwrap_or_default();
            instances.insert(format!("{kind}.{name}{index}"), instance["attributes"].clone());
        }
    }
    instances
}

/// Where `was` and `is` differ, among the attributes that `stored` has.
fn differences<'a>(stored: &Value, was: &'a Value, is: &'a Value, path: &str) -> Vec<(String, &'a Value, &'a Value)> {
    match (stored, was, is) {
        (Value::Object(fields), Value::Object(_), Value::Object(_)) if !fields.is_empty() => {
            let dot = if path.is_empty() { "" } else { "." };
            let field =
                |name: &String| differences(&stored[name], &was[name], &is[name], &format!("{path}{dot}{name}"));
            BTreeSet::from_iter(fields.keys()).into_iter().flat_map(field).collect()
        }
        (Value::Array(_), Value::Array(old), Value::Array(new)) if old.len() == new.len() => (0..old.len())
            .flat_map(|index| differences(&stored[index], &old[index], &new[index], &format!("{path}[{index}]")))
            .collect(),
        _ if was == is => Vec::new(),
        _ => vec![(path.into(), was, is)],
    }
}

/// Without the fields of objects, which may become more.
fn brief(value: &Value) -> String {
    match value {
        Value::Object(_) => "{...}".into(),
        Value::Array(list) => format!("[{}]", Vec::from_iter(list.iter().map(brief)).join(", ")),
        _ => value.to_string(),
    }
}

fn with_unknowns(value: &Value, unknown: &Value) -> Value {
    let mut value = value.clone();
    match (unknown, &mut value) {
        (Value::Bool(true), value) => *value = "(known after apply)".into(),
        (Value::Object(unknown), Value::Object(fields)) => {
            for (name, unknown) in unknown {
                let field = fields.entry(name).or_insert(Value::Null);
                *field = with_unknowns(field, unknown);
            }
        }
        (Value::Array(unknown), Value::Array(list)) => {
            list.iter_mut().zip(unknown).for_each(|(item, unknown)| *item = with_unknowns(item, unknown));
        }
        _ => {}
    }
    value
}

/// Nothing for the CLI's own warning about how the tests give it the provider.
fn diagnostic(diagnostic: &Value) -> Option<String> {
    let [severity, address, summary] = ["severity", "address", "summary"].map(|key| diagnostic[key].as_str());
    let summary = summary.filter(|summary| !summary.contains("development overrides"))?;
    Some(format!("{} on {}: {summary}", severity?, address.unwrap_or("the configuration")))
}
