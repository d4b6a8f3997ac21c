//! Managed resources with their types erased.

use async_trait::async_trait;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;
use tf_provider::schema::{AttributeType, Schema};
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::codec::{self, Checked};
use super::diagnostics::Report;
use super::identity::{self, Wanted};
use super::proto::{ChangeRequest, DynamicValue, Identity, IdentitySchema, ImportRequest};
use super::resource::Resource;
use super::shape::Shape;

/// A state as it travels, with its private data.
#[derive(Default)]
pub(super) struct Outcome {
    pub state: DynamicValue,
    pub private: Vec<u8>,
    pub replace: Vec<AttributePath>,
    pub identity: Option<Identity>,
}

#[async_trait]
pub(super) trait AnyResource: Send + Sync {
    fn schema(&self) -> &Schema;
    fn upgrade(&self, diags: &mut Diagnostics, version: i64, stored: &[u8]) -> Option<DynamicValue>;
    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: &[u8]) -> Option<DynamicValue>;
    /// Whether the CLI `has_write_only` arguments, or would keep their values like any other.
    async fn validate(
        &self,
        diags: &mut Diagnostics,
        config: Option<&DynamicValue>,
        has_write_only: bool,
    ) -> Option<()>;
    async fn read(&self, diags: &mut Diagnostics, state: Option<&DynamicValue>, private: &[u8]) -> Option<Outcome>;
    async fn plan(&self, diags: &mut Diagnostics, request: &ChangeRequest) -> Option<Outcome>;
    async fn apply(&self, diags: &mut Diagnostics, request: &ChangeRequest) -> Option<Outcome>;
    async fn import(&self, diags: &mut Diagnostics, request: &ImportRequest) -> Option<Outcome>;
    fn identity_schema(&self) -> Option<IdentitySchema>;
    fn identity(&self, state: Option<&DynamicValue>) -> Option<Identity>;
    fn arguments(&self, diags: &mut Diagnostics, state: Option<&DynamicValue>) -> Option<DynamicValue>;
}

pub(super) struct Erased<T> {
    pub served: T,
    pub schema: Schema,
    pub kind: AttributeType,
}

impl<T> Erased<T> {
    pub fn new(schema: Schema, served: T) -> Box<Self> {
        Box::new(Self { served, kind: codec::object_type(&schema), schema })
    }

    fn shape(&self) -> Shape<'_> {
        (&self.kind).into()
    }
}

/// Private data as it is stored. What cannot be read is another provider's, and counts as none.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Stored {
    /// Left by a destroy plan. The delete of a replacement gets the create plan's data, and can tell in no other way.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    removal: bool,
    #[serde(skip_serializing_if = "Json::is_null")]
    model: Json,
}

impl Stored {
    fn read(bytes: &[u8]) -> Self {
        serde_json::from_slice(bytes).unwrap_or_default()
    }
}

impl<R: Resource> Erased<R> {
    /// `Some(None)` for null.
    fn model(&self, diags: &mut Diagnostics, value: Option<&DynamicValue>, private: &[u8]) -> Option<Option<R::Model>> {
        let mut model = Checked::new(diags, &self.kind, value)?.decode::<Value<R::Model>>(diags)?.as_option();
        model.as_mut().and_then(R::private).into_iter().for_each(|own| own.load(Stored::read(private).model));
        Some(model)
    }

    fn outcome(diags: &mut Diagnostics, mut state: Value<R::Model>) -> Option<Outcome> {
        let model = state.as_mut_option().and_then(R::private).map(|own| own.save()).unwrap_or_default();
        let private = serde_json::to_vec(&Stored { removal: false, model }).ok()?;
        let identity = state.as_ref_option().and_then(|model| identity::of(R::IDENTITY, model));
        Some(Outcome { state: codec::encode(diags, &state)?, private, replace: Vec::new(), identity })
    }
}

#[async_trait]
impl<R: Resource> AnyResource for Erased<R> {
    fn schema(&self) -> &Schema {
        &self.schema
    }

    fn upgrade(&self, diags: &mut Diagnostics, version: i64, stored: &[u8]) -> Option<DynamicValue> {
        let stored = json(diags, stored)?;
        let migrated = self.served.migrate(diags, version, stored)?;
        codec::encode(diags, &codec::from_stored(self.shape(), migrated))
    }

    fn take_over(&self, diags: &mut Diagnostics, source_type: &str, stored: &[u8]) -> Option<DynamicValue> {
        let stored = json(diags, stored)?;
        let taken = self.served.take_over(diags, source_type, stored)?;
        codec::encode(diags, &codec::from_stored(self.shape(), taken))
    }

