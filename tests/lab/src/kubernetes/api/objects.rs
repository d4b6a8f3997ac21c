//! Reading and writing the objects that the simulated API server only stores, server-side apply included.

use serde_json::{Value, json};

use super::{
    Failure, STALE, conflict, failure, is_selected, list, merge, not_allowed, not_found, parameter, parse, unknown_path,
};
use crate::kubernetes::objects::{Key, RESOURCES};
use crate::kubernetes::{Registry, ownership};
use crate::net::http::{Request, header};
use crate::yaml::{self, Loose};

/// `path` is what follows the group and version.
pub fn answer(
    registry: &mut Registry,
    api_version: &str,
    path: &[&str],
    request: &Request,
) -> Result<(u16, Value), Failure> {
    let (namespace, plural, name) = match *path {
        ["namespaces", namespace, plural] => (namespace, plural, None),
        ["namespaces", namespace, plural, name] => (namespace, plural, Some(name)),
        [plural] => ("", plural, None),
        [plural, name] => ("", plural, Some(name)),
        _ => return Err(unknown_path()),
    };
    let method = request.method().as_str();
    let is_list = method == "GET" && name.is_none();
    let resource = RESOURCES.iter().find(|resource| resource.api_version == api_version && resource.plural == plural);
    let resource =
        resource.filter(|resource| resource.namespaced != namespace.is_empty() || (is_list && resource.namespaced));
    let resource = resource.ok_or_else(unknown_path)?;
    let key = |name: &str| Key { resource, namespace: namespace.into(), name: name.into() };

    let Some(name) = name else {
        if is_list {
            let here = |key: &Key| key.resource == resource && (namespace.is_empty() || key.namespace == namespace);
            let objects = registry.objects.iter().filter(|(key, object)| here(key) && is_selected(object, request));
            return Ok((200, list(registry, api_version, resource.kind, objects.map(|(_, object)| object.clone()))));
        }
        if method != "POST" {
            return Err(not_allowed());
        }
        let object = parse(request)?;
        let key = key(&object["metadata"]["name"].text().unwrap_or_default());
        if registry.objects.contains_key(&key) {
            return Err(failure(409, "AlreadyExists", format!("{plural} {:?} already exists", key.name)));
        }
        return Ok((201, write(registry, key, object, request)?));
    };

    let key = key(name);
    let content_type = header(request.headers(), "content-type").unwrap_or_default();
    if method == "PATCH" && content_type == "application/apply-patch+yaml" {
        return apply(registry, key, request);
    }
    let mut object = registry.objects.get(&key).cloned().ok_or_else(|| not_found(plural, name))?;
    match (method, content_type) {
        ("GET", _) => return Ok((200, object)),
        ("DELETE", _) => return Ok((200, json!(registry.objects.remove(&key)))),
        ("PUT", _) => object = parse(request)?,
        ("PATCH", "application/merge-patch+json") => merge(&mut object, parse(request)?),
        ("PATCH", _) => {
            return Err(failure(415, "UnsupportedMediaType", "the body of the request was in an unknown format"));
        }
        _ => return Err(not_allowed()),
    }
    Ok((200, write(registry, key, object, request)?))
}

/// One manager owns a whole object here. What a node before 1.13 created belongs to no applier.
fn apply(registry: &mut Registry, key: Key, request: &Request) -> Result<(u16, Value), Failure> {
    let manager = parameter(request, "fieldManager").filter(|manager| !manager.is_empty()).ok_or_else(|| {
        failure(422, "Invalid", "PatchOptions is invalid: fieldManager: Required value: is required for apply patch")
    })?;
    let patch = parse(request).or_else(|_| {
        yaml::document(&String::from_utf8_lossy(request.body())).map_err(|why| failure(400, "BadRequest", why))
    })?;
    check(&key, &patch)?;
    if !patch["metadata"]["managedFields"].is_null() {
        return Err(failure(400, "BadRequest", "metadata.managedFields must be nil"));
    }
    check_fields(&key, &patch)?;
    let old = registry.objects.get(&key).cloned();
    let mut object = old.clone().unwrap_or_default();
    let owner = old.as_ref().and_then(ownership::manager);
    if owner == Some(&manager) {
        ownership::drop_omitted(&mut object, &patch);
    }
    let claim = ownership::claim(&manager, &patch);
    merge(&mut object, patch);
    if let Some(old) = &old {
        if *old == object {
            return Ok((200, object));
        }
        if owner != Some(&manager) && parameter(request, "force").is_none_or(|force| force == "false" || force == "0") {
            let owner = owner.unwrap_or("talos");
            return Err(failure(409, "Conflict", format!("Apply failed with 1 conflict: conflict with {owner:?}")));
        }
    }
    object["metadata"]["managedFields"] = claim;
    Ok((if old.is_some() { 200 } else { 201 }, write(registry, key, object, request)?))
}

fn check(key: &Key, object: &Value) -> Result<(), Failure> {
    let namespace_agrees = object["metadata"]["namespace"].text().is_none_or(|own| own == key.namespace);
    let named = Key::of(object).is_some_and(|own| own.resource == key.resource && own.name == key.name);
    if named && (namespace_agrees || !key.resource.namespaced) {
        return Ok(());
    }
    Err(failure(400, "BadRequest", "the apiVersion, kind, name or namespace of the object does not match the URL"))
}

/// The lab knows the fields of one place alone: the spec of a Deployment or a DaemonSet.
fn check_fields(key: &Key, object: &Value) -> Result<(), Failure> {
    const KNOWN: &str = "minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit selector strategy \
                         template updateStrategy";
    let mut fields = object["spec"].entries().filter(|_| key.resource.api_version == "apps/v1");
    let Some((field, _)) = fields.find(|(field, _)| KNOWN.split(' ').all(|known| known != *field)) else {
        return Ok(());
    };
    let what = format!("{}/{}; apps/v1, Kind={}", key.namespace, key.name, key.resource.kind);
    Err(failure(
        500,
        "",
        format!("failed to create typed patch object ({what}): .spec.{field}: field not declared in schema"),
    ))
}

/// A refusal quotes the whole value.
fn check_immutable(key: &Key, old: &Value, new: &Value) -> Result<(), Failure> {
    let (field, why) = match key.resource.kind {
        "Deployment" | "DaemonSet" => ("spec.selector", "field is immutable"),
        "RoleBinding" | "ClusterRoleBinding" => ("roleRef", "cannot change roleRef"),
        _ => return Ok(()),
    };
    let [old, new] = [old, new].map(|object| field.split('.').fold(object, |value, name| &value[name]));
    let refusal = format!("{} {:?} is invalid: {field}: Invalid value: {new}: {why}", key.resource.kind, key.name);
    if old == new { Ok(()) } else { Err(failure(422, "Invalid", refusal)) }
}

fn write(registry: &mut Registry, key: Key, mut object: Value, request: &Request) -> Result<Value, Failure> {
    check(&key, &object)?;
    registry.objects.get(&key).map_or(Ok(()), |old| check_immutable(&key, old, &object))?;
    // A status is written only through its own subresource.
    if let Some(status) = registry.objects.get(&key).and_then(|old| old.get("status")) {
        object["status"] = status.clone();
    }
    let version = |object: &Value| object["metadata"]["resourceVersion"].text();
    if version(&object).is_some_and(|sent| Some(sent) != registry.objects.get(&key).and_then(version)) {
        return Err(conflict(key.resource.plural, &key.name, STALE));
    }
    Ok(if parameter(request, "dryRun").is_some() { object } else { registry.put(key, object) })
}
