//! The `seed` object, which a snippet gives and a VM or node takes as `nocloud`.

use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeType};
use tf_provider::value::Value;

use crate::lifecycle::spec::SeedRef;
use crate::plugin::attributes::{Attributes, attributes, optional, string_map};
use crate::resources::support::{Flag, Input, Text, TextMap, syntax};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SeedModel {
    pub host: Text,
    pub file_id: Text,
    pub file_ids: TextMap,
    pub hash: Text,
    pub has_network: Flag,
    pub address: Text,
    pub configures: Flag,
}

/// Every field is optional, so that a seed from an older release still fits.
pub fn fields() -> Attributes {
    use AttributeType::{Bool, String};
    attributes([
        ("host", optional(String, "The host that it was written on.")),
        ("file_id", optional(String, "Its ISO.")),
        ("file_ids", optional(string_map(), "Or else its snippets.")),
        ("hash", optional(String, "Changes with its content.")),
        ("has_network", optional(Bool, "Whether it sets up the network.")),
        ("address", optional(String, "The fixed address that it gives the guest.")),
        ("configures", optional(Bool, "Whether its user-data may be a Talos machine config.")),
    ])
}

/// The `nocloud` attribute.
pub fn attribute(description: &str) -> Attribute {
    optional(AttributeType::AttributeSingle(fields()), description)
}

/// `Some(None)` where there is no seed.
pub fn parse(input: &mut Input<'_>, seed: &Value<SeedModel>) -> Option<Option<SeedRef>> {
    input.at("nocloud").optional(seed, |input, seed| {
        let seed = input.known(seed)?;
        let iso = input.at("file_id").optional(&seed.file_id, Input::parse);
        let snippets = input.at("file_ids").map(&seed.file_ids, |input, document, file| {
            Some((input.parse(&Value::Value(document.to_owned()))?, input.parse(file)?))
        });
        let address = input.at("address").maybe_with(&seed.address, syntax::ip);
        let flag = |flag: Flag| flag.or(false.into()).as_option();
        let seed = SeedRef {
            host: input.at("host").optional(&seed.host, Input::parse)?,
            iso: iso?,
            snippets: snippets?.into_values().collect(),
            hash: input.at("hash").optional(&seed.hash, Input::text)?.unwrap_or_default(),
            has_network: flag(seed.has_network)?,
            address: address?,
            configures: flag(seed.configures)?,
        };
        input.require(
            seed.iso.is_some() == seed.snippets.is_empty(),
            "Not a seed",
            "must be the `seed` of a `talos_nocloud_snippet`",
        )?;
        Some(seed)
    })
}
