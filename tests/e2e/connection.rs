//! Reaching Proxmox, and plans while something does not answer.

use std::time::Duration;

use talos_lab::{Effect, Rule};

use crate::harness::{Cli, Cluster, Project, with_both_clis};

with_both_clis!(a_plan_asks_a_dead_node_once_and_never_waits);

#[test]
fn an_unknown_certificate_is_refused_with_its_fingerprint_ready_to_paste() {
    let mut project = Project::new(Cli::Tofu);
    project.unset_env("PROXMOX_VE_CA_FILE");
    let line = |fingerprint: &str| format!("fingerprints = [\"{fingerprint}\"]");
    let trusting = |line: &str| Cluster::of(1, 0).and(&format!("provider \"talos\" {{ proxmox = {{ {line} }} }}"));
    let pinned = line(&project.lab().fingerprint());

    project.configure(Cluster::of(1, 0)).plan().fails_with(&pinned);
    project.configure(trusting(&line(&"AB".repeat(32)))).plan().fails_with("is not trusted");
    assert_eq!(project.lab().requests(), []);
    project.configure(trusting(&pinned)).plan().succeeds();
    project.configure(trusting("insecure = true")).plan().succeeds();
}

#[test]
fn a_password_login_builds_a_cluster_through_the_next_endpoint() {
    let mut project = Project::new(Cli::Tofu);
    project.unset_env("PROXMOX_VE_API_TOKEN");
    project.set_env("PROXMOX_VE_USERNAME", "terraform@pve");
    project.set_env("PROXMOX_VE_PASSWORD", "hunter2");
    project.lab().host_offline("pve1");
    project.configure(Cluster::of(1, 0).on("cp-1", "host", r#""pve2""#));
    project.plan().fails_with("PROXMOX_VE_PASSWORD").never_says("hunter2");
    assert_eq!(project.lab().requests().len(), 1, "a wrong password is tried once");

    project.set_env("PROXMOX_VE_PASSWORD", project.lab().password("terraform@pve"));
    let expired = project
        .lab()
        .inject(Rule::proxmox("POST", "/status/start").times(1), Effect::refuse(401, "Authentication failed!"));
    project.converge();
    assert_eq!(expired.hits(), 1);
    project.tear_down();
}

#[test]
fn a_failed_task_shows_its_log() {
    let project = Project::new(Cli::Tofu);
    project.lab().inject(Rule::factory("GET", "/image/"), Effect::refuse(404, "no such image"));
    project
        .configure(Cluster::of(1, 0))
        .apply()
        .fails_with("While fetching local:import/")
        .says("The end of its log")
        .says("TASK ERROR");
    assert!(project.instance("cp-1").is_null());
}

fn a_plan_asks_a_dead_node_once_and_never_waits(cli: Cli) {
    let project = Project::new(cli);
    let lab = project.lab();
    let cluster = Cluster::of(1, 1).on("w-1", "network", "null").kubernetes("wait_for", r#""ready""#);
    project.configure(&cluster).apply().succeeds();
    for name in ["cp-1", "w-1"] {
        lab.kill_agent(name);
        lab.black_hole(name);
    }
    let before = lab.requests().len();
    project
        .run(&["plan", "-detailed-exitcode"])
        .succeeds()
        .says("Node cp-1 does not answer")
        .says("Node w-1 does not answer");
    let requests = lab.requests().split_off(before);
    assert_eq!(requests.iter().filter(|request| request.path.contains("/agent/")).count(), 1);
    assert!(requests.iter().all(|request| request.method == "GET"));

    project.configure(cluster.with("w-2")).plan().succeeds().says("1 to add, 1 to change, 0 to destroy");
}

#[test]
fn a_plan_ends_when_a_node_is_silent_and_proxmox_is_slow_to_show_its_vms() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    project.configure(Cluster::of(1, 0)).apply().succeeds();
    lab.black_hole("cp-1");
    // More than the provider reads at once.
    let held = Vec::from_iter((900..920).map(|id| {
        lab.plant_vm(id, "pve1", &[]);
        lab.inject(Rule::proxmox("GET", &format!("/nodes/pve1/qemu/{id}/config")), Effect::Hold)
    }));
    let plan = project.start(&["plan"]);
    assert!(held[0].wait_until_hit(Duration::from_secs(60)));
    // The node's time to answer runs out meanwhile.
    std::thread::sleep(Duration::from_millis(1500));
    held.iter().for_each(|fault| fault.release());
    plan.wait().succeeds().says("Node cp-1 does not answer");
}

#[test]
fn only_proof_of_absence_drops_a_node() {
    let mut project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(1, 2)).apply().succeeds();
    let unchanged = |project: &Project, warning| {
        project.run(&["plan", "-detailed-exitcode"]).succeeds().says(warning);
    };

    project.lab().revoke("VM.Audit");
    unchanged(&project, "lacks the privilege VM.Audit");
    project.lab().grant("VM.Audit");
    project.lab().host_offline("pve2");
    unchanged(&project, "Node w-2 could not be refreshed");
    project.lab().host_online("pve2");
    let endpoints = project.lab().endpoints().join(",");
    project.set_env("PROXMOX_VE_ENDPOINT", "https://127.0.0.1:1");
    unchanged(&project, "No Proxmox endpoint answered");
    project.set_env("PROXMOX_VE_ENDPOINT", endpoints);

    project.lab().delete_vm("w-1");
    project.converge().says("1 added, 1 changed, 0 destroyed");
    assert_eq!((project.lab().vms().len(), project.lab().bootstrap_calls()), (3, 1));
}

#[test]
fn the_log_tells_what_each_node_does_and_holds_no_secret() {
    let mut project = Project::new(Cli::Tofu);
    project.set_env("TF_LOG", "trace");
    let applied = project.configure(Cluster::of(1, 1)).apply();
    applied
        .succeeds()
        .says("[INFO] provider.terraform-provider-talos: w-1: starting VM")
        .says("prod: bootstrapping etcd on cp-1");

    let (token, secrets) =
        (project.lab().api_token(), project.instance("prod")["attributes"]["machine_secrets"].clone());
    applied.never_says(token.rsplit('=').next().unwrap());
    for pointer in
        ["/cluster/secret", "/secrets/bootstrap_token", "/trustdinfo/token", "/certs/os/key", "/certs/k8s/key"]
    {
        applied.never_says(secrets.pointer(pointer).unwrap().as_str().unwrap());
    }
}
