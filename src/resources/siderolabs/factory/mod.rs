//! The five `talos_image_factory_*` types.

mod catalog;
mod schematic;
mod urls;

use std::sync::Arc;

use tf_provider::Diagnostics;

use crate::plugin::{Registry, Report};
use crate::resources::support::Context;
use crate::talos::factory::{Factory, FactoryError};

pub fn register(registry: &mut Registry, context: &Arc<Context>) {
    registry.resource("talos_image_factory_schematic", schematic::SchematicResource(context.clone()));
    registry.data_source("talos_image_factory_versions", catalog::Versions(context.clone()));
    registry.data_source("talos_image_factory_extensions_versions", catalog::Extensions(context.clone()));
    registry.data_source("talos_image_factory_overlays_versions", catalog::Overlays(context.clone()));
    registry.data_source("talos_image_factory_urls", urls::Urls(context.clone()));
}

fn factory<'a>(diags: &mut Diagnostics, context: &'a Context) -> Option<&'a Factory> {
    let detail = "`image_factory_url` depends on a value that is still unknown. Apply what it depends on first.";
    context.factory().or_else(|| diags.fail("", "The image factory is not configured", detail))
}

/// Calls the factory, unless Ctrl-C comes first. A failure is reported under `summary`.
async fn ask<'a, T, F: Future<Output = Result<T, FactoryError>>>(
    diags: &mut Diagnostics,
    context: &'a Context,
    summary: &str,
    call: impl FnOnce(&'a Factory) -> F,
) -> Option<T> {
    match context.stop.run_until_cancelled(call(factory(diags, context)?)).await {
        Some(Ok(answer)) => Some(answer),
        Some(Err(error)) => diags.fail("", summary, format!("{error}.")),
        None => diags.fail("", summary, "Interrupted."),
    }
}
