//! What the tests share: a working directory with a CLI, a lab behind it, and a cluster to describe.

mod cluster;
mod project;
mod run;

use std::sync::LazyLock;

pub use cluster::Cluster;
pub use project::{Cli, Project};
use regex::Regex;
pub use run::{Run, Running};

/// The provider that was just built.
pub const PROVIDER: &str = env!("CARGO_BIN_EXE_terraform-provider-talos");
/// What tells a plugin that the CLI has started it.
pub const COOKIE: (&str, &str) =
    ("TF_PLUGIN_MAGIC_COOKIE", "d602bf8f470bc67ca7faa0386276bbdd4330efaf76d1a219cb4d6991ca9872b2");

/// Runs each of these `fn(Cli)` as two tests, one per CLI.
macro_rules! with_both_clis {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            #[test]
            fn tofu() {
                super::$test(crate::harness::Cli::Tofu);
            }

            #[test]
            fn terraform() {
                super::$test(crate::harness::Cli::Terraform);
            }
        }
    )+};
}
pub(crate) use with_both_clis;

/// Where a program on `PATH` is.
pub fn tool(name: &str) -> std::path::PathBuf {
    let mut found = std::env::split_paths(&std::env::var_os("PATH").unwrap())
        .map(|directory| directory.join(name))
        .collect::<Vec<_>>();
    found.retain(|path| path.is_file());
    found.into_iter().next().unwrap_or_else(|| panic!("{name} is not on PATH; `make test` provides it"))
}

/// Waits for something that the lab does in its own time.
#[track_caller]
pub fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = std::time::Instant::now();
    while !holds() {
        assert!(start.elapsed().as_secs() < 120, "never happened: {what}");
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
}

/// Does what twenty seconds would do to the leases of a process that has gone.
pub fn end_leases(lab: &talos_lab::Lab) {
    static EXPIRY: LazyLock<Regex> = LazyLock::new(|| Regex::new(r#""expires":[0-9]+"#).unwrap());
    for vm in lab.vms() {
        lab.edit_notes(vm.id, |notes| EXPIRY.replace_all(notes, r#""expires":1"#).into_owned());
    }
}
