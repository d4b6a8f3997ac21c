//! Talos Linux: its secrets, machine configuration, API and image factory.

pub mod api;
pub mod config;
pub mod credentials;
pub mod derived_credentials;
pub mod factory;
pub mod health;
pub mod kubeconfig;
pub mod network_config;
pub mod platforms;
pub mod schematic;
pub mod secrets;
pub mod version;
mod wrapped;
pub mod yaml;
