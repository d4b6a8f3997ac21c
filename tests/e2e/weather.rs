//! Faults that last a while or come again and again, and Ctrl-C in every long wait.

use std::time::Duration;

use talos_lab::{Effect, Rule};

use crate::harness::{Cli, Cluster, Project, Run, end_leases};

const LOCKED: &str = "can't lock file '/var/lock/qemu-server/lock-100.conf' - got timeout";

/// Runs a command until it works, which may take two further tries. A failure has to name one of the `causes`.
#[track_caller]
fn persist(project: &Project, command: fn(&Project) -> Run, causes: &[&str]) {
    for _ in 0..2 {
        let run = command(project);
        if run.never_says("bug in").code == Some(0) {
            return;
        }
        assert!(causes.iter().any(|cause| run.text().contains(cause)), "{}", run.text());
        end_leases(project.lab());
    }
    command(project).succeeds();
}

#[test]
fn a_cluster_is_built_upgraded_and_destroyed_while_a_tenth_of_all_calls_fail() {
    let mut project = Project::new(Cli::Tofu);
    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    let lab = project.lab();
    let share = |method, share, seed| Rule::proxmox(method, "/").share(share, seed);
    let mut faults = vec![
        lab.inject(share("*", 0.05, 1), Effect::refuse(595, "Connection refused")),
        lab.inject(share("*", 0.05, 2), Effect::RefuseAfter(596, "Connection timed out".into())),
    ];
    // Only a write takes a lock.
    for (method, seed) in [("PUT", 3), ("POST", 4), ("DELETE", 5)] {
        faults.push(lab.inject(share(method, 0.05, seed), Effect::refuse(500, LOCKED)));
        faults.push(lab.inject(share(method, 0.05, seed + 3), Effect::fail_task(LOCKED)));
    }
    let (cluster, causes) = (Cluster::of(3, 2), ["Connection refused", "Connection timed out", LOCKED]);
    persist(project.configure(&cluster), Project::apply, &causes);
    project.assert_whole(5, &["cp-1", "cp-2", "cp-3"]);
    persist(project.configure(cluster.versions("1.13.4", "1.34.3").on("w-", "cores", "3")), Project::apply, &causes);
    project.assert_whole(5, &["cp-1", "cp-2", "cp-3"]);
    assert!(lab.vms().iter().all(|vm| lab.node(&vm.name).unwrap().version == "v1.13.4"));
    assert_eq!(lab.report().max_control_planes_down, 1);
    persist(&project, Project::destroy, &causes);
    project.assert_nothing_left();
    let hits: usize = faults.iter().map(|fault| fault.hits()).sum();
    assert!(hits * 12 > lab.report().proxmox_calls, "{hits} of {}", lab.report().proxmox_calls);
}

