//! The real `kube-apiserver`, with the arguments and the files that Talos derives from our config.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::judge::{Applied, Judge, Mode, Talos};
use super::network::{Guest, cluster, on_each_contract, shapes};
use super::node::Node;
use super::wiring::{Port, Wiring};
use crate::harness::{Cli, Project};

on_each_contract!(our_kubeconfig_works_through_the_vip);

#[derive(Deserialize)]
struct Pod {
    metadata: Metadata,
    spec: PodSpec,
}

#[derive(Deserialize)]
struct Metadata {
    annotations: BTreeMap<String, String>,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: [Container; 1],
}

#[derive(Deserialize)]
struct Container {
    image: String,
    command: Vec<String>,
    #[serde(default)]
    args: Vec<String>,
}

fn pod(node: &mut Node<'_>) -> Option<Pod> {
    node.resources("k8s", "StaticPods.kubernetes").remove("kube-apiserver").map(|pod| pod.spec)
}

/// With Talos's certificates. The arguments are ours, since Talos makes those only as it starts a container.
fn start_etcd(node: &mut Node<'_>) {
    node.until("etcd's certificates", |node| node.only::<IgnoredAny>("etcd", "PKIStatuses.etcd"));
    let arguments = "--data-dir=/var/etcd --client-cert-auth --trusted-ca-file=/system/secrets/etcd/ca.crt \
        --cert-file=/system/secrets/etcd/server.crt --key-file=/system/secrets/etcd/server.key \
        --listen-client-urls=https://0.0.0.0:2379 --advertise-client-urls=https://127.0.0.1:2379";
    node.start("etcd", &Vec::from_iter(arguments.split_whitespace()));
    node.report_healthy("etcd");
}

/// As a kubelet would, but with no container.
fn start_api_server(node: &mut Node<'_>, pod_ip: IpAddr) {
    let [Container { image, command, args }] = node.until("the static pod", pod).spec.containers;
    let version = node.run("kube-apiserver", &["--version"]).text();
    assert_eq!(image.rsplit(':').next(), version.strip_prefix("Kubernetes "));
    let arguments = command[1..].iter().chain(&args).map(|each| each.replace("$(POD_IP)", &pod_ip.to_string()));
    node.start("kube-apiserver", &Vec::from_iter(Vec::from_iter(arguments).iter().map(String::as_str)));
}

fn our_kubeconfig_works_through_the_vip(talos: Talos, contract: &str) {
    let (project, judge) = (Project::new(Cli::Tofu), &mut Judge::start(talos));
    let lab = project.lab();
    let (name, nics) = shapes(lab).swap_remove(1);
    let cluster = cluster(talos, contract, &[(name, nics.clone())])
        .set("cert_sans", r#"["k8s.example.com"]"#)
        .set("service_subnets", r#"["10.200.0.0/20"]"#);
    project.configure(&cluster).apply().succeeds();
    let guest = Guest { lab, name, nics: &nics };
    let (mut node, mut wanted) = (Node::boot(judge, &guest.machine()), guest.wanted());
    start_etcd(&mut node);
    start_api_server(&mut node, lab.address(12).into());
    node.run("sh", &["-c", r#"printf %s "$0" >/var/kubeconfig"#, project.output("kubeconfig").as_str().unwrap()]);
    let kubectl = |node: &mut Node<'_>, line: &str| {
        let options = ["--kubeconfig=/var/kubeconfig", "--cache-dir=/var/cache"];
        node.run("kubectl", &options.into_iter().chain(line.split(' ')).collect::<Vec<_>>())
    };
    // A look with kubectl would take most of the guest's one processor.
    node.until("the API listens", |node| node.run("ss", &["-Hltn"]).stdout.contains(":6443").then_some(()));
    node.until("the API is ready", |node| {
        std::thread::sleep(Duration::from_secs(5));
        (kubectl(node, "get --raw=/readyz").code == Some(0)).then_some(())
    });

    // Talos has won its election and put the VIP on the link, and neither etcd nor the kubelet has taken to it.
    let vip = IpAddr::from(lab.address(10));
    wanted.links.get_mut(&Port { nic: 1, vlan: Some(7) }).unwrap().addresses.insert(vip.into());
    node.settles_on("with the VIP", &wanted, |node| Wiring::of(node, &guest.macs()));

    kubectl(&mut node, "config view").succeeds().says(&format!("server: https://{vip}:6443"));
    kubectl(&mut node, "auth whoami --tls-server-name=k8s.example.com").succeeds().says("system:masters");
    kubectl(&mut node, "get --raw=/readyz --tls-server-name=other.example.com").fails_with("certificate is valid for");
    node.until("the service", |node| kubectl(node, "get services").text().contains("10.200.0.1").then_some(()));
    kubectl(&mut node, "create secret generic probe --from-literal=key=in-the-clear").succeeds();
    let mut is_stored = |text| node.run("grep", &["-rqaF", text, "/var/etcd"]).code == Some(0);
    assert_eq!((is_stored("k8s:enc:secretbox:v1:"), is_stored("in-the-clear")), (true, false));
    kubectl(&mut node, "create serviceaccount default").succeeds();
    kubectl(&mut node, "run probe --image=none --privileged").fails_with("violates PodSecurity");
    let token = kubectl(&mut node, "create token default").succeeds().text();
    let bearer = format!("Authorization: Bearer {token}");
    let (ca, url) = ("/system/secrets/kubernetes/kube-apiserver/ca.crt", format!("https://{vip}:6443/api"));
    node.run("curl", &["--silent", "--fail", "--cacert", ca, "--header", &bearer, &url]).succeeds();
    node.run("grep", &["-qF", "/secrets", "/var/log/audit/kube/kube-apiserver.log"]).succeeds();

    // A live edit reaches the pod, which then names the version of the resource that it follows.
    let patch = match contract {
        "1.14" => "{apiVersion: v1alpha1, kind: KubeAPIServerConfig, extraArgs: {event-ttl: 2h}}",
        _ => "cluster: {apiServer: {extraArgs: {event-ttl: 2h}}}",
    };
    let before = pod(&mut node).unwrap().metadata.annotations;
    project.configure(cluster.set("control_plane_patches", &format!("[{patch:?}]"))).apply().succeeds();
    assert_eq!(node.apply(&lab.node(name).unwrap().config.unwrap()), Applied::Mode(Mode::NoReboot));
    let has_flag = |Pod { spec: PodSpec { containers: [container] }, .. }: &Pod| {
        container.command.iter().chain(&container.args).any(|argument| argument == "--event-ttl=2h")
    };
    let after = node.until("the new argument", |node| pod(node).filter(has_flag)).metadata.annotations;
    let followed = if talos == Talos::V1_14 { "final-kube-apiserver" } else { "kube-apiserver" };
    let configs = node.resources::<IgnoredAny>("controlplane", "APIServerConfigs.kubernetes");
    assert_eq!(after["talos.dev/config-version"], configs[followed].version);
    assert_ne!(after["talos.dev/config-version"], before["talos.dev/config-version"]);
}
