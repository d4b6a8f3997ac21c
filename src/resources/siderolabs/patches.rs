//! The `config_patches` argument.

use std::path::Path;

use tf_provider::{AttributePath, Diagnostics};

use crate::plugin::Report;
use crate::resources::support::{Text, Texts};
use crate::talos::config::Problem;

/// The text of each patch that is neither null nor unknown. `None` after reporting a file that cannot be read.
pub fn load(diags: &mut Diagnostics, patches: &Texts) -> Option<Vec<Option<String>>> {
    let load = |(index, patch): (usize, &Text)| {
        let Some(file) = file(patch) else { return Some(patch.as_ref_option().cloned()) };
        let unreadable = |error| diags.reject(path(Some(index)), "Unreadable patch file", format!("{error}."));
        std::fs::read_to_string(file).map_err(unreadable).ok().map(Some)
    };
    patches.iter().flatten().enumerate().map(load).collect()
}

/// Whether any patch can change while the list stays the same.
pub fn name_files(patches: &Texts) -> bool {
    patches.iter().flatten().any(|patch| file(patch).is_some())
}

/// As for `talosctl`, `@name` or a bare name is a file.
fn file(patch: &Text) -> Option<&str> {
    let text = patch.as_deref_option()?;
    let is_bare_name = !text.contains([' ', '\n']) && Path::new(text).is_file();
    text.strip_prefix('@').or(is_bare_name.then_some(text))
}

pub fn path(index: Option<usize>) -> AttributePath {
    let index = index.and_then(|index| i64::try_from(index).ok());
    index.map_or_else(AttributePath::root, |index| AttributePath::new("config_patches").index(index))
}

pub fn reject(diags: &mut Diagnostics, errors: Vec<Problem>) {
    for error in errors {
        let summary = if error.patch.is_some() { "Invalid config patch" } else { "Invalid machine config" };
        diags.reject(path(error.patch), summary, error.in_list("config_patches"));
    }
}
