//! The types that write to nodes, on VMs that boot to maintenance mode.

use serde_json::{Value, json};
use talos_lab::{Effect, Event, Rule, Stage};

use crate::harness::{Cli, Project, eventually};

/// A cluster as users of `siderolabs/talos` write it. `local.nodes` maps each name to the end of its address.
#[derive(Clone)]
struct Hcl {
    nodes: &'static str,
    talos: &'static str,
    config: String,
    apply: String,
    rest: String,
}

impl Hcl {
    fn of(nodes: &'static str, talos: &'static str) -> Self {
        let config = "talos_version = \"v1.7\"\nkubernetes_version = \"1.33.1\"".to_owned();
        Self { nodes, talos, config, apply: String::new(), rest: String::new() }
    }

    /// With these further arguments of the apply resources, separated by `; `.
    fn applying(&self, arguments: &str) -> Self {
        Self { apply: arguments.replace("; ", "\n"), ..self.clone() }
    }

    fn and(&self, rest: &str) -> Self {
        Self { rest: format!("{}\n{}", self.rest, rest.replace("; ", "\n")), ..self.clone() }
    }
}

impl std::fmt::Display for Hcl {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { nodes, talos, config, apply, rest } = self;
        write!(
            f,
            r#"
            variable "subnet" {{}}
            locals {{
              ip     = {{ for name, n in {{ {nodes} }} : name => cidrhost(var.subnet, n) }}
              client = talos_machine_secrets.this.client_configuration
            }}
            resource "talos_proxmox_node" "vm" {{
              for_each      = local.ip
              name          = each.key
              host          = "pve1"
              talos_version = "{talos}"
              network       = [{{ address = "${{each.value}}/20" }}]
            }}
            resource "talos_machine_secrets" "this" {{}}
            data "talos_machine_configuration" "config" {{
              for_each         = local.ip
              cluster_name     = "prod"
              cluster_endpoint = "https://${{local.ip["cp-1"]}}:6443"
              machine_type     = startswith(each.key, "cp") ? "controlplane" : "worker"
              machine_secrets  = talos_machine_secrets.this.machine_secrets
              {config}
            }}
            resource "talos_machine_configuration_apply" "node" {{
              for_each                    = local.ip
              depends_on                  = [talos_proxmox_node.vm]
              node                        = each.value
              client_configuration        = local.client
              machine_configuration_input = data.talos_machine_configuration.config[each.key].machine_configuration
              {apply}
            }}
            {rest}"#
        )
    }
}

const KUBECONFIG: &str = r#"resource "talos_cluster_kubeconfig" "admin" {
    depends_on = [talos_machine_bootstrap.etcd]; node = local.ip["cp-1"]; client_configuration = local.client
}
output "kubeconfig" {
    value = talos_cluster_kubeconfig.admin.kubeconfig_raw; sensitive = true
}"#;

fn bootstrap(nodes: &str) -> String {
    format!(
        "resource \"talos_machine_bootstrap\" \"etcd\" {{\ndepends_on = [talos_machine_configuration_apply.node]; \
         for_each = toset({nodes}); node = local.ip[each.key]; client_configuration = local.client\n}}"
    )
}

/// A patch that takes a reboot.
fn env(value: &str) -> String {
    format!("config_patches = [yamlencode({{ machine = {{ env = {{ NOTE = {value:?} }} }} }})]")
}

fn reboots(project: &Project) -> usize {
    project.lab().report().reboots.values().sum()
}

fn configs_taken(project: &Project) -> usize {
    project.lab().history().iter().filter(|event| matches!(event, Event::ConfigApplied { .. })).count()
}

/// Runs `work`, during which no node may be called.
#[track_caller]
fn silently<T>(project: &Project, work: impl FnOnce() -> T) -> T {
    let before = project.lab().talos_calls().len();
    let result = work();
    assert_eq!(project.lab().talos_calls()[before..], []);
    result
}

fn edit_state(project: &Project, mut edit: impl FnMut(&str, &mut Value)) {
    let mut state = project.state();
    for resource in state["resources"].as_array_mut().unwrap() {
        let name = resource["name"].as_str().unwrap().to_owned();
        resource["instances"].as_array_mut().unwrap().iter_mut().for_each(|instance| edit(&name, instance));
    }
    project.write("terraform.tfstate", &state.to_string());
}

