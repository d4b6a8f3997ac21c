//! Resources that keep no private data, written against their model alone.

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use tf_provider::schema::Schema;
use tf_provider::value::{Value, ValueEmpty};
use tf_provider::{AttributePath, Diagnostics, Resource};

use super::claims::Fate;
use crate::plugin::{Managed, Report, unsupported_move};

/// A planned state, and the attributes that make it a replacement.
pub type Plan<M> = (M, Vec<AttributePath>);

#[async_trait]
pub trait Plain: Send + Sync {
    type Model: Serialize + DeserializeOwned + Send + Sync;

    fn schema(&self) -> Schema;
    /// Rewrites state that an older release stored.
    fn migrate(&self, _version: i64, stored: Json) -> Json {
        stored
    }
    /// Checks what needs no provider settings. Its warnings are left to the plan, or they would show twice.
    async fn validate(&self, diags: &mut Diagnostics, config: Self::Model);
    /// `fate` is `None` for the new half of a replacement, whose claims the old half has made.
    async fn plan_create(&self, diags: &mut Diagnostics, config: Self::Model, fate: Option<Fate>) -> Self::Model;
    async fn plan_update(
        &self,
        diags: &mut Diagnostics,
        prior: Self::Model,
        config: Self::Model,
    ) -> Option<Plan<Self::Model>>;
    fn plan_destroy(&self, _diags: &mut Diagnostics, _prior: Self::Model) {}
    /// A failure after something may have been made returns a state too, which the CLI keeps as tainted.
    async fn create(&self, diags: &mut Diagnostics, config: Self::Model) -> Option<Self::Model>;
    /// Null for what is proven gone.
    async fn read(&self, diags: &mut Diagnostics, state: Self::Model) -> Option<Value<Self::Model>>;
    async fn update(
        &self,
        diags: &mut Diagnostics,
        prior: Self::Model,
        planned: Self::Model,
        config: Self::Model,
    ) -> Option<Self::Model>;
    async fn delete(&self, diags: &mut Diagnostics, prior: Self::Model) -> Option<()>;
    async fn import(&self, diags: &mut Diagnostics, id: &str) -> Option<Self::Model>;
    /// See [`Managed::take_over`].
    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, _stored: &Json) -> Option<Json> {
        unsupported_move(diags, source_type)
    }
}

/// The attributes, of those given with whether each has changed, that make a plan a replacement.
pub fn replaced_by<const N: usize>(verdicts: [(&'static str, bool); N]) -> Vec<AttributePath> {
    verdicts.into_iter().filter(|(_, changed)| *changed).map(|(name, _)| AttributePath::new(name)).collect()
}

/// Refuses the id of an import that is not of the given form.
pub fn malformed_id<T>(diags: &mut Diagnostics, id: &str, form: &str) -> Option<T> {
    diags.fail(AttributePath::root(), "Invalid import id", format!("The id is {id:?}. Write it as {form}."))
}

/// Serves a [`Plain`] resource.
pub struct Served<R>(pub R);

type State<R> = Value<<R as Plain>::Model>;

#[async_trait]
impl<R: Plain> Managed for Served<R> {
    fn migrate(&self, _: &mut Diagnostics, version: i64, stored: Json) -> Option<Json> {
        Some(self.0.migrate(version, stored))
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: Json) -> Option<Json> {
        self.0.take_over(diags, source_type, &stored)
    }

    async fn plan_replacement<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State<R>,
        config: State<R>,
        _: ValueEmpty,
    ) -> Option<(State<R>, ())> {
        Some((self.0.plan_create(diags, config.as_option()?, None).await.into(), ()))
    }
}

#[async_trait]
impl<R: Plain> Resource for Served<R> {
    type State<'a> = State<R>;
    type PrivateState<'a> = ();
    type ProviderMetaState<'a> = ValueEmpty;

    fn schema(&self, _: &mut Diagnostics) -> Option<Schema> {
        Some(self.0.schema())
    }

    async fn validate<'a>(&self, diags: &mut Diagnostics, config: State<R>) -> Option<()> {
        self.0.validate(diags, config.as_option()?).await;
        diags.warnings.clear();
        diags.passed()
    }

    async fn read<'a>(&self, diags: &mut Diagnostics, state: State<R>, _: (), _: ValueEmpty) -> Option<(State<R>, ())> {
        Some((self.0.read(diags, state.as_option()?).await?, ()))
    }

    async fn plan_create<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State<R>,
        config: State<R>,
        _: ValueEmpty,
    ) -> Option<(State<R>, ())> {
        Some((self.0.plan_create(diags, config.as_option()?, Some(Fate::Created)).await.into(), ()))
    }

    async fn plan_update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State<R>,
        _: State<R>,
        config: State<R>,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State<R>, (), Vec<AttributePath>)> {
        let (planned, replace) = self.0.plan_update(diags, prior.as_option()?, config.as_option()?).await?;
        Some((planned.into(), (), replace))
    }

    async fn plan_destroy<'a>(&self, diags: &mut Diagnostics, prior: State<R>, _: (), _: ValueEmpty) -> Option<()> {
        self.0.plan_destroy(diags, prior.as_option()?);
        diags.passed()
    }

    async fn create<'a>(
        &self,
        diags: &mut Diagnostics,
        _: State<R>,
        config: State<R>,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State<R>, ())> {
        Some((self.0.create(diags, config.as_option()?).await?.into(), ()))
    }

    async fn update<'a>(
        &self,
        diags: &mut Diagnostics,
        prior: State<R>,
        planned: State<R>,
        config: State<R>,
        _: (),
        _: ValueEmpty,
    ) -> Option<(State<R>, ())> {
        Some((self.0.update(diags, prior.as_option()?, planned.as_option()?, config.as_option()?).await?.into(), ()))
    }

    async fn destroy<'a>(&self, diags: &mut Diagnostics, prior: State<R>, _: (), _: ValueEmpty) -> Option<()> {
        self.0.delete(diags, prior.as_option()?).await
    }

    async fn import<'a>(&self, diags: &mut Diagnostics, id: String) -> Option<(State<R>, ())> {
        Some((self.0.import(diags, &id).await?.into(), ()))
    }
}
