//! An edit of a VM that others have made changes what it names, and nothing else.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::json;
use talos_lab::{Effect, Firewall, Options, PciMapping, Rule};

use super::{db, key, os_image, site, vm_resource};
use crate::guests::configure;
use crate::harness::{Cli, Project};

fn fields(pairs: &str) -> BTreeMap<String, String> {
    pairs.split(' ').filter_map(|pair| pair.split_once('=')).map(|(name, value)| (name.into(), value.into())).collect()
}

#[test]
fn old_vms_are_imported_untouched_and_edited_where_they_are() {
    let project = Project::new(Cli::Tofu);
    let (lab, (near, far)) = (project.lab(), (project.lab().address(9), project.lab().address(1)));
    let (nic, drive) = (("net0", "virtio,bridge=vmbr0"), ("ide2", "local-lvm:cloudinit"));
    let (dual, lone) = (format!("ip={near}/20,gw={far},ip6=auto"), format!("ip={}/32,gw={far}", lab.address(8)));
    let filtered = ["net0", "net1"].map(|key| (key, "virtio,bridge=vmbr0,firewall=1"));
    lab.plant_vm(901, "pve1", &[("name", "guarded"), ("scsi0", "local-lvm:8"), filtered[0], filtered[1]]);
    let rules = [
        "type=in action=ACCEPT enable=1 proto=tcp dport=22 iface=net1",
        "type=in action=DROP enable=0 proto=udp sport=53",
    ];
    lab.plant_firewall(
        901,
        Firewall { options: fields("enable=1 dhcp=0"), rules: rules.map(fields).into(), ..Firewall::default() },
    );
    let legacy = [("boot", "cdn"), ("bootdisk", "virtio0"), ("virtio0", "local-lvm:8"), ("scsi1", "local-lvm:20")];
    lab.plant_vm(902, "pve1", &[&[("name", "legacy"), nic][..], &legacy].concat());
    lab.plant_vm(
        903,
        "pve1",
        &[
            ("name", "dual"),
            ("scsi0", "local-lvm:8"),
            nic,
            drive,
            ("ipconfig0", &dual),
            ("hotplug", "network,disk,usb"),
        ],
    );
    lab.plant_vm(
        904,
        "pve1",
        &[
            ("name", "odd"),
            ("scsi0", "local-lvm:0.125"),
            ("net0", "virtio,bridge=vmbr0,mtu=1"),
            drive,
            ("ipconfig0", &lone),
        ],
    );
    let hcl = |arguments: [&str; 4]| {
        let vms = ["guarded", "legacy", "dual", "odd"].into_iter().zip(arguments).zip(901..).map(
            |((name, arguments), id)| {
                format!(
                    "import {{\n to = talos_proxmox_vm.{name}\n id = \"{id}\"\n}}\n\
                 resource \"talos_proxmox_vm\" {name:?} {{\n name = {name:?}\n host = \"pve1\"\n {arguments}\n}}\n"
                )
            },
        );
        vms.collect::<String>()
    };
    let firewall = |more: &str| {
        let found = r#"{ protocol = "tcp", ports = "22", interface = "net1" }, { action = "DROP", enabled = false, protocol = "udp", source_ports = "53" }"#;
        format!("firewall = {{ rules = [{found}{more}] }}")
    };
    let before = crate::peers::hardware(lab);
    configure(&project, &hcl([&firewall(""), "", "", ""])).converge().never_says("Warning: Gateway");
    assert_eq!(crate::peers::hardware(lab), before);

    let copy = r#"resource "talos_proxmox_vm" "copy" {
        name         = "copy"
        host         = "pve1"
        clone        = 903
        started      = false
        network      = [{ address = local.cidr[7], address6 = "dhcp", mtu = 1 }]
        extra_config = { hotplug = "network,disk,cpu,memory,usb" }
    }"#;
    let edits = [
        &*firewall(r#", { protocol = "tcp", ports = "80" }, { macro = "ssh" }"#),
        "disk = { size_gib = 60 }",
        "network = [{ address = local.cidr[19] }]",
        "cores = 3",
    ];
    configure(&project, &(hcl(edits) + copy)).converge();
    let guarded = lab.vm("guarded").unwrap().firewall;
    let added = ["type=in action=ACCEPT enable=1 proto=tcp dport=80", "type=in action=ACCEPT enable=1 macro=SSH"];
    assert_eq!(
        (guarded.options, guarded.rules),
        (fields("enable=1 dhcp=0"), Vec::from_iter(rules.into_iter().chain(added).map(fields)))
    );
    assert!(key(lab, "legacy", "virtio0").ends_with("size=60G") && key(lab, "legacy", "scsi1").ends_with("size=20G"));
    assert_eq!(key(lab, "dual", "ipconfig0"), format!("gw={far},ip={}/20,ip6=auto", lab.address(19)));
    assert_eq!((key(lab, "odd", "ipconfig0"), key(lab, "odd", "scsi0").ends_with("size=128M")), (lone, true));
    assert_eq!(key(lab, "copy", "hotplug"), "network,disk,cpu,memory,usb");
    assert!(key(lab, "copy", "ipconfig0").ends_with("ip6=dhcp") && key(lab, "copy", "net0").ends_with("mtu=1"));
}

