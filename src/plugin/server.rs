//! The gRPC services: each call is looked up in the registry and guarded against panics.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;

use futures::FutureExt;
use tf_provider::Diagnostics;
use tokio_util::sync::CancellationToken;
use tonic::{Request, Response, Status};

use super::diagnostics::{self, Report, bug};
use super::dispatch::Outcome;
use super::proto::controller::grpc_controller_server::GrpcController;
use super::proto::{self, controller, provider_server};
use super::registry::Registry;
use super::{codec, function, schema};

type Reply<T> = Result<Response<T>, Status>;

/// Runs a handler. Whether it fails or panics, the CLI gets an error that it can show.
async fn guard<T>(handler: impl AsyncFnOnce(&mut Diagnostics) -> Option<T>) -> (Option<T>, Vec<proto::Diagnostic>) {
    let mut diags = Diagnostics::default();
    let result = match AssertUnwindSafe(handler(&mut diags)).catch_unwind().await {
        Ok(None) if diags.errors.is_empty() => bug(&mut diags, "A call failed without saying why"),
        Ok(result) => result,
        Err(_) => bug(&mut diags, "The provider panicked; TF_LOG=error shows where"),
    };
    (result, diagnostics::to_wire(diags))
}

fn find<'a, T>(diags: &mut Diagnostics, served: &'a BTreeMap<&'static str, T>, name: &str) -> Option<&'a T> {
    let missing = || diags.fail("", "Unknown type", format!("This provider has no `{name}`."));
    served.get(name).or_else(missing)
}

impl Registry {
    fn function_schemas(&self) -> HashMap<String, proto::Function> {
        self.functions.iter().map(|(name, each)| (name.to_string(), schema::function_to_wire(each.schema()))).collect()
    }
}

#[tonic::async_trait]
impl provider_server::Provider for Registry {
    async fn get_provider_schema(&self, _: Request<proto::Empty>) -> Reply<proto::SchemaReply> {
        let named = |name: &str, schema| (name.to_owned(), schema::to_wire(schema));
        Ok(Response::new(proto::SchemaReply {
            provider: Some(schema::to_wire(&self.provider.schema())),
            resources: self.resources.iter().map(|(name, each)| named(name, each.schema())).collect(),
            data_sources: self.data_sources.iter().map(|(name, each)| named(name, each.schema())).collect(),
            ephemerals: self.ephemerals.iter().map(|(name, each)| named(name, each.schema())).collect(),
            functions: self.function_schemas(),
            capabilities: Some(proto::Capabilities {
                plan_destroy: true,
                schema_call_optional: true,
                move_state: true,
            }),
        }))
    }

    async fn validate_provider_config(
        &self,
        request: Request<proto::ValidateProviderRequest>,
    ) -> Reply<proto::ValidateProviderReply> {
        let config = request.into_inner().config;
        let (_, diagnostics) = guard(async |diags| self.provider.validate(diags, config.as_ref())).await;
        Ok(Response::new(proto::ValidateProviderReply { diagnostics }))
    }

