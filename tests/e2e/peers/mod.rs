//! `bpg/proxmox` and `siderolabs/talos` as witnesses: what they were recorded doing, and the programs themselves.

mod conformance;
mod migration;
mod recording;

use talos_lab::{Lab, Request};

use crate::harness::Project;

/// The Proxmox requests that may have changed something, after the first `since` of all.
pub fn writes(lab: &Lab, since: usize) -> Vec<Request> {
    lab.requests().into_iter().skip(since).filter(|request| request.method != "GET").collect()
}

/// Whether a request sets a VM's description and nothing else.
fn sets_only_description(request: &Request) -> bool {
    let keys: Vec<_> = request.parameters.keys().filter(|key| *key != "digest").collect();
    request.path.ends_with("/config") && keys == ["description"]
}

/// Each VM's boot id, or `None` where no Talos runs.
pub fn boot_ids(lab: &Lab) -> Vec<Option<String>> {
    lab.vms().iter().map(|vm| Some(lab.node(&vm.name)?.boot_id)).collect()
}

/// All that Proxmox holds about the VMs but their descriptions.
pub fn hardware(lab: &Lab) -> Vec<talos_lab::Vm> {
    let mut vms = lab.vms();
    for vm in &mut vms {
        vm.config.remove("description");
        vm.console.clear();
    }
    vms
}

/// A move starts a plugin of the old provider's name and asks nothing of it, so ours will do.
pub fn stand_in_for_bpg(project: &Project) {
    let (ours, theirs) = (project.path("plugins/talos"), project.path("plugins/proxmox"));
    if std::fs::create_dir(&theirs).is_ok() {
        std::os::unix::fs::symlink(ours.join("terraform-provider-talos"), theirs.join("terraform-provider-proxmox"))
            .unwrap();
    }
    let overrides = format!("\"talos-proxmox/talos\" = {ours:?}\n\"bpg/proxmox\" = {theirs:?}");
    project.write("cli.tfrc", &format!("provider_installation {{\ndev_overrides {{\n{overrides}\n}}\n}}\n"));
}
