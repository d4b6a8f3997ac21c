//! Our requests against Proxmox's own API schema, which `make conformance` names in `DATA`.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::Value;
use talos_lab::schema::Schema;
use talos_lab::{Options, PciMapping, Pve, Request};

use crate::harness::{Cli, Cluster, Project};

/// Makes most kinds of request, so that the check means something even when no other test has run.
fn exercise(pve: Pve) {
    let (pools, pci_mappings) = (vec!["k8s".into()], vec![PciMapping::new("gpu", &["pve1"])]);
    let mut project = Project::with(Cli::Tofu, Options { pve, pools, pci_mappings, ..Options::default() });
    let cluster = Cluster::of(1, 2)
        .on("w-1", "secure_boot", "true")
        .on("w-1", "tpm", "true")
        .on("w-1", "pci", r#"[{ mapping = "gpu", pcie = true }]"#)
        .on("w-1", "cpu_flags", r#"["+pdpe1gb", "-pcid"]"#)
        .on(
            "w-1",
            "firewall",
            r#"{ rules = [{ protocol = "tcp", ports = "50000-50001", log = "info", comment = "Talos" }] }"#,
        )
        .on("w-2", "install", r#""iso""#)
        .on("w-2", "network", r#"[{ vlan = 7, mtu = 1400, extra = { queues = "2" } }]"#)
        .on("w-2", "extra_config", r#"{ vga = "serial0", keyboard = "de" }"#)
        .on("w-2", "tags", r#"["K8s", "a"]"#);
    project.configure(&cluster).converge();
    let edited = cluster.on("w-", "pool", r#""k8s""#).on("w-1", "firewall", "null").on(
        "w-2",
        "data_disks",
        r#"{ data = { size_gib = 4, bus = "scsi", ssd = true, cache = "writeback" } }"#,
    );
    project.configure(edited).converge();
    project.tear_down();
}

fn request(logged: &Value) -> Request {
    let text = |key: &str| logged[key].as_str().unwrap().to_owned();
    let parameters = serde_json::from_value(logged["parameters"].clone()).unwrap();
    Request {
        host: text("host"),
        method: text("method"),
        path: text("path"),
        parameters,
        token: logged["token"] == true,
        status: 0,
    }
}

/// Every test leaves its requests behind, so after `make test` this covers all that the provider sent in it.
#[test]
#[ignore = "needs DATA"]
fn every_request_fits_proxmoxs_schema() {
    let data = std::env::var("DATA").expect("run this through `make conformance`");
    let mut requests = Vec::new();
    for pve in [Pve::V8, Pve::V9] {
        exercise(pve);
        for log in Project::request_log(pve).read_dir().unwrap() {
            let logged: Vec<Value> =
                serde_json::from_slice(&std::fs::read(log.unwrap().path()).unwrap()).unwrap_or_default();
            requests.extend(logged.iter().map(request));
        }
    }
    // The two files describe only a part of the API, and these calls are outside it.
    let outside = ["/capabilities/qemu/cpu", "/cluster/backup", "/cluster/replication", "/cluster/ha/", "/lxc/"];
    requests.retain(|request| !outside.iter().any(|path| request.path.contains(path)));
    // Each poll of a task is the same request, and so is each look at a VM.
    let mut seen = BTreeSet::new();
    requests.retain(|it| seen.insert((it.method.clone(), it.path.clone(), it.parameters.clone(), it.token)));
    // The provider sends the same requests to both releases, so each has to fit both.
    for file in ["pve-api-8.json", "pve-api-9.json"] {
        assert_eq!(Schema::load(Path::new(&data).join(file)).unwrap().check(&requests), [], "{file}");
        println!("{file}: all {} different requests fit", requests.len());
    }
    assert!(requests.len() > 200);
}
