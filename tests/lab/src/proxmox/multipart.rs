//! pveproxy's upload parser, which is not a general multipart parser: it expects fixed parts in a fixed order.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::error::{ApiError, Result};

/// The parameters and the file of an upload.
pub fn parse(content_type: &str, body: &Bytes) -> Result<(BTreeMap<String, String>, Bytes)> {
    let refuse = |text: &str| ApiError::bare(500, text);
    let failed = || refuse("upload failed");
    // Quotes are not stripped, so a quoted boundary never matches.
    let boundary = content_type.split_once("boundary=").ok_or_else(failed)?.1.trim();
    let delimiter = format!("--{boundary}\r\n");
    let mut params = BTreeMap::new();
    let mut rest: &[u8] = body;

    for name in ["content", "checksum-algorithm", "checksum"] {
        if name == "checksum" && !params.contains_key("checksum-algorithm") {
            break;
        }
        let heading = format!("{delimiter}Content-Disposition: form-data; name=\"{name}\"\r\n");
        let Some(part) = rest.strip_prefix(heading.as_bytes()) else { continue };
        let part = part.strip_prefix(b"\r\n").or_else(|| Some(split(part, b"\r\n\r\n")?.1)).ok_or_else(failed)?;
        let (value, after) = split(part, b"\r\n").ok_or_else(failed)?;
        params.insert(name.to_owned(), String::from_utf8_lossy(value).into_owned());
        rest = after;
    }

    let heading = format!("{delimiter}Content-Disposition: ");
    let (headers, content) =
        rest.strip_prefix(heading.as_bytes()).and_then(|part| split(part, b"\r\n\r\n")).ok_or_else(failed)?;
    let headers = String::from_utf8_lossy(headers);
    let disposition = headers.lines().next().unwrap_or_default();
    // It is skipped in the search for its algorithm, and then missed.
    if disposition == "form-data; name=\"checksum\"" {
        return Err(ApiError::bare(400, "Bad Request"));
    }
    let Some((field, filename)) =
        disposition.strip_prefix("form-data; name=\"").and_then(|rest| rest.split_once("\"; filename=\""))
    else {
        return Err(refuse(&format!("wrong Content-Disposition '{disposition}' in multipart, expected 'form-data'")));
    };
    if field != "filename" {
        return Err(refuse(&format!("wrong field name '{field}' for file upload, expected 'filename'")));
    }
    params.insert("filename".into(), filename.trim_end_matches('"').into());

    // Only the closing delimiter ends the file, so any later part becomes part of it.
    let content = content.strip_suffix(b"\r\n").unwrap_or(content);
    let file = content.strip_suffix(format!("\r\n--{boundary}--").as_bytes()).ok_or_else(failed)?;
    Ok((params, body.slice_ref(file)))
}

fn split<'a>(bytes: &'a [u8], separator: &[u8]) -> Option<(&'a [u8], &'a [u8])> {
    let at = bytes.windows(separator.len()).position(|window| window == separator)?;
    Some((&bytes[..at], &bytes[at + separator.len()..]))
}
