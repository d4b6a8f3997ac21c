//! The `talos_cluster_health` of `siderolabs/talos`, from the folder `PEERS`, beside ours on the same clusters.

use std::path::Path;

use crate::harness::{Cli, Cluster, Project, Run, Running, eventually};

/// A cluster, and a working directory for each provider that knows nothing of it but its credentials.
struct Trial {
    cluster: Project,
    theirs: Project,
    ours: Project,
}

impl Trial {
    fn of(cluster: Cluster) -> Self {
        let peer = Path::new(&std::env::var("PEERS").expect("PEERS names a folder")).join("terraform-provider-talos");
        assert!(peer.is_file(), "siderolabs/talos is not at {}", peer.display());
        let trial = Self {
            cluster: Project::new(Cli::Tofu),
            theirs: Project::offline(Cli::Tofu),
            ours: Project::offline(Cli::Tofu),
        };
        let overrides = format!("\"siderolabs/talos\" = {:?}", peer.parent().unwrap());
        trial.theirs.write("cli.tfrc", &format!("provider_installation {{\ndev_overrides {{\n{overrides}\n}}\n}}\n"));
        let cluster = cluster
            .set("machine_secrets", "talos_machine_secrets.this.machine_secrets")
            .and("resource \"talos_machine_secrets\" \"this\" {}");
        trial.cluster.configure(cluster).apply().succeeds();
        trial
    }

    /// Their verdict and ours on these control planes and workers, each named by its place in the lab's subnet.
    fn verdicts(&self, control_planes: &[u32], workers: &[u32], skips_kubernetes: bool, timeout: &str) -> [Run; 2] {
        let list = |places: &[u32]| Vec::from_iter(places.iter().map(|&n| self.cluster.lab().address(n).to_string()));
        let client = &self.cluster.instance("this")["attributes"]["client_configuration"];
        let check = format!(
            "data \"talos_cluster_health\" \"this\" {{
               client_configuration   = {client}
               endpoints              = {:?}
               control_plane_nodes    = {:?}
               worker_nodes           = {:?}
               skip_kubernetes_checks = {skips_kubernetes}
               timeouts               = {{ read = {timeout:?} }}
             }}",
            list(&[11]),
            list(control_planes),
            list(workers),
        );
        let requirement = "terraform {\n  required_providers { talos = { source = \"siderolabs/talos\" } }\n}";
        self.theirs.write("main.tf", &format!("{requirement}\n{check}"));
        self.ours.configure(check);
        let theirs = Running::start(self.theirs.unprivileged("tofu").args(["plan", "-no-color", "-lock=false"]));
        [theirs, self.ours.start(&["plan"])].map(Running::wait)
    }

    #[track_caller]
    fn both_pass(&self, control_planes: &[u32], workers: &[u32], skips_kubernetes: bool) {
        for run in self.verdicts(control_planes, workers, skips_kubernetes, "2m") {
            run.succeeds().says("Read complete");
        }
    }

    /// Each gives up at the check that it calls by this name.
    #[track_caller]
    fn both_fail(&self, control_planes: &[u32], workers: &[u32], their_check: &str, our_check: &str) {
        let [theirs, ours] = self.verdicts(control_planes, workers, false, "12s");
        let text = theirs.fails_with("cluster health check failed").text();
        assert!(text.rsplit("waiting for ").next().unwrap().starts_with(their_check), "{text}");
        ours.fails_with(&format!("waiting for {our_check}"));
    }
}

#[test]
#[ignore = "make witness"]
fn both_judge_a_cluster_of_1_13_alike() {
    judged_alike("1.13.4", "1.35.2");
}

#[test]
#[ignore = "make witness"]
fn both_judge_a_cluster_of_1_14_alike() {
    judged_alike("1.14.0", "1.36.0");
}

fn judged_alike(talos: &str, kubernetes: &str) {
    let trial = Trial::of(Cluster::of(3, 1).versions(talos, kubernetes));
    let (lab, all) = (trial.cluster.lab(), &[11, 12, 13]);
    trial.both_pass(all, &[101], false);
    trial.both_fail(all, &[], "all k8s nodes to report:", "the Nodes to register");
    trial.both_fail(&[11, 12], &[101], "etcd members to be control plane nodes", "etcd's members");

    let kubeconfig = trial.cluster.output_file("kubeconfig");
    let cordon = |nodes: &[&str]| {
        trial.cluster.tool("kubectl", &[&["--kubeconfig", &kubeconfig, "cordon"], nodes].concat()).succeeds();
    };
    cordon(&["w-1"]);
    trial.both_fail(all, &[101], "all k8s nodes to report schedulable", "the Nodes to be schedulable");
    cordon(&["cp-1", "cp-2", "cp-3"]);
    trial.both_fail(all, &[101], "coredns to report ready", "CoreDNS to be ready");
    trial.both_pass(all, &[101], true);

    lab.report_diagnostics("w-1", &["host and Kubernetes pod/service CIDR addresses overlap"]);
    trial.both_fail(all, &[101], "no diagnostics", "Talos's diagnostics to clear");
    lab.power_off("w-1");
    trial.both_fail(all, &[101], "apid to be ready", "the Talos API of every node");
    lab.power_off("cp-3");
    trial.both_fail(all, &[101], "etcd to be healthy", "etcd to be healthy");
}

#[test]
#[ignore = "make witness"]
fn both_want_a_cni_before_1_13_and_enough_memory_always() {
    let trial = Trial::of(Cluster::of(1, 0).set("cni", "\"none\""));
    let lab = trial.cluster.lab();
    trial.both_fail(&[11], &[], "all k8s nodes to report ready", "the Nodes to be Ready");
    lab.upgrade_by_hand("cp-1", "1.13.4");
    let runs = || lab.node("cp-1").is_some_and(|node| node.stage == talos_lab::Stage::Running);
    eventually("the node is back", || runs() && lab.pods().iter().any(|pod| pod.name == "kube-apiserver-cp-1"));
    trial.both_pass(&[11], &[], false);
    assert!(!lab.kubernetes_nodes()[0].ready);

    lab.edit_vm("cp-1", &[("memory", "1024")], &[]);
    lab.power_off("cp-1");
    lab.power_on("cp-1");
    eventually("the node boots", runs);
    trial.both_fail(&[11], &[], "all nodes memory sizes", "every node to have enough memory and disk");
}
