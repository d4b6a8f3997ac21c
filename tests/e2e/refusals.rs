//! Bad input and a wrong set-up get a clear error before any VM is made.

use talos_lab::{Options, Pve, Storage};

use crate::harness::{Cli, Cluster, Project, with_both_clis};

with_both_clis!(
    bad_input_fails_at_plan,
    what_is_missing_warns_at_plan_and_fails_before_a_vm_is_made,
    a_bad_token_and_each_missing_privilege_are_named,
    one_host_with_an_etcd_majority_is_warned_of,
);

fn bad_input_fails_at_plan(cli: Cli) {
    let project = Project::new(cli);
    let base = || Cluster::of(1, 2);
    let node = |argument, value| base().on("w-1", argument, value);
    let cases = [
        (node("host", r#""pve9""#), "Proxmox has no host pve9. Its hosts are: pve1, pve2, pve3."),
        (
            node("extensions", r#"["iscsi-tool"]"#),
            "no extension siderolabs/iscsi-tool for Talos 1.12.6. Did you mean siderolabs/iscsi-tools?",
        ),
        (base().versions("1.9.6", "1.34.3"), "Unsupported Talos and Kubernetes pair"),
        (node("talos_version", r#""1.11.0""#), "older than the cluster's `config_contract` 1.12"),
        (
            node("network", r#"[{ address = local.cidr[30], gateway = local.ip[30] }]"#),
            "`network[0].gateway` is the same as `address`",
        ),
        (node("network", "[{ address = local.ip[30] }]"), "write an address with its prefix"),
        (node("network", "[{ address = local.cidr[10] }]"), "the cluster's `vip`"),
        (node("name", r#""w-2""#), "have the hostname w-2"),
        (node("network", "[{ address = local.cidr[102] }]"), "Two nodes cannot share this"),
        (node("cpu_type", r#""qemu64""#), "below x86-64-v2"),
        (node("cores", "1.5"), "takes a whole number"),
        (node("core", "4"), "Unsupported argument"),
        (node("extra_config", r#"{ cores = "4" }"#), "use the attribute `cores` instead"),
        (node("disk", r#"{ storage = "a,media=cdrom" }"#), "`disk.storage` is \"a,media=cdrom\""),
        (node("patches", r#"["machine: {network: {hostname: other}}"]"#), "`hostname`"),
        (node("patches", r#"["machine: {kubelett: {}}"]"#), "kubelet"),
        (base().set("vip", "null"), "`endpoint` or `vip` must be set"),
        (base().without("cp-1"), "needs at least one node whose `role` is `controlplane`"),
    ];
    for (cluster, message) in cases {
        project.configure(cluster).apply().fails_with(message);
    }
    assert!(project.lab().requests().iter().all(|request| request.method == "GET"));
    assert!(project.instance("prod").is_null());
}

fn what_is_missing_warns_at_plan_and_fails_before_a_vm_is_made(cli: Cli) {
    let project = Project::new(cli);
    let cluster = Cluster::of(1, 2)
        .on("cp-1", "disk", r#"{ storage = "fast" }"#)
        .on("w-1", "network", r#"[{ bridge = "vmbr9" }]"#)
        .on("w-2", "pool", r#""nope""#);
    project.configure(cluster).plan().succeeds().says("Warning: Unknown storage").says("Warning: Unknown bridge");
    project
        .apply()
        .fails_with("Error: Unknown storage (`disk.storage`)")
        .says("pve1 has no enabled storage fast. Storages there that take `images` content: local-lvm.")
        .says("Error: Unknown bridge (`network[0].bridge`)")
        .says("Error: Unknown pool");
    assert_eq!((project.lab().report().vms_created, project.lab().report().downloads), (0, 0));
}

#[test]
fn a_vmdk_that_would_have_to_grow_is_refused_at_plan() {
    let mut options = Options::default();
    options.storages.push(Storage::directory("files", &["images"]));
    let project = Project::with(Cli::Tofu, options);
    let cluster = |boot: &str, data_gib: u32| {
        let data = format!(r#"{{ data = {{ storage = "files", format = "vmdk", size_gib = {data_gib} }} }}"#);
        let disk = format!(r#"{{ storage = "files", format = {boot:?} }}"#);
        Cluster::of(1, 0).on("cp-1", "disk", &disk).on("cp-1", "data_disks", &data)
    };
    project.configure(cluster("vmdk", 8)).plan().fails_with("A vmdk cannot grow (`disk.format`)");
    project.configure(cluster("qcow2", 8)).apply().succeeds();
    project
        .configure(cluster("vmdk", 9))
        .plan()
        .fails_with("A vmdk cannot grow (`data_disks")
        .never_says("`disk.format`");
}

#[test]
fn a_storage_or_bridge_is_inferred_only_when_there_is_one() {
    let mut options = Options { bridges: vec!["vmbr0".into(), "vmbr1".into()], ..Options::default() };
    options.storages.push(Storage::block("zfs"));
    let project = Project::with(Cli::Tofu, options);
    project.configure(Cluster::of(1, 0)).plan().fails_with("local-lvm, zfs. Name the one to use.").says("vmbr0, vmbr1");
}

fn a_bad_token_and_each_missing_privilege_are_named(cli: Cli) {
    for (pve, agent) in [(Pve::V8, "VM.Monitor"), (Pve::V9, "VM.GuestAgent.Audit")] {
        let mut project = Project::with(cli, Options { pve, ..Options::default() });
        project.configure(Cluster::of(1, 0).on("cp-1", "network", "null"));
        for privilege in [agent, "VM.Config.CDROM", "Datastore.Allocate", "SDN.Use", "Sys.AccessNetwork"] {
            project.lab().revoke(privilege);
            project.apply().fails_with(privilege);
            project.lab().grant(privilege);
        }
        project.set_env("PROXMOX_VE_API_TOKEN", "terraform@pve!lab=hunter2");
        project.apply().fails_with("refused the credentials of terraform@pve!lab").never_says("hunter2");
        project.set_env("PROXMOX_VE_API_TOKEN", "hunter2");
        project.apply().fails_with("USER@REALM!NAME=SECRET").never_says("hunter2");
        assert_eq!(project.lab().report().vms_created, 0);
    }
}

fn one_host_with_an_etcd_majority_is_warned_of(cli: Cli) {
    let project = Project::new(cli);
    project.configure(Cluster::of(3, 0)).plan().succeeds().never_says("etcd majority");
    project.configure(Cluster::of(3, 0).on("cp-2", "host", r#""pve1""#));
    project.plan().succeeds().says("has 2 of its 3 control planes on pve1");
}

#[test]
fn a_cluster_needs_no_proxmox_and_keeps_its_secrets_through_edits() {
    let mut project = Project::offline(Cli::Tofu);
    let cluster = Cluster::of(0, 0).unbootstrapped();
    project.configure(&cluster).converge();
    let before = project.instance("prod")["attributes"].clone();
    project.configure(cluster.clone().versions("1.13.4", "1.34.3")).converge();
    let after = project.instance("prod")["attributes"].clone();
    assert_eq!((&after["secrets_yaml"], &after["config_contract"]), (&before["secrets_yaml"], &"1.12".into()));

    for (argument, value) in [("name", r#""other""#), ("dns_domain", r#""a.local""#)] {
        project.configure(cluster.clone().set(argument, value)).plan().fails_with("cannot change");
    }
    project.configure(cluster.clone().with("cp-1")).plan().fails_with("PROXMOX_VE_API_TOKEN");

    project.configure(&cluster).run(&["plan", "-destroy"]).fails_with("TALOS_ALLOW_DESTROY=prod");
    // A replacement makes no destroy plan.
    project
        .run(&["apply", "-auto-approve", "-replace=talos_proxmox_cluster.prod"])
        .fails_with("A cluster would be destroyed and made again");
    assert_eq!(project.instance("prod")["attributes"]["secrets_yaml"], before["secrets_yaml"]);
    project.set_env("TALOS_ALLOW_DESTROY", "other, prod");
    project.destroy().succeeds();
}
