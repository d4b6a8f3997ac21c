//! What needs no lab: starting the plugin, and rendering a config.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::Stdio;

use talos_provider::talos::config::{self, ClusterSettings, Cni, LinkRef, NodeSettings, Role};
use talos_provider::talos::secrets::Secrets;

use crate::harness::{COOKIE, Cli, PROVIDER, Project, tool};
use crate::stack::peers;
use crate::table::{Goal, Table};
use crate::{median, timed};

/// Milliseconds from starting a plugin, as the CLI does, to its handshake line.
fn handshake(program: &Path) -> f64 {
    let (project, client) =
        (Project::offline(Cli::Tofu), rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
    let mut command = project.command(program.to_str().unwrap());
    command.envs([COOKIE, ("PLUGIN_PROTOCOL_VERSIONS", "5,6"), ("PLUGIN_CLIENT_CERT", &client.cert.pem())]);
    command.env("TMPDIR", project.path("")).stdout(Stdio::piped()).stderr(Stdio::null());
    let once = |_| {
        let start = std::time::Instant::now();
        let mut plugin = command.spawn().unwrap();
        let line = BufReader::new(plugin.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let elapsed = start.elapsed();
        plugin.kill().and_then(|()| plugin.wait()).unwrap();
        assert!(line.contains("|grpc|"), "{line}");
        elapsed.as_secs_f64() * 1e3
    };
    median((0..25).map(once).collect())
}

pub fn start(table: &mut Table) {
    let (others, name) = match peers() {
        Some(peers) => (peers.to_vec(), "the faster peer"),
        None => (vec![tool("terraform-provider-random")], "hashicorp/random"),
    };
    let fastest = others.iter().map(|program| handshake(program)).reduce(f64::min);
    let what = format!("Start to handshake, against {name}");
    table.add(&what, "ms", (handshake(Path::new(PROVIDER)), fastest), Goal::Share(1.0 / 3.0));
}

const PATCHES: [&str; 2] = [
    "machine:\n  sysctls:\n    vm.max_map_count: \"262144\"\n  kubelet:\n    extraArgs:\n      rotate-server-certificates: true\n",
    "cluster:\n  apiServer:\n    extraArgs:\n      audit-log-maxage: 7\n",
];

pub fn render(table: &mut Table) {
    let secrets = Secrets::generate().unwrap();
    let cluster = ClusterSettings {
        name: "prod".into(),
        endpoint: "https://192.0.2.10:6443".parse().unwrap(),
        issuer: None,
        contract: "1.12".parse().unwrap(),
        kubernetes_version: "1.34.3".parse().unwrap(),
        vip: "192.0.2.10".parse().ok(),
        cni: Cni::Flannel,
        kube_proxy: true,
        pod_subnets: Vec::new(),
        service_subnets: Vec::new(),
        dns_domain: "cluster.local".into(),
        cert_sans: Vec::new(),
        schedule_on_control_planes: false,
    };
    let node = NodeSettings {
        role: Role::ControlPlane,
        talos_version: "1.12.6".parse().unwrap(),
        hostname: "cp-1".into(),
        install_disk: "/dev/vda".into(),
        installer_image: "factory.example/nocloud-installer/0:v1.12.6".into(),
        kernel_args: Vec::new(),
        links: Vec::new(),
        primary_link: LinkRef::Mac("02:00:00:00:00:01".into()),
        former_vips: Vec::new(),
        advertised_subnets: vec!["192.0.2.0/24".into()],
        nameservers: Vec::new(),
        search_domains: Vec::new(),
        labels: [("zone".into(), "a".into())].into(),
        taints: [].into(),
    };
    let once = |_| timed(|| drop(std::hint::black_box(config::render(&cluster, &node, &secrets, &PATCHES).unwrap())));
    let milliseconds = median((0..1000).map(once).collect()) * 1e3;
    table.add("Generate, patch and validate one config", "ms", (milliseconds, None), Goal::AtMost(1.0));
}
