//! Evaluating a disk selector. The `cel` crate computes; it knows no types, so our checker reads the text first.

use std::str::FromStr;
use std::sync::Arc;

use ::cel::{Context, Program, Value};
use serde::Serialize;

use super::tokens::{self, Token};
use super::types::UNITS;
use super::{Environment, check};
use crate::expression::{self, MAX_LENGTH};

/// A CEL condition on `disk`, such as `disk.size > 10u * GB`, whose names and types have been checked.
#[derive(Clone, Debug)]
pub struct DiskSelector {
    source: String,
    names_system_disk: bool,
}

impl FromStr for DiskSelector {
    type Err = String;

    /// An empty text selects every disk.
    fn from_str(text: &str) -> Result<Self, String> {
        let text = if text.is_empty() { "true" } else { text };
        if text.len() > MAX_LENGTH {
            return Err(format!("keep it within {MAX_LENGTH} bytes"));
        }
        check(text, Environment::Disk)?;
        let tokens = tokens::split(text)?;
        let mut source = text.to_owned();
        // To Talos a disk is a protobuf message, which `has` a field unless that is empty. Here it is a map.
        for window in tokens.windows(3) {
            if let [Token::Name(name @ "has"), Token::Symbol("("), Token::Name("disk")] = window {
                let start = name.as_ptr().addr() - text.as_ptr().addr();
                source.replace_range(start..start + name.len(), "set");
            }
        }
        Ok(Self { source, names_system_disk: tokens.contains(&Token::Name("system_disk")) })
    }
}

impl DiskSelector {
    /// Whether it reads `system_disk`, which [`Self::select`] takes to be false.
    pub fn names_system_disk(&self) -> bool {
        self.names_system_disk
    }

    /// The disks for which it holds, in their order.
    pub fn select<D: Serialize + Send>(&self, disks: Vec<D>) -> Result<Vec<D>, String> {
        expression::with(&self.source, |program, context| Self::filter(program, context, disks))
    }

    fn filter<D: Serialize>(program: &Program, mut context: Context<'_, '_>, disks: Vec<D>) -> Result<Vec<D>, String> {
        let glob = |pattern: Arc<String>, text: Arc<String>| glob(&pattern, &text);
        context
            .add_function("glob", glob)
            .and(context.add_function("set", is_set))
            .map_err(|error| error.to_string())?;
        context.add_variable_from_value("system_disk", false);
        for (base, units) in [1000_u64, 1024].into_iter().zip(UNITS.chunks(6)) {
            for (power, unit) in (1..).zip(units) {
                context.add_variable_from_value(*unit, Value::UInt(base.pow(power)));
            }
        }
        let mut selected = Vec::new();
        for disk in disks {
            context.add_variable("disk", &disk).map_err(|error| error.to_string())?;
            match program.execute(&context).map_err(|error| error.to_string())? {
                Value::Bool(holds) => selected.extend(holds.then_some(disk)),
                _ => return Err("it must give a bool".into()),
            }
        }
        Ok(selected)
    }
}

fn is_set(field: Value) -> bool {
    match field {
        Value::String(text) => !text.is_empty(),
        Value::List(items) => !items.is_empty(),
        other => !matches!(other, Value::UInt(0) | Value::Bool(false)),
    }
}

/// `*` is any run of characters, and nothing else is special.
fn glob(pattern: &str, text: &str) -> bool {
    let Some((first, pattern)) = pattern.split_once('*') else { return pattern == text };
    let (middle, last) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let inner = text.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    inner.and_then(|inner| middle.split('*').try_fold(inner, |rest, part| Some(rest.split_once(part)?.1))).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::talos::api::Disk;

    fn select(selector: &str) -> Result<String, String> {
        let disk = |name: &str, size| Disk { dev_path: name.into(), size, ..Disk::default() };
        let disks = vec![
            Disk { model: "QEMU HARDDISK".into(), symlinks: vec!["/dev/disk/by-id/x".into()], ..disk("a", 20 << 30) },
            Disk { rotational: true, serial: "data".into(), ..disk("b", 2_000_000_000_000) },
            Disk { cdrom: true, transport: "ata".into(), ..disk("c", 0) },
        ];
        Ok(selector.parse::<DiskSelector>()?.select(disks)?.into_iter().map(|disk| disk.dev_path).collect())
    }

    #[test]
    fn selectors_mean_what_they_do_in_talos() {
        for (selector, expected) in [
            ("", "abc"),
            ("disk.size > 10u * GB && !disk.rotational", "a"),
            ("disk.size == 20u * GiB || disk.size == 2u * TB", "ab"),
            ("disk.size < EiB && kB < KiB && disk.transport in ['ata', 'usb']", "c"),
            ("disk.symlinks.exists(link, link.startsWith('/dev/disk/by-id/'))", "a"),
            (
                "disk.model.matches('^QEMU') && glob('Q*HARD*K', disk.model) && !glob('QEMU H*HARDDISK', disk.model)",
                "a",
            ),
            ("glob('*', disk.serial) && !glob('d?ta', disk.serial)", "abc"),
            ("has(disk.serial) || has(disk.symlinks) // has(disk", "ab"),
            ("!has(disk.size) && size('has(disk') == 8", "c"),
            ("system_disk", ""),
            (&format!("0{} > 0", "+1".repeat(90)), "abc"),
        ] {
            assert_eq!(select(selector).as_deref(), Ok(expected), "{selector}");
        }
    }

    #[test]
    fn a_selector_that_cannot_be_computed_is_an_error() {
        for selector in ["GB / disk.size > 1u", "disk.symlinks[0] == ''", "disk.model.matches('(')", "dyn(1)", " "] {
            assert!(select(selector).is_err(), "{selector}");
        }
        assert!(select(&format!("0{} > 0", "+1".repeat(2000))).is_err());
        assert!(select(&"true && ".repeat(1000)).unwrap_err().contains("4096"));
    }
}
