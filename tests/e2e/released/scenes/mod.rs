//! The moments that are recorded. Only the recorder runs these; each returns its project at that moment.

mod at_rest;
mod cut_off;
mod imports;

pub use at_rest::{cluster, guests, snippets, stopped, waiting};
pub use cut_off::{chosen, mid_step, unfinished};
pub use imports::{imported, importing};

use crate::guests::servers::qcow2;
use crate::harness::Project;

const DEBIAN: &str = "local:import/debian.qcow2";

fn put_debian(project: &Project) {
    project.lab().put_file("pve1", DEBIAN, &qcow2());
}

/// A resource on `pve1` whose `name` is its own. `; ` parts the arguments.
fn named(kind: &str, name: &str, arguments: &str) -> String {
    let arguments = format!("name = {name:?}; host = \"pve1\"; {arguments}").replace("; ", "\n  ");
    format!("resource \"talos_{kind}\" {name:?} {{\n  {}\n}}\n", arguments.trim_end())
}

fn debian(name: &str, arguments: &str) -> String {
    named("proxmox_vm", name, &format!("image = {DEBIAN:?}; {arguments}"))
}

/// A node without a cluster.
fn bare_node(name: &str, arguments: &str) -> String {
    named("proxmox_node", name, &format!("talos_version = \"1.12.6\"; {arguments}"))
}
