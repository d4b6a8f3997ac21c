//! Proxmox's parameter checking: typed values, and property strings made of them.

use std::collections::{BTreeMap, HashMap};
use std::sync::LazyLock;

use parking_lot::Mutex;
use regex::Regex;

pub const UNKNOWN: &str = "property is not defined in schema and the schema does not allow additional properties";
const MISSING: &str = "property is missing and it is not optional";

/// What a value may be.
#[derive(Clone, Copy)]
pub enum Kind {
    Text,
    MaxLength(usize),
    Bool,
    Int(i64, i64),
    Number,
    OneOf(&'static [&'static str]),
    Pattern(&'static str),
    /// One of the formats that Proxmox knows by name.
    Named(&'static str),
    /// A property string with the fields of all these groups. The very first field may be given without its key.
    Properties(&'static [&'static [Field]]),
}

pub const COUNT: Kind = Kind::Int(0, i64::MAX);
pub const POSITIVE: Kind = Kind::Int(1, i64::MAX);
pub const VMID: Kind = Kind::Named("pve-vmid");

#[derive(Clone, Copy)]
pub struct Field {
    /// Several names, separated by spaces, make several fields of one kind.
    names: &'static str,
    pub kind: Kind,
    required: bool,
    requires: Option<&'static str>,
}

pub const fn optional(names: &'static str, kind: Kind) -> Field {
    Field { names, kind, required: false, requires: None }
}

pub const fn required(name: &'static str, kind: Kind) -> Field {
    Field { required: true, ..optional(name, kind) }
}

impl Field {
    pub const fn requires(self, other: &'static str) -> Self {
        Self { requires: Some(other), ..self }
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.names.split(' ').any(|own| own == name)
    }
}

/// What is wrong with `values`, by name. `other` knows the names that are in no group.
pub fn problems(
    groups: &[&[Field]],
    values: &BTreeMap<String, String>,
    other: impl Fn(&str) -> Option<Kind>,
) -> BTreeMap<String, String> {
    let fields = || groups.iter().copied().flatten();
    let absent = fields().filter(|field| field.required && !values.contains_key(field.names));
    let mut problems: BTreeMap<_, _> = absent.map(|field| (field.names.into(), MISSING.into())).collect();
    for (name, value) in values {
        let field = fields().find(|field| field.is_called(name));
        let kind = field.map(|field| field.kind).or_else(|| other(name));
        if let Err(why) = kind.ok_or(UNKNOWN.into()).and_then(|kind| kind.check(value)) {
            problems.insert(name.clone(), qualified(name, &why));
        }
        if let Some(needed) = field.and_then(|field| field.requires).filter(|&needed| !values.contains_key(needed)) {
            problems.insert(needed.into(), format!("missing property - '{name}' requires this property"));
        }
    }
    problems
}

/// The faults inside a property string go by `PARAMETER.KEY`.
fn qualified(name: &str, why: &str) -> String {
    let lines = why.split_inclusive('\n').enumerate();
    lines.map(|(index, line)| if index == 0 || line == "\n" { line.into() } else { format!("{name}.{line}") }).collect()
}

impl Kind {
    pub fn check(self, value: &str) -> Result<(), String> {
        let mistyped = |kind| format!("type check ('{kind}') failed - got '{value}'");
        let why = match self {
            Self::MaxLength(limit) if value.chars().count() > limit => {
                format!("value may only be {limit} characters long")
            }
            Self::Bool if !["0", "1"].contains(&value) => mistyped("boolean"),
            Self::Number if !value.parse().is_ok_and(f64::is_finite) => mistyped("number"),
            Self::Int(min, max) => match value.parse::<i64>() {
                Err(_) => mistyped("integer"),
                Ok(number) if number < min => format!("value must have a minimum value of {min}"),
                Ok(number) if number > max => format!("value must have a maximum value of {max}"),
                Ok(_) => return Ok(()),
            },
            Self::OneOf(choices) if !choices.contains(&value) => {
                format!("value '{value}' does not have a value in the enumeration '{}'", choices.join(", "))
            }
            Self::Pattern(pattern) if !matches(pattern, value) => "value does not match the regex pattern".into(),
            Self::Named(format) => return super::check_named(format, value).map_err(invalid_format),
            Self::Properties(groups) => return Props::parse(groups, value).map(drop).map_err(invalid_format),
            _ => return Ok(()),
        };
        Err(why)
    }
}

fn invalid_format(why: String) -> String {
    format!("invalid format - {why}\n")
}

/// Whether the whole of `value` matches.
pub fn matches(pattern: &'static str, value: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<&str, Option<Regex>>>> = LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock();
    let regex = compiled.entry(pattern).or_insert_with(|| Regex::new(&format!("^(?:{pattern})$")).ok());
    regex.as_ref().is_some_and(|regex| regex.is_match(value))
}

/// The items of one of Proxmox's lists, which take any of three separators.
pub fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', ';', ' ']).filter(|item| !item.is_empty())
}

pub fn boolean(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

/// A parsed property string, such as `local-lvm:32,ssd=on`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Props(pub BTreeMap<String, String>);

impl Props {
    /// Reads a string that has already passed [`Props::parse`].
    pub fn read(text: &str, default_key: &str) -> Self {
        let pairs = text.split(',').filter(|part| !part.is_empty());
        let pairs = pairs.map(|part| part.split_once('=').unwrap_or((default_key, part)));
        Self(pairs.map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// Checks a string, and spells its booleans as 0 and 1.
    pub fn parse(groups: &[&[Field]], text: &str) -> Result<Self, String> {
        let fields = || groups.iter().copied().flatten();
        let mut values = BTreeMap::new();
        for part in text.split(',').filter(|part| !part.trim().is_empty()) {
            let (key, value) = part.split_once('=').unwrap_or((fields().next().map_or("", |field| field.names), part));
            if key.is_empty() || value.is_empty() {
                return Err("missing key in comma-separated list property".into());
            }
            let is_flag = fields().any(|field| field.is_called(key) && matches!(field.kind, Kind::Bool));
            let value = boolean(value).filter(|_| is_flag).map_or(value, |on| if on { "1" } else { "0" });
            if values.insert(key.to_owned(), value.to_owned()).is_some() {
                return Err(format!("duplicate key in comma-separated list property: {key}"));
            }
        }
        let problems = problems(groups, &values, |_| None);
        if problems.is_empty() {
            return Ok(Self(values));
        }
        Err(problems.iter().fold("format error".into(), |text, (key, why)| format!("{text}\n{key}: {why}")))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn flag(&self, key: &str) -> bool {
        self.get(key).and_then(boolean).unwrap_or(false)
    }

    pub fn set(&mut self, key: &str, value: impl Into<String>) {
        self.0.insert(key.into(), value.into());
    }

    /// `first`, then the properties in alphabetical order, as Proxmox rewrites drives and NICs.
    pub fn print(&self, first: &str) -> String {
        self.0.iter().fold(first.into(), |text, (key, value)| format!("{text},{key}={value}"))
    }
}
