//! One walk of the graph, for a plan or an apply.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use futures::future::join_all;
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use super::plugin::{Object, Plugin, UNKNOWN};
use super::{CLUSTER, Change, Config, Flags, Instance, KUBERNETES, Plan, State};

/// An RSA key takes longer than most cases, so all clusters share these.
static SECRETS: [OnceCell<Value>; 2] = [const { OnceCell::const_new() }; 2];

pub struct Walk<'a> {
    pub plugin: Plugin,
    pub config: &'a Config,
    pub state: &'a Mutex<State>,
    /// After Ctrl-C the CLI begins nothing more.
    pub is_stopped: AtomicBool,
}

pub fn kind(name: &str) -> &'static str {
    match name {
        CLUSTER => "talos_proxmox_cluster",
        KUBERNETES => "talos_kubernetes",
        _ => "talos_proxmox_node",
    }
}

impl Walk<'_> {
    /// The resources in the configuration or the state. Each group depends on the one before.
    fn groups(&self) -> [Vec<String>; 3] {
        let mut nodes = BTreeSet::from_iter(self.state.lock().unwrap().keys().cloned());
        nodes.retain(|name| name != CLUSTER && name != KUBERNETES);
        nodes.extend(self.config.nodes.keys().cloned());
        [vec![CLUSTER.into()], nodes.into_iter().collect(), vec![KUBERNETES.into()]]
    }

    fn secrets(&self) -> &'static OnceCell<Value> {
        &SECRETS[usize::from(self.config.cluster["machine_secrets"] == 1)]
    }

    pub async fn make_secrets(&self) {
        let make = async || {
            let config = json!({
                "name": CLUSTER, "vip": "127.0.0.1", "talos_version": "1.12.6", "kubernetes_version": "1.34.3",
            });
            let (planned, _) = self.plugin.plan(kind(CLUSTER), &Object::default(), &config).await.unwrap();
            let (mut cluster, _) = self.plugin.apply(kind(CLUSTER), &Value::Null, &planned, &config).await.unwrap();
            cluster.value["machine_secrets"].take()
        };
        if !self.config.nodes.is_empty() {
            self.secrets().get_or_init(make).await;
        }
    }

    /// A resource's arguments with its references resolved; null for one that is to go.
    fn arguments(&self, name: &str, value_of: impl Fn(&str) -> Value) -> Value {
        let Config { cluster, nodes, kubernetes, .. } = self.config;
        let mut arguments = match name {
            _ if nodes.is_empty() => return Value::Null,
            CLUSTER => cluster.clone(),
            KUBERNETES => kubernetes.clone(),
            _ if nodes.contains_key(name) => nodes[name].clone(),
            _ => return Value::Null,
        };
        match name {
            // A cluster keeps secrets that are no longer given, and may then rotate them.
            CLUSTER if !arguments["ca_generation"].is_null() && !self.held(CLUSTER).object.value.is_null() => {}
            CLUSTER => arguments["machine_secrets"] = self.secrets().get().unwrap().clone(),
            _ => arguments["cluster"] = value_of(CLUSTER)["handle"].take(),
        }
        if name == KUBERNETES {
            arguments["nodes"] = nodes.keys().map(|node| value_of(node)["member"].take()).collect();
        }
        arguments
    }

    fn held(&self, name: &str) -> Instance {
        self.state.lock().unwrap().get(name).cloned().unwrap_or_default()
    }

    pub async fn plan(&self, flags: &Flags) -> Result<Plan, String> {
        let mut changes = BTreeMap::<String, Change>::new();
        for mut group in self.groups() {
            group.retain(|name| name == CLUSTER || flags.target.as_ref().is_none_or(|target| target == name));
            let arguments = |name| self.arguments(name, |other| changes[other].planned.value.clone());
            let plans = group.iter().map(|name| self.plan_one(name, arguments(name), flags.replace.contains(name)));
            let planned = all(join_all(plans).await)?;
            changes.extend(group.into_iter().zip(planned));
        }
        Ok(Plan { changes, warnings: self.plugin.warnings.lock().unwrap().clone() })
    }

    async fn plan_one(&self, name: &str, config: Value, is_forced: bool) -> Result<Change, String> {
        let (kind, mut prior) = (kind(name), self.held(name));
        if let Some(id) = self.config.imports.get(name).filter(|_| prior.object.value.is_null()) {
            prior.object = self.plugin.import(kind, id).await?;
        }
        if !prior.object.value.is_null() {
            prior.object = self.plugin.read(kind, &prior.object).await?;
        }
        if prior.object.value.is_null() {
            prior = Instance::default();
        }
        let is_forced = is_forced && !prior.object.value.is_null() && !config.is_null();
        let (planned, is_replacement) = match config {
            Value::Null if prior.object.value.is_null() => (Object::default(), false),
            Value::Object(_) if prior.is_tainted => {
                (self.plugin.plan(kind, &Object::default(), &config).await?.0, true)
            }
            _ => match self.plugin.plan(kind, &prior.object, &config).await? {
                (Object { private, .. }, is_required) if is_required || is_forced => {
                    (self.plugin.plan(kind, &Object { value: Value::Null, private }, &config).await?.0, true)
                }
                update => update,
            },
        };
        Ok(Change { prior, planned, is_replacement })
    }

    /// A failure stops what depends on it, and none of its siblings.
    pub async fn apply(&self, plan: &Plan) -> Result<(), String> {
        let mut groups = self.groups();
        if self.config.nodes.is_empty() {
            groups.reverse();
        }
        for group in groups {
            let changes = group.iter().filter_map(|name| Some((name, plan.changes.get(name)?)));
            all(join_all(changes.map(|(name, change)| self.apply_one(name, change))).await)?;
        }
        Ok(())
    }

    fn go_on(&self) -> Result<(), String> {
        if self.is_stopped.load(Relaxed) { Err("execution halted".into()) } else { Ok(()) }
    }

    async fn apply_one(&self, name: &str, change: &Change) -> Result<(), String> {
        if change.is_idle() {
            return Ok(());
        }
        if change.is_replacement || change.planned.value.is_null() {
            self.go_on()?;
            let gone = Object { value: Value::Null, private: change.planned.private.clone() };
            self.plugin.apply(kind(name), &change.prior.object.value, &gone, &Value::Null).await?.1?;
            self.state.lock().unwrap().remove(name);
        }
        if change.planned.value.is_null() {
            return Ok(());
        }

        self.go_on()?;
        let (prior, config) = (self.held(name).object, self.arguments(name, |other| self.held(other).object.value));
        let (planned, is_replacement) = self.plugin.plan(kind(name), &prior, &config).await?;
        if is_replacement || !fulfils(&planned.value, &change.planned.value) {
            return Err(format!("The final plan of {name} is inconsistent. This is a bug in the provider"));
        }
        if planned.value == prior.value {
            return Ok(());
        }
        let (mut object, outcome) = self.plugin.apply(kind(name), &prior.value, &planned, &config).await?;
        let is_whole = !forget_unknowns(&mut object.value) && fulfils(&object.value, &planned.value);
        if !object.value.is_null() {
            let is_tainted = outcome.is_err() && prior.value.is_null();
            self.state.lock().unwrap().insert(name.into(), Instance { object, is_tainted });
        }
        outcome?;
        if is_whole {
            Ok(())
        } else {
            Err(format!("The result of {name} is inconsistent. This is a bug in the provider"))
        }
    }
}

