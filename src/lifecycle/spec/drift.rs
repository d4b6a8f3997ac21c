//! How a live VM or node differs from its state in ways that no attribute shows.

use serde::{Deserialize, Serialize};

/// One difference, which an update mends. Private data holds it, so the names of the variants are fixed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Drift {
    #[error("the VM's notes have no marker")]
    Unmarked,
    #[error("the marker in the VM's notes was erased")]
    MarkerErased,
    #[error("an earlier change did not end; it may need a drain and a reboot")]
    Step,
    #[error("some settings wait for a restart")]
    Pending,
    #[error("the firmware was changed")]
    Firmware,
    #[error("a NIC was removed")]
    NicRemoved,
    #[error("the node's address has changed")]
    Address,
    #[error("its peers do not reach it; power-cycle")]
    Down,
    #[error("{0}")]
    OtherCa(String),
    #[error("another config is staged")]
    StagedConfig,
    #[error("the live config differs in {paths}")]
    Config { paths: String, at_boot: bool },
    #[error("the VM still holds a seed")]
    SeedLeft,
    #[error("the seed is not in a drive")]
    SeedEjected,
    #[error("the seed's file is missing")]
    SeedDeleted,
    #[error("the cloud-init drive is missing")]
    DriveMissing,
    #[error("a cloud-init drive is out of place")]
    DriveMisplaced,
    #[error("the cloud-init key {0} differs")]
    DriveKey(String),
    #[error("its cloud-init drive gives other addresses")]
    DriveAddresses,
}

impl Drift {
    /// Whether mending it is known to restart a guest that runs.
    pub fn takes_restart(&self) -> bool {
        use Drift::{Address, Config, Down, MarkerErased, OtherCa, SeedLeft, StagedConfig, Step, Unmarked};
        match self {
            Config { at_boot, .. } => *at_boot,
            Unmarked | MarkerErased | Step | Address | Down | OtherCa(_) | StagedConfig | SeedLeft => false,
            _ => true,
        }
    }
}
