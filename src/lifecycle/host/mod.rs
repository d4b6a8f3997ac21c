//! What a Proxmox host has besides VMs: bridges, and images and seeds on its storages.

mod bridge;
mod fetched;
mod image;
mod snippet;
mod stored_image;

pub use self::bridge::{BridgeChange, Bridges, Order};
pub use self::image::{import_path, needs_root};
pub use self::snippet::{Delivery, SeedLocation, Stamps};
pub use self::stored_image::{Provenance, StoredImage};
