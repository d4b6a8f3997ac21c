//! Looking into a lab. Everything returned is a copy, taken at one moment.

use std::collections::BTreeMap;
use std::net::IpAddr;

use serde::Serialize;

use crate::world::World;
use crate::{Firewall, Lab, Report, Request, Stage};

/// A VM as Proxmox holds it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Vm {
    /// The VM id.
    pub id: u32,
    /// Its `name`, or `VM ID`.
    pub name: String,
    /// The host that it is on.
    pub host: String,
    /// The configuration in effect.
    pub config: BTreeMap<String, String>,
    /// What waits for a restart: a new value, or nothing for a deletion.
    pub pending: BTreeMap<String, Option<String>>,
    /// Whether it is powered on.
    pub running: bool,
    /// The pool that it is in.
    pub pool: Option<String>,
    /// Its firewall.
    pub firewall: Firewall,
    /// What went wrong inside it, as its screen would show. Look here when a node does not come up.
    pub console: Vec<String>,
    /// How many times it has booted an operating system.
    pub boots: usize,
    /// What a real Proxmox last started it with. The rest is then only what its guest can tell.
    pub command_line: Vec<String>,
}

/// A disk or a file on a storage.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StoredVolume {
    /// Such as `local:iso/seed.iso`.
    pub volid: String,
    /// Absent on shared storage.
    pub host: Option<String>,
    /// In bytes.
    pub size: u64,
}

/// A file that a client uploaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Upload {
    /// Its name as stored.
    pub name: String,
    /// The host that it was sent to.
    pub host: String,
    /// Its volume id.
    pub volid: String,
    /// Its content.
    pub bytes: Vec<u8>,
}

impl Upload {
    /// The text of a file in the root of this ISO, found as Talos would find it.
    pub fn iso_file(&self, name: &str) -> Option<String> {
        String::from_utf8(crate::talos::iso::read(&self.bytes)?.files.remove(name)?).ok()
    }
}

/// A running Talos.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// The id of its VM.
    pub vm_id: u32,
    /// Such as `v1.12.6`.
    pub version: String,
    /// The id of its image's schematic, unless no factory built that.
    pub schematic: Option<String>,
    /// The official extensions in its image.
    pub extensions: Vec<String>,
    /// `nocloud` or `metal`.
    pub platform: String,
    /// Whether its firmware has checked what it booted.
    pub secure_boot: bool,
    /// What its kernel was started with.
    pub command_line: String,
    /// The size of its disk, as far as its volumes reach.
    pub disk_size: u64,
    /// Without a domain.
    pub hostname: String,
    /// Its own addresses, without the VIP.
    pub addresses: Vec<IpAddr>,
    /// The MTU of each link that was given one in this boot, by the name of the link.
    pub mtus: BTreeMap<String, u64>,
    /// A VIP, while it holds one.
    pub vip: Option<IpAddr>,
    /// Whether every API server has a certificate from the CA that its pods were started with.
    pub pods_trust_api: bool,
    /// Its stage.
    pub stage: Stage,
    /// Whether it runs from a disk rather than from an ISO.
    pub installed: bool,
    /// The config saved on its disk.
    pub config: Option<String>,
    /// The config in effect, which differs from the saved one after a staged or a tried apply.
    pub active_config: Option<String>,
    /// The config that this boot began with. Settings that are read only at boot still have its values.
    pub booted_config: Option<String>,
    /// New with every boot.
    pub boot_id: String,
    /// How many times its VM has booted an operating system, an ISO's included.
    pub boots: usize,
}

/// A Node object in Kubernetes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KubernetesNode {
    /// Its name.
    pub name: String,
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its taints, each as `[VALUE:]EFFECT` under its key.
    pub taints: BTreeMap<String, String>,
    /// Whether it is Ready.
    pub ready: bool,
    /// Whether it is cordoned.
    pub unschedulable: bool,
    /// Such as `v1.34.3`.
    pub kubelet_version: String,
    /// Its InternalIP.
    pub address: Option<IpAddr>,
}

/// A config that a node booted with, or left maintenance mode with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BootedConfig {
    /// The node's hostname.
    pub node: String,
    /// The Talos that read it.
    pub version: String,
    /// Its text.
    pub config: String,
}

/// A call that a Talos node received.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct TalosCall {
    /// The hostname of the node that it was meant for.
    pub node: String,
    /// Such as `/machine.MachineService/Bootstrap`.
    pub path: String,
}

impl World {
    /// The VM with this name or hostname. Of several, a running one comes first.
    pub fn find(&self, name: &str) -> Option<u32> {
        self.guests.keys().chain(self.pve.vms.keys()).copied().find(|&vm| self.is_called(vm, name))
    }
}

impl Lab {
    /// The tally so far.
    pub fn report(&self) -> Report {
        self.sim.read(World::report)
    }

