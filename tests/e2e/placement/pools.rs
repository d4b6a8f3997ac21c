//! Addresses from pools.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde_json::Value;
use talos_lab::{Effect, Rule};

use super::{placed, pool};
use crate::guests::configure;
use crate::harness::{Cli, Cluster, Project, eventually};

fn nic(project: &Project, name: &str, at: usize) -> Value {
    project.instance(name)["attributes"]["network"][at].clone()
}

#[test]
fn a_pool_that_cannot_work_fails_before_any_vm_is_made() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    let with = |ranges: &str, rest: &str| {
        project.configure(placed(1, 2).set("address_pool", &format!("{{ ranges = [{ranges}], {rest} }}"))).apply()
    };
    with(r#""127.1.0.200-127.1.1.9""#, "prefix = 24")
        .fails_with("`address_pool.ranges[0]` reaches outside 127.1.0.0/24");
    with(r#""127.1.0.0/28""#, r#"prefix = 24, gateway = "127.1.1.1""#)
        .fails_with("`address_pool.gateway` is 127.1.1.1");
    with(r#""127.1.0.11-49""#, "prefix = 24").fails_with("write two whole addresses with a dash");
    with(r#""fd00::/120""#, "prefix = 24").fails_with("IPv6 goes in `address_pool6`");
    with("local.ip[11]", "prefix = 20, gateway = local.ip[10]").fails_with("The gateway is the VIP");

    lab.plant_vm(900, "pve1", &[("name", "web"), ("ipconfig0", &format!("ip={}/20", lab.address(11)))]);
    lab.plant_container(901, "pve2", &[("net0", &format!("name=eth0,ip={}/20", lab.address(12)))]);
    let host = lab.env().into_iter().find(|(name, _)| name == "PROXMOX_VE_ENDPOINT").unwrap().1;
    let host = host.trim_start_matches("https://").split(':').next().unwrap().to_owned();
    let ranges = format!(r#""${{local.ip[9]}} - ${{local.ip[13]}}", local.ip[0], local.ip[1], "{host}""#);
    with(&ranges, "prefix = 20, gateway = local.ip[1]")
        .fails_with("The address pool is full (`network[0].address_pool`)")
        .says(&format!("{}: web (VM 900)", lab.address(11)))
        .says(&format!("{}: container 901", lab.address(12)))
        .says(&format!("{host}: the host pve1"))
        .says("Add to its `ranges`");
    lab.host_offline("pve2");
    project.configure(placed(1, 0)).apply().fails_with("these guests cannot be read: 901");
    assert!(lab.requests().iter().all(|request| request.method == "GET"));
}

#[test]
fn no_edit_of_a_pool_moves_a_node_or_ends_a_lease() {
    let project = Project::new(Cli::Terraform);
    let (lab, named) = (project.lab(), Cluster::of(1, 2).on("w-2", "network", "null"));
    project.configure(&named).converge();
    let (before, address) = (lab.vms(), nic(&project, "w-1", 0)["address"].clone());

    let pool6 = r#"{ ranges = ["2001:db8::/64"], prefix = 64, gateway = "fe80::1" }"#;
    let pooled = placed(1, 2).set("address_pool6", pool6);
    project.configure(&pooled).converge();
    assert_eq!((&nic(&project, "w-1", 0)["address"], &nic(&project, "w-2", 0)["dhcp"]), (&address, &true.into()));
    assert!(lab.vms().iter().zip(&before).all(|(now, was)| (now.boots, &now.host) == (was.boots, &was.host)));

    let grown = pooled.with("w-3").on("", "host", "null").on("w-3", "network", "null");
    project
        .configure(grown.clone().on("w-3", "network", "[{ address = local.cidr[30] }]"))
        .plan()
        .says("The address is in a pool");
    project.configure(&grown).converge();
    let drawn = nic(&project, "w-3", 0);
    assert_eq!(drawn["address"], format!("{}/20", lab.address(12)));
    assert_eq!((drawn["address6"].as_str(), drawn["gateway6"].as_str()), (Some("2001:db8::1/64"), Some("fe80::1")));

    let unpooled = grown.set("address_pool", "null").set("address_pool6", "null");
    let second = format!("[{{}}, {{ address_pool = {} }}]", pool(11, 20).replace(", gateway = local.ip[1]", ""));
    project
        .configure(unpooled.on("w-3", "network", &second))
        .converge()
        .says("#2: change network;")
        .says("; drain; reboot");
    let addresses = [12, 13].map(|nth| IpAddr::from(lab.address(nth)));
    assert!(addresses.iter().all(|address| lab.node("w-3").unwrap().addresses.contains(address)));
    assert_eq!((nic(&project, "w-3", 0), lab.report().vms_created), (drawn, 4));
}

#[test]
fn two_states_that_share_a_pool_never_boot_two_vms_on_one_address() {
    let (first, mut second) = (Project::new(Cli::Tofu), Project::offline(Cli::Terraform));
    first.lab().env().into_iter().for_each(|(name, value)| second.set_env(&name, value));
    let guests = |name: &str| {
        let network = format!("network = [{{ address_pool = {} }}]", pool(20, 29));
        let vm = format!(
            "resource \"talos_proxmox_vm\" \"a\" {{\ncount = 2\nname = \"{name}-vm-${{count.index}}\"\n{network}\n}}"
        );
        let cluster = placed(1, 2);
        cluster.set("name", &format!("{name:?}")).set("address_pool", &pool(20, 29)).and(&vm)
    };
    first.configure(guests("one"));
    second.configure(guests("other").set("vip", "local.ip[9]"));
    // Both have made all of their choices before either has a VM.
    let lab = first.lab();
    let held = lab.inject(Rule::proxmox("POST", "/qemu$").times(10), Effect::Hold);
    let applies = [&first, &second].map(|project| project.start(&["apply", "-auto-approve"]));
    eventually("ten VMs are asked for", || held.hits() == 10);
    held.release();
    applies.into_iter().for_each(|apply| _ = apply.wait_patiently().succeeds());

    let instances = [&first, &second].map(|project| project.state()["resources"].as_array().unwrap().clone()).concat();
    let instances = instances.iter().flat_map(|resource| resource["instances"].as_array().unwrap());
    let addresses = BTreeSet::from_iter(instances.filter_map(|each| each["attributes"]["address"].as_str()));
    assert_eq!((addresses.len(), lab.vms().len(), lab.report().violations), (10, 10, vec![]));
    assert!(lab.report().vms_deleted >= 5 && lab.vms().iter().all(|vm| vm.running && vm.boots <= 1));
    [&first, &second].into_iter().for_each(Project::assert_no_changes);
}

#[test]
fn a_node_that_a_state_has_lost_is_imported_with_its_address_even_from_a_full_pool() {
    let (project, cluster) = (Project::new(Cli::Tofu), placed(1, 0).set("address_pool", &pool(11, 11)));
    project.configure(&cluster).apply().succeeds();
    project.run(&["state", "rm", "talos_proxmox_node.cp-1"]).succeeds();
    project.apply().fails_with("The node exists already");
    project.configure(cluster.and("import {\nto = talos_proxmox_node.cp-1\nid = \"100\"\n}")).converge();
    assert_eq!(project.instance("cp-1")["attributes"]["address"], project.lab().address(11).to_string());
    assert_eq!(project.lab().vm("cp-1").unwrap().boots, 1);
}

#[test]
fn a_clone_takes_an_address_of_its_own() {
    let project = Project::new(Cli::Tofu);
    let (lab, its) = (project.lab(), format!("ip={}/20", project.lab().address(20)));
    let keys = [
        ("virtio0", "local-lvm:8"),
        ("ide2", "local-lvm:cloudinit"),
        ("net0", "virtio,bridge=vmbr0"),
        ("ipconfig0", &its),
    ];
    lab.plant_vm(900, "pve1", &keys);
    let body =
        format!("name = \"web\"\nclone = 900\nhosts = [\"pve2\"]\nnetwork = [{{ address_pool = {} }}]", pool(20, 29));
    configure(&project, &format!("resource \"talos_proxmox_vm\" \"web\" {{\n{body}\n}}")).converge();
    let vm = lab.vm("web").unwrap();
    assert!(vm.config["ipconfig0"].contains(&format!("ip={}/20", lab.address(21))) && vm.host == "pve2", "{vm:?}");
}
