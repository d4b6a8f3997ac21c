//! What a real site has besides our VMs: old VMs, a container, a backup job and HA's configuration.

use std::collections::BTreeMap;

use talos_lab::{Options, PciMapping};

use super::host::{NAME, shell};
use super::site::{Server, Site};
use crate::guests::configure;

fn vm(body: &str) -> String {
    format!("resource \"talos_proxmox_vm\" \"db\" {{\nname = \"db\"\n{body}\n}}\n")
}

/// The keys that differ.
fn changed(before: &BTreeMap<String, String>, site: &Site) -> Vec<String> {
    let after = site.config("900");
    let keys = after.keys().chain(before.keys().filter(|key| !after.contains_key(*key)));
    keys.filter(|key| before.get(*key) != after.get(*key) && !["digest", "description"].contains(&key.as_str()))
        .cloned()
        .collect()
}

#[test]
#[ignore = "make witness"]
fn an_old_vm_is_imported_untouched_and_edited_where_it_is() {
    let site = Site::real();
    let old = [
        ("vmid", "900"),
        ("name", "db"),
        ("boot", "cdn"),
        ("bootdisk", "virtio0"),
        ("virtio0", "local-lvm:8"),
        ("scsi1", "local-lvm:0.125"),
        ("ide2", "local-lvm:cloudinit"),
        ("hotplug", "network,disk,usb"),
        ("net0", "virtio,bridge=vmbr0,mtu=1,firewall=1"),
        ("net1", "e1000,bridge=vmbr0,firewall=1"),
        ("ipconfig0", "ip=192.0.2.9/32,gw=198.51.100.1,ip6=auto"),
    ];
    let (path, root) = (format!("/nodes/{NAME}/qemu"), &site.root);
    root.run(&format!("POST {path}"), &old);
    root.run(&format!("PUT {path}/900/firewall/options"), &[("enable", "1"), ("dhcp", "0")]);
    for (enable, iface, dport) in [("0", "net0", "23"), ("1", "net1", "22")] {
        let rule = [
            ("type", "in"),
            ("action", "ACCEPT"),
            ("proto", "tcp"),
            ("enable", enable),
            ("iface", iface),
            ("dport", dport),
        ];
        root.run(&format!("POST {path}/900/firewall/rules"), &rule);
    }
    let mut body = String::new();
    let mut edit = |argument: &str| {
        let before = site.config("900");
        body = format!("{body}\n{argument}");
        configure(&site.project, &(vm(&body) + "import {\nto = talos_proxmox_vm.db\nid = \"900\"\n}")).converge();
        changed(&before, &site)
    };
    assert_eq!(edit(""), [""; 0]);
    assert_eq!(edit("disk = { size_gib = 60 }"), ["virtio0"]);
    assert_eq!(edit("memory_mib = 1024"), ["memory"]);
    let extra = r#"extra_config = { hotplug = "network,disk,cpu,usb", machine = "viommu=virtio", cpu = "hidden=1" }"#;
    assert_eq!(edit(extra), ["cpu", "hotplug", "machine"]);
    assert_eq!(edit(r#"network = [{ address = "192.0.2.8/32" }, {}]"#), ["ipconfig0"]);
    assert!(site.config("900")["ipconfig0"].contains("ip6=auto"));

    let rules = r#"[
        { protocol = "tcp", ports = "22", interface = "net1" },
        { protocol = "tcp", ports = "23", interface = "net0", enabled = false },
        { protocol = "tcp", ports = "80", source_ports = "1024:2048" },
        { protocol = "icmp", icmp_type = "echo-request" },
    ]"#;
    assert_eq!(edit(&format!("firewall = {{ rules = {rules} }}")), [""; 0]);
    let rules = root.get(&format!("{path}/900/firewall/rules"));
    assert_eq!(
        (&rules[0]["iface"], &rules[1]["enable"], &rules[2]["sport"]),
        (&"net1".into(), &0.into(), &"1024:2048".into())
    );
    assert_eq!(site.fields("qemu/900/firewall/options")["dhcp"], "0");
}

#[test]
#[ignore = "make witness"]
fn a_pool_passes_over_a_container_and_a_vm_and_ha_and_jobs_are_read() {
    let site =
        Site::new(Server::Real, Options { pci_mappings: vec![PciMapping::new("gpu", &[NAME])], ..Options::default() });
    let (lab, root, container) = (site.project.lab(), &site.root, "/etc/pve/lxc/800.conf");
    shell(&format!(
        "printf 'arch: amd64\\nmemory: 256\\nnet0: name=eth0,bridge=vmbr0,ip={}/20\\n' > {container}",
        lab.address(20)
    ));
    let other = format!("ip={}/20", lab.address(21));
    root.run(
        &format!("POST /nodes/{NAME}/qemu"),
        &[("vmid", "900"), ("ipconfig0", &other), ("hostpci0", "mapping=gpu")],
    );
    let pool = r#"{ ranges = ["${local.ip[20]}-${local.ip[29]}"], prefix = 20 }"#;
    let with = |more: &str| {
        configure(&site.project, &vm(&format!("started = false\nnetwork = [{{ address_pool = {pool} }}]\n{more}")))
    };
    with(r#"pci = [{ mapping = "gpu" }]"#).plan().fails_with("has no free device of the PCI mapping gpu");
    with("").converge();
    shell(&format!("rm {container}"));
    let id = super::api::text(&site.project.instance("db")["attributes"]["vm_id"]);
    assert_eq!(site.config(&id)["ipconfig0"], format!("ip={}/20", lab.address(22)));

    let under_ha = || root.get("/cluster/ha/resources");
    with("ha = { max_restart = 3 }").plan().fails_with("Sys.Console");
    site.grant("Sys.Console");
    site.project.converge().says("HA cannot take local disks along");
    assert_eq!((&under_ha()[0]["max_restart"], &under_ha()[0]["state"]), (&3.into(), &"stopped".into()));
    with("ha = { max_relocate = 0 }").converge();
    assert_eq!((&under_ha()[0]["max_restart"], &under_ha()[0]["max_relocate"]), (&1.into(), &0.into()));
    with("").converge();
    assert_eq!(under_ha(), serde_json::json!([]));

    root.run("POST /cluster/backup", &[("id", "nightly"), ("vmid", &id), ("schedule", "02:00")]);
    site.project.run(&["apply", "-auto-approve", "-replace=talos_proxmox_vm.db"]).succeeds().says("backup job nightly");
}
