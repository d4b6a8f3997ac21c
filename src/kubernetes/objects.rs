//! Objects of any kind.

use reqwest::StatusCode;
use reqwest::header::CONTENT_TYPE;
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use super::{Client, KubernetesError, List};

#[derive(Deserialize)]
struct Discovery {
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    name: String,
    kind: String,
    namespaced: bool,
}

/// Where objects of one kind are, or one of them.
#[derive(Clone, Copy)]
pub struct Selector<'a> {
    /// Such as `apps/v1`.
    pub api_version: &'a str,
    /// Such as `DaemonSet`.
    pub kind: &'a str,
    /// `None` is all of them, or for one object `default`. A kind without namespaces ignores it.
    pub namespace: Option<&'a str>,
    /// `None` is every object.
    pub name: Option<&'a str>,
}

impl Client {
    async fn locate(
        &self,
        Selector { api_version, kind, namespace, name }: Selector<'_>,
    ) -> Result<Url, KubernetesError> {
        let mut path = vec![if api_version.contains('/') { "apis" } else { "api" }];
        path.extend(api_version.split('/'));
        let Discovery { resources } = self.get(self.url(&path)).await?;
        // Subresources such as `daemonsets/status` are listed under the same kind.
        let Some(resource) = resources.iter().find(|each| each.kind == kind && !each.name.contains('/')) else {
            return Err(KubernetesError::Refused(StatusCode::NOT_FOUND, format!("{api_version} has no kind {kind}")));
        };
        if let Some(namespace) = namespace.or(name.and(Some("default"))).filter(|_| resource.namespaced) {
            path.extend(["namespaces", namespace]);
        }
        path.extend([resource.name.as_str()].into_iter().chain(name));
        Ok(self.url(&path))
    }

    /// The objects that are selected. One that is named and missing is an error.
    pub async fn objects(&self, selector: Selector<'_>) -> Result<Vec<Value>, KubernetesError> {
        let url = self.locate(selector).await?;
        match selector.name {
            Some(_) => self.get(url).await.map(|object| vec![object]),
            None => self.get(url).await.map(|List { items }| items),
        }
    }

    /// Creates or updates an object in Talos's name, taking its fields over from whoever set them.
    pub async fn apply(&self, object: &Value) -> Result<(), KubernetesError> {
        let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
        let [api_version, kind, name] =
            ["/apiVersion", "/kind", "/metadata/name"].map(|at| text(at).unwrap_or_default());
        let url = self.locate(Selector { api_version, kind, namespace: text("/metadata/namespace"), name: Some(name) });
        let request = self.http.patch(url.await?).query(&[("fieldManager", "talos"), ("force", "true")]);
        self.send(request.header(CONTENT_TYPE, "application/apply-patch+yaml").body(object.to_string())).await.map(drop)
    }

    /// Deletes the object that is named, and with it those that it owns.
    pub async fn delete(&self, selector: Selector<'_>) -> Result<(), KubernetesError> {
        let url = self.locate(Selector { name: Some(selector.name.unwrap_or_default()), ..selector }).await?;
        self.send(self.http.delete(url)).await.map(drop)
    }
}
