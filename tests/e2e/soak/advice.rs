//! Doing what an error says, as its reader would.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use crate::driver::Config;

static ALLOW: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"TALOS_ALLOW_DESTROY=(prod/\S+)").unwrap());
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)is the node (\S+) of cluster.*?id = "([0-9]+)""#).unwrap());

/// Errors that say to run the same again.
const AGAIN: [&str; 3] = ["pply again", "Plan again", "Try again"];
/// Errors that say that a node has to run for this.
const START: [&str; 3] = ["The node is stopped", "A new node has to boot", "while it is stopped"];
/// Errors that say that the edit of a node cannot be had.
const PUT_BACK: [&str; 3] = ["This edit is refused", "it is the last member of etcd", "This upgrade is refused"];

/// Follows the advice in an error, and says whether it has any. The cluster was last `settled` at this configuration.
/// Nobody gives up the cluster to be rid of an error.
pub fn follow(error: &str, config: &mut Config, settled: &Config) -> bool {
    let (before, says) = (config.clone(), |texts: &[&str]| texts.iter().any(|text| error.contains(text)));
    config.allow_destroy.extend(ALLOW.captures_iter(error).map(|found| found[1].to_owned()));
    config.imports.extend(IMPORT.captures_iter(error).map(|found| (found[1].to_owned(), found[2].to_owned())));
    if says(&START) || says(&["its VM is off"]) {
        config.nodes.values_mut().for_each(|node| node["started"] = Value::Null);
    }
    if says(&["Unsupported Kubernetes upgrade", "cannot go to Kubernetes"]) {
        config.cluster["kubernetes_version"] = "1.35.2".into();
    }
    if says(&PUT_BACK) {
        let named = settled.nodes.iter().filter(|(name, _)| error.contains(*name));
        config.nodes.extend(named.map(|(name, node)| (name.clone(), node.clone())));
    }
    *config != before || (says(&AGAIN) && !says(&["not done after"]))
}

/// The start of an error, without what differs from story to story.
pub fn summary(error: &str) -> String {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"UPID\S+|\b(cp-|w-|pve)?[0-9][0-9.]*").unwrap());
    NAMES.replace_all(error.lines().next().unwrap_or_default(), "_").chars().take(120).collect()
}
