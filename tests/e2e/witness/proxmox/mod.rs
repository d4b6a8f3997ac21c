//! The provider and the lab against Proxmox's own API server, which `make witness` names. The lab supplies the nodes.

mod api;
mod cluster;
mod comparison;
mod examples;
mod hardware;
mod host;
mod resources;
mod site;
mod sites;
