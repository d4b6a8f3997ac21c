//! The CLI dies with its provider, so that whatever it had not saved is lost.

use talos_lab::{Effect, Rule};

use super::cli::kill;
use super::{Wanted, lab_options, watching};
use crate::harness::{Cli, Project, eventually};

#[test]
fn a_build_that_is_killed_after_each_step_ends_with_one_etcd_and_each_vm_once() {
    let steps = [
        Rule::proxmox("POST", "/download-url"),
        Rule::proxmox("POST", "/qemu$"),
        Rule::proxmox("POST", "/upload"),
        Rule::proxmox("POST", "/status/start"),
        Rule::proxmox("DELETE", "/content/"),
        Rule::talos("/Bootstrap"),
        Rule::proxmox("DELETE", "/content/"),
        Rule::kubernetes("GET", "/readyz"),
    ];
    let (mut project, mut wanted) = (Project::with(Cli::Tofu, lab_options()), Wanted::new(super::wanted::Shape::USUAL));
    for step in steps {
        let fault = project.lab().inject(step.clone().times(1), Effect::HoldReply);
        // An apply that ends before the step has said what to add.
        let mut said = Vec::new();
        while fault.hits() == 0 {
            assert!(said.len() < 3, "{step:?} was not reached: {}", said.join("\n"));
            project.set_env("TALOS_ALLOW_DESTROY", if wanted.may_destroy { "prod" } else { "" });
            let apply = project.configure(wanted.hcl()).start(&["apply", "-auto-approve"]);
            let group = format!("-{}", apply.id());
            let run = watching(Some(&fault), || kill(group), || apply.wait());
            wanted.heed(&run.never_says("bug in").stderr);
            said.push(run.stderr);
        }
        fault.release();
    }
    // The CLI saves its state on a timer, so the last kill may have lost finished nodes.
    let last = project.apply();
    if last.code != Some(0) {
        wanted.heed(&last.fails_with("The node exists already").stderr);
    }
    project.configure(wanted.hcl()).converge();
    eventually("the cluster is as configured", || wanted.check(project.lab()).is_ok());
    assert_eq!(project.lab().bootstrap_calls(), 1);
}