#[test]
fn a_boot_disk_that_proxmox_does_not_name_is_not_guessed_at() {
    let lab = site(|options| options);
    lab.plant_vm(
        900,
        "pve1",
        &[
            ("name", "db"),
            ("boot", "cdn"),
            ("net0", "virtio,bridge=vmbr0"),
            ("scsi1", "local-lvm:20"),
            ("virtio0", "local-lvm:8"),
        ],
    );
    let mut vm = vm_resource(&lab);
    vm.import("900").unwrap();
    vm.converge(&db(json!({})));
    vm.cannot_plan(&db(json!({ "disk": { "size_gib": 60 } })), "Which is the boot disk?");
}

#[test]
fn extra_config_adds_options_to_the_keys_that_have_attributes() {
    let lab = site(|options| Options { pci_mappings: vec![PciMapping::new("gpu", &["pve1"])], ..options });
    let with = |extra| {
        let cloud_init = json!({ "domain": "a.example b.example" });
        db(
            json!({ "firmware": "uefi", "agent": true, "started": false, "pci": [{ "mapping": "gpu" }], "cloud_init": cloud_init, "extra_config": extra }),
        )
    };
    let extra = json!({
        "machine": "viommu=virtio", "cpu": "hidden=1", "agent": "fstrim_cloned_disks=on", "hostpci0": "legacy-igd=1",
        "efidisk0": "efitype=2m",
    });
    let (mut vm, keys) =
        (vm_resource(&lab), || ["machine", "cpu", "agent", "hostpci0"].map(|name| key(&lab, "db", name)));
    vm.converge(&with(extra));
    assert_eq!(
        keys(),
        ["q35,viommu=virtio", "x86-64-v2-AES,hidden=1", "1,fstrim_cloned_disks=on", "legacy-igd=1,mapping=gpu"]
    );
    assert!(key(&lab, "db", "efidisk0").contains("efitype=2m"));
    assert_eq!(key(&lab, "db", "searchdomain"), "a.example b.example");

    vm.cannot_plan(&with(json!({ "machine": "type=pc" })), "use the attribute `machine`");
    vm.cannot_plan(&with(json!({ "cpu": "hidden=1,hidden=0" })), "sets an option twice");
    vm.cannot_plan(&with(json!({ "efidisk0": "efitype=4m" })), "made with another `efitype`");
    vm.converge(&with(json!({ "cpu": "hidden=0" })));
    assert_eq!(keys(), ["q35", "x86-64-v2-AES,hidden=0", "1", "mapping=gpu"]);
}

#[test]
fn an_imported_vm_stays_off_if_a_person_has_stopped_it_and_not_if_an_edit_has() {
    // A guest that is still in its firmware would miss the power button.
    let lab = site(|options| Options { boot: Duration::ZERO, ..options });
    vm_resource(&lab).converge(&db(json!({ "image": os_image(&lab) })));
    let (mut vm, is_running) = (vm_resource(&lab), || lab.vm("db").unwrap().running);
    vm.import(&lab.vm("db").unwrap().id.to_string()).unwrap();
    vm.converge(&db(json!({ "cores": 2 })));
    vm.converge(&db(json!({ "cores": 3 })));
    lab.power_off("db");
    lab.refresh_listing();
    assert!(vm.plan(&db(json!({ "cores": 3 }))).unwrap().is_none());

    lab.power_on("db");
    let refusal = lab.inject(Rule::proxmox("POST", "/status/start"), Effect::refuse(500, "no memory"));
    assert!(vm.apply(&db(json!({ "cores": 4 }))).is_err() && !is_running());
    refusal.release();
    lab.refresh_listing();
    vm.converge(&db(json!({ "cores": 4 })));
    assert!(is_running() && !key(&lab, "db", "description").contains("restarting"));
}
