//! `talos_proxmox_cluster`: settings and secrets, with no I/O.

mod past;
mod schema;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value as Json, json};
use tf_provider::Diagnostics;
use tf_provider::schema::Schema;
use tf_provider::value::Value;

use crate::lifecycle::decide::diff::fixed_settings;
use crate::lifecycle::spec::{AllowDestroy, ClusterSpec};
use crate::plugin::{Plan, Report, Resource, unsupported_move};
use crate::resources::shared::machine_secrets::{self, MachineSecrets};
use crate::resources::shared::{Handle, SettingsModel};
use crate::resources::support::{Claim, Claimant, Context, Fate, Input, Text, Unset, field, text};
use crate::talos::config::{Release, check_patches};
use crate::talos::secrets::Secrets;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ClusterModel {
    #[serde(flatten)]
    settings: SettingsModel,
    machine_secrets: Value<MachineSecrets>,
    ca_generation: Value<past::Generations>,
    handle: Value<Handle>,
    secrets_yaml: Text,
}

impl ClusterModel {
    /// The configuration with its defaults and outputs, as far as they are known; and the cluster, if all of it is.
    fn planned(
        mut self,
        diags: &mut Diagnostics,
        context: &Context,
        prior: Option<&Self>,
    ) -> (Self, Option<ClusterSpec>) {
        let was_stated = prior.map_or(Value::Null, |prior| field(&prior.handle, |handle| &handle.contract_is_stated));
        let contract_is_stated = was_stated.or(self.settings.config_contract.as_ref().map(|_| true));
        self.settings.fill(prior.map(|prior| &prior.settings));
        let (mut input, held) = (Input::configuration(diags), context.cluster_secrets(&self.settings.name));
        let raised = self.raised(&mut input, prior, !(self.machine_secrets.is_null() && held.is_null()));
        let (secrets, id) = match (&self.machine_secrets, held) {
            (Value::Null, Value::Value(held)) => {
                prior.inspect(|prior| prior.check_same_secrets(&mut input, &held));
                let id = text(held.cluster_id());
                (Some(held), id)
            }
            (Value::Null, Value::Unknown) => {
                (self.machine_secrets, self.secrets_yaml) = (Value::Unknown, Value::Unknown);
                (None, prior.map_or(Value::Unknown, Self::id))
            }
            (_, held) => {
                let is_twice = self.machine_secrets.is_value() && held.is_value();
                let detail = "is set, and the provider's `cluster_secrets` has this cluster too; keep one of them";
                input.at("machine_secrets").require(!is_twice, "Conflicting secrets", detail);
                self.keep_secrets(&mut input, prior, raised.is_none_or(|raised| !raised.is_empty()))
            }
        };
        // Another identity is another cluster, which has no past.
        let before = prior.filter(|prior| !(id.is_value() && prior.id().is_value()) || prior.id() == id);
        let earlier_cas = before.map_or(Value::Null, |prior| self.earlier_cas(&mut input, prior, secrets.as_ref()));
        let former_endpoints = before.map_or(Value::Null, |prior| self.move_from(prior));
        let (settings, secrets_yaml) = (self.settings.clone(), self.secrets_yaml.clone());
        self.handle =
            Value::Value(Handle { settings, id, secrets_yaml, earlier_cas, former_endpoints, contract_is_stated });
        let cluster = self.settings.parse(&mut input, secrets.or_else(|| Some(Secrets::placeholder())));
        if let Some(cluster) = &cluster {
            check_patch_syntax(&mut input, cluster);
            check_expressions(&mut input, cluster);
        }
        (self, cluster)
    }

    /// Plans secrets that live in the state, and returns them with their identity. The apply `may_rotate` a CA.
    fn keep_secrets(
        &mut self,
        input: &mut Input<'_>,
        prior: Option<&Self>,
        may_rotate: bool,
    ) -> (Option<Secrets>, Text) {
        // No edit regenerates a CA, not even removing the attribute that gave it.
        let kept = prior.map_or(Value::Unknown, |prior| prior.machine_secrets.clone());
        self.machine_secrets.inherit(&if may_rotate { kept.map(MachineSecrets::with_open_certs) } else { kept });
        let mut input = input.at("machine_secrets");
        let detail = "is not set, and the provider's `cluster_secrets` no longer has this cluster, whose state holds no \
            secrets. Give them in one of the two places";
        input.require(!self.machine_secrets.is_null(), "The cluster's secrets are missing", detail);
        let secrets = self.machine_secrets.as_ref_option().and_then(|secrets| secrets.parse(&mut input));
        self.secrets_yaml = secrets.as_ref().map_or(Value::Unknown, |secrets| text(secrets.to_yaml()));
        (secrets, self.machine_secrets.as_ref().and_then(MachineSecrets::cluster_id))
    }

