//! The data sources that list a factory's releases, extensions and overlays.
//!
//! Each keeps the factory's order, which reaches schematic ids, and gives null where nothing matches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tf_provider::Diagnostics;
use tf_provider::schema::{Attribute, AttributeType, Schema};
use tf_provider::value::Value;

use super::ask;
use crate::plugin::DataSource;
use crate::plugin::attributes::{attributes, computed, object, optional, required, schema, strings};
use crate::resources::support::{Context, Flag, Input, Text, Texts, field, text};
use crate::talos::factory::{Extension, Overlay};
use crate::talos::version::TalosVersion;

/// The state of `talos_image_factory_versions`.
#[derive(Serialize, Deserialize)]
pub struct VersionsModel {
    id: Text,
    filters: Value<VersionFilter>,
    talos_versions: Value<Vec<String>>,
}

#[derive(Serialize, Deserialize)]
struct VersionFilter {
    stable_versions_only: Flag,
}

pub struct Versions(pub Arc<Context>);

impl DataSource for Versions {
    type Model = VersionsModel;

    fn schema(&self) -> Schema {
        let filters = object([(
            "stable_versions_only",
            optional(AttributeType::Bool, "Leave out pre-releases. Default: `false`."),
        )]);
        let attributes = attributes([
            ("id", computed(AttributeType::String, "Always `talos_versions`.")),
            ("filters", optional(filters, "Which releases to list. Default: all.")),
            ("talos_versions", computed(strings(), "Their tags, such as `v1.12.6`.")),
        ]);
        schema(0, "The Talos releases that the image factory builds.", attributes)
    }

    async fn read(&self, diags: &mut Diagnostics, config: VersionsModel) -> Option<VersionsModel> {
        let mut tags = ask(diags, &self.0, "Cannot list the Talos releases", |factory| factory.tags()).await?;
        if field(&config.filters, |filters| &filters.stable_versions_only).contains(&true) {
            tags.retain(|tag| !tag.contains('-'));
        }
        Some(VersionsModel { id: text("talos_versions"), talos_versions: unless_empty(tags), ..config })
    }
}

/// The state of `talos_image_factory_extensions_versions`.
#[derive(Serialize, Deserialize)]
pub struct ExtensionsModel {
    id: Text,
    talos_version: Text,
    filters: Value<NameFilter>,
    exact_filters: Value<NameFilter>,
    extensions_info: Value<Vec<Extension>>,
}

#[derive(Serialize, Deserialize)]
struct NameFilter {
    names: Texts,
}

pub struct Extensions(pub Arc<Context>);

impl DataSource for Extensions {
    type Model = ExtensionsModel;

    fn schema(&self) -> Schema {
        let filter = |names, description| optional(object([("names", optional(strings(), names))]), description);
        let found = records(&["name", "ref", "digest", "author", "description"]);
        let attributes = attributes([
            ("id", computed(AttributeType::String, "Always `extensions_info`.")),
            ("talos_version", version_attribute()),
            (
                "filters",
                filter(
                    "Parts of names, such as `qemu`. Default: none.",
                    "Keep the extensions whose names contain one. Default: none.",
                ),
            ),
            (
                "exact_filters",
                filter(
                    "Whole names, such as `siderolabs/zfs`. Default: none.",
                    "Keep the extensions with these names, beside those of `filters`. Default: none.",
                ),
            ),
            ("extensions_info", computed(found, "The extensions that match; all if there is no filter.")),
        ]);
        schema(0, "The official extensions of a Talos release.", attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: ExtensionsModel) {
        version(diags, &config.talos_version);
    }

    async fn read(&self, diags: &mut Diagnostics, config: ExtensionsModel) -> Option<ExtensionsModel> {
        let version = version(diags, &config.talos_version)?;
        let summary = "Cannot list the extensions";
        let mut found = ask(diags, &self.0, summary, |factory| factory.official_extensions(&version)).await?;
        let names = |filter| field(filter, |filter: &NameFilter| &filter.names).into_iter().flatten().flatten();
        let parts: Vec<String> = names(&config.filters).collect();
        let whole: Vec<String> = names(&config.exact_filters).collect();

        // A misspelt name would otherwise give an image without the extension, and no word of it.
        let unmatched = |name| format!("has {name:?}, which matches no extension of Talos {version}");
        let mut input = Input::configuration(diags);
        for part in parts.iter().filter(|part| !found.iter().any(|each| each.name.contains(*part))) {
            input.at("filters").at("names").warn("No such extension", unmatched(part));
        }
        for name in whole.iter().filter(|name| !found.iter().any(|each| each.name == **name)) {
            input.at("exact_filters").at("names").warn("No such extension", unmatched(name));
        }
        if !(parts.is_empty() && whole.is_empty()) {
            found.retain(|each| whole.contains(&each.name) || parts.iter().any(|part| each.name.contains(part)));
        }
        Some(ExtensionsModel { id: text("extensions_info"), extensions_info: unless_empty(found), ..config })
    }
}

/// The state of `talos_image_factory_overlays_versions`.
#[derive(Serialize, Deserialize)]
pub struct OverlaysModel {
    id: Text,
    talos_version: Text,
    filters: Value<OverlayFilter>,
    overlays_info: Value<Vec<Overlay>>,
}

#[derive(Serialize, Deserialize)]
struct OverlayFilter {
    name: Text,
}

pub struct Overlays(pub Arc<Context>);

impl DataSource for Overlays {
    type Model = OverlaysModel;

    fn schema(&self) -> Schema {
        let filters =
            object([("name", optional(AttributeType::String, "A part of a name, such as `rpi`. Default: any."))]);
        let attributes = attributes([
            ("id", computed(AttributeType::String, "Always `overlays_info`.")),
            ("talos_version", version_attribute()),
            ("filters", optional(filters, "Which overlays to list. Default: all.")),
            ("overlays_info", computed(records(&["name", "image", "ref", "digest"]), "The overlays that match.")),
        ]);
        schema(0, "The official overlays of a Talos release, which adapt it to single-board computers.", attributes)
    }

    fn validate(&self, diags: &mut Diagnostics, config: OverlaysModel) {
        version(diags, &config.talos_version);
    }

    async fn read(&self, diags: &mut Diagnostics, config: OverlaysModel) -> Option<OverlaysModel> {
        let version = version(diags, &config.talos_version)?;
        let summary = "Cannot list the overlays";
        let mut found = ask(diags, &self.0, summary, |factory| factory.official_overlays(&version)).await?;
        let part = field(&config.filters, |filters| &filters.name).unwrap_or_default();
        found.retain(|overlay| overlay.name.contains(&part));
        Some(OverlaysModel { id: text("overlays_info"), overlays_info: unless_empty(found), ..config })
    }
}

fn version_attribute() -> Attribute {
    required(AttributeType::String, "The Talos release, such as `v1.12.6`.")
}

fn version(diags: &mut Diagnostics, talos_version: &Text) -> Option<TalosVersion> {
    Input::configuration(diags).at("talos_version").parse(talos_version)
}

/// A list of objects whose fields are all text.
fn records(fields: &[&str]) -> AttributeType {
    let fields = fields.iter().map(|&name| (name.to_owned(), AttributeType::String));
    AttributeType::List(Box::new(AttributeType::Object(fields.collect())))
}

fn unless_empty<T>(items: Vec<T>) -> Value<Vec<T>> {
    if items.is_empty() { Value::Null } else { Value::Value(items) }
}
