//! A place in a config, set or not, with the checks that many rules share.

use std::cell::RefCell;
use std::collections::HashSet;
use std::hash::Hash;
use std::net::IpAddr;
use std::ops::RangeInclusive;

use ipnet::IpNet;

use super::super::address::{self, Url};
use super::super::cel::{self, Environment};
use super::super::problem::printable;
use super::super::{Findings, Problem};
use crate::talos::wrapped;
use crate::talos::yaml::{Node, Origin, Value};

/// A value or its absence. A problem with an absent value is blamed on whichever patch last touched its parent.
#[derive(Clone)]
pub(super) struct At<'a> {
    node: Option<&'a Node>,
    pub origin: Origin,
    pub path: String,
    findings: &'a RefCell<Findings>,
}

impl<'a> At<'a> {
    pub fn root(node: Option<&'a Node>, path: String, findings: &'a RefCell<Findings>) -> Self {
        Self { node, origin: node.map(|node| node.origin).unwrap_or_default(), path, findings }
    }

    fn child(&self, node: Option<&'a Node>, path: String) -> Self {
        Self { node, origin: node.map_or(self.origin, |node| node.origin), path, findings: self.findings }
    }

    fn join(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { [&self.path, key].join(".") }
    }

    /// Follows keys joined by dots.
    pub fn get(&self, path: &str) -> Self {
        let (mut node, mut origin) = (self.node, self.origin);
        for key in path.split('.') {
            node = node.and_then(|node| node.get(key));
            origin = node.map_or(origin, |node| node.origin);
        }
        Self { node, origin, path: self.join(path), findings: self.findings }
    }