    fn id(&self) -> Text {
        field(&self.handle, |handle| &handle.id).or(self.machine_secrets.as_ref().and_then(MachineSecrets::cluster_id))
    }

    /// Secrets that leave the state may be the last copy, so those that take their place have to be the same.
    fn check_same_secrets(&self, input: &mut Input<'_>, held: &Secrets) {
        let stored = self.machine_secrets.as_ref_option();
        let stored = stored.and_then(|secrets| secrets.parse(&mut Input::state(&mut Diagnostics::default())));
        let is_same = stored.map_or(self.id() == text(held.cluster_id()), |stored| stored == *held);
        let detail = "names a cluster that has other secrets than the provider's `cluster_secrets` gives it. Give it \
            those that it has, which a state that holds them shows as `secrets_yaml`";
        input.at("name").require(is_same, "These are not the cluster's secrets", detail);
    }
}

/// Each node checks the config that the patches give it. A patch that cannot even be read is reported here, once.
fn check_patch_syntax(input: &mut Input<'_>, cluster: &ClusterSpec) {
    let release = Release::nearest(cluster.talos_version.contract());
    let lists = [
        ("patches", &cluster.patches),
        ("control_plane_patches", &cluster.control_plane_patches),
        ("worker_patches", &cluster.worker_patches),
    ];
    for (name, patches) in lists {
        let patches: Vec<&str> = patches.iter().map(String::as_str).collect();
        for problem in check_patches(release, &patches).err().unwrap_or_default() {
            input
                .at(name)
                .index(problem.patch.unwrap_or_default())
                .fail::<()>("Invalid Talos config patch", format!("is not valid: {problem}"));
        }
    }
}

fn check_expressions(input: &mut Input<'_>, cluster: &ClusterSpec) {
    for (index, check) in cluster.rollout.checks.iter().enumerate() {
        if let Err(why) = check.parse() {
            let detail = format!("is not valid CEL: {why}");
            input.at("rollout").at("checks").index(index).at("expression").fail::<()>("Invalid expression", detail);
        }
    }
}

fn refuse_rebirth<T>(diags: &mut Diagnostics, name: &str) -> Option<T> {
    let detail = format!(
        "This plan destroys the cluster {name} and creates another of that name, whose new CAs none of its nodes would \
         have. If its resource was only renamed, add a `moved` block, which keeps the cluster. Otherwise destroy the old \
         one in one apply, and add the new one in the next."
    );
    diags.fail("name", "A cluster would be destroyed and made again", detail)
}

pub struct ClusterResource(pub Arc<Context>);

impl ClusterResource {
    fn may_destroy(&self, name: &str) -> bool {
        self.0.allow_destroy().is_some_and(|allowed| allowed.names(name))
    }

    fn guard_destroy(&self, diags: &mut Diagnostics, prior: &ClusterModel) -> Option<()> {
        let Some(name) = prior.settings.name.as_deref_option() else {
            let detail = "Secrets were moved here, and no apply has named their cluster yet. Apply first.";
            return diags.fail("", "This would destroy a cluster", detail);
        };
        if self.may_destroy(name) {
            return Some(());
        }
        let detail = format!(
            "If the resource of cluster {name} was only renamed, add a `moved` block. Destroying it loses its CAs, and \
             with its nodes all of its data. {}",
            AllowDestroy::advice(name)
        );
        diags.fail("", "This would destroy a cluster", detail)
    }

    /// Fails if this plan destroys and makes a cluster of one name, or gives its `vip` to something else too.
    fn claim(&self, diags: &mut Diagnostics, model: &ClusterModel, fate: Fate) -> Option<()> {
        let name = model.settings.name.as_ref_option()?;
        let rival = |claim| self.0.claims.make(claim, Claimant { name: format!("the `vip` of {name}"), fate });
        if rival(Claim::Cluster(name.clone())).is_some_and(|rival| [fate, rival.fate].contains(&Fate::Destroyed)) {
            return refuse_rebirth(diags, name);
        }
        let vip = model.settings.vip.as_deref_option()?.parse().ok().filter(|_| fate != Fate::Destroyed)?;
        let other = rival(Claim::Address(vip)).filter(|rival| rival.name != format!("the `vip` of {name}"))?;
        diags.fail("vip", "The VIP is in use", format!("`vip` is {vip}, and so is {}. Choose another.", other.name))
    }

    /// Other secrets are another cluster, for whose sake every node would be destroyed.
    fn refuse_other_identity(
        &self,
        diags: &mut Diagnostics,
        prior: &ClusterModel,
        planned: &ClusterModel,
    ) -> Option<()> {
        let (name, was, is) =
            (prior.settings.name.as_ref_option()?, prior.id().as_option()?, planned.id().as_option()?);
        let detail = format!(
            "`machine_secrets` are those of another cluster than {name}, so every node would be destroyed with all of its \
             data. Give it the secrets that it has, which its state shows as `secrets_yaml`. {}",
            AllowDestroy::advice(name)
        );
        (was != is && !self.may_destroy(name))
            .then(|| diags.reject("machine_secrets", "This would destroy a cluster", detail))
    }

