//! Decisions. Nothing here has a client, a clock or a source of randomness.

pub mod diff;
pub mod etcd;
pub mod gate;
#[cfg(test)]
mod model;
pub mod planner;
