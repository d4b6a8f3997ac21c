//! Plays the CLI's part for one cluster, at a small part of its cost: refresh, plan, apply in dependency order, and
//! keep the state as the CLI would.

mod plugin;
mod solo;
mod walk;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde_json::{Value, json};
use talos_lab::{Fault, Lab, Options};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use self::plugin::{Object, Plugin};
use self::walk::{Walk, kind};

pub use self::solo::Solo;

/// The names of the two resources that are no nodes. The cluster has this `name` too.
pub const CLUSTER: &str = "prod";
pub const KUBERNETES: &str = "api";

/// The arguments of each resource, without those that refer to another. One without nodes is a destroy.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Config {
    /// Its `machine_secrets` is the number of a bundle that all labs share, and by default 0.
    pub cluster: Value,
    pub nodes: BTreeMap<String, Value>,
    pub kubernetes: Value,
    /// VM ids by node.
    pub imports: BTreeMap<String, String>,
    pub allow_destroy: BTreeSet<String>,
}

impl Config {
    /// The arguments of `cp-N` or `w-N`, which are those of [`crate::harness::Cluster`].
    pub fn node(lab: &Lab, name: &str) -> Value {
        let (prefix, number) = name.split_once('-').unwrap();
        let number: u32 = number.parse().unwrap();
        let (role, address) = if prefix == "cp" { ("controlplane", 10) } else { ("worker", 100) };
        let nic = json!({ "address": format!("{}/20", lab.address(address + number)), "gateway": lab.address(1) });
        json!({ "name": name, "role": role, "host": format!("pve{}", (number - 1) % 3 + 1), "network": [nic] })
    }
}

/// `-replace` and `-target`, which name nodes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Flags {
    pub replace: Vec<String>,
    pub target: Option<String>,
}

/// What happens to the provider once a fault hits.
#[derive(Clone, Copy)]
pub enum Cut<'a> {
    Kill(&'a Fault),
    CtrlC(&'a Fault),
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Instance {
    object: Object,
    is_tainted: bool,
}

type State = BTreeMap<String, Instance>;

/// What a plan does with one resource.
#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    /// As refreshed; null if there is none.
    prior: Instance,
    /// Null for a destroy.
    planned: Object,
    is_replacement: bool,
}

impl Change {
    fn is_idle(&self) -> bool {
        !self.is_replacement && self.prior.object.value == self.planned.value
    }

    /// Whether what there is goes, for good or to be replaced.
    pub fn destroys(&self) -> bool {
        self.is_replacement || (self.planned.value.is_null() && !self.prior.object.value.is_null())
    }

    /// Null for a destroy.
    pub fn planned(&self) -> &Value {
        &self.planned.value
    }

    /// What a node's `change` announces; nothing if that stays as it is.
    pub fn words(&self) -> &str {
        let planned = &self.planned.value["change"];
        planned.as_str().filter(|_| *planned != self.prior.object.value["change"]).unwrap_or_default()
    }
}

pub struct Plan {
    pub changes: BTreeMap<String, Change>,
    pub warnings: Vec<String>,
}

impl PartialEq for Plan {
    fn eq(&self, other: &Self) -> bool {
        self.changes == other.changes
    }
}

/// One state, and the means to plan and apply on it.
pub struct Driver {
    pub lab: Arc<Lab>,
    /// Those of the last plan, which may have been empty.
    pub warnings: Vec<String>,
    /// The warnings of every apply.
    pub notices: String,
    runtime: Runtime,
    directory: TempDir,
    state: Mutex<State>,
}

impl Driver {
    pub fn new(lab: Arc<Lab>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        Self {
            lab,
            warnings: Vec::new(),
            notices: String::new(),
            runtime,
            directory: TempDir::new().unwrap(),
            state: Mutex::default(),
        }
    }

    /// Another working directory, with a copy of this state.
    pub fn copy(&self) -> Self {
        Self { state: Mutex::new(self.state.lock().unwrap().clone()), ..Self::new(self.lab.clone()) }
    }

    pub fn untaint(&mut self) {
        self.state.get_mut().unwrap().values_mut().for_each(|instance| instance.is_tainted = false);
    }

    /// The arguments that the schema gives a resource.
    pub fn arguments(&self, name: &str) -> Vec<String> {
        self.walk(&Config::default(), None, async |_| Plugin::arguments(kind(name)))
    }

    /// `None` for an empty plan, whose refresh is kept.
    pub fn plan(&mut self, config: &Config, flags: &Flags, cut: Option<Cut<'_>>) -> Result<Option<Plan>, String> {
        let plan = self.walk(config, cut, async |walk| walk.plan(flags).await)?;
        self.warnings.clone_from(&plan.warnings);
        if plan.changes.values().all(Change::is_idle) {
            self.store_priors(&plan);
            return Ok(None);
        }
        Ok(Some(plan))
    }

    pub fn apply(&mut self, config: &Config, plan: &Plan, cut: Option<Cut<'_>>) -> Result<(), String> {
        self.store_priors(plan);
        let (outcome, notices) = self
            .walk(config, cut, async |walk| (walk.apply(plan).await, walk.plugin.warnings.lock().unwrap().concat()));
        self.notices += &notices;
        outcome
    }

    /// A resource as a refresh finds it.
    pub fn refreshed(&self, config: &Config, name: &str) -> Result<Value, String> {
        let held = self.state.lock().unwrap()[name].object.clone();
        self.walk(config, None, async |walk| Ok(walk.plugin.read(kind(name), &held).await?.value))
    }

    fn store_priors(&mut self, plan: &Plan) {
        let state = self.state.get_mut().unwrap();
        state.extend(plan.changes.iter().map(|(name, change)| (name.clone(), change.prior.clone())));
        state.retain(|_, instance| !instance.object.value.is_null());
    }

    /// Runs one walk of the graph, with a provider process of its own.
    fn walk<T>(&self, config: &Config, cut: Option<Cut<'_>>, work: impl AsyncFnOnce(&Walk<'_>) -> T) -> T {
        let mut environment = self.lab.env();
        environment.push(("TALOS_ALLOW_DESTROY".into(), Vec::from_iter(config.allow_destroy.clone()).join(",")));
        let plugin = self.runtime.block_on(Plugin::start(environment, self.directory.path()));
        let (process, stop) = (plugin.process.clone(), plugin.stop());
        let walk = Walk { plugin, config, state: &self.state, is_stopped: AtomicBool::new(false) };
        self.runtime.block_on(walk.make_secrets());
        let (runtime, is_stopped) = (self.runtime.handle(), &walk.is_stopped);
        let end = move || match cut {
            Some(Cut::CtrlC(_)) => {
                is_stopped.store(true, Relaxed);
                runtime.spawn(stop);
            }
            _ => process.kill(),
        };
        watching(cut.map(|(Cut::Kill(fault) | Cut::CtrlC(fault))| fault), end, || self.runtime.block_on(work(&walk)))
    }
}

/// As quick as the lab gets.
pub fn lab_options() -> Options {
    Options { boot: Duration::from_millis(120), task: Duration::from_millis(10), ..Options::default() }
}

/// Does `work`, and calls `kill` the moment that the fault hits.
pub fn watching<T>(fault: Option<&Fault>, kill: impl FnOnce() + Send, work: impl FnOnce() -> T) -> T {
    let Some(fault) = fault else { return work() };
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                if fault.wait_until_hit(Duration::from_millis(50)) {
                    return kill();
                }
            }
        });
        let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_over.store(true, Relaxed);
        result.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}
