//! Values between the wire and serde.
//!
//! `tf-provider`'s `Value` is an untagged enum, so serde can only say that *something* did not match. Values are
//! therefore walked against their schema first, where a fault still has a path.

use rmpv::Value as Wire;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::schema::{AttributeConstraint, AttributeType, Schema};
use tf_provider::{AttributePath, AttributePathStep, Diagnostics};

use super::attributes::is_write_only;
use super::diagnostics::{Report, bug};
use super::proto::DynamicValue;
use super::reader;
use super::shape::Shape;

const NIL: u8 = 0xc0;

/// A value that fits its schema.
pub(super) struct Checked(Wire);

impl Checked {
    pub fn new(diags: &mut Diagnostics, kind: &AttributeType, value: Option<&DynamicValue>) -> Option<Self> {
        Self::wire(diags, kind, value).map(Self)
    }

    /// The arguments of a function, as one tuple.
    pub fn arguments(diags: &mut Diagnostics, kinds: &[&AttributeType], values: &[DynamicValue]) -> Option<Self> {
        let mut tuple = Vec::new();
        for ((kind, value), index) in kinds.iter().zip(values).zip(0..) {
            tuple.push(conformed(diags, kind, Some(value), AttributePath::function_argument(index))?);
        }
        Some(Self(Wire::Array(tuple)))
    }

    /// One that is yet to be given a model.
    pub fn wire(diags: &mut Diagnostics, kind: &AttributeType, value: Option<&DynamicValue>) -> Option<Wire> {
        conformed(diags, kind, value, AttributePath::root())
    }

    pub fn decode<'a, T: Deserialize<'a>>(&'a self, diags: &mut Diagnostics) -> Option<T> {
        reader::read(&self.0).or_else(|| bug(diags, "A value does not fit its model"))
    }
}

pub(super) fn encode(diags: &mut Diagnostics, value: &impl Serialize) -> Option<DynamicValue> {
    match rmp_serde::to_vec_named(value) {
        Ok(msgpack) => Some(DynamicValue { msgpack }),
        Err(error) => bug(diags, format!("A value cannot be encoded: {error}")),
    }
}

pub(super) fn from_wire(value: &Wire) -> Option<DynamicValue> {
    let mut msgpack = Vec::new();
    rmpv::encode::write_value(&mut msgpack, value).ok()?;
    Some(DynamicValue { msgpack })
}

/// Empties the attributes that only the provider sets.
pub(super) fn keep_arguments(shape: Shape<'_>, value: &mut Wire) {
    match value {
        Wire::Map(entries) if let Shape::Nested(attributes) = shape => {
            for (name, value) in entries {
                match name.as_str().and_then(|name| attributes.get(name)) {
                    Some(field) if field.constraint != AttributeConstraint::Computed => {
                        keep_arguments((&field.attr_type).into(), value);
                    }
                    _ => *value = Wire::Nil,
                }
            }
        }
        Wire::Map(entries) if let Some(shape) = shape.element() => {
            entries.iter_mut().for_each(|(_, item)| keep_arguments(shape, item));
        }
        Wire::Array(items) if let Some(shape) = shape.element() => {
            items.iter_mut().for_each(|item| keep_arguments(shape, item));
        }
        _ => {}
    }
}

/// Fails if a configuration sets a write-only argument.
pub(super) fn refuse_write_only(
    diags: &mut Diagnostics,
    kind: &AttributeType,
    config: Option<&DynamicValue>,
) -> Option<()> {
    fn first_set(shape: Shape<'_>, value: &Wire, path: &AttributePath) -> Option<AttributePath> {
        shape.fields()?.into_iter().filter(|(name, _)| !value[*name].is_nil()).find_map(|(name, shape)| {
            let path = path.clone().attribute(name.to_owned());
            if is_write_only(name) { Some(path) } else { first_set(shape, &value[name], &path) }
        })
    }
    let root = AttributePath::root();
    let Some(path) = first_set(kind.into(), &conformed(diags, kind, config, root.clone())?, &root) else {
        return Some(());
    };
    let detail = format!(
        "{path} is write-only, which takes Terraform or OpenTofu 1.11. Upgrade, or use the argument without `_wo`."
    );
    diags.fail(path, "This CLI has no write-only arguments", detail)
}

pub(super) fn null() -> DynamicValue {
    DynamicValue { msgpack: vec![NIL] }
}

/// The type of the object that a schema describes.
pub(super) fn object_type(schema: &Schema) -> AttributeType {
    AttributeType::AttributeSingle(schema.block.attributes.clone())
}

/// Stored state in the shape of today's schema: attributes added since are null, and dropped ones are gone.
pub(super) fn from_stored(shape: Shape<'_>, stored: Json) -> Json {
    match stored {
        Json::Object(mut stored) if let Some(fields) = shape.fields() => fields
            .into_iter()
            .map(|(name, shape)| (name.to_owned(), from_stored(shape, stored.swap_remove(name).unwrap_or_default())))
            .collect(),
        Json::Object(stored) if let Some(shape) = shape.element() => {
            stored.into_iter().map(|(key, item)| (key, from_stored(shape, item))).collect()
        }
        Json::Array(stored) if let Some(shape) = shape.element() => {
            stored.into_iter().map(|item| from_stored(shape, item)).collect()
        }
        stored => stored,
    }
}

