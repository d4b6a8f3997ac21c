//! Decisions. Nothing here has a client, a clock or a source of randomness.

pub mod blueprint_edits;
pub mod etcd;
pub mod gate;
#[cfg(test)]
mod model;
pub mod node_edits;
pub mod planner;
