//! Each example is applied, planned again and destroyed.

use std::path::Path;

use talos_lab::{Options, PciMapping, Stage};
use talos_provider::talos::factory::Factory;
use talos_provider::talos::schematic::Schematic;

use super::servers::{Sshd, Web, qcow2};
use super::{destroy_all, log_in_as_root, read_by_cloud_init, vm_with};
use crate::harness::{Cli, Project, eventually};

#[track_caller]
pub fn assert_holds(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "no {part:?} in:\n{text}");
    }
}

fn config_of(project: &Project, node: &str) -> String {
    project.lab().node(node).unwrap().config.unwrap()
}

#[test]
fn vlan_nocloud() {
    let pci_mappings = vec![PciMapping::new("gpu", &["pve3"])];
    let mut project = Project::with(Cli::Tofu, Options { pci_mappings, ..Options::default() });
    let lab = project.lab();
    lab.grant("Sys.Modify");
    project.use_example("vlan-nocloud").converge();

    assert_eq!(lab.downloads().into_values().collect::<Vec<_>>(), [1, 1, 1]);
    assert_eq!(lab.interface("pve2", "vmbr1").unwrap()["bridge_vlan_aware"], "1");
    for (name, ip) in [("cp-1", 11), ("cp-2", 12), ("cp-3", 13), ("worker-1", 21), ("storage-1", 31), ("gpu-1", 41)] {
        let node = lab.node(name).unwrap();
        // The lab has DHCP, so the second NIC would show a lease if the seed had not listed it.
        assert_eq!(
            (node.stage, &*node.hostname, node.addresses),
            (Stage::Maintenance, name, vec![lab.address(ip).into()])
        );
        assert_eq!(project.output("nodes")[name]["address"], lab.address(ip).to_string());
    }
    vm_with(&project, "storage-1", &[("virtio1", "serial=osd,size=500G"), ("net1", "bridge=vmbr2")]);
    vm_with(
        &project,
        "gpu-1",
        &[("hostpci0", "mapping=gpu"), ("cores", "8"), ("net0", "virtio=02:00:00:00:01:29,bridge=vmbr1")],
    );
    assert_holds(&read_by_cloud_init(&project, "gpu-1"), &["02:00:00:00:01:29", "eth0.40", "02:00:00:00:02:29"]);

    project.set_env("TALOS_ALLOW_DESTROY", "vm/storage-1");
    destroy_all(&project);
    assert_eq!(project.lab().interface("pve2", "vmbr1"), None);
}

