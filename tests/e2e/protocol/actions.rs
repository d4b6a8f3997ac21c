//! Snapshots, defragmentation and reboots: as actions, and as resources for OpenTofu.

use talos_lab::{Effect, Event, Lab, Rule};

use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project, Run};

const CLUSTER: &str = "cluster = talos_proxmox_cluster.prod.handle";

fn action(kind: &str, arguments: &str) -> String {
    format!("action \"talos_{kind}\" \"now\" {{\n config {{\n {CLUSTER}\n {arguments}\n }}\n}}\n")
}

fn invoke(project: &Project, kind: &str) -> Run {
    let run = project.run(&["apply", "-auto-approve", &format!("-invoke=action.talos_{kind}.now")]);
    run.never_says("PRIVATE KEY").never_says("bootstraptoken");
    run
}

fn defragmented(lab: &Lab) -> Vec<String> {
    let all = lab.history().into_iter().filter(|event| matches!(event, Event::Defragmentation { .. }));
    all.map(|event| event.node().to_owned()).collect()
}

fn snapshots(project: &Project) -> usize {
    project.path("saved").read_dir().map_or(0, Iterator::count)
}

fn assert_markers_at_rest(lab: &Lab) {
    for vm in lab.vms() {
        let notes = &vm.config["description"];
        assert!(!["\"step\"", "\"lease\"", "\"activity\""].iter().any(|field| notes.contains(field)), "{notes}");
    }
}

#[test]
fn actions_report_progress_and_take_turns() {
    let project = Project::with(Cli::Terraform, lab_options());
    let lab = project.lab();
    let actions = [
        action("etcd_snapshot", "directory = \"saved\""),
        action("etcd_defragment", ""),
        action("reboot", "nodes = talos_kubernetes.api.nodes"),
    ];
    let cluster = Cluster::of(3, 2).and(&actions.concat());
    project.configure(&cluster).apply().succeeds();
    lab.add_pod("web", "w-1");

    invoke(&project, "reboot")
        .succeeds()
        .says("w-1: waiting for w-1 to be drained")
        .says("cp-3: rebooted, and well again");
    let report = lab.report();
    assert_eq!(Vec::from_iter(report.reboots.into_values()), [1; 5]);
    assert_eq!((report.max_control_planes_down, lab.max_workers_down(), report.undrained_reboots), (1, 1, vec![]));
    assert!(lab.kubernetes_nodes().iter().all(|node| !node.unschedulable));

    // With one member off, a snapshot is still to be had, and no other member may pause.
    lab.power_off("cp-2");
    lab.fill_etcd("cp-1");
    invoke(&project, "etcd_snapshot").succeeds().says("prod: saved saved/prod-");
    invoke(&project, "etcd_defragment").fails_with("cp-2 is not well: its VM is off");
    assert_eq!((snapshots(&project), defragmented(lab).len()), (1, 0));

    lab.power_on("cp-2");
    crate::harness::eventually("cp-2 runs", || {
        lab.node("cp-2").is_some_and(|node| node.stage == talos_lab::Stage::Running)
    });
    project.write("talosconfig", project.output("talosconfig").as_str().unwrap());
    let at = lab.address(11).to_string();
    let etcd = |what: &[&str]| {
        project.tool("talosctl", &[&["--talosconfig", "talosconfig", "-e", &at, "-n", &at, "etcd"], what].concat())
    };
    etcd(&["alarm", "list"]).succeeds().says("NOSPACE");
    invoke(&project, "etcd_defragment")
        .succeeds()
        .says("cp-1: its database went from 4 MiB to 2 MiB")
        .says("cleared the alarm");
    etcd(&["alarm", "list"]).succeeds().never_says("NOSPACE");
    let mut order = defragmented(lab);
    order.sort();
    assert_eq!((order, lab.report().max_control_planes_down), (["cp-1", "cp-2", "cp-3"].map(String::from).into(), 1));
    // The real client's call is the one that the lab knows.
    etcd(&["defrag"]).succeeds();
    assert_eq!(defragmented(lab).len(), 4);
    assert_markers_at_rest(lab);
    project.assert_no_changes();
}

#[test]
fn an_action_runs_beside_an_edit_and_waits_for_another_process() {
    let project = Project::with(Cli::Terraform, lab_options());
    let lab = project.lab();
    let trigger = "{\n action_trigger {\n events = [before_update]\n actions = [action.talos_etcd_snapshot.now]\n }\n}";
    let actions =
        action("etcd_snapshot", "directory = \"saved\"") + &action("reboot", "nodes = [talos_proxmox_node.w-2.member]");
    let cluster = Cluster::of(1, 2).on("w-1", "lifecycle", trigger).and(&actions);
    project.configure(&cluster).apply().succeeds();
    std::fs::copy(project.path("terraform.tfstate"), project.path("other.tfstate")).unwrap();

    let held = lab.inject(Rule::proxmox("POST", "/status/start").on("w-1").times(1), Effect::Hold);
    let edit = project.configure(cluster.on("w-1", "cores", "4")).start(&["apply", "-auto-approve"]);
    assert!(held.wait_until_hit(std::time::Duration::from_secs(120)));
    assert_eq!(snapshots(&project), 1);
    let reboot = project.start(&["apply", "-auto-approve", "-state=other.tfstate", "-invoke=action.talos_reboot.now"]);
    crate::harness::eventually("w-2 waits", || {
        lab.vm("w-2").unwrap().config["description"].contains("w-1 is being changed")
    });
    assert_eq!(lab.report().reboots.get("w-2"), None);
    held.release();
    edit.wait().succeeds();
    reboot.wait().succeeds().says("w-2: waiting, since w-1 is being changed");
    assert_eq!((lab.report().reboots["w-2"], lab.max_workers_down()), (1, 1));
    assert_markers_at_rest(lab);
}

#[test]
fn on_opentofu_each_runs_when_its_triggers_change() {
    let project = Project::with(Cli::Tofu, lab_options());
    let lab = project.lab();
    let with = |cluster: Cluster, round: u8, snapshot: &str| {
        let resource = |kind, arguments| {
            format!(
                "resource \"talos_{kind}\" \"{kind}\" {{\n {CLUSTER}\n {arguments}\n triggers = {{ round = {round} }}\n \
                 depends_on = [talos_kubernetes.api]\n}}\n"
            )
        };
        let all =
            [("etcd_snapshot", snapshot), ("etcd_defragment", ""), ("reboot", "nodes = talos_kubernetes.api.nodes")];
        project.configure(cluster.and(&all.map(|(kind, arguments)| resource(kind, arguments)).concat()))
    };
    let done =
        || (snapshots(&project), defragmented(lab).len(), lab.report().reboots["cp-1"], lab.report().reboots["w-1"]);
    let (cluster, place) = (Cluster::of(1, 1), "directory = \"saved\"");
    with(cluster.clone(), 1, "").apply().fails_with("the cluster has no `rollout.snapshot_dir`");
    with(cluster.clone(), 1, place).apply().succeeds();
    assert_eq!(done(), (1, 1, 1, 1));

    let held = cluster.clone().set("rollout", "{ reboots = \"hold\" }");
    with(held, 2, place).plan().fails_with("Reboots are held");
    let cluster = cluster.on("w-1", "started", "false");
    with(cluster.clone(), 1, &format!("{place}\n timeout = \"5m\"")).apply().succeeds();
    assert_eq!(done(), (1, 1, 1, 1));
    with(cluster, 2, place).converge().says("This is an outage").says("w-1 is off, and stays so");
    assert_eq!(done(), (2, 2, 2, 1));
}
