//! The types of `siderolabs/talos`, with its schemas and with the defaults and bytes of its release 0.11.
//!
//! Terraform hands us that provider's state without asking, so none of these schemas may change. Nor may a default: a
//! data source never sees its earlier result, so a new default would reconfigure every node that relies on the old one.

mod apply;
mod bootstrap;
mod caller;
mod client_configuration;
mod connection;
mod disks;
mod ephemeral_credentials;
mod ephemeral_secrets;
mod factory;
mod health;
mod kubeconfig;
mod machine_configuration;
mod patches;
mod renewal;
mod secrets;

use std::sync::Arc;

use tf_provider::Diagnostics;

use self::machine_configuration::MachineConfigurationSource;
use crate::plugin::{Registry, Report};
use crate::resources::support::{Context, Text};
use crate::talos::version::Contract;

/// The `talos_version` of a configuration that sets none.
const DEFAULT_TALOS_VERSION: &str = "v1.13";
/// The Talos whose library is built into `siderolabs/talos` 0.11, and reads every older contract for it.
const LIBRARY: Contract = Contract::new(1, 13);

/// Which of two types of one name and one behaviour is served.
#[derive(Clone, Copy, PartialEq)]
enum Form {
    DataSource,
    Ephemeral,
}

/// Adds every type.
pub fn register(registry: &mut Registry, context: &Arc<Context>) {
    registry.resource("talos_machine_secrets", secrets::MachineSecretsResource);
    let caller = caller::Caller::new(context.clone());
    registry.resource("talos_machine_configuration_apply", apply::ApplyResource(caller.clone()));
    registry.resource("talos_machine_bootstrap", bootstrap::BootstrapResource(caller.clone()));
    registry.resource("talos_cluster_kubeconfig", kubeconfig::KubeconfigResource(caller.clone()));
    registry.data_source("talos_cluster_kubeconfig", kubeconfig::KubeconfigSource(caller.clone()));
    registry.data_source("talos_machine_configuration", MachineConfigurationSource(Form::DataSource));
    registry.data_source("talos_client_configuration", client_configuration::ClientConfigurationSource);
    registry.data_source("talos_machine_disks", disks::DisksSource(caller));
    registry.data_source("talos_cluster_health", health::Health(Form::DataSource, context.clone()));
    registry.ephemeral("talos_cluster_health", health::Health(Form::Ephemeral, context.clone()));
    registry.ephemeral("talos_machine_secrets", ephemeral_secrets::EphemeralSecrets);
    registry.ephemeral("talos_machine_configuration", MachineConfigurationSource(Form::Ephemeral));
    registry.ephemeral("talos_client_configuration", ephemeral_credentials::EphemeralClientConfiguration);
    registry.ephemeral("talos_cluster_kubeconfig", ephemeral_credentials::EphemeralKubeconfig);
    factory::register(registry, context);
}

/// Reads a `talos_version`, of which only the minor counts.
fn contract(diags: &mut Diagnostics, talos_version: &str) -> Option<Contract> {
    let invalid = |error| diags.reject("talos_version", "Invalid Talos version", format!("{error}."));
    talos_version.parse().map_err(invalid).ok()
}

fn check_cluster_name(diags: &mut Diagnostics, name: &Text) {
    if name.as_ref_option().is_some_and(String::is_empty) {
        diags.reject("cluster_name", "Empty cluster name", "Give the cluster a name.");
    }
}
