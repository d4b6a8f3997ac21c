//! `talos_kubernetes`.

mod credentials;
mod ephemeral;
mod manifests;
mod model;
mod passage;

use std::sync::Arc;
use std::time::SystemTime;

use tf_provider::schema::Schema;
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

pub use self::ephemeral::EphemeralCredentials;
use self::manifests::Edited;
use self::model::{Kubernetes, KubernetesModel};
use crate::lifecycle::campaign::{self, Roster};
use crate::lifecycle::cluster::{self, versions, ways};
use crate::lifecycle::datacenter::Survey;
use crate::lifecycle::decide::route;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{Leg, Passage};
use crate::plugin::{Plan, Private, Resource};
use crate::resources::support::{Context, Input, Unset, field, outcome, texts};

pub struct KubernetesResource(pub Arc<Context>);

fn plan(
    diags: &mut Diagnostics,
    context: &Context,
    mut model: KubernetesModel,
    prior: Option<&KubernetesModel>,
) -> KubernetesModel {
    model.wait_for.default_to("api");
    let mut input = Input::configuration(diags);
    let is = model.parse(&mut input, context);
    let was = prior.and_then(|prior| prior.parse(&mut Input::state(&mut Diagnostics::default()), context));
    if let Some((was, is)) = was.zip(is).filter(|(was, is)| was.cluster.id() == is.cluster.id()) {
        let (from, to) = (&was.cluster.settings.kubernetes_version, &is.cluster.settings.kubernetes_version);
        if let Some(obstacle) = route::kubernetes_obstacle(from, to) {
            input
                .at("cluster")
                .at("kubernetes_version")
                .fail::<()>("Unsupported Kubernetes upgrade", format!("is {to}: {obstacle}"));
        }
    }
    model.drift = Value::Value(Vec::new());
    if prior.is_none_or(|prior| prior.nodes != model.nodes) {
        model.check_spread(&mut input);
    }
    model.private = prior.map(|prior| prior.private.clone()).unwrap_or_default();
    let cluster = prior.and(model.cluster.as_ref_option()).and_then(|handle| handle.settled(context));
    model.change = match (prior, &cluster) {
        (Some(prior), Some(cluster)) => model.next_change(prior, model.plan_leg(diags, cluster)),
        (Some(_), None) => Value::Unknown,
        (None, _) => Value::Null,
    };
    model.plan_exports(cluster.as_ref(), prior);
    model
}

/// Exports trust the earlier CAs too only while some node may have one.
fn issue(diags: &mut Diagnostics, mut model: KubernetesModel, parsed: &Kubernetes) -> Option<KubernetesModel> {
    let mut cluster = parsed.cluster.clone();
    if model.private.passage.due(&cluster).is_none() {
        cluster.secrets = cluster.secrets.latest();
    }
    model.exports.issue(diags, &cluster, &parsed.members, credentials::LIFETIME)?;
    Some(model)
}

impl KubernetesResource {
    /// A failure leaves no state: what was done is on record in the VMs' markers, and the next apply goes on from there.
    async fn apply(
        &self,
        diags: &mut Diagnostics,
        mut planned: KubernetesModel,
        prior: Option<&KubernetesModel>,
    ) -> Option<KubernetesModel> {
        planned.private = prior.map(|prior| prior.private.clone()).unwrap_or_default();
        let is = planned.parse(&mut Input::configuration(diags), &self.0)?;
        let lags = !std::mem::take(&mut planned.private.lagging).is_empty();
        let was = match prior {
            Some(prior) => Some(prior.clone().before(&planned).parse(&mut Input::state(diags), &self.0)?),
            None => None,
        };
        let version = |of: &Kubernetes| of.cluster.settings.kubernetes_version.clone();
        let is_upgrade = lags || was.as_ref().is_some_and(|was| version(was) != version(&is));
        let is_same = |was: &Kubernetes| {
            (&was.members, was.wait_for, &was.restore_from) == (&is.members, is.wait_for, &is.restore_from)
        };
        if is_upgrade || !was.as_ref().is_some_and(is_same) {
            let dc = self.0.datacenter(diags)?;
            let op =
                Operation::new(is.cluster.name(), if was.is_some() { is.timeouts.update } else { is.timeouts.create });
            let (previous, restore_from) = (was.as_ref().map(|was| &was.members[..]), is.restore_from.as_ref());
            let syncs_manifests = planned.syncs_manifests();
            let roster = Roster { members: &is.members, previous, restore_from, is_upgrade, syncs_manifests };
            let work = campaign::converge(dc, &op, &is.cluster, roster, is.wait_for);
            let findings = self.0.perform(diags, &op, &format!("bring up cluster {}", is.cluster.name()), work).await?;
            outcome::report(diags, findings);
            let survey = dc.index.cached(|listing| Survey::of(listing, &is.cluster.id(), &is.members)).await;
            planned.private.survey = survey.unwrap_or_default();
        }
        let op = || Operation::new(is.cluster.name(), is.timeouts.update);
        if let Some((leg, _)) = planned.private.passage.due(&is.cluster) {
            let (dc, op, action) = (
                self.0.datacenter(diags)?,
                op(),
                format!("change the CAs or the endpoint of cluster {}", is.cluster.name()),
            );
            let work = campaign::hand_over(dc, &op, (&is.cluster, &is.members), leg);
            let remains = self.0.perform(diags, &op, &action, work).await?;
            passage::warn_of_rest(diags, &remains);
            planned.private.passage = Passage::after(&is.cluster, &remains);
        }
        // An upgrade has applied them all.
        let edited = prior.and_then(|prior| planned.edited_since(prior)).filter(|_| !is_upgrade);
        if let Some(edited) = edited.filter(|edited| !edited.objects.is_empty()) {
            let (op, sources) = (op(), edited.sources(&is.members));
            let work = cluster::manifests::apply(&op, &is.cluster, &sources, &edited.objects);
            self.0.perform(diags, &op, &format!("apply the manifests of cluster {}", is.cluster.name()), work).await?;
        }
        if prior.map_or(planned.prune_manifests.as_option(), |prior| planned.prunes_since(prior)) == Some(true) {
            let (op, sources) = (op(), Edited::default().sources(&is.members));
            let work = cluster::prune_add_ons(&op, &is.cluster, &sources);
            self.0.perform(diags, &op, &format!("prune the manifests of cluster {}", is.cluster.name()), work).await?;
        }
        issue(diags, planned, &is)
    }
}

