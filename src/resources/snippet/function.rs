//! `network_config(network, nameservers)`.

use async_trait::async_trait;
use serde_json::Value as Json;
use tf_provider::schema::{FunctionSchema, Parameter, Type};
use tf_provider::value::Value;
use tf_provider::{Diagnostics, Function};

use crate::resources::machine::hardware::{GuestNics, NicModel, guest_network};
use crate::resources::support::{Input, Texts, list_of_strings, parameter, signature};

pub struct NetworkConfig;

#[async_trait]
impl Function for NetworkConfig {
    type Input<'a> = (Json, Texts);
    type Output<'a> = String;

    fn schema(&self, _: &mut Diagnostics) -> Option<FunctionSchema> {
        // A parameter's object type cannot have optional attributes.
        let network = parameter("network", Type::Any, "A list of NICs, as in `talos_nocloud_snippet`.");
        let nameservers = Parameter { allow_null: true, ..parameter("nameservers", list_of_strings(), "DNS servers.") };
        let description = "A NoCloud network-config, in a form that both Talos and cloud-init read.";
        Some(signature(vec![network, nameservers], Type::String, "Write a NoCloud network-config", description))
    }

    async fn call<'a>(&self, diags: &mut Diagnostics, (network, nameservers): Self::Input<'a>) -> Option<String> {
        let mut input = Input::configuration(diags);
        let Json::Array(entries) = network else {
            return input.at("network").fail("Invalid value", "must be a list of objects");
        };
        let nics: GuestNics = input
            .at("network")
            .list(&Value::Value(entries), |input, entry| nic(input, entry).map(Value::Value))?
            .into();
        Some(guest_network(&mut input, &nics, &nameservers)?.0.to_document())
    }
}

/// Reads the attributes one by one, so that a fault can be named.
fn nic(input: &mut Input<'_>, entry: &Json) -> Option<NicModel> {
    let (Some(given), Ok(Json::Object(mut fields))) = (entry.as_object(), serde_json::to_value(NicModel::default()))
    else {
        return input.fail("Invalid value", "must be an object");
    };
    let known = fields.keys().cloned().collect::<Vec<_>>().join(", ");
    let mut nic = NicModel::default();
    for (name, value) in given {
        if fields.insert(name.clone(), value.clone()).is_none() {
            return input.fail("Unknown attribute", format!("has `{name}`; a NIC has only: {known}"));
        }
        let Ok(so_far) = serde_json::from_value(fields.clone().into()) else {
            return input.fail("Invalid value", format!("has a `{name}` of the wrong type"));
        };
        nic = so_far;
    }
    Some(nic)
}
