//! A running cluster: the members of its etcd, its Kubernetes Nodes, and leave to take one of them down.

mod add_ons;
mod backup;
mod checks;
pub mod components;
mod drain;
pub mod etcd;
pub mod lease;
pub mod manifests;
pub mod membership;
pub mod nodes;
mod permit;
mod snapshot;
pub mod versions;
pub mod vip;
mod watch;
pub mod ways;

pub use self::add_ons::prune_add_ons;
pub use self::backup::Backup;
pub use self::drain::Drained;
pub use self::permit::{Permit, Procedure, View};
pub use self::snapshot::Snapshot;