#[test]
fn truncated_and_oversized_replies_of_every_peer_lose_nothing() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    let rules = [
        Rule::proxmox("POST", "/qemu$"),
        Rule::proxmox("GET", "/status$"),
        Rule::factory("POST", "/schematics"),
        Rule::talos("/ServiceList"),
        Rule::kubernetes("GET", "/nodes"),
    ];
    let once =
        |rule: &Rule| [Effect::Truncate, Effect::Oversize].map(|effect| lab.inject(rule.clone().times(1), effect));
    let faults: Vec<_> = rules.iter().flat_map(once).collect();
    persist(
        project.configure(Cluster::of(1, 1).kubernetes("wait_for", r#""ready""#)),
        Project::apply,
        &["the reply has the wrong form", "larger than 64 MiB"],
    );
    assert_eq!(faults.iter().map(|fault| fault.hits()).collect::<Vec<_>>(), [1; 10]);
    project.assert_whole(2, &["cp-1"]);
    assert_eq!(lab.report().vms_created, 2);

    for (rule, effect, warning) in [
        (Rule::proxmox("GET", "/cluster/resources"), Effect::Truncate, "the reply has the wrong form"),
        (Rule::proxmox("GET", "/cluster/resources"), Effect::Oversize, "the reply is larger than 64 MiB"),
        (Rule::talos("/Get"), Effect::Truncate, "Node cp-1 does not answer"),
        (Rule::talos("/Get"), Effect::Oversize, "Node cp-1 does not answer"),
        (Rule::kubernetes("GET", "/nodes"), Effect::Truncate, "No changes"),
    ] {
        let fault = lab.inject(rule, effect);
        project.run(&["plan", "-detailed-exitcode"]).succeeds().says(warning);
        assert!(fault.hits() > 0);
        fault.release();
    }
}

#[test]
fn a_full_storage_a_slow_factory_and_a_lost_host_fail_by_name_and_leave_nothing_behind() {
    const FULL: &str = "No space left on device";
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    let cluster = Cluster::of(1, 0).on("cp-1", "host", r#""pve2""#);

    let slow = lab.inject(Rule::factory("GET", "/versions"), Effect::Hold);
    project.configure(&cluster).plan().succeeds().says("The image factory does not answer");
    slow.release();
    let slow = lab.inject(Rule::factory("GET", "/image/"), Effect::Hold);
    let hasty = cluster.clone().on("cp-1", "timeouts", r#"{ create = "3s" }"#);
    project.configure(hasty).apply().fails_with("not done after 3s").says("raise `timeouts`");
    slow.release();

    project.configure(&cluster);
    for (path, step) in [("/qemu$", "creating the VM"), ("/upload", "uploading the seed")] {
        let full = lab.inject(Rule::proxmox("POST", path), Effect::fail_task(FULL));
        project.apply().fails_with(FULL).says(step);
        full.release();
    }

    let held = lab.inject(Rule::proxmox("POST", "/status/start").times(1), Effect::HoldReply);
    let apply = project
        .configure(cluster.clone().on("cp-1", "timeouts", r#"{ create = "10s" }"#))
        .start(&["apply", "-auto-approve"]);
    assert!(held.wait_until_hit(Duration::from_secs(120)));
    lab.host_offline("pve2");
    held.release();
    apply.wait().fails_with("on pve2");
    project.configure(&cluster).apply().fails_with("pve2 is offline");
    lab.host_online("pve2");
    project.converge();
    project.assert_whole(1, &["cp-1"]);
    assert_eq!(lab.files().len(), 1);
}

#[test]
fn an_expired_ticket_is_renewed_and_a_clock_that_runs_ahead_is_waited_for_or_named() {
    let mut project = Project::new(Cli::Tofu);
    project.unset_env("PROXMOX_VE_API_TOKEN");
    project.set_env("PROXMOX_VE_USERNAME", "terraform@pve");
    project.set_env("PROXMOX_VE_PASSWORD", project.lab().password("terraform@pve"));
    let (lab, cluster) = (project.lab(), Cluster::of(1, 1));
    lab.set_clock_ahead("cp-1", Duration::from_secs(3));
    let held = lab.inject(Rule::proxmox("POST", "/upload").times(1), Effect::HoldReply);
    let apply = project.configure(&cluster).start(&["apply", "-auto-approve"]);
    assert!(held.wait_until_hit(Duration::from_secs(120)));
    lab.expire_tickets();
    held.release();
    apply.wait().succeeds();
    assert!(lab.requests().iter().any(|request| request.status == 401));

    lab.set_clock_ahead("w-1", Duration::from_secs(3600));
    project.run(&["plan", "-detailed-exitcode"]).succeeds().says("its clock runs ahead");
    project.configure(cluster.on("w-1", "cores", "3")).apply().fails_with("its clock runs ahead");
    assert_eq!(lab.report().reboots, [].into());
    lab.set_clock_ahead("w-1", Duration::ZERO);
    project.converge();
}

/// Each call is held while the provider waits for what it asks about.
#[track_caller]
fn interrupt_each(project: &Project, waits: impl IntoIterator<Item = (Rule, &'static str)>) {
    for (rule, step) in waits {
        project.interrupt(rule, "INT").fails_with(step).says("interrupted");
        end_leases(project.lab());
    }
}

#[test]
fn ctrl_c_ends_every_wait_of_a_build() {
    let project = Project::new(Cli::Tofu);
    let cluster = Cluster::of(1, 0).on("cp-1", "network", "null").kubernetes("wait_for", r#""ready""#);
    let waits = [
        (Rule::proxmox("GET", ":download:"), "While fetching local:import/"),
        (Rule::proxmox("GET", ":qmcreate:"), "While creating the VM"),
        (Rule::proxmox("GET", "/agent/"), "to report an address from DHCP"),
        (Rule::talos("/Get"), "to run Talos from its disk"),
        (Rule::talos("/Bootstrap"), "While waiting for etcd to be bootstrapped"),
        (Rule::kubernetes("GET", "/readyz"), "While waiting for the Kubernetes API"),
        (Rule::kubernetes("GET", "/nodes"), "While waiting for every node to be Ready"),
    ];
    interrupt_each(project.configure(&cluster), waits);
    project.converge();
    project.assert_whole(1, &["cp-1"]);
    assert_eq!(project.lab().bootstrap_calls(), 1);
}

#[test]
fn ctrl_c_ends_every_wait_of_a_rollout_and_of_a_removal() {
    let project = Project::new(Cli::Tofu);
    let cluster = Cluster::of(2, 1).set("schedule_on_control_planes", "true");
    project.configure(&cluster).apply().succeeds();
    project.lab().add_pod("web", "w-1");
    let cluster = cluster.on("w-1", "talos_version", r#""1.13.4""#);
    let waits = [
        (Rule::talos("/ImagePull"), "While pulling"),
        (Rule::kubernetes("POST", "/eviction"), "to be drained"),
        (Rule::talos("/Upgrade"), "While upgrading Talos"),
        (Rule::kubernetes("PATCH", "/nodes/w-1"), "to uncordon w-1"),
    ];
    interrupt_each(project.configure(&cluster), waits);
    let cluster = cluster.versions("1.12.6", "1.35.2");
    interrupt_each(project.configure(&cluster), [(Rule::kubernetes("GET", "/pods"), "kube-apiserver on cp-1 to run")]);
    project.apply().succeeds();
    let waits =
        [(Rule::talos("/EtcdLeaveCluster"), "to leave etcd"), (Rule::proxmox("GET", ":qmshutdown:"), "While stopping")];
    interrupt_each(project.configure(cluster.without("cp-2")), waits);
    project.converge();
    project.assert_whole(2, &["cp-1"]);
    assert!(
        project.lab().kubernetes_nodes().iter().all(|node| !node.unschedulable && node.kubelet_version == "v1.35.2")
    );
}
