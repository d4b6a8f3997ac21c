//! Schemas in their wire form.

use tf_provider::schema::{
    AttributeConstraint, AttributeType, Description, FunctionSchema, Parameter, Schema, StringKind, Type,
};

use super::attributes::{Attributes, is_write_only};
use super::proto::nested::Nesting;
use super::proto::{self};

pub(super) fn to_wire(schema: &Schema) -> proto::Schema {
    let block = proto::Block {
        attributes: attributes(&schema.block.attributes, false),
        description: schema.block.description.content.clone(),
        markup: markup(&schema.block.description),
        deprecated: schema.block.deprecated,
    };
    proto::Schema { version: schema.version, block: Some(block) }
}

pub(super) fn function_to_wire(function: &FunctionSchema) -> proto::Function {
    let parameter = |parameter: &Parameter| proto::function::Parameter {
        name: parameter.name.clone(),
        r#type: attribute_type(&parameter.param_type).to_string().into(),
        allow_null: parameter.allow_null,
        allow_unknown: parameter.allow_unknown,
        description: parameter.description.content.clone(),
        markup: markup(&parameter.description),
    };
    proto::Function {
        parameters: function.parameters.iter().map(parameter).collect(),
        variadic: function.variadic.as_ref().map(parameter),
        returns: Some(proto::function::Return { r#type: attribute_type(&function.return_type).to_string().into() }),
        summary: function.summary.clone(),
        description: function.description.content.clone(),
        markup: markup(&function.description),
        deprecation: function.deprecated.clone().unwrap_or_default(),
    }
}

/// `tf-provider` spells the types of functions and of attributes with two enums; the rest of this module needs one.
pub(super) fn attribute_type(kind: &Type) -> AttributeType {
    match kind {
        Type::String => AttributeType::String,
        Type::Number => AttributeType::Number,
        Type::Bool => AttributeType::Bool,
        Type::List(item) => AttributeType::List(Box::new(attribute_type(item))),
        Type::Set(item) => AttributeType::Set(Box::new(attribute_type(item))),
        Type::Map(item) => AttributeType::Map(Box::new(attribute_type(item))),
        Type::Object(fields) => {
            AttributeType::Object(fields.iter().map(|(name, kind)| (name.clone(), attribute_type(kind))).collect())
        }
        Type::Tuple(items) => AttributeType::Tuple(items.iter().map(attribute_type).collect()),
        Type::Any => AttributeType::Any,
    }
}

/// Everything inside a write-only attribute has to be write-only too.
fn attributes(attributes: &Attributes, in_write_only: bool) -> Vec<proto::Attribute> {
    use AttributeConstraint::{Computed, Optional, OptionalComputed, Required};
    attributes
        .iter()
        .map(|(name, attribute)| {
            let write_only = in_write_only || is_write_only(name);
            let nested = nested(&attribute.attr_type, write_only);
            proto::Attribute {
                name: name.clone(),
                r#type: if nested.is_some() { Vec::new() } else { attribute.attr_type.to_string().into() },
                nested,
                description: attribute.description.content.clone(),
                markup: markup(&attribute.description),
                required: attribute.constraint == Required,
                optional: matches!(attribute.constraint, Optional | OptionalComputed),
                computed: matches!(attribute.constraint, Computed | OptionalComputed),
                sensitive: attribute.sensitive,
                deprecated: attribute.deprecated,
                write_only,
            }
        })
        .collect()
}

fn nested(kind: &AttributeType, write_only: bool) -> Option<proto::Nested> {
    let (nesting, children) = match kind {
        AttributeType::AttributeSingle(children) => (Nesting::Single, children),
        AttributeType::AttributeList(children) => (Nesting::List, children),
        AttributeType::AttributeSet(children) => (Nesting::Set, children),
        AttributeType::AttributeMap(children) => (Nesting::Map, children),
        _ => return None,
    };
    Some(proto::Nested { attributes: attributes(children, write_only), nesting: nesting.into() })
}

fn markup(description: &Description) -> i32 {
    match description.kind {
        StringKind::Plain => proto::Markup::Plain.into(),
        StringKind::Markdown => proto::Markup::Markdown.into(),
    }
}
