//! The provider as Terraform sees it: schemas, state and plans. What is done to a cluster is `lifecycle`'s business.

mod bridge;
mod change;
mod claims;
mod cluster;
mod context;
mod functions;
mod hardware;
mod image;
mod input;
mod kubernetes;
mod machine_secrets;
mod member;
mod node;
mod on_host;
mod outcome;
mod plain;
mod provider;
mod siderolabs;
mod snippet;
mod ssh;
mod standalone;
mod syntax;
mod timeouts;
mod values;
mod vm;

use std::sync::Arc;

use self::context::Context;
use self::plain::Served;
pub use self::provider::datacenter_from_environment;
use crate::plugin::Registry;

/// Everything that the provider serves.
pub fn registry() -> Registry {
    let context = Arc::new(Context::default());
    let mut registry = Registry::new(provider::TalosProvider(context.clone()));
    registry.resource("talos_proxmox_cluster", cluster::ClusterResource(context.clone()));
    registry.resource("talos_proxmox_node", node::NodeResource::new(context.clone()));
    registry.resource("talos_proxmox_vm", Served(vm::VmResource(context.clone())));
    registry.resource("talos_proxmox_image", Served(image::ImageResource(context.clone())));
    registry.resource("talos_proxmox_bridge", Served(bridge::BridgeResource::new(context.clone())));
    registry.resource("talos_nocloud_snippet", Served(snippet::SnippetResource::new(context.clone())));
    registry.resource("talos_kubernetes", kubernetes::KubernetesResource(context.clone()));
    registry.ephemeral("talos_proxmox_credentials", kubernetes::EphemeralCredentials(context.clone()));
    siderolabs::register(&mut registry, &context);
    registry.function("config_patch", functions::ConfigPatch);
    registry.function("config_validate", functions::ConfigValidate);
    registry.function("network_config", snippet::NetworkConfig);
    registry.function("schematic_id", functions::SchematicId);
    registry
}
