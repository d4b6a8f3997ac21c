//! New CAs and a new endpoint, as real clients and a real API server meet them.

use serde_json::json;
use talos_lab::{Effect, Options, Rule};

use super::{Cheap, assert_always_served, assert_says};
use crate::driver::{Cut, Flags, lab_options};
use crate::harness::{Cli, Cluster, Project, Run, eventually};

fn kubectl(project: &Project, kubeconfig: &str, arguments: &[&str]) -> Run {
    project.tool("kubectl", &[&["--kubeconfig", kubeconfig, "--request-timeout=5s"], arguments].concat())
}

/// Asks one node, and no other on the way.
fn talos_version(project: &Project, talosconfig: &str, number: u32) -> Run {
    let node = project.lab().address(number).to_string();
    project.tool("talosctl", &["--talosconfig", talosconfig, "version", "--endpoints", &node, "--nodes", &node])
}

fn save_exports(project: &Project, prefix: &str) -> [String; 2] {
    ["kubeconfig", "talosconfig"].map(|name| {
        project.write(&format!("{prefix}-{name}"), project.output(name).as_str().unwrap()).display().to_string()
    })
}

#[test]
fn old_credentials_end_and_old_tokens_do_not_while_helm_works_throughout() {
    let project = Project::with(Cli::Terraform, Options { real_kubernetes: true, ..lab_options() });
    project.provide(&["helm"]);
    project.write("chart/Chart.yaml", "apiVersion: v2\nname: hello\nversion: 0.1.0\n");
    project.write(
        "chart/templates/map.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: hello}\ndata: {round: r{{ .Values.round }}}\n",
    );
    // Each apply has an edit for Helm too.
    let apply = |cluster: &Cluster, round: u8| {
        let helm = format!(
            r#"provider "helm" {{ kubernetes = talos_kubernetes.api.credentials }}
            resource "helm_release" "hello" {{
              name   = "hello"
              chart  = "./chart"
              values = ["round: {round}"]
            }}"#
        );
        project.configure(cluster.clone().and(&helm)).apply().succeeds();
        let map = kubectl(&project, &project.output_file("kubeconfig"), &["get", "configmap", "hello", "-o", "yaml"]);
        map.succeeds().says(&format!("round: r{round}"));
    };
    let cluster = Cluster::of(1, 1);
    apply(&cluster, 1);
    let [kubeconfig, talosconfig] = save_exports(&project, "old");
    kubectl(&project, &kubeconfig, &["create", "serviceaccount", "robot"]).succeeds();
    let token = kubectl(&project, &kubeconfig, &["create", "token", "robot"]).succeeds().text();

    let cluster = cluster.set("ca_generation", "{ talos = 1, kubernetes = 1 }");
    apply(&cluster, 2);
    kubectl(&project, &kubeconfig, &["get", "nodes"]).succeeds();
    talos_version(&project, &talosconfig, 101).succeeds();
    apply(&cluster, 3);
    // The old CA as a root would refuse the server first.
    let is_refused = || {
        kubectl(&project, &kubeconfig, &["--insecure-skip-tls-verify", "get", "nodes"])
            .text()
            .contains("must be logged in")
    };
    eventually("the old kubeconfig is refused", is_refused);
    for node in [11, 101] {
        talos_version(&project, &talosconfig, node).fails_with("certificate");
        talos_version(&project, &project.output_file("talosconfig"), node).succeeds().says("Server:");
    }

    let cluster = cluster.set("vip", "local.ip[20]");
    apply(&cluster, 4);
    let [kubeconfig, _] = save_exports(&project, "between");
    apply(&cluster, 5);
    project.assert_no_changes();
    kubectl(&project, &kubeconfig, &["get", "nodes"]).fails_with("refused");
    let (server, ca) = (
        format!("https://{}:6443", project.lab().address(20)),
        &project.instance("api")["attributes"]["credentials"]["cluster_ca_certificate"],
    );
    project.write("ca.pem", ca.as_str().unwrap());
    let as_robot = ["--server", &server, "--certificate-authority=ca.pem", "--token", &token, "auth", "whoami"];
    project.tool("kubectl", &as_robot).succeeds().says("system:serviceaccount:default:robot");
    assert_eq!(project.lab().report().cut_off, [].into());
}

