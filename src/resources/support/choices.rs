//! What is left to the provider to choose, such as a storage where there is only one.

use std::collections::BTreeSet;

use tf_provider::value::Value;

use super::values::{Text, text};
use crate::lifecycle::Finding;
use crate::lifecycle::datacenter::HostFacts;

/// What there is to choose from.
#[derive(Default)]
pub struct Choices<'a> {
    /// Without them, storages and bridges get stand-ins, so that the rest can still be checked.
    pub facts: Option<&'a HostFacts>,
    /// What MAC addresses are derived from. A rebuilt node gets the same ones, and so keeps its DHCP lease.
    pub identity: String,
    /// Slots that are in use on the live VM.
    pub occupied: BTreeSet<String>,
    /// Why something could not be chosen.
    pub findings: Vec<Finding>,
}

impl Choices<'_> {
    /// Fills in `value` with what `choose` finds, if it is unset.
    pub fn pick<T: ToString>(&mut self, value: &mut Text, choose: impl FnOnce(&HostFacts) -> Result<T, Finding>) {
        if value.is_null() {
            *value = match self.facts.map(choose) {
                Some(Ok(choice)) => text(choice),
                Some(Err(finding)) => {
                    self.findings.push(finding);
                    Value::Unknown
                }
                None => text("unchosen"),
            };
        }
    }
}
