//! Walking a schema without copying it.

use tf_provider::schema::AttributeType;

use super::attributes::Attributes;

/// The type of a value. A list of nested attributes holds no `AttributeType` for its elements that could be borrowed.
#[derive(Clone, Copy)]
pub(super) enum Shape<'a> {
    Any,
    Nested(&'a Attributes),
    Other(&'a AttributeType),
}

impl<'a> From<&'a AttributeType> for Shape<'a> {
    fn from(kind: &'a AttributeType) -> Self {
        match kind {
            AttributeType::Any => Self::Any,
            AttributeType::AttributeSingle(attributes) => Self::Nested(attributes),
            other => Self::Other(other),
        }
    }
}

impl<'a> Shape<'a> {
    pub fn fields(self) -> Option<Vec<(&'a str, Self)>> {
        match self {
            Self::Nested(all) => Some(all.iter().map(|(name, it)| (name.as_str(), (&it.attr_type).into())).collect()),
            Self::Other(AttributeType::Object(all)) => {
                Some(all.iter().map(|(name, kind)| (name.as_str(), kind.into())).collect())
            }
            _ => None,
        }
    }

    pub fn field(self, name: &str) -> Option<Self> {
        match self {
            Self::Nested(all) => Some((&all.get(name)?.attr_type).into()),
            Self::Other(AttributeType::Object(all)) => Some(all.get(name)?.into()),
            _ => None,
        }
    }

    /// That of the items of a list, a set or a map.
    pub fn element(self) -> Option<Self> {
        use AttributeType::{AttributeList, AttributeMap, AttributeSet, List, Map, Set};
        match self {
            Self::Other(List(item) | Set(item) | Map(item)) => Some((&**item).into()),
            Self::Other(AttributeList(all) | AttributeSet(all) | AttributeMap(all)) => Some(Self::Nested(all)),
            _ => None,
        }
    }
}
