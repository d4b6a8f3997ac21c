//! Provider functions with their types erased.
//!
//! A function's `Input` is a tuple with one element per parameter. An error at `AttributePath::function_argument`
//! points at that argument. The protocol has no warnings for functions.

use async_trait::async_trait;
use tf_provider::schema::FunctionSchema;
use tf_provider::{Diagnostics, Function};

use super::codec::{self, Checked};
use super::proto::diagnostic::Severity;
use super::proto::path::step::Selector;
use super::proto::{Diagnostic, DynamicValue, call_reply};
use super::schema::attribute_type;

#[async_trait]
pub(super) trait AnyFunction: Send + Sync {
    fn schema(&self) -> &FunctionSchema;
    async fn call(&self, diags: &mut Diagnostics, arguments: &[DynamicValue]) -> Option<DynamicValue>;
}

pub(super) struct Erased<F> {
    pub function: F,
    pub schema: FunctionSchema,
}

#[async_trait]
impl<F: Function> AnyFunction for Erased<F> {
    fn schema(&self) -> &FunctionSchema {
        &self.schema
    }

    async fn call(&self, diags: &mut Diagnostics, arguments: &[DynamicValue]) -> Option<DynamicValue> {
        let parameters = self.schema.parameters.iter().chain(self.schema.variadic.iter().cycle());
        let kinds: Vec<_> = parameters.take(arguments.len()).map(|each| attribute_type(&each.param_type)).collect();
        let input = Checked::arguments(diags, &kinds.iter().collect::<Vec<_>>(), arguments)?;
        let input = input.decode(diags)?;
        let output = self.function.call(diags, input).await?;
        codec::encode(diags, &output)
    }
}

/// All errors as the one that a function may return.
pub(super) fn error_to_wire(mut all: Vec<Diagnostic>) -> Option<call_reply::Error> {
    all.retain(|each| each.severity() == Severity::Error);
    let argument = match all.first()?.attribute.as_ref().and_then(|path| path.steps.first()?.selector.as_ref()) {
        Some(Selector::Index(index)) => Some(*index),
        _ => None,
    };
    let texts = all.iter().map(|error| match &*error.detail {
        "" => error.summary.clone(),
        detail => format!("{}: {detail}", error.summary),
    });
    // The CLI adds a full stop of its own.
    let text = texts.collect::<Vec<_>>().join("\n").trim_end_matches('.').to_owned();
    Some(call_reply::Error { text, argument })
}
