//! What a node knows of its cluster.

use std::net::IpAddr;

use async_compression::tokio::bufread::GzipDecoder;
use tokio::io::AsyncReadExt;

use super::proto::cosi::member::MachineType;
use super::proto::cosi::{self};
use super::proto::machine::Empty;
use super::{Node, TalosError, WRITE_TIMEOUT};
use crate::talos::kubeconfig::Kubeconfig;
use crate::talos::yaml;

impl Node {
    /// Whether the config in effect makes it a control plane.
    pub async fn is_control_plane(&self) -> Result<bool, TalosError> {
        let documents = yaml::read(&self.config().await?, None).map_err(|_| self.malformed("Get"))?;
        let role = documents.iter().find_map(|document| document.find("machine.type")?.as_str());
        Ok(matches!(role, Some("controlplane" | "init")))
    }

    /// The addresses of the control planes that discovery has told it of, itself included.
    pub async fn discovered_control_planes(&self) -> Result<Vec<IpAddr>, TalosError> {
        let mut members = self.list::<cosi::Member>("cluster", "Members.cluster.talos.dev").await?;
        members.retain(|member| matches!(member.machine_type(), MachineType::Init | MachineType::ControlPlane));
        Ok(members.into_iter().flat_map(|member| member.addresses).filter_map(address).collect())
    }

    /// The addresses that it has now, with a VIP if it holds one.
    pub async fn addresses(&self) -> Result<Vec<IpAddr>, TalosError> {
        let current = self.resource::<cosi::NodeAddress>("network", "NodeAddresses.net.talos.dev", "current").await?;
        Ok(current.unwrap_or_default().addresses.into_iter().filter_map(address).collect())
    }

    /// An admin kubeconfig with a new certificate. It is made from the config alone, and proves nothing about health.
    pub async fn kubeconfig(&self) -> Result<Kubeconfig, TalosError> {
        let fetch = async { super::concatenate(self.machine().kubeconfig(Empty {}).await?).await };
        let archive = self.call("Kubeconfig", WRITE_TIMEOUT, fetch).await?;
        first_file(&archive).await.and_then(Kubeconfig::parse).ok_or_else(|| self.malformed("Kubeconfig"))
    }
}

fn address(address: cosi::member::Address) -> Option<IpAddr> {
    let v4 = <[u8; 4]>::try_from(&address.ip[..]).map(IpAddr::from);
    v4.or_else(|_| <[u8; 16]>::try_from(&address.ip[..]).map(IpAddr::from)).ok()
}

/// The first file of a gzipped tar. Talos never finishes the archive, so a tar library would refuse it.
async fn first_file(archive: &[u8]) -> Option<String> {
    const SIZE_FIELD: std::ops::Range<usize> = 124..136;
    const LARGEST: u64 = 1 << 20;
    let (mut tar, mut header, mut text) = (GzipDecoder::new(archive), [0; 512], String::new());
    tar.read_exact(&mut header).await.ok()?;
    let octal = std::str::from_utf8(&header[SIZE_FIELD]).ok()?.trim_matches(['\0', ' ']);
    let size = u64::from_str_radix(octal, 8).ok()?;
    let read = tar.take(size.min(LARGEST)).read_to_string(&mut text).await.ok()?;
    (read as u64 == size).then_some(text)
}
