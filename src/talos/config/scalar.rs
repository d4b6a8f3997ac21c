//! Reading and writing one scalar by its field's type.

use super::address::{self, Url};
use super::release::Dialect;
use super::schema::{Enum, Scalar};
use super::units;
use crate::talos::wrapped;
use crate::talos::yaml::{self, Node, Value};

impl Scalar {
    /// The value in the one form that Talos would write it back in, or else what was expected.
    pub fn read(self, node: &Node, dialect: Dialect) -> Result<Value, String> {
        self.try_read(node, dialect).ok_or_else(|| {
            let quoted = matches!(node.value, Value::Text(_));
            match self {
                Self::Int { .. } | Self::FileMode | Self::Bool if quoted => {
                    format!("expected {}, without quotes", self.expectation())
                }
                Self::Text if node.spelling().is_some() => "expected a string, not a date; put it in quotes".into(),
                _ if node.spelling().is_none() => format!("expected {}, not {}", self.expectation(), node.describe()),
                _ => format!("expected {}", self.expectation()),
            }
        })
    }

    fn try_read(self, node: &Node, dialect: Dialect) -> Option<Value> {
        let text = node.spelling()?;
        let text = text.as_ref();
        let keep_if = |valid: bool| valid.then(|| Value::Text(text.to_owned()));
        match self {
            Self::Text => keep_if(dialect.reads_dates_as_text || !matches!(*node.resolved(), Value::Plain(_))),
            Self::Cel => keep_if(true),
            Self::Bool => match *node.resolved() {
                Value::Bool(value) => Some(Value::Bool(value)),
                _ => yaml::old_bool(text).map(Value::Bool),
            },
            Self::Int { min, max } => integer(node, min, max, dialect).map(Value::Int),
            Self::FileMode => integer(node, 0, u32::MAX.into(), dialect).map(Value::Int),
            Self::Duration => (units::parse_duration(text))
                .filter(|_| dialect.reads_bare_zero_duration || matches!(*node.resolved(), Value::Text(_)))
                .map(|nanoseconds| Value::Int(nanoseconds.into())),
            Self::Enum(values) => values.find(text).map(text_value),
            Self::PortRange => port_range(node, text, dialect),
            Self::DiskSize => units::parse_bytes(text).map(|bytes| Value::Int(bytes.into())),
            Self::SizeMatcher => {
                let text = text.trim();
                let size = [">=", "<=", "==", ">", "<"].iter().find_map(|operator| text.strip_prefix(operator));
                units::parse_bytes(size.unwrap_or(text).trim()).map(|_| text_value(text))
            }
            _ if text.is_empty() => keep_if(true),
            Self::Url => Url::parse(text).map(text_value),
            Self::Ip => address::normalise_ip(text).map(Value::Text),
            Self::Cidr => address::parse_cidr(text).map(text_value),
            Self::IpPort => address::normalise_ip_port(text).map(Value::Text),
            Self::Mac => address::normalise_mac(text).map(Value::Text),
            Self::Base64 => wrapped::bytes(text).map(|_| Value::Text(text.replace(['\n', '\r'], ""))),
            Self::ByteSize | Self::ByteSizeOrPercent => {
                let size = text.strip_prefix('-').filter(|_| dialect.reads_negative_sizes).unwrap_or(text);
                keep_if(match size.strip_suffix('%').filter(|_| self == Self::ByteSizeOrPercent) {
                    Some(percent) => percent.parse().is_ok_and(|percent: f64| (0.0..=100.0).contains(&percent)),
                    None => units::parse_bytes(size).is_some(),
                })
            }
        }
    }

    /// What an unset field holds.
    pub fn zero(self) -> Value {
        match self {
            Self::Bool => Value::Bool(false),
            Self::Int { .. } | Self::FileMode | Self::Duration | Self::DiskSize | Self::PortRange => Value::Int(0),
            Self::Enum(values) => text_value(values.zero),
            _ => Value::Text(String::new()),
        }
    }

    /// The YAML for a value that [`Self::read`] gave.
    pub fn write(self, value: &Value) -> Value {
        match (self, value) {
            (Self::FileMode, Value::Int(mode)) => Value::Plain(format!("0o{mode:o}")),
            (Self::Duration, Value::Int(nanoseconds)) => Value::Text(units::format_duration(*nanoseconds)),
            (Self::DiskSize, Value::Int(bytes)) => {
                u64::try_from(*bytes).ok().and_then(units::format_bytes).map_or(Value::Int(*bytes), Value::Text)
            }
            _ => value.clone(),
        }
    }

    pub fn expectation(self) -> String {
        match self {
            Self::Text => "a string",
            Self::Bool => "true or false",
            Self::Int { min: i64::MIN, .. } => "a whole number",
            Self::Int { min, max } => return format!("a whole number from {min} to {max}"),
            Self::FileMode => "a file mode as a number, such as 0o644 (420 with `yamlencode`)",
            Self::Duration => "a duration with a unit up to hours, such as 90s or 1h30m",
            Self::Enum(values) => return one_of(values),
            Self::Url => "a URL, such as https://example.com:6443",
            Self::Ip => "an IP address",
            Self::Cidr => "an address with a prefix length, such as 192.0.2.0/24",
            Self::IpPort => "an IP address and a port, such as 192.0.2.1:51820",
            Self::Mac => "bytes in hex, such as 02:00:5e:00:53:01",
            Self::PortRange => "a port without quotes, or a range such as 30000-32767",
            Self::Base64 => "base64",
            Self::Cel => "a CEL expression as a string",
            Self::ByteSize | Self::DiskSize => "a size, such as 100GB or 2GiB",
            Self::ByteSizeOrPercent => "a size or a share, such as 100GB or 50%",
            Self::SizeMatcher => "a size with an optional comparison, such as '>= 100GB'",
        }
        .to_owned()
    }
}

fn text_value(text: impl ToString) -> Value {
    Value::Text(text.to_string())
}

fn one_of(values: Enum) -> String {
    let (numbers, words): (Vec<_>, Vec<_>) = values.names().partition(|name| name.parse::<u8>().is_ok());
    match (numbers.first(), numbers.last()) {
        (Some(first), Some(last)) => format!("one of {}, or {first} to {last}", words.join(", ")),
        _ => format!("one of {}", words.join(", ")),
    }
}

fn integer(node: &Node, min: i64, max: u64, dialect: Dialect) -> Option<i128> {
    let value = match *node.resolved() {
        Value::Int(value) => value,
        Value::Float(value) if value.is_finite() && (dialect.truncates_fractions || value.fract() == 0.0) => {
            value as i128
        }
        _ => return None,
    };
    (i128::from(min)..=i128::from(max)).contains(&value).then_some(value)
}

fn port_range(node: &Node, text: &str, dialect: Dialect) -> Option<Value> {
    if let Some(port) = integer(node, 0, u16::MAX.into(), dialect) {
        return Some(Value::Int(port));
    }
    let (low, high) = text.split_once('-').filter(|_| !text.contains('+'))?;
    let (low, high): (u16, u16) = (low.parse().ok()?, high.parse().ok()?);
    Some(if low == high { Value::Int(low.into()) } else { Value::Text(format!("{low}-{high}")) })
}
