//! How a live VM or node differs from its state in ways that no attribute shows.

use serde::{Deserialize, Serialize};

use crate::proxmox::hardware::Damage;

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
    #[error("its creation did not end")]
    Unfinished,
    #[error("it is no member of etcd")]
    OutsideEtcd,
    #[error("{}", words(.0))]
    Damage(Damage),
    #[error("some settings wait for a restart")]
    Pending,
    #[error("the firmware was changed")]
    Firmware,
    #[error("a NIC was removed")]
    NicRemoved,
    #[error("the node's address has changed")]
    Address,
    #[error("the node is at another address")]
    Renumbered,
    #[error("a reinstall did not end, or did not reach the state")]
    Reinstall,
    #[error("its new network settings were held back")]
    HeldNetwork,
    #[error("its new installer was held back")]
    HeldInstaller,
    #[error("its labels or taints were changed in Kubernetes")]
    Labels,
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

fn words(damage: &Damage) -> String {
    let disk =
        |serial: &Option<String>| serial.as_ref().map_or("the boot disk".to_owned(), |serial| format!("disk {serial}"));
    match damage {
        Damage::BootOrder => "the boot order lacks the boot disk".to_owned(),
        Damage::Unplugged(at) => format!("net{at} has no bridge"),
        Damage::Detached(serial, volume) => format!("{} was detached; attach {volume} again", disk(serial)),
        Damage::Missing(serial, _) => format!("{} is missing", disk(serial)),
    }
}

impl Drift {
    /// Whether mending it is known to restart a guest that runs.
    pub fn takes_restart(&self) -> bool {
        use Drift::{Address, Config, Down, MarkerErased, OtherCa, SeedLeft, StagedConfig, Step, Unfinished, Unmarked};
        match self {
            Config { at_boot, .. } => *at_boot,
            Self::Damage(Damage::Unplugged(_)) | Self::Labels | Self::Reinstall => false,
            Unmarked | MarkerErased | Step | Unfinished | Address | Down | OtherCa(_) | StagedConfig | SeedLeft => {
                false
            }
            _ => true,
        }
    }

    /// Whether that restart needs a new QEMU process.
    pub fn takes_power_cycle(&self) -> bool {
        self.takes_restart() && !self.is_inside() && *self != Self::HeldInstaller
    }

    /// Whether a disk was pulled from under the guest, which mounts it again only at a boot.
    pub fn is_detachment(&self) -> bool {
        matches!(self, Self::Damage(Damage::Detached(..)))
    }

    /// Whether its words leave room for a restart.
    pub fn may_restart(&self) -> bool {
        self.takes_restart() || matches!(self, Self::Step | Self::Down)
    }

    /// Whether the node may not be serving because of it.
    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Step | Self::Down | Self::OutsideEtcd | Self::Reinstall)
    }

    /// Whether nothing but the memo tells it. Then it stands until an update has mended it.
    pub fn is_remembered(&self) -> bool {
        matches!(self, Self::HeldNetwork | Self::HeldInstaller)
    }

    /// Whether only the node itself can tell it. Then it stands for as long as the node does not answer.
    pub fn is_inside(&self) -> bool {
        matches!(self, Self::Config { .. } | Self::StagedConfig | Self::OutsideEtcd)
    }
}
