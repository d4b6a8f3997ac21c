//! The `member` object, which a node gives and `talos_kubernetes` takes.

use serde::{Deserialize, Serialize};
use tf_provider::schema::AttributeType;
use tf_provider::value::Value;

use super::Handle;
use crate::lifecycle::spec::{Member, Token, VmRef};
use crate::plugin::attributes::{Attributes, attributes, optional, string_map};
use crate::resources::support::{Input, Number, Text, TextMap, field, syntax};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct MemberModel {
    pub cluster_id: Text,
    pub hostname: Text,
    pub role: Text,
    pub host: Text,
    pub vm_id: Number,
    pub creation_id: Text,
    pub address: Text,
    pub admin_labels: TextMap,
    pub drain: Text,
    pub manifests: TextMap,
}

pub type Members = Value<Vec<Value<MemberModel>>>;

/// Every field is optional, so that a member from an older release still fits.
pub fn schema() -> Attributes {
    use AttributeType::{Number, String};
    attributes([
        ("cluster_id", optional(String, "The identity of its cluster.")),
        ("hostname", optional(String, "Its hostname.")),
        ("role", optional(String, "Its role.")),
        ("host", optional(String, "Its `host`, or the one that was first chosen for it.")),
        ("vm_id", optional(Number, "Its VM.")),
        ("creation_id", optional(String, "Which creation of that VM.")),
        ("address", optional(String, "Its address.")),
        ("admin_labels", optional(string_map(), "The labels that its kubelet may not set.")),
        ("drain", optional(String, "Its own `drain`, if it has one.")),
        (
            "manifests",
            optional(
                string_map(),
                "The objects of its manifests that edits have changed, each with the number of the last `change` that did.",
            ),
        ),
    ])
}

impl MemberModel {
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Member> {
        let vm = vm_ref(input, &self.vm_id, &self.creation_id);
        let hostname = input.at("hostname").text(&self.hostname);
        let role = input.at("role").parse(&self.role);
        let address = input.at("address").parse_with(&self.address, syntax::ip);
        let admin_labels = input.at("admin_labels").entries(&self.admin_labels, |_, _| Ok(()));
        let drain = input.at("drain").optional(&self.drain, Input::parse);
        Some(Member {
            drain: drain?,
            vm: vm?,
            hostname: hostname?,
            role: role?,
            address: address?,
            admin_labels: admin_labels?,
        })
    }
}

/// Reads a resource's `nodes`.
pub fn parse_members(input: &mut Input<'_>, cluster: &Value<Handle>, nodes: &Members) -> Option<Vec<Member>> {
    let id = field(cluster, |handle| &handle.id);
    input.at("nodes").list(nodes, |input, node| {
        let node = input.known(node)?;
        let belongs = !(id.is_value() && node.cluster_id.is_value()) || node.cluster_id == id;
        input.require(
            belongs,
            "A node of another cluster",
            "belongs to another cluster than `cluster`; take it out of the list",
        )?;
        node.parse(input)
    })
}

pub fn vm_ref(input: &mut Input<'_>, vm_id: &Number, creation_id: &Text) -> Option<VmRef> {
    let id = input.at("vm_id").number(vm_id, 100..=999_999_999);
    let token = input.at("creation_id").text(creation_id);
    Some(VmRef { id: id?, token: Token(token?), mac: None })
}
