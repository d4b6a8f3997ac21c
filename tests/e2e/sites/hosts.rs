//! Hosts that are not alike, and not all well.

use std::time::Duration;

use serde_json::json;
use talos_lab::{Options, PciMapping, Storage};

use super::{db, key, site, vm_resource};
use crate::driver::{Solo, lab_options};
use crate::harness::{Cli, Project};
use crate::promises::{Scene, apply};

#[test]
fn a_dead_storage_that_no_node_uses_holds_none_up() {
    let mut options = lab_options();
    options.storages.push(Storage::directory("nas", &["backup"]).shared());
    let mut scene = Scene::with(3, 0, options);
    scene.lab.slow_storage("nas", Duration::from_secs(11));
    scene.succeeds(apply());
    let uploads = scene.lab.requests().into_iter().filter(|request| request.path.ends_with("/upload"));
    assert_eq!(uploads.filter(|request| request.path.starts_with(&format!("/nodes/{}/", request.host))).count(), 3);
}

#[test]
fn with_one_endpoint_uploads_for_other_hosts_queue_or_go_to_a_shared_storage() {
    let mut options = lab_options();
    options.storages.push(Storage::directory("nas", &["iso"]).shared());
    let mut project = Project::with(Cli::Tofu, options);
    project.set_env("PROXMOX_VE_ENDPOINT", project.lab().endpoints().remove(0));
    let seeds = |storage: &str, count: u8| {
        format!(
            "resource \"talos_nocloud_snippet\" {storage:?} {{\n count = {count}\n host = \"pve2\"\n storage = {storage:?}\n \
             name = \"s${{count.index}}\"\n hostname = \"a\"\n}}\n"
        )
    };
    project.lab().slow_storage("nas", Duration::from_secs(11));
    project.configure(seeds("nas", 1)).apply().succeeds();

    // Of four at once, one would wait for a worker and then run out of time.
    project.lab().slow_storage("nas", Duration::from_millis(2600));
    project.configure(seeds("nas", 1) + &seeds("local", 4)).apply().succeeds();
    let uploads = project.lab().requests().into_iter().filter(|request| request.path.ends_with("/upload"));
    assert_eq!(Vec::from_iter(uploads.map(|request| request.status)), [200; 5]);
}

#[test]
fn a_vm_goes_to_a_host_with_other_storages_and_devices_in_one_apply() {
    let storages = vec![
        Storage::directory("local", &["import"]),
        Storage::block("old").on(&["pve1"]),
        Storage::block("new").on(&["pve2", "pve3"]),
    ];
    let pci_mappings = vec![PciMapping::new("gtx", &["pve1"]), PciMapping::new("rtx", &["pve2"])];
    let lab = site(|options| Options { storages, pci_mappings, ..options });
    let image = super::os_image(&lab);
    let at = |host, storage, mapping| {
        let disk = json!({ "storage": storage });
        db(
            json!({ "host": host, "image": image, "disk": disk, "firmware": "uefi", "tpm": true, "pci": [{ "mapping": mapping }] }),
        )
    };
    let mut vm = vm_resource(&lab);
    vm.converge(&at("pve1", "old", "gtx"));
    vm.converge(&at("pve2", "new", "rtx"));
    assert!(["virtio0", "efidisk0", "tpmstate0"].iter().all(|disk| key(&lab, "db", disk).starts_with("new:")));
    assert_eq!((lab.vm("db").unwrap().host, lab.volumes().len(), lab.report().vms_created), ("pve2".into(), 3, 1));
}

#[test]
fn efi_and_tpm_disks_follow_the_boot_disk_to_another_storage() {
    let storages = vec![Storage::directory("local", &["import"]), Storage::block("old"), Storage::block("new")];
    let lab = site(|options| Options { storages, ..options });
    let image = super::os_image(&lab);
    let on = |storage| db(json!({ "image": image, "disk": { "storage": storage }, "firmware": "uefi", "tpm": true }));
    let mut vm = vm_resource(&lab);
    vm.converge(&on("old"));
    vm.converge(&on("new"));
    assert!(lab.volumes().iter().all(|volume| volume.volid.starts_with("new:")), "{:?}", lab.volumes());
}

#[test]
fn a_node_with_its_hosts_cpu_moves_to_an_unlike_host_by_a_restart() {
    let mut scene = Scene::unbuilt(1, 2);
    scene.lab.set_cpu("pve3", "amd");
    scene.set("w-2", "cpu_type", json!("host")).settles();
    scene.set("w-2", "host", json!("pve3")).fails(apply(), "Set `migration = \"restart\"`");
    scene.set("w-2", "migration", json!("restart")).plans("w-2", "migrate pve2 -> pve3; drain; reboot").settles();
    assert_eq!(scene.restarts("w-2"), 1);
}

#[test]
fn a_bridge_on_which_its_host_gets_an_address_by_itself_is_neither_edited_nor_deleted() {
    let lab = site(|options| options);
    lab.grant("Sys.Modify");
    for (name, key, method) in [("lease", "method", "dhcp"), ("slaac", "method6", "auto")] {
        lab.plant_bridge("pve1", name, &[(key, method)]);
        let (mut bridge, found) = (Solo::new(&lab, "talos_proxmox_bridge"), json!({ "host": "pve1", "name": name }));
        bridge.import(&format!("pve1/{name}")).unwrap();
        assert_eq!(bridge.plan(&found), Ok(None));
        bridge.cannot_plan(&json!({ "host": "pve1", "name": name, "comment": "New." }), "can cut the host off");
        assert!(bridge.apply(&json!(null)).unwrap_err().contains("the host's own default route"));
        assert_eq!(lab.interface("pve1", name).unwrap()[key], method);
    }
}
