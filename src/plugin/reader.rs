//! Giving a value from the wire its model.
//!
//! `tf-provider`'s `Value` is an untagged enum, so each null first fails to be a value. `rmp_serde` would word an error
//! for every one, and its words could quote a secret.

use std::fmt::Display;
use std::sync::LazyLock;

use rmpv::Value as Wire;
use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{self, Deserialize, Deserializer, IntoDeserializer, Visitor};

/// `None` if the value does not fit the model.
pub fn read<'a, T: Deserialize<'a>>(value: &'a Wire) -> Option<T> {
    T::deserialize(Reader(value)).ok()
}

#[derive(Debug, thiserror::Error)]
#[error("the value does not fit")]
struct Misfit;

impl de::Error for Misfit {
    fn custom<T: Display>(_: T) -> Self {
        Self
    }
}

/// What `tf-provider` takes for an unknown: the type and the bytes of an extension.
static UNKNOWN: LazyLock<Wire> = LazyLock::new(|| Wire::Array(vec![0.into(), Wire::Binary(Vec::new())]));

struct Reader<'a>(&'a Wire);

impl<'a> IntoDeserializer<'a, Misfit> for Reader<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

impl<'a> Deserializer<'a> for Reader<'a> {
    type Error = Misfit;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Misfit> {
        match self.0 {
            Wire::Nil => visitor.visit_unit(),
            Wire::Boolean(flag) => visitor.visit_bool(*flag),
            Wire::Integer(number) => visitor.visit_i64(number.as_i64().ok_or(Misfit)?),
            Wire::F32(_) | Wire::F64(_) => visitor.visit_f64(self.0.as_f64().ok_or(Misfit)?),
            Wire::String(text) => visitor.visit_borrowed_str(text.as_str().ok_or(Misfit)?),
            Wire::Binary(bytes) => visitor.visit_borrowed_bytes(bytes),
            Wire::Array(items) => SeqDeserializer::new(items.iter().map(Reader)).deserialize_any(visitor),
            Wire::Map(entries) => {
                let entries = entries.iter().map(|(key, value)| (Reader(key), Reader(value)));
                MapDeserializer::new(entries).deserialize_any(visitor)
            }
            Wire::Ext(..) => visitor.visit_newtype_struct(Reader(&UNKNOWN)),
        }
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Misfit> {
        if self.0.is_nil() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf unit unit_struct newtype_struct seq
        tuple tuple_struct map struct enum identifier ignored_any
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use tf_provider::value::{Value, ValueAny};

    use super::*;

    #[test]
    fn it_reads_what_is_written_and_nothing_of_another_type() {
        type Model = (Value<String>, Vec<Value<i64>>, Option<bool>, BTreeMap<String, ValueAny>);
        let any = [ValueAny::Null, ValueAny::Unknown, ValueAny::Bool(true), ValueAny::String("é".into())];
        let model: Model = (
            Value::Unknown,
            vec![Value::Value(i64::MIN), Value::Value(i64::MAX), Value::Null, Value::Unknown],
            None,
            [("any".to_owned(), ValueAny::List(any.into()))].into(),
        );
        let wire = rmpv::decode::read_value(&mut &rmp_serde::to_vec_named(&model).unwrap()[..]).unwrap();
        assert!(read::<Model>(&wire) == Some(model));
        assert_eq!(read::<Value<String>>(&1.into()), None);
        assert_eq!(read::<Value<i64>>(&u64::MAX.into()), None);
    }
}