#[test]
fn a_cluster_is_bootstrapped_once_and_its_control_planes_go_down_one_at_a_time() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    let base = Hcl::of("cp-1 = 11, cp-2 = 12, cp-3 = 13, w-1 = 21", "1.12.6");
    let cluster = base.and(&bootstrap(r#"["cp-1", "cp-2", "cp-3"]"#)).and(KUBECONFIG);
    // Talos 1.12 refuses this mode in maintenance.
    let staged = cluster.applying("apply_mode = \"staged\"");
    project.configure(staged).converge().says("The config was not staged").says("bootstrapped already");
    eventually("all have joined", || lab.report().etcd_members.len() == 3 && lab.kubernetes_nodes().len() == 4);
    // A node that is not ready yet is asked again, but no other ever is.
    let mut asked = lab.talos_calls();
    asked.retain(|call| call.path.ends_with("/Bootstrap"));
    assert!(!asked.is_empty() && asked.iter().all(|call| call.node == asked[0].node));
    assert_eq!(configs_taken(&project), 4);
    project.tool("kubectl", &["--kubeconfig", &project.output_file("kubeconfig"), "get", "nodes"]).says("w-1");

    let relayed = r#"endpoint = each.key == "w-1" ? "${local.ip["cp-2"]}:50000" : null"#;
    let unchanged = cluster.applying(&format!("apply_mode = \"reboot\"; timeouts = {{ update = \"5m\" }}; {relayed}"));
    silently(&project, || project.configure(unchanged).apply()).succeeds().says("4 changed");

    let refused = project.configure(cluster.applying(&format!("apply_mode = \"no_reboot\"; {}", env("a")))).apply();
    let secrets = project.instance("this")["attributes"]["machine_secrets"].clone();
    refused.fails_with("The change needs a reboot").never_says(secrets["trustdinfo"]["token"].as_str().unwrap());
    let cautious = format!("apply_mode = \"staged_if_needing_reboot\"; {relayed}; {}", env("a"));
    project.configure(cluster.applying(&cautious)).apply().succeeds().says("The config waits for a reboot");
    let worker = lab.node("w-1").unwrap();
    assert!(worker.config.unwrap().contains("NOTE: a") && !worker.active_config.unwrap().contains("NOTE"));
    assert_eq!(
        (&project.instance("node")["attributes"]["resolved_apply_mode"], reboots(&project)),
        (&json!("staged"), 0)
    );
    silently(&project, || project.assert_no_changes());

    project.configure(cluster.applying(&env("b"))).apply().succeeds();
    eventually("the worker has rebooted too", || reboots(&project) == 4);
    assert_eq!(lab.report().max_control_planes_down, 1);

    let broken = lab.inject(Rule::talos("/ApplyConfiguration"), Effect::refuse(13, "no space left"));
    project.configure(cluster.applying(&format!("apply_mode = \"reboot\"; {}", env("c"))));
    project.apply().fails_with("no space left").says("The rollout has stopped");
    assert_eq!(broken.hits(), 2, "one control plane and the worker");
    lab.clear_faults();

    lab.power_off("cp-3");
    let hurried = cluster.applying(&format!("timeouts = {{ update = \"5s\" }}; {}", env("c")));
    let apply = |target: &str| {
        project.run(&["apply", "-auto-approve", &format!("-target=talos_machine_configuration_apply.node[{target:?}]")])
    };
    // Without the VMs, which the apply would start first.
    project.configure(hurried.to_string().replace("[talos_proxmox_node.vm]", "[]"));
    apply("cp-1").fails_with("cp-3 is not well");
    assert!(!lab.node("cp-1").unwrap().config.unwrap().contains("NOTE: c"));
    lab.power_on("cp-3");

    // The node at the cluster's endpoint is rebuilt, and bootstrapped before it has joined.
    let resetting = |on_destroy| cluster.applying(&format!("on_destroy = {{ {on_destroy} }}; {}", env("b")));
    project.configure(resetting("reset = true, reboot = true")).apply().succeeds();
    eventually("cp-3 is back", || lab.node("cp-3").is_some_and(|node| node.stage == Stage::Running));
    let empty = Effect::refuse(2, "lstat /var/lib/etcd: no such file or directory");
    lab.inject(Rule::talos("MachineService/List").on("cp-1"), empty);
    let before = configs_taken(&project);
    let replace = ["machine_configuration_apply.node", "machine_bootstrap.etcd"];
    let replace = replace.map(|resource| format!("-replace=talos_{resource}[\"cp-1\"]"));
    project.run(&["apply", "-auto-approve", &replace[0], &replace[1]]).succeeds().says("has etcd data");
    assert_eq!((lab.bootstrap_calls(), configs_taken(&project)), (asked.len(), before + 1));
    lab.clear_faults();
    eventually("cp-1 has rejoined", || lab.node("cp-1").unwrap().stage == Stage::Running);

    project.configure(resetting("reset = true")).apply().succeeds();
    project.run(&["destroy", "-auto-approve", "-target=talos_machine_configuration_apply.node"]).succeeds();
    eventually("all are wiped and off", || lab.vms().iter().all(|vm| !vm.running));
    assert_eq!(lab.report().etcd_members, [""; 0]);
}

#[test]
fn a_reset_wipes_an_etcd_that_has_a_partition_of_its_own() {
    let project = Project::new(Cli::Tofu);
    let volume = r#"yamlencode({ apiVersion = "v1alpha1", kind = "VolumeConfig", name = "ETCD", provisioning = { maxSize = "2GiB" } })"#;
    let reset = format!("config_patches = [{volume}]; on_destroy = {{ reset = true, graceful = false }}");
    let bootstrap = r#"resource "talos_machine_bootstrap" "etcd" {
        depends_on = [talos_machine_configuration_apply.node]; node = local.ip["cp-1"]; client_configuration = local.client
    }"#;
    project.configure(Hcl::of("cp-1 = 11", "1.14.1").applying(&reset).and(bootstrap)).apply().succeeds();
    eventually("etcd runs", || project.lab().report().etcd_members == ["cp-1"]);
    project.run(&["destroy", "-auto-approve", "-target=talos_machine_configuration_apply.node"]).succeeds();
    eventually("it is off", || !project.lab().vm("cp-1").unwrap().running);
    assert_eq!(project.lab().report().etcd_members, [""; 0]);
}

