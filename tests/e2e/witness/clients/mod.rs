//! Talos's own clients against the lab, on clusters that the provider built.

mod alarms;
mod health;
mod peer;
mod talosctl;
mod upgrade;
mod watch;

use talos_lab::Options;

use self::talosctl::{Release, Talosctl};
use crate::harness::{Cli, Cluster, Project, Run};

/// The places of `cp-1` and `w-1` in the lab's subnet.
const CP: u32 = 11;
const WORKER: u32 = 101;

/// A release of Talos, and the clients that judge a cluster of it.
struct Case {
    talos: &'static str,
    kubernetes: &'static str,
    next_kubernetes: &'static str,
    /// One that `next_kubernetes` no longer has.
    removed_feature_gate: &'static str,
    control_planes: u32,
    client: Release,
    /// The client for `upgrade-k8s`.
    upgrader: Release,
}

const V1_12: Case = Case {
    talos: "1.12.6",
    kubernetes: "1.34.3",
    next_kubernetes: "1.35.2",
    removed_feature_gate: "SizeMemoryBackedVolumes",
    control_planes: 1,
    client: Release::OnPath,
    upgrader: Release::OnPath,
};

/// `talosctl-1.13` need not have `upgrade-k8s`.
const V1_13: Case = Case {
    talos: "1.13.4",
    kubernetes: "1.35.2",
    next_kubernetes: "1.36.0",
    removed_feature_gate: "HonorPVReclaimPolicy",
    control_planes: 3,
    client: Release::Outside("1.13"),
    upgrader: Release::Outside("1.14"),
};

const V1_14: Case = Case {
    talos: "1.14.0",
    kubernetes: "1.36.0",
    next_kubernetes: "1.37.0",
    removed_feature_gate: "AnyVolumeDataSource",
    control_planes: 3,
    client: Release::Outside("1.14"),
    upgrader: Release::Outside("1.14"),
};

impl Case {
    fn is_before_1_13(&self) -> bool {
        self.talos.starts_with("1.12.")
    }

    fn cluster(&self, control_planes: u32, workers: usize) -> Cluster {
        Cluster::of(control_planes as usize, workers).versions(self.talos, self.kubernetes)
    }
}

fn built(options: Options, cluster: Cluster) -> Project {
    let project = Project::with(Cli::Tofu, options);
    project.configure(cluster).apply().succeeds();
    project
}

fn kubectl(project: &Project, line: &str) -> Run {
    let kubeconfig = project.output_file("kubeconfig");
    project.tool("kubectl", &Vec::from_iter(["--kubeconfig", &kubeconfig].into_iter().chain(line.split(' '))))
}

fn cordon(project: &Project, node: &str) -> Run {
    kubectl(project, &format!(r#"patch node {node} --patch {{"spec":{{"unschedulable":true}}}}"#))
}

#[test]
fn talosctl_1_12_checks_watches_lists_alarms_and_plans_an_upgrade() {
    four_commands(&V1_12);
}

#[test]
#[ignore = "make witness"]
fn talosctl_1_13_checks_watches_lists_alarms_and_plans_an_upgrade() {
    four_commands(&V1_13);
}

#[test]
#[ignore = "make witness"]
fn talosctl_1_14_checks_watches_lists_alarms_and_plans_an_upgrade() {
    four_commands(&V1_14);
}

/// One cluster serves them all, and each leaves it a little worse.
fn four_commands(case: &Case) {
    let project = built(Options::default(), case.cluster(case.control_planes, 1));
    let talosctl = Talosctl::new(&project, case.client);
    health::assert_healthy(&talosctl, &[]);
    upgrade::is_planned_and_not_made(case, &project);
    alarms::are_listed_and_disarmed(case, &talosctl);
    watch::sees_changes_until_a_reboot(&talosctl);
    health::finds_each_fault(case, &talosctl);
}
