//! One cluster from the oldest versions to the newest, through every edit that used to take a new one.

use regex::Regex;

use super::assert_always_served;
use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project};

const NODES: [(&str, u32); 6] = [("cp-1", 11), ("cp-2", 12), ("cp-3", 13), ("w-1", 101), ("w-2", 102), ("w-3", 103)];

#[test]
fn a_cluster_is_upgraded_rotated_moved_and_renumbered_without_losing_a_disk() {
    let project = Project::with(Cli::Tofu, lab_options());
    let (lab, apply) = (project.lab(), |cluster: &Cluster| project.configure(cluster).apply());
    let mut cluster = Cluster::of(3, 3)
        .versions("1.9.5", "1.30.3")
        .set("rollout", "{ max_unavailable_workers = 2 }")
        .on("", "data_disks", "{ ceph = { size_gib = 10 } }");
    apply(&cluster).succeeds();
    lab.add_pod("web", "w-1");
    let machines =
        || (Vec::from_iter(lab.vms().into_iter().map(|vm| (vm.id, vm.config["net0"].clone()))), lab.volumes());
    let born = machines();

    let refusal = project.configure(cluster.clone().versions("1.14.0", "1.36.2")).plan();
    let stop = Regex::new(r#"([0-9])\. talos_version = "(\S+)", kubernetes_version = "(\S+)""#).unwrap();
    let text = refusal.fails_with("would have to run etcd 3.7 beside members of 3.5").text();
    let route = std::collections::BTreeMap::from_iter(
        stop.captures_iter(&text).map(|found| (found[1].to_owned(), [2, 3].map(|at| found[at].to_owned()))),
    );
    assert_eq!(Vec::from_iter(route.values()), [&["1.10.9", "1.33.6"], &["1.13.9", "1.36.2"], &["1.14.0", "1.36.2"]]);
    let too_far = project.configure(cluster.clone().versions("1.11.6", "1.30.3")).plan();
    too_far.fails_with("before every member has had the etcd of Talos 1.10.9");
    let ways = ["1.9.5 -> 1.10.9", "1.10.9 -> 1.11.6 -> 1.12.11 -> 1.13.9", "1.13.9 -> 1.14.0"];
    for ([talos, kubernetes], way) in route.values().zip(ways) {
        cluster = cluster.versions(talos, kubernetes);
        apply(&cluster).succeeds().says(&format!("upgrade Talos {way}"));
    }

    cluster = cluster.set("cni", r#""none""#).set("kube_proxy", "false");
    apply(&cluster).succeeds();
    assert!(lab.add_on_image("kube-flannel").is_some() && lab.add_on_image("kube-proxy").is_some());
    cluster = cluster.kubernetes("prune_manifests", "true");
    apply(&cluster).succeeds().says("delete Flannel and kube-proxy");
    assert_eq!((lab.add_on_image("kube-flannel"), lab.add_on_image("kube-proxy")), (None, None));
    assert!(lab.object("ClusterRole", "", "flannel").is_none() && lab.add_on_image("coredns").is_some());

    let old = project.output("kubeconfig");
    for (argument, value, rest) in [
        ("ca_generation", "{ talos = 1, kubernetes = 1 }", "old Talos CA and Kubernetes CA"),
        ("vip", "local.ip[20]", "old endpoint"),
    ] {
        cluster = cluster.set(argument, value);
        apply(&cluster).succeeds().says("This takes another apply");
        apply(&cluster)
            .succeeds()
            .says(&format!("the nodes still have the {rest}"))
            .never_says("This takes another apply");
    }

    for (name, number) in NODES {
        cluster = cluster.only_on(
            name,
            "network",
            &format!("[{{ address = local.cidr[{}], gateway = local.ip[1] }}]", number + 20),
        );
    }
    project.configure(&cluster).converge();

    assert_always_served(lab);
    assert!(machines() == born && lab.report().vms_deleted == 0 && lab.report().max_control_planes_down == 1);
    // Five minors of Talos, the Kubernetes CA, and the address.
    assert!(lab.report().reboots.values().all(|reboots| *reboots == 7), "{:?}", lab.report().reboots);
    for (name, number) in NODES {
        let node = lab.node(name).unwrap();
        assert_eq!(
            (&*node.version, node.addresses, node.pods_trust_api),
            ("v1.14.0", vec![lab.address(number + 20).into()], true)
        );
        assert!(lab.kubernetes_versions(name).values().all(|version| version == "v1.36.2"));
        assert!(node.vip.is_none_or(|vip| vip == lab.address(20)) && !node.config.unwrap().contains("acceptedCAs"));
    }
    let kubeconfig = project.output_file("kubeconfig");
    assert!(project.output("kubeconfig") != old);
    project.tool("kubectl", &["--kubeconfig", &kubeconfig, "get", "nodes"]).succeeds().says("w-3");
}
