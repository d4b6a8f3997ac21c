//! A typed client for the Proxmox VE API, 8.4 and 9. Knows no Talos or Terraform.

mod agent;
mod auth;
mod client;
mod clone;
pub mod cloud_init;
mod cluster;
mod cpu;
mod endpoint;
mod error;
pub mod firewall;
pub mod hardware;
mod ids;
mod migrate;
pub mod network;
mod property;
mod remote;
mod reply;
mod request;
pub mod sftp;
mod storage;
mod task;
mod tls;
mod vm;

pub use auth::{ApiToken, Credentials};
pub use client::{Client, Connection};
pub use cluster::{Bridge, Guest, Host, PciMapping, Privileges, VM_PRIVILEGES, agent_privilege};
pub use cpu::cpu_flags;
pub use endpoint::Endpoint;
pub use error::ApiError;
pub use ids::{BridgeName, HostName, InvalidName, MappingName, PoolName, StorageName, VmId, VolumeId};
pub use property::Properties;
pub use remote::{Checksum, Compression, Remote, TransferError};
pub use storage::{Content, Storage};
pub use tls::{Fingerprint, Trust};
pub use vm::{ConfigEdit, Vm, VmConfig};
