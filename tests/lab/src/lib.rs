//! A simulated Proxmox VE cluster with Talos nodes, etcd, a Kubernetes API and an image factory, all on loopback.
//!
//! The lab speaks the real wire protocols, refuses what the real systems refuse, and takes time. It shares no code
//! with the provider, so a mistake in one shows up as a disagreement with the other. `docs/lab.md` is its manual.
//!
//! Start at [`Lab`]. Inside, all state is one `World` behind one lock: API handlers and a clock change it, and after
//! every change an audit looks for broken promises and the listening sockets are made to match.

mod audit;
mod availability;
mod calls;
mod control;
mod data;
mod digest;
mod factory;
mod faults;
mod history;
mod hosts;
mod inspect;
mod kubernetes;
mod kvm;
mod lab;
mod net;
mod operations;
mod options;
mod orders;
mod proxmox;
mod report;
mod reports;
mod saved;
pub mod schema;
mod site;
mod site_file;
mod talos;
mod world;
mod yaml;

pub use availability::{Duty, Shift};
pub use calls::Call;
pub use factory::qcow2;
pub use faults::{Api, Effect, Fault, Rule};
pub use history::Event;
pub use inspect::{BootedConfig, KubernetesNode, Node, StoredVolume, TalosCall, Upload, Vm};
pub use kvm::{Failure as KvmFailure, stand_in as stand_in_for_kvm};
pub use lab::{Lab, StartError};
pub use operations::Pod;
pub use options::{Options, PciMapping, Pve, Storage};
pub use orders::ORDERS;
pub use proxmox::{Firewall, IpSet, Request};
pub use report::{Report, Violation};
pub use saved::SavedSite;
pub use site_file::Site;
pub use talos::{Component, Stage};
