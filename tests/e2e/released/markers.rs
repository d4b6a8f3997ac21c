//! Every field of a released marker is still one that the provider reads.
//!
//! A marker keeps the fields that it does not know, so a plan need not notice one that was renamed. Only a field that is
//! read can have a value of the wrong type, which makes the marker unreadable.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::{entries, lab_options, read, releases};
use crate::harness::{Cli, Project};

const OPENING: &str = "<!-- terraform-provider-talos ";
const CLOSING: &str = " -->";

/// The marker in a VM's notes; null if they have none.
pub fn marker(notes: &str) -> Value {
    let json = notes.rsplit_once(OPENING).and_then(|(_, rest)| rest.split_once(CLOSING));
    json.map_or(Value::Null, |(json, _)| serde_json::from_str(json).unwrap())
}

/// The JSON pointers of the fields that hold no others.
fn leaves(value: &Value) -> Vec<String> {
    let Value::Object(fields) = value else { return vec![String::new()] };
    fields
        .iter()
        .flat_map(|(name, field)| leaves(field).into_iter().map(move |rest| format!("/{name}{rest}")))
        .collect()
}

/// Each field that a recording has, with a marker that has it.
fn recorded_fields() -> BTreeMap<String, Value> {
    let cases = releases().into_iter().flat_map(|release| entries(&release));
    let markers = cases.flat_map(|case| entries(&case.join("site/vms"))).map(|file| marker(&read(file)));
    let with_fields = |marker: Value| leaves(&marker).into_iter().map(move |field| (field, marker.clone()));
    markers.filter(Value::is_object).flat_map(with_fields).collect()
}

#[test]
fn every_recorded_field_is_still_read() {
    let mut markers = recorded_fields();
    let fields: BTreeSet<String> = markers.keys().cloned().collect();
    // This one must not make it unreadable, or the others would prove nothing.
    let mut extended = markers["/format"].clone();
    extended["unknown"] = Value::Null;
    markers.insert("/unknown".into(), extended);

    let project = Project::with(Cli::Tofu, lab_options()).unjudged();
    let (mut hcl, mut damaged) = (String::new(), BTreeMap::new());
    for (id, (field, mut marker)) in (100..).zip(markers) {
        marker["vm_id"] = id.into();
        *marker.pointer_mut(&field).unwrap() = json!([[]]);
        let notes = format!("{OPENING}{marker}{CLOSING}");
        let keys = [("description", notes.as_str()), ("net0", "virtio,bridge=vmbr0"), ("scsi0", "local-lvm:8")];
        project.lab().plant_vm(id, "pve1", &keys);
        hcl += &format!("import {{\n  to = talos_proxmox_vm.vm{id}\n  id = \"{id}\"\n}}\n");
        hcl += &format!("resource \"talos_proxmox_vm\" \"vm{id}\" {{\n  name = \"vm{id}\"\n  host = \"pve1\"\n}}\n");
        damaged.insert(id, field);
    }
    let planned = project.configure(hcl).run(&["plan", "-json"]);
    damaged.retain(|id, _| planned.stdout.contains(&format!("marker in the notes of VM {id} on pve1 cannot be read")));
    let noticed = BTreeSet::from_iter(damaged.into_values());
    assert_eq!(noticed, fields, "left, the fields whose damage the plan reported; right, those recorded");
}
