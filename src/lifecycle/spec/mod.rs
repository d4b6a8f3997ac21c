//! Plain data: what a cluster, a node and a VM are to be, and what their markers record.

mod adopted;
mod allow_destroy;
mod blueprint;
mod cluster;
mod drift;
mod image;
mod marker;
mod media;
mod memo;
mod node;
mod passage;
mod placement;
mod rendering;
mod requisite;
mod rollout;
mod vm;

pub use self::adopted::{Adopted, NetworkSource};
pub use self::allow_destroy::AllowDestroy;
pub use self::blueprint::{Blueprint, Drive, Origin, SeedRef};
pub use self::cluster::{Access, ClusterId, ClusterSpec, Member};
pub use self::drift::Drift;
pub use self::image::{ImageSource, ImageSpec};
pub use self::marker::{Activity, Additions, Bootstrap, Lease, Marker, Notes, Phase, Reinstall, Stage, Step, Token};
pub use self::media::{Media, free_drive};
pub use self::memo::{Limits, Memo, Successor};
pub use self::node::{NodeSpec, short_name};
pub use self::passage::{Leg, Moving, Passage};
pub use self::placement::{AddressPool, Drawn, Hosts, Placement};
pub use self::requisite::Requisite;
pub use self::rollout::{Drain, Reboots, Rollout};
pub use self::vm::{INSTALLER_DRIVE, Migration, SEED_DRIVE, VmRef, VmSpec, ip_config, unset_mtu};
