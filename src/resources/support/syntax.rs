//! Forms of text that several attributes share. Each error says what to write instead.

use std::net::IpAddr;

use ipnet::IpNet;

pub fn ip(text: &str) -> Result<IpAddr, &'static str> {
    text.parse().map_err(|_| "write an IP address without a prefix, such as 192.0.2.1")
}

pub fn cidr(text: &str) -> Result<IpNet, &'static str> {
    text.parse().map_err(|_| "write an address with its prefix, such as 192.0.2.11/24")
}

pub fn dns_name(text: &str) -> Result<(), &'static str> {
    let is_label = |label: &str| {
        let plain = label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        plain && (1..=63).contains(&label.len()) && !label.starts_with('-') && !label.ends_with('-')
    };
    if text.len() <= 253 && text.split('.').all(is_label) {
        Ok(())
    } else {
        Err("write a DNS name: letters, digits and inner hyphens, in parts of at most 63 with dots between them")
    }
}

/// Letters, digits and the given punctuation, which is all that a property string can safely hold.
pub fn word(punctuation: &'static str) -> impl Fn(&str) -> Result<(), String> {
    move |text| {
        let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || punctuation.contains(c));
        if plain && !text.is_empty() {
            Ok(())
        } else {
            Err(format!("use only letters, digits and any of {punctuation}"))
        }
    }
}

pub fn line(text: &str) -> Result<(), &'static str> {
    if text.is_empty() || text.contains(char::is_control) { Err("give one line of text") } else { Ok(()) }
}

pub fn comment(text: &str) -> Result<(), &'static str> {
    if text.contains(char::is_control) { Err("keep it on one line") } else { Ok(()) }
}

/// An official extension's full name; its `siderolabs/` may be left out.
pub fn extension(text: &str) -> Result<String, String> {
    word("-_./")(text)?;
    Ok(if text.contains('/') { text.to_owned() } else { format!("siderolabs/{text}") })
}

pub fn duration(text: &str) -> Result<std::time::Duration, &'static str> {
    humantime::parse_duration(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .ok_or("write a duration such as 90s, 20m or 1h30m")
}

/// A path on this machine.
pub fn path(text: &str) -> Result<(), &'static str> {
    if text.starts_with('~') { Err("no shell expands the `~` here; write pathexpand(\"~/...\")") } else { Ok(()) }
}

/// Text that may have come from a file. One in UTF-16 can pass for UTF-8 with a NUL beside each letter.
pub fn plain_text(text: &str) -> Result<(), &'static str> {
    if text.contains('\0') { Err("it has NUL characters, as a file in UTF-16 does; save it as UTF-8") } else { Ok(()) }
}
