//! What a node has, and what it reports about itself.

use serde::{Deserialize, Serialize};
use tonic::Code;

use super::proto::cosi;
use super::proto::machine::Empty;
use super::{Maintenance, Node, READ_TIMEOUT, Reached, TalosError};

/// A block device, with the field names that selectors use.
#[derive(Clone, prost::Message, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each field is the kernel's attribute of that name")]
pub struct Disk {
    #[prost(uint64, tag = "1")]
    pub size: u64,
    #[prost(uint64, tag = "2")]
    pub io_size: u64,
    #[prost(uint64, tag = "3")]
    pub sector_size: u64,
    #[prost(bool, tag = "4")]
    pub readonly: bool,
    #[prost(string, tag = "5")]
    pub model: String,
    #[prost(string, tag = "6")]
    pub serial: String,
    #[prost(string, tag = "7")]
    pub modalias: String,
    #[prost(string, tag = "8")]
    pub wwid: String,
    #[prost(string, tag = "9")]
    pub bus_path: String,
    #[prost(string, tag = "10")]
    pub sub_system: String,
    #[prost(string, tag = "11")]
    pub transport: String,
    #[prost(bool, tag = "12")]
    pub rotational: bool,
    #[prost(bool, tag = "13")]
    pub cdrom: bool,
    #[prost(string, tag = "14")]
    pub dev_path: String,
    #[prost(string, tag = "15")]
    pub pretty_size: String,
    #[prost(string, repeated, tag = "16")]
    pub secondary_disks: Vec<String>,
    #[prost(string, tag = "17")]
    pub uuid: String,
    #[prost(string, repeated, tag = "18")]
    pub symlinks: Vec<String>,
}

impl Reached {
    /// Its block devices, in the order of their names.
    pub async fn disks(&self) -> Result<Vec<Disk>, TalosError> {
        let (Self::Configured(node) | Self::Maintenance(Maintenance(node))) = self;
        node.list("runtime", "Disks.block.talos.dev").await
    }
}

impl Node {
    /// Whether it runs in a container, where memory and disks are the host's.
    pub async fn is_container(&self) -> Result<bool, TalosError> {
        let metadata = self.resource::<cosi::Platform>("runtime", "PlatformMetadatas.talos.dev", "platformmetadata");
        Ok(metadata.await?.is_some_and(|platform| platform.name == "container"))
    }

    /// The bytes of memory that its kernel can use.
    pub async fn memory(&self) -> Result<u64, TalosError> {
        let reply = self.call("Memory", READ_TIMEOUT, self.machine().memory(Empty {})).await?;
        let info = reply.messages.into_iter().find_map(|item| item.info).ok_or_else(|| self.malformed("Memory"))?;
        Ok(info.total_kib.saturating_mul(1024))
    }

    /// The bytes of its `EPHEMERAL` volume, once it has one.
    pub async fn ephemeral_size(&self) -> Result<Option<u64>, TalosError> {
        Ok(self.volume("EPHEMERAL").await?.map(|status| status.size))
    }

    pub(super) async fn volume(&self, label: &str) -> Result<Option<cosi::VolumeStatus>, TalosError> {
        self.resource("runtime", "VolumeStatuses.block.talos.dev", label).await
    }

    /// The faults of its set-up that Talos has noticed.
    pub async fn diagnostics(&self) -> Result<Vec<String>, TalosError> {
        let found = self.list::<cosi::Text>("runtime", "Diagnostics.runtime.talos.dev").await?;
        Ok(found.into_iter().map(|diagnostic| diagnostic.text).collect())
    }

    /// Whether this control plane says that the CNI is left to the user. Before 1.13 none says so.
    pub async fn leaves_out_cni(&self) -> Result<bool, TalosError> {
        let kind = "BootstrapManifestsConfigs.kubernetes.talos.dev";
        match self.resource::<cosi::ManifestSettings>("controlplane", kind, "manifests").await {
            Err(error) if error.is(Code::PermissionDenied) => Ok(false),
            settings => Ok(settings?.is_some_and(|settings| settings.cni == "none")),
        }
    }
}
