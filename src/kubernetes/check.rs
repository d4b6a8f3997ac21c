//! A condition on objects, in CEL.

use std::collections::HashMap;

use serde_json::Value as Json;

use super::{Client, Selector};
use crate::expression;

/// What has to hold of one object, or of all of a kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Check {
    /// Such as `ceph.rook.io/v1`.
    pub api_version: String,
    /// Such as `CephCluster`.
    pub kind: String,
    /// `None` is every namespace.
    pub namespace: Option<String>,
    /// `None` is every object, of which there has to be one.
    pub name: Option<String>,
    /// CEL over `object` and `status`.
    pub expression: String,
}

impl Check {
    /// Says why its expression does not parse.
    pub fn parse(&self) -> Result<(), String> {
        expression::with(&self.expression, |_, _| Ok(()))
    }

    /// The first object of which it does not hold, and why. The interpreter's own errors can quote an object's values.
    fn failure(&self, objects: &[Json]) -> Result<Option<(String, String)>, String> {
        expression::with(&self.expression, |program, mut context| {
            Ok(objects.iter().find_map(|object| {
                let status = object.get("status").map_or_else(|| HashMap::<String, cel::Value>::new().into(), value);
                context.add_variable_from_value("object", value(object));
                context.add_variable_from_value("status", status);
                let why = match program.execute(&context) {
                    Ok(cel::Value::Bool(true)) => return None,
                    Ok(cel::Value::Bool(false)) => "is false".to_owned(),
                    Ok(_) => "gives no bool".to_owned(),
                    Err(cel::ExecutionError::NoSuchKey(key)) => format!("finds no field `{key}`"),
                    Err(cel::ExecutionError::UndeclaredReference(name)) => format!("uses the unknown name `{name}`"),
                    Err(_) => "cannot be evaluated".to_owned(),
                };
                let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str());
                Some((self.label(namespace, name), why))
            }))
        })
    }

    fn label(&self, namespace: Option<&str>, name: Option<&str>) -> String {
        let namespace = namespace.map(|namespace| format!("{namespace}/")).unwrap_or_default();
        format!("{} {namespace}{}", self.kind, name.unwrap_or("*"))
    }
}

/// Whole numbers are signed, as they are to Kubernetes's own CEL.
fn value(json: &Json) -> cel::Value {
    match json {
        Json::Null => cel::Value::Null,
        Json::Bool(flag) => (*flag).into(),
        Json::Number(number) => number.as_i64().map_or_else(|| number.as_f64().unwrap_or_default().into(), Into::into),
        Json::String(text) => text.as_str().into(),
        Json::Array(items) => Vec::from_iter(items.iter().map(value)).into(),
        Json::Object(fields) => {
            fields.iter().map(|(key, field)| (key.clone(), value(field))).collect::<HashMap<_, _>>().into()
        }
    }
}

impl Client {
    /// Fails with the object of which a check does not hold now, and its expression.
    pub async fn check(&self, check: &Check) -> Result<(), String> {
        let Check { api_version, kind, namespace, name, expression } = check;
        let (namespace, name) = (namespace.as_deref(), name.as_deref());
        let unjudged = |why| Some((check.label(namespace, name), format!("cannot be evaluated: {why}")));
        let failure = match self.objects(Selector { api_version, kind, namespace, name }).await {
            Ok(objects) if objects.is_empty() => unjudged("there is no such object".to_owned()),
            Ok(objects) => check.failure(&objects).unwrap_or_else(unjudged),
            Err(error) => unjudged(error.to_string()),
        };
        failure.map_or(Ok(()), |(object, why)| Err(format!("of {object}, `{}` {why}", expression.trim())))
    }
}