#[test]
fn factory_disk_image() {
    for single in [false, true] {
        let mut project = Project::with(Cli::Tofu, Options { dhcp: false, ..Options::default() });
        let schematic =
            Schematic::new(vec!["siderolabs/iscsi-tools".into(), "siderolabs/qemu-guest-agent".into()], Vec::new());
        let factory: Factory = project.lab().factory_url().parse().unwrap();
        tokio::runtime::Runtime::new().unwrap().block_on(factory.register(&schematic)).unwrap();
        project.set_env("TF_VAR_schematic_id", schematic.id());
        if single {
            project.set_env("TF_VAR_nodes", r#"{ cp-1 = { role = "controlplane", host = "pve1", ip = 11 } }"#);
        }
        project.use_example("factory-disk-image").converge();

        let (lab, config) = (project.lab(), config_of(&project, "cp-1"));
        let disk = ("virtio0", "cache=writethrough,discard=on,iothread=1,size=40G");
        vm_with(&project, "cp-1", &[disk, ("cpu", "host"), ("numa", "1"), ("balloon", "0"), ("net0", "tag=30")]);
        assert_eq!(lab.node("cp-1").unwrap().schematic, Some(schematic.id()));
        assert_holds(&config, &["lab.example", &lab.address(2).to_string(), &lab.address(3).to_string()]);
        assert_eq!(lab.vms().iter().any(|vm| lab.node(&vm.name).unwrap().vip.is_some()), !single);
        assert_eq!((lab.report().etcd_members.len(), lab.report().downloads), if single { (1, 1) } else { (3, 3) });
        if !single {
            vm_with(
                &project,
                "w-1",
                &[("memory", "16384"), ("cores", "4"), ("virtio0", "size=100G"), ("tags", "large;talos;worker")],
            );
        }
        project.set_env("TALOS_ALLOW_DESTROY", "prod");
        destroy_all(&project);
    }
}

#[test]
fn cloud_image_template() {
    let ((sshd, mut project), web) = (Sshd::with_project(), Web::serve(qcow2()));
    let read = |name| std::fs::read_to_string(project.path(name)).unwrap();
    let (private, public) = (read("user_key"), read("user_key.pub"));
    Sshd::make_known(&project);
    project.set_env("PROXMOX_VE_SSH_PRIVATE_KEY", private);
    project.set_env("TF_VAR_image_url", format!("{}/debian-13.qcow2", web.url));
    project.set_env("TF_VAR_k3s_installer_url", &web.url);
    project.set_env("TF_VAR_k3s_token", "join-me");
    project.set_env("TF_VAR_ssh_keys", format!("[{public:?}]"));
    project.use_example("cloud-image-template").converge().never_says("join-me");

    let (lab, server) = (project.lab(), project.lab().address(5).to_string());
    assert!(!vm_with(&project, "k3s-agent-template", &[("template", "1"), ("virtio0", "size=20G")]).running);
    assert_holds(&read_by_cloud_init(&project, "k3s-server"), &[&format!("{server}/20"), "lab.example"]);
    assert_eq!((project.output("server_address"), web.hits()), (server.clone().into(), 1));
    for name in ["k3s-agent-1", "k3s-agent-2"] {
        let (vm, seed) = (vm_with(&project, name, &[("cores", "4"), ("memory", "8192")]), lab.seed(name).unwrap());
        assert_holds(&seed["user-data"], &[&format!("hostname: {name:?}"), "user: \"admin\"", public.trim()]);
        assert_holds(&seed["vendor-data"], &["join-me", &format!("https://{server}:6443")]);
        let mac = vm.config["net0"].split(['=', ',']).nth(1).unwrap().to_lowercase();
        assert_holds(&read_by_cloud_init(&project, name), &["dhcp4: true", &mac]);
        assert!(vm.running && lab.vms().iter().filter(|other| other.config["net0"] == vm.config["net0"]).count() == 1);
    }
    destroy_all(&project);
    assert_eq!(sshd.snippets(), [""; 0]);
}

#[test]
fn node_pools() {
    let mut project = Project::with(Cli::Tofu, Options { pools: vec!["kubernetes".into()], ..Options::default() });
    let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/modules");
    project.use_example("node-pools").tool("cp", &["-R", modules.to_str().unwrap(), "."]).succeeds();
    project.write(
        "main.tf",
        &std::fs::read_to_string(project.path("main.tf")).unwrap().replace("../modules", "./modules"),
    );
    project.run(&["get"]).succeeds();
    log_in_as_root(&mut project);
    project.converge();

    let lab = project.lab();
    let database = vm_with(
        &project,
        "db-2",
        &[("hugepages", "2"), ("cores", "8"), ("memory", "32768"), ("net0", "tag=20,firewall=1")],
    );
    assert_eq!((database.pool.as_deref(), &*database.firewall.options["policy_in"]), (Some("kubernetes"), "DROP"));
    assert!(database.config["description"].starts_with("A **database** node of the cluster prod."));
    assert_holds(&config_of(&project, "db-2"), &["vm.nr_hugepages: \"4096\"", "zone: pve2"]);
    let rules = vm_with(&project, "cp-1", &[("cores", "2")]).firewall.rules;
    let ports: Vec<_> = rules.iter().map(|rule| &*rule["dport"]).collect();
    assert_eq!(ports, ["50000", "10250", "4789", "6443", "6443", "50001", "2379:2380"]);
    assert_eq!((&rules[4]["dest"], database.firewall.rules.len()), (&lab.address(10).to_string(), 3));
    assert_holds(project.output("kubeconfig").as_str().unwrap(), &[&format!("{}:6443", lab.address(10))]);
    project
        .tool("talosctl", &["--talosconfig", &project.output_file("talosconfig"), "etcd", "members"])
        .succeeds()
        .says("cp-3");
    project.tear_down();
}

#[test]
fn single_node_cilium() {
    let mut project = Project::with(Cli::Tofu, Options { real_kubernetes: true, hosts: 1, ..Options::default() });
    provide_for_cilium(&mut project);
    project.use_example("single-node-cilium").converge();

    let hardware = [
        ("tpmstate0", "version=v2.0"),
        ("balloon", "6144"),
        ("vga", "serial0"),
        ("keyboard", "de"),
        ("net0", "virtio=BC:24:11:0A:06:40"),
    ];
    vm_with(&project, "solo", &hardware);
    let settings = [
        "allowSchedulingOnControlPlanes: true",
        "name: none",
        "disabled: true",
        "dnsDomain: home.internal",
        "k8s.home.example",
    ];
    assert_holds(&config_of(&project, "solo"), &settings);
    assert_eq!(project.lab().node("solo").unwrap().boots, 2, "once from the ISO, and once from its disk");
    destroy_with_namespace(&mut project);
    project.assert_nothing_left();
}

/// The other providers of `single-node-cilium`, its secret, and a small chart in place of Cilium's.
pub fn provide_for_cilium(project: &mut Project) {
    project.provide(&["helm", "kubernetes"]);
    project.write("chart/Chart.yaml", "apiVersion: v2\nname: cilium\nversion: 0.1.0\n");
    let map =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: cilium}\ndata: {port: '{{ .Values.k8sServicePort }}'}\n";
    project.write("chart/templates/map.yaml", map);
    project.set_env("TF_VAR_cilium", r#"{ chart = "./chart" }"#);
    project.set_env("TF_VAR_dns_api_token", "abc");
}

/// Checks what that example has put into Kubernetes, and destroys it.
pub fn destroy_with_namespace(project: &mut Project) {
    project.set_env("KUBECONFIG", project.output_file("kubeconfig"));
    project.set_env("TALOS_ALLOW_DESTROY", "prod");
    let kubectl = |line: &str| project.tool("kubectl", &line.split(' ').collect::<Vec<_>>());
    kubectl("get configmap cilium -n kube-system -o yaml").succeeds().says("7445");
    kubectl("get secret api-token -n external-dns -o yaml").succeeds().says("YWJj");

    // The lab runs no controller manager, whose job it is to finish off a namespace.
    let destroy = project.start(&["destroy", "-auto-approve"]);
    eventually("the namespace is deleted", || kubectl("get namespace external-dns").text().contains("Terminating"));
    project.write("final.json", r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "external-dns"}}"#);
    kubectl("replace --raw /api/v1/namespaces/external-dns/finalize -f final.json").succeeds();
    destroy.wait().succeeds();
}
