//! Reading, patching and deleting Nodes.

use serde_json::{Value, json};

use super::{Failure, STALE, conflict, failure, is_selected, list, merge, not_allowed, not_found, parse};
use crate::kubernetes::{Node, Registry};
use crate::net::http::{Request, header};

const COLUMNS: [&str; 6] = ["Name", "Status", "Roles", "Version", "Internal-IP", "OS-Image"];
/// The columns from here on are shown only by `-o wide`.
const WIDE: usize = 4;

fn wants_table(request: &Request) -> bool {
    header(request.headers(), "accept").is_some_and(|accept| accept.contains("as=Table"))
}

pub fn all(registry: &Registry, request: &Request) -> Value {
    let nodes: Vec<_> = registry.nodes.values().filter(|node| is_selected(&json!(node), request)).collect();
    if wants_table(request) {
        table(&nodes)
    } else {
        list(registry, "v1", "Node", nodes.iter().map(|node| json!(node)))
    }
}

pub fn one(registry: &mut Registry, name: &str, request: &Request) -> Result<Value, Failure> {
    let node = registry.nodes.get(name).ok_or_else(|| not_found("nodes", name))?;
    Ok(match request.method().as_str() {
        "GET" if wants_table(request) => table(&[node]),
        "GET" => json!(node),
        "PATCH" => {
            let node = registry.store(patched(node, request)?);
            registry.run_core_dns();
            json!(node)
        }
        "DELETE" => json!(registry.nodes.remove(name)),
        _ => return Err(not_allowed()),
    })
}

/// A strategic patch of a Node's metadata and spec is a merge patch too, since taints are replaced whole.
fn patched(node: &Node, request: &Request) -> Result<Node, Failure> {
    let content_type = header(request.headers(), "content-type").unwrap_or_default();
    if !["application/merge-patch+json", "application/strategic-merge-patch+json"].contains(&content_type) {
        return Err(failure(415, "UnsupportedMediaType", "the body of the request was in an unknown format"));
    }
    let mut object = json!(node);
    merge(&mut object, parse(request)?);
    let name = &node.metadata.name;
    let invalid = |why: String| failure(422, "Invalid", format!("Node {name:?} is invalid: {why}"));
    let new: Node = serde_json::from_value(object).map_err(|error| invalid(error.to_string()))?;
    if new.metadata.name != *name {
        return Err(invalid("metadata.name: field is immutable".into()));
    }
    if ![node.metadata.resource_version.as_str(), ""].contains(&new.metadata.resource_version.as_str()) {
        return Err(conflict("nodes", name, STALE));
    }
    let taints = &new.spec.taints;
    if (1..taints.len()).any(|n| taints[..n].iter().any(|t| (&t.key, t.effect) == (&taints[n].key, taints[n].effect))) {
        return Err(invalid("taints must be unique by key and effect pair".into()));
    }
    Ok(Node { status: node.status.clone(), ..new })
}

fn table(nodes: &[&Node]) -> Value {
    let column = |(index, name)| json!({ "name": name, "type": "string", "priority": u8::from(index >= WIDE) });
    let row = |node: &&Node| {
        let cordoned = if node.spec.unschedulable { ",SchedulingDisabled" } else { "" };
        let status = format!("{}{cordoned}", if node.is_ready() { "Ready" } else { "NotReady" });
        let roles: Vec<_> =
            node.metadata.labels.keys().filter_map(|key| key.strip_prefix("node-role.kubernetes.io/")).collect();
        let roles = if roles.is_empty() { "<none>".into() } else { roles.join(",") };
        let info = &node.status.node_info;
        json!({
            "cells": [node.metadata.name, status, roles, info.kubelet_version, node.internal_ip(), info.os_image],
            "object": { "kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": node.metadata },
        })
    };
    json!({
        "kind": "Table",
        "apiVersion": "meta.k8s.io/v1",
        "columnDefinitions": Vec::from_iter(COLUMNS.into_iter().enumerate().map(column)),
        "rows": Vec::from_iter(nodes.iter().map(row)),
    })
}