fn all<T>(results: Vec<Result<T, String>>) -> Result<Vec<T>, String> {
    let errors = Vec::from_iter(results.iter().filter_map(|result| result.as_ref().err().cloned()));
    if errors.is_empty() { results.into_iter().collect() } else { Err(errors.join("\n")) }
}

/// Whether everything that was known has come out the same.
pub fn fulfils(actual: &Value, planned: &Value) -> bool {
    match (actual, planned) {
        _ if planned == UNKNOWN => true,
        (Value::Object(actual), Value::Object(planned)) => {
            actual.len() == planned.len()
                && planned.iter().all(|(key, value)| actual.get(key).is_some_and(|actual| fulfils(actual, value)))
        }
        (Value::Array(actual), Value::Array(planned)) => {
            actual.len() == planned.len() && actual.iter().zip(planned).all(|(actual, value)| fulfils(actual, value))
        }
        _ => actual == planned,
    }
}

/// Makes each unknown null, and says whether there was one.
fn forget_unknowns(value: &mut Value) -> bool {
    match value {
        Value::Object(fields) => fields.values_mut().fold(false, |found, value| forget_unknowns(value) | found),
        Value::Array(items) => items.iter_mut().fold(false, |found, value| forget_unknowns(value) | found),
        _ if value == UNKNOWN => !value.take().is_null(),
        _ => false,
    }
}
