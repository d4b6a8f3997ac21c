//! What the user has agreed to lose.

use std::collections::BTreeSet;
use std::fmt::Display;

use crate::lifecycle::{Finding, Subject};

/// The data that the user has agreed to lose: clusters as `prod`, and the data disks of nodes as `prod/w-1`.
#[derive(Clone, Debug, Default)]
pub struct AllowDestroy(pub BTreeSet<String>);

impl AllowDestroy {
    /// Whether this very name is listed.
    pub fn names(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Refuses to lose data disks of `owner` unless `name` is listed.
    pub fn guard_disks(&self, name: &str, owner: impl Display, disks: &[String]) -> Result<(), Finding> {
        if disks.is_empty() || self.names(name) {
            return Ok(());
        }
        let detail = format!("This destroys data disks of {owner}: {}. {}", disks.join(", "), Self::advice(name));
        Err(Finding::error(Subject::Whole, "This would destroy data", detail))
    }

    /// How to list a name, as the end of an error message.
    pub fn advice(name: &str) -> String {
        let word = crate::shell::quote(name);
        format!(
            "If that is what you want, run the command again with\n\n  TALOS_ALLOW_DESTROY={word}\n\nin its \
             environment, or add \"{name}\" to `allow_destroy` in the provider block."
        )
    }
}
