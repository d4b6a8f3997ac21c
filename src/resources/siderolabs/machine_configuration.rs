//! The data source and the ephemeral resource `talos_machine_configuration`.

use serde::{Deserialize, Serialize};
use tf_provider::schema::{Attribute, AttributeConstraint, AttributeType, Schema};
use tf_provider::value::Value;
use tf_provider::{AttributePath, Diagnostics};

use super::{DEFAULT_TALOS_VERSION, Form, LIBRARY, patches};
use crate::plugin::attributes::{attributes, computed, defaulted, optional, required, schema, sensitive, strings};
use crate::plugin::{DataSource, Report};
use crate::resources::shared::machine_secrets::{self, MachineSecrets};
use crate::resources::support::{Flag, Input, Text, Texts, Unset};
use crate::talos::config::{Config, Generator, Problem, Release, Role, check_patches};
use crate::talos::version::{Contract, KubernetesVersion};

const DEFAULT_KUBERNETES_VERSION: &str = "1.36.0";
const INSTALL_DISK: &str = "/dev/sda";
const INSTALLER: &str = "ghcr.io/siderolabs/installer:v1.13.0";
const OLDEST_CONTRACT: Contract = Contract::new(1, 0);
/// The first contract that encrypts Secrets with secretbox.
const SECRETBOX: Contract = Contract::new(1, 3);

/// The state of `talos_machine_configuration`.
#[derive(Serialize, Deserialize)]
pub struct Model {
    /// The ephemeral resource has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id: Option<String>,
    cluster_name: Text,
    cluster_endpoint: Text,
    machine_type: Text,
    machine_secrets: Value<MachineSecrets>,
    config_patches: Texts,
    kubernetes_version: Text,
    talos_version: Text,
    docs: Flag,
    examples: Flag,
    machine_configuration: Text,
}

/// Generates and patches a machine config. It dials nothing.
pub struct MachineConfigurationSource(pub Form);

impl DataSource for MachineConfigurationSource {
    type Model = Model;

    fn schema(&self) -> Schema {
        use AttributeType::{Bool, String};
        let version = if self.0 == Form::Ephemeral { defaulted } else { optional };
        let mut attributes = attributes([
            ("cluster_name", required(String, "The cluster's name.")),
            ("cluster_endpoint", required(String, "The Kubernetes API's URL, such as `https://192.0.2.10:6443`.")),
            ("machine_type", required(String, "`controlplane` or `worker`.")),
            ("machine_secrets", secrets_attribute()),
            ("config_patches", optional(strings(), "Strategic or RFC 6902 patches, applied in order. Default: none.")),
            ("kubernetes_version", version(String, "The tag of the Kubernetes images. Default: `1.36.0`, for good.")),
            ("talos_version", version(String, "The contract to generate, from 1.0. Default: `v1.13`, for good.")),
            ("docs", optional(Bool, "Accepted for compatibility. No comments are written. Default: `false`.")),
            ("examples", optional(Bool, "Accepted for compatibility. No comments are written. Default: `false`.")),
            ("machine_configuration", sensitive(computed(String, "The machine config."))),
        ]);
        if self.0 == Form::DataSource {
            attributes.insert("id".into(), computed(String, "The cluster's name."));
        }
        schema(0, "A Talos machine config, with the bytes that `siderolabs/talos` 0.11 gives.", attributes)
    }

    /// Patches are checked as soon as they are known, since the read waits for the secrets, and so often for the apply.
    fn validate(&self, diags: &mut Diagnostics, config: Model) {
        super::check_cluster_name(diags, &config.cluster_name);
        config.check_endpoint(diags);
        let _reported = (config.role(diags), config.kubernetes(diags));
        if let (Some(contract), Some(patches)) = (config.contract(diags), config.patches(diags))
            && let Err(errors) = check_patches(release(contract), &borrow(&patches))
        {
            patches::reject(diags, errors);
        }
    }

    async fn read(&self, diags: &mut Diagnostics, mut config: Model) -> Option<Model> {
        config.talos_version.default_to(DEFAULT_TALOS_VERSION);
        config.kubernetes_version.default_to(DEFAULT_KUBERNETES_VERSION);
        config.check_endpoint(diags);
        let (contract, role, kubernetes) = (config.contract(diags)?, config.role(diags)?, config.kubernetes(diags)?);
        let secrets =
            config.machine_secrets.as_ref_option()?.parse(&mut Input::configuration(diags).at("machine_secrets"))?;
        let patches = config.patches(diags)?;
        diags.passed()?;

        let (name, endpoint) = (config.cluster_name.as_deref_option()?, config.cluster_endpoint.as_deref_option()?);
        let tag = kubernetes.to_string();
        let defaults = Generator::new(contract, role, name, endpoint, &tag, &secrets);
        let generator =
            Generator { install_disk: INSTALL_DISK, install_image: INSTALLER, keep_aescbc: false, ..defaults };
        let patched = generator.generate(release(contract)).and_then(|generated| generated.patched(&borrow(&patches)));
        let (patched, warnings) = patched.map_err(|errors| patches::reject(diags, errors)).ok()?;
        let text = patched.to_yaml();

        warn_of_problems(diags, &patched, warnings, contract, &kubernetes);
        config.warn_of_settings(diags, contract, &text);
        if role == Role::ControlPlane && contract >= SECRETBOX && secrets.parts().aescbc_encryption_secret.is_some() {
            let detail = "Talos's generator loses the aescbc key of an old bundle, and so does this data source. Unless a \
                          patch adds it back, the API server cannot read the Secrets that were written with it.";
            diags.warn("machine_secrets", "The aescbc key is not in effect", detail);
        }
        let id = (self.0 == Form::DataSource).then(|| name.to_owned());
        Some(Model { id, machine_configuration: Value::Value(text), ..config })
    }
}

