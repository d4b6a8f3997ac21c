//! VMs that belong to no cluster of ours: any other guest, and Talos nodes that people configure by other means.
//!
//! We hold no credentials for what runs in them, so all that we manage is the VM and what is in its drives.

mod converge;
mod create;
mod delete;
mod discover;
pub mod edits;
mod media;
mod refresh;
mod spec;

pub use converge::{Restarts, adopt, update};
pub use create::create;
pub use delete::{delete, guard_data};
pub use discover::{Discovered, OtherDisk, discover};
pub use refresh::{Refreshed, UNMARKED, refresh};
pub use spec::{Blueprint, Drive, Origin, SeedRef};
