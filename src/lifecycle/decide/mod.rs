//! Decisions. Nothing here has a client, a clock or a source of randomness.

pub mod departure;
pub mod diff;
pub mod etcd;
pub mod gate;
pub mod handover;
mod mandate;
#[cfg(test)]
mod model;
mod next;
pub mod place;
pub mod planner;
pub mod route;

pub use self::etcd::Etcd;
pub use self::gate::{Request, Standing};
pub use self::mandate::Mandate;
pub use self::next::{Hold, Leave, Next, Waited};
