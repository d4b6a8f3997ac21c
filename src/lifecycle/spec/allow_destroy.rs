//! What the user has agreed to lose.

use std::collections::BTreeSet;

use super::vm::VmSpec;
use crate::lifecycle::{Finding, Subject};

/// The data that the user has agreed to lose: clusters as `prod`, and the data disks of nodes as `prod/w-1`.
#[derive(Clone, Debug, Default)]
pub struct AllowDestroy(pub BTreeSet<String>);

impl AllowDestroy {
    pub fn names(&self, name: &str) -> bool {
        self.0.contains(name)
    }

    /// Refuses to lose data disks of a node or a VM, unless it or its cluster is listed.
    pub fn guard_disks(
        &self,
        cluster: Option<&str>,
        hostname: &str,
        vm: &VmSpec,
        disks: &[String],
    ) -> Result<(), Finding> {
        let name = if cluster.is_some() { hostname } else { &vm.hardware.name };
        let own = format!("{}/{name}", cluster.unwrap_or("vm"));
        if disks.is_empty() || self.names(&own) || cluster.is_some_and(|cluster| self.names(cluster)) {
            return Ok(());
        }
        let detail = format!("This destroys data disks of {name}: {}. {}", disks.join(", "), Self::advice(&own));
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
