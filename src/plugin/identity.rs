//! Resource identity: the few values that name an object for good, by which it is listed and imported.

use rmpv::Value as Wire;
use tf_provider::Diagnostics;
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

use super::codec::{self, Checked};
use super::diagnostics::Report;
use super::proto::{Identity, IdentitySchema, identity_schema};

/// One part of an identity. Those that an import requires, joined with `/`, are the id that it takes otherwise.
pub struct Key<M> {
    name: &'static str,
    description: &'static str,
    source: Source<M>,
    is_required: bool,
}

enum Source<M> {
    Text(fn(&M) -> Value<String>),
    Number(fn(&M) -> Value<i64>),
}

impl<M> Key<M> {
    /// A part that is text.
    pub const fn text(name: &'static str, description: &'static str, read: fn(&M) -> Value<String>) -> Self {
        Self { name, description, source: Source::Text(read), is_required: true }
    }

    /// A part that is a whole number.
    pub const fn number(name: &'static str, description: &'static str, read: fn(&M) -> Value<i64>) -> Self {
        Self { name, description, source: Source::Number(read), is_required: true }
    }

    /// The same part, which an import can do without. If it is given, the object has to have it.
    pub const fn optional(self) -> Self {
        Self { is_required: false, ..self }
    }

    fn kind(&self) -> AttributeType {
        match self.source {
            Source::Text(_) => AttributeType::String,
            Source::Number(_) => AttributeType::Number,
        }
    }

    /// `None` while it is unknown.
    fn read(&self, model: &M) -> Option<Wire> {
        let value = match self.source {
            Source::Text(read) => read(model).map(Wire::from),
            Source::Number(read) => read(model).map(Wire::from),
        };
        (!value.is_unknown()).then(|| value.unwrap_or(Wire::Nil))
    }
}

pub(super) fn schema<M>(keys: &[Key<M>]) -> Option<IdentitySchema> {
    let to_wire = |key: &Key<M>| identity_schema::Key {
        name: key.name.to_owned(),
        r#type: key.kind().to_string().into(),
        required_for_import: key.is_required,
        optional_for_import: !key.is_required,
        description: key.description.to_owned(),
    };
    (!keys.is_empty()).then(|| IdentitySchema { keys: keys.iter().map(to_wire).collect() })
}

/// The identity of a model, once all of it is known.
pub(super) fn of<M>(keys: &[Key<M>], model: &M) -> Option<Identity> {
    let parts = keys.iter().map(|key| Some((key.name.into(), key.read(model)?))).collect::<Option<Vec<_>>>()?;
    (!parts.is_empty()).then(|| Identity { data: codec::from_wire(&Wire::Map(parts)) })
}

/// An identity that an import names.
pub(super) struct Wanted(Wire);

impl Wanted {
    pub fn new<M>(diags: &mut Diagnostics, keys: &[Key<M>], identity: &Identity) -> Option<Self> {
        let kind = AttributeType::Object(keys.iter().map(|key| (key.name.to_owned(), key.kind())).collect());
        Checked::wire(diags, &kind, identity.data.as_ref()).map(Self)
    }

    /// The id that stands for it.
    pub fn id<M>(&self, diags: &mut Diagnostics, keys: &[Key<M>]) -> Option<String> {
        let required = Vec::from_iter(keys.iter().filter(|key| key.is_required));
        let mut parts = Vec::new();
        for (index, Key { name, .. }) in required.iter().enumerate() {
            let value = &self.0[*name];
            match value.as_str().map(str::to_owned).or(value.as_i64().map(|number| number.to_string())) {
                None => diags.reject("", "Invalid identity", format!("`identity` lacks `{name}`. Add it.")),
                Some(part) if part.contains('/') && index + 1 < required.len() => {
                    diags.reject(
                        "",
                        "Invalid identity",
                        format!("`identity.{name}` is {part:?}. Write it without `/`."),
                    );
                }
                Some(part) => parts.push(part),
            }
        }
        diags.passed().map(|()| parts.join("/"))
    }

    /// Fails if it has an optional part that the object which was found does not.
    pub fn check<M>(&self, diags: &mut Diagnostics, keys: &[Key<M>], found: &M) -> Option<()> {
        for key in keys.iter().filter(|key| !key.is_required) {
            let (wanted, has) = (&self.0[key.name], key.read(found)?);
            if !wanted.is_nil() && *wanted != has {
                let detail = format!("`identity.{}` is {wanted}, but what was found has {has}. Correct one.", key.name);
                diags.reject("", "This is another object", detail);
            }
        }
        diags.passed()
    }
}