#[test]
fn old_state_sends_nothing_and_nothing_goes_to_a_node_that_cannot_be_verified() {
    let project = Project::new(Cli::Terraform);
    let lab = project.lab();
    let mut cluster = Hcl::of("cp-1 = 11", "1.14.0").and(&bootstrap(r#"["cp-1"]"#)).and(KUBECONFIG);
    cluster.config += "\nconfig_patches = [\"machine: {install: {image: example.test/installer:v1.7.0}}\"]";
    let cluster = cluster.applying("apply_mode = \"reboot\"");
    lab.inject(Rule::talos("/ApplyConfiguration").times(1), Effect::DropReply);
    lab.inject(Rule::talos("/Bootstrap").times(1), Effect::DropReply);
    project.configure(&cluster).apply().succeeds();
    // The resource ends once Talos has accepted the call, which is before etcd has started.
    eventually("etcd has started", || lab.etcd_voters() > 0);
    assert_eq!((lab.report().etcd_members, reboots(&project)), (vec!["cp-1".to_owned()], 0));

    // As 0.5 and 0.6.0 stored it: without the later attributes, with comments, and in an older library's layout.
    edit_state(&project, |name, instance| {
        let attributes = instance["attributes"].as_object_mut().unwrap();
        let later = ["machine_configuration_hash", "resolved_apply_mode", "on_destroy", "certificate_renewal_duration"];
        attributes.retain(|key, _| !key.ends_with("_wo") && !later.contains(&key.as_str()));
        for (_, text) in attributes.iter_mut().filter(|(key, _)| key.starts_with("machine_configuration")) {
            *text = text
                .as_str()
                .unwrap()
                .replace("    features:\n", "    registries: {} # Mirrors.\n    features:\n")
                .into();
        }
        match name {
            "this" => attributes["talos_version"] = "v1.7".into(),
            "admin" => instance["schema_version"] = 0.into(),
            _ => {}
        }
    });
    assert!(project.state().to_string().contains("# Mirrors."));
    silently(&project, || project.assert_no_changes());

    let import = "import {\nto = talos_machine_bootstrap.etcd[\"cp-1\"]; id = \"any\"\n}";
    project.run(&["state", "rm", "talos_machine_bootstrap.etcd"]).succeeds();
    silently(&project, || project.configure(cluster.and(import)).apply()).succeeds().says("1 imported");

    let first = project.output("kubeconfig");
    let renewing = "certificate_renewal_duration = \"90000h\"\ndepends_on = [talos_machine_bootstrap";
    let source = "data \"talos_cluster_kubeconfig\" \"live\" {\nnode = local.ip[\"cp-1\"]; client_configuration = local.client\n}";
    let rebooting = cluster.applying(&format!("apply_mode = \"reboot\"; {}", env("a"))).and(source);
    project.configure(rebooting.to_string().replace("depends_on = [talos_machine_bootstrap", renewing));
    project.apply().succeeds().says("Deprecated data source");
    assert!(
        project.output("kubeconfig") != first && lab.node("cp-1").unwrap().booted_config.unwrap().contains("NOTE: a")
    );
    let live = project.instance("live")["attributes"].clone();
    let host = format!("https://{}:6443", lab.address(11));
    assert_eq!((&live["id"], &live["kubernetes_client_configuration"]["host"]), (&json!("prod"), &json!(host)));

    let sealed = |patch: &str| {
        let hcl = cluster
            .applying(patch)
            .to_string()
            .replace("machine_configuration_input =", "machine_configuration_input_wo =");
        hcl.replace("client_configuration        =", "client_configuration_wo =")
    };
    silently(&project, || project.configure(sealed(&env("a"))).converge());
    project.configure(sealed(&env("b"))).apply().succeeds();
    assert!(lab.node("cp-1").unwrap().config.unwrap().contains("NOTE: b"));
    let stored = project.instance("node")["attributes"].clone();
    assert!(stored["machine_configuration_hash"].is_string() && !stored.to_string().contains("LS0tLS1"));

    // Each of these would otherwise last the ten minutes of the default timeout.
    let before = configs_taken(&project);
    let edited = cluster.applying(&env("c")).and("resource \"talos_machine_secrets\" \"other\" {}").to_string();
    let with_client = |client: &str| {
        edited.replace("client_configuration        = local.client", &format!("client_configuration = {client}"))
    };
    let other = "talos_machine_secrets.other.client_configuration";
    project.configure(with_client(other)).apply().fails_with("has a certificate from another CA");
    let mixed = format!("merge({other}, {{ ca_certificate = local.client.ca_certificate }})");
    project.configure(with_client(&mixed)).apply().fails_with("refuses the client certificate");

    let talosconfig = "data \"talos_client_configuration\" \"file\" {\ncluster_name = \"prod\"; client_configuration = local.client\n}";
    project.configure(cluster.applying(&env("b")).and(talosconfig)).apply().succeeds();
    project.write("talosconfig", project.instance("file")["attributes"]["talos_config"].as_str().unwrap());
    let reset = format!(
        "--talosconfig talosconfig -e {0} -n {0} reset --graceful=false --reboot --wait=false --system-labels-to-wipe STATE",
        lab.address(11)
    );
    project.tool("talosctl", &reset.split(' ').collect::<Vec<_>>()).succeeds();
    eventually("it is in maintenance mode", || lab.node("cp-1").is_some_and(|node| node.stage == Stage::Maintenance));
    project.configure(cluster.applying(&env("c"))).apply().fails_with("cannot be verified").says("-replace");
    assert_eq!(configs_taken(&project), before);
}

#[test]
fn bad_arguments_fail_before_any_node_is_called() {
    let project = Project::offline(Cli::Tofu);
    let client = r#"{ ca_certificate = "a", client_certificate = "b", client_key = "hunter2" }"#;
    project.write("client.tf", &format!("locals {{\nclient = {client}\n}}"));
    let resource = |name: &str, arguments: &str| {
        let arguments = arguments.replace("; ", "\n");
        format!("resource \"talos_machine_configuration_apply\" {name:?} {{\n{arguments}\n}}\n")
    };
    let input = r#"client_configuration = local.client; machine_configuration_input = "machine: {}""#;
    let hcl = resource("a", r#"node = "127.0.0.1/8"; apply_mode = "try"; timeouts = { create = "soon" }"#)
        + &resource("b", &format!(r#"node = "127.0.0.1:1"; {input}; client_configuration_wo = local.client"#))
        + &resource("c", &format!(r#"node = "127.0.0.1:1"; {input}; config_patches = [null, "machine: {{typo: 1}}"]"#));
    (project.configure(hcl).plan())
        .fails_with("`node` is \"127.0.0.1/8\"")
        .says("`apply_mode` is \"try\": write one of")
        .says("`timeouts.create` is \"soon\"")
        .says("or `machine_configuration_input_wo` must be set")
        .says("and `client_configuration_wo` are both set")
        .says("config_patches[1]: line 1: machine.typo: unknown key");
    project.configure(resource("a", &format!(r#"node = "127.0.0.1:1"; {input}"#)));
    project.run(&["apply", "-auto-approve"]).fails_with("`client_configuration` is not valid").never_says("hunter2");
}
