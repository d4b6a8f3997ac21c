//! The modules of `lifecycle` and `resources` import in the order that `docs/architecture.md` gives.

use std::path::{Path, PathBuf};

use regex::Regex;

/// A module may use those of earlier rows, and none of its own row.
const LIFECYCLE: &[&[&str]] = &[
    &["error"],
    &["spec"],
    &["decide"],
    &["operation"],
    &["datacenter", "unmanaged"],
    &["host"],
    &["vm"],
    &["cluster"],
    &["node"],
    &["campaign"],
];
const RESOURCES: &[&[&str]] = &[
    &["support"],
    &["shared"],
    &["machine"],
    &[
        "actions",
        "bridge",
        "cluster",
        "functions",
        "image",
        "kubernetes",
        "node",
        "provider",
        "siderolabs",
        "snippet",
        "vm",
    ],
];

fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}

/// Each file under `src/ROOT` but its `mod.rs`, as the path of its module and its text without unit tests.
fn modules(root: &str) -> Vec<(Vec<String>, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(root);
    let module = |file: PathBuf| {
        let relative = file.strip_prefix(&root).unwrap().with_extension("");
        let path = relative.iter().map(|part| part.to_str().unwrap().to_owned()).filter(|part| part != "mod");
        let text = std::fs::read_to_string(&file).unwrap();
        (path.collect::<Vec<_>>(), text.split("mod tests {").next().unwrap().to_owned())
    };
    files(&root).into_iter().map(module).filter(|(path, _)| !path.is_empty()).collect()
}

/// The names directly below `root` that the module at `path` mentions, by `crate::` or by `super::`.
fn mentioned(root: &str, path: &[String], text: &str) -> Vec<String> {
    let start = format!(r"(?:crate::{root}::|[^:](?:super::){{{}}})", path.len());
    let names = Regex::new(&format!(r"{start}(\w+|\{{[^;]*)")).unwrap();
    let first = Regex::new(r"(?:^|[{,]\s*)(\w+)").unwrap();
    let lists = names.captures_iter(text).map(|found| found.get(1).unwrap().as_str());
    lists.flat_map(|list| first.captures_iter(list).map(|name| name[1].to_owned())).collect()
}

#[test]
fn each_module_imports_only_those_before_it() {
    for (root, order) in [("lifecycle", LIFECYCLE), ("resources", RESOURCES)] {
        let row = |name: &str| order.iter().position(|row| row.contains(&name));
        let (mut imports, mut faults) = (0, Vec::new());
        for (path, text) in modules(root) {
            let own = row(&path[0]).unwrap_or_else(|| panic!("{root}::{} has no place in the order", path[0]));
            for name in mentioned(root, &path, &text).iter().filter(|name| **name != path[0]) {
                imports += usize::from(row(name).is_some());
                faults.extend(row(name).filter(|row| *row >= own).map(|_| format!("{} uses {name}", path.join("::"))));
            }
        }
        assert!(imports > 50 && faults.is_empty(), "of {imports} imports in {root}: {faults:#?}");
    }
}

#[test]
fn the_root_of_lifecycle_gives_no_way_around_the_order() {
    let root = std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/src/lifecycle/mod.rs")).unwrap();
    let exports = Vec::from_iter(root.lines().filter(|line| line.contains("use ")).map(|line| line.split("::").nth(1)));
    assert_eq!(exports, [Some("error")]);
}

#[test]
fn data_and_decisions_have_no_client_and_no_clock() {
    let impure = Regex::new(r"\b(async|tokio|Instant|SystemTime|Client|Dialer)\b").unwrap();
    for (path, text) in ["lifecycle/spec", "lifecycle/decide"].into_iter().flat_map(modules) {
        assert_eq!(impure.find(&text).map(|found| found.as_str()), None, "in {path:?}");
    }
}
