//! From Terraform's values to domain types, with every fault reported at its attribute.
//!
//! Each method gives `None` for a value that is wrong or not yet known. Callers read all of their fields first and
//! apply `?` afterwards, so that one pass reports every fault.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::sync::Arc;

use tf_provider::value::Value;
use tf_provider::{AttributePath, AttributePathStep, Diagnostics};

use super::values::{Number, Text, TextMap, Texts};
use crate::plugin::Report;

/// What is read of an optional value: `Some(None)` for null.
type Maybe<T> = Option<Option<T>>;

/// A place in a resource's value.
pub struct Input<'a> {
    diags: &'a mut Diagnostics,
    path: AttributePath,
    /// State holds what was found as well as what was asked for, so only configuration is held to our rules.
    is_configuration: bool,
    is_secret: bool,
    /// The paths, as an inheritance spells them, of values that a VM was found with.
    found: Option<Arc<BTreeSet<String>>>,
}

impl<'a> Input<'a> {
    pub fn configuration(diags: &'a mut Diagnostics) -> Self {
        Self { diags, path: AttributePath::root(), is_configuration: true, is_secret: false, found: None }
    }

    pub fn state(diags: &'a mut Diagnostics) -> Self {
        Self { is_configuration: false, ..Self::configuration(diags) }
    }

    pub fn at(&mut self, name: &'static str) -> Input<'_> {
        self.step(AttributePathStep::Attribute(name.into()))
    }

    pub fn index(&mut self, index: usize) -> Input<'_> {
        self.step(AttributePathStep::Index(index.try_into().unwrap_or(i64::MAX)))
    }

