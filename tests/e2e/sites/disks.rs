//! Disks that are not a VM's own, and storages with a will of their own.

use serde_json::{Value, json};
use talos_lab::{Effect, Options, Pve, Rule, Storage};

use super::{db, key, site, vm_resource};
use crate::promises::{Scene, apply, replacing};
use crate::soak::edits::patch;

#[test]
fn a_volume_or_a_device_is_attached_and_never_destroyed() {
    let lab = site(|options| options);
    let image = super::os_image(&lab);
    let disk =
        |volume: &str| db(json!({ "image": image, "data_disks": { "osd": { "volume": volume, "bus": "scsi" } } }));
    let (volume, device) = ("local-lvm:vm-9999-data", "/dev/disk/by-id/ata-ST4000_Z1");
    let mut vm = vm_resource(&lab);
    assert!(vm.apply(&disk(volume)).unwrap_err().contains(volume) && lab.vms().is_empty());
    lab.plant_volume("pve1", volume);
    vm.converge(&disk(volume));
    assert!(key(&lab, "db", "scsi0").starts_with(volume) && key(&lab, "db", "scsi0").contains("serial=osd"));
    vm.cannot_plan(&disk(device), "Proxmox lets only root@pam pass a whole disk through");

    let mut vm = vm.by_root(&lab);
    assert!(vm.converge(&disk(device)).ends_with("restart") && key(&lab, "db", "scsi0").starts_with(device));
    let mut moved = disk(device);
    moved["host"] = "pve2".into();
    vm.cannot_plan(&moved, "its scsi0 is a disk of pve1");
    vm.converge(&disk(volume));
    vm.apply(&Value::Null).unwrap();
    assert_eq!(
        (Vec::from_iter(lab.volumes().into_iter().map(|left| left.volid)), lab.report().violations),
        (vec![volume.to_owned()], vec![])
    );
}

#[test]
fn a_node_keeps_its_volume_through_a_replacement_and_needs_little_room_beside_it() {
    let mut scene = Scene::of(1, 1);
    scene.lab.plant_volume("pve2", "local-lvm:vm-9999-var");
    let ephemeral = json!({
        "apiVersion": "v1alpha1", "kind": "VolumeConfig", "name": "EPHEMERAL",
        "provisioning": { "diskSelector": { "match": "disk.serial == 'var'" } },
    });
    scene.add("w-2").set("w-2", "disk", json!({ "size_gib": 6 }));
    scene
        .set("w-2", "data_disks", json!({ "var": { "volume": "local-lvm:vm-9999-var" } }))
        .cannot_plan("puts EPHEMERAL on a data disk");
    scene.set("w-2", "patches", patch(ephemeral)).settles();
    scene.lab.add_jobs("w-2");
    scene.succeeds(replacing(&["w-2"])).settles();
    assert!(scene.driver.notices.contains("backup job backup-w-2, replication job"), "{}", scene.driver.notices);
}

#[test]
fn a_format_that_a_storage_lacks_is_refused_at_plan() {
    let lab = site(|options| options);
    vm_resource(&lab)
        .cannot_plan(&db(json!({ "disk": { "format": "qcow2" } })), "`lvmthin`, which keeps no `qcow2` disk");
}

#[test]
fn a_resize_that_times_out_is_seen_through_whether_or_not_the_volume_has_grown() {
    let lab = site(|options| options);
    let (mut vm, sized) = (vm_resource(&lab), |size_gib: u8| db(json!({ "disk": { "size_gib": size_gib } })));
    vm.converge(&sized(8));
    lab.inject(
        Rule::proxmox("PUT", "/resize").times(2),
        Effect::fail_task("command 'qemu-img resize' failed: got timeout"),
    );
    vm.converge(&sized(9));
    lab.time_out_resizes("db");
    vm.converge(&sized(10));
    assert!(key(&lab, "db", "virtio0").ends_with("size=10G") && lab.report().reboots.is_empty());
}

#[test]
fn what_proxmox_would_not_do_to_a_running_node_is_planned_with_a_reboot() {
    let storages =
        vec![Storage::directory("local", &["iso", "import"]), Storage::block("local-lvm"), Storage::thick("san")];
    let mut scene = Scene::with(1, 1, Options { pve: Pve::V8, storages, ..crate::driver::lab_options() });
    scene.set("", "disk", json!({ "storage": "local-lvm" })).settles();
    scene
        .set("w-1", "disk", json!({ "storage": "san" }))
        .plans("w-1", "move the boot disk to san; drain; reboot")
        .settles();

    scene.lab.edit_vm("w-1", &[("hotplug", "network")], &[]);
    scene.set("w-1", "data_disks", json!({ "data": { "size_gib": 4 }, "logs": { "size_gib": 1 } }));
    scene.plans("w-1", "add disk logs; drain; reboot").settles();

    // Talos grows EPHEMERAL only as it boots.
    scene.set("w-1", "disk", json!({ "storage": "san", "size_gib": 40 })).plans("w-1", "40 GiB; drain; reboot");
    scene.succeeds(apply());
    assert_eq!((scene.lab.node("w-1").unwrap().disk_size >> 30, scene.restarts("w-1")), (40, 3));
}
