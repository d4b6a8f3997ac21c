//! `terraform-provider-talos status`.

use talos_lab::{Effect, Rule};

use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, PROVIDER, Project, end_leases, eventually};

#[test]
fn it_shows_who_is_at_which_step_and_who_waits_for_whom() {
    let project = Project::with(Cli::Tofu, lab_options());
    let (lab, status) = (project.lab(), || project.tool(PROVIDER, &["status"]));
    status().succeeds().says("No VM here has this provider's marker");
    let cluster = Cluster::of(1, 2).on("w-1", "vm_id", "201").on("w-2", "vm_id", "202");
    project.configure(&cluster).apply().succeeds();
    status().succeeds().says("Cluster prod NAME VM HOST ROLE STATE cp-1").says("w-2 202 pve2 worker idle");

    let held = lab.inject(Rule::proxmox("POST", "/status/start").times(1), Effect::Hold);
    let apply = project.configure(cluster.on("w-", "cores", "4")).start(&["apply", "-auto-approve"]);
    eventually("both have said where they are", || {
        ["waits for", ": starting"].iter().all(|part| status().text().contains(part))
    });
    let (first, second) = if lab.vm("w-1").unwrap().running { ("w-2", "w-1") } else { ("w-1", "w-2") };
    let row = |name: &str| status().stdout.lines().find(|line| line.starts_with(name)).unwrap().to_owned();
    assert!(row(first).contains("restarting: starting VM 20") && row(second).ends_with(&format!("waits for {first}")));

    apply.signal("KILL");
    held.release();
    end_leases(lab);
    assert!(
        row(first).ends_with("left while restarting; the next apply goes on from there")
            && row(second).ends_with("idle")
    );
    project.converge();
    let calls = lab.requests().len();
    assert_eq!(status().text().matches("idle").count(), 3);
    assert!(lab.requests()[calls..].iter().all(|request| request.method == "GET"));
    assert!(lab.vms().iter().all(|vm| !vm.config["description"].contains("activity")));

    lab.host_offline("pve2");
    status().succeeds().says("cannot be read: 202");
    Project::offline(Cli::Tofu).tool(PROVIDER, &["status"]).fails_with("PROXMOX_VE_API_TOKEN");
}
