//! Nodes without `cluster`, and hardware and sites beyond the default.

use talos_lab::{Effect, Options, PciMapping, Rule, Stage, Storage};

use super::{configure, vm_with};
use crate::harness::{Cli, Cluster, Project};

const VANILLA: &str = "376567988ad370138ad8b2698212367b8edcb69b5fd68c80be1f2ec7d603b4ba";

fn node(name: &str, arguments: &str) -> String {
    let arguments = arguments.replace("; ", "\n");
    format!(
        "resource \"talos_proxmox_node\" {name:?} {{\nname = {name:?}\ntalos_version = \"1.12.6\"\n{arguments}\n}}\n"
    )
}

#[test]
fn nodes_without_a_cluster_wait_in_maintenance_mode_and_restart_one_at_a_time() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    let hcl = |ip: u8, host: &str, cores: u8| {
        node(
            "fixed",
            &format!(
                r#"host = "{host}"; cores = {cores}; install = "iso"; network = [{{ address = local.cidr[{ip}], guest_vlan = 7 }}]"#
            ),
        ) + &node("leased", &format!(r#"host = "pve1"; cores = {cores}"#))
    };
    configure(&project, &hcl(11, "pve1", 2)).converge();
    for name in ["fixed", "leased"] {
        let node = lab.node(name).unwrap();
        assert_eq!((node.stage, &*node.hostname), (Stage::Maintenance, name));
        assert_eq!(project.instance(name)["attributes"]["address"], node.addresses[0].to_string());
    }

    lab.inject(
        Rule::proxmox("POST", "/status/start"),
        Effect::FailTask("start failed: QEMU exited with code 1".into()),
    );
    configure(&project, &hcl(11, "pve1", 4)).apply().fails_with("The rollout has stopped");
    assert_eq!(lab.vms().iter().filter(|vm| vm.running).count(), 1);
    lab.clear_faults();

    // Neither its seed nor its installer blocks the migration, and both follow it.
    configure(&project, &hcl(12, "pve2", 4)).converge();
    let fixed = lab.node("fixed").unwrap();
    assert_eq!(
        (fixed.stage, fixed.addresses, lab.report().vms_created),
        (Stage::Maintenance, vec![lab.address(12).into()], 2)
    );
    assert_eq!(vm_with(&project, "fixed", &[("cores", "4")]).host, "pve2");

    project.run(&["state", "rm", "talos_proxmox_node.fixed"]).succeeds();
    project.apply().fails_with(&format!("id = \"{}\"", fixed.vm_id));
    let import = format!("import {{\n to = talos_proxmox_node.fixed\n id = \"{}\"\n}}", fixed.vm_id);
    configure(&project, &(hcl(12, "pve2", 4) + &import)).converge();
    assert_eq!((lab.node("fixed").unwrap().addresses, lab.report().vms_created), (vec![lab.address(12).into()], 2));

    configure(&project, &hcl(12, "pve2", 4).replace("1.12.6", "1.12.7"))
        .plan()
        .succeeds()
        .says("The node is not upgraded");
    configure(&project, &node("new", r#"host = "pve1"; patches = ["{}"]"#))
        .plan()
        .fails_with("has an effect only on a node with `cluster`");
    configure(&project, "").apply().succeeds();
    project.assert_nothing_left();
}

#[test]
fn a_network_only_seed_on_shared_storage_reaches_maintenance_mode_and_migrates_live() {
    let storages = vec![Storage::directory("nfs", &["iso", "import"]).shared(), Storage::block("ceph").shared()];
    let project = Project::with(Cli::Tofu, Options { storages, dhcp: false, ..Options::default() });
    let lab = project.lab();
    let hcl = |host: &str| {
        node("a", &format!(r#"host = "{host}"; nocloud = talos_nocloud_snippet.a.seed"#))
            + r#"resource "talos_nocloud_snippet" "a" {
              host           = "pve1"
              name           = "a"
              network_config = yamlencode({ version = 2, ethernets = { eth0 = { addresses = [local.cidr[11]] } } })
            }"#
    };
    configure(&project, &hcl("pve2")).apply().succeeds();
    configure(&project, &hcl("pve3")).converge().says("#2: host pve2 -> pve3\"");
    let node = lab.node("a").unwrap();
    assert_eq!((node.stage, node.addresses, node.boots), (Stage::Maintenance, vec![lab.address(11).into()], 1));
    assert_eq!((&*lab.vm("a").unwrap().host, lab.report().downloads), ("pve3", 1));
    project.destroy().succeeds();
    project.assert_nothing_left();
}

#[test]
fn a_site_with_no_factory_builds_from_its_own_image_and_installer() {
    let mut project = Project::new(Cli::Tofu);
    let mirror = project.lab().factory_url();
    project.set_env("TALOS_IMAGE_FACTORY_URL", "http://127.0.0.1:1");
    let installer = format!("{}/nocloud-installer/{VANILLA}:v1.12.6", mirror.trim_start_matches("http://"));
    let image = format!(
        "resource \"talos_proxmox_image\" \"own\" {{\nhost = \"pve1\"\nurl = \"{mirror}/image/{VANILLA}/v1.12.6/nocloud-amd64.raw.gz\"\n}}"
    );
    let cluster = Cluster::of(1, 1)
        .on("", "agent", "false")
        .on("", "installer_image", &format!("{installer:?}"))
        .on("cp-1", "image", "talos_proxmox_image.own.file_id")
        .on("w-1", "image", &format!("\"{mirror}/image/{VANILLA}/v1.12.6/nocloud-amd64.iso\""));
    project.configure(cluster.and(&image)).converge().never_says("factory does not answer");
    assert_eq!(project.lab().report().etcd_members, ["cp-1"]);
    assert!(project.lab().node("w-1").unwrap().installed);
    project.tear_down();
}

#[test]
fn a_node_takes_secure_boot_data_disks_a_pci_mapping_and_ipv6() {
    let mut project = Project::with(
        Cli::Tofu,
        Options { pci_mappings: vec![PciMapping::new("gpu", &["pve1"])], ..Options::default() },
    );
    let cluster = Cluster::of(1, 0)
        .on("", "secure_boot", "true")
        .on("", "data_disks", r#"{ logs = { size_gib = 8 }, data = { size_gib = 64, bus = "scsi", ssd = true } }"#)
        .on(
            "",
            "network",
            r#"[{ address = local.cidr[11] }, { address6 = "2001:db8::11/64", gateway6 = "2001:db8::1" }]"#,
        );
    project
        .configure(cluster.clone().on("", "pci", r#"[{ id = "0000:01:00" }]"#))
        .plan()
        .fails_with("name it in `mapping`");
    project.configure(cluster.on("", "pci", r#"[{ mapping = "gpu", pcie = true }]"#)).converge();
    let expected = [
        ("bios", "ovmf"),
        ("hostpci0", "mapping=gpu,pcie=1"),
        ("scsi0", "serial=data,size=64G,ssd=1"),
        ("virtio1", "serial=logs"),
    ];
    vm_with(&project, "cp-1", &expected);
    let node = project.lab().node("cp-1").unwrap();
    assert!(node.secure_boot && node.addresses.contains(&"2001:db8::11".parse().unwrap()));
    project.tear_down();
}
