//! The tables of `tests/lab/data` that keep what a witness said, for the tests that have no witness.

use std::path::{Path, PathBuf};

fn path(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/lab/data").join(name)
}

/// Checks a table against what a witness has just said. `REWRITE_FACTS=1` writes it instead.
#[track_caller]
pub fn confirm(name: &str, rows: &[String]) {
    if std::env::var_os("REWRITE_FACTS").is_some() {
        std::fs::write(path(name), rows.join("\n") + "\n").unwrap();
    }
    assert_matches(name, rows);
}

#[track_caller]
pub fn assert_matches(name: &str, rows: &[String]) {
    let stored = std::fs::read_to_string(path(name)).unwrap();
    let unequal: Vec<_> = stored.lines().zip(rows).filter(|(stored, row)| stored != row).collect();
    assert!(unequal.is_empty(), "as stored in {name}, and as answered now: {unequal:#?}");
    assert_eq!(stored.lines().count(), rows.len(), "rows of {name}");
}
