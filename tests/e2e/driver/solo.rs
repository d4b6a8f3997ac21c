//! One resource that refers to no other.

use std::sync::Arc;

use serde_json::Value;
use talos_lab::Lab;
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::plugin::{Object, Plugin};
use super::walk::fulfils;

/// Its state, and the means to plan and apply on it. Nothing is ever replaced.
pub struct Solo {
    kind: &'static str,
    /// The provider's.
    pub environment: Vec<(String, String)>,
    /// Those of the last plan.
    pub warnings: String,
    state: Object,
    runtime: Runtime,
    directory: TempDir,
}

impl Solo {
    pub fn new(lab: &Arc<Lab>, kind: &'static str) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let (environment, directory) = (lab.env(), TempDir::new().unwrap());
        Self { kind, environment, warnings: String::new(), state: Object::default(), runtime, directory }
    }

    pub fn by_root(mut self, lab: &Lab) -> Self {
        self.environment.retain(|(name, _)| name != "PROXMOX_VE_API_TOKEN");
        let login = [("PROXMOX_VE_USERNAME", "root@pam".to_owned()), ("PROXMOX_VE_PASSWORD", lab.password("root@pam"))];
        self.environment.extend(login.map(|(name, value)| (name.to_owned(), value)));
        self
    }

    fn with_provider<T>(&self, work: impl AsyncFnOnce(&Plugin) -> T) -> T {
        self.runtime
            .block_on(async { work(&Plugin::start(self.environment.clone(), self.directory.path()).await).await })
    }

    pub fn import(&mut self, id: &str) -> Result<(), String> {
        self.with_provider(async |plugin| plugin.import(self.kind, id).await).map(|state| self.state = state)
    }

    /// What a plan of the HCL that is generated from its state would announce. The state stays as it is.
    pub fn plan_generated(&self) -> Result<String, String> {
        self.with_provider(async |plugin| {
            let prior = plugin.read(self.kind, &self.state).await?;
            let config = plugin.generate(self.kind, &prior.value).await?;
            let (planned, _) = plugin.plan(self.kind, &prior, &config).await?;
            Ok(planned.value["change"].as_str().unwrap_or_default().to_owned())
        })
    }

    /// Refreshes and plans. `None` for an empty plan; a null `config` plans a destroy.
    pub fn plan(&mut self, config: &Value) -> Result<Option<Object>, String> {
        let (prior, planned, warnings) = self.with_provider(async |plugin| {
            let prior = if self.state.value.is_null() {
                Object::default()
            } else {
                plugin.read(self.kind, &self.state).await?
            };
            let (planned, is_replacement) = plugin.plan(self.kind, &prior, config).await?;
            let warnings = plugin.warnings.lock().unwrap().join("\n");
            if is_replacement {
                Err(format!("It would be replaced. {warnings}"))
            } else {
                Ok((prior, planned, warnings))
            }
        })?;
        (self.state, self.warnings) = (prior, warnings);
        Ok(Some(planned).filter(|planned| planned.value != self.state.value))
    }

    /// Plans and applies, and returns what its `change` has announced.
    pub fn apply(&mut self, config: &Value) -> Result<String, String> {
        let planned = self.plan(config)?.ok_or("The plan is empty")?;
        let (state, outcome) =
            self.with_provider(async |plugin| plugin.apply(self.kind, &self.state.value, &planned, config).await)?;
        self.state = state;
        outcome?;
        let words = planned.value["change"].as_str().unwrap_or_default().to_owned();
        if fulfils(&self.state.value, &planned.value) { Ok(words) } else { Err("The result is inconsistent".into()) }
    }

    /// The same, after which the plan has to be empty.
    pub fn try_converge(&mut self, config: &Value) -> Result<String, String> {
        let words = self.apply(config)?;
        let Some(again) = self.plan(config)? else { return Ok(words) };
        let differing =
            again.value.as_object().into_iter().flatten().filter(|(name, value)| self.state.value[name] != **value);
        Err(format!("The plan is not empty: {:?}", Vec::from_iter(differing)))
    }

    #[track_caller]
    pub fn converge(&mut self, config: &Value) -> String {
        self.try_converge(config).unwrap()
    }

    #[track_caller]
    pub fn cannot_plan(&mut self, config: &Value, with: &str) {
        let error = self.plan(config).err().unwrap_or_default();
        assert!(error.contains(with), "the plan does not fail with {with:?}: {error}");
    }
}
