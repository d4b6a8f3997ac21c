//! Disks and health, which are read from nodes.

use serde_json::{Value, json};

use crate::harness::{Cli, Cluster, Project};

const CLIENT: &str = "client_configuration = talos_machine_secrets.this.client_configuration";

fn cluster(control_planes: usize, workers: usize) -> Cluster {
    Cluster::of(control_planes, workers)
        .set("machine_secrets", "talos_machine_secrets.this.machine_secrets")
        .and("resource \"talos_machine_secrets\" \"this\" {}")
}

/// A block whose arguments are separated by `; `.
fn block(mode: &str, kind: &str, name: &str, arguments: &str) -> String {
    format!("{mode} \"talos_{kind}\" {name:?} {{\n{}\n}}\n", arguments.replace("; ", "\n"))
}

fn disks(name: &str, arguments: &str) -> String {
    block("data", "machine_disks", name, &format!("{CLIENT}; {arguments}"))
}

/// A check of these control planes and workers, each named by its place in the lab's subnet, through the first.
fn health(mode: &str, name: &str, control_planes: &[u8], workers: &[u8], arguments: &str) -> String {
    let list = |nodes: &[u8]| format!("[for n in {nodes:?} : local.ip[n]]");
    let nodes = format!("control_plane_nodes = {}; worker_nodes = {}", list(control_planes), list(workers));
    block(mode, "cluster_health", name, &format!("{CLIENT}; endpoints = [local.ip[11]]; {nodes}; {arguments}"))
}

