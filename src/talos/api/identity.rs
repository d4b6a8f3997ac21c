//! Which machine a node is, and how it was set up.

use super::proto::cosi;
use super::{Node, TalosError};

/// What a node says of itself that no config decides alone.
#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// Its hostname, without a domain.
    pub hostname: String,
    /// Its domain, which may be empty.
    pub domain: String,
    /// Such as `nocloud` or `metal`.
    pub platform: String,
    /// The UUID in its SMBIOS tables.
    pub uuid: Option<String>,
    /// Whether it was booted with Secure Boot.
    pub secure_boot: bool,
    /// The path of the disk that it runs from; `None` while it runs from an ISO.
    pub system_disk: Option<String>,
}

impl Node {
    /// Whether its firmware has checked what it booted. One without keys boots a signed image all the same.
    pub async fn boots_securely(&self) -> Result<bool, TalosError> {
        let security = self.resource::<cosi::Security>("runtime", "SecurityStates.talos.dev", "securitystate").await?;
        Ok(security.is_some_and(|security| security.secure_boot))
    }

    /// Who it is.
    pub async fn identity(&self) -> Result<Identity, TalosError> {
        let (name, platform, system, secure_boot, disk) = tokio::try_join!(
            self.resource::<cosi::Hostname>("network", "HostnameStatuses.net.talos.dev", "hostname"),
            self.resource::<cosi::Platform>("runtime", "PlatformMetadatas.talos.dev", "platformmetadata"),
            self.resource::<cosi::System>("hardware", "SystemInformations.hardware.talos.dev", "systeminformation"),
            self.boots_securely(),
            self.resource::<cosi::SystemDisk>("runtime", "SystemDisks.block.talos.dev", "system-disk"),
        )?;
        let (name, platform) = name.zip(platform).ok_or_else(|| self.malformed("Get"))?;
        Ok(Identity {
            hostname: name.hostname,
            domain: name.domain,
            platform: platform.name,
            uuid: system.map(|system| system.uuid).filter(|uuid| !uuid.is_empty()),
            secure_boot,
            system_disk: disk.map(|disk| disk.path),
        })
    }
}
