//! The main job: a token from the guide, `doctor`, the README's example and `make acceptance`.

use talos_lab::{Options, Storage};

use super::host::{NAME, USER};
use super::site::{Server, Site};
use crate::harness::PROVIDER;

/// The README's HCL as it stands, in the lab's subnet and with the version of its `kube-apiserver`.
fn readme(site: &Site) -> String {
    let hcl = include_str!("../../../../README.md").split("```hcl\n").nth(1).unwrap().split("```").next().unwrap();
    let network = site.project.lab().address(0).to_string();
    let outputs = ["kubeconfig", "talosconfig"]
        .map(|name| format!("output {name:?} {{\n  value = talos_kubernetes.prod.{name}\n  sensitive = true\n}}\n"));
    hcl.replace("192.0.2.", network.trim_end_matches('0')).replace("1.35.2", "1.34.3") + &outputs.concat()
}

/// Builds, upgrades and destroys it, and returns the files that it was built from.
fn live_the_readme(site: &mut Site) -> Vec<String> {
    let (hcl, project) = (readme(site), &site.project);
    let has_no_seed = || assert!(site.volumes().iter().all(|volume| !volume.contains("seed")), "{:?}", site.volumes());
    let runs = |version: &str| {
        for name in ["prod-0", "prod-1", "prod-2", "prod-5"] {
            assert_eq!(project.lab().node(name).unwrap().version, version);
            let kubeconfig = project.output_file("kubeconfig");
            project.tool("kubectl", &["--kubeconfig", &kubeconfig, "get", "node", name]).succeeds().says(" Ready ");
        }
    };
    project.write("main.tf", &hcl);
    project.converge();
    runs("v1.13.4");
    has_no_seed();

    let (vms, mut files) = (site.vms(), site.volumes());
    files.retain(|volume| volume.starts_with("local:"));
    project.write("main.tf", &hcl.replace("1.13.4", "1.13.5"));
    project.converge();
    runs("v1.13.5");
    has_no_seed();
    assert_eq!((site.vms(), project.lab().report().max_control_planes_down), (vms, 1));

    site.tear_down("prod");
    assert_eq!(site.volumes(), [""; 0]);
    files
}

#[test]
#[ignore = "make witness"]
fn the_readme_builds_upgrades_and_destroys_a_cluster_with_the_guides_token() {
    let mut site = Site::new(Server::Real, Options { real_kubernetes: true, ..Options::default() });
    let tasks = |site: &Site| site.root.list(&format!("/nodes/{NAME}/tasks?source=all&limit=100000"), "upid");
    let earlier = tasks(&site);
    site.project.tool(PROVIDER, &["doctor"]).succeeds().says("A cluster can be built here").never_says("pveum");

    let files = live_the_readme(&mut site);
    assert!(matches!(&files[..], [image] if image.starts_with("local:import/")), "{files:?}");
    let ours = Vec::from_iter(tasks(&site).into_iter().filter(|task| !earlier.contains(task)));
    assert!(!ours.is_empty() && ours.iter().all(|task| task.contains(&format!(":{USER}!"))), "{ours:?}");
}

#[test]
#[ignore = "make witness"]
fn a_host_whose_storage_takes_no_imports_installs_from_the_iso() {
    let storages = vec![Storage::stock_local(), Storage::block("local-lvm")];
    let files = live_the_readme(&mut Site::new(Server::Real, Options { storages, ..Options::default() }));
    assert!(matches!(&files[..], [image] if image.starts_with("local:iso/")), "{files:?}");
}

#[test]
#[ignore = "make witness"]
fn the_acceptance_run_passes() {
    let mut site = Site::real();
    site.project.set_env("TF_VAR_hosts", format!("[{NAME:?}]"));
    let binary = format!("BINARY={PROVIDER}");
    let make = ["--silent", "-C", env!("CARGO_MANIFEST_DIR"), "acceptance", &binary];
    let run = crate::harness::Running::start(site.project.command("make").args(make)).wait_patiently();
    run.succeeds().says("PASSED: create").says("PASSED: upgrade").says("PASSED: replace").says("PASSED: destroy");
    assert_eq!(site.project.lab().report().max_control_planes_down, 1);
    site.assert_nothing_left();
}
