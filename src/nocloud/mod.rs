//! NoCloud seeds: the documents that a guest reads at boot, and the ISO that carries them.

mod documents;
mod iso;
mod network;

pub use documents::{Document, Documents};
pub use iso::IsoError;
pub use network::{Addressing, Autoconf, Interface, Network, Static};
use serde_json::json;

/// User-data that asks for nothing. With it Talos waits in maintenance mode, which an empty file would prevent.
pub const PLACEHOLDER: &str = "#cloud-config\n{}\n";

/// The documents of one seed.
#[derive(Clone, PartialEq)]
pub struct Seed {
    /// For Talos, its machine config. It must never be empty, which Talos retries for ever.
    pub user_data: String,
    /// The guest's name and instance id.
    pub meta_data: String,
    /// Without it Talos ignores the meta-data too.
    pub network_config: Option<String>,
    /// Talos never reads it.
    pub vendor_data: Option<String>,
}

/// Meta-data that names a guest. It is JSON, which every YAML parser reads and in which any text stays text.
pub fn meta_data(hostname: &str, instance_id: &str) -> String {
    format!("{:#}\n", json!({"instance-id": instance_id, "local-hostname": hostname}))
}
