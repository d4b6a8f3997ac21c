//! What a site has before any VM: hosts, storages, the token's rights, the DHCP server and the factory.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

use crate::control::Outcome;
use crate::factory::Schematic;
use crate::proxmox::Datacenter;
use crate::world::World;
use crate::{Options, PciMapping, Pve, Storage};

#[derive(Serialize, Deserialize)]
pub struct SavedDatacenter {
    /// States, markers and hashes hold addresses, so a site comes back only where it was.
    subnet: Ipv4Net,
    proxmox: u8,
    hosts: Vec<SavedHost>,
    storages: Vec<SavedStorage>,
    pools: Vec<String>,
    /// The hosts that have each.
    pci_mappings: BTreeMap<String, Vec<String>>,
    /// Those beyond the documented role.
    privileges: BTreeSet<String>,
    /// In the order of their leases.
    dhcp_clients: Vec<String>,
    factory: String,
    schematics: Vec<String>,
}

#[derive(Serialize, Deserialize)]
struct SavedHost {
    bridges: Vec<String>,
    /// Those that it was not installed with, as the API names their settings.
    interfaces: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Serialize, Deserialize)]
struct SavedStorage {
    name: String,
    content: Vec<String>,
    shared: bool,
    file_based: bool,
    #[serde(default)]
    hosts: Vec<String>,
    #[serde(default)]
    shuns_io_uring: bool,
}

impl SavedDatacenter {
    pub fn of(world: &World) -> Outcome<Self> {
        let (options, installed) = (&world.options, Datacenter::new(&world.options, &world.addresses));
        if let Some(host) = world.pve.hosts.iter().find(|host| !host.online || host.staged.is_some()) {
            return Err(format!("{} is offline, or has staged changes to its network", host.name));
        }
        let hosts = world.pve.hosts.iter().zip(&installed.hosts).map(|(host, installed)| {
            let mut interfaces = host.interfaces.clone();
            interfaces.retain(|name, settings| installed.interfaces.get(name) != Some(settings));
            SavedHost { bridges: host.bridges.clone(), interfaces }
        });
        let storages = world.pve.storages.iter().map(|storage| SavedStorage {
            name: storage.name.clone(),
            content: storage.content.clone(),
            shared: storage.shared,
            file_based: storage.file_based,
            hosts: storage.hosts.clone(),
            shuns_io_uring: storage.shuns_io_uring,
        });
        Ok(Self {
            subnet: world.addresses.subnet,
            proxmox: if options.pve == Pve::V8 { 8 } else { 9 },
            hosts: hosts.collect(),
            storages: storages.collect(),
            pools: options.pools.clone(),
            pci_mappings: options.pci_mappings.iter().map(|each| (each.name.clone(), each.hosts.clone())).collect(),
            privileges: world.pve.access.privileges.difference(&installed.access.privileges).cloned().collect(),
            dhcp_clients: world.addresses.leases.clone(),
            factory: world.addresses.factory().to_string(),
            schematics: world.factory.schematics.values().map(|schematic| schematic.yaml.clone()).collect(),
        })
    }

    pub fn options(&self, options: Options) -> Options {
        let storages = self.storages.iter().map(|saved| {
            let mut storage =
                if saved.file_based { Storage::directory(&saved.name, &[]) } else { Storage::block(&saved.name) };
            (storage.content, storage.shared) = (saved.content.clone(), saved.shared);
            Storage { hosts: saved.hosts.clone(), shuns_io_uring: saved.shuns_io_uring, ..storage }
        });
        let mappings = self.pci_mappings.iter();
        Options {
            subnet: Some(self.subnet),
            pve: if self.proxmox == 8 { Pve::V8 } else { Pve::V9 },
            hosts: self.hosts.len(),
            storages: storages.collect(),
            pools: self.pools.clone(),
            pci_mappings: mappings
                .map(|(name, hosts)| PciMapping::new(name, &Vec::from_iter(hosts.iter().map(String::as_str))))
                .collect(),
            ..options
        }
    }

    pub fn restore(&self, world: &mut World) -> Outcome {
        if world.addresses.factory().to_string() != self.factory {
            return Err(format!("the site's installers name the factory at {}", self.factory));
        }
        for (host, saved) in world.pve.hosts.iter_mut().zip(&self.hosts) {
            host.bridges.clone_from(&saved.bridges);
            host.interfaces.extend(saved.interfaces.clone());
        }
        world.pve.access.privileges.extend(self.privileges.iter().cloned());
        world.addresses.leases.clone_from(&self.dhcp_clients);
        for yaml in &self.schematics {
            let schematic = Schematic::parse(yaml)?;
            world.factory.schematics.insert(schematic.id.clone(), schematic);
        }
        Ok(())
    }
}
