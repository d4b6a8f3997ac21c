//! Each example, with every host renamed to the one, is applied, planned again and destroyed.

use std::path::Path;

use talos_lab::{Options, PciMapping, Stage};

use super::host::NAME;
use super::site::{Server, Site};
use crate::guests::servers::{Web, qcow2};
use crate::guests::{assert_holds, destroy_with_namespace, provide_for_cilium, read_by_cloud_init};

fn converge(site: &Site, example: &str) {
    let project = site.project.use_example(example);
    let hcl = std::fs::read_to_string(project.path("main.tf")).unwrap();
    project.write("main.tf", &hcl.replace("pve2", NAME).replace("pve3", NAME).replace("../modules", "./modules"));
    let modules = Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/modules");
    project.tool("cp", &["-R", modules.to_str().unwrap(), "."]).succeeds();
    project.run(&["get"]).succeeds();
    project.converge();
}

/// Checks what Proxmox started a VM's QEMU with.
#[track_caller]
fn assert_started_with(site: &Site, name: &str, parts: &[&str]) {
    assert_holds(&site.project.lab().vm(name).unwrap().command_line.join(" "), parts);
}

#[test]
#[ignore = "make witness"]
fn ha_cluster() {
    let mut site = Site::real();
    converge(&site, "ha-cluster");
    let lab = site.project.lab();
    assert_eq!((lab.etcd_voters(), lab.kubernetes_nodes().iter().filter(|node| node.ready).count()), (3, 6));
    assert_started_with(&site, "w-3", &["cores=2", "-m 4096", "virtio-blk-pci", "id=serial0", "type=q35"]);
    site.tear_down("prod");
}

#[test]
#[ignore = "make witness"]
fn vlan_nocloud() {
    let pci_mappings = vec![PciMapping::new("gpu", &[NAME])];
    let mut site = Site::new(Server::Real, Options { pci_mappings, ..Options::default() });
    site.grant("Sys.Modify");
    converge(&site, "vlan-nocloud");
    let lab = site.project.lab();
    for (name, ip) in [("cp-1", 11), ("cp-2", 12), ("cp-3", 13), ("worker-1", 21), ("storage-1", 31), ("gpu-1", 41)] {
        let node = lab.node(name).unwrap();
        let expected = (Stage::Maintenance, name, vec![lab.address(ip).into()]);
        assert_eq!((node.stage, &*node.hostname, node.addresses), expected);
    }
    assert_eq!(site.fields("network/vmbr1")["bridge_vlan_aware"], "1");
    assert_started_with(&site, "gpu-1", &["vfio-pci", "mac=02:00:00:00:01:29", "mac=02:00:00:00:02:29"]);
    assert_started_with(&site, "storage-1", &["serial=osd"]);
    site.tear_down("vm/storage-1");
    assert_eq!((site.bridges(), site.volumes()), (vec!["vmbr0".to_owned()], vec![]));
}

#[test]
#[ignore = "make witness"]
fn factory_disk_image() {
    let mut site = Site::new(Server::Real, Options { dhcp: false, ..Options::default() });
    let schematic = site.project.register_schematic("siderolabs/iscsi-tools, siderolabs/qemu-guest-agent");
    site.project.set_env("TF_VAR_schematic_id", &schematic);
    converge(&site, "factory-disk-image");
    assert_eq!(site.project.lab().node("w-1").unwrap().schematic, Some(schematic));
    assert_started_with(&site, "w-1", &["-cpu host", "-numa", "cores=4", "-m 16384"]);
    assert_holds(&site.config(&site.vms()["w-1"])["virtio0"], &["cache=writethrough", "size=100G"]);
    site.tear_down("prod");
    assert_eq!(site.volumes(), [""; 0]);
}

#[test]
#[ignore = "make witness"]
fn cloud_image_template() {
    let (mut site, web) = (Site::real(), Web::serve(qcow2()));
    let public_key = site.allow_ssh();
    site.project.set_env("TF_VAR_image_url", format!("{}/debian-13.qcow2", web.url));
    site.project.set_env("TF_VAR_k3s_installer_url", &web.url);
    site.project.set_env("TF_VAR_k3s_token", "join-me");
    site.project.set_env("TF_VAR_ssh_keys", format!("[{public_key:?}]"));
    converge(&site, "cloud-image-template");

    // These seeds are the ISOs that Proxmox built.
    let (project, server) = (&site.project, site.project.lab().address(5));
    assert_holds(&read_by_cloud_init(project, "k3s-server"), &[&format!("{server}/20"), "lab.example"]);
    for name in ["k3s-agent-1", "k3s-agent-2"] {
        let seed = project.lab().seed(name).unwrap();
        assert_holds(&seed["user-data"], &[&format!("hostname: {name}"), "user: admin", public_key.trim()]);
        assert_holds(&seed["vendor-data"], &["join-me", &format!("https://{server}:6443")]);
        assert_holds(&read_by_cloud_init(project, name), &["dhcp4: true"]);
        assert_started_with(&site, name, &["cores=4", "-m 8192"]);
    }
    site.tear_down("");
}

#[test]
#[ignore = "make witness"]
fn node_pools() {
    let mut site = Site::new(Server::Real, Options { pools: vec!["kubernetes".into()], ..Options::default() });
    site.log_in_as_root();
    converge(&site, "node-pools");
    assert_started_with(&site, "db-2", &["/run/hugepages/kvm/2048kB", "cores=8", "-m 32768"]);
    assert_eq!(site.root.get("/pools?poolid=kubernetes")[0]["members"].as_array().unwrap().len(), 5);
    // Proxmox's own compiler takes the rules, as it would to enforce them.
    site.root.run("PUT /cluster/firewall/options", &[("enable", "1")]);
    let compiled = super::host::shell("pve-firewall compile 2>&1");
    site.root.run("PUT /cluster/firewall/options", &[("enable", "0")]);
    let chain = format!("-A tap{}i0-IN", site.vms()["cp-1"]);
    let ours = String::from_iter(compiled.lines().filter(|line| line.contains(&chain)));
    assert_holds(&ours, &["--dport 50000", "--dport 2379:2380", "--dport 6443", "-j DROP"]);
    site.tear_down("prod");
}

#[test]
#[ignore = "make witness"]
fn single_node_cilium() {
    let mut site = Site::new(Server::Real, Options { real_kubernetes: true, ..Options::default() });
    provide_for_cilium(&mut site.project);
    converge(&site, "single-node-cilium");
    assert_started_with(&site, "solo", &["OVMF_CODE_4M", "tpm-tis", "mac=BC:24:11:0A:06:40", "-k de"]);
    assert_eq!(site.project.lab().node("solo").unwrap().boots, 2, "once from the ISO, and once from its disk");
    destroy_with_namespace(&mut site.project);
    site.assert_nothing_left();
}
