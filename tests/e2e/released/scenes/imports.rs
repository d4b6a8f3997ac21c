//! What others had built.

use serde_json::json;
use talos_lab::Lab;

use super::{DEBIAN, bare_node, named, put_debian};
use crate::adoption::{configure_by_hand, stage_image, vip_patch};
use crate::harness::{Cluster, Project, eventually};
use crate::released::{Recorder, lab_options};

/// After the first apply, which leaves restarts to the next, and with a VM that `import` alone has put in the state.
pub fn importing(recorder: &Recorder) -> Project {
    let project = recorder.project(lab_options());
    let lab = project.lab();
    lab.grant("Sys.Modify");
    build_cluster_by_hand(&project);
    put_debian(&project);
    let disk = format!("local-lvm:0,import-from={DEBIAN},cache=writeback,ssd=1");
    let found = [
        ("description", "Their notes"),
        ("tags", "legacy"),
        ("cores", "6"),
        ("scsi1", &disk),
        ("virtio3", "local-lvm:8,serial=data"),
        ("ide3", "local-lvm:cloudinit"),
        ("ciuser", "admin"),
        ("ipconfig0", "ip=dhcp,ip6=auto"),
    ];
    plant(lab, 900, "old", &found, "scsi1");
    plant(lab, 901, "late", &found, "scsi1");
    plant(lab, 902, "bare", &[("sata0", "local-lvm:16"), ("ide3", "local:iso/metal.iso,media=cdrom")], "ide3;sata0");
    lab.put_file("pve1", "local:iso/nocloud-seed.iso", b"theirs");

    let image = "resource \"talos_proxmox_image\" \"debian\" {\n  host = \"pve1\"\n  \
                 url = \"http://127.0.0.1:1/debian.qcow2\"\n  file_name = \"debian.qcow2\"\n}\n";
    let uplink = format!(
        r#"ports = ["eno1"]; vlan_aware = true; address = {:?}; gateway = local.ip[1]"#,
        lab.interface("pve1", "vmbr0").unwrap()["cidr"]
    );
    let resources = [
        "provider \"talos\" {\n  cluster_secrets = { prod = file(\"secrets.yaml\") }\n}\n".into(),
        named("proxmox_vm", "old", "cores = 4; data_disks = { data = { size_gib = 8 } }"),
        bare_node("bare", ""),
        named("proxmox_bridge", "vmbr0", &uplink),
        named("nocloud_snippet", "seed", r#"hostname = "seed""#),
        image.into(),
    ];
    let imports = [
        ("proxmox_node.cp-1", "711"),
        ("proxmox_node.cp-2", "712"),
        ("proxmox_node.w-1", "801"),
        ("proxmox_node.bare", "902"),
        ("proxmox_vm.old", "900"),
        ("proxmox_bridge.vmbr0", "pve1/vmbr0"),
        ("nocloud_snippet.seed", "pve1/local/seed"),
        ("proxmox_image.debian", "pve1/local:import/debian.qcow2"),
    ];
    let imports = imports.map(|(to, id)| format!("import {{\n  to = talos_{to}\n  id = {id:?}\n}}\n"));
    let cluster = Cluster::of(2, 1)
        .versions("1.12.6", "1.33.4")
        .set("config_contract", r#""1.12""#)
        .on("", "host", r#""pve1""#)
        .on("w-1", "cores", "3")
        .on("w-1", "data_disks", r#"{ data = { bus = "scsi", slot = 2, size_gib = 10 } }"#)
        .and(&resources.concat());
    project.configure(cluster.clone().and(&imports.concat())).apply().succeeds();
    project.configure(cluster.and(&named("proxmox_vm", "late", "")));
    project.run(&["import", "talos_proxmox_vm.late", "901"]).succeeds();
    project
}

/// The same once nothing is left to do.
pub fn imported(recorder: &Recorder) -> Project {
    let project = importing(recorder);
    project.apply().succeeds();
    project
}

fn plant(lab: &Lab, id: u32, name: &str, keys: &[(&str, &str)], boot_order: &str) {
    let uuid = format!("uuid=00000000-0000-4000-8000-000000000{id}");
    let common =
        [("name", name), ("smbios1", &uuid), ("cpu", "host"), ("memory", "3072"), ("net0", "virtio,bridge=vmbr0")];
    lab.plant_vm(id, "pve1", &[&common, keys].concat());
    lab.edit_vm(name, &[("boot", &format!("order={boot_order}"))], &[]);
    lab.power_on(name);
}

/// Three control planes that take their addresses from Proxmox's cloud-init drive, of which `cp-3` is never imported,
/// and a worker that was installed from the `metal` ISO onto its second disk.
fn build_cluster_by_hand(project: &Project) {
    let lab = project.lab();
    project.tool("talosctl", &["gen", "secrets"]).succeeds();
    let agent = "siderolabs/qemu-guest-agent";
    let nocloud = stage_image(project, agent, "1.12.6", "nocloud-amd64.qcow2", "local:import/talos.qcow2");
    let metal = stage_image(project, "siderolabs/util-linux-tools", "1.12.6", "metal-amd64.iso", "local:iso/metal.iso");
    let mut nodes = Vec::new();
    for (name, number) in [("cp-1", 11), ("cp-2", 12), ("cp-3", 13)] {
        let address = format!("ip={}/20,gw={}", lab.address(number), lab.address(1));
        let keys = [
            ("agent", "1"),
            ("scsi0", "local-lvm:0,import-from=local:import/talos.qcow2"),
            ("ide2", "local-lvm:cloudinit"),
            ("ipconfig0", &address),
        ];
        plant(lab, 700 + number, name, &keys, "scsi0");
        nodes.push((name, number, vip_patch(project, name)));
    }
    let keys = [
        ("scsi0", "local-lvm:50,backup=0"),
        ("scsi1", "local-lvm:20"),
        ("scsi2", "local-lvm:10"),
        ("ide3", "local:iso/metal.iso,media=cdrom"),
    ];
    plant(lab, 801, "w-1", &keys, "ide3;scsi1");
    let link = json!({ "interface": "ens18", "addresses": [format!("{}/20", lab.address(101))] });
    let machine = json!({ "install": { "image": metal, "disk": "/dev/sdb" }, "network": { "interfaces": [link] } });
    nodes.push(("w-1", 101, json!({ "machine": machine }).to_string()));
    configure_by_hand(project, "1.12", &json!({ "machine": { "install": { "image": nocloud } } }).to_string(), &nodes);
    eventually("three voters", || lab.etcd_voters() == 3);
}
