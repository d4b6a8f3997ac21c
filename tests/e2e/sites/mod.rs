//! Sites, VMs, configs and files as people really have them.

mod conformance;
mod disks;
mod files;
mod hosts;
mod manifests;
mod proxies;
mod talos;
mod vms;

use std::sync::Arc;

use serde_json::{Value, json};
use talos_lab::{Lab, Options};

use crate::driver::{Solo, lab_options};

fn site(options: impl FnOnce(Options) -> Options) -> Arc<Lab> {
    Arc::new(Lab::start(options(lab_options())).unwrap())
}

fn vm_resource(lab: &Arc<Lab>) -> Solo {
    Solo::new(lab, "talos_proxmox_vm")
}

/// The VM `db` on `pve1`, with these arguments beside or instead.
fn db(more: Value) -> Value {
    let mut arguments = json!({ "name": "db", "host": "pve1" });
    arguments.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap());
    arguments
}

fn key(lab: &Lab, vm: &str, key: &str) -> String {
    lab.vm(vm).unwrap().config.remove(key).unwrap_or_default()
}

/// An image on `pve1` whose guest obeys the power button. One that has nothing to boot is waited for.
fn os_image(lab: &Lab) -> &'static str {
    lab.put_file("pve1", "local:import/os.qcow2", &crate::guests::servers::qcow2());
    "local:import/os.qcow2"
}
