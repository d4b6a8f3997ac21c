//! What released versions stored still opens, and plans as it did. `tests/released/README.md` describes the folders.

mod markers;
mod outcome;
mod plan;
mod record;
mod scenes;

use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use talos_lab::{Options, SavedSite};
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use self::record::Recorder;
use crate::harness::{Cli, Project};

/// The state's name in a case, which git does not ignore.
const STATE: &str = "state.json";
/// From about this age a refresh renews the credentials that `talos_kubernetes` exports.
const RENEWAL_AGE: time::Duration = time::Duration::days(270);

type Scene = fn(&Recorder) -> Project;

/// Makes each of these scenes a case for the recorder, and a test of every release's recording of it.
macro_rules! cases {
    ($($scene:ident: $cli:ident),+ $(,)?) => {
        const CASES: &[(&str, Cli, Scene)] = &[$((stringify!($scene), Cli::$cli, scenes::$scene)),+];
        $(
            #[test]
            fn $scene() {
                replay_all(stringify!($scene));
            }
        )+
    };
}

// OpenTofu does not save the state after each resource, so Terraform plays the creations that are killed.
cases! {
    cluster: Tofu,
    guests: Terraform,
    snippets: Tofu,
    importing: Tofu,
    imported: Tofu,
    stopped: Tofu,
    mid_step: Tofu,
    unfinished: Terraform,
    waiting: Tofu,
    chosen: Terraform,
}

/// How a case was recorded.
#[derive(Serialize, Deserialize)]
struct Recording {
    cli: String,
    time: String,
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released")
}

fn entries(folder: &Path) -> Vec<PathBuf> {
    folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn releases() -> Vec<PathBuf> {
    entries(&fixtures()).into_iter().filter(|path| path.is_dir()).collect()
}

fn read(path: PathBuf) -> String {
    std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// A quick lab, whose listing of VMs soon shows what has happened.
fn lab_options() -> Options {
    let (boot, task, status_lag) = (Duration::from_millis(120), Duration::from_millis(10), Duration::from_millis(100));
    Options { boot, task, status_lag, ..Options::default() }
}

fn replay_all(name: &str) {
    let cases: Vec<_> = releases().into_iter().map(|release| release.join(name)).filter(|case| case.exists()).collect();
    assert!(!cases.is_empty(), "no release has recorded {name}");
    cases.iter().for_each(|case| replay(case));
}

fn replay(case: &Path) {
    let recording: Recording = serde_json::from_str(&read(case.join("recording.json"))).unwrap();
    let cli = [Cli::Tofu, Cli::Terraform].into_iter().find(|cli| cli.program() == recording.cli).unwrap();
    let site = SavedSite::open(&case.join("site"));
    let mut project = Project::with(cli, site.options(lab_options())).unjudged();
    project.set_env("TALOS_RENEWAL_CLOCK", &recording.time);
    project.lab().restore(&site);
    for file in entries(&case.join("project")) {
        let name = file.file_name().unwrap().to_str().unwrap();
        project.write(if name == STATE { "terraform.tfstate" } else { name }, &read(file.clone()));
    }

    let age = OffsetDateTime::now_utc() - OffsetDateTime::parse(&recording.time, &Rfc3339).unwrap();
    assert_recorded(case.join("plan.txt"), &plan::describe(&project, age > RENEWAL_AGE));
    assert!(project.lab().requests().iter().all(|request| request.method == "GET"), "the plan wrote to Proxmox");
    if case.join("outcome.txt").exists() {
        assert_recorded(case.join("outcome.txt"), &outcome::of_applying(&project));
    }
    assert_eq!(project.lab().report().violations, []);
}

#[track_caller]
fn assert_recorded(file: PathBuf, today: &str) {
    let released = read(file.clone());
    assert!(today == released, "{} says\n\n{released}\nbut this provider gives\n\n{today}", file.display());
}

#[test]
fn every_recorded_case_has_a_test() {
    for case in releases().iter().flat_map(|release| entries(release)) {
        assert!(CASES.iter().any(|(name, ..)| case.ends_with(name)), "no test opens {}", case.display());
    }
}
