//! What runs inside the VMs: firmware, Talos and etcd.

pub mod apid;
mod boot;
mod cel;
mod components;
mod config;
mod disks;
mod etcd;
mod guest;
pub mod iso;
mod manifests;
mod network;
mod nocloud;
mod sequence;
mod services;
mod upgrade;
mod validate;
mod version;

pub use self::components::Component;
pub use self::config::{Cluster, Config};
pub use self::etcd::{Etcd, Member, Membership};
pub use self::guest::{Api, Guest, Os, Stage, System};
pub use self::nocloud::Seed;
pub use self::version::Version;
