//! Every type that can be imported has an identity, and is imported by it.

use serde_json::{Value, json};

use crate::driver::lab_options;
use crate::harness::{Cli, Project};

const MADE: &str = r#"
resource "talos_image_factory_schematic" "schematic" {}
resource "talos_proxmox_bridge" "bridge" {
  host = "pve1"
  name = "vmbr1"
}
resource "talos_proxmox_image" "image" {
  host          = "pve1"
  talos_version = "1.12.6"
}
resource "talos_nocloud_snippet" "seed" {
  host     = "pve1"
  name     = "web"
  hostname = "web"
}
resource "talos_proxmox_vm" "vm" {
  name  = "web"
  hosts = ["pve1", "pve2"]
}
resource "talos_proxmox_node" "node" {
  name          = "spare"
  host          = "pve2"
  talos_version = "1.12.6"
}
"#;

const NOT_MADE: &str = r#"
resource "talos_machine_secrets" "secrets" {}
resource "talos_machine_bootstrap" "bootstrap" {
  node                 = "127.0.0.1"
  client_configuration = talos_machine_secrets.secrets.client_configuration
}
"#;

fn import(address: &str, identity: &Value) -> String {
    format!("import {{\n to = {address}\n identity = {identity}\n}}\n")
}

#[test]
fn each_type_is_imported_by_the_identity_that_it_was_made_with() {
    let project = Project::with(Cli::Terraform, lab_options());
    let lab = project.lab();
    lab.grant("Sys.Modify");
    project.configure(MADE).apply().succeeds();
    let made = project.state()["resources"].as_array().unwrap().clone();
    let identity = |name: &str| project.instance(name)["identity"].clone();
    assert_eq!(identity("vm"), json!({ "vm_id": lab.vm("web").unwrap().id }));
    assert_eq!(identity("seed"), json!({ "host": "pve1", "storage": "local", "name": "web" }));
    let name = |resource: &Value| resource["name"].as_str().unwrap().to_owned();
    let before = Vec::from_iter(made.iter().map(|resource| identity(&name(resource))));

    // A VM keeps its identity on another host.
    lab.migrate_vm("web", if lab.vm("web").unwrap().host == "pve1" { "pve2" } else { "pve1" });
    std::fs::remove_file(project.path("terraform.tfstate")).unwrap();
    project.tool("talosctl", &["gen", "secrets"]).succeeds();
    let address = |resource: &Value| format!("{}.{}", resource["type"].as_str().unwrap(), name(resource));
    let imports =
        String::from_iter(made.iter().zip(&before).map(|(resource, identity)| import(&address(resource), identity)));
    let imports = imports + &import("talos_machine_bootstrap.bootstrap", &json!({ "id": "machine_bootstrap" }));
    let with_secrets =
        |identity| format!("{MADE}{NOT_MADE}{imports}{}", import("talos_machine_secrets.secrets", &identity));

    let wrong = with_secrets(json!({ "path": "secrets.yaml", "cluster_id": "another" }))
        .replace("\"pve1\",\"name\":\"vmbr1", "\"pve1/x\",\"name\":\"vmbr1");
    project.configure(wrong).plan().fails_with("`identity.cluster_id` is \"another\"").says("Write it without `/`");
    project.configure(with_secrets(json!({ "path": "secrets.yaml" }))).converge().says("8 imported, 0 added");
    assert_eq!(Vec::from_iter(made.iter().map(|resource| identity(&name(resource)))), before);
    let id = project.instance("secrets")["attributes"]["machine_secrets"]["cluster"]["id"].clone();
    assert_eq!(identity("secrets"), json!({ "cluster_id": id, "path": null }));
    assert_eq!(lab.report().vms_created, 2);

    // An update that fails keeps it too.
    lab.revoke("VM.Config.Options");
    project
        .configure(MADE.replace("name  = \"web\"", "name = \"web\"\n description = \"new\""))
        .apply()
        .fails_with("VM.Config.Options");
    assert_eq!(identity("vm"), json!({ "vm_id": lab.vm("web").unwrap().id }));
}
