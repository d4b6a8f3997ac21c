//! What the provider block gives to the resources.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use tf_provider::Diagnostics;
use tf_provider::value::Value;
use tokio_util::sync::CancellationToken;

use super::claims::Claims;
use super::values::Text;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::spec::AllowDestroy;
use crate::plugin::Report;
use crate::proxmox::sftp::Ssh;
use crate::talos::factory::Factory;
use crate::talos::secrets::{Secrets, SecretsError};

/// Shared by every resource of one provider process.
#[derive(Default)]
pub struct Context {
    pub settings: OnceLock<Settings>,
    /// Cancelled by Ctrl-C.
    pub stop: CancellationToken,
    pub claims: Claims,
    /// By their text, which every node of a cluster carries.
    parsed_secrets: Mutex<HashMap<(String, Option<String>), Secrets>>,
}

/// The provider block. A part that is `None` depends on a value that only the apply will know.
pub struct Settings {
    pub factory: Option<Arc<Factory>>,
    pub allow_destroy: Option<AllowDestroy>,
    /// The error says what is missing, which matters only once a resource needs Proxmox.
    pub dc: Option<Result<Datacenter, String>>,
    pub ssh: Option<Ssh>,
    /// By cluster name.
    pub cluster_secrets: Option<BTreeMap<String, Value<Secrets>>>,
}

impl Context {
    pub fn factory(&self) -> Option<&Factory> {
        self.settings.get()?.factory.as_deref()
    }

    pub fn allow_destroy(&self) -> Option<&AllowDestroy> {
        self.settings.get()?.allow_destroy.as_ref()
    }

    /// The secrets that the provider block holds for the cluster of this name.
    pub fn cluster_secrets(&self, name: &Text) -> Value<Secrets> {
        match (self.settings.get().and_then(|settings| settings.cluster_secrets.as_ref()), name) {
            (Some(held), Value::Value(name)) => held.get(name).cloned().unwrap_or(Value::Null),
            (Some(held), _) if held.is_empty() => Value::Null,
            _ => Value::Unknown,
        }
    }

    /// Reads a `secrets.yaml` and its `earlier` CAs, once: checking its keys costs more than all else in a node's plan.
    pub fn parse_secrets(&self, yaml: &str, earlier: Option<&str>) -> Result<Secrets, SecretsError> {
        let (mut parsed, key) = (self.parsed_secrets.lock(), (yaml.to_owned(), earlier.map(str::to_owned)));
        if let Some(secrets) = parsed.get(&key) {
            return Ok(secrets.clone());
        }
        let secrets = Secrets::from_yaml(yaml)?;
        let secrets = earlier.map_or(Ok(secrets.clone()), |earlier| secrets.with_earlier(earlier))?;
        Ok(parsed.entry(key).or_insert(secrets).clone())
    }

    /// Proxmox, for a plan: `None` without an error while the provider block is not known.
    pub fn datacenter_if_known(&self, diags: &mut Diagnostics) -> Option<&Datacenter> {
        match self.settings.get()?.dc.as_ref()? {
            Ok(dc) => Some(dc),
            Err(missing) => diags.fail("", "Proxmox is not configured", missing),
        }
    }

    /// Proxmox, for an apply.
    pub fn datacenter(&self, diags: &mut Diagnostics) -> Option<&Datacenter> {
        let dc = self.datacenter_if_known(diags);
        diags.passed()?;
        let detail = "The provider block depends on a value that is still unknown. Apply what it depends on first.";
        dc.or_else(|| diags.fail("", "Proxmox is not configured", detail))
    }
}
