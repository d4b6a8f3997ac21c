//! Each hardware attribute of a plain VM and of a node is set, changed, unset and imported, to an empty plan each time.

mod table;

use std::collections::{BTreeMap, BTreeSet};

use regex::Regex;
use serde_json::{Value, json};
use talos_lab::{Options, PciMapping, Pve, Storage};

use self::table::{Kind, MACHINES, Machine, ROOTS_MACHINES};
use super::api::text;
use super::host::NAME;
use super::site::{Server, Site};
use crate::docs::schema::{Attributes, SCHEMA};
use crate::guests::servers::{Web, qcow2};
use crate::harness::Cluster;

/// Which of a row's values a machine has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Step {
    First,
    Second,
    Unset,
}

/// One resource.
struct Subject {
    machine: &'static Machine,
    kind: Kind,
    /// Of two digits, and its own: also its address in the subnet.
    number: usize,
}

impl Subject {
    fn all(machines: &'static [Machine]) -> Vec<Self> {
        let each = machines.iter().flat_map(|machine| machine.kinds.iter().map(move |&kind| (machine, kind)));
        each.zip(20..).map(|((machine, kind), number)| Self { machine, kind, number }).collect()
    }

    fn kind(&self) -> &'static str {
        match self.kind {
            Kind::Vm => "vm",
            Kind::Node => "node",
        }
    }

    fn label(&self) -> String {
        format!("{}-{}", self.machine.name, self.kind())
    }

    fn address(&self) -> String {
        format!("talos_proxmox_{}.{}", self.kind(), self.label())
    }

    fn parse(&self, json: &str) -> Value {
        serde_json::from_str(&json.replace("KIND", self.kind()).replace("NUMBER", &self.number.to_string())).unwrap()
    }

    fn hcl(&self, step: Step) -> String {
        let mut body = self.parse(self.machine.base);
        let own = match self.kind {
            Kind::Vm => json!({ "image": "${talos_proxmox_image.cloud.file_id}" }),
            Kind::Node => {
                json!({ "cluster": "${talos_proxmox_cluster.prod.handle}", "role": "worker", "hostname": self.label() })
            }
        };
        body.as_object_mut().unwrap().extend(own.as_object().unwrap().clone());
        for (path, value) in [
            ("name", self.label()),
            ("host", NAME.into()),
            ("disk/storage", "local-lvm".into()),
            ("network/0/bridge", "vmbr0".into()),
            ("network/0/address", format!("${{local.cidr[{}]}}", self.number)),
        ] {
            *place(&mut body, path) = value.into();
        }
        for (path, values, ..) in self.machine.rows {
            if let Some(value) = values.get(step as usize) {
                *place(&mut body, path) = self.parse(value);
            }
        }
        let arguments = String::from_iter(body.as_object().unwrap().iter().map(|(key, v)| format!("{key} = {v}\n")));
        format!("resource \"talos_proxmox_{}\" {:?} {{\n{arguments}}}\n", self.kind(), self.label())
    }

    fn attribute(&self, site: &Site, name: &str) -> String {
        text(&site.project.instance(&self.label())["attributes"][name])
    }

    fn boots(&self, site: &Site) -> usize {
        let id = self.attribute(site, "vm_id");
        site.project.lab().vms().iter().find(|vm| vm.id.to_string() == id).unwrap().boots
    }

    /// Its keys in Proxmox, and what else the table asks about.
    fn facts(&self, site: &Site) -> BTreeMap<String, String> {
        let (id, lab) = (self.attribute(site, "vm_id"), site.project.lab());
        let mut facts = site.config(&id);
        // A policy counts only while the firewall is on.
        let options = Some(site.fields(&format!("qemu/{id}/firewall/options")));
        let options = options.filter(|options| options.get("enable").is_some_and(|enable| enable == "1"));
        facts.extend(options.into_iter().flatten().map(|(key, value)| (format!("firewall {key}"), value)));
        for rule in site.root.get(&format!("/nodes/{NAME}/qemu/{id}/firewall/rules")).as_array().unwrap() {
            let fields = rule.as_object().unwrap().iter();
            facts.extend(fields.map(|(key, value)| (format!("rule {} {key}", rule["pos"]), text(value))));
        }
        let listed = site.root.get("/cluster/resources?type=vm");
        let listed = listed.as_array().unwrap().iter().find(|vm| text(&vm["vmid"]) == id).unwrap();
        facts.extend(listed.get("pool").map(|pool| ("pool".into(), text(pool))));
        facts.insert("status".into(), site.fields(&format!("qemu/{id}/status/current"))["status"].clone());
        let is_first = self.attribute(site, "address") == lab.address(self.number as u32).to_string();
        facts.insert("primary".into(), u8::from(!is_first).to_string());
        facts.insert("vmid".into(), id);
        // What the guest was told, by our seed or by the cloud-init drive that Proxmox built.
        let told = lab.last_seed(&self.label()).and_then(|mut seed| seed.remove("network-config"));
        facts.extend(told.map(|network| ("guest".into(), network)));
        facts.extend(lab.node(&self.label()).map(|node| ("addresses".into(), node.addresses.len().to_string())));
        facts
    }

    fn mismatches(&self, site: &Site, step: Step) -> Vec<String> {
        let facts = self.facts(site);
        let mismatch = |(path, _, fact, patterns): &table::Row| {
            let (found, pattern) = (facts.get(*fact).map_or("", String::as_str), patterns[step as usize]);
            let matches = Regex::new(pattern.trim_start_matches('!')).unwrap().is_match(found);
            (matches == pattern.starts_with('!'))
                .then(|| format!("{} {path}: {fact} is {found:?}, not {pattern:?}", self.label()))
        };
        self.machine.rows.iter().filter_map(mismatch).collect()
    }
}

