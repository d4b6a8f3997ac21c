//! Updating the objects of a control plane's manifests. A node creates those that are missing, and never updates one.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use reqwest::StatusCode;
use serde_json::{Value, json};

use super::versions::{Configured, read};
use crate::kubernetes::{Client, KubernetesError};
use crate::lifecycle::decide::Waited;
use crate::lifecycle::error::{Error, Finding, Subject};
use crate::lifecycle::operation::{Operation, Setback, not_yet};
use crate::lifecycle::spec::ClusterSpec;
use crate::talos::api::Manifest;
use crate::talos::config::{Component, Objects};
use crate::talos::version::Contract;

/// How long a node may take to render its manifests from a new config.
const RENDERING: Duration = Duration::from_secs(20);
/// How long Kubernetes may take to serve a new kind or namespace, or to bring a webhook or an API server back.
const PATIENCE: Duration = Duration::from_secs(60);

/// Applies these objects as the first of the `control_planes` to answer has them.
pub async fn apply(
    op: &Operation,
    cluster: &ClusterSpec,
    control_planes: &[IpAddr],
    wanted: &BTreeSet<Objects>,
) -> Result<(), Error> {
    let look = |waited| async move {
        let mut silence = None;
        for address in control_planes {
            match rendered(cluster, *address, wanted, waited).await {
                Err(Setback::Final(error @ Error::Talos(_))) => silence = Some(error),
                outcome => return outcome,
            }
        }
        match silence {
            Some(error) if waited.is_within(RENDERING) => Err(not_yet(error)),
            silence => silence.map_or(Ok(Vec::new()), |error| Err(error.into())),
        }
    };
    let mut objects = op.wait("a control plane to render its manifests").until(look).await?;
    objects.sort_by_key(|object| ["Namespace", "CustomResourceDefinition"].map(|kind| object["kind"] != kind));
    let (api, mut refusals) = (cluster.kubernetes()?, Vec::new());
    for object in &objects {
        refusals.extend(apply_one(op, &api, object).await?);
    }
    if refusals.is_empty() { Ok(()) } else { Err(Error::Refused(refusals)) }
}

async fn rendered(
    cluster: &ClusterSpec,
    address: IpAddr,
    wanted: &BTreeSet<Objects>,
    waited: Waited,
) -> Result<Vec<Value>, Setback> {
    let Configured { api, talos, config } = read(cluster, address).await?;
    let (inline, mut objects) = (config.inline_objects(), Vec::new());
    for Manifest { id, objects: all } in api.manifests().await.map_err(Error::from)? {
        objects.extend(all.into_iter().filter(|object| wanted.iter().any(|them| them.include(object, &id, &config))));
    }
    let is_old = |object: &Value| match Objects::label(object) {
        label if label == "DaemonSet kube-system/kube-proxy" && !inline.contains_key(&label) => {
            object["spec"]["template"]["spec"]["containers"][0]["image"].as_str()
                != config.kubernetes_image(Component::Proxy)
        }
        label => inline.get(&label).is_some_and(|written| written != object),
    };
    if objects.iter().any(is_old) && waited.is_within(RENDERING) {
        return Err(not_yet("it has not rendered them anew"));
    }
    // From 1.13 Talos marks what it applies, and to leave the mark out under its name would remove it.
    let is_marked = talos.contract() >= Contract::new(1, 13);
    for metadata in
        objects.iter_mut().filter(|_| is_marked).filter_map(|object| object.get_mut("metadata")?.as_object_mut())
    {
        let mut annotations = metadata.get("annotations").and_then(Value::as_object).cloned().unwrap_or_default();
        annotations.insert("config.k8s.io/owning-inventory".into(), json!("talos-bootstrap-manifests-inventory"));
        metadata.insert("annotations".into(), annotations.into());
    }
    Ok(objects)
}

/// Returns why Kubernetes does not take an object, if that is the object's own fault.
async fn apply_one(op: &Operation, api: &Client, object: &Value) -> Result<Option<Finding>, Error> {
    let label = &Objects::label(object);
    let attempt = |waited: Waited| async move {
        match api.apply(object).await {
            Ok(()) => Ok(None),
            Err(KubernetesError::Refused(status, message)) if is_final(status, &message) => {
                Ok(Some(refusal(label, &message)))
            }
            Err(error) if waited.is_within(PATIENCE) => Err(not_yet(error)),
            Err(KubernetesError::Refused(StatusCode::NOT_FOUND, message)) => Ok(Some(refusal(label, &message))),
            Err(error) => Err(Setback::Final(error.into())),
        }
    };
    op.wait(format!("Kubernetes to take {label}")).until(attempt).await
}

/// Server-side apply answers a field that it does not know with 500.
fn is_final(status: StatusCode, message: &str) -> bool {
    let may_pass = [StatusCode::NOT_FOUND, StatusCode::CONFLICT, StatusCode::TOO_MANY_REQUESTS].contains(&status);
    (status.is_client_error() && !may_pass) || message.contains("typed patch")
}

/// Kubernetes quotes the values that it refuses, which can be whole pod templates, and secret.
fn refusal(label: &str, message: &str) -> Finding {
    let is_fixed = ["is immutable", "cannot change", "may not change", "are forbidden"]
        .iter()
        .any(|words| message.contains(words));
    let invalid =
        message.split_once(" is invalid: ").and_then(|(_, causes)| causes.trim_start_matches('[').split(':').next());
    let (summary, detail) = match invalid {
        Some(field) if is_fixed => (
            "An object cannot be changed in place",
            format!(
                "Kubernetes never changes `{field}` of {label}. Delete that object with `kubectl` and apply again, which makes \
                 it anew; or take the edit back."
            ),
        ),
        Some(field) => {
            ("Kubernetes refuses an object", format!("`{field}` of {label} is not valid. Correct its manifest."))
        }
        None => {
            let cause: String = message.split(", got ").next().unwrap_or_default().chars().take(300).collect();
            ("Kubernetes refuses an object", format!("{label} was not applied: {cause}. Correct its manifest."))
        }
    };
    Finding::error(Subject::Setting("sync_manifests"), summary, detail)
}
