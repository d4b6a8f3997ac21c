//! `talos_kubernetes`.

mod credentials;
mod ephemeral;
mod model;

use std::sync::Arc;
use std::time::SystemTime;

use async_trait::async_trait;
use tf_provider::schema::Schema;
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, Diagnostics, Resource};

pub use self::ephemeral::EphemeralCredentials;
use self::model::{Kubernetes, KubernetesModel};
use crate::lifecycle::campaign::{self, Roster};
use crate::lifecycle::cluster::versions;
use crate::lifecycle::operation::Operation;
use crate::plugin::{Managed, Report};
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
        if let Some(obstacle) = campaign::version_obstacle(from, to) {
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
    model.plan_exports(context, prior);
    model
}

fn issue(diags: &mut Diagnostics, mut model: KubernetesModel, parsed: &Kubernetes) -> Option<(State, ())> {
    model.exports.issue(diags, &parsed.cluster, &parsed.members, credentials::LIFETIME)?;
    Some((model.into(), ()))
}

impl KubernetesResource {
    /// A failure leaves no state: what was done is on record in the VMs' markers, and the next apply goes on from there.
    async fn apply(
        &self,
        diags: &mut Diagnostics,
        planned: KubernetesModel,
        prior: Option<&KubernetesModel>,
    ) -> Option<(State, ())> {
        let is = planned.parse(&mut Input::configuration(diags), &self.0)?;
        let has_drift = prior.is_some_and(|prior| prior.drift.iter().flatten().next().is_some());
        let was = match prior {
            Some(prior) => Some(prior.clone().before(&planned).parse(&mut Input::state(diags), &self.0)?),
            None => None,
        };
        let version = |of: &Kubernetes| of.cluster.settings.kubernetes_version.clone();
        let is_upgrade = has_drift || was.as_ref().is_some_and(|was| version(was) != version(&is));
        let is_same = |was: &Kubernetes| {
            (&was.members, was.wait_for, &was.restore_from) == (&is.members, is.wait_for, &is.restore_from)
        };
        if is_upgrade || !was.as_ref().is_some_and(is_same) {
            let dc = self.0.datacenter(diags)?;
            let op =
                Operation::new(is.cluster.name(), if was.is_some() { is.timeouts.update } else { is.timeouts.create });
            let (previous, restore_from) = (was.as_ref().map(|was| &was.members[..]), is.restore_from.as_deref());
            let roster = Roster { members: &is.members, previous, restore_from, is_upgrade };
            let result = op.run(&self.0.stop, campaign::converge(dc, &op, &is.cluster, roster, is.wait_for)).await;
            let findings = outcome::conclude(diags, &format!("bring up cluster {}", is.cluster.name()), result)?;
            outcome::report(diags, findings);
        }
        issue(diags, planned, &is)
    }
}

impl Managed for KubernetesResource {}

type State = Value<KubernetesModel>;

#[async_trait]
impl Resource for KubernetesResource {
    type State<'a> = State;
    type PrivateState<'a> = ();
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(model::resource_schema())
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: State) -> Option<()> {
        plan(diags, &self.0, config.as_option()?, None);
        diags.warnings.clear();
        diags.passed()
    }

    /// Renewing here, and not in a planned update, keeps the credentials known for the providers that use them.
    async fn read<'a>(&self, diags: &mut Diagnostics, state: State, _: (), _: ValueEmpty) -> Option<(State, ())> {
        let mut state = state.as_option()?;
        if !state.has_secrets(&self.0) {
            return Some((state.into(), ()));
        }
        let parsed = state.parse(&mut Input::state(diags), &self.0)?;
        if let Some(drift) = versions::version_drift(&parsed.cluster, &parsed.members).await {
            state.drift = texts(drift);
        }
        state.exports.keep_if_from(&parsed.cluster.secrets);
        state.exports.expire(SystemTime::now());
        issue(diags, state, &parsed)
    }

    async fn plan_create<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State,
        config: State,
        _: ValueEmpty,
    ) -> Option<(State, ())> {
        Some((plan(diags, &self.0, config.as_option()?, None).into(), ()))
    }

    async fn plan_update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State,
        _: State,
        config: State,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State, (), Vec<AttributePath>)> {
        let config = config.as_option()?;
        let prior = prior.as_option()?.before(&config);
        let planned = plan(diags, &self.0, config, Some(&prior));
        // This state is the record of one cluster's bootstrap, and says nothing of another's.
        let id = |model: &KubernetesModel| field(&model.cluster, |handle| &handle.id);
        let is_another = id(&planned).is_value() && id(&planned) != id(&prior);
        Some((
            planned.into(),
            (),
            is_another.then(|| AttributePath::new("cluster").attribute("id")).into_iter().collect(),
        ))
    }

    async fn plan_destroy<'a>(&self, _: &mut Diagnostics, _: State, _: (), _: ValueEmpty) -> Option<()> {
        Some(())
    }

    async fn create<'a>(
        &self,
        diags: &mut Diagnostics,
        planned: State,
        _: State,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State, ())> {
        self.apply(diags, planned.as_option()?, None).await
    }

    async fn update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State,
        planned: State,
        _: State,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State, ())> {
        self.apply(diags, planned.as_option()?, prior.as_ref_option()).await
    }

    /// Destroying one node with `-target` destroys this too, so it must do nothing to the cluster.
    async fn destroy<'a>(&self, _: &mut Diagnostics, _: State, _: (), _: ValueEmpty) -> Option<()> {
        Some(())
    }
}
