//! The provider plugin protocol: handshake, pinned mutual TLS and dispatch. Knows no Proxmox or Talos.
//!
//! Values, schemas and functions are `tf-provider`'s, but its server is not used: that one
//! admits any local client, cannot load nested attributes and dies on Ctrl-C.

mod action;
pub mod attributes;
mod codec;
mod data_source;
mod diagnostics;
mod dispatch;
mod function;
#[cfg(test)]
mod fuzz;
mod identity;
mod launch;
mod list;
pub mod log;
pub mod on_change;
pub mod reader;
mod registry;
mod resource;
mod schema;
mod server;
mod shape;
mod tls;

pub use action::{Action, Progress};
pub use data_source::DataSource;
pub use diagnostics::Report;
pub use identity::Key;
pub use launch::{Launch, LaunchError};
pub use list::{List, Listed};
pub use registry::{Provider, Registry};
pub use resource::{Plan, Private, Resource, no_import, unsupported_move};

#[allow(missing_docs, clippy::all, reason = "generated")]
mod proto {
    tonic::include_proto!("tfplugin6");
    pub mod controller {
        tonic::include_proto!("plugin");
    }
}
