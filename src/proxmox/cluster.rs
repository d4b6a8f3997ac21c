//! What the Proxmox cluster has: hosts, guests, bridges, pools, mappings, and our privileges on them.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde::de::IgnoredAny;

use super::request::{Request, segments};
use super::{ApiError, BridgeName, Client, HostName, MappingName, PoolName, Properties, VmId, reply};

/// A member of the Proxmox cluster.
#[derive(Clone, Debug, Deserialize)]
pub struct Host {
    /// Its name.
    #[serde(rename = "node")]
    pub name: HostName,
    /// Its logical CPUs, if we may audit it.
    #[serde(rename = "maxcpu")]
    pub cpus: Option<u32>,
    /// Its memory in bytes, if we may audit it.
    #[serde(rename = "maxmem")]
    pub memory: Option<u64>,
    #[serde(default)]
    status: String,
}

impl Host {
    /// Whether the rest of the cluster has lost it.
    pub fn is_offline(&self) -> bool {
        self.status == "offline"
    }
}

/// A host, or the cluster itself.
#[derive(Deserialize)]
struct Member {
    name: Option<String>,
    ip: Option<String>,
    #[serde(default, deserialize_with = "reply::optional_text")]
    quorate: Option<String>,
}

/// A VM or container in the cluster's listing, which leaves out those that we may not audit.
#[derive(Clone, Debug, Deserialize)]
pub struct Guest {
    /// Its id.
    #[serde(rename = "vmid", deserialize_with = "reply::vm_id")]
    pub id: VmId,
    /// Where it is now.
    #[serde(rename = "node")]
    pub host: HostName,
    /// Its pool, if we may audit that.
    pub pool: Option<PoolName>,
    hastate: Option<String>,
    #[serde(default)]
    tags: String,
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    status: String,
}

impl Guest {
    /// Whether it is a VM and not a container.
    pub fn is_vm(&self) -> bool {
        self.r#type == "qemu"
    }

    /// Whether it has this tag, in any case.
    pub fn has_tag(&self, tag: &str) -> bool {
        self.tags.split([';', ',', ' ']).any(|own| own.eq_ignore_ascii_case(tag))
    }

    /// Whether its power and its migrations go through HA.
    pub fn is_under_ha(&self) -> bool {
        self.hastate.as_ref().is_some_and(|state| state != "ignored")
    }

    /// Whether it ran a moment ago. This lags by ten seconds or more.
    pub fn was_running(&self) -> bool {
        self.status == "running"
    }
}

/// Something that a NIC can be plugged into.
#[derive(Clone, Debug, Deserialize)]
pub struct Bridge {
    /// Its name.
    #[serde(rename = "iface")]
    pub name: BridgeName,
    #[serde(default)]
    r#type: String,
    #[serde(default)]
    bridge_ports: String,
    #[serde(default, deserialize_with = "reply::flag")]
    bridge_vlan_aware: bool,
}

impl Bridge {
    /// Whether a NIC on it can have a VLAN tag. A Linux bridge that is not VLAN-aware tags on its ports.
    pub fn can_tag(&self) -> bool {
        let has_port = self.bridge_ports.split_whitespace().any(|port| port != "none");
        self.r#type != "bridge" || self.bridge_vlan_aware || has_port
    }

    /// Whether it is an SDN VNet, whose privileges live under a zone of its own.
    pub fn is_vnet(&self) -> bool {
        !matches!(self.r#type.as_str(), "bridge" | "OVSBridge")
    }
}

/// A cluster-wide name for PCI devices.
#[derive(Clone, Debug, Deserialize)]
pub struct PciMapping {
    /// That name.
    #[serde(rename = "id")]
    pub name: MappingName,
    #[serde(default)]
    map: Vec<String>,
}

impl PciMapping {
    /// How many devices of this host it names.
    pub fn devices_on(&self, host: &HostName) -> usize {
        self.map.iter().filter(|device| Properties::parse(device, "").get("node") == Some(&host.to_string())).count()
    }
}

/// The names of the privileges that we hold on one path.
pub type Privileges = BTreeSet<String>;

/// What the life of any VM takes, each with what it is for.
pub const VM_PRIVILEGES: [(&str, &str); 10] = [
    ("VM.Allocate", "create and delete VMs"),
    ("VM.Audit", "read VMs"),
    ("VM.PowerMgmt", "start and stop VMs"),
    ("VM.Config.CDROM", "insert seeds"),
    ("VM.Config.CPU", "set CPUs"),
    ("VM.Config.Disk", "set disks and the boot order"),
    ("VM.Config.HWType", "set the machine type"),
    ("VM.Config.Memory", "set memory"),
    ("VM.Config.Network", "set NICs"),
    ("VM.Config.Options", "set names, notes and markers"),
];

/// The privilege that reading a guest agent takes, on this major version of Proxmox.
pub fn agent_privilege(major: u32) -> &'static str {
    if major < 9 { "VM.Monitor" } else { "VM.GuestAgent.Audit" }
}

