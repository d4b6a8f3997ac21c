//! The gRPC services: each call is looked up in the registry and guarded against panics.

use std::collections::{BTreeMap, HashMap};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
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
type Events<T> = BoxStream<'static, Result<T, Status>>;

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
    /// A failure that says nothing about state leaves it as it was.
    fn as_it_was(&self, type_name: &str, state: Option<proto::DynamicValue>, private: Vec<u8>) -> Outcome {
        let identity = self.resources.get(type_name).and_then(|resource| resource.identity(state.as_ref()));
        Outcome { state: state.unwrap_or_else(codec::null), private, identity, replace: Vec::new() }
    }

    fn function_schemas(&self) -> HashMap<String, proto::Function> {
        self.functions.iter().map(|(name, each)| (name.to_string(), schema::function_to_wire(each.schema()))).collect()
    }
}

#[tonic::async_trait]
impl provider_server::Provider for Registry {
    async fn get_provider_schema(&self, _: Request<proto::Empty>) -> Reply<proto::SchemaReply> {
        let named = |name: &str, schema| (name.to_owned(), schema::to_wire(schema));
        let action =
            |name: &str, schema| (name.to_owned(), proto::ActionSchema { schema: Some(schema::to_wire(schema)) });
        Ok(Response::new(proto::SchemaReply {
            provider: Some(schema::to_wire(&self.provider.schema())),
            resources: self.resources.iter().map(|(name, each)| named(name, each.schema())).collect(),
            data_sources: self.data_sources.iter().map(|(name, each)| named(name, each.schema())).collect(),
            ephemerals: self.ephemerals.iter().map(|(name, each)| named(name, each.schema())).collect(),
            lists: self.lists.iter().map(|(name, each)| named(name, each.schema())).collect(),
            actions: self.actions.iter().map(|(name, each)| action(name, each.schema())).collect(),
            functions: self.function_schemas(),
            capabilities: Some(proto::Capabilities {
                plan_destroy: true,
                generate_config: true,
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
        let Outcome { state, private, identity, .. } =
            outcome.unwrap_or_else(|| self.as_it_was(&type_name, state, private));
        Ok(Response::new(proto::ReadReply { state: Some(state), private, identity, diagnostics }))
    }

    async fn plan_resource_change(&self, request: Request<proto::ChangeRequest>) -> Reply<proto::PlanReply> {
        let request = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &request.type_name)?.plan(diags, &request).await).await;
        let Outcome { state, private, replace, identity } = outcome.unwrap_or_default();
        Ok(Response::new(proto::PlanReply {
            state: Some(state),
            private,
            identity,
            requires_replace: replace.into_iter().map(diagnostics::path_to_wire).collect(),
            diagnostics,
        }))
    }

    async fn apply_resource_change(&self, request: Request<proto::ChangeRequest>) -> Reply<proto::ApplyReply> {
        let request = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &request.type_name)?.apply(diags, &request).await).await;
        let Outcome { state, private, identity, .. } =
            outcome.unwrap_or_else(|| self.as_it_was(&request.type_name, request.prior, request.private));
        Ok(Response::new(proto::ApplyReply { state: Some(state), private, identity, diagnostics }))
    }

    async fn import_resource_state(&self, request: Request<proto::ImportRequest>) -> Reply<proto::ImportReply> {
        let request = request.into_inner();
        let (outcome, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &request.type_name)?.import(diags, &request).await).await;
        let imported = outcome.map(|Outcome { state, private, identity, .. }| proto::import_reply::Imported {
            type_name: request.type_name,
            state: Some(state),
            private,
            identity,
        });
        Ok(Response::new(proto::ImportReply { resources: imported.into_iter().collect(), diagnostics }))
    }

    async fn generate_resource_config(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::StateReply> {
        let proto::ConfigRequest { type_name, config: state } = request.into_inner();
        let (state, diagnostics) =
            guard(async |diags| find(diags, &self.resources, &type_name)?.arguments(diags, state.as_ref())).await;
        Ok(Response::new(proto::StateReply { state, diagnostics }))
    }

    async fn get_resource_identity_schemas(&self, _: Request<proto::Empty>) -> Reply<proto::IdentitySchemasReply> {
        let schemas =
            self.resources.iter().filter_map(|(name, each)| Some((name.to_string(), each.identity_schema()?)));
        Ok(Response::new(proto::IdentitySchemasReply { schemas: schemas.collect() }))
    }

    async fn validate_list_resource_config(
        &self,
        request: Request<proto::ConfigRequest>,
    ) -> Reply<proto::DiagnosticsReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (_, diagnostics) =
            guard(async |diags| find(diags, &self.lists, &type_name)?.validate(diags, config.as_ref())).await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    type ListResourceStream = Events<proto::ListEvent>;

    async fn list_resource(&self, request: Request<proto::ListRequest>) -> Reply<Self::ListResourceStream> {
        let request = request.into_inner();
        let (found, diagnostics) =
            guard(async |diags| find(diags, &self.lists, &request.type_name)?.list(diags, &request).await).await;
        // They come first, since the CLI stops reading at its limit.
        let notes = (!diagnostics.is_empty()).then(|| proto::ListEvent { diagnostics, ..Default::default() });
        Ok(Response::new(stream::iter(notes.into_iter().chain(found.unwrap_or_default()).map(Ok)).boxed()))
    }

    async fn validate_action_config(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::DiagnosticsReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (_, diagnostics) =
            guard(async |diags| find(diags, &self.actions, &type_name)?.validate(diags, config.as_ref())).await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    async fn plan_action(&self, request: Request<proto::ConfigRequest>) -> Reply<proto::DiagnosticsReply> {
        let proto::ConfigRequest { type_name, config } = request.into_inner();
        let (_, diagnostics) =
            guard(async |diags| find(diags, &self.actions, &type_name)?.plan(diags, config.as_ref()).await).await;
        Ok(Response::new(proto::DiagnosticsReply { diagnostics }))
    }

    type InvokeActionStream = Events<proto::ActionEvent>;

    async fn invoke_action(&self, request: Request<proto::ConfigRequest>) -> Reply<Self::InvokeActionStream> {
        use proto::action_event::{Kind, Progress};
        let (proto::ConfigRequest { type_name, config }, actions) = (request.into_inner(), self.actions.clone());
        let (sender, events) = futures::channel::mpsc::unbounded();
        let send = move |kind| drop(sender.unbounded_send(Ok(proto::ActionEvent { kind: Some(kind) })));
        tokio::spawn(async move {
            let tell = send.clone();
            let progress = Arc::new(move |message| tell(Kind::Progress(Progress { message })));
            let (_, diagnostics) =
                guard(async |diags| find(diags, &actions, &type_name)?.invoke(diags, config.as_ref(), progress).await)
                    .await;
            send(Kind::Completed(proto::DiagnosticsReply { diagnostics }));
        });
        Ok(Response::new(events.boxed()))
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