    async fn configure_provider(&self, request: Request<proto::ConfigureRequest>) -> Reply<proto::DiagnosticsReply> {
        let config = request.into_inner().config;
        let (_, diagnostics) = guard(async |diags| self.provider.configure(diags, config.as_ref())).await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    async fn stop_provider(&self, _: Request<proto::Empty>) -> Reply<proto::Empty> {
        self.provider.stop();
        Ok(Response::new(proto::Empty {}))
    }

    async fn validate_resource_config(
        &self,
        request: Request<proto::ValidateResourceRequest>,
    ) -> Reply<proto::DiagnosticsReply> {
        let proto::ValidateResourceRequest { type_name, config, client_capabilities } = request.into_inner();
        let has_write_only = client_capabilities.unwrap_or_default().write_only_attributes_allowed;
        let (_, diagnostics) = guard(async |diags| {
            find(diags, &self.resources, &type_name)?.validate(diags, config.as_ref(), has_write_only).await
        })
        .await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    async fn upgrade_resource_state(&self, request: Request<proto::UpgradeRequest>) -> Reply<proto::StateReply> {
        let proto::UpgradeRequest { type_name, version, state } = request.into_inner();
        let stored = state.unwrap_or_default().json;
        let (state, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &type_name)?.upgrade(diags, version, &stored)).await;
        Ok(Response::new(proto::StateReply { state, diagnostics }))
    }

    async fn read_resource(&self, request: Request<proto::ReadRequest>) -> Reply<proto::ReadReply> {
        let proto::ReadRequest { type_name, state, private } = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &type_name)?.read(diags, state.as_ref(), &private).await)
                .await;
        let (state, private) = outcome.map_or((state, private), |outcome| (Some(outcome.state), outcome.private));
        Ok(Response::new(proto::ReadReply { state, private, diagnostics }))
    }

    async fn plan_resource_change(&self, request: Request<proto::ChangeRequest>) -> Reply<proto::PlanReply> {
        let request = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &request.type_name)?.plan(diags, &request).await).await;
        let Outcome { state, private, replace } = outcome.unwrap_or_default();
        Ok(Response::new(proto::PlanReply {
            state: Some(state),
            private,
            requires_replace: replace.into_iter().map(diagnostics::path_to_wire).collect(),
            diagnostics,
        }))
    }

    async fn apply_resource_change(&self, request: Request<proto::ChangeRequest>) -> Reply<proto::ApplyReply> {
        let request = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &request.type_name)?.apply(diags, &request).await).await;
        // A failure that says nothing about state leaves it as it was.
        let (state, private) = match outcome {
            Some(outcome) => (outcome.state, outcome.private),
            None => (request.prior.unwrap_or_else(codec::null), request.private),
        };
        Ok(Response::new(proto::ApplyReply { state: Some(state), private, diagnostics }))
    }

    async fn import_resource_state(&self, request: Request<proto::ImportRequest>) -> Reply<proto::ImportReply> {
        let proto::ImportRequest { type_name, id } = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &type_name)?.import(diags, id).await).await;
        let imported = outcome.map(|Outcome { state, private, .. }| proto::import_reply::Imported {
            type_name,
            state: Some(state),
            private,
        });
        Ok(Response::new(proto::ImportReply { resources: imported.into_iter().collect(), diagnostics }))
    }

    async fn move_resource_state(&self, request: Request<proto::MoveRequest>) -> Reply<proto::StateReply> {
        // The source provider's address is of no use: OpenTofu 1.11 sends only the prefix of the type's name.
        let proto::MoveRequest { source_type, state, target_type } = request.into_inner();
        let stored = state.unwrap_or_default().json;
        let (state, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &target_type)?.take_over(diags, &source_type, &stored))
                .await;
        Ok(Response::new(proto::StateReply { state, diagnostics }))
    }

    async fn validate_data_resource_config(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> Reply<proto::DiagnosticsReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (_, diagnostics) =
            guard(async |diags| find(diags, &self.data_sources, &type_name)?.validate(diags, config.as_ref()).await)
                .await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    async fn read_data_source(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::StateReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (state, diagnostics) =
            guard(async |diags| find(diags, &self.data_sources, &type_name)?.read(diags, config.as_ref()).await).await;
        Ok(Response::new(proto::StateReply { state, diagnostics }))
    }

    async fn validate_ephemeral_resource_config(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> Reply<proto::DiagnosticsReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (_, diagnostics) =
            guard(async |diags| find(diags, &self.ephemerals, &type_name)?.validate(diags, config.as_ref()).await)
                .await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    async fn open_ephemeral_resource(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::OpenReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (result, diagnostics) =
            guard(async |diags| find(diags, &self.ephemerals, &type_name)?.read(diags, config.as_ref()).await).await;
        Ok(Response::new(proto::OpenReply { result, diagnostics }))
    }

    async fn close_ephemeral_resource(&self, _: Request<proto::Empty>) -> Reply<proto::Empty> {
        Ok(Response::new(proto::Empty {}))
    }

    async fn get_functions(&self, _: Request<proto::Empty>) -> Reply<proto::FunctionsReply> {
        Ok(Response::new(proto::FunctionsReply { functions: self.function_schemas() }))
    }

    async fn call_function(&self, request: Request<proto::CallRequest>) -> Reply<proto::CallReply> {
        let proto::CallRequest { name, arguments } = request.into_inner();
        let (result, diagnostics) =
            guard(async |diags| find(diags, &self.functions, &name)?.call(diags, &arguments).await).await;
        Ok(Response::new(proto::CallReply { result, error: function::error_to_wire(diagnostics) }))
    }
}

/// Ends the process when the CLI is done with it.
pub(super) struct Controller(pub CancellationToken);

#[tonic::async_trait]
impl GrpcController for Controller {
    async fn shutdown(&self, _: Request<controller::Empty>) -> Reply<controller::Empty> {
        self.0.cancel();
        Ok(Response::new(controller::Empty {}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_a_diagnostic_that_does_not_quote_it() {
        let (result, diags) = guard::<()>(async |_| panic!("hunter2")).await;
        assert_eq!(result, None);
        assert!(diags[0].detail.contains("panicked"));
        assert!(!diags[0].detail.contains("hunter2"));
    }

    #[tokio::test]
    async fn a_silent_failure_still_shows_an_error() {
        let (_, diags) = guard::<()>(async |_| None).await;
        assert_eq!(diags.len(), 1);
    }
}
