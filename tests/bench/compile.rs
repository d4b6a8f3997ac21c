//! What a newcomer waits for, from a fresh clone of the last commit and of the first release.

use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::harness::{Running, tool};
use crate::table::{Goal, Table};

const FIRST_RELEASE: &str = "e50618d";

/// Runs a command in a fresh clone, whose crates are downloaded first. Returns the clone and the seconds of CPU.
fn in_clone(commit: &str, command: &[&str]) -> (TempDir, f64) {
    let clone = TempDir::new().unwrap();
    let run = |program: &Path, arguments: &[&str]| {
        let mut command = Command::new(program);
        // Cargo's own variables would be a newcomer's no more than this checkout's target directory is.
        let kept = std::env::vars().filter(|(name, _)| {
            name == "CARGO_HOME" || !["CARGO", "AWS_LC", "MAKE"].iter().any(|start| name.starts_with(start))
        });
        Running::start(command.args(arguments).current_dir(&clone).env_clear().envs(kept)).wait_patiently().succeeds();
    };
    run(&tool("git"), &["clone", "--quiet", env!("CARGO_MANIFEST_DIR"), "."]);
    run(&tool("git"), &["checkout", "--quiet", commit]);
    run(&tool("cargo"), &["fetch", "--locked"]);
    run(&tool("time"), &[&["-o", "cpu", "-f", "%U %S"], command].concat());
    let times = std::fs::read_to_string(clone.path().join("cpu")).unwrap();
    (clone, times.split_whitespace().map(|seconds| seconds.parse::<f64>().unwrap()).sum())
}

pub fn demo(table: &mut Table) {
    let [now, then] = ["HEAD", FIRST_RELEASE].map(|commit| in_clone(commit, &["make", "demo"]).1);
    table.add("`make demo`: CPU, against the first release", "s", (now, Some(then)), Goal::Share(0.7));
}

pub fn release(table: &mut Table) {
    let [now, then] = ["HEAD", FIRST_RELEASE].map(|commit| {
        let (clone, cpu) =
            in_clone(commit, &["cargo", "build", "--locked", "--release", "--bin", "terraform-provider-talos"]);
        (cpu, clone.path().join("target/release/terraform-provider-talos").metadata().unwrap().len() as f64 / 1e6)
    });
    table.add("Release build: CPU, against the first release", "s", (now.0, Some(then.0)), Goal::Share(0.6));
    table.add("Stripped binary, against the first release", "MB", (now.1, Some(then.1)), Goal::AtMost(20.0));
}
