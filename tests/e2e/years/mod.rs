//! What a cluster needs in its years: any upgrade, new CAs, a new endpoint, a reinstall, and a lost state.

mod backups;
mod checks;
mod hold;
mod lost_state;
mod reinstall;
mod rotation;
mod story;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use talos_lab::{Duty, Lab, Shift};

use crate::driver::{Config, Driver, Flags, lab_options};

/// The first block of code in this language under a heading of a guide.
fn from_guide(guide: &str, heading: &str, language: &str) -> String {
    let text = std::fs::read_to_string(format!("{}/docs/guides/{guide}.md", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let section = text.split_once(&format!("## {heading}\n")).unwrap().1;
    section.split_once(&format!("```{language}\n")).unwrap().1.split_once("```").unwrap().0.to_owned()
}

/// Checks that from the first API server on, there always was one, and a quorum.
#[track_caller]
fn assert_always_served(lab: &Lab) {
    let (mut served, mut has_begun) = (BTreeSet::new(), false);
    for Shift { duty, is_served } in lab.shifts() {
        _ = if is_served { served.insert(duty) } else { served.remove(&duty) };
        let has_api = served.iter().any(|duty| matches!(duty, Duty::ApiServer(_)));
        has_begun |= has_api;
        assert!(!has_begun || (has_api && served.contains(&Duty::Quorum)), "only {served:?}");
    }
    let report = lab.report();
    assert_eq!((report.cut_off, report.undrained_reboots, report.violations), Default::default());
}

/// A cluster under the driver, which costs a small part of what a CLI does.
struct Cheap {
    driver: Driver,
    config: Config,
}

impl Cheap {
    fn of(nodes: &[&str], edit: impl FnOnce(&mut Config)) -> Self {
        let lab = std::sync::Arc::new(Lab::start(lab_options()).unwrap());
        let cluster = json!({ "name": "prod", "vip": lab.address(10), "talos_version": "1.13.4", "kubernetes_version": "1.34.3" });
        let nodes = nodes.iter().map(|name| (name.to_string(), Config::node(&lab, name))).collect();
        let mut cheap = Self {
            config: Config { cluster, nodes, kubernetes: json!({}), ..Config::default() },
            driver: Driver::new(lab),
        };
        edit(&mut cheap.config);
        cheap.converge();
        cheap
    }

    fn lab(&self) -> std::sync::Arc<Lab> {
        self.driver.lab.clone()
    }

    fn set(&mut self, node: &str, argument: &str, value: Value) -> &mut Self {
        self.config.nodes.get_mut(node).unwrap()[argument] = value;
        self
    }

    /// The words of every change, or why the plan fails.
    fn plan(&mut self) -> Result<String, String> {
        let plan = self.driver.plan(&self.config, &Flags::default(), None)?;
        let changes = plan.iter().flat_map(|plan| &plan.changes).filter(|(_, change)| !change.words().is_empty());
        Ok(changes.map(|(name, change)| format!("{name}: {}\n", change.words())).collect())
    }

    fn apply(&mut self) -> Result<(), String> {
        let plan = self.driver.plan(&self.config, &Flags::default(), None)?.ok_or("the plan is empty")?;
        self.driver.apply(&self.config, &plan, None)
    }

    /// Applies once, and checks that nothing is left to do.
    #[track_caller]
    fn converge(&mut self) {
        self.apply().unwrap();
        assert!(self.driver.plan(&self.config, &Flags::default(), None).unwrap().is_none(), "{:?}", self.plan());
        assert_eq!(self.lab().report().violations, []);
    }
}

#[track_caller]
fn assert_says(text: &str, part: &str) {
    assert!(text.contains(part), "no {part:?} in: {text}");
}
