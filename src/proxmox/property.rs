//! Property strings: `[main value,]key=value,...`, with no quoting.

use std::collections::BTreeMap;

/// The options of one VM setting. Proxmox reorders and respells them, so compare these and never the text.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Properties(BTreeMap<String, String>);

impl Properties {
    /// Reads any text; a value without a key is stored under `main`.
    pub fn parse(text: &str, main: &str) -> Self {
        let parts = text.split(',').filter(|part| !part.is_empty());
        let pairs = parts.map(|part| part.split_once('=').unwrap_or((main, part)));
        Self(pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect())
    }

    /// The text, with the value of `main` first, and bare unless it would then read as something else.
    pub fn spell(&self, main: &str) -> String {
        let rest = self.0.iter().filter(|(key, _)| *key != main).map(|(key, value)| format!("{key}={value}"));
        let first = self.get(main).map(|value| match value.is_empty() || value.contains('=') {
            true => format!("{main}={value}"),
            false => value.to_owned(),
        });
        first.into_iter().chain(rest).collect::<Vec<_>>().join(",")
    }

    /// Whether text can be the value of an option without becoming further options.
    pub fn can_hold(value: &str) -> bool {
        !value.is_empty() && !value.chars().any(|c| c == ',' || c.is_control())
    }

    /// One option.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// One boolean option, in any of its spellings.
    pub fn flag(&self, key: &str) -> Option<bool> {
        boolean(self.get(key)?)
    }

    /// Sets an option.
    pub fn set(&mut self, key: &str, value: impl ToString) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    /// These options and one more, if it has a value.
    #[must_use]
    pub fn with(mut self, key: &str, value: Option<impl ToString>) -> Self {
        self.0.extend(value.map(|value| (key.to_owned(), value.to_string())));
        self
    }

    /// Takes an option out.
    pub fn remove(&mut self, key: &str) -> Option<String> {
        self.0.remove(key)
    }

    /// Every option, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    /// Turns `old` into `new` within these live options, and leaves alone those that neither mentions.
    pub fn rewrite(&mut self, old: &Self, new: &Self) {
        self.0.retain(|key, _| !old.0.contains_key(key));
        self.0.extend(new.0.clone());
    }

    /// Keeps the options with these names.
    pub fn retain(&mut self, is_kept: impl Fn(&str) -> bool) {
        self.0.retain(|key, _| is_kept(key));
    }

    /// Whether both have the same options, however they spell them.
    pub fn means(&self, other: &Self) -> bool {
        self.0.len() == other.0.len()
            && self.iter().all(|(key, value)| other.get(key).is_some_and(|other| same_value(value, other)))
    }
}

/// Whether two values differ at most in how they spell a boolean or a number.
pub(super) fn same_value(a: &str, b: &str) -> bool {
    let number = |text: &str| Some(text).filter(|text| text.len() < 12)?.parse::<f64>().ok();
    a == b || boolean(a).is_some_and(|a| Some(a) == boolean(b)) || number(a).is_some_and(|a| Some(a) == number(b))
}

impl From<BTreeMap<String, String>> for Properties {
    fn from(options: BTreeMap<String, String>) -> Self {
        Self(options)
    }
}

fn boolean(text: &str) -> Option<bool> {
    match text.to_ascii_lowercase().as_str() {
        "1" | "on" | "yes" | "true" => Some(true),
        "0" | "off" | "no" | "false" => Some(false),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn options_that_nobody_set_survive_a_rewrite() {
        let mut live = Properties::parse("lvm:vm-100-disk-0,backup=0,cache=writeback,size=32G", "file");
        live.rewrite(&Properties::parse("cache=writeback", ""), &Properties::parse("ssd=1", ""));
        assert_eq!(live.spell("file"), "lvm:vm-100-disk-0,backup=0,size=32G,ssd=1");
    }

    #[test]
    fn a_respelled_value_is_the_same_value() {
        let means = |a, b| Properties::parse(a, "file").means(&Properties::parse(b, "file"));
        assert!(means("x,ssd=on,mbps=1.50", "file=x,mbps=1.5,ssd=1"));
        assert!(!means("x,ssd=on", "x,ssd=0"));
        assert!(!means("x,ssd=on", "x,size=4G,ssd=1"));
        assert!(!means("std", "qxl"));
    }

    #[test]
    fn damaged_text_is_spelled_as_it_was_read_and_a_value_never_becomes_an_option() {
        for text in
            crate::fuzz::damaged(&["lvm:vm-100-disk-0,backup=0,size=32G", "virtio=02:00:00:00:00:01,bridge=vmbr0"])
        {
            let read = Properties::parse(&text, "file");
            assert_eq!(Properties::parse(&read.spell("file"), "file"), read, "{text:?}");
            let (_, value) = text.split_once(',').unwrap_or(("", &text));
            for key in ["file", "serial"].into_iter().filter(|_| Properties::can_hold(value)) {
                let written = Properties::default().with(key, Some(value));
                assert_eq!(Properties::parse(&written.spell("file"), "file"), written, "{value:?}");
            }
        }
    }
}
