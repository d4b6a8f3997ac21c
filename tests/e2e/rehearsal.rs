//! The guide's rehearsal: a user's own hosts, addresses and GPUs, with an outage, and no Rust.

use std::path::Path;

use crate::harness::{Cli, PROVIDER, Project};

#[test]
fn a_repository_with_its_own_addresses_is_rehearsed_in_isolation() {
    let project = Project::offline(Cli::Tofu);
    project.use_example("rehearsal");
    let lab = Path::new(PROVIDER).with_file_name("talos-lab");
    let flags = ["--site", "site.yaml", "--isolate", "--boot-ms", "120", "--", "sh", "outage.sh"];
    let run = project.tool(lab.to_str().unwrap(), &flags);
    run.succeeds().says("Apply complete! Resources: 6 added").says("could not be refreshed").says("No changes.");
    let gpu = project.instance("gpu")["attributes"].clone();
    assert_eq!((&gpu["host"], &gpu["disk"]["storage"]), (&"tower".into(), &"ceph".into()));
    assert!(gpu["address"].as_str().unwrap().starts_with("192.0.2."));
}
