//! What the schema says of changing an argument, from the rules that plans and applies go by.

use crate::lifecycle::decide::diff::{Effect, Rule, SETTING_RULES, VM_RULES};
use crate::plugin::attributes::Attributes;
use crate::plugin::on_change::{Effects, OnChange, with_effects};

/// Ends the description of each argument with its rule: one of any VM's, or of `rules`. The `others` have none, since
/// no VM or node differs by them alone.
pub fn with_rules(attributes: Attributes, rules: &[Rule], others: &Effects<'_>) -> Attributes {
    let ruled = [SETTING_RULES, VM_RULES, rules].concat().into_iter().map(|rule| {
        let exception = rule.exception.map(|(effect, when)| format!(". {when} {}", words(effect)));
        (format!("{}{}", words(rule.effect), exception.unwrap_or_default()), rule.paths)
    });
    let disk: &Effects<'_> = &[(OnChange::Varies("reboots or replaces as each field says"), &["disk"])];
    let others = disk.iter().chain(others).map(|(effect, paths)| (effect.to_string(), *paths));
    with_effects(attributes, &Vec::from_iter(ruled.chain(others)))
}

fn words(effect: Effect) -> OnChange {
    match effect {
        Effect::Nothing => OnChange::Nothing,
        Effect::Live => OnChange::Live,
        Effect::Restart => OnChange::Reboot,
        Effect::Reinstall => OnChange::Varies("reinstalls the node, with a reboot"),
        Effect::Replace => OnChange::Replace,
        Effect::Refused => OnChange::Refused,
    }
}
