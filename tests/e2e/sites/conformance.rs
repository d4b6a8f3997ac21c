//! VMs whose configurations are drawn from Proxmox's API schema, which `make conformance` names in `DATA`.

mod draw;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;

use fastrand::Rng;
use serde_json::{Value, json};
use talos_lab::{Lab, Options, PciMapping, Pve, Storage};

use super::{db, site};
use crate::driver::Solo;

/// What a VM has, by `KEY` or by `KEY.OPTION`. Its notes hold our marker.
fn settings(lab: &Lab, id: u32) -> BTreeMap<String, String> {
    let mut config = lab.vms().into_iter().find(|vm| vm.id == id).unwrap().config;
    config.remove("description");
    // Proxmox takes no option of a CPU without its model.
    config.entry("cpu".into()).or_insert("kvm64".into());

    let bare = [("cpu", "cputype"), ("agent", "enabled"), ("machine", "type"), ("memory", "current")];
    let options = config.iter().flat_map(|(key, value)| {
        let bare = bare.iter().find(|(own, _)| own == key).map_or("", |(_, option)| option);
        value.split(',').map(move |part| {
            let (option, value) = part.split_once('=').unwrap_or((bare, part));
            let is_mac = key.starts_with("net") && value.len() == 17;
            (format!("{key}.{option}"), if is_mac { value.to_uppercase() } else { value.to_owned() })
        })
    });
    options.fold(BTreeMap::new(), |mut all, (name, value)| {
        all.entry(name).or_default().push_str(&value);
        all
    })
}

/// One argument with a value that no VM is drawn with, and how the one setting that it stands for begins or ends.
fn edit(random: &mut Rng, nics: usize) -> (Value, &'static str) {
    let first_nic = |nic: Value| Value::from_iter([nic].into_iter().chain(vec![json!({}); nics.saturating_sub(1)]));
    let mut edits = vec![
        (json!({ "cores": 7 }), "cores."),
        (json!({ "memory_mib": 70_000 }), "memory.current"),
        (json!({ "tags": ["new"] }), "tags."),
        (json!({ "cpu_type": "EPYC-Rome" }), "cpu.cputype"),
        (json!({ "cpu_flags": ["+pdpe1gb"] }), "cpu.flags"),
        (json!({ "machine": "pc-q35-8.1" }), "machine.type"),
        (json!({ "disk": { "size_gib": 77 } }), ".size"),
        (json!({ "disk": { "extra": { "mbps": "77" } } }), ".mbps"),
        (json!({ "extra_config": { "cpulimit": "7.5" } }), "cpulimit."),
        (json!({ "extra_config": { "cpu": "hv-vendor-id=new" } }), "cpu.hv-vendor-id"),
    ];
    if nics > 0 {
        edits.push((json!({ "network": first_nic(json!({ "vlan": 77 })) }), "net0.tag"));
        edits.push((json!({ "network": first_nic(json!({ "mtu": 1377 })) }), "net0.mtu"));
    }
    random.choice(edits).unwrap()
}

fn check(lab: &Arc<Lab>, id: u32, random: &mut Rng) -> Result<(), String> {
    let (found, kind) = (settings(lab, id), ["talos_proxmox_vm", "talos_proxmox_node"][random.usize(..2)]);
    let changed = || {
        let now = settings(lab, id);
        BTreeSet::from_iter(found.keys().chain(now.keys()).filter(|name| found.get(*name) != now.get(*name)).cloned())
    };
    let mut vm = Solo::new(lab, kind);
    vm.import(&id.to_string())?;
    // Its plan has nothing but the marker, whether the HCL says nothing or all that is generated.
    let (generated, words) = (vm.plan_generated()?, vm.try_converge(&db(json!({})))?);
    if !changed().is_empty() || words.contains(';') || generated != words {
        return Err(format!(
            "the import as {kind} has planned {words:?} or {generated:?}, and changed {:?}",
            changed()
        ));
    }
    let nics = (0..).take_while(|at| found.contains_key(&format!("net{at}.bridge"))).count();
    let (argument, setting) = edit(random, nics);
    match (vm.try_converge(&db(argument.clone())), &Vec::from_iter(changed())[..]) {
        (Ok(_), [only]) if only.starts_with(setting) || only.ends_with(setting) => Ok(()),
        (Err(error), []) if argument.get("disk").is_some() && error.contains("Which is the boot disk?") => Ok(()),
        (outcome, changed) => Err(format!("{argument} on a {kind} gave {outcome:?}, and changed {changed:?}")),
    }
}

#[test]
#[ignore = "needs DATA"]
fn an_import_changes_nothing_and_an_edit_only_what_it_names() {
    let data = std::env::var("DATA").expect("run this through `make conformance`");
    let cases: u32 = std::env::var("IMPORT_CASES").map_or(40, |text| text.parse().unwrap());
    let release = |(pve, file)| {
        let api: Value = serde_json::from_slice(&std::fs::read(Path::new(&data).join(file)).unwrap()).unwrap();
        let keys = &api["/nodes/{node}/qemu/{vmid}/config"]["PUT"]["parameters"]["properties"];
        let storages = vec![Storage::directory("local", &["iso", "images", "snippets"]), Storage::block("local-lvm")];
        let lab =
            site(|options| Options { pve, storages, pci_mappings: vec![PciMapping::new("gpu", &["pve1"])], ..options });
        let (mut drawn, mut taken, mut failures) = (0, 0, Vec::new());
        for id in 100..100 + cases {
            let mut random = Rng::with_seed(id.into());
            let config = draw::config(&mut random, keys);
            let smbios = format!("uuid=00000000-0000-4000-8000-{id:012}");
            lab.plant_vm(id, "pve1", &[("name", "db"), ("virtio3", "local-lvm:8"), ("smbios1", &smbios)]);
            drawn += config.len();
            taken += config.iter().filter(|(key, value)| lab.offer_key(id, key, value)).count();
            let planted = lab.vm("db").unwrap().config;
            failures
                .extend(check(&lab, id, &mut random).err().map(|why| format!("{file}, VM {id}: {why}\n{planted:?}\n")));
            lab.delete_vm("db");
        }
        println!("{file}: {cases} VMs with {taken} keys, of {drawn} that were drawn");
        assert!(10 * taken > 9 * drawn);
        failures
    };
    let failures = std::thread::scope(|scope| {
        let runs =
            [(Pve::V8, "pve-api-8.json"), (Pve::V9, "pve-api-9.json")].map(|each| scope.spawn(move || release(each)));
        runs.map(|run| run.join().unwrap()).concat()
    });
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}
