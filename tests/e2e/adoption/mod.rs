//! Clusters and VMs that others built become ours, and nothing restarts.

mod clusters;
mod secrets;
mod vms;

use serde_json::{Value, json};
use talos_lab::Stage;

use crate::harness::{Cli, Project, eventually};
use crate::peers::stand_in_for_bpg;

/// Puts an image from the lab's factory on every host, and returns the installer that goes with it.
pub fn stage_image(project: &Project, extensions: &str, version: &str, artifact: &str, volid: &str) -> String {
    let (lab, factory) = (project.lab(), project.lab().factory_url());
    let id = project.register_schematic(extensions);
    project.tool("curl", &["-sf", "-o", "image", &format!("{factory}/image/{id}/v{version}/{artifact}")]).succeeds();
    for host in ["pve1", "pve2", "pve3"] {
        lab.put_file(host, volid, &std::fs::read(project.path("image")).unwrap());
    }
    let platform = artifact.split('-').next().unwrap();
    format!("{}/{platform}-installer/{id}:v{version}", factory.trim_start_matches("http://"))
}

/// Has the real `talosctl` configure nodes that wait in maintenance mode, from `secrets.yaml`, and bootstrap the first.
/// Each comes with its lasting address and a patch.
pub fn configure_by_hand(project: &Project, contract: &str, shared: &str, nodes: &[(&str, u32, String)]) {
    let lab = project.lab();
    let talosctl =
        |line: &str, more: &[&str]| project.tool("talosctl", &[line.split(' ').collect(), more.to_vec()].concat());
    let generate = format!(
        "gen config prod https://{}:6443 --with-secrets secrets.yaml --talos-version v{contract} \
         --kubernetes-version 1.33.4 --with-docs=false --with-examples=false --config-patch",
        lab.address(10)
    );
    talosctl(&generate, &[shared]).succeeds();
    for (name, _, patch) in nodes {
        eventually("maintenance mode", || lab.node(name).is_some_and(|node| node.stage == Stage::Maintenance));
        let role = if name.starts_with("cp") { "controlplane" } else { "worker" };
        let address = lab.node(name).unwrap().addresses[0];
        talosctl(&format!("apply-config --insecure -n {address} -f {role}.yaml --config-patch"), &[patch]).succeeds();
    }
    let first = lab.address(nodes[0].1);
    let bootstrap = format!("bootstrap --talosconfig talosconfig -e {first} -n {first}");
    eventually("a bootstrap", || talosctl(&bootstrap, &[]).code == Some(0));
    let runs = |name| lab.node(name).is_some_and(|node| node.stage == Stage::Running);
    eventually("a running cluster", || nodes.iter().all(|(name, ..)| runs(name)));
}

/// The patch by which a control plane's first NIC takes part in the VIP.
pub fn vip_patch(project: &Project, name: &str) -> String {
    let interfaces = json!([{ "interface": "eth0", "dhcp": false, "vip": { "ip": project.lab().address(10) } }]);
    let network = if name.starts_with("cp") { json!({ "interfaces": interfaces }) } else { json!({}) };
    json!({ "machine": { "network": network } }).to_string()
}

/// Adds a resource of `bpg/proxmox` to the state, with an instance for each key and id.
fn add_to_state(project: &Project, cli: Cli, (kind, name): (&str, &str), instances: &[(&str, Value)]) {
    let registry = if matches!(cli, Cli::Tofu) { "registry.opentofu.org" } else { "registry.terraform.io" };
    let instance = |(key, id): &(&str, Value)| json!({ "index_key": key, "schema_version": 0, "attributes": { "id": id, "node_name": "pve1" } });
    let resource = json!({
        "mode": "managed", "type": kind, "name": name, "provider": format!("provider[\"{registry}/bpg/proxmox\"]"),
        "instances": instances.iter().map(instance).collect::<Vec<_>>(),
    });
    let empty = json!({ "version": 4, "terraform_version": "1.11.0", "serial": 1, "lineage": "a", "resources": [] });
    let mut state = Some(project.state()).filter(Value::is_object).unwrap_or(empty);
    state["resources"].as_array_mut().unwrap().push(resource);
    project.write("terraform.tfstate", &state.to_string());
    stand_in_for_bpg(project);
}

/// Every key, token and shared secret of `secrets.yaml`, in each spelling in which it could leak.
fn spellings(project: &Project) -> Vec<String> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let file = std::fs::read_to_string(project.path("secrets.yaml")).unwrap();
    let is_secret = |key: &str| key.ends_with("key") || key.ends_with("token") || key.ends_with("secret");
    let stored = file.lines().filter_map(|line| line.split_once(": ")).filter(|(key, _)| is_secret(key));
    let mut spellings = Vec::new();
    for (_, value) in stored {
        let pem = String::from_utf8(BASE64_STANDARD.decode(value).unwrap_or_default()).unwrap_or_default();
        spellings.extend(pem.lines().nth(1).map(str::to_owned));
        // Where base64 of a longer text has it depends on its offset there.
        let shifted =
            |offset: usize| BASE64_STANDARD.encode(&value.as_bytes()[offset..offset + (value.len() - 2) / 3 * 3]);
        spellings.extend([value.to_owned(), shifted(0), shifted(1), shifted(2)]);
    }
    assert!(spellings.len() >= 9 * 4, "{}", spellings.len());
    spellings
}