    /// Every Proxmox request, in the order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.sim.read(|world| world.ledger.requests.clone())
    }

    /// Every Talos call, in the order of arrival.
    pub fn talos_calls(&self) -> Vec<TalosCall> {
        self.sim.read(|world| world.ledger.talos_calls.clone())
    }

    /// How many connections have been opened to the Talos API of any node.
    pub fn talos_connections(&self) -> usize {
        self.sim.read(|world| world.ledger.talos_connections)
    }

    /// How many members of any etcd have a vote.
    pub fn etcd_voters(&self) -> usize {
        self.sim.read(|world| world.etcds.iter().map(|etcd| etcd.voters().count()).sum())
    }

    /// The token's privileges, by name.
    pub fn privileges(&self) -> Vec<String> {
        self.sim.read(|world| world.pve.access.privileges.iter().cloned().collect())
    }

    /// How many Bootstrap calls arrived, refused ones included.
    pub fn bootstrap_calls(&self) -> usize {
        self.talos_calls().iter().filter(|call| call.path.ends_with("/Bootstrap")).count()
    }

    /// Completed downloads by `HOST/STORAGE`, or by `STORAGE` for a shared one.
    pub fn downloads(&self) -> BTreeMap<String, usize> {
        self.sim.read(|world| world.ledger.downloads.clone())
    }

    /// Every upload, also of files that have since been deleted.
    pub fn uploads(&self) -> Vec<Upload> {
        self.sim.read(|world| world.ledger.uploads.clone())
    }

    /// The config of every boot, in order.
    pub fn booted_configs(&self) -> Vec<BootedConfig> {
        self.sim.read(|world| world.ledger.booted_configs.clone())
    }

    /// All VMs, by id.
    pub fn vms(&self) -> Vec<Vm> {
        self.sim.read(|world| {
            let view = |vm: &crate::proxmox::Vm| Vm {
                id: vm.id,
                name: vm.name(),
                host: vm.host.clone(),
                config: vm.config.clone(),
                pending: vm.pending.keys().map(|key| (key.clone(), vm.intended().remove(key))).collect(),
                running: world.guests.contains_key(&vm.id),
                pool: vm.pool.clone(),
                firewall: world.pve.firewalls.get(&vm.id).cloned().unwrap_or_default(),
                console: vm.console.clone(),
                boots: vm.boots,
                command_line: vm.command_line.clone(),
            };
            world.pve.vms.values().map(view).collect()
        })
    }

    /// The VM with this name.
    pub fn vm(&self, name: &str) -> Option<Vm> {
        let id = self.sim.read(|world| world.find(name))?;
        self.vms().into_iter().find(|vm| vm.id == id)
    }

    /// The disks on all storages.
    pub fn volumes(&self) -> Vec<StoredVolume> {
        self.stored(true)
    }

    /// The files on all storages: ISOs and images to import.
    pub fn files(&self) -> Vec<StoredVolume> {
        self.stored(false)
    }

    fn stored(&self, disks: bool) -> Vec<StoredVolume> {
        self.sim.read(|world| {
            let volumes = world.pve.volumes.values().filter(|volume| (volume.content == "images") == disks);
            volumes.map(|v| StoredVolume { volid: v.volid.clone(), host: v.host.clone(), size: v.size }).collect()
        })
    }

    /// The Talos in the VM with this name, unless that is off or still in its firmware.
    pub fn node(&self, name: &str) -> Option<Node> {
        self.sim.read(|world| {
            let vm = world.find(name)?;
            let os = world.os(vm)?;
            Some(Node {
                vm_id: vm,
                version: os.version().to_string(),
                schematic: os.image.schematic.as_ref().map(|schematic| schematic.id.clone()),
                extensions: os.image.extensions().to_vec(),
                platform: os.image.platform.name().into(),
                secure_boot: os.is_verified,
                command_line: os.image.command_line(),
                disk_size: os.disk_size,
                hostname: os.hostname().into(),
                addresses: os.own_addresses().map(|address| address.addr()).collect(),
                mtus: os.links.iter().filter_map(|link| Some((link.name.clone(), link.mtu?))).collect(),
                vip: os.held_vips.first().copied(),
                pods_trust_api: world.pods_trust_api(vm),
                stage: os.stage,
                installed: os.disk.is_some(),
                config: world.system(vm).and_then(|system| Some(system.config.as_ref()?.text.clone())),
                active_config: os.config.as_ref().map(|config| config.text.clone()),
                booted_config: os.booted_with.as_ref().map(|config| config.text.clone()),
                boot_id: os.boot_id.clone(),
                boots: world.pve.vms.get(&vm)?.boots,
            })
        })
    }

    /// The Nodes of every cluster whose etcd still has data, by name within each.
    pub fn kubernetes_nodes(&self) -> Vec<KubernetesNode> {
        self.sim.read(|world| {
            let nodes =
                world.etcds.iter().filter(|etcd| etcd.has_data()).flat_map(|etcd| etcd.kubernetes.nodes.values());
            let views = nodes.map(|node| KubernetesNode {
                name: node.metadata.name.clone(),
                labels: node.metadata.labels.clone(),
                taints: node.spec.taints.iter().map(|taint| (taint.key.clone(), taint.spec())).collect(),
                ready: node.is_ready(),
                unschedulable: node.spec.unschedulable,
                kubelet_version: node.status.node_info.kubelet_version.clone(),
                address: node.internal_ip().and_then(|ip| ip.parse().ok()),
            });
            views.collect()
        })
    }
}
