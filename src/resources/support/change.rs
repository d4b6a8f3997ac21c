//! The `change` attribute. It is counted, since the CLI would hide a text that repeats.

use super::values::{Text, text};

/// The one after `prior`, which it stays if there is nothing to do.
pub fn next(prior: &Text, steps: &[String]) -> Text {
    if steps.is_empty() {
        return prior.clone();
    }
    let count =
        prior.as_deref_option().and_then(|change| change.strip_prefix('#')?.split(':').next()?.parse::<u64>().ok());
    text(format!("#{}: {}", count.unwrap_or_default().saturating_add(1), steps.join("; ")))
}
