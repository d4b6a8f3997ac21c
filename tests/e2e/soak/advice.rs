//! Doing what an error says, as its reader would.

use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;
use talos_lab::Lab;

use super::edits::Edit;
use crate::driver::Config;

static ALLOW: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"TALOS_ALLOW_DESTROY=(prod/\S+)").unwrap());
static IMPORT: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r#"(?s)is the node (\S+) of cluster.*?id = "([0-9]+)""#).unwrap());
static UNMARKED: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"MAC address of (\S+), but no marker").unwrap());
static CONTRACT: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"`config_contract` to ([0-9]+\.[0-9]+)").unwrap());
static SIZE: LazyLock<Regex> = LazyLock::new(|| Regex::new("size=([0-9]+)G").unwrap());
static STRAY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"The creation of (\S+) .*put its resource back").unwrap());

/// Errors that say to run the same again.
const AGAIN: [&str; 3] = ["pply again", "Plan again", "Try again"];
/// Errors that say that a node has to run for this.
const START: [&str; 3] = ["The node is stopped", "A new node has to boot", "while it is stopped"];
/// Errors that say that the edit of a node cannot be had.
const PUT_BACK: [&str; 3] =
    ["This edit is refused", "calls for its replacement, take that back", "This upgrade is refused"];

/// Follows the advice in an error, and says whether it has any. The cluster was last `settled` at this configuration.
/// Nobody gives up the cluster to be rid of an error.
pub fn follow(lab: &Lab, error: &str, config: &mut Config, settled: &Config) -> bool {
    let (before, says) = (config.clone(), |texts: &[&str]| texts.iter().any(|text| error.contains(text)));
    config.allow_destroy.extend(ALLOW.captures_iter(error).map(|found| found[1].to_owned()));
    config.imports.extend(IMPORT.captures_iter(error).map(|found| (found[1].to_owned(), found[2].to_owned())));
    if says(&START) || says(&["its VM is off"]) {
        config.nodes.values_mut().for_each(|node| node["started"] = Value::Null);
    }
    if says(&["Unsupported Kubernetes upgrade", "cannot go to Kubernetes"]) {
        config.cluster["kubernetes_version"] = "1.35.2".into();
    }
    if says(&["set the cluster's `config_contract`"]) {
        // Without a marker to name it, its owner knows what the cluster was born with.
        let born = super::edits::first(lab, &[]).cluster["talos_version"].take();
        let usual = born.as_str().and_then(|version| version.rsplit_once('.')).map(|(minor, _)| minor);
        config.cluster["config_contract"] =
            CONTRACT.captures(error).and_then(|found| found.get(1)).map(|it| it.as_str()).or(usual).into();
    }
    if says(&PUT_BACK) {
        let named = settled.nodes.iter().filter(|(name, _)| error.contains(*name));
        config.nodes.extend(named.map(|(name, node)| (name.clone(), node.clone())));
        // A disk that has grown since is what makes a smaller one an edit.
        for (name, node) in config.nodes.iter_mut().filter(|(name, _)| error.contains(*name)) {
            let size = lab.vm(name).and_then(|vm| SIZE.captures(vm.config.get("virtio0")?)?[1].parse::<u32>().ok());
            if let Some(size) = size.filter(|size| *size > 32) {
                node["disk"]["size_gib"] = size.into();
            }
        }
    }
    STRAY.captures_iter(error).for_each(|found| Edit::Add(found[1].to_owned()).apply(lab, config));
    for vm in UNMARKED.captures_iter(error).filter_map(|found| lab.vm(&found[1])) {
        if vm.running {
            config.imports.insert(vm.name, vm.id.to_string());
            continue;
        }
        lab.delete_vm(&vm.name);
        let seeds = lab.files().into_iter().filter(|file| file.volid.contains(&format!("talos-seed-{}-", vm.id)));
        seeds.for_each(|seed| lab.delete_file(&vm.host, &seed.volid));
    }
    if says(&["Start those that are off"]) {
        let off = lab.vms().into_iter().filter(|vm| vm.name.starts_with("cp") && !vm.running);
        off.for_each(|vm| lab.power_on(&vm.name));
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
    *config != before || (says(&AGAIN) && !says(&["not done after"]))
}

/// The start of an error, without what differs from story to story.
pub fn summary(error: &str) -> String {
    static NAMES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"UPID\S+|\b(cp-|w-|pve)?[0-9][0-9.]*").unwrap());
    NAMES.replace_all(error.lines().next().unwrap_or_default(), "_").chars().take(120).collect()
}
