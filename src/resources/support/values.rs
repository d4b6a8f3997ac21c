//! The field types of models, and the few moves that plans make with them.

use std::collections::BTreeMap;

use tf_provider::value::Value;

pub type Text = Value<String>;
pub type Number = Value<i64>;
pub type Flag = Value<bool>;
/// A list or a set. A Rust set would merge two unknown elements into one.
pub type Texts = Value<Vec<Text>>;
pub type TextMap = Value<BTreeMap<String, Text>>;

pub fn text(value: impl ToString) -> Text {
    Value::Value(value.to_string())
}

pub fn texts(values: impl IntoIterator<Item = impl ToString>) -> Texts {
    Value::Value(values.into_iter().map(text).collect())
}

pub fn text_map<'a>(entries: impl IntoIterator<Item = (&'a String, &'a String)>) -> TextMap {
    Value::Value(entries.into_iter().map(|(key, value)| (key.clone(), text(value))).collect())
}

/// Null for `None`.
pub fn maybe_text(value: Option<impl ToString>) -> Text {
    value.map_or(Value::Null, text)
}

/// Filling in what the user left unset. An unknown is the user's, and stays.
pub trait Unset<T> {
    /// Gives it a default.
    fn default_to(&mut self, default: impl Into<T>);
    /// Gives it another value, which may itself be null or unknown.
    fn inherit(&mut self, other: &Self);
    /// Leaves it for the apply to decide.
    fn defer(&mut self);
}

impl<T: Clone> Unset<T> for Value<T> {
    fn default_to(&mut self, default: impl Into<T>) {
        self.inherit(&Value::Value(default.into()));
    }

    fn inherit(&mut self, other: &Self) {
        if self.is_null() {
            *self = other.clone();
        }
    }

    fn defer(&mut self) {
        self.inherit(&Value::Unknown);
    }
}

/// One field of an object, which is null or unknown when the object is.
pub fn field<O, T: Clone>(object: &Value<O>, get: impl FnOnce(&O) -> &Value<T>) -> Value<T> {
    object.as_ref().and_then(|object| get(object).clone())
}

/// The known objects of a list.
pub fn items<T>(list: &mut Value<Vec<Value<T>>>) -> impl Iterator<Item = (usize, &mut T)> {
    list.iter_mut().flatten().enumerate().filter_map(|(index, item)| Some((index, item.as_mut_option()?)))
}
