//! Talos's own packages, as judges of what the provider writes.

mod api_server;
mod documents;
mod judge;
mod large;
mod network;
mod node;
mod reboots;
mod vips;
mod wiring;
