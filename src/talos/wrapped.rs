//! Base64 as Go reads it, which may be wrapped over several lines.

use base64::prelude::{BASE64_STANDARD, Engine};

pub fn bytes(encoded: &str) -> Option<Vec<u8>> {
    BASE64_STANDARD.decode(String::from_iter(encoded.split('\n').flat_map(|line| line.split('\r')))).ok()
}

pub fn text(encoded: &str) -> Option<String> {
    String::from_utf8(bytes(encoded)?).ok()
}
