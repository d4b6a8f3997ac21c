//! What `lifecycle` found or failed at, as diagnostics.

use tf_provider::{AttributePath, Diagnostics};

use crate::cause;
use crate::lifecycle::{Error, Failure, Finding, Severity, Subject};
use crate::plugin::Report;
use crate::proxmox::ApiError;

pub fn path(subject: Subject) -> AttributePath {
    let index = |index: usize| i64::try_from(index).unwrap_or(i64::MAX);
    match subject {
        Subject::Whole => AttributePath::root(),
        Subject::Setting(name) => AttributePath::new(name),
        Subject::Item(name, position) => AttributePath::new(name).index(index(position)),
        Subject::Entry(name, key) => AttributePath::new(name).key(key),
        Subject::Disk(None, field) => AttributePath::new("disk").attribute(field),
        Subject::Disk(Some(serial), field) => AttributePath::new("data_disks").key(serial).attribute(field),
        Subject::Nic(position, field) => AttributePath::new("network").index(index(position)).attribute(field),
    }
}

/// Reports findings during a plan, when what is missing may yet be made.
pub fn report(diags: &mut Diagnostics, findings: impl IntoIterator<Item = Finding>) {
    for finding in findings {
        let severity = finding.severity;
        let (at, summary, detail) = parts(finding);
        match severity {
            Severity::Error => diags.reject(at, summary, detail),
            Severity::NotYet => {
                diags.warn(at, summary, format!("{detail} Unless this apply makes it first, the apply will fail here."))
            }
            Severity::Warning => diags.warn(at, summary, detail),
        }
    }
}

/// The CLI points at an attribute only where the configuration spells it out, so the text names it too.
fn parts(Finding { subject, summary, detail, .. }: Finding) -> (AttributePath, String, String) {
    let at = path(subject);
    let summary = if at.steps.is_empty() { summary } else { format!("{summary} (`{at}`)") };
    (at, summary, detail)
}

/// Reports why a check at plan could not be made. Only a fault that may pass lets the plan go on.
pub fn report_unchecked(diags: &mut Diagnostics, error: Error) {
    match error {
        Error::Refused(findings) => report(diags, findings),
        Error::Proxmox(error) if error.is_uncertain() || error.is_unrelayed() => {
            diags.warn("", "Proxmox could not be checked", format!("The apply checks again: {error}."));
        }
        error => diags.reject("", "Proxmox cannot be used", sentence(&error)),
    }
}

/// Reports why a refresh failed. Unreachable is not deleted, so the state stays; only a fault in the provider's own
/// settings, which no wait would mend, stops the plan.
pub fn report_unrefreshed(diags: &mut Diagnostics, name: &str, error: &Error) {
    use ApiError::{SecondFactor, Unauthorized, Untrusted};
    if matches!(error, Error::Proxmox(Unauthorized { .. } | Untrusted { .. } | SecondFactor(_))) {
        diags.reject("", "Proxmox cannot be used", sentence(error));
    } else {
        let detail = format!("{} Its state is kept as it was.", sentence(error));
        diags.warn("", format!("{name} could not be refreshed"), detail);
    }
}

/// Reports a failed operation, and gives the value of one that worked. `action` is such as "create node cp-1".
pub fn conclude<T>(diags: &mut Diagnostics, action: &str, result: Result<T, Failure>) -> Option<T> {
    match result {
        Ok(value) => return Some(value),
        Err(Failure { error: error @ Error::Unplanned(..), .. }) => {
            diags.reject("", "The plan is out of date", error.to_string())
        }
        Err(Failure { error: Error::Taken(_, finding), .. }) => report(diags, [*finding]),
        Err(Failure { error: Error::Refused(mut findings), .. }) => {
            // By now it is too late for what is missing.
            findings
                .iter_mut()
                .filter(|each| each.severity == Severity::NotYet)
                .for_each(|each| each.severity = Severity::Error);
            report(diags, findings);
        }
        Err(Failure { step, advice, error }) => {
            let advice = advice.filter(|_| !matches!(error, Error::Interrupted));
            let advice = advice.map(|advice| format!("\n\n{advice}")).unwrap_or_default();
            let limit = if matches!(error, Error::TimedOut { .. }) {
                "\n\nIf it only needs longer, raise `timeouts`."
            } else {
                ""
            };
            let detail = format!("While {step}: {}{advice}{limit}", ended(cause::chain(&error)));
            diags.reject("", format!("Could not {action}"), detail);
        }
    }
    None
}

/// An error as one that stands by itself.
pub fn sentence(error: &Error) -> String {
    let text = cause::chain(error);
    let mut characters = text.chars();
    ended(characters.next().into_iter().flat_map(char::to_uppercase).chain(characters).collect())
}

/// A message that ends in a block to paste gets no full stop.
fn ended(text: String) -> String {
    if text.ends_with('.') || text.contains('\n') { text } else { format!("{text}.") }
}

/// The attributes, of those given with whether each has changed, that make a plan a replacement.
pub fn replaced_by<const N: usize>(verdicts: [(&'static str, bool); N]) -> Vec<AttributePath> {
    verdicts.into_iter().filter(|(_, changed)| *changed).map(|(name, _)| AttributePath::new(name)).collect()
}

/// Refuses the id of an import that is not of the given form.
pub fn malformed_id<T>(diags: &mut Diagnostics, id: &str, form: &str) -> Option<T> {
    diags.fail("", "Invalid import id", format!("The id is {id:?}. Write it as {form}."))
}
