//! The examples that leave placement to the provider.

use std::collections::BTreeSet;

use talos_lab::{Options, PciMapping};

use super::{counts, host_of, label, spread};
use crate::harness::{Cli, Project, eventually};

#[test]
fn the_readmes_six_nodes_spread_over_three_hosts_and_grow_to_sixty() {
    let project = Project::with(Cli::Terraform, Options { dhcp: false, ..Options::default() });
    let (lab, readme) = (project.lab(), include_str!("../../../README.md"));
    let hcl = readme.split("```hcl\n").nth(1).unwrap().split("```").next().unwrap();
    let hcl = hcl.replace("192.0.2.", lab.address(0).to_string().trim_end_matches('0'));
    project.write("main.tf", &hcl);
    project.converge().says("#1: create a controlplane with Talos 1.13.4\"").never_says("share a host");
    let hosts = BTreeSet::from(["prod-0", "prod-1", "prod-2"].map(|name| host_of(lab, name)));
    assert_eq!((hosts.len(), counts(lab, ""), lab.etcd_voters()), (3, vec![2, 2, 2], 3));

    let hcl = hcl.replace("= 6", "= 60");
    project.write("main.tf", &hcl);
    project.plan().fails_with("`address_pool` has no address left").says("prod-0 (VM 10");
    project.write("main.tf", &hcl.replace(".49", ".70"));
    project.start(&["apply", "-auto-approve"]).wait_patiently().succeeds();
    let addresses = || BTreeSet::from_iter(lab.kubernetes_nodes().into_iter().filter_map(|node| node.address));
    eventually("sixty Nodes have the pool's addresses", || {
        addresses().into_iter().eq((11..=70).map(|nth| lab.address(nth)))
    });
    assert_eq!((counts(lab, ""), lab.report().vms_created), (vec![20, 20, 20], 60));

    // Until then, each VM that has only just started costs a further call.
    lab.refresh_listing();
    let before = lab.report().proxmox_calls;
    project.assert_no_changes();
    assert!(lab.report().proxmox_calls - before <= 60 + 10, "{}", lab.report().proxmox_calls - before);
}

#[test]
fn ccm_csi_gpu() {
    let pci_mappings = vec![PciMapping::new("gpu", &["pve1", "pve3", "pve3", "pve3"])];
    let mut project = Project::with(Cli::Tofu, Options { real_kubernetes: true, pci_mappings, ..Options::default() });
    project.provide(&["helm"]);
    let charts = ["proxmox-cloud-controller-manager", "proxmox-csi-plugin"];
    for chart in charts {
        let secret = format!(
            "apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {chart}}}\ndata: {{{{ toJson (first .Values.config.clusters) }}}}\n"
        );
        project
            .write(&format!("charts/{chart}/Chart.yaml"), &format!("apiVersion: v2\nname: {chart}\nversion: 0.1.0\n"));
        project.write(&format!("charts/{chart}/templates/config.yaml"), &secret);
    }
    project.set_env("TF_VAR_charts", "./charts");
    project.set_env("TF_VAR_proxmox_url", "https://127.0.0.1:1");
    project.set_env("TF_VAR_tokens", r#"{ ccm = "one", csi = "other" }"#);
    let lab = project.lab();
    lab.plant_vm(900, "pve3", &[("name", "desktop"), ("hostpci0", "mapping=gpu")]);
    project.use_example("ccm-csi-gpu").converge();

    assert_eq!(spread(lab, "gpu"), [("pve1".to_owned(), 1), ("pve3".to_owned(), 2)].into());
    eventually("a worker has its zone", || label(lab, "gpu-0", "zone") == Some(host_of(lab, "gpu-0")));
    assert_eq!(label(lab, "gpu-0", "region").unwrap(), "basement");
    let (guide, kubeconfig) = (include_str!("../../../docs/guides/placement.md"), project.output_file("kubeconfig"));
    let tokens =
        guide.lines().filter_map(|line| line.strip_prefix("pveum user token add ")?.strip_suffix(" --privsep 0"));
    let tokens = Vec::from_iter(tokens.map(|token| token.replace(' ', "!")));
    assert_eq!(tokens.len(), charts.len());
    for (chart, token) in charts.iter().zip(tokens) {
        let get = ["--kubeconfig", &kubeconfig, "-n", "kube-system", "get", "configmap", chart, "-o", "yaml"];
        project.tool("kubectl", &get).succeeds().says(&format!("token_id: {token}")).says("region: basement");
    }

    let hcl = std::fs::read_to_string(project.path("main.tf")).unwrap();
    project.write("main.tf", &hcl.replace("count     = 3", "count     = 4"));
    project.plan().fails_with("pve3 has no free device of the PCI mapping gpu").says("has no device on pve2");
    project.write("main.tf", &hcl.replace("\"cp-${count.index}\"", "\"talos-cp-${count.index}\""));
    project.plan().succeeds().says("The VM's name does not match its Node");
}
