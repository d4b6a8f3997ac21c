//! Has a released provider play each scene, and keeps what it stored.

use std::cell::OnceCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use talos_lab::Options;
use time::OffsetDateTime;
use time::format_description::well_known::Rfc3339;

use super::{CASES, Recording, STATE, fixtures, outcome, plan};
use crate::guests::servers::Sshd;
use crate::harness::{Cli, Project, end_leases};

/// Many boots long, so that whatever a scene set off has ended.
const REST: Duration = Duration::from_secs(3);

/// Gives a scene projects that run the released provider.
pub struct Recorder {
    provider: PathBuf,
    cli: Cli,
    /// Its directory is the storage of a scene's lab, so it has to last until the case is kept.
    pub sshd: OnceCell<Sshd>,
}

impl Recorder {
    pub fn project(&self, options: Options) -> Project {
        self.take(Project::with(self.cli, options))
    }

    /// For a project that has run nothing yet.
    pub fn take(&self, project: Project) -> Project {
        let link = project.path("plugins/talos/terraform-provider-talos");
        std::fs::remove_file(&link).unwrap();
        std::os::unix::fs::symlink(&self.provider, link).unwrap();
        project
    }

    /// The plan and the outcome are those of the scene's own lab, so that a replay also tests the saved site.
    fn keep(&self, project: &Project, case: &Path) {
        let write = |name: &str, text: &str| std::fs::write(case.join(name), text).unwrap();
        project.lab().clear_faults();
        std::thread::sleep(REST);
        project.lab().save(&case.join("site"));
        std::fs::create_dir(case.join("project")).unwrap();
        for (name, kept_as) in [("main.tf", "main.tf"), ("secrets.yaml", "secrets.yaml"), ("terraform.tfstate", STATE)]
        {
            if project.path(name).exists() {
                std::fs::copy(project.path(name), case.join("project").join(kept_as)).unwrap();
            }
        }
        let time = OffsetDateTime::now_utc().replace_nanosecond(0).unwrap().format(&Rfc3339).unwrap();
        let recording = Recording { cli: self.cli.program().into(), time };
        write("recording.json", &(serde_json::to_string_pretty(&recording).unwrap() + "\n"));

        end_leases(project.lab());
        let plan = plan::describe(project, false);
        write("plan.txt", &plan);
        if plan.lines().any(|line| line.starts_with("talos_") && !line.ends_with(": no-op")) {
            write("outcome.txt", &outcome::of_applying(project));
        }
    }
}

/// Records the cases that the folder `RELEASE` lacks, or only `RELEASE_CASE`, with the executable `RELEASE_PROVIDER`.
#[test]
#[ignore = "it writes fixtures, and needs a released provider"]
fn record() {
    let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("set {name}"));
    let provider = Path::new(&variable("RELEASE_PROVIDER")).canonicalize().unwrap();
    let (release, only) = (fixtures().join(variable("RELEASE")), std::env::var("RELEASE_CASE").ok());
    std::fs::create_dir_all(&release).unwrap();
    for &(name, cli, scene) in CASES {
        if release.join(name).exists() || only.as_ref().is_some_and(|only| only != name) {
            continue;
        }
        let (recorder, draft) = (
            Recorder { provider: provider.clone(), cli, sshd: OnceCell::new() },
            tempfile::tempdir_in(&release).unwrap(),
        );
        recorder.keep(&scene(&recorder), &draft.path().join(name));
        std::fs::rename(draft.path().join(name), release.join(name)).unwrap();
    }
}