/// Destroying one node with `-target` destroys this too, so its deletion does nothing to the cluster.
impl Resource for KubernetesResource {
    type Model = KubernetesModel;

    fn schema(&self) -> Schema {
        model::resource_schema()
    }

    fn private(model: &mut KubernetesModel) -> Option<&mut dyn Private> {
        Some(&mut model.private)
    }

    async fn validate(&self, diags: &mut Diagnostics, config: KubernetesModel) {
        plan(diags, &self.0, config, None);
    }

    async fn plan_create(&self, diags: &mut Diagnostics, config: KubernetesModel) -> KubernetesModel {
        plan(diags, &self.0, config, None)
    }

    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: KubernetesModel,
        config: KubernetesModel,
    ) -> Option<Plan<KubernetesModel>> {
        let prior = prior.before(&config);
        let planned = plan(diags, &self.0, config, Some(&prior));
        // Otherwise this plan may be the one that finishes them.
        if planned.nodes == prior.nodes {
            outcome::report(diags, prior.private.survey.warnings());
        }
        // This state is the record of one cluster's bootstrap, and says nothing of another's.
        let id = |model: &KubernetesModel| field(&model.cluster, |handle| &handle.id);
        let is_another = id(&planned).is_value() && id(&planned) != id(&prior);
        Some((planned, is_another.then(|| AttributePath::new("cluster").attribute("id")).into_iter().collect()))
    }

    async fn create(&self, diags: &mut Diagnostics, config: KubernetesModel) -> Option<KubernetesModel> {
        self.apply(diags, plan(&mut Diagnostics::default(), &self.0, config, None), None).await
    }

    /// Renewing here, and not in a planned update, keeps the credentials known for the providers that use them.
    async fn read(&self, diags: &mut Diagnostics, mut state: KubernetesModel) -> Option<Value<KubernetesModel>> {
        if !state.has_secrets(&self.0) {
            return Some(state.into());
        }
        let parsed = state.parse(&mut Input::state(diags), &self.0)?;
        let (Kubernetes { cluster, members, .. }, private) = (&parsed, &mut state.private);
        let lagging = versions::version_drift(cluster, members).await;
        private.is_silent = lagging.is_none();
        private.lagging = lagging.unwrap_or(private.lagging.clone());
        if let Some(dc) = self.0.datacenter_if_known(&mut Diagnostics::default()) {
            let survey = self.0.stop.run_until_cancelled(private.survey.renew(dc, &cluster.id(), members)).await;
            private.survey = survey.and_then(Result::ok).unwrap_or(private.survey.clone());
        }
        state.drift = texts(state.private.lagging.iter().cloned().chain(state.open_leg(cluster)));
        // Nothing is signed with a CA, or sent to an endpoint, before the cluster is known to take that.
        let leg = state.private.passage.due(cluster).map(|(leg, _)| leg);
        let is_moving = leg == Some(Leg::Leave);
        let (has_kubeconfig, has_talosconfig) =
            (state.exports.has_kubeconfig_of(cluster), state.exports.has_talosconfig_of(cluster));
        let takes_kubeconfig = has_kubeconfig || is_moving || (leg.is_none() && !state.private.is_silent);
        let takes_talosconfig =
            has_talosconfig || is_moving || (leg.is_none() && ways::talos_answers(&cluster.secrets, members).await);
        if takes_kubeconfig && takes_talosconfig {
            state.exports.expire(SystemTime::now());
        }
        if takes_kubeconfig && !has_kubeconfig {
            state.exports.forget_kubeconfig();
        }
        if takes_talosconfig && !has_talosconfig {
            state.exports.talosconfig = Value::Unknown;
        }
        issue(diags, state, &parsed).map(Value::Value)
    }

    async fn update(
        &self,
        diags: &mut Diagnostics,
        [prior, planned, _]: [KubernetesModel; 3],
    ) -> Option<KubernetesModel> {
        self.apply(diags, planned, Some(&prior)).await
    }
}
