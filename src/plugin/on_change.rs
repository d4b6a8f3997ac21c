//! The sentence that ends the description of a resource's argument: what changing it does.

use std::fmt;

use tf_provider::schema::AttributeConstraint::Computed;
use tf_provider::schema::AttributeType::{AttributeList, AttributeMap, AttributeSet, AttributeSingle};

use super::attributes::Attributes;

/// What changing an argument does to what exists. It describes a plan's decision, and takes no part in it.
#[derive(Clone, Copy)]
pub enum OnChange {
    /// It matters only to later work.
    Nothing,
    /// It is made while everything runs.
    Live,
    /// The guest is restarted.
    Reboot,
    /// The resource is destroyed and made again.
    Replace,
    /// The plan fails.
    Refused,
    /// It depends. These words follow "Changing it", and say when it reboots or replaces.
    Varies(&'static str),
}

impl fmt::Display for OnChange {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Nothing => "disturbs nothing",
            Self::Live => "needs no reboot",
            Self::Reboot => "takes a reboot",
            Self::Replace => "replaces the resource",
            Self::Refused => "is refused",
            Self::Varies(effect) => effect,
        })
    }
}

/// Arguments by what changing them does. Each is a path, such as `disk.bus`; `firewall.*` is `firewall` and all that is
/// in it, and `*` is every argument. A later row wins.
pub type Effects<'a, E = OnChange> = [(E, &'a [&'a str])];

/// Ends the description of each argument that `effects` names with what changing it does.
pub fn with_effects(mut attributes: Attributes, effects: &Effects<'_, impl fmt::Display>) -> Attributes {
    append(&mut attributes, "", effects);
    attributes
}

fn append(attributes: &mut Attributes, parent: &str, effects: &Effects<'_, impl fmt::Display>) {
    for (name, attribute) in attributes.iter_mut().filter(|(_, attribute)| attribute.constraint != Computed) {
        let (path, inside) = (format!("{parent}{name}"), format!("{parent}{name}."));
        let covers = |named: &&str| named.strip_suffix('*').map_or(*named == path, |tree| inside.starts_with(tree));
        if let Some((effect, _)) = effects.iter().rfind(|(_, paths)| paths.iter().any(covers)) {
            attribute.description.content = format!("{} Changing it {effect}.", attribute.description.content);
        }
        if let AttributeSingle(fields) | AttributeList(fields) | AttributeSet(fields) | AttributeMap(fields) =
            &mut attribute.attr_type
        {
            append(fields, &inside, effects);
        }
    }
}
