//! Edits and drift in a running cluster.

use talos_lab::{Options, PciMapping, Storage};

use crate::harness::{Cli, Cluster, Project, eventually};

fn reboots(project: &Project) -> usize {
    project.lab().report().reboots.values().sum()
}

#[test]
fn a_patch_reboots_only_when_it_must_also_on_1_14() {
    for talos in ["1.12.6", "1.14.1"] {
        let (project, cluster) =
            (Project::new(Cli::Tofu), Cluster::of(3, 0).versions(talos, "1.34.3").set("config_contract", r#""1.12""#));
        project.configure(&cluster).apply().succeeds();
        let (lab, disks) = (project.lab(), project.lab().volumes());
        // The plan shows the user's own text anyway, so this one comes from a sensitive value.
        project.configure(
            cluster.clone().set("patches", r#"[sensitive("machine: {sysctls: {vm.swappiness: hunter2}}")]"#),
        );
        project.converge().says("#2: change machine.sysctls\"").never_says("hunter2");
        assert_eq!(reboots(&project), 0);

        project
            .configure(cluster.set("patches", r#"["machine: {env: {A: b}}"]"#))
            .converge()
            .says("machine.env, machine.sysctls; drain; reboot");
        assert!(lab.node("cp-3").unwrap().booted_config.unwrap().contains("A: b"));
        assert_eq!((reboots(&project), lab.report().max_control_planes_down, lab.volumes()), (3, 1, disks));
    }
}

#[test]
fn a_staged_config_stays_in_the_plan_until_it_runs() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(1, 0));
    project.configure(&cluster).apply().succeeds();
    project.lab().inject(talos_lab::Rule::talos("/Reboot").times(1), talos_lab::Effect::refuse(13, "not now"));
    project.configure(cluster.set("patches", r#"["machine: {env: {A: b}}"]"#)).apply().fails_with("not now");
    project.converge().says("an earlier change did not end");
    assert!(project.lab().node("cp-1").unwrap().booted_config.unwrap().contains("A: b"));
}

#[test]
fn hardware_is_power_cycled_in_turn_and_removing_an_attribute_undoes_it() {
    let (mut project, cluster) = (Project::new(Cli::Tofu), Cluster::of(3, 1));
    project.configure(&cluster).apply().succeeds();
    project.lab().add_pod("web", "w-1");
    let nics = "[{ address = local.cidr[101], gateway = local.ip[1] }, { address = local.cidr[120], vlan = 5 }]";
    let edited = cluster.clone().on("", "cores", "4").on("w-1", "network", nics).on("w-1", "tpm", "true").on(
        "w-1",
        "data_disks",
        "{ a = { size_gib = 1 } }",
    );
    project.configure(edited).converge().says("#2: cores 2 -> 4; drain; reboot");
    let lab = project.lab();
    assert!(lab.vms().iter().all(|vm| vm.config["cores"] == "4" && vm.pending.is_empty()));
    assert!(lab.node("w-1").unwrap().addresses.contains(&lab.address(120).into()));
    assert!(lab.uploads().iter().any(|seed| seed.iso_file("user-data").as_deref() == Some("#cloud-config\n")));
    assert_eq!((reboots(&project), lab.report().max_control_planes_down, lab.undrained_reboots()), (4, 1, vec![]));

    project.configure(&cluster).plan().fails_with("TALOS_ALLOW_DESTROY=prod/w-1");
    project.set_env("TALOS_ALLOW_DESTROY", "prod/w-1");
    project.converge();
    let lab = project.lab();
    assert_eq!((lab.volumes().len(), lab.node("w-1").unwrap().addresses.len(), lab.report().vms_created), (4, 1, 4));
    project.tear_down();
}

#[test]
fn disks_and_hosts_change_live_unless_a_device_is_in_the_way() {
    let mut options =
        Options { pci_mappings: vec![PciMapping::new("gpu", &["pve1", "pve2", "pve3"])], ..Options::default() };
    options.storages.push(Storage::block("ceph").shared());
    let project = Project::with(Cli::Tofu, options);
    let cluster =
        Cluster::of(1, 2).on("", "disk", r#"{ storage = "local-lvm" }"#).on("w-2", "pci", r#"[{ mapping = "gpu" }]"#);
    project.configure(&cluster).apply().succeeds();
    let lab = project.lab();
    lab.attach_foreign_disk("w-1", "virtio1", "ceph:vm-9999-pvc-1");
    let edited = cluster
        .on("w-", "host", r#""pve3""#)
        .on("w-1", "disk", r#"{ storage = "ceph" }"#)
        .on("w-1", "data_disks", "{ a = { size_gib = 2 } }")
        .on("w-1", "name", r#""w-1-renamed""#);
    project.configure(&edited).converge();
    let vm = lab.vm("w-1-renamed").unwrap();
    assert!(vm.config["virtio0"].starts_with("ceph:"), "{vm:?}");
    assert!(vm.config["virtio1"].contains("pvc") && vm.config["virtio2"].contains("serial=a"));
    assert_eq!((vm.host.as_str(), lab.vm("w-2").unwrap().host.as_str(), reboots(&project)), ("pve3", "pve3", 1));

    project
        .configure(edited.clone().on("w-1", "data_disks", "{ a = { size_gib = 1 } }"))
        .plan()
        .fails_with("shrink disk a");
    for (disk, effect, summary) in [
        (r#"{ storage = "local-lvm", size_gib = 20 }"#, "This edit reinstalls the node", "0 to destroy"),
        (
            r#"{ storage = "local-lvm", bus = "scsi" }"#,
            "This edit replaces the node",
            "1 to add, 1 to change, 1 to destroy",
        ),
    ] {
        project.configure(edited.clone().on("w-2", "disk", disk)).plan().succeeds().says(effect).says(summary);
    }
}

#[test]
fn what_was_changed_by_hand_is_mended() {
    let project = Project::new(Cli::Tofu);
    project.configure(Cluster::of(1, 4)).apply().succeeds();
    let lab = project.lab();
    lab.edit_config("w-1", |config| config.replace("port: 7445", "port: 7446"));
    lab.upgrade_by_hand("w-2", "v1.12.7");
    lab.edit_vm("w-3", &[("memory", "8192")], &[]);
    lab.migrate_vm("w-3", "pve1");
    lab.power_off("w-4");
    project
        .converge()
        .says("the live config differs in machine.features.kubePrism.port")
        .says("0 added, 4 changed, 0 destroyed");
    assert!(lab.node("w-1").unwrap().config.unwrap().contains("port: 7445"));
    assert_eq!((lab.node("w-2").unwrap().version.as_str(), lab.vm("w-3").unwrap().host.as_str()), ("v1.12.6", "pve3"));
    assert!(lab.vm("w-4").unwrap().running && lab.vm("w-3").unwrap().config["memory"] == "4096");

    let authority = |name: &str| {
        project.instance("prod")["attributes"]["machine_secrets"]["certs"][name]["cert"].as_str().unwrap().to_owned()
    };
    let (ours, rotated) = (authority("k8s"), authority("etcd"));
    lab.edit_config("w-1", |config| config.replace(&ours, &rotated));
    project.apply().fails_with("no CA or key is ever replaced");
}

#[test]
fn a_node_can_be_parked_and_started_again() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(1, 2));
    project.configure(&cluster).apply().succeeds();
    let parked = cluster.clone().on("w-1", "started", "false");
    project.configure(&parked).converge();
    assert!(!project.lab().vm("w-1").unwrap().running);
    project.configure(parked.on("w-", "cores", "3")).converge();
    project.configure(cluster.on("w-", "cores", "3")).converge();
    assert!(project.lab().kubernetes_nodes().iter().all(|node| node.ready && !node.unschedulable));
}

#[test]
fn with_no_route_to_the_nodes_nothing_changes() {
    let (project, cluster) = (Project::new(Cli::Tofu), Cluster::of(3, 2));
    project.configure(&cluster).apply().succeeds();
    let lab = project.lab();
    ["cp-1", "cp-2", "cp-3", "w-1", "w-2"].into_iter().for_each(|name| lab.unreachable_from_outside(name));
    let before = lab.requests().len();
    let edited = cluster.on("", "cores", "4").without("w-2").without("cp-3").with("w-3").on(
        "w-3",
        "timeouts",
        r#"{ create = "8s" }"#,
    );
    project.configure(edited).apply().fails_with("the fault may be on the way from here");
    assert_eq!(lab.requests()[before..].iter().find(|request| request.method != "GET"), None);
}

#[test]
fn real_kubernetes_honours_a_budget_and_takes_a_workers_labels_and_taints() {
    let project = Project::with(Cli::Tofu, Options { real_kubernetes: true, ..Options::default() });
    let cluster =
        Cluster::of(1, 2).set("rollout", r#"{ drain_timeout = "3s" }"#).set("schedule_on_control_planes", "true");
    let dressed = |role: &str| {
        cluster.clone().on("w-1", "labels", &format!(r#"{{ "node-role.kubernetes.io/{role}" = "" }}"#)).on(
            "w-1",
            "taints",
            &format!(r#"{{ {role} = "NoSchedule" }}"#),
        )
    };
    project.configure(dressed("old")).apply().succeeds();
    project.configure(dressed("new")).converge();
    let kubeconfig = project.output_file("kubeconfig");
    let kubectl = |arguments: &[&str]| project.tool("kubectl", &[&["--kubeconfig", &kubeconfig], arguments].concat());
    kubectl(&["get", "node", "w-1", "-o", "yaml"])
        .says("node-role.kubernetes.io/new")
        .says("key: new")
        .never_says("io/old")
        .never_says("key: old");

    project.lab().add_pod("db", "w-2");
    project.lab().block_eviction("db");
    eventually("the budget exists", || kubectl(&["get", "pdb", "-o", "name"]).stdout.contains("poddisruptionbudget"));
    project
        .configure(dressed("new").on("w-2", "cores", "4"))
        .apply()
        .fails_with("the pod default/db cannot be evicted");
    assert_eq!(reboots(&project), 0);
    project.lab().clear_faults();
    project.converge();
    assert_eq!((reboots(&project), project.lab().undrained_reboots()), (1, vec![]));
    kubectl(&["get", "nodes"]).succeeds().never_says("SchedulingDisabled");
}
