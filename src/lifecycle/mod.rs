//! What to do to a cluster, and doing it safely. Knows no Terraform.
//!
//! Nothing is remembered between runs but the markers on the VMs. Every procedure looks before it acts, so picking
//! up an interrupted one is the same as starting it.

pub mod bridge;
pub mod by_address;
mod cluster;
pub mod control_plane;
mod error;
mod etcd;
mod fleet;
pub mod guest;
mod image;
mod inventory;
mod job;
mod marker;
pub mod node;
mod registration;
mod rollout;
mod site;
pub mod snippet;
pub mod standalone;
pub mod stored_image;

pub use cluster::{ClusterId, ClusterSpec, Member, Rollout};
pub use error::{Error, Failure, Finding, Severity, Subject};
pub use image::{ImageSource, ImageSpec};
pub use inventory::HostFacts;
pub use job::Operation;
pub use marker::{Notes, Token};
pub use site::{AllowDestroy, Datacenter};