    pub fn items(&self) -> impl Iterator<Item = Self> + use<'a> {
        let (list, items) = (self.clone(), self.node.map_or(&[][..], Node::items));
        items.iter().enumerate().map(move |(index, item)| list.child(Some(item), format!("{}[{index}]", list.path)))
    }

    pub fn entries(&self) -> impl Iterator<Item = (&'a str, Self)> + use<'a> {
        let (map, entries) = (self.clone(), self.node.map_or(&[][..], Node::entries));
        entries
            .iter()
            .map(move |entry| (entry.key.as_str(), map.child(Some(&entry.node), map.join(printable(&entry.key)))))
    }

    pub fn is_set(&self) -> bool {
        self.node.is_some_and(|node| node.value != Value::Null)
    }

    /// Whether this is unset, or an empty string, list or map.
    pub fn is_empty(&self) -> bool {
        self.node.is_none_or(|node| match &node.value {
            Value::Text(text) => text.is_empty(),
            Value::List(items) => items.is_empty(),
            Value::Map(entries) => entries.is_empty(),
            value => *value == Value::Null,
        })
    }

    pub fn is_true(&self) -> bool {
        self.node.is_some_and(|node| node.value == Value::Bool(true))
    }

    pub fn is_false(&self) -> bool {
        self.node.is_some_and(|node| node.value == Value::Bool(false))
    }

    /// Whether we made this value ourselves, from secrets that have been checked or are a placeholder.
    pub fn is_generated(&self) -> bool {
        self.origin.line.is_none()
    }

    /// The text; empty if unset.
    pub fn text(&self) -> &'a str {
        self.node.and_then(Node::as_str).unwrap_or_default()
    }

    /// The number, or a duration's nanoseconds; 0 if unset.
    pub fn int(&self) -> i128 {
        if let Some(Node { value: Value::Int(value), .. }) = self.node { *value } else { 0 }
    }

    pub fn error(&self, message: impl Into<String>) {
        self.findings.borrow_mut().errors.push(Problem::new(self.origin, &self.path, message));
    }

    pub fn warn(&self, message: impl Into<String>) {
        self.findings.borrow_mut().warnings.push(Problem::new(self.origin, &self.path, message));
    }

    pub fn error_if(&self, wrong: bool, message: &str) {
        if wrong {
            self.error(message);
        }
    }

    pub fn warn_if(&self, doubtful: bool, message: &str) {
        if doubtful {
            self.warn(message);
        }
    }

    /// Reports an empty value, and says whether there is one.
    pub fn require(&self) -> bool {
        self.error_if(self.is_empty(), "is required");
        !self.is_empty()
    }

    /// Reports a value that is not empty.
    pub fn forbid(&self, why: &str) {
        self.error_if(!self.is_empty(), why);
    }

    /// Tests a string if it is set.
    pub fn must_be(&self, what: &str, test: impl FnOnce(&'a str) -> bool) {
        if self.is_set() && !test(self.text()) {
            self.error(format!("must be {what}"));
        }
    }

    pub fn one_of(&self, names: &[&str]) {
        if self.is_set() && !names.contains(&self.text()) {
            self.error(format!("must be one of {}", names.join(", ")));
        }
    }

    pub fn within(&self, range: RangeInclusive<i128>) {
        if self.is_set() && !range.contains(&self.int()) {
            self.error(format!("must be from {} to {}", range.start(), range.end()));
        }
    }

    pub fn not_negative(&self) {
        self.error_if(self.int() < 0, "may not be negative");
    }

    pub fn at_least_seconds(&self, seconds: i128) {
        if self.is_set() && self.int() < seconds * 1_000_000_000 {
            self.error(format!("must be at least {seconds}s"));
        }
    }

    /// Reports each item of a list whose `key` repeats an earlier item's.
    pub fn unique<K: Hash + Eq>(&self, what: &str, key: impl Fn(&Self) -> K) {
        let mut seen = HashSet::new();
        for item in self.items().filter(|item| !seen.insert(key(item))) {
            item.error(format!("an earlier item has the same {what}; patches add to a list, and do not replace it"));
        }
    }

    pub fn ip(&self) {
        self.must_be("an IP address", |text| text.parse::<IpAddr>().is_ok());
    }

    pub fn cidr(&self) {
        self.must_be("a subnet, such as 192.0.2.0/24", |text| address::parse_cidr(text).is_some());
    }

    pub fn ip_or_cidr(&self) {
        self.must_be("an IP address, with or without a prefix length", is_ip_or_cidr);
    }

    /// A subnet or an address, which a leading `!` excludes.
    pub fn subnet_filter(&self) {
        let what = "a subnet or an address, such as 192.0.2.0/24 or \"!192.0.2.10\"";
        self.must_be(what, |text| is_ip_or_cidr(text.strip_prefix('!').unwrap_or(text)));
    }

    pub fn subnet_filters(&self) {
        self.items().for_each(|item| item.subnet_filter());
    }

    pub fn url(&self) -> Url {
        Url::parse(self.text()).unwrap_or_default()
    }

    /// A URL with a host and a possible port.
    pub fn endpoint(&self) {
        self.must_be("a URL with a host, such as https://example.com:6443", |_| {
            let url = self.url();
            let bare_ipv6 = url.host.matches(':').count() > 2 && !url.host.contains('[');
            let port_is_valid = url.port().is_empty() || url.port().parse::<u16>().is_ok_and(|port| port > 0);
            !url.hostname().is_empty() && !bare_ipv6 && port_is_valid
        });
    }

    pub fn scheme(&self, schemes: &[&str]) {
        if self.is_set() && !schemes.contains(&self.url().scheme.as_str()) {
            self.error(format!("must start with {}://", schemes.join(":// or ")));
        }
    }

    pub fn has_host(&self) {
        self.must_be("a URL with a host", |_| !self.url().hostname().is_empty());
    }

    /// The subnet, after reporting one that has host bits.
    pub fn network(&self) -> Option<IpNet> {
        let network = address::parse_cidr(self.text()).filter(|network| network.trunc() == *network);
        self.error_if(network.is_none(), "must be a subnet without host bits, such as 192.0.2.0/24");
        network
    }

    pub fn no_url_path(&self) {
        self.must_be("a URL without a path", |_| matches!(self.url().path.as_str(), "" | "/"));
    }

    /// A 256-bit key.
    pub fn key(&self) {
        self.must_be("32 bytes in base64", |text| wrapped::bytes(text).is_some_and(|bytes| bytes.len() == 32));
    }

    pub fn expression(&self, environment: Environment) {
        if let Some(Err(why)) = self.is_set().then(|| cel::check(self.text(), environment)) {
            self.error(format!("not a valid CEL expression: {why}"));
        }
    }

    /// A CEL expression that must be there.
    pub fn selector(&self, environment: Environment) {
        let why = "is required; a later patch to the same document erases it unless it repeats it";
        self.error_if(!self.is_set(), why);
        self.expression(environment);
    }
}

fn is_ip_or_cidr(text: &str) -> bool {
    address::parse_cidr(text).is_some() || text.parse::<IpAddr>().is_ok()
}
