//! The tables have to keep up with the provider: with each call that it makes, and each text that it looks for.

use std::collections::BTreeSet;
use std::path::Path;

use regex::Regex;
use talos_lab::Pve;

use super::TOPICS;
use super::table::Table;
use crate::witness::proxmox::host::shell;

/// What Proxmox says only when a worker dies as it is forked, and when work under a cluster lock takes over a minute.
const UNPROVOKED: [&str; 2] = ["got no worker upid", "command timed out"];

/// The provider's code without its unit tests and its line breaks.
fn source(folder: &Path) -> String {
    let entries = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let code = |path: &Path| match std::fs::read_to_string(path) {
        Ok(text) => text.split("#[cfg(test)]\nmod tests").next().unwrap().lines().map(str::trim).collect(),
        Err(_) if path.is_dir() => source(path),
        Err(_) => String::new(),
    };
    entries.map(|path| code(&path)).collect()
}

fn quoted(text: &str) -> impl Iterator<Item = &str> {
    text.split('"').skip(1).step_by(2)
}

#[test]
fn the_tables_have_every_call_that_the_provider_makes() {
    let source = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/proxmox"));
    let steps = TOPICS.iter().flat_map(|topic| Vec::from_iter(Table::read(topic).steps()));
    let sent = Vec::from_iter(steps.map(|step| format!("{} {}", step.method.to_lowercase(), step.path)));
    let call = Regex::new(r"(?:Request::(get|put|post|delete)\()?(segments!\[|self\.path\(&\[)([^\]]*)\]").unwrap();
    let patterns = BTreeSet::from_iter(call.captures_iter(&source).filter_map(|call| {
        let segments = call[3].split(',').filter(|segment| !segment.is_empty());
        let path: String = segments.map(|segment| format!("/{}", quoted(segment).next().unwrap_or("[^/]+"))).collect();
        let vm = if call[2].starts_with("self") { "/nodes/[^/]+/qemu/[0-9]+" } else { "" };
        // A path that is built apart from its request counts with any method.
        let method = call.get(1).map_or("[a-z]+", |method| method.as_str());
        (!call[3].contains('$')).then(|| format!("^{method} {vm}{path}$"))
    }));
    assert!(patterns.len() > 40, "the calls are no longer written as this test expects: {patterns:?}");
    let is_sent = |pattern: &String| Regex::new(pattern).is_ok_and(|call| sent.iter().any(|line| call.is_match(line)));
    assert_eq!(Vec::from_iter(patterns.into_iter().filter(|pattern| !is_sent(pattern))), [""; 0]);
}

#[test]
fn both_releases_have_said_every_text_that_the_provider_looks_for() {
    let source = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src"));
    let looked_for = r#"\.says\("[^"]*"|\[[^\[\]]*\]\.iter\(\)\.any\(\|text\| self\.says|const READ_ONLY[^=]*=[^;]*"#;
    let looked_for = Regex::new(looked_for).unwrap();
    let texts = BTreeSet::from_iter(looked_for.find_iter(&source).flat_map(|found| quoted(found.as_str())));
    assert!(texts.contains("no quorum"), "the texts are no longer written as this test expects: {texts:?}");
    for release in [Pve::V8, Pve::V9] {
        let answers = TOPICS.iter().flat_map(|topic| Table::read(topic).stored(release));
        let said: String = answers
            .flat_map(|(_, answer)| ["reason", "errors", "task"].map(|field| answer[field].to_string()))
            .collect();
        let unheard = BTreeSet::from_iter(texts.iter().copied().filter(|text| !said.contains(text)));
        assert_eq!(unheard, BTreeSet::from(UNPROVOKED), "{release:?}");
    }
}

#[test]
#[ignore = "make witness"]
fn proxmox_has_the_texts_that_no_request_provokes() {
    for text in UNPROVOKED {
        assert_ne!(shell(&format!("grep -rh 'die .*{text}' /usr/share/perl5/PVE")), "");
    }
}