#[test]
fn both_cas_rotate_while_no_state_holds_one() {
    let mut project = Project::with(Cli::Tofu, lab_options());
    let [old, other] = ["old.yaml", "other.yaml"].map(|name| {
        project.tool("talosctl", &["gen", "secrets", "--output-file", name]).succeeds();
        serde_saphyr::from_str::<serde_json::Value>(&std::fs::read_to_string(project.path(name)).unwrap()).unwrap()
    });
    let mut new = old.clone();
    ["os", "k8s"].into_iter().for_each(|ca| new["certs"][ca] = other["certs"][ca].clone());
    let provider = r#"
        variable "secrets" {
          type      = map(string)
          ephemeral = true
        }
        provider "talos" {
          cluster_secrets          = { prod = var.secrets.now }
          previous_cluster_secrets = { prod = lookup(var.secrets, "before", null) }
        }"#;
    let give = |now: &serde_json::Value, before: Option<&serde_json::Value>| {
        let pairs = [("now", Some(now)), ("before", before)].into_iter();
        let pairs: serde_json::Map<_, _> =
            pairs.filter_map(|(key, it)| Some((key.to_owned(), it?.to_string().into()))).collect();
        json!(pairs).to_string()
    };
    let [first, forgetful, foreign, both] =
        [give(&old, None), give(&new, None), give(&new, Some(&other)), give(&new, Some(&old))];
    let cluster = Cluster::of(1, 1).versions("1.14.0", "1.36.2").and(provider);
    project.set_env("TF_VAR_secrets", first);
    project.configure(&cluster).apply().succeeds();
    let [kubeconfig, talosconfig] = save_exports(&project, "old");

    project
        .configure(cluster.clone().set("ca_generation", "{ talos = 1 }"))
        .plan()
        .fails_with("Put the new CA into them");
    project.set_env("TF_VAR_secrets", foreign);
    project.configure(&cluster).plan().fails_with("not the cluster's previous secrets");
    project.set_env("TF_VAR_secrets", both);
    project.apply().succeeds().says("This takes another apply");
    // A node that is born in between takes what the others have.
    project.configure(cluster.with("w-2")).apply().succeeds().says("This restart is an outage");
    project.set_env("TF_VAR_secrets", forgetful);
    project.assert_no_changes();

    assert_ne!(kubectl(&project, &kubeconfig, &["get", "nodes"]).code, Some(0));
    kubectl(&project, &project.output_file("kubeconfig"), &["get", "nodes"]).succeeds().says("w-2");
    for (name, node) in [("cp-1", 11), ("w-1", 101), ("w-2", 102)] {
        talos_version(&project, &talosconfig, node).fails_with("certificate");
        talos_version(&project, &project.output_file("talosconfig"), node).succeeds();
        assert!(project.lab().node(name).unwrap().pods_trust_api);
    }
    let state = project.state().to_string();
    assert!(
        [&old, &new]
            .iter()
            .all(|it| ["os", "k8s"].iter().all(|ca| !state.contains(it["certs"][ca]["key"].as_str().unwrap())))
    );
    assert_eq!(project.lab().report().cut_off, [].into());
}

#[test]
fn a_rotation_needs_every_node_outlives_a_lost_key_and_never_goes_back() {
    let mut cheap = Cheap::of(&["cp-1", "cp-2", "cp-3", "w-1"], |_| {});
    let lab = cheap.lab();
    cheap.set("w-1", "started", json!(false)).converge();
    cheap.config.cluster["ca_generation"] = json!({ "talos": 1 });
    let mut unharmed = cheap.driver.copy();
    assert_says(&cheap.apply().unwrap_err(), "w-1 is off, and would be shut out for good");

    // The apply that makes a key is killed with its state, once a node has accepted that CA.
    cheap.set("w-1", "started", json!(true));
    let plan = unharmed.plan(&cheap.config, &Flags::default(), None).unwrap().unwrap();
    cheap.driver = unharmed.copy();
    let held = lab.inject(Rule::talos("/ApplyConfiguration").on("cp-2"), Effect::HoldReply);
    unharmed.apply(&cheap.config, &plan, Some(Cut::Kill(&held))).unwrap_err();
    lab.clear_faults();
    crate::harness::end_leases(&lab);
    cheap.apply().unwrap();
    assert_says(&cheap.plan().unwrap(), "drop the old Talos CA");
    cheap.converge();
    assert!(lab.vms().iter().all(|vm| !lab.node(&vm.name).unwrap().config.unwrap().contains("acceptedCAs")));
    assert!(lab.report().reboots.keys().all(|name| name == "w-1"));
    assert_always_served(&lab);

    cheap.config.cluster["ca_generation"] = json!({ "talos": 0 });
    assert_says(&cheap.plan().unwrap_err(), "never comes back");
}

#[test]
fn a_move_can_be_taken_back_halfway_and_needs_two_vips_and_the_first_issuer() {
    let mut cheap = Cheap::of(&["cp-1", "w-1"], |config| config.cluster["talos_version"] = json!("1.11.6"));
    let (lab, before) = (cheap.lab(), cheap.config.cluster["vip"].clone());
    cheap.config.cluster["vip"] = json!(lab.address(20));
    assert_says(&cheap.plan().unwrap_err(), "it takes Talos 1.12 to keep the old `vip`");
    cheap.config.cluster["talos_version"] = json!("1.12.6");
    cheap.apply().unwrap();

    cheap.config.cluster["service_account_issuer"] = json!(format!("https://{}:6443", lab.address(20)));
    assert_says(&cheap.plan().unwrap_err(), "every service account token names it");
    (cheap.config.cluster["service_account_issuer"], cheap.config.cluster["vip"]) = (json!(null), before);
    cheap.apply().unwrap();
    cheap.converge();
    for name in ["cp-1", "w-1"] {
        assert!(!lab.node(name).unwrap().config.unwrap().contains(&lab.address(20).to_string()));
    }
    assert_eq!(lab.report().cut_off, [].into());
}

#[test]
fn in_the_lab_a_kubelet_that_trusts_no_api_server_stops_reporting() {
    let cheap = Cheap::of(&["cp-1", "w-1"], |_| {});
    let lab = cheap.lab();
    let is_ready = || lab.kubernetes_nodes().iter().any(|node| node.name == "w-1" && node.ready);
    eventually("w-1 is Ready", is_ready);
    lab.edit_config("w-1", |config| {
        let certificates = Vec::from_iter(config.lines().filter_map(|line| line.trim().strip_prefix("crt: ")));
        config.replace(certificates[1], certificates[0])
    });
    lab.power_off("w-1");
    eventually("w-1 is missed", || !is_ready());
    lab.power_on("w-1");
    eventually("w-1 has booted", || lab.node("w-1").is_some_and(|node| node.stage == talos_lab::Stage::Running));
    std::thread::sleep(4 * lab_options().boot);
    assert!(!is_ready());
}
