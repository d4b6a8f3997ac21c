//! From the input and the patches to the bytes for the node.

use aws_lc_rs::digest::{SHA256, digest};
use tf_provider::Diagnostics;
use tf_provider::value::Value;

use super::model::Model;
use crate::plugin::Report;
use crate::resources::siderolabs::{LIBRARY, patches};
use crate::resources::support::text;
use crate::talos::config::{self, Config, Problem, Release, check_patches};

/// The library of `siderolabs/talos` 0.11, whose bytes we give, and then the newest, for what that one cannot read.
fn releases() -> [&'static Release; 2] {
    [Release::nearest(LIBRARY), Release::newest()]
}

pub fn hash(text: &str) -> String {
    hex::encode(digest(&SHA256, text.as_bytes()))
}

pub fn patched(input: &str, patches: &[Option<&str>]) -> Result<(String, Vec<Problem>), Vec<Problem>> {
    let [library, newest] = releases();
    config::patch_text(library, input, patches).or_else(|errors| {
        let needs_newest = Config::parse(library, input).is_err() && Config::parse(newest, input).is_ok();
        config::patch_text(newest, input, patches).map_err(|newer| if needs_newest { newer } else { errors })
    })
}

fn reads_alike(a: Option<&str>, b: Option<&str>) -> bool {
    a.zip(b).is_some_and(|(a, b)| releases().into_iter().any(|release| config::reads_alike(release, a, b)))
}

/// Reports the patches that no input would make right, since the input is often unknown until the apply.
pub fn check(diags: &mut Diagnostics, config: &Model) {
    let Some(texts) = patches::load(diags, &config.config_patches) else { return };
    let texts: Vec<&str> = texts.iter().map(|text| text.as_deref().unwrap_or_default()).collect();
    let [library, newest] = releases();
    if let Err(errors) = check_patches(library, &texts)
        && check_patches(newest, &texts).is_err()
    {
        patches::reject(diags, errors);
    }
}

/// The bytes for the node. `None` while they are unknown, and after reporting an error.
fn bytes(diags: &mut Diagnostics, config: &Model) -> Option<String> {
    let is_known =
        !config.config_patches.is_unknown() && !config.config_patches.iter().flatten().any(Value::is_unknown);
    let input = config.input().as_deref_option().filter(|_| is_known)?;
    let texts = patches::load(diags, &config.config_patches)?;
    let texts: Vec<_> = texts.iter().map(Option::as_deref).collect();
    let (text, warnings) = patched(input, &texts).map_err(|errors| patches::reject(diags, errors)).ok()?;
    for warning in warnings {
        diags.warn(patches::path(warning.patch), "Doubtful machine config", warning.in_list("config_patches"));
    }
    Some(text)
}

/// What has to go to the node.
pub enum Payload {
    /// An argument is not known yet, or is wrong.
    Unknown,
    /// It has this config already.
    Nothing,
    Text(String),
}

/// Sets the text and the hash of a configuration.
///
/// What is stored stays wherever it means the same: another release of `siderolabs/talos` may have written it, with
/// comments, or by other rules of merging.
pub fn render(diags: &mut Diagnostics, config: &mut Model, prior: Option<&Model>) -> Payload {
    let is_write_only = !config.machine_configuration_input_wo.is_null();
    let stored = prior.and_then(|prior| prior.machine_configuration.as_deref_option());
    let mut is_unedited = false;
    if let Some(prior) = prior.filter(|prior| !is_write_only && reads_alike(plain_input(prior), plain_input(config))) {
        config.machine_configuration_input = prior.machine_configuration_input.clone();
        is_unedited = config.config_patches == prior.config_patches && !patches::name_files(&config.config_patches);
    }
    let Some(new) = stored.filter(|_| is_unedited).map(str::to_owned).or_else(|| bytes(diags, config)) else {
        config.machine_configuration =
            if config.machine_configuration_input_wo.is_value() { Value::Null } else { Value::Unknown };
        config.machine_configuration_hash = Value::Unknown;
        return Payload::Unknown;
    };
    let is_alike = reads_alike(stored, Some(&new));
    let new = stored.filter(|_| is_alike && !is_write_only).map_or(new, str::to_owned);
    config.machine_configuration = if is_write_only { Value::Null } else { text(&new) };
    config.machine_configuration_hash = text(hash(&new));
    let is_same = |prior: &Model| is_alike || prior.machine_configuration_hash == config.machine_configuration_hash;
    match prior {
        Some(prior) if is_same(prior) && prior.has_node_of(config) => Payload::Nothing,
        _ => Payload::Text(new),
    }
}

fn plain_input(model: &Model) -> Option<&str> {
    model.machine_configuration_input.as_deref_option()
}
