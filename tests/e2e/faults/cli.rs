//! The same cases through a real CLI.

use talos_lab::{Fault, Lab};

use super::{Runner, Wanted, watching};
use crate::harness::{Project, Run};

/// The plan is in a file. No two are taken for equal, so each is applied.
pub struct Saved;

impl PartialEq for Saved {
    fn eq(&self, _: &Self) -> bool {
        false
    }
}

impl Runner for Project {
    type Plan = Saved;
    type State = String;

    fn lab(&self) -> &Lab {
        self.lab()
    }

    fn plan(&mut self, wanted: &Wanted, fatal: Option<&Fault>) -> Result<Option<Saved>, String> {
        self.set_env("TALOS_ALLOW_DESTROY", if wanted.may_destroy { "prod" } else { "" });
        let mut arguments = vec!["plan", "-detailed-exitcode", "-out=plan"];
        if wanted.nodes.is_empty() {
            arguments.push("-destroy");
        } else {
            self.configure(wanted.hcl());
        }
        match run(self, &arguments, fatal) {
            Run { code: Some(0), .. } => Ok(None),
            Run { code: Some(2), .. } => Ok(Some(Saved)),
            Run { stderr, .. } => Err(stderr),
        }
    }

    fn save(&self) -> String {
        self.state().to_string()
    }

    fn restore(&mut self, state: String) {
        self.write("terraform.tfstate", &state);
    }

    fn exports(&mut self, _: &Wanted) -> Result<serde_json::Value, String> {
        self.run(&["apply", "-refresh-only", "-auto-approve"]).succeeds();
        Ok(self.instance("api")["attributes"].take())
    }

    fn apply(&mut self, _: &Wanted, _: &Saved, fatal: Option<&Fault>) -> Result<(), String> {
        match run(self, &["apply", "plan"], fatal) {
            Run { code: Some(0), .. } => Ok(()),
            Run { stderr, .. } => Err(stderr),
        }
    }
}

fn run(project: &Project, arguments: &[&str], fatal: Option<&Fault>) -> Run {
    let cli = project.start(arguments);
    let id = cli.id();
    watching(fatal, || kill_children(id), || cli.wait())
}

/// A CLI's only children are its providers.
fn kill_children(parent: u32) {
    for process in std::fs::read_dir("/proc").unwrap().flatten() {
        let status = std::fs::read_to_string(process.path().join("status")).unwrap_or_default();
        if status.lines().any(|line| line == format!("PPid:\t{parent}")) {
            kill(process.file_name().display());
        }
    }
}

/// Kills a process, or with a `-` before its id, its group.
pub fn kill(id: impl std::fmt::Display) {
    std::process::Command::new("sh").args(["-c", &format!("kill -KILL {id}")]).status().unwrap();
}
