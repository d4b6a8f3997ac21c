//! The provider as Terraform sees it: schemas, state and plans. What is done to a cluster is `lifecycle`'s business.

mod actions;
mod bridge;
mod cluster;
mod functions;
mod image;
mod kubernetes;
mod machine;
mod node;
mod provider;
mod shared;
mod siderolabs;
mod snippet;
mod support;
mod vm;

use std::sync::Arc;

use self::machine::MachineList;
pub use self::provider::datacenter_from_environment;
use self::support::Context;
use crate::plugin::Registry;

/// Everything that the provider serves.
pub fn registry() -> Registry {
    let context = Arc::new(Context::default());
    let mut registry = Registry::new(provider::TalosProvider(context.clone()));
    registry.resource("talos_proxmox_cluster", cluster::ClusterResource(context.clone()));
    registry.resource("talos_proxmox_node", node::NodeResource(context.clone()));
    registry.resource("talos_proxmox_vm", vm::VmResource(context.clone()));
    registry.resource("talos_proxmox_image", image::ImageResource(context.clone()));
    registry.resource("talos_proxmox_bridge", bridge::BridgeResource::new(context.clone()));
    registry.resource("talos_nocloud_snippet", snippet::SnippetResource(context.clone()));
    registry.resource("talos_kubernetes", kubernetes::KubernetesResource(context.clone()));
    registry.ephemeral("talos_proxmox_credentials", kubernetes::EphemeralCredentials(context.clone()));
    registry.list("talos_proxmox_node", MachineList::<node::NodeResource>::of_nodes(context.clone()));
    registry.list("talos_proxmox_vm", MachineList::<vm::VmResource>::of_other_vms(context.clone()));
    actions::register(&mut registry, &context);
    siderolabs::register(&mut registry, &context);
    registry.function("config_patch", functions::ConfigPatch);
    registry.function("config_validate", functions::ConfigValidate);
    registry.function("network_config", snippet::NetworkConfig);
    registry.function("schematic_id", functions::SchematicId);
    registry
}
