//! The edits that give a node a new installation or a new address, and never cost it a data disk.

use serde_json::json;
use talos_lab::{Effect, Lab, Rule};

use super::{Cheap, assert_always_served, assert_says};
use crate::driver::{Cut, Flags, lab_options};
use crate::harness::{Cli, Cluster, Project, end_leases};

/// Each VM's id, NIC and data disk.
fn keepsakes(lab: &Lab) -> Vec<(u32, String, Option<String>)> {
    let disk = |vm: &talos_lab::Vm| vm.config.values().find(|value| value.contains("serial=ceph")).cloned();
    lab.vms().iter().map(|vm| (vm.id, vm.config["net0"].clone(), disk(vm))).collect()
}

#[test]
fn every_node_is_reinstalled_in_one_apply_for_a_reason_of_its_own() {
    let project = Project::with(Cli::Tofu, lab_options());
    let (lab, cluster) = (project.lab(), Cluster::of(3, 2).on("", "data_disks", "{ ceph = { size_gib = 10 } }"));
    project.configure(&cluster).apply().succeeds();
    let (born, disks) = (keepsakes(lab), lab.volumes().len());
    lab.put_object("precious");
    lab.add_pod("web", "w-1");

    let cluster = cluster
        .on("cp-1", "install_generation", "1")
        .on("cp-2", "hostname", r#""second""#)
        .on("cp-3", "disk", "{ size_gib = 16 }")
        .on("w-1", "secure_boot", "true")
        .on("w-2", "firmware", r#""uefi""#);
    let applied = project.configure(&cluster).converge();
    applied
        .says("This edit reinstalls the node")
        .says("shrink the boot disk 32 -> 16 GiB; drain; reinstall")
        .says("0 added");
    assert_eq!(lab.report().etcd_members, ["cp-1", "cp-3", "second"]);
    assert_eq!(
        Vec::from_iter(lab.kubernetes_nodes().into_iter().map(|node| node.name)),
        ["cp-1", "cp-3", "second", "w-1", "w-2"]
    );
    assert!(lab.node("w-1").unwrap().secure_boot && lab.node("cp-3").unwrap().disk_size == 16 << 30);

    // A promotion, a demotion, and the way back to BIOS.
    let cluster = cluster.on("w-2", "firmware", r#""bios""#).on("w-2", "role", r#""controlplane""#).on(
        "cp-3",
        "role",
        r#""worker""#,
    );
    project.configure(cluster).converge();
    assert_eq!(lab.report().etcd_members, ["cp-1", "second", "w-2"]);
    assert!(keepsakes(lab) == born && lab.has_object("precious") && lab.report().files_with_secrets.is_empty());
    assert_eq!((lab.volumes().len(), lab.max_workers_down(), lab.report().vip_lapses), (disks + 1, 1, vec![]));
    assert_always_served(lab);
}

#[test]
fn a_reinstall_that_was_killed_ends_even_if_its_edit_is_taken_back() {
    let mut cheap = Cheap::of(&["cp-1", "w-1"], |config| {
        config.nodes.get_mut("w-1").unwrap()["data_disks"] = json!({ "ceph": { "size_gib": 1 } })
    });
    let (lab, born) = (cheap.lab(), keepsakes(&cheap.lab()));
    cheap.set("w-1", "hostname", json!("other"));
    let plan = cheap.driver.plan(&cheap.config, &Flags::default(), None).unwrap().unwrap();
    let held = lab.inject(Rule::proxmox("POST", "/upload"), Effect::HoldReply);
    cheap.driver.apply(&cheap.config, &plan, Some(Cut::Kill(&held))).unwrap_err();
    lab.clear_faults();
    end_leases(&lab);

    assert_says(&cheap.set("w-1", "hostname", json!(null)).plan().unwrap(), "a reinstall did not end");
    cheap.converge();
    assert!(
        keepsakes(&lab) == born
            && lab.node("w-1").unwrap().hostname == "w-1"
            && lab.report().files_with_secrets.is_empty()
    );
}

#[test]
fn a_sole_control_plane_and_a_disk_whose_key_would_be_lost_are_not_reinstalled() {
    let volume = "{apiVersion: v1alpha1, kind: UserVolumeConfig, name: vault, provisioning: {diskSelector: {match: '!system_disk'}, \
                  minSize: 1GiB}, encryption: {provider: luks2, keys: [{slot: 0, static: {passphrase: x}, lockToState: true}]}}";
    let mut cheap = Cheap::of(&["cp-1", "w-1"], |config| {
        let worker = config.nodes.get_mut("w-1").unwrap();
        (worker["data_disks"], worker["patches"]) = (json!({ "ceph": { "size_gib": 2 } }), json!([volume]));
    });
    let refusal = cheap
        .set("cp-1", "install_generation", json!(1))
        .set("w-1", "install_generation", json!(1))
        .plan()
        .unwrap_err();
    assert_says(&refusal, "cp-1 stays as it is, since it cannot be reinstalled: it has the only copy of etcd's data");
    assert_says(&refusal, "w-1 stays as it is, since it cannot be reinstalled: every key of an encrypted volume");
    cheap.set("cp-1", "install_generation", json!(null)).set("w-1", "install_generation", json!(null));
    assert_says(
        &cheap.set("w-1", "hostname", json!("other")).plan().unwrap_err(),
        "This destroys data disks of w-1: ceph",
    );
}

#[test]
fn an_address_that_another_node_has_is_refused_and_three_control_planes_become_one_by_name() {
    let mut cheap = Cheap::of(&["cp-1", "cp-2", "cp-3"], |_| {});
    let [first, second] = ["cp-1", "cp-2"].map(|name| cheap.config.nodes[name]["network"].clone());
    let refusal =
        cheap.set("cp-1", "network", second.clone()).set("cp-2", "network", first.clone()).plan().unwrap_err();
    assert_says(&refusal, "which cp-1 still has. Move cp-1 in an apply before");

    cheap.set("cp-1", "network", first).config.nodes.retain(|name, _| name == "cp-1");
    cheap.config.allow_destroy = ["prod/cp-2".into(), "prod/cp-3".into()].into();
    cheap.converge();
    assert_eq!(cheap.lab().report().etcd_members, ["cp-1"]);
    cheap.set("cp-1", "network", second).converge();
    assert_eq!(cheap.lab().node("cp-1").unwrap().addresses, [cheap.lab().address(12)]);
}
