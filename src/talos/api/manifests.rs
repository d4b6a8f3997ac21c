//! The Kubernetes objects that a control plane creates at bootstrap, and never updates.

use prost::Message;
use prost::bytes::Bytes;
use serde_json::Value;

use super::proto::cosi::json::{Kind, List};
use super::proto::cosi::{self, Json, JsonObject};
use super::{Node, TalosError};

/// Argo CD's deepest CRD has 35 levels.
const MAX_DEPTH: usize = 128;

/// Some objects that go together. They can hold secrets.
pub struct Manifest {
    /// Such as `11-core-dns`, or `99-` and the name of an inline manifest or the URL of an extra one.
    pub id: String,
    /// In the order in which they were written.
    pub objects: Vec<Value>,
}

impl Node {
    /// Its manifests, as it has rendered them from its config.
    pub async fn manifests(&self) -> Result<Vec<Manifest>, TalosError> {
        let listed = self.list_by_id::<cosi::Manifest>("controlplane", "Manifests.kubernetes.talos.dev").await?;
        let read = |(id, manifest): (String, cosi::Manifest)| {
            Some(Manifest { id, objects: manifest.items.into_iter().map(object).collect::<Option<_>>()? })
        };
        listed.into_iter().map(read).collect::<Option<_>>().ok_or_else(|| self.malformed("List"))
    }
}

/// `None` for one that is malformed or too deep.
pub(super) fn object(item: cosi::manifest::Item) -> Option<Value> {
    fields(item.object, MAX_DEPTH)
}

fn fields(encoded: Bytes, levels: usize) -> Option<Value> {
    let (levels, JsonObject { fields }) = (levels.checked_sub(1)?, JsonObject::decode(encoded).ok()?);
    fields.into_iter().map(|(key, value)| Some((key, json(value, levels)?))).collect()
}

/// Every number arrives as a float, and Kubernetes takes `53.0` for no port.
fn json(value: Json, levels: usize) -> Option<Value> {
    Some(match value.kind {
        Some(Kind::Number(number)) if number.fract() == 0.0 && number.abs() < 9e15 => (number as i64).into(),
        Some(Kind::Number(number)) => number.into(),
        Some(Kind::Text(text)) => text.into(),
        Some(Kind::Flag(flag)) => flag.into(),
        Some(Kind::Object(encoded)) => fields(encoded, levels)?,
        Some(Kind::List(encoded)) => {
            let (levels, List { items }) = (levels.checked_sub(1)?, List::decode(encoded).ok()?);
            items.into_iter().map(|item| json(item, levels)).collect::<Option<_>>()?
        }
        None => Value::Null,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn objects_are_read_up_to_a_depth_and_refused_beyond() {
        let nested = |levels: usize| {
            let wrap =
                |kind| JsonObject { fields: [("a".to_owned(), Json { kind: Some(kind) })].into() }.encode_to_vec();
            let object = (1..levels).fold(wrap(Kind::Number(53.0)), |inner, _| wrap(Kind::Object(inner.into())));
            cosi::manifest::Item { object: object.into() }
        };
        assert_eq!(object(nested(MAX_DEPTH)).unwrap().pointer(&"/a".repeat(MAX_DEPTH)), Some(&53.into()));
        assert_eq!(object(nested(MAX_DEPTH + 1)), None);
    }
}
