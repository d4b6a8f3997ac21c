//! The handle, which carries a cluster to its nodes, and its secrets too unless the provider block holds those.

mod rollout;
mod schema;
mod settings;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

pub use self::schema::{handle_attribute, handle_fields, settings_attributes};
use self::settings::endpoint;
pub use self::settings::{SettingsModel, check_pair, check_talos, server};
use crate::lifecycle::spec::{Access, ClusterSpec};
use crate::resources::support::{Context, Flag, Input, Text, Unset, syntax};
use crate::talos::secrets::Secrets;

/// What nodes and `talos_kubernetes` take as `cluster`.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Handle {
    #[serde(flatten)]
    pub settings: SettingsModel,
    pub id: Text,
    pub secrets_yaml: Text,
    pub earlier_cas: Text,
    pub former_endpoints: Value<Vec<Value<AccessModel>>>,
    pub contract_is_stated: Flag,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct AccessModel {
    pub endpoint: Text,
    pub vip: Text,
}

impl AccessModel {
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Access> {
        let vip = input.at("vip").maybe_with(&self.vip, syntax::ip);
        Some(Access { endpoint: input.at("endpoint").parse_with(&self.endpoint, endpoint)?, vip: vip? })
    }
}

/// Reads a resource's `cluster`. Secrets that are not known yet are stood in for, so that a first plan can still render
/// and check configs.
pub fn parse_handle(input: &mut Input<'_>, context: &Context, handle: &Value<Handle>) -> Option<ClusterSpec> {
    let mut input = input.at("cluster");
    let handle = input.known(handle)?;
    let name = handle.settings.name.as_deref_option().unwrap_or_default();
    let secrets = match (&handle.secrets_yaml, context.cluster_secrets(&handle.settings.name)) {
        (Value::Unknown, _) | (Value::Null, Value::Unknown) => Some(Secrets::placeholder()),
        (Value::Null, Value::Null) => input.fail(
            "The cluster's secrets are missing",
            format!("holds no secrets, and the provider's `cluster_secrets` has none for {name}. Give them there"),
        ),
        (Value::Null, Value::Value(secrets))
            if handle.id.as_deref_option().is_some_and(|id| id != secrets.cluster_id()) =>
        {
            let detail =
                format!("has another identity than the provider's `cluster_secrets` for {name}. Check that file");
            input.fail("These are the secrets of another cluster", detail)
        }
        (Value::Null, Value::Value(secrets)) => Some(secrets),
        (yaml, _) => input
            .at("secrets_yaml")
            .secret()
            .parse_with(yaml, |yaml| context.parse_secrets(yaml, handle.earlier_cas.as_deref_option())),
    };
    let former =
        input.at("former_endpoints").list(&handle.former_endpoints, |input, access| input.known(access)?.parse(input));
    let cluster = handle.settings.parse(&mut input, secrets)?;
    Some(ClusterSpec { former: former?, contract_is_stated: handle.contract_is_stated != Value::Null, ..cluster })
}

impl Handle {
    /// Whether its secrets are to be had now.
    pub fn has_secrets(&self, context: &Context) -> bool {
        self.secrets_yaml.is_value()
            || (self.secrets_yaml.is_null() && context.cluster_secrets(&self.settings.name).is_value())
    }

    /// Its cluster, if all of that is to be had now.
    pub fn settled(&self, context: &Context) -> Option<ClusterSpec> {
        let handle = Value::Value(Some(self).filter(|handle| handle.has_secrets(context))?.clone());
        parse_handle(&mut Input::state(&mut Diagnostics::default()), context, &handle)
    }
}

/// Lets a stored handle be read after the secrets have moved from the provider block back into the state.
pub fn borrow_secrets(stored: &mut Value<Handle>, newer: &Value<Handle>) {
    if let Some((stored, newer)) = stored.as_mut_option().zip(newer.as_ref_option()).filter(|(a, b)| a.id == b.id) {
        stored.secrets_yaml.inherit(&newer.secrets_yaml);
    }
}
