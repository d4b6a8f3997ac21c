//! A Talos node: a VM that is born with its config, and belongs to a cluster.

mod act;
mod adopt;
mod boot;
mod booted;
mod candidate;
mod create;
mod health;
mod look;
mod observe;
mod predecessor;
mod reboot;
mod refresh;
mod reinstall;
mod remove;
mod update;

pub use self::boot::remove_seed;
pub use self::candidate::{Candidate, examine};
pub use self::create::create;
pub use self::reboot::reboot;
pub use self::refresh::refresh;
pub use self::reinstall::obstacles_to_reinstall;
pub use self::remove::{Deletion, delete};
pub use self::update::update;
