//! What to do to a cluster, and doing it safely. Knows no Terraform.
//!
//! Nothing is remembered between runs but the markers on the VMs. Every procedure looks before it acts, so picking
//! up an interrupted one is the same as starting it.

pub mod campaign;
pub mod cluster;
pub mod datacenter;
pub mod decide;
mod error;
pub mod host;
pub mod node;
pub mod operation;
pub mod spec;
pub mod unmanaged;
pub mod vm;

pub use self::error::{Error, Failure, Finding, Severity, Subject, Unplanned, listed};