/// Each reader gives `None` for an unknown value, and after reporting a bad one.
impl Model {
    fn contract(&self, diags: &mut Diagnostics) -> Option<Contract> {
        let contract = super::contract(diags, or_default(&self.talos_version, DEFAULT_TALOS_VERSION)?)?;
        if contract < OLDEST_CONTRACT {
            let detail = format!("Contract {contract} is too old; use {OLDEST_CONTRACT} or later.");
            return diags.fail("talos_version", "Unsupported contract", detail);
        }
        Some(contract)
    }

    fn kubernetes(&self, diags: &mut Diagnostics) -> Option<KubernetesVersion> {
        let parsed = or_default(&self.kubernetes_version, DEFAULT_KUBERNETES_VERSION)?.parse();
        parsed
            .map_err(|error| diags.reject("kubernetes_version", "Invalid Kubernetes version", format!("{error}.")))
            .ok()
    }

    fn role(&self, diags: &mut Diagnostics) -> Option<Role> {
        let parsed = self.machine_type.as_deref_option()?.parse();
        parsed.map_err(|error| diags.reject("machine_type", "Invalid machine type", format!("{error}."))).ok()
    }

    fn check_endpoint(&self, diags: &mut Diagnostics) {
        let is_valid = |text: &str| text.to_lowercase().starts_with("https://") && url::Url::parse(text).is_ok();
        if self.cluster_endpoint.as_deref_option().is_some_and(|endpoint| !is_valid(endpoint)) {
            let detail = "Give an https URL with a host, such as https://192.0.2.10:6443.";
            diags.reject("cluster_endpoint", "Invalid cluster endpoint", detail);
        }
    }

    /// The text of each patch; empty for a null or unknown one.
    fn patches(&self, diags: &mut Diagnostics) -> Option<Vec<String>> {
        Some(patches::load(diags, &self.config_patches)?.into_iter().map(Option::unwrap_or_default).collect())
    }

    fn warn_of_settings(&self, diags: &mut Diagnostics, contract: Contract, text: &str) {
        for (name, _) in [("docs", self.docs), ("examples", self.examples)].iter().filter(|(_, on)| on.contains(&true))
        {
            let detail = format!("`{name}` adds Talos's own comments, which this provider does not carry. Remove it.");
            diags.warn(*name, "No comments are written", detail);
        }
        let (at, newest) = (AttributePath::new("talos_version"), Release::newest().contract);
        if contract > newest {
            let detail = format!("Contract {contract} is newer than this provider, which generates {newest} instead.");
            diags.warn(at.clone(), "Unknown contract", detail);
        }
        if contract > LIBRARY && text.contains(INSTALLER) {
            let detail = format!(
                "The default installer is {INSTALLER}, and that Talos cannot read a config of contract {contract}. \
                 Patch in an installer from the Image Factory."
            );
            diags.warn(at, "The installer is older than the contract", detail);
        }
    }
}

/// The argument `machine_secrets`, in which everything is required but the aescbc key.
pub(super) fn secrets_attribute() -> Attribute {
    let mut attributes = machine_secrets::schema(required);
    if let Some(Attribute { attr_type: AttributeType::AttributeSingle(keys), .. }) = attributes.get_mut("secrets")
        && let Some(aescbc) = keys.get_mut("aescbc_encryption_secret")
    {
        aescbc.constraint = AttributeConstraint::Optional;
    }
    required(
        AttributeType::AttributeSingle(attributes),
        "The cluster's secrets, as `talos_machine_secrets` gives them.",
    )
}

fn or_default<'a>(value: &'a Text, default: &'a str) -> Option<&'a str> {
    if value.is_null() { Some(default) } else { value.as_deref_option() }
}

fn release(contract: Contract) -> &'static Release {
    Release::nearest(contract.max(LIBRARY))
}

fn borrow(patches: &[String]) -> Vec<&str> {
    patches.iter().map(String::as_str).collect()
}

/// Only warnings: that provider never validates, and the config may be patched again before a node sees it.
///
/// The node's version is not known here, only that it reads this contract. Take it to be one that fits if there is one.
fn warn_of_problems(
    diags: &mut Diagnostics,
    config: &Config,
    warnings: Vec<Problem>,
    contract: Contract,
    kubernetes: &KubernetesVersion,
) {
    let mut minors = Release::all().iter().map(|release| release.contract).filter(|minor| *minor >= contract);
    let minor = minors.find(|minor| minor.supports(kubernetes).is_ok()).unwrap_or(contract);
    // We have no rules for a Talos so old that only it runs this Kubernetes.
    let findings = minor.check_supported().map(|()| config.validate(&minor.latest())).unwrap_or_default();
    for error in findings.errors {
        diags.warn(patches::path(error.patch), "A node would not accept this config", error.in_list("config_patches"));
    }
    for warning in warnings.into_iter().chain(findings.warnings) {
        diags.warn(patches::path(warning.patch), "Doubtful machine config", warning.in_list("config_patches"));
    }
}