    async fn validate(
        &self,
        diags: &mut Diagnostics,
        config: Option<&DynamicValue>,
        has_write_only: bool,
    ) -> Option<()> {
        if !has_write_only {
            codec::refuse_write_only(diags, &self.kind, config)?;
        }
        let config = self.model(diags, config, &[])??;
        self.served.validate(diags, config).await;
        diags.warnings.clear();
        diags.passed()
    }

    async fn read(&self, diags: &mut Diagnostics, state: Option<&DynamicValue>, private: &[u8]) -> Option<Outcome> {
        let state = self.model(diags, state, private)??;
        let state = self.served.read(diags, state).await?;
        Self::outcome(diags, state)
    }

    async fn plan(&self, diags: &mut Diagnostics, request: &ChangeRequest) -> Option<Outcome> {
        let prior = self.model(diags, request.prior.as_ref(), &request.private)?;
        let config =
            self.model(diags, request.config.as_ref(), if prior.is_none() { &request.private } else { &[] })?;
        let (planned, replace) = match (prior, config) {
            (prior, None) => {
                self.served.plan_destroy(diags, prior?);
                let private = serde_json::to_vec(&Stored { removal: true, ..Stored::read(&request.private) }).ok()?;
                return diags.passed().map(|()| Outcome { state: codec::null(), private, ..Outcome::default() });
            }
            (Some(prior), Some(config)) => self.served.plan_update(diags, prior, config).await?,
            // The CLI plans a replacement twice, and hands the first plan's private data to the second.
            (None, Some(config)) if request.private.is_empty() => {
                (self.served.plan_create(diags, config).await, vec![])
            }
            (None, Some(config)) => (self.served.plan_replacement(diags, config).await, vec![]),
        };
        Some(Outcome { replace, ..Self::outcome(diags, planned.into())? })
    }

    async fn apply(&self, diags: &mut Diagnostics, request: &ChangeRequest) -> Option<Outcome> {
        let prior = self.model(diags, request.prior.as_ref(), &request.private)?;
        let planned = self.model(diags, request.next.as_ref(), &[])?;
        let config = self.model(diags, request.config.as_ref(), &[])?;
        let state = match (prior, planned) {
            (prior, None) => {
                match Stored::read(&request.private).removal {
                    true => self.served.delete(diags, prior?).await?,
                    false => self.served.delete_replaced(diags, prior?).await?,
                }
                return diags.passed().map(|()| Outcome { state: codec::null(), ..Outcome::default() });
            }
            (Some(prior), Some(planned)) => self.served.update(diags, [prior, planned, config?]).await?,
            (None, Some(_)) => self.served.create(diags, config?).await?,
        };
        Self::outcome(diags, state.into())
    }

    async fn import(&self, diags: &mut Diagnostics, request: &ImportRequest) -> Option<Outcome> {
        let state = match &request.identity {
            Some(identity) => {
                let wanted = Wanted::new(diags, R::IDENTITY, identity)?;
                let id = wanted.id(diags, R::IDENTITY)?;
                let state = self.served.import(diags, &id).await?;
                wanted.check(diags, R::IDENTITY, &state).map(|()| state)?
            }
            None => self.served.import(diags, &request.id).await?,
        };
        Self::outcome(diags, state.into())
    }

    fn identity_schema(&self) -> Option<IdentitySchema> {
        identity::schema(R::IDENTITY)
    }

    fn identity(&self, state: Option<&DynamicValue>) -> Option<Identity> {
        identity::of(R::IDENTITY, &self.model(&mut Diagnostics::default(), state, &[])??)
    }

    fn arguments(&self, diags: &mut Diagnostics, state: Option<&DynamicValue>) -> Option<DynamicValue> {
        let Some(state) = self.model(diags, state, &[])? else {
            return codec::encode(diags, &codec::from_stored(self.shape(), Json::Object(Default::default())));
        };
        let arguments = codec::encode(diags, &R::arguments(state))?;
        let mut arguments = Checked::wire(diags, &self.kind, Some(&arguments))?;
        codec::keep_arguments(self.shape(), &mut arguments);
        codec::from_wire(&arguments)
    }
}

fn json(diags: &mut Diagnostics, stored: &[u8]) -> Option<Json> {
    let unreadable = |_| diags.reject("", "Unreadable state", "The stored state is not JSON.");
    serde_json::from_slice(stored).map_err(unreadable).ok()
}