fn conformed(
    diags: &mut Diagnostics,
    kind: &AttributeType,
    value: Option<&DynamicValue>,
    mut path: AttributePath,
) -> Option<Wire> {
    let mut bytes = value.map_or(&[][..], |value| &value.msgpack);
    if bytes.is_empty() {
        return Some(Wire::Nil);
    }
    let Ok(mut value) = rmpv::decode::read_value_with_max_depth(&mut bytes, 256) else {
        return diags.fail(path, "Unreadable value", "The CLI sent a value that is malformed or nested too deeply.");
    };
    let errors = diags.errors.len();
    conform(diags, kind.into(), &mut value, &mut path);
    (diags.errors.len() == errors).then_some(value)
}

/// Makes every unknown the plain one, strips the type tags of dynamic values and refuses fractions.
fn conform(diags: &mut Diagnostics, shape: Shape<'_>, value: &mut Wire, path: &mut AttributePath) {
    let mut descend = |step, shape: Shape<'_>, value: &mut Wire| {
        path.steps.push(step);
        conform(diags, shape, value, path);
        path.steps.pop();
    };
    let item = shape.element().unwrap_or(Shape::Any);
    match value {
        Wire::Ext(..) => *value = Wire::Ext(0, vec![0]),
        Wire::Array(pair) if matches!((shape, &pair[..]), (Shape::Any, [Wire::Binary(_), _])) => {
            *value = pair.swap_remove(1);
            conform(diags, shape, value, path);
        }
        Wire::Array(items) => {
            items.iter_mut().zip(0..).for_each(|(value, index)| descend(AttributePathStep::Index(index), item, value));
        }
        Wire::Map(entries) => {
            for (key, value) in entries.iter_mut().filter(|(_, value)| !value.is_nil()) {
                let key = key.as_str().unwrap_or_default();
                match shape.field(key) {
                    Some(shape) => descend(AttributePathStep::Attribute(key.to_owned().into()), shape, value),
                    None => descend(AttributePathStep::Key(key.to_owned().into()), item, value),
                }
            }
        }
        Wire::Nil => {}
        _ if matches!(shape, Shape::Other(AttributeType::Number)) && value.as_i64().is_none() => {
            diags.reject(path.clone(), "Not a whole number", format!("{path} takes a whole number; round the value."));
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tf_provider::value::Value;

    use super::*;
    use crate::plugin::attributes::{object, objects, optional};

    fn disks() -> AttributeType {
        object([("disks", optional(objects([("size", optional(AttributeType::Number, ""))]), ""))])
    }

    fn wire(value: &Wire) -> DynamicValue {
        let mut msgpack = Vec::new();
        rmpv::encode::write_value(&mut msgpack, value).unwrap();
        DynamicValue { msgpack }
    }

    #[test]
    fn a_fraction_is_refused_at_its_path() {
        for size in [json!(1.5), json!("0.1"), json!(u64::MAX)] {
            let mut diags = Diagnostics::default();
            let value = encode(&mut diags, &json!({"disks": [{"size": 1}, {"size": size}]}));
            assert!(Checked::new(&mut diags, &disks(), value.as_ref()).is_none());
            assert_eq!(diags.errors[0].attribute, AttributePath::new("disks").index(1).attribute("size"));
        }
    }

    #[test]
    fn a_write_only_argument_is_refused_at_its_path_only_if_it_is_set() {
        let kind = object([("login", optional(object([("password_wo", optional(AttributeType::String, ""))]), ""))]);
        let mut diags = Diagnostics::default();
        for (login, passes) in
            [(json!(null), true), (json!({"password_wo": null}), true), (json!({"password_wo": "x"}), false)]
        {
            let config = encode(&mut diags, &json!({ "login": login }));
            assert_eq!(refuse_write_only(&mut diags, &kind, config.as_ref()).is_some(), passes);
        }
        assert_eq!(diags.errors[0].attribute, AttributePath::new("login").attribute("password_wo"));
    }

    #[test]
    fn a_refined_unknown_is_unknown() {
        let mut diags = Diagnostics::default();
        let refined = wire(&Wire::Ext(12, vec![0x81, 0x01, 0xc2]));
        let checked = Checked::new(&mut diags, &AttributeType::String, Some(&refined)).unwrap();
        assert_eq!(checked.decode::<Value<String>>(&mut diags), Some(Value::Unknown));
    }

    #[test]
    fn stored_state_gains_new_attributes_and_loses_old_ones() {
        let upgraded = from_stored((&disks()).into(), json!({"disks": [{"gone": true}], "also_gone": 1}));
        assert_eq!(upgraded, json!({"disks": [{"size": null}]}));
    }

    #[test]
    fn arbitrary_bytes_never_panic() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5_000 {
            let value = DynamicValue { msgpack: (0..random.usize(..24)).map(|_| random.u8(..)).collect() };
            let mut diags = Diagnostics::default();
            let checked = Checked::new(&mut diags, &disks(), Some(&value));
            assert_eq!(checked.is_some(), diags.errors.is_empty());
        }
    }
}
