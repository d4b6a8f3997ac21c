//! What is left once a plan has been applied.

use serde_json::Value;
use talos_lab::{Lab, Vm};

use super::markers;
use super::plan::ONE_AT_A_TIME;
use crate::harness::Project;

/// Applies the file `plan`, checks that nothing is left to do, and describes the site.
///
/// An unfinished VM may be resumed or made again, so the text says which VMs were kept only of the others.
pub fn of_applying(project: &Project) -> String {
    let lab = project.lab();
    let is_finished = |vm: &Vm| !["allocated", "booting"].contains(&marker(vm)["stage"].as_str().unwrap_or_default());
    let finished: Vec<_> = lab.vms().into_iter().filter(is_finished).map(|vm| (boot_id(lab, &vm), vm)).collect();
    let bootstraps = lab.bootstrap_calls();
    project.run(&["apply", "plan"]).succeeds();
    project.run(&["plan", "-detailed-exitcode", ONE_AT_A_TIME]).succeeds().never_says("Warning: Node");

    let describe = |vm: &Vm| {
        let mut facts = vec![vm.host.clone(), if vm.running { "running" } else { "stopped" }.into()];
        facts.extend(lab.node(&vm.name).map(|node| format!("Talos {}", node.version)));
        if let Some((boot, old)) = finished.iter().find(|(_, old)| old.name == vm.name) {
            let is_same = old.id == vm.id && old.config.get("smbios1") == vm.config.get("smbios1");
            facts.push(if is_same { "kept" } else { "made again" }.into());
            let boots = boot.as_ref().zip(boot_id(lab, vm));
            facts.extend(boots.map(|(was, is)| if *was == is { "not rebooted" } else { "rebooted" }.into()));
        }
        let marker = marker(vm);
        let values =
            ["/stage", "/bootstrap", "/step/phase"].map(|at| Some(format!("{}={}", &at[1..], marker.pointer(at)?)));
        let present =
            ["seed", "recipe", "lease", "heritage", "unadopted"].map(|key| marker.get(key).map(|_| key.into()));
        let marks: Vec<String> = values.into_iter().chain(present).flatten().collect();
        format!(
            "{}: {}; marker: {}",
            vm.name,
            facts.join(", "),
            if marker.is_null() { "none".into() } else { marks.join(" ") }
        )
    };
    let mut lines: Vec<String> = lab.vms().iter().map(describe).collect();
    lines.sort();
    let (report, nodes) = (lab.report(), lab.kubernetes_nodes());
    let cordoned: Vec<_> = nodes.iter().filter(|node| node.unschedulable).map(|node| &node.name).collect();
    lines.extend([
        format!("disks: {}", lab.volumes().len()),
        format!("files with secrets: {}", report.files_with_secrets.len()),
        format!("bootstraps: {}", lab.bootstrap_calls() - bootstraps),
        format!("etcd: {:?}", report.etcd_members),
        format!("cordoned: {cordoned:?}"),
    ]);
    lines.join("\n") + "\n"
}

fn boot_id(lab: &Lab, vm: &Vm) -> Option<String> {
    lab.node(&vm.name).map(|node| node.boot_id)
}

/// Null if the VM has none.
fn marker(vm: &Vm) -> Value {
    markers::marker(vm.config.get("description").map_or("", String::as_str))
}
