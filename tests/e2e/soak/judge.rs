//! What must hold after every apply, however it ended.

use std::collections::{BTreeMap, BTreeSet};

use talos_lab::{Duty, Event, Lab, Vm};

use super::edits::SECRET;
use crate::driver::{CLUSTER, Change, Config, Plan};

/// A broken promise. Stories that break it in the same way have the same `kind`.
#[derive(Clone, Debug, PartialEq)]
pub struct Breach {
    pub kind: String,
    pub detail: String,
}

pub fn expect(holds: bool, kind: &str, detail: impl std::fmt::Debug) -> Result<(), Breach> {
    if holds { Ok(()) } else { Err(Breach { kind: kind.to_owned(), detail: format!("  found: {detail:?}\n") }) }
}

/// No error tells of a bug, or repeats a secret.
pub fn error(text: &str) -> Result<(), Breach> {
    expect(!text.contains("bug in"), "a bug showed", text)?;
    expect(!text.contains(SECRET), "an error repeated a secret", text)
}

/// The lab's records as they were when an apply began.
pub struct Before {
    history: usize,
    shifts: usize,
    undrained: usize,
    voters: usize,
    /// By name, whether each was finished.
    vms: BTreeMap<String, bool>,
}

impl Before {
    pub fn now(lab: &Lab) -> Self {
        Self {
            history: lab.history().len(),
            shifts: lab.shifts().len(),
            undrained: lab.undrained_reboots().len(),
            voters: lab.etcd_voters(),
            vms: lab.vms().into_iter().map(|vm| (vm.name.clone(), !is_unfinished(&vm))).collect(),
        }
    }

    /// Holds what has happened since against the plans that were applied.
    pub fn judge(&self, lab: &Lab, plans: &[&Plan]) -> Result<(), Breach> {
        if let Some(violation) = lab.report().violations.first() {
            let name = format!("{violation:?}");
            expect(false, &format!("the lab saw {}", name.split(' ').next().unwrap()), violation.to_string())?;
        }
        let undrained = &lab.undrained_reboots()[self.undrained..];
        expect(undrained.is_empty(), "a node went down undrained", undrained)?;
        self.judge_availability(lab, plans)?;
        self.judge_history(&lab.history()[self.history..], plans)?;
        expect(lab.report().vip_lapses.is_empty(), "a member left etcd with the VIP", lab.report().vip_lapses)
    }

    fn judge_availability(&self, lab: &Lab, plans: &[&Plan]) -> Result<(), Breach> {
        let limit = |change: &Change| change.planned()["rollout"]["max_unavailable_workers"].as_u64();
        let workers = changes(plans, CLUSTER).filter_map(limit).max().unwrap_or(1);
        let is_warned = plans.iter().flat_map(|plan| &plan.warnings).any(|warning| warning.contains("is an outage"));
        // One that is removed or stopped on purpose is not missed.
        let is_needed = |node: &str| changes(plans, node).all(|change| change.planned()["started"] == true);
        let mut down = BTreeSet::new();
        for shift in lab.shifts().into_iter().skip(self.shifts) {
            match &shift.duty {
                duty if shift.is_served => drop(down.remove(duty)),
                Duty::Quorum => expect(is_warned, "quorum was lost without a warning", &down)?,
                // How many control planes may be replaced at once is a matter of etcd's members.
                Duty::ApiServer(node) if changes(plans, node).any(Change::destroys) => {}
                Duty::Worker(node) | Duty::ApiServer(node) if is_needed(node) => drop(down.insert(shift.duty)),
                _ => {}
            }
            let (of_workers, of_api): (Vec<_>, Vec<_>) = down.iter().partition(|duty| matches!(duty, Duty::Worker(_)));
            expect(of_workers.len() as u64 <= workers, "too many workers were down", of_workers)?;
            expect(of_api.len() <= 1, "several API servers were down", of_api)?;
        }
        Ok(())
    }

    fn judge_history(&self, history: &[Event], plans: &[&Plan]) -> Result<(), Breach> {
        let (mut voters, mut restarts) = (self.voters, BTreeMap::<&str, usize>::new());
        let floor = if self.voters == 2 { 1 } else { self.voters / 2 + 1 };
        for event in history {
            let node = event.node();
            let words = String::from_iter(changes(plans, node).map(Change::words));
            // An unfinished VM that no state holds may be built again.
            let is_free = self.vms.get(node).is_none_or(|is_finished| !is_finished && words.contains("#1: create"))
                || changes(plans, node).any(Change::destroys);
            let names = |texts: &[&str]| is_free || texts.iter().any(|text| words.contains(text));
            let is_reinstalled = changes(plans, node).any(reinstalls);
            let found = (event, &words);
            match event {
                Event::MemberAdded { .. } => voters += 1,
                Event::MemberRemoved { .. } => {
                    voters = voters.saturating_sub(1);
                    expect(is_free || is_reinstalled, "a member was evicted whose VM exists", found)?;
                    expect(voters >= floor || !self.vms.contains_key(node), "etcd lost most of its members", voters)?;
                }
                Event::Reboot { .. } | Event::PowerOff { .. } => {
                    expect(
                        is_reinstalled || names(&["reboot", "stop", "power-cycle"]),
                        "a restart was not in the plan",
                        found,
                    )?;
                    let count = restarts.entry(node).or_default();
                    *count += 1;
                    let named = plans.len() + words.matches("once more").count() + words.matches("mend:").count();
                    expect(is_free || *count <= named, "there were more restarts than in the plan", found)?;
                }
                Event::Upgrade { .. } => expect(names(&["Talos"]), "an upgrade was not in the plan", found)?,
                Event::Migration { .. } => expect(names(&["migrate"]), "a migration was not in the plan", found)?,
                _ => {}
            }
        }
        Ok(())
    }
}

fn reinstalls(change: &Change) -> bool {
    change.words().split("; ").any(|step| step == "reinstall")
}

fn is_unfinished(vm: &Vm) -> bool {
    vm.config.get("description").is_some_and(|notes| notes.contains(r#""recipe":"#))
}

fn changes<'a>(plans: &'a [&Plan], name: &'a str) -> impl Iterator<Item = &'a Change> {
    plans.iter().filter_map(move |plan| plan.changes.get(name))
}

/// What has been written to data disks, by node and serial.
#[derive(Default)]
pub struct Data(BTreeMap<(String, String), String>);

impl Data {
    /// Writes to each data disk that is still blank.
    pub fn write(&mut self, lab: &Lab, config: &Config) {
        for (name, node) in &config.nodes {
            for serial in node["data_disks"].as_object().into_iter().flat_map(|disks| disks.keys()) {
                if lab.read_disk(name, serial).is_some_and(|text| text.is_empty()) {
                    let text = format!("{name} {serial} {}", lab.history().len());
                    lab.write_to_disk(name, serial, &text);
                    self.0.insert((name.clone(), serial.clone()), text);
                }
            }
        }
    }

    /// None of it is gone, or has made way for a blank disk, unless its owner allowed that.
    pub fn judge(&mut self, lab: &Lab, config: &Config) -> Result<(), Breach> {
        let is_allowed = |name: &str| config.allow_destroy.contains(&format!("{CLUSTER}/{name}"));
        self.0.retain(|(name, _), text| lab.has_data(text) || !is_allowed(name));
        self.0.iter().try_for_each(|((name, serial), text)| {
            expect(lab.has_data(text), "a data disk was lost", (name, serial))?;
            let is_own = lab.read_disk(name, serial).is_none_or(|found| found == *text);
            expect(is_own, "a data disk was swapped for a blank one", (name, serial))
        })
    }
}