/// The value at a path such as `network/1/vlan`, with whatever leads to it made on the way.
fn place<'a>(value: &'a mut Value, path: &str) -> &'a mut Value {
    path.split('/').fold(value, |value, segment| match segment.parse::<usize>() {
        Ok(index) => {
            let mut items = value.as_array().cloned().unwrap_or_default();
            items.resize(items.len().max(index + 1), Value::Null);
            *value = items.into();
            &mut value[index]
        }
        Err(_) => &mut value[segment],
    })
}

fn site(server: Server) -> Site {
    let mut options = Options {
        bridges: vec!["vmbr0".into(), "vmbr1".into()],
        pools: vec!["one".into(), "one/two".into()],
        pci_mappings: ["a-vm", "b-vm", "a-node", "b-node"].map(|name| PciMapping::new(name, &[NAME])).into(),
        ..Options::default()
    };
    options.storages.push(Storage::directory("files", &["images"]));
    Site::new(server, options)
}

fn set_change_unset_and_import(mut site: Site, machines: &'static [Machine]) {
    let (subjects, web) = (Subject::all(machines), Web::serve(qcow2()));
    let nodes = subjects.iter().filter(|subject| subject.kind == Kind::Node);
    let members = String::from_iter(nodes.map(|node| format!(", {}.member", node.address())));
    let cluster = Cluster::of(1, 0)
        .set("rollout", "{ max_unavailable_workers = 20 }")
        .on("cp-1", "disk", r#"{ storage = "local-lvm" }"#)
        .on("cp-1", "network", r#"[{ bridge = "vmbr0", address = local.cidr[11] }]"#)
        .kubernetes("nodes", &format!("[talos_proxmox_node.cp-1.member{members}]"))
        .and(&format!(
            "resource \"talos_proxmox_image\" \"cloud\" {{\nhost = {NAME:?}\nurl = \"{}/a.qcow2\"\n}}\n",
            web.url
        ));
    let with_data = subjects.iter().filter(|subject| subject.hcl(Step::First).contains("data_disks"));
    let with_data = Vec::from_iter(with_data.map(|subject| format!("vm/{0},prod/{0}", subject.label()))).join(",");
    site.project.set_env("TALOS_ALLOW_DESTROY", &with_data);
    // All nodes are one process, which cannot answer ten refreshes at once within the two seconds that a plan allows.
    site.project.set_env("TF_CLI_ARGS_plan", "-parallelism=2");

    let reach = |step: Step, more: &str| {
        let hcl = String::from_iter(subjects.iter().map(|subject| subject.hcl(step))) + more;
        let apply = site.project.configure(cluster.clone().and(&hcl)).start(&["apply", "-auto-approve"]);
        apply.wait_patiently().succeeds();
        site.project.assert_no_changes();
        let mismatches = Vec::from_iter(subjects.iter().flat_map(|subject| subject.mismatches(&site, step)));
        assert!(mismatches.is_empty(), "at {step:?}:\n{}", mismatches.join("\n"));
    };
    let boots = || {
        let live = subjects.iter().filter(|subject| subject.machine.is_live);
        Vec::from_iter(live.map(|subject| (subject.label(), subject.boots(&site))))
    };
    reach(Step::First, "");
    let first_boots = boots();
    for step in [Step::Second, Step::Unset, Step::Second] {
        reach(step, "");
        assert_eq!(boots(), first_boots, "at {step:?}");
    }
    let reboots = site.project.lab().report().reboots;

    // An import changes nothing but the marker.
    let hardware = |subject: &Subject| {
        let mut facts = subject.facts(&site);
        facts.retain(|key, _| key != "description" && !key.ends_with("digest"));
        facts
    };
    let before = Vec::from_iter(subjects.iter().map(hardware));
    let import = |s: &Subject| format!("import {{\nto = {}\nid = {:?}\n}}\n", s.address(), s.attribute(&site, "vm_id"));
    let imports = String::from_iter(subjects.iter().map(import));
    let addresses = Vec::from_iter(subjects.iter().map(Subject::address));
    site.project.run(&[vec!["state", "rm"], addresses.iter().map(String::as_str).collect()].concat()).succeeds();
    reach(Step::Second, &imports);
    assert_eq!((Vec::from_iter(subjects.iter().map(hardware)), site.project.lab().report().reboots), (before, reboots));

    site.tear_down(&format!("prod,{with_data}"));
}

#[test]
#[ignore = "make witness"]
fn what_a_token_may_set() {
    set_change_unset_and_import(site(Server::Real), MACHINES);
}

#[test]
#[ignore = "make witness"]
fn what_only_root_may_set() {
    let mut site = site(Server::Real);
    site.log_in_as_root();
    set_change_unset_and_import(site, ROOTS_MACHINES);
}

#[test]
fn the_lab_agrees() {
    set_change_unset_and_import(site(Server::Lab(Pve::V9)), MACHINES);
}

/// The arguments that a node and a plain VM have in common are their hardware.
#[test]
fn the_table_has_every_attribute() {
    fn leaves(attributes: &Attributes) -> BTreeSet<String> {
        let arguments = attributes.iter().filter(|(_, attribute)| attribute.required || attribute.optional);
        let below = |(name, attribute): (&String, &crate::docs::schema::Attribute)| match &attribute.nested_type {
            Some(nested) => leaves(&nested.attributes).iter().map(|leaf| format!("{name}/{leaf}")).collect(),
            None => vec![name.clone()],
        };
        arguments.flat_map(below).collect()
    }
    let of = |wanted| leaves(&SCHEMA.types().find(|(_, name, _)| *name == wanted).unwrap().2.attributes);
    let index = Regex::new("/([0-9]|data)/").unwrap();
    let rows = MACHINES.iter().chain(ROOTS_MACHINES).flat_map(|machine| machine.rows);
    let covered = BTreeSet::from_iter(rows.map(|(path, ..)| index.replace(path, "/").into_owned()));
    let mut rest = &(&of("talos_proxmox_vm") & &of("talos_proxmox_node")) - &covered;
    // `sites` has HA and pools.
    let elsewhere = ["timeouts/", "nocloud/", "ha/", "network/address_pool"];
    rest.retain(|path| !elsewhere.iter().any(|start| path.starts_with(start)));
    // One host leaves nowhere to migrate to, an image is no hardware, and no call of ours makes a volume without a VM.
    assert_eq!(Vec::from_iter(rest), ["data_disks/volume", "host", "hosts", "image", "migration"]);
}