    pub fn key(&mut self, key: &str) -> Input<'_> {
        self.step(AttributePathStep::Key(key.to_owned().into()))
    }

    /// Keeps the value out of errors.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    /// The same place, below which the values at these paths were not written by anyone, and are held to no rule.
    pub fn sparing(&mut self, found: BTreeSet<String>) -> Input<'_> {
        Input { diags: self.diags, path: self.path.clone(), found: (!found.is_empty()).then(|| found.into()), ..*self }
    }

    /// Whether someone has written the value here.
    pub fn is_written(&self) -> bool {
        self.is_configuration
    }

    fn step(&mut self, step: AttributePathStep) -> Input<'_> {
        let path = self.path.clone() + step;
        let spelled = || {
            String::from_iter(path.steps.iter().map(|step| match step {
                AttributePathStep::Attribute(name) => format!(".{name}"),
                AttributePathStep::Index(index) => format!(".{index}"),
                AttributePathStep::Key(key) => format!("[{key}]"),
            }))
        };
        // What stands under a data disk's own path is only its serial.
        let is_found = |found: &Arc<BTreeSet<String>>| {
            spelled().strip_prefix('.').is_some_and(|at| !at.ends_with(']') && found.contains(at))
        };
        let is_configuration = self.is_configuration && !self.found.as_ref().is_some_and(is_found);
        Input { diags: self.diags, path, is_configuration, is_secret: self.is_secret, found: self.found.clone() }
    }

    /// Reports a fault. `detail` goes on from the attribute's name, as in "`cores` must be even".
    pub fn fail<T>(&mut self, summary: &str, detail: impl Display) -> Option<T> {
        self.diags.fail(self.path.clone(), summary, format!("`{}` {detail}.", self.path))
    }

    /// Holds configuration to a rule.
    pub fn require(&mut self, holds: bool, summary: &str, detail: impl Display) -> Option<()> {
        if holds || !self.is_configuration { Some(()) } else { self.fail(summary, detail) }
    }

    pub fn warn(&mut self, summary: &str, detail: impl Display) {
        self.diags.warn(self.path.clone(), summary, format!("`{}` {detail}.", self.path));
    }

    /// A value that has to be there.
    pub fn known<'v, T>(&mut self, value: &'v Value<T>) -> Option<&'v T> {
        match value {
            Value::Null => self.fail("Missing value", "must not be null"),
            value => value.as_ref_option(),
        }
    }

    pub fn optional<V, T>(
        &mut self,
        value: &Value<V>,
        read: impl FnOnce(&mut Self, &Value<V>) -> Option<T>,
    ) -> Maybe<T> {
        if value.is_null() { Some(None) } else { read(self, value).map(Some) }
    }

    pub fn maybe_with<T, E: Display>(&mut self, value: &Text, parse: impl FnOnce(&str) -> Result<T, E>) -> Maybe<T> {
        self.optional(value, |input, value| input.parse_with(value, parse))
    }

    pub fn maybe_checked<E: Display>(&mut self, value: &Text, check: impl Fn(&str) -> Result<(), E>) -> Maybe<String> {
        self.optional(value, |input, value| input.checked(value, check))
    }

    pub fn maybe_number<T: TryFrom<i64>>(&mut self, value: &Number, range: RangeInclusive<i64>) -> Maybe<T> {
        self.optional(value, |input, value| input.number(value, range))
    }

    pub fn parse<T: FromStr<Err: Display>>(&mut self, value: &Text) -> Option<T> {
        self.parse_with(value, str::parse)
    }

    /// `parse`'s error is the fix, such as "write an address".
    pub fn parse_with<T, E: Display>(&mut self, value: &Text, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
        let text = self.known(value)?;
        parse(text).map_or_else(|fix| self.invalid(text, fix), Some)
    }

    /// Text that configuration has to spell in a certain way.
    pub fn checked<E: Display>(&mut self, value: &Text, check: impl FnOnce(&str) -> Result<(), E>) -> Option<String> {
        let text = self.known(value)?;
        match check(text) {
            Err(fix) if self.is_configuration => self.invalid(text, fix),
            _ => Some(text.clone()),
        }
    }

    pub fn text(&mut self, value: &Text) -> Option<String> {
        self.known(value).cloned()
    }

    pub fn number<T: TryFrom<i64>>(&mut self, value: &Number, range: RangeInclusive<i64>) -> Option<T> {
        let number = *self.known(value)?;
        let fits = T::try_from(number).ok().filter(|_| range.contains(&number) || !self.is_configuration);
        fits.or_else(|| {
            self.fail("Number out of range", format!("is {number}: give one from {} to {}", range.start(), range.end()))
        })
    }

    /// Null is the empty list.
    pub fn list<V, T>(
        &mut self,
        list: &Value<Vec<V>>,
        mut read: impl FnMut(&mut Input<'_>, &V) -> Option<T>,
    ) -> Option<Vec<T>> {
        let items: Vec<_> =
            list.iter().flatten().enumerate().map(|(index, item)| read(&mut self.index(index), item)).collect();
        items.into_iter().collect::<Option<_>>().filter(|_| !list.is_unknown())
    }

    pub fn each_with<T, E: Display>(&mut self, list: &Texts, parse: impl Fn(&str) -> Result<T, E>) -> Option<Vec<T>> {
        self.list(list, |input, item| input.parse_with(item, &parse))
    }

    pub fn each_checked<E: Display>(
        &mut self,
        list: &Texts,
        check: impl Fn(&str) -> Result<(), E>,
    ) -> Option<Vec<String>> {
        self.list(list, |input, item| input.checked(item, &check))
    }

    /// Null is the empty map.
    pub fn map<V, T>(
        &mut self,
        map: &Value<BTreeMap<String, V>>,
        mut read: impl FnMut(&mut Input<'_>, &str, &V) -> Option<T>,
    ) -> Option<BTreeMap<String, T>> {
        let entries: Vec<_> =
            map.iter().flatten().map(|(key, item)| Some((key.clone(), read(&mut self.key(key), key, item)?))).collect();
        entries.into_iter().collect::<Option<_>>().filter(|_| !map.is_unknown())
    }

    /// Patches, in which a null from a conditional is as good as an empty one.
    pub fn patches(&mut self, list: &Texts) -> Option<Vec<String>> {
        self.list(list, |input, patch| input.optional(patch, Input::text).map(Option::unwrap_or_default))
    }

    /// A map of text that `check` passes. A null entry counts as absent, so that it can be conditional.
    pub fn entries(
        &mut self,
        map: &TextMap,
        check: impl Fn(&str, &str) -> Result<(), String>,
    ) -> Option<BTreeMap<String, String>> {
        let entries = self.map(map, |input, key, value| input.maybe_checked(value, |text| check(key, text)))?;
        Some(entries.into_iter().filter_map(|(key, value)| Some((key, value?))).collect())
    }

    fn invalid<T>(&mut self, text: &str, fix: impl Display) -> Option<T> {
        let fix = fix.to_string();
        let fix = fix.trim_end_matches('.');
        let detail = if self.is_secret || text.len() > 200 {
            format!("is not valid: {fix}")
        } else {
            format!("is {text:?}: {fix}")
        };
        self.fail("Invalid value", detail)
    }
}