impl Client {
    /// The major and minor version of the host that answers.
    pub async fn version(&self) -> Result<(u32, u32), ApiError> {
        #[derive(Deserialize)]
        struct Version {
            version: String,
        }
        let request = Request::get(segments!["version"]);
        let Version { version } = self.call(&request).await?;
        let mut numbers = version.split(['.', '-']).map_while(|number| number.parse().ok());
        (numbers.next().zip(numbers.next()))
            .ok_or_else(|| ApiError::Uncertain { call: request.to_string(), cause: format!("odd version {version:?}") })
    }

    /// Every host.
    pub async fn hosts(&self) -> Result<Vec<Host>, ApiError> {
        self.call(&Request::get(segments!["nodes"])).await
    }

    /// It takes Sys.Audit on `/`.
    async fn members(&self) -> Result<Vec<Member>, ApiError> {
        self.call(&Request::get(segments!["cluster", "status"])).await
    }

    /// The address by which the cluster knows each host, online or not.
    pub async fn host_addresses(&self) -> Result<BTreeMap<String, String>, ApiError> {
        Ok(self.members().await?.into_iter().filter_map(|member| member.name.zip(member.ip)).collect())
    }

    /// Whether the host that answers says that it has no quorum.
    pub async fn lacks_quorum(&self) -> Result<bool, ApiError> {
        Ok(self.members().await?.iter().any(|member| member.quorate.as_deref() == Some("0")))
    }

    /// Every guest that we may see.
    pub async fn guests(&self) -> Result<Vec<Guest>, ApiError> {
        self.call(&Request::get(segments!["cluster", "resources"]).with("type", "vm")).await
    }

    /// The lowest free id. Nothing is reserved: parallel callers get the same one.
    pub async fn next_vm_id(&self) -> Result<VmId, ApiError> {
        #[derive(Deserialize)]
        struct Next(#[serde(deserialize_with = "reply::vm_id")] VmId);
        self.call(&Request::get(segments!["cluster", "nextid"])).await.map(|Next(id)| id)
    }

    /// Whether any guest has this id. It needs no privilege, so unlike the listing it can prove absence.
    pub async fn is_taken(&self, id: VmId) -> Result<bool, ApiError> {
        match self.call::<IgnoredAny>(&Request::get(segments!["cluster", "nextid"]).with("vmid", id)).await {
            Ok(_) => Ok(false),
            Err(error) if error.says("already exists") => Ok(true),
            Err(error) => Err(error),
        }
    }

    /// The bridges and VNets of a host that we may use or audit.
    pub async fn bridges(&self, host: &HostName) -> Result<Vec<Bridge>, ApiError> {
        self.call(&Request::get(segments!["nodes", host, "network"]).with("type", "any_bridge")).await
    }

    /// The pools that we may audit.
    pub async fn pools(&self) -> Result<Vec<PoolName>, ApiError> {
        #[derive(Deserialize)]
        struct Pool {
            poolid: PoolName,
        }
        let pools: Vec<Pool> = self.call(&Request::get(segments!["pools"])).await?;
        Ok(pools.into_iter().map(|pool| pool.poolid).collect())
    }

    /// Moves a VM from one pool, or none, to another, or none.
    pub async fn move_to_pool(&self, id: VmId, from: Option<&PoolName>, to: Option<&PoolName>) -> Result<(), ApiError> {
        let (pool, action) = match (from, to) {
            (_, Some(to)) => (to, "allow-move"),
            (Some(from), None) => (from, "delete"),
            (None, None) => return Ok(()),
        };
        let request =
            Request::put(segments!["pools"]).with("poolid", pool).with("vms", id).with(action, 1).repeatable();
        match self.run(&request).await {
            Err(error) if error.says("already a pool member") || error.says("not a pool member") => Ok(()),
            result => result,
        }
    }

    /// The PCI mappings that we may use or audit.
    pub async fn pci_mappings(&self) -> Result<Vec<PciMapping>, ApiError> {
        self.call(&Request::get(segments!["cluster", "mapping", "pci"])).await
    }

    /// Our privileges on an ACL path such as `/storage/local`.
    pub async fn privileges(&self, acl_path: &str) -> Result<Privileges, ApiError> {
        let request = Request::get(segments!["access", "permissions"]).with("path", acl_path);
        Ok(self.permissions(&request).await?.into_values().flatten().collect())
    }

    /// Our privileges on every path that has any.
    pub async fn grants(&self) -> Result<BTreeMap<String, Privileges>, ApiError> {
        self.permissions(&Request::get(segments!["access", "permissions"])).await
    }

    async fn permissions(&self, request: &Request) -> Result<BTreeMap<String, Privileges>, ApiError> {
        // A privilege's presence is the grant; its value only says whether it propagates.
        let granted: BTreeMap<String, BTreeMap<String, IgnoredAny>> = self.call(request).await?;
        Ok(granted.into_iter().map(|(path, held)| (path, held.into_keys().collect())).collect())
    }
}
