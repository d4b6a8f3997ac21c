//! The secrets that the provider block holds, so that no state does.

use std::collections::BTreeMap;

use tf_provider::value::Value;

use crate::resources::support::{Input, Text, TextMap};
use crate::talos::secrets::Secrets;

/// By cluster name, each with the CAs of its `previous` ones.
pub fn parse(input: &mut Input<'_>, current: &TextMap, previous: &TextMap) -> Option<BTreeMap<String, Value<Secrets>>> {
    let read = |input: &mut Input<'_>, _: &str, yaml: &Text| match yaml {
        Value::Value(_) => input.parse_with(yaml, Secrets::from_yaml).map(Value::Value),
        Value::Unknown => Some(Value::Unknown),
        Value::Null => Some(Value::Null),
    };
    let current = input.at("cluster_secrets").secret().map(current, read);
    let mut input = input.at("previous_cluster_secrets").secret();
    let (previous, mut all) = (input.map(previous, read)?, current?);
    for (name, outgoing) in previous.into_iter().filter(|(_, outgoing)| !outgoing.is_null()) {
        let secrets = all.entry(name.clone()).or_insert(Value::Null);
        *secrets = match (&*secrets, outgoing) {
            (Value::Value(new), Value::Value(old)) if new.cluster_id() == old.cluster_id() => {
                Value::Value(new.after(&old))
            }
            (Value::Unknown, _) | (_, Value::Unknown) => Value::Unknown,
            _ => {
                let detail = "has to be what `cluster_secrets` had for this cluster before. Change only `certs.os` or \
                              `certs.k8s` there, and keep `cluster.id`";
                return input.key(&name).fail("These are not the cluster's previous secrets", detail);
            }
        };
    }
    Some(all)
}
