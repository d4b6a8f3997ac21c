//! The way back from a state that is gone, by the guide's steps.

use regex::Regex;

use super::from_guide;
use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project};

#[test]
fn the_guides_steps_give_an_empty_plan_with_no_reboot() {
    let mut project = Project::with(Cli::Tofu, lab_options());
    let cluster =
        Cluster::of(1, 1).on("w-1", "data_disks", "{ ceph = { size_gib = 10 } }").on("w-1", "install_generation", "3");
    project.configure(&cluster).apply().succeeds();
    let cluster = cluster.set("vip", "local.ip[20]").versions("1.13.4", "1.34.3");
    for _ in 0..2 {
        project.configure(&cluster).apply().succeeds();
    }
    project.set_env("TALOSCONFIG", project.output_file("talosconfig"));
    ["terraform.tfstate", "terraform.tfstate.backup"]
        .into_iter()
        .for_each(|file| std::fs::remove_file(project.path(file)).unwrap());
    let (lab, reboots) = (project.lab(), project.lab().report().reboots);

    project.tool("sh", &["-ec", &from_guide("lifetime", "A lost state", "sh")]).succeeds();
    let cluster = cluster.and(r#"provider "talos" { cluster_secrets = { prod = file("secrets.yaml") } }"#);
    let failure = project.configure(&cluster).apply();
    let block = Regex::new(r"(?s)import \{.*?\}").unwrap();
    let blocks = String::from_iter(
        block
            .find_iter(&failure.fails_with("The node exists already").stderr)
            .map(|found| format!("{}\n", found.as_str())),
    );
    let cluster = cluster.and(&blocks);
    project.configure(&cluster).plan().fails_with("set the cluster's `config_contract` to 1.12");
    let (cluster, issuer) = (cluster.set("config_contract", r#""1.12""#), format!("https://{}:6443", lab.address(10)));
    project.configure(&cluster).plan().fails_with(&format!("The tokens of this cluster come from {issuer}"));

    project.configure(cluster.set("service_account_issuer", &format!("{issuer:?}"))).converge().says("2 imported");
    assert_eq!((lab.report().reboots, lab.report().vms_created, lab.bootstrap_calls()), (reboots, 2, 1));
    project
        .tool("kubectl", &["--kubeconfig", &project.output_file("kubeconfig"), "get", "nodes"])
        .succeeds()
        .says("w-1");
}
