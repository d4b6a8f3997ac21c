//! etcd: what it looks like now, what that permits (pure), and changing its members.

pub mod bootstrap;
mod membership;
mod observe;
pub mod removal;
mod view;

pub use membership::{await_voters, check_removal, evict, evict_members_without_vm, withdraw};
pub use observe::{observe, peers_reach};
pub use view::{Condition, Etcd};
