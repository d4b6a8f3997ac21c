//! The provider functions that work on machine configs and schematics. They are pure: each takes the Talos version
//! whose rules apply, so that no release of this provider changes a result.

use async_trait::async_trait;
use serde::Serialize;
use tf_provider::schema::{FunctionSchema, Parameter, Type};
use tf_provider::{AttributePath, Diagnostics, Function};

use crate::plugin::Report;
use crate::resources::support::{list_of_strings, parameter, signature};
use crate::talos::config::{Config, Findings, Problem, Release};
use crate::talos::schematic::Schematic;
use crate::talos::version::{Contract, TalosVersion};

/// `config_patch(config, patches, talos_version)`.
pub struct ConfigPatch;

#[async_trait]
impl Function for ConfigPatch {
    type Input<'a> = (String, Vec<Option<String>>, String);
    type Output<'a> = String;

    fn schema(&self, _: &mut Diagnostics) -> Option<FunctionSchema> {
        let patches = parameter("patches", list_of_strings(), "Strategic or RFC 6902 patches, applied in order.");
        let parameters = vec![config_parameter(), patches, version_parameter()];
        let description =
            "Patches a machine config as `talosctl machineconfig patch` does. The result is not validated.";
        Some(signature(parameters, Type::String, "Patch a Talos machine config", description))
    }

    async fn call<'a>(&self, diags: &mut Diagnostics, (config, patches, version): Self::Input<'a>) -> Option<String> {
        let release = Release::nearest(talos_version(diags, 2, &version)?.contract());
        let patches: Vec<_> = patches.iter().map(|patch| patch.as_deref().unwrap_or_default()).collect();
        match Config::parse(release, &config).and_then(|config| config.patched(&patches)) {
            Ok((patched, _)) => Some(patched.to_yaml()),
            Err(errors) => {
                for error in errors {
                    let argument = AttributePath::function_argument(error.patch.is_some().into());
                    diags.reject(argument, error.in_list("patches"), "");
                }
                None
            }
        }
    }
}

/// `config_validate(config, talos_version)`.
pub struct ConfigValidate;

/// What [`ConfigValidate`] returns. A function can neither warn nor fail softly, so the findings are its value.
#[derive(Serialize)]
pub struct Verdict {
    valid: bool,
    errors: Vec<String>,
    warnings: Vec<String>,
}

#[async_trait]
impl Function for ConfigValidate {
    type Input<'a> = (String, String);
    type Output<'a> = Verdict;

    fn schema(&self, _: &mut Diagnostics) -> Option<FunctionSchema> {
        let fields = [("valid", Type::Bool), ("errors", list_of_strings()), ("warnings", list_of_strings())];
        let verdict = Type::Object(fields.into_iter().map(|(name, kind)| (name.to_owned(), kind)).collect());
        let description = "Checks a whole machine config for a node of that version, and returns `valid`, `errors` and \
                           `warnings`. The messages quote no values.";
        Some(signature(
            vec![config_parameter(), version_parameter()],
            verdict,
            "Validate a Talos machine config",
            description,
        ))
    }

    async fn call<'a>(&self, diags: &mut Diagnostics, (config, version): Self::Input<'a>) -> Option<Verdict> {
        let version = talos_version(diags, 1, &version)?;
        let Findings { errors, warnings } = match Config::parse(Release::nearest(version.contract()), &config) {
            Ok(config) => config.validate(&version),
            Err(errors) => Findings { errors, warnings: Vec::new() },
        };
        let texts = |problems: Vec<Problem>| problems.iter().map(Problem::to_string).collect();
        Some(Verdict { valid: errors.is_empty(), errors: texts(errors), warnings: texts(warnings) })
    }
}

/// `schematic_id(schematic)`.
pub struct SchematicId;

#[async_trait]
impl Function for SchematicId {
    type Input<'a> = (String,);
    type Output<'a> = String;

    fn schema(&self, _: &mut Diagnostics) -> Option<FunctionSchema> {
        let schematic = parameter("schematic", Type::String, "The schematic, as YAML or JSON.");
        let description = "The id that the Image Factory gives a schematic, computed without asking it.";
        Some(signature(vec![schematic], Type::String, "Compute a schematic's id", description))
    }

    async fn call<'a>(&self, diags: &mut Diagnostics, (schematic,): Self::Input<'a>) -> Option<String> {
        match Schematic::from_yaml(&schematic) {
            Ok(schematic) => Some(schematic.id()),
            Err(error) => diags.fail(AttributePath::function_argument(0), error.to_string(), ""),
        }
    }
}

/// A full version, or a minor for its latest patch release.
fn talos_version(diags: &mut Diagnostics, argument: i64, text: &str) -> Option<TalosVersion> {
    let version = text.parse().or_else(|_| text.parse().map(Contract::latest)).map_err(|error| error.to_string());
    let supported = version.and_then(|version| version.check_supported().map(|()| version).map_err(|e| e.to_string()));
    supported.map_err(|why| diags.reject(AttributePath::function_argument(argument), why, "")).ok()
}

fn config_parameter() -> Parameter {
    parameter("config", Type::String, "A machine config, as YAML.")
}

fn version_parameter() -> Parameter {
    parameter("talos_version", Type::String, "The Talos that will read the config, such as `1.12.6` or `1.12`.")
}
