//! Sequences of edits, mistakes and interruptions that are told in full. The judge of the [stories](crate::soak) looks
//! at each apply here too, so a test asserts only what is special about it.

mod availability;
mod contract;
mod data;
mod large;
mod limits;
mod meanwhile;
mod names;
mod private_data;
mod quorum;
mod typos;

use std::ops::{Deref, DerefMut};
use std::time::Duration;

use serde_json::Value;
use talos_lab::{Event, Options};

use crate::driver::{Flags, Plan, lab_options};
use crate::soak::edits::{Edit, Setting};
use crate::soak::hand::{Hand, Meddling};
use crate::soak::judge::Breach;
use crate::soak::play::{Drafts, Stage};
use crate::soak::story::{Apply, Ending, Moment, Step, Story};

/// A stage on which a broken promise is a panic.
pub struct Scene(Stage);

impl Deref for Scene {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.0
    }
}

impl DerefMut for Scene {
    fn deref_mut(&mut self) -> &mut Stage {
        &mut self.0
    }
}

impl Scene {
    pub fn unbuilt(control_planes: usize, workers: usize) -> Self {
        Self::with(control_planes, workers, lab_options())
    }

    pub fn with(control_planes: usize, workers: usize, options: Options) -> Self {
        Self(Stage::new(&Story { seed: 0, control_planes, workers, steps: Vec::new() }.nodes(), options))
    }

    /// Built in a lab where a component takes longer to restart than an apply to go on to the next node.
    #[track_caller]
    fn slow(control_planes: usize, workers: usize) -> Self {
        let mut scene = Self::with(control_planes, workers, Options { boot: Duration::from_secs(1), ..lab_options() });
        scene.judged(Stage::build);
        scene
    }

    /// Each worker has a pod, and `w-1` the data disk `data` with something on it.
    #[track_caller]
    pub fn of(control_planes: usize, workers: usize) -> Self {
        let mut scene = Self::unbuilt(control_planes, workers);
        scene.judged(Stage::build);
        scene
    }

    #[track_caller]
    fn judged<T>(&mut self, play: impl FnOnce(&mut Stage) -> Result<T, Breach>) -> T {
        match play(&mut self.0) {
            Ok(outcome) => outcome,
            Err(Breach { kind, detail }) => panic!("{kind}\n{detail}{}", self.log),
        }
    }

    #[track_caller]
    fn then(&mut self, step: Step) -> &mut Self {
        self.judged(|stage| stage.step(&step));
        self
    }

    /// Sets an argument of the cluster, or of each node whose name begins with `whose`.
    pub fn set(&mut self, whose: &str, argument: &'static str, value: Value) -> &mut Self {
        self.then(Step::Edit(Edit::Set(Setting { whose: whose.into(), argument, value })))
    }

    pub fn add(&mut self, node: &str) -> &mut Self {
        self.then(Step::Edit(Edit::Add(node.into())))
    }

    pub fn remove(&mut self, node: &str) -> &mut Self {
        self.then(Step::Edit(Edit::Remove(node.into())))
    }

    pub fn sync_manifests(&mut self, is_on: bool) -> &mut Self {
        let Drafts { written, meant } = &mut self.0.drafts;
        [written, meant].into_iter().for_each(|config| config.kubernetes["sync_manifests"] = is_on.into());
        self
    }

    fn by_hand(&mut self, meddling: Meddling, node: &str) -> &mut Self {
        self.then(Step::ByHand(Hand(meddling, node.into())))
    }

    /// Applies until the plan is empty, and holds the lab against the configuration.
    #[track_caller]
    pub fn settles(&mut self) -> &mut Self {
        self.then(Step::Settle)
    }

    #[track_caller]
    pub fn succeeds(&mut self, apply: Apply) -> &mut Self {
        assert_eq!(self.judged(|stage| stage.try_out(&apply)), Ok(false), "{}", self.log);
        self
    }

    /// Returns the whole error.
    #[track_caller]
    pub fn fails(&mut self, apply: Apply, with: &str) -> String {
        let error = self.judged(|stage| stage.try_out(&apply)).err().unwrap_or_default();
        assert!(error.contains(with), "no error says {with:?}\n{}", self.log);
        error
    }

    fn try_plan(&mut self, flags: &Flags) -> Result<Option<Plan>, String> {
        let config = self.drafts.written.clone();
        self.driver.plan(&config, flags, None)
    }

    #[track_caller]
    pub fn plan(&mut self) -> Plan {
        self.try_plan(&Flags::default()).unwrap().expect("the plan is empty")
    }

    /// What the plan says of a node has this in it.
    #[track_caller]
    pub fn plans(&mut self, node: &str, words: &str) -> &mut Self {
        let plan = self.plan();
        let planned = plan.changes[node].words();
        assert!(planned.contains(words), "the plan for {node} does not say {words:?}: {planned}");
        self
    }

    #[track_caller]
    pub fn cannot_plan(&mut self, with: &str) -> String {
        let error = self.try_plan(&Flags::default()).err().unwrap_or_default();
        assert!(error.contains(with), "the plan does not fail with {with:?}: {error}");
        error
    }

    /// How often a node has gone down, whoever did it.
    pub fn restarts(&self, name: &str) -> usize {
        let history = self.lab.history().into_iter().filter(|event| event.node() == name);
        history.filter(|event| matches!(event, Event::Reboot { .. } | Event::PowerOff { .. })).count()
    }

    fn is_cordoned(&self, name: &str) -> bool {
        self.lab.kubernetes_nodes().iter().any(|node| node.name == name && node.unschedulable)
    }
}

pub fn apply() -> Apply {
    Apply::default()
}

pub fn replacing(nodes: &[&str]) -> Apply {
    Apply { flags: Flags { replace: nodes.iter().map(ToString::to_string).collect(), target: None }, ..apply() }
}

fn ctrl_c(apply: Apply, moment: Moment) -> Apply {
    Apply { cut: Some((Ending::CtrlC, moment)), ..apply }
}

fn killed(moment: Moment) -> Apply {
    Apply { cut: Some((Ending::Kill, moment)), ..apply() }
}

const START: Moment = Moment::Proxmox("POST", "/status/start", 0);
