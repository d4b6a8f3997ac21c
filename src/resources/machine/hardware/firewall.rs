//! `firewall`.

use serde::{Deserialize, Serialize};
use tf_provider::value::Value;

use crate::proxmox::firewall::{Action, Firewall, Macro, Rule, Verdict};
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{Flag, Input, Text, Unset, maybe_text, text};

const LOG_LEVELS: [&str; 9] = ["nolog", "emerg", "alert", "crit", "err", "warning", "notice", "info", "debug"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct FirewallModel {
    input_policy: Text,
    output_policy: Text,
    rules: Value<Vec<Value<RuleModel>>>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct RuleModel {
    direction: Text,
    action: Text,
    enabled: Flag,
    interface: Text,
    protocol: Text,
    ports: Text,
    source_ports: Text,
    icmp_type: Text,
    source: Text,
    destination: Text,
    r#macro: Text,
    security_group: Text,
    log: Text,
    comment: Text,
}

impl FirewallModel {
    pub fn fill(&mut self) {
        self.input_policy.default_to("DROP");
        self.output_policy.default_to("ACCEPT");
    }

    pub fn parse(&self, input: &mut Input<'_>) -> Option<Firewall> {
        let input_policy = action(&mut input.at("input_policy"), &self.input_policy);
        let output_policy = action(&mut input.at("output_policy"), &self.output_policy);
        let rules = input.at("rules").list(&self.rules, |input, rule| input.known(rule)?.parse(input));
        Some(Firewall { input_policy: input_policy?, output_policy: output_policy?, rules: rules? })
    }
}

impl From<&Firewall> for FirewallModel {
    fn from(firewall: &Firewall) -> Self {
        let rules = firewall.rules.iter().map(|rule| Value::Value(rule.into())).collect();
        Self {
            input_policy: text(firewall.input_policy),
            output_policy: text(firewall.output_policy),
            rules: Value::Value(rules),
        }
    }
}

impl RuleModel {
    fn parse(&self, input: &mut Input<'_>) -> Option<Rule> {
        let mut field = |name, value: &Text, punctuation| input.at(name).maybe_checked(value, word(punctuation));
        let protocol = field("protocol", &self.protocol, "-");
        let ports = field("ports", &self.ports, ",:-");
        let source_ports = field("source_ports", &self.source_ports, ",:-");
        let icmp_type = field("icmp_type", &self.icmp_type, "-/");
        let source = field("source", &self.source, ".:/,-_+");
        let destination = field("destination", &self.destination, ".:/,-_+");
        let service = field("macro", &self.r#macro, "-_");
        let group = field("security_group", &self.security_group, "-_");
        let is_level = |level: &str| {
            if LOG_LEVELS.contains(&level) { Ok(()) } else { Err(format!("write one of: {}", LOG_LEVELS.join(", "))) }
        };
        let is_nic = |name: &str| {
            name.strip_prefix("net")
                .and_then(|at| at.parse::<u8>().ok())
                .map(drop)
                .ok_or("name a NIC by its position, such as net1")
        };
        let interface = input.at("interface").maybe_checked(&self.interface, is_nic);
        let log = input.at("log").maybe_checked(&self.log, is_level);
        let comment = input.at("comment").maybe_checked(&self.comment, syntax::comment);

        let verdict = match group? {
            Some(group) => {
                let own = [
                    &self.direction,
                    &self.action,
                    &self.protocol,
                    &self.ports,
                    &self.source_ports,
                    &self.icmp_type,
                    &self.source,
                    &self.destination,
                    &self.r#macro,
                    &self.log,
                ];
                let detail = "stands for that group's rules; beside it, set only `interface`, `enabled` and `comment`";
                input.at("security_group").require(
                    !own.iter().any(|field| field.is_value()),
                    "Conflicting rule",
                    detail,
                )?;
                Verdict::Group(group)
            }
            None => {
                let direction = input
                    .at("direction")
                    .parse_with(&self.direction.clone().or(text("in")), |text| text.to_lowercase().parse());
                let action = action(&mut input.at("action"), &self.action.clone().or(text("ACCEPT")));
                Verdict::Filter(direction?, action?)
            }
        };
        let (protocol, ports, source_ports, icmp_type) = (protocol?, ports?, source_ports?, icmp_type?);
        for (name, value) in [("ports", &ports), ("source_ports", &source_ports), ("icmp_type", &icmp_type)] {
            let detail =
                format!("needs `protocol` beside it, such as `{}`", if name == "icmp_type" { "icmp" } else { "tcp" });
            input.at(name).require(value.is_none() || protocol.is_some(), "Ports without a protocol", detail)?;
        }
        Some(Rule {
            verdict,
            is_enabled: self.enabled.or(true.into()).as_option()?,
            interface: interface?,
            protocol,
            ports: ports.as_deref().map(port_ranges),
            source_ports: source_ports.as_deref().map(port_ranges),
            icmp_type,
            source: source?,
            destination: destination?,
            r#macro: service?.map(Macro),
            log: log?.filter(|level| level != "nolog"),
            comment: comment?.map(|comment| comment.trim().to_owned()).filter(|comment| !comment.is_empty()),
        })
    }
}

impl From<&Rule> for RuleModel {
    fn from(rule: &Rule) -> Self {
        let (filter, group) = match &rule.verdict {
            Verdict::Filter(direction, action) => (Some((direction, action)), None),
            Verdict::Group(name) => (None, Some(name)),
        };
        Self {
            direction: maybe_text(filter.map(|(direction, _)| direction)),
            action: maybe_text(filter.map(|(_, action)| action)),
            protocol: rule.protocol.clone().into(),
            ports: rule.ports.clone().into(),
            enabled: (!rule.is_enabled).then_some(false).into(),
            interface: rule.interface.clone().into(),
            source_ports: rule.source_ports.clone().into(),
            icmp_type: rule.icmp_type.clone().into(),
            source: rule.source.clone().into(),
            destination: rule.destination.clone().into(),
            r#macro: maybe_text(rule.r#macro.as_ref().map(|name| &name.0)),
            security_group: maybe_text(group),
            log: rule.log.clone().into(),
            comment: rule.comment.clone().into(),
        }
    }
}

fn action(input: &mut Input<'_>, value: &Text) -> Option<Action> {
    input.parse_with(value, |text| text.to_uppercase().parse())
}

/// Proxmox writes a range as `2379:2380`; most people write `2379-2380`.
fn port_ranges(ports: &str) -> String {
    let is_numeric = |item: &str| item.chars().all(|c| c.is_ascii_digit() || c == '-');
    ports
        .split(',')
        .map(|item| if is_numeric(item) { item.replace('-', ":") } else { item.to_owned() })
        .collect::<Vec<_>>()
        .join(",")
}
