//! `talos_proxmox_bridge`.

use super::configure;
use super::servers::{Web, qcow2};
use crate::harness::{Cli, Project};

const BRIDGES: &str = r#"
    resource "talos_proxmox_bridge" "storage" {
      host    = "pve1"
      name    = "vmbr1"
      ports   = ["eno2"]
      address = local.cidr[50]
      mtu     = 9000
      comment = "a&b=c; d "
    }
    resource "talos_proxmox_bridge" "more" {
      count = 3
      host  = "pve1"
      name  = "lan${count.index}"
    }"#;

fn reloads(project: &Project) -> usize {
    project
        .lab()
        .requests()
        .iter()
        .filter(|request| request.method == "PUT" && request.path.ends_with("/network"))
        .count()
}

#[test]
fn bridges_wait_for_others_changes_and_share_one_reload() {
    let project = Project::new(Cli::Tofu);
    let lab = project.lab();
    configure(&project, BRIDGES).plan().fails_with("lacks Sys.Modify on /nodes/pve1");
    lab.grant("Sys.Modify");
    lab.stage_bridge("pve1", Some("theirs"));
    project.apply().fails_with("staged and not applied").says("theirs");
    assert_eq!((reloads(&project), lab.interface("pve1", "theirs")), (0, None));

    lab.stage_bridge("pve1", None);
    project.converge();
    let storage = lab.interface("pve1", "vmbr1").unwrap();
    assert_eq!([&storage["mtu"], &storage["comments"], &storage["autostart"]], ["9000", "a&b=c; d", "1"]);
    assert_eq!(reloads(&project), 1);

    // An update that does not name the address again would switch it off.
    let edited = BRIDGES.replace("mtu     = 9000", "vlan_aware = true");
    configure(&project, &edited).run(&["state", "rm", "talos_proxmox_bridge.storage"]).succeeds();
    project.apply().fails_with(r#"id = "pve1/vmbr1""#);
    configure(&project, &format!("{edited}\nimport {{\n to = talos_proxmox_bridge.storage\n id = \"pve1/vmbr1\"\n}}"))
        .converge();
    let after = lab.interface("pve1", "vmbr1").unwrap();
    assert_eq!((after.get("mtu"), &after["cidr"], &*after["bridge_vlan_aware"]), (None, &storage["cidr"], "1"));

    lab.host_unreachable("pve1");
    project.plan().succeeds().says("Bridge vmbr1 could not be refreshed").says("No changes");
    lab.host_online("pve1");
    lab.plant_vm(900, "pve1", &[("net0", "virtio,bridge=vmbr1")]);
    project.destroy().fails_with("would cut off: VM 900 on pve1");
    assert_eq!(["vmbr1", "lan0"].map(|name| lab.interface("pve1", name).is_some()), [true, false]);
}

#[test]
fn a_tag_needs_a_bridge_that_is_vlan_aware_or_has_a_port() {
    let (project, web) = (Project::new(Cli::Tofu), Web::serve(qcow2()));
    project.lab().grant("Sys.Modify");
    let hcl = |setting: &str| {
        format!(
            r#"resource "talos_proxmox_bridge" "lan" {{
              host = "pve1"
              name = "lan"
              {setting}
            }}
            resource "talos_proxmox_image" "cloud" {{
              host = "pve1"
              url  = "{}/a.qcow2"
            }}
            resource "talos_proxmox_vm" "tagged" {{
              host    = "pve1"
              name    = "tagged"
              image   = talos_proxmox_image.cloud.file_id
              network = [{{ bridge = talos_proxmox_bridge.lan.name, vlan = 7 }}]
            }}"#,
            web.url
        )
    };
    configure(&project, &hcl("")).apply().fails_with("The bridge cannot tag (`network[0].vlan`)");
    assert_eq!(project.lab().report().vms_created, 0);
    configure(&project, &hcl("vlan_aware = true")).apply().succeeds().says("Warning: The bridge cannot tag");
    assert!(project.lab().vm("tagged").unwrap().running);
    configure(&project, &hcl(r#"ports = ["eno2"]"#)).converge().never_says("cannot tag");
}
