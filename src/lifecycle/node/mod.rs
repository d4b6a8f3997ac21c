//! A Talos node: a VM that is born with its config, and belongs to a cluster.

mod act;
mod adopt;
mod boot;
mod candidate;
mod create;
mod delete;
pub mod edits;
mod heritage;
mod observe;
mod predecessor;
mod refresh;
mod spec;
mod update;

pub(super) use boot::remove_seed;
pub use candidate::{Candidate, examine};
pub use create::create;
pub use delete::{Deletion, delete};
pub use heritage::{Adopted, NetworkSource};
pub use refresh::{Refreshed, refresh};
pub use spec::NodeSpec;
pub use update::Update;
