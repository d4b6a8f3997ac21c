//! The CAs and the endpoints that a cluster has had, which its handle remembers for the nodes that still have them.

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::ClusterModel;
use crate::resources::shared::{AccessModel, server};
use crate::resources::support::{Input, Number, Text, Unset, field, maybe_text, text};
use crate::talos::secrets::{Ca, Secrets};

#[derive(Clone, Serialize, Deserialize)]
pub struct Generations {
    talos: Number,
    kubernetes: Number,
}

impl ClusterModel {
    /// The CAs whose generation is higher than it was; `None` while that is not known. Secrets that `are_given` have none.
    pub(super) fn raised(&self, input: &mut Input<'_>, prior: Option<&Self>, are_given: bool) -> Option<Vec<Ca>> {
        let mut input = input.at("ca_generation");
        let mut is_raised = |ca, name, generation: fn(&Generations) -> &Number| {
            let mut input = input.at(name);
            let is: Option<Option<i64>> = input.maybe_number(&field(&self.ca_generation, generation), 0..=1_000_000);
            // Secrets that were only moved here are of whichever generation their cluster says.
            let Some(prior) = prior.filter(|prior| prior.handle.is_value()) else { return Some(None) };
            let (was, is) = (field(&prior.ca_generation, generation).unwrap_or_default(), is?.unwrap_or_default());
            let detail = format!("was {was}, and a CA that was rotated never comes back. Write {was} or more");
            input.require(is >= was, "A rotation cannot be taken back", detail)?;
            let detail = "was raised, but the cluster's secrets are given, and not ours to change. Put the new CA into them instead";
            input.require(is == was || !are_given, "These secrets are not generated", detail)?;
            Some((is > was).then_some(ca))
        };
        let both = [
            is_raised(Ca::Talos, "talos", |of| &of.talos),
            is_raised(Ca::Kubernetes, "kubernetes", |of| &of.kubernetes),
        ];
        Some(both.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten().collect())
    }

    /// Those of a cluster that goes from its `prior` secrets to these. Only a state that holds the one holds the other.
    pub(super) fn earlier_cas(&self, input: &mut Input<'_>, prior: &Self, secrets: Option<&Secrets>) -> Text {
        let earlier = field(&prior.handle, |handle| &handle.earlier_cas);
        let stored = prior.machine_secrets.as_ref_option().filter(|_| !self.machine_secrets.is_null());
        let Some(stored) = stored else { return Value::Null };
        if self.machine_secrets == prior.machine_secrets {
            return earlier;
        }
        let outgoing = stored.parse(&mut Input::state(&mut Diagnostics::default()));
        let outgoing = outgoing
            .and_then(|it| earlier.as_deref_option().map_or(Some(it.clone()), |text| it.with_earlier(text).ok()));
        let Some((outgoing, secrets)) = outgoing.zip(secrets) else { return Value::Unknown };
        for ca in Ca::BOTH {
            let is_old =
                outgoing.earlier(ca).iter().any(|old| old.fingerprint() == secrets.authority(ca).fingerprint());
            let detail =
                format!("has a {ca} that was rotated out, and that never comes back. Give it the latest, or a new one");
            input.at("machine_secrets").require(!is_old, "A rotation cannot be taken back", detail);
        }
        maybe_text(secrets.after(&outgoing).earlier_as_text())
    }

    /// Keeps the issuer of the `prior` endpoint, and returns where the API has been.
    pub(super) fn move_from(&mut self, prior: &Self) -> Value<Vec<Value<AccessModel>>> {
        let former = field(&prior.handle, |handle| &handle.former_endpoints);
        let read = |access: &AccessModel| access.parse(&mut Input::state(&mut Diagnostics::default()));
        let [was, is] = [prior, &*self]
            .map(|model| AccessModel { endpoint: model.settings.endpoint.clone(), vip: model.settings.vip.clone() });
        let issuer = &mut self.settings.service_account_issuer;
        issuer.inherit(&prior.settings.service_account_issuer);
        let Some(old) = read(&was) else { return former };
        let Some(new) = read(&is) else {
            issuer.defer();
            return Value::Unknown;
        };
        issuer.inherit(&if old.endpoint == new.endpoint { Value::Null } else { text(server(&old.endpoint)) });
        // A first VIP behind an endpoint that stays takes the place of nothing.
        if old.endpoint == new.endpoint && (old.vip == new.vip || old.vip.is_none()) {
            return former;
        }
        let is_other = |access: &Value<AccessModel>| {
            access.as_ref_option().and_then(read).is_some_and(|it| it != old && it != new)
        };
        Value::Value([Value::Value(was)].into_iter().chain(former.into_iter().flatten().filter(is_other)).collect())
    }
}
