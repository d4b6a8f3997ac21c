//! Builds Talos Kubernetes clusters on Proxmox VE.
//!
//! Dependencies point one way. [`resources`] uses [`plugin`] and `lifecycle`, and [`status`] the latter. `resources`, `lifecycle` and [`doctor`]
//! use [`proxmox`], [`talos`], [`nocloud`] and [`kubernetes`], which know neither each other nor Terraform. The other
//! modules are single ideas that anyone may use.

pub mod cause;
pub mod doctor;
mod expression;
#[cfg(test)]
mod fuzz;
mod http;
mod keyword;
pub mod kubernetes;
mod lifecycle;
pub mod mac;
pub mod nocloud;
mod pace;
pub mod plugin;
pub mod proxmox;
mod proxy;
pub mod resources;
mod shell;
pub mod status;
pub mod talos;
mod tls;
