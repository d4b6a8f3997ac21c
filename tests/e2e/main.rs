//! The provider as users meet it: through the real `tofu` and `terraform`, against the lab.
//!
//! `make test` puts the programs that these tests run on `PATH`.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod driver;
mod harness;

mod adoption;
mod build;
mod conformance;
mod connection;
mod destruction;
mod docs;
mod doctor;
mod faults;
mod functions;
mod guests;
mod interruption;
mod layers;
mod membership;
mod peers;
mod placement;
mod platforms;
mod plugin;
mod promises;
mod protocol;
mod reads;
mod real_programs;
mod recovery;
mod refusals;
mod rehearsal;
mod release;
mod released;
mod rollout;
mod siderolabs;
mod sites;
mod soak;
mod status;
mod upgrades;
mod weather;
mod witness;
mod years;