    /// With leave to destroy the cluster, a typo can be mended before any node exists. Nodes refuse for themselves.
    fn refuse_fixed_edits(&self, diags: &mut Diagnostics, prior: &ClusterSpec, planned: &ClusterSpec) {
        let was = &prior.settings;
        // One that is about to adopt its nodes may yet have to be told their issuer.
        let is_fixed =
            |name| !self.may_destroy(&was.name) && (name != "service_account_issuer" || was.issuer.is_some());
        for (name, reason) in fixed_settings(prior, planned).into_iter().filter(|(name, _)| is_fixed(*name)) {
            let detail = format!(
                "`{name}` of cluster {} cannot change: {reason}. Put the old value back, or build a new \
                 cluster. If this one has no nodes, TALOS_ALLOW_DESTROY={} permits the edit.",
                was.name, was.name
            );
            diags.reject(name, "This cannot change in a cluster that exists", detail);
        }
    }
}

impl Resource for ClusterResource {
    type Model = ClusterModel;

    fn schema(&self) -> Schema {
        schema::resource()
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        match source_type {
            "talos_machine_secrets" => Some(json!({ "machine_secrets": stored["machine_secrets"] })),
            _ => unsupported_move(diags, source_type),
        }
    }

    async fn validate(&self, diags: &mut Diagnostics, config: ClusterModel) {
        config.planned(diags, &self.0, None);
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: ClusterModel) -> ClusterModel {
        self.claim(diags, &config, Fate::Created);
        config.planned(diags, &self.0, None).0
    }

    /// With secrets that are given, the same cluster comes back.
    async fn plan_replacement(&self, diags: &mut Diagnostics, config: ClusterModel) -> ClusterModel {
        let (planned, _) = config.planned(diags, &self.0, None);
        if let Some(name) = planned.settings.name.as_ref_option().filter(|_| !planned.id().is_value()) {
            refuse_rebirth::<()>(diags, name);
        }
        planned
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: ClusterModel,
        config: ClusterModel,
    ) -> Option<Plan<ClusterModel>> {
        let (planned, is) = config.planned(diags, &self.0, Some(&prior));
        self.claim(diags, &planned, Fate::Kept);
        self.refuse_other_identity(diags, &prior, &planned);
        // Secrets that were moved here come with no settings.
        let was = (prior.handle.as_ref_option())
            .and_then(|_| prior.settings.parse(&mut Input::state(diags), Some(Secrets::placeholder())));
        if let (Some(was), Some(is)) = (was, is) {
            self.refuse_fixed_edits(diags, &was, &is);
        }
        Some((planned, Vec::new()))
    }

    fn plan_destroy(&self, diags: &mut Diagnostics, prior: ClusterModel) {
        self.claim(diags, &prior, Fate::Destroyed);
        diags.passed().and(self.0.allow_destroy()).and_then(|_| self.guard_destroy(diags, &prior));
    }

    async fn create(&self, diags: &mut Diagnostics, mut config: ClusterModel) -> Option<ClusterModel> {
        if config.machine_secrets.is_null() && self.0.cluster_secrets(&config.settings.name).is_null() {
            config.machine_secrets = Value::Value((&machine_secrets::generate(diags).await?).into());
        }
        let (created, _) = config.planned(diags, &self.0, None);
        diags.passed().map(|()| created)
    }

    async fn update(
        &self,
        diags: &mut Diagnostics,
        [mut prior, planned, mut config]: [ClusterModel; 3],
    ) -> Option<ClusterModel> {
        let raised = config.raised(&mut Input::configuration(diags), Some(&prior), false)?;
        if raised.is_empty() {
            return Some(planned);
        }
        let secrets = prior.machine_secrets.as_ref_option()?.parse(&mut Input::state(diags))?;
        let rotated = raised.into_iter().try_fold(secrets, |secrets, ca| secrets.with_new(ca));
        let rotated = rotated
            .map_err(|error| diags.reject("ca_generation", "Cannot generate the CA", format!("{error}.")))
            .ok()?;
        (config.machine_secrets, prior.ca_generation) = (Value::Value((&rotated).into()), config.ca_generation.clone());
        let (updated, _) = config.planned(diags, &self.0, Some(&prior));
        diags.passed().map(|()| updated)
    }

    /// A replacement makes no destroy plan, so the guard is needed here too.
    async fn delete(&self, diags: &mut Diagnostics, prior: ClusterModel) -> Option<()> {
        self.guard_destroy(diags, &prior)
    }
}
