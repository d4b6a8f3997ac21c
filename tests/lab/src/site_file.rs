//! A site as a user describes theirs in a file, to rehearse on.

use std::collections::{BTreeMap, BTreeSet};
use std::io::Read;
use std::path::Path;

use serde::Deserialize;

use crate::proxmox::{all_privileges, check_named};
use crate::{Lab, Options, PciMapping, Pve, Storage};

const MAX_BYTES: usize = 1 << 20;

/// What a site file holds. Whatever it leaves out is as the options have it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Site {
    pve: Option<u32>,
    hosts: Option<Vec<Host>>,
    storages: Option<Vec<StorageEntry>>,
    bridges: Option<Vec<String>>,
    pci_mappings: BTreeMap<String, Vec<String>>,
    pools: Vec<String>,
    dhcp: Option<bool>,
    privileges: Option<BTreeSet<String>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Host {
    name: String,
    memory_gib: Option<u32>,
    cpu: Option<String>,
    #[serde(default)]
    bridges: Vec<String>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct StorageEntry {
    name: String,
    r#type: Plugin,
    content: Option<Vec<String>>,
    #[serde(default)]
    hosts: Vec<String>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Plugin {
    Dir,
    Nfs,
    Cifs,
    Cephfs,
    Lvm,
    Lvmthin,
    Zfspool,
    Rbd,
}

impl StorageEntry {
    fn storage(&self) -> Storage {
        let (name, files) = (&self.name, || Storage::directory(&self.name, &["iso", "import", "snippets"]));
        let usual = match self.r#type {
            Plugin::Dir => files(),
            Plugin::Nfs | Plugin::Cephfs => files().shared(),
            Plugin::Cifs => Storage { shuns_io_uring: true, ..files().shared() },
            Plugin::Lvm => Storage::thick(name),
            Plugin::Lvmthin | Plugin::Zfspool => Storage::block(name),
            Plugin::Rbd => Storage::block(name).shared(),
        };
        Storage { content: self.content.clone().unwrap_or(usual.content.clone()), hosts: self.hosts.clone(), ..usual }
    }
}

impl Site {
    /// Reads a file. The error says what to mend.
    pub fn read(path: &Path) -> Result<Self, String> {
        let mut text = String::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_string(&mut text));
        match read {
            Ok(length) if length > MAX_BYTES => Err("it has more than 1 MiB, which no site needs".to_owned()),
            Ok(_) => serde_saphyr::from_str::<Option<Self>>(&text)
                .map(Option::unwrap_or_default)
                .map_err(|error| error.to_string()),
            Err(error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Err("it is no UTF-8 text. Save it as that".to_owned())
            }
            Err(error) => Err(error.to_string()),
        }
    }

    /// The options of a lab that has this site. The error names the key that is wrong.
    pub fn shape(&self, mut options: Options) -> Result<Options, String> {
        options.pve = match self.pve {
            None => options.pve,
            Some(8) => Pve::V8,
            Some(9) => Pve::V9,
            Some(other) => return Err(format!("`pve` is {other}. Write 8 or 9")),
        };
        if let Some(hosts) = &self.hosts {
            (options.hosts, options.host_names) = (hosts.len(), hosts.iter().map(|host| host.name.clone()).collect());
        }
        if let Some(storages) = &self.storages {
            options.storages = storages.iter().map(StorageEntry::storage).collect();
        }
        let mapping = |(name, hosts): (&String, &Vec<String>)| PciMapping { name: name.clone(), hosts: hosts.clone() };
        options.pci_mappings.extend(self.pci_mappings.iter().map(mapping));
        options.pools.extend(self.pools.clone());
        options.bridges = self.bridges.clone().unwrap_or(options.bridges);
        options.dhcp = self.dhcp.unwrap_or(options.dhcp);
        self.check(&options).map(|()| options)
    }

    fn check(&self, options: &Options) -> Result<(), String> {
        let is_label = |name: &str| {
            let is_plain =
                name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') && name.trim_matches('-') == name;
            (is_plain && (1..64).contains(&name.len()))
                .then_some(())
                .ok_or("use letters, digits and inner hyphens".to_owned())
        };
        let named = |format| move |name: &str| check_named(format, name);
        names("hosts", &options.host_names, is_label)?;
        names("storages", options.storages.iter().map(|storage| &storage.name), named("pve-storage-id"))?;
        names("pci_mappings", self.pci_mappings.keys(), named("pve-configid"))?;
        names("pools", &self.pools, named("pve-poolid"))?;
        names("bridges", &options.bridges, named("pve-iface"))?;
        for host in self.hosts.iter().flatten() {
            let all = options.bridges.iter().chain(&host.bridges);
            names(&format!("hosts.{}.bridges", host.name), all, named("pve-iface"))?;
        }

        let hosts = Vec::from_iter((0..options.hosts.min(1000)).map(|index| options.host_name(index)));
        let is_host = |name: &str| {
            hosts
                .iter()
                .any(|host| host == name)
                .then_some(())
                .ok_or_else(|| format!("the hosts are {}", hosts.join(", ")))
        };
        for storage in &options.storages {
            let fits = |content: &str| match storage.file_based || ["images", "rootdir"].contains(&content) {
                true => named("pve-storage-content")(content),
                false => Err("this type of storage holds only images and rootdir".to_owned()),
            };
            names(&format!("storages.{}.content", storage.name), &storage.content, fits)?;
            names(&format!("storages.{}.hosts", storage.name), &storage.hosts, is_host)?;
        }
        for (mapping, hosts) in &self.pci_mappings {
            // A host is named once for each of its devices.
            names(&format!("pci_mappings.{mapping}"), BTreeSet::from_iter(hosts), is_host)?;
        }
        let known = all_privileges(options.pve);
        let is_privilege = |name: &str| {
            known.contains(name).then_some(()).ok_or("this release of Proxmox has no such privilege".to_owned())
        };
        names("privileges", self.privileges.iter().flatten(), is_privilege)
    }

    /// Gives a lab that was started with [`Self::shape`] the rest.
    pub fn furnish(&self, lab: &Lab) {
        for Host { name, memory_gib, cpu, bridges } in self.hosts.iter().flatten() {
            memory_gib.iter().for_each(|gib| lab.set_memory(name, (*gib).into()));
            cpu.iter().for_each(|kind| lab.set_cpu(name, kind));
            bridges.iter().for_each(|bridge| lab.plant_bridge(name, bridge, &[]));
        }
        if let Some(privileges) = &self.privileges {
            lab.sim.note(|world| world.pve.access.privileges.clone_from(privileges));
        }
    }
}

/// Checks the names under a key, of which none may be there twice.
fn names<'a>(
    key: &str,
    all: impl IntoIterator<Item = &'a String>,
    check: impl Fn(&str) -> Result<(), String>,
) -> Result<(), String> {
    let mut seen = BTreeSet::new();
    all.into_iter().try_for_each(|name| {
        check(name).map_err(|why| format!("`{key}` has {name:?}: {why}"))?;
        seen.insert(name).then_some(()).ok_or(format!("`{key}` has {name:?} twice. Keep one"))
    })
}