#[test]
fn disks_are_selected_in_maintenance_mode_and_through_a_control_plane() {
    let project = Project::new(Cli::Terraform);
    let spare = r#"name = "spare"; host = "pve1"; talos_version = "1.12.6"; network = [{ address = local.cidr[50] }]
        data_disks = { data = { size_gib = 100, bus = "scsi" } }"#;
    let base = cluster(1, 1).and(&block("resource", "proxmox_node", "spare", spare));
    let reported = json!({
        "dev_path": "/dev/nvme0n1", "size": 1_u64 << 40, "pretty_size": "1.1 TB", "io_size": 4096, "sector_size": 512,
        "readonly": true, "rotational": false, "cdrom": false, "model": "m", "serial": "s", "modalias": "a",
        "wwid": "w", "uuid": "u", "bus_path": "b", "sub_system": "c", "transport": "nvme",
        "secondary_disks": ["sdx"], "symlinks": ["/dev/disk/by-id/x"],
    });
    project.lab().report_disks("w-1", &[reported.clone(), json!({ "dev_path": "/dev/sda" })]);
    let on_spare = "node = talos_proxmox_node.spare.address";
    let reads = disks("big", &format!(r#"{on_spare}; selector = "disk.size >= 100u * GiB && !disk.cdrom""#))
        + &disks("all", on_spare)
        + &disks("none", &format!(r#"{on_spare}; selector = "system_disk""#))
        + &disks(
            "proxied",
            r#"node = talos_proxmox_node.w-1.address; endpoint = "${talos_proxmox_node.cp-1.address}:50000"
               selector = "has(disk.wwid)"; timeouts = { read = "1m" }"#,
        );
    project.configure(base.clone().and(&reads)).converge().says("The system disk is not recognised");
    let get = |name, attribute: &str| project.instance(name)["attributes"][attribute].clone();
    let big = get("big", "disks");
    assert_eq!((big.as_array().unwrap().len(), &big[0]["pretty_size"]), (1, &json!("107 GB")));
    assert!(get("all", "disks").as_array().unwrap().len() > 2);
    assert_eq!(get("all", "endpoint"), project.lab().address(50).to_string());
    assert_eq!((get("none", "disks"), get("proxied", "disks")), (Value::Null, json!([reported])));

    let other = "resource \"talos_machine_secrets\" \"other\" {}\n";
    let failing = disks("silent", r#"node = local.ip[99]; timeouts = { read = "2s" }"#)
        + &disks("division", r#"node = local.ip[11]; selector = "disk.size / 0u > 1u""#)
        + &disks("foreign", "node = local.ip[11]").replace(".this.", ".other.");
    let run = project.configure(base.and(other).and(&failing)).apply();
    run.fails_with("Gave up after 2s. Last seen: the Talos API at").says("`selector` cannot be evaluated");
    // A failed plan applies nothing, so the other secrets come in a second step.
    let foreign = ["apply", "-auto-approve", "-target=data.talos_machine_disks.foreign"];
    project.run(&foreign).fails_with("has a certificate from another CA");
}

#[test]
fn health_waits_for_a_new_cluster_and_names_the_first_check_that_fails() {
    let project = Project::new(Cli::Tofu);
    let (lab, base) = (project.lab(), cluster(3, 1));
    let ip = |n| lab.address(n);
    let (all, brief) = (&[11, 12, 13], r#"timeouts = { read = "6s" }"#);
    let with = |checks: &str| project.configure(base.clone().and(checks));

    // It starts with the VMs, and so has to wait through every stage.
    with(&health("data", "up", all, &[101], "depends_on = [talos_machine_secrets.this]")).apply().succeeds();
    assert_eq!(project.instance("up")["attributes"]["id"], "cluster_health");
    assert_eq!(lab.kubernetes_nodes().len(), 4);

    let kubeconfig = project.output_file("kubeconfig");
    let kubectl = |command: &str| {
        let arguments = ["--kubeconfig", &kubeconfig, "-n", "kube-system"].into_iter().chain(command.split(' '));
        project.tool("kubectl", &arguments.collect::<Vec<_>>()).succeeds();
    };
    kubectl("cordon w-1");
    let checks = health("data", "cordoned", all, &[101], brief)
        + &health("data", "unlisted", all, &[], brief)
        + &health("data", "absent", all, &[101, 102], brief)
        + &health("data", "member", &[11, 12], &[101], brief)
        + &health("ephemeral", "role", &[11, 12, 13, 101], &[], r#"timeout = "6s""#);
    let run = with(&checks).plan();
    run.fails_with("Gave up after 6s of waiting for the Nodes to be schedulable. Last seen: w-1 is cordoned.");
    run.says("the Nodes to register. Last seen: the Node w-1 is not among those that were given");
    run.says(&format!("the Talos API of every node. Last seen: Talos at {} answered", ip(102)));
    run.says(&format!("the member \"cp-3\" at {} is not among the control planes", ip(13)));
    run.says(&format!("etcd to be healthy. Last seen: etcd on {} is not started", ip(101)));
    with(&health("ephemeral", "talos", all, &[101], "skip_kubernetes_checks = true")).plan().succeeds();

    kubectl("cordon cp-1 cp-2 cp-3");
    lab.report_diagnostics("w-1", &["host and Kubernetes pod/service CIDR addresses overlap"]);
    let run = with(&(health("data", "warned", all, &[101], brief))).plan();
    run.fails_with(&format!("diagnostics to clear. Last seen: {} reports: host and Kubernetes", ip(101)));
    lab.report_diagnostics("w-1", &[]);
    with(&health("data", "dns", all, &[101], brief))
        .plan()
        .fails_with("CoreDNS to be ready. Last seen: the pod kube-system/coredns-0 is not ready");
}

#[test]
fn health_does_without_a_cni_that_is_left_to_the_user_but_not_without_memory() {
    let project = Project::new(Cli::Terraform);
    let base = cluster(1, 0).versions("1.13.2", "1.34.3").set("cni", "\"none\"");
    let check = |timeout: &str| health("ephemeral", "up", &[11], &[], &format!("timeout = {timeout:?}"));
    project.configure(&base).apply().succeeds();
    project.configure(base.clone().and(&check("2m"))).plan().succeeds().says("Opening complete");
    assert!(!project.lab().kubernetes_nodes()[0].ready);

    project.lab().edit_vm("cp-1", &[("memory", "1024")], &[]);
    project.lab().power_off("cp-1");
    project.lab().power_on("cp-1");
    crate::harness::eventually("the node boots", || {
        project.lab().node("cp-1").is_some_and(|node| node.stage == talos_lab::Stage::Running)
    });
    project.configure(base.and(&check("6s"))).plan().fails_with("has 972 MiB of memory, and needs 1698");
}

#[test]
fn bad_arguments_fail_before_anything_is_dialled() {
    let project = Project::offline(Cli::Tofu);
    let check = |name, arguments: &str| block("data", "cluster_health", name, &format!("{CLIENT}; {arguments}"));
    let hcl = "resource \"talos_machine_secrets\" \"this\" {}\n".to_owned()
        + &disks("typed", r#"node = "127.0.0.1/8"; selector = "disk.size > 10 * GB"; timeouts = { read = "soon" }"#)
        + &check("named", r#"endpoints = ["127.0.0.1:x"]; control_plane_nodes = ["localhost"]"#)
        + &check("empty", r#"endpoints = ["127.0.0.1"]; control_plane_nodes = []"#)
        + &check(
            "twice",
            r#"endpoints = ["127.0.0.1"]; control_plane_nodes = ["127.0.0.1"]; worker_nodes = ["127.0.0.1"]"#,
        );
    let run = project.configure(hcl).plan();
    run.fails_with("an unsigned number is written `10u`").says("`node` is \"127.0.0.1/8\"").says("`timeouts.read` is");
    run.says("`control_plane_nodes[0]` is \"localhost\": write an IP address").says("`endpoints[0]` is");
    run.says("`control_plane_nodes` is empty").says("`worker_nodes` repeats 127.0.0.1");
}
