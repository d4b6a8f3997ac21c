//! The `change` attribute. It is counted, since the CLI would hide a text that repeats.

use super::values::{Text, text};

/// The one after `prior`, which it stays if there is nothing to do.
pub fn next(prior: &Text, steps: &[String]) -> Text {
    if steps.is_empty() {
        return prior.clone();
    }
    text(format!("#{}: {}", number(prior).saturating_add(1), steps.join("; ")))
}

/// How many changes there have been. Only this count is ever read back, and never the words.
pub fn number(change: &Text) -> u64 {
    change.as_deref_option().and_then(|change| change.strip_prefix('#')?.split(':').next()?.parse().ok()).unwrap_or(0)
}
