//! `terraform query`: from what runs to HCL.

use regex::Regex;

use crate::adoption::{configure_by_hand, stage_image, vip_patch};
use crate::driver::lab_options;
use crate::harness::{Cli, Cluster, Project, Run};
use crate::peers::{boot_ids, hardware};

fn query(project: &Project, lists: &[(&str, &str)], flags: &[&str]) -> Run {
    let block = |(index, (kind, config)): (usize, &(&str, &str))| {
        format!("list \"talos_proxmox_{kind}\" \"l{index}\" {{\n provider = talos\n {config}\n}}\n")
    };
    project.write("main.tfquery.hcl", &String::from_iter(lists.iter().enumerate().map(block)));
    project.run(&[&["query"], flags].concat())
}

/// Generates HCL for the nodes of a list, and adds `cluster` and `role` to each.
fn generate(project: &Project, config: &str) -> String {
    query(project, &[("node", config)], &["-generate-config-out=generated.tf"])
        .succeeds()
        .never_says("Check the network");
    let generated = std::fs::read_to_string(project.path("generated.tf")).unwrap();
    let set = |block: &str, name: &str, value: &str| {
        Regex::new(&format!(r"(?m)^  {name} += null$"))
            .unwrap()
            .replace(block, format!("  {name} = {value}"))
            .into_owned()
    };
    let complete = |block: &str| {
        let role = if block.contains("\"cp-") { "\"controlplane\"" } else { "\"worker\"" };
        set(&set(block, "cluster", "talos_proxmox_cluster.prod.handle"), "role", role)
    };
    let whole = String::from_iter(generated.split_inclusive("\n}\n").map(complete));
    project.write("generated.tf", &whole);
    whole
}

fn bare_cluster() -> Cluster {
    Cluster::of(0, 0).unbootstrapped().and(r#"provider "talos" { cluster_secrets = { prod = file("secrets.yaml") } }"#)
}

#[test]
fn our_own_nodes_come_back_from_a_lost_state_as_they_were_written() {
    let project = Project::with(Cli::Terraform, lab_options());
    let lab = project.lab();
    project.tool("talosctl", &["gen", "secrets"]).succeeds();
    let built = bare_cluster().with("cp-1").with("w-1").kubernetes("wait_for", "\"api\"");
    project
        .configure(built.on("w-1", "cores", "3").on("w-1", "data_disks", "{ ceph = { size_gib = 10 } }"))
        .apply()
        .succeeds();
    lab.attach_foreign_disk("w-1", "scsi5", "local-lvm:vm-9999-pvc-x");
    lab.plant_vm(
        900,
        "pve2",
        &[("name", "nas"), ("tags", "old"), ("sata0", "local-lvm:16"), ("net0", "e1000,bridge=vmbr0")],
    );
    lab.plant_vm(901, "pve1", &[("name", "diskless")]);
    std::fs::remove_file(project.path("terraform.tfstate")).unwrap();
    let (before, writes) = ((hardware(lab), boot_ids(lab)), crate::peers::writes(lab, 0).len());

    project.configure(bare_cluster());
    let listed =
        query(&project, &[("vm", ""), ("node", "limit = 1"), ("node", "config { cluster_name = \"other\" }")], &[]);
    listed.succeeds().says("vm_id=900 nas").says("VM 901 is left out").says("There are 2, and only the first 1");
    assert_eq!(listed.text().matches("vm_id=").count(), 2, "{}", listed.text());
    query(&project, &[("vm", "config { host = \"no host\" }")], &[]).fails_with("`host` is \"no host\"");

    let hcl = generate(&project, "").split_whitespace().collect::<Vec<_>>().join(" ");
    assert_eq!(crate::peers::writes(lab, 0).len(), writes);
    for part in [
        "cores = 3".into(),
        "ceph = {".into(),
        format!("address = \"{}/20\"", lab.address(101)),
        format!("gateway = \"{}\"", lab.address(1)),
    ] {
        assert!(hcl.contains(&part), "no {part} in {hcl}");
    }
    assert!(!hcl.contains("pvc-x") && !hcl.contains("inherited"), "{hcl}");
    project.converge().says("2 imported, 1 added").never_says("will change").never_says("needs another apply");
    assert_eq!((hardware(lab), boot_ids(lab)), before);
}

#[test]
fn a_cluster_that_was_built_by_hand_needs_only_cluster_and_role_added() {
    let project = Project::with(Cli::Terraform, lab_options());
    let lab = project.lab();
    project.tool("talosctl", &["gen", "secrets"]).succeeds();
    let installer = stage_image(
        &project,
        "siderolabs/qemu-guest-agent",
        "1.12.6",
        "nocloud-amd64.qcow2",
        "local:import/talos.qcow2",
    );
    let names = [("cp-1", 11), ("w-1", 21)];
    for (name, number) in names {
        let config = [
            ("name", name),
            ("tags", "k8s;prod"),
            ("smbios1", &format!("uuid=00000000-0000-4000-8000-0000000000{number}")),
            ("cpu", "host"),
            ("memory", "3072"),
            ("agent", "1"),
            ("scsi0", "local-lvm:0,import-from=local:import/talos.qcow2"),
            ("scsi1", "local-lvm:20"),
            ("ide2", "local-lvm:cloudinit"),
            ("ipconfig0", &format!("ip={}/20,gw={}", lab.address(number), lab.address(1))),
            ("net0", "virtio,bridge=vmbr0"),
        ];
        lab.plant_vm(800 + number, "pve1", &config);
        lab.edit_vm(name, &[("boot", "order=scsi0")], &[]);
        lab.power_on(name);
    }
    lab.plant_vm(
        900,
        "pve1",
        &[("name", "nas"), ("tags", "prod"), ("sata0", "local-lvm:16"), ("net0", "e1000,bridge=vmbr0")],
    );
    let shared = serde_json::json!({ "machine": { "install": { "image": installer } } }).to_string();
    configure_by_hand(
        &project,
        "1.12",
        &shared,
        &names.map(|(name, number)| (name, number, vip_patch(&project, name))),
    );
    let before = (hardware(lab), boot_ids(lab));

    project.configure(bare_cluster().versions("1.12.6", "1.33.4").set("config_contract", "\"1.12\""));
    query(&project, &[("node", "")], &[]).succeeds().never_says("vm_id=");
    // Its boot disk is smaller than anyone may write, and costs nothing else.
    let hcl = generate(&project, "config { tags = [\"K8s\", \"prod\"] }");
    assert!(["scsi1 = {", "= 3072", "= 20\n"].iter().all(|part| hcl.contains(part)), "{hcl}");
    project.converge().says("2 imported, 1 added").never_says("needs another apply");
    assert_eq!((hardware(lab), boot_ids(lab)), before);
}
