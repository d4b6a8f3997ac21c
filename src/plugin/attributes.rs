//! Short forms for writing schemas. Every attribute takes a description, in Markdown.

use std::collections::HashMap;

use tf_provider::schema::{Attribute, AttributeConstraint, AttributeType, Block, Description, Schema};

/// Attributes by name.
pub type Attributes = HashMap<String, Attribute>;

/// Collects named attributes.
pub fn attributes(named: impl IntoIterator<Item = (&'static str, Attribute)>) -> Attributes {
    named.into_iter().map(|(name, attribute)| (name.to_owned(), attribute)).collect()
}

/// Some attributes, and more.
pub fn with(mut all: Attributes, more: impl IntoIterator<Item = (&'static str, Attribute)>) -> Attributes {
    all.extend(attributes(more));
    all
}

/// The schema of a provider, resource or data source. `version` is that of its stored state.
pub fn schema(version: i64, description: &str, attributes: Attributes) -> Schema {
    let description = Description::markdown(description);
    Schema { version, block: Block { version, attributes, description, ..Block::default() } }
}

/// An attribute that the user must set.
pub fn required(kind: AttributeType, description: &str) -> Attribute {
    attribute(AttributeConstraint::Required, kind, description)
}

/// An attribute that stays null unless the user sets it.
pub fn optional(kind: AttributeType, description: &str) -> Attribute {
    attribute(AttributeConstraint::Optional, kind, description)
}

/// An attribute that the provider fills in unless the user sets it.
pub fn defaulted(kind: AttributeType, description: &str) -> Attribute {
    attribute(AttributeConstraint::OptionalComputed, kind, description)
}

/// An attribute that only the provider sets.
pub fn computed(kind: AttributeType, description: &str) -> Attribute {
    attribute(AttributeConstraint::Computed, kind, description)
}

/// Hides an attribute's value in the CLI's output.
pub fn sensitive(attribute: Attribute) -> Attribute {
    Attribute { sensitive: true, ..attribute }
}

/// Whether an attribute reaches us in the configuration alone, and must be null in every plan and state.
/// `tf-provider`'s schema has no such flag, so the conventional suffix is the declaration.
pub fn is_write_only(name: &str) -> bool {
    name.ends_with("_wo")
}

/// The same attributes, set by the provider alone at every depth: the output form of an input object.
pub fn as_computed(mut attributes: Attributes) -> Attributes {
    for attribute in attributes.values_mut() {
        attribute.constraint = AttributeConstraint::Computed;
        if let AttributeType::AttributeSingle(children) | AttributeType::AttributeList(children) =
            &mut attribute.attr_type
        {
            *children = as_computed(std::mem::take(children));
        }
    }
    attributes
}

/// `list(string)`.
pub fn strings() -> AttributeType {
    AttributeType::List(Box::new(AttributeType::String))
}

/// `set(string)`.
pub fn string_set() -> AttributeType {
    AttributeType::Set(Box::new(AttributeType::String))
}

/// `map(string)`.
pub fn string_map() -> AttributeType {
    AttributeType::Map(Box::new(AttributeType::String))
}

/// A nested object.
pub fn object(named: impl IntoIterator<Item = (&'static str, Attribute)>) -> AttributeType {
    AttributeType::AttributeSingle(attributes(named))
}

/// A list of nested objects.
pub fn objects(named: impl IntoIterator<Item = (&'static str, Attribute)>) -> AttributeType {
    AttributeType::AttributeList(attributes(named))
}

fn attribute(constraint: AttributeConstraint, attr_type: AttributeType, description: &str) -> Attribute {
    let description = Description::markdown(description);
    Attribute { attr_type, description, constraint, sensitive: false, deprecated: false }
}
