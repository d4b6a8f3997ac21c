//! The manual: its reference pages follow the schema, its examples are valid, and its links lead somewhere.

mod descriptions;
mod links;
mod reference;
pub mod schema;
mod snippets;

use std::path::{Path, PathBuf};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The text of a file of the repository.
fn read(path: impl AsRef<Path>) -> String {
    let path = path.as_ref();
    std::fs::read_to_string(repository().join(path)).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// The files at any depth of a folder of the repository, sorted.
fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for entry in repository().join(&folder).read_dir().unwrap().map(Result::unwrap) {
        let path = folder.as_ref().join(entry.file_name());
        if entry.file_type().unwrap().is_dir() {
            found.extend(files(path, extension));
        } else if path.extension().is_some_and(|own| own == extension) {
            found.push(path);
        }
    }
    found.sort();
    found
}

/// Every page of the manual.
fn pages() -> Vec<PathBuf> {
    [vec!["README.md".into(), "examples/README.md".into()], files("docs", "md")].concat()
}

#[track_caller]
fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "\n{}\n", faults.join("\n"));
}
