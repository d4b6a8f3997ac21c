//! Diagnostics, as handlers add them and as they travel.

use tf_provider::{AttributePath, AttributePathStep, Diagnostic, Diagnostics};

use super::proto;
use super::proto::diagnostic::Severity;
use super::proto::path::step::Selector;

/// What a diagnostic is about: a path, the name of an attribute, or `""` for the whole.
pub trait Place {
    /// Its path.
    fn path(self) -> AttributePath;
}

impl Place for AttributePath {
    fn path(self) -> Self {
        self
    }
}

impl Place for &'static str {
    fn path(self) -> AttributePath {
        if self.is_empty() { AttributePath::root() } else { AttributePath::new(self) }
    }
}

/// Adds diagnostics. Use this in place of `tf-provider`'s own methods, which append a backtrace to the text that
/// users read whenever `RUST_BACKTRACE` is set.
pub trait Report {
    /// Adds an error. It returns `None`, so that a handler can end with it.
    fn fail<T>(&mut self, at: impl Place, summary: impl Into<String>, detail: impl Into<String>) -> Option<T> {
        self.reject(at, summary, detail);
        None
    }

    /// Adds an error.
    fn reject(&mut self, at: impl Place, summary: impl Into<String>, detail: impl Into<String>);

    /// Adds a warning.
    fn warn(&mut self, at: impl Place, summary: impl Into<String>, detail: impl Into<String>);

    /// `None` once there is an error, for use with `?`.
    fn passed(&self) -> Option<()>;
}

impl Report for Diagnostics {
    fn reject(&mut self, attribute: impl Place, summary: impl Into<String>, detail: impl Into<String>) {
        add_once(&mut self.errors, attribute.path(), summary.into(), detail.into());
    }

    fn warn(&mut self, attribute: impl Place, summary: impl Into<String>, detail: impl Into<String>) {
        add_once(&mut self.warnings, attribute.path(), summary.into(), detail.into());
    }

    fn passed(&self) -> Option<()> {
        self.errors.is_empty().then_some(())
    }
}

fn add_once(list: &mut Vec<Diagnostic>, attribute: AttributePath, summary: String, detail: String) {
    let diagnostic = Diagnostic { summary: summary.into(), detail: detail.into(), attribute };
    if !list.contains(&diagnostic) {
        list.push(diagnostic);
    }
}

/// Reports a fault that is ours, not the user's.
pub(super) fn bug<T>(diags: &mut Diagnostics, cause: impl std::fmt::Display) -> Option<T> {
    let detail = format!("{cause}. This is a bug in terraform-provider-talos; please report it.");
    diags.fail("", "Internal error in the provider", detail)
}

pub(super) fn to_wire(diags: Diagnostics) -> Vec<proto::Diagnostic> {
    let errors = diags.errors.into_iter().map(|diagnostic| (Severity::Error, diagnostic));
    let warnings = diags.warnings.into_iter().map(|diagnostic| (Severity::Warning, diagnostic));
    errors
        .chain(warnings)
        .map(|(severity, Diagnostic { summary, detail, attribute })| proto::Diagnostic {
            severity: severity.into(),
            summary: summary.into_owned(),
            detail: detail.into_owned(),
            attribute: (!attribute.steps.is_empty()).then(|| path_to_wire(attribute)),
        })
        .collect()
}

pub(super) fn path_to_wire(path: AttributePath) -> proto::Path {
    let selectors = path.steps.into_iter().map(|step| match step {
        AttributePathStep::Attribute(name) => Selector::Attribute(name.into_owned()),
        AttributePathStep::Key(key) => Selector::Key(key.into_owned()),
        AttributePathStep::Index(index) => Selector::Index(index),
    });
    proto::Path { steps: selectors.map(|selector| proto::path::Step { selector: Some(selector) }).collect() }
}
