//! One attribute of the table in `settings`, with all that a resource has to know of it.

use std::ops::RangeInclusive;

use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use crate::plugin::attributes::{defaulted, optional};
use crate::resources::support::syntax::word;
use crate::resources::support::{Input, Number, text};

type Read<V, T> = Box<dyn Fn(&mut Input<'_>, &Value<V>) -> Option<T>>;

/// An attribute that travels as a `V` and means a `T`.
pub struct Row<V, T> {
    pub kind: AttributeType,
    /// Its description, which ends in its default.
    pub about: &'static str,
    /// Null if it stays null while it is unset.
    pub default: Value<V>,
    pub read: Read<V, T>,
    pub show: fn(&T) -> Value<V>,
}

impl<V, T> Row<V, T> {
    /// One without a default.
    pub fn new(
        kind: AttributeType,
        about: &'static str,
        read: impl Fn(&mut Input<'_>, &Value<V>) -> Option<T> + 'static,
        show: fn(&T) -> Value<V>,
    ) -> Self {
        Self { kind, about, default: Value::Null, read: Box::new(read), show }
    }

    pub fn or(self, default: impl Into<V>) -> Self {
        Self { default: Value::Value(default.into()), ..self }
    }

    pub fn attribute(self) -> Attribute {
        if self.default.is_null() { optional(self.kind, self.about) } else { defaulted(self.kind, self.about) }
    }
}

pub fn number(range: RangeInclusive<i64>, about: &'static str) -> Row<i64, u32> {
    let read = move |input: &mut Input<'_>, value: &Number| input.number(value, range.clone());
    Row::new(AttributeType::Number, about, read, |number| i64::from(*number).into())
}

pub fn flag(about: &'static str) -> Row<bool, bool> {
    Row::new(AttributeType::Bool, about, |_, value| value.as_option(), |flag| (*flag).into())
}

/// Letters, digits and some punctuation.
pub fn name(punctuation: &'static str, about: &'static str) -> Row<String, String> {
    Row::new(
        AttributeType::String,
        about,
        move |input, value| input.checked(value, word(punctuation)),
        |name| text(name),
    )
}
