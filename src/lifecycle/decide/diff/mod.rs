//! What the difference between two descriptions of a VM or a node takes.
//!
//! Each argument has one [`Rule`]. Plans, applies and the reference pages all read it there. Every
//! description is taken apart without `..`, so a new field does not compile until it is looked at.

mod blueprint;
mod hold;
mod node;
mod reinstall;
mod system;
mod vm;

use std::fmt::Display;

pub use self::blueprint::{BLUEPRINT_RULES, of_blueprint, other_origin};
pub use self::hold::{memo_of_held, without_restart};
pub use self::node::{NODE_RULES, fixed_settings, has_config_for_boot, of_node, of_node_vm, other_identity, paths};
pub use self::reinstall::reinstalls;
pub use self::system::{etcd_obstacle, has_other_installer, hops};
pub use self::vm::{SETTING_RULES, VM_RULES, undisturbed};
use crate::lifecycle::Subject;

/// What an edit takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    /// It matters only to later work.
    Nothing,
    /// It is made while the guest runs.
    Live,
    /// The guest is restarted, and a node drained first.
    Restart,
    /// Talos is installed anew, on the same VM and beside its data disks.
    Reinstall,
    /// Only a new VM can have it.
    Replace,
    /// It would lose data, or cut a node off from its cluster.
    Refused,
}

/// What changing some arguments takes.
#[derive(Clone, Copy)]
pub struct Rule {
    /// Such as `disk.bus`; `firewall.*` is `firewall` and all that is in it. Of two rules for a path, the later holds.
    pub paths: &'static [&'static str],
    pub effect: Effect,
    /// Another effect, with the start of a sentence that says when it holds.
    pub exception: Option<(Effect, &'static str)>,
}

impl Rule {
    fn effect(self, is_exception: bool) -> Effect {
        self.exception.filter(|_| is_exception).map_or(self.effect, |(effect, _)| effect)
    }

    /// The rule with the graver of its effects.
    fn at_worst(self) -> Self {
        Self { effect: self.effect.max(self.effect(true)), ..self }
    }

    fn name(self) -> &'static str {
        self.paths.first().map_or("", |path| path.trim_end_matches(".*"))
    }
}

/// Declares rules, and a list of them.
macro_rules! rules {
    ($(#[$doc:meta])* $list:ident; $($rule:ident: $paths:expr => $effect:ident $(, but $other:ident $when:literal)?;)+) => {
        $(pub const $rule: Rule = Rule {
            paths: &$paths,
            effect: Effect::$effect,
            exception: [$(Some((Effect::$other, $when)),)? None][0],
        };)+
        $(#[$doc])*
        pub const $list: &[Rule] = &[$($rule),+];
    };
}
pub(crate) use rules;

/// One difference.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    pub subject: Subject,
    pub effect: Effect,
    /// What happens, in words that hold no secret; of a refused edit, what cannot.
    pub text: String,
}

/// Whether a guest that runs has to be stopped for any of these edits, or notices it only at a boot.
pub fn restarts(edits: &[Edit]) -> bool {
    edits.iter().any(|edit| edit.effect == Effect::Restart)
}

#[derive(Default)]
struct Edits(Vec<Edit>);

impl Edits {
    fn add(&mut self, subject: Subject, effect: Effect, text: impl Into<String>) {
        let edit = Edit { subject, effect, text: text.into() };
        if effect != Effect::Nothing && !self.0.contains(&edit) {
            self.0.push(edit);
        }
    }

    fn extend(&mut self, edits: impl IntoIterator<Item = Edit>) {
        edits.into_iter().for_each(|edit| self.add(edit.subject, edit.effect, edit.text));
    }

    /// A setting whose values are too long to show, or secret.
    fn changed<T: PartialEq>(&mut self, rule: Rule, old: T, new: T) {
        if old != new {
            self.add(Subject::Setting(rule.name()), rule.effect, format!("change {}", rule.name()));
        }
    }

    fn value<T: PartialEq + Display>(&mut self, rule: Rule, old: T, new: T) {
        if old != new {
            self.add(Subject::Setting(rule.name()), rule.effect, format!("{} {old} -> {new}", rule.name()));
        }
    }
}
