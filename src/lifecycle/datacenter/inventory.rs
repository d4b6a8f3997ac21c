//! What Proxmox and the factory offer. Each question is asked once per process, however many nodes want the answer.

use std::collections::BTreeMap;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use tokio::sync::OnceCell;

use super::Datacenter;
use crate::lifecycle::operation::Keyed;
use crate::lifecycle::{Error, Finding, Subject, listed};
use crate::proxmox::{
    ApiError, Bridge, BridgeName, Client, Content, Footprint, Guest, Ha, Host, HostName, PciMapping, PoolName,
    Privileges, Storage, StorageName, VmId,
};
use crate::talos::factory::{Factory, FactoryError};
use crate::talos::schematic::Schematic;
use crate::talos::version::TalosVersion;

/// Answers by key. Failures are kept too, so that fifty nodes do not wait in turn for one dead host.
struct Answers<K, V, E>(Keyed<K, OnceCell<Result<V, E>>>);

impl<K, V, E> Default for Answers<K, V, E> {
    fn default() -> Self {
        Self(Keyed::default())
    }
}

impl<K: Eq + Hash, V: Clone, E: Clone> Answers<K, V, E> {
    async fn get(&self, key: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        self.0.get(key).get_or_init(|| ask).await.clone()
    }
}

pub struct Inventory {
    proxmox: Client,
    factory: Arc<Factory>,
    known: Known,
}

#[derive(Default)]
struct Known {
    version: Answers<(), u32, ApiError>,
    hosts: Answers<(), Vec<Host>, ApiError>,
    guests: Answers<(), Arc<[Guest]>, ApiError>,
    storages: Answers<(), Arc<[Storage]>, ApiError>,
    facts: Answers<HostName, Arc<HostFacts>, ApiError>,
    privileges: Answers<String, Arc<Privileges>, ApiError>,
    pools: Answers<(), Vec<PoolName>, ApiError>,
    ha: Answers<(), Arc<BTreeMap<VmId, Ha>>, ApiError>,
    containers: Answers<VmId, Option<Footprint>, ApiError>,
    addresses: Answers<(), Arc<BTreeMap<IpAddr, String>>, ApiError>,
    mappings: Answers<(), Vec<PciMapping>, ApiError>,
    cpu_models: Answers<HostName, Vec<String>, ApiError>,
    releases: Answers<(), Arc<[TalosVersion]>, FactoryError>,
    extensions: Answers<TalosVersion, Arc<[String]>, FactoryError>,
    registered: Answers<String, (), FactoryError>,
}

impl Inventory {
    pub fn new(proxmox: Client, factory: Arc<Factory>) -> Self {
        Self { proxmox, factory, known: Known::default() }
    }

    /// Drops what may have failed in passing, or changed in this very apply.
    pub fn forget(&self) {
        self.known.version.0.clear();
        self.known.guests.0.clear();
        self.known.cpu_models.0.clear();
        self.known.hosts.0.clear();
        self.known.storages.0.clear();
        self.known.facts.0.clear();
        self.known.privileges.0.clear();
        self.known.pools.0.clear();
        self.known.ha.0.clear();
        self.known.containers.0.clear();
        self.known.addresses.0.clear();
        self.known.mappings.0.clear();
    }

    pub async fn major_version(&self) -> Result<u32, ApiError> {
        self.known.version.get((), async { Ok(self.proxmox.version().await?.0) }).await
    }

    /// The listing as it was when this process first asked: good for a refresh, too old for an apply.
    pub async fn guests(&self) -> Result<Arc<[Guest]>, ApiError> {
        self.known.guests.get((), async { Ok(self.proxmox.guests().await?.into()) }).await
    }

    pub async fn privileges(&self, path: &str) -> Result<Arc<Privileges>, ApiError> {
        self.known.privileges.get(path.to_owned(), async { Ok(Arc::new(self.proxmox.privileges(path).await?)) }).await
    }

    pub async fn storages(&self) -> Result<Arc<[Storage]>, ApiError> {
        self.known.storages.get((), async { Ok(self.proxmox.storages().await?.into()) }).await
    }

    pub async fn pools(&self) -> Result<Vec<PoolName>, ApiError> {
        self.known.pools.get((), self.proxmox.pools()).await
    }

    pub async fn hosts(&self) -> Result<Vec<Host>, ApiError> {
        self.known.hosts.get((), self.proxmox.hosts()).await
    }

    pub async fn ha(&self, vm: VmId) -> Result<Option<Ha>, ApiError> {
        Ok(self.known.ha.get((), async { Ok(self.proxmox.vms_under_ha().await?.into()) }).await?.get(&vm).copied())
    }

    pub async fn container(&self, container: &Guest) -> Result<Option<Footprint>, ApiError> {
        self.known.containers.get(container.id, self.proxmox.container_footprint(container)).await
    }

    /// The addresses of the hosts and of their gateways, each with the name of such a host.
    pub async fn host_addresses(&self) -> Result<Arc<BTreeMap<IpAddr, String>>, ApiError> {
        let ask = async {
            let members = match self.proxmox.host_addresses().await {
                Err(error) if error.is_forbidden() => BTreeMap::new(),
                members => members?,
            };
            let mut all =
                BTreeMap::from_iter(members.into_iter().filter_map(|(name, ip)| Some((ip.parse().ok()?, name))));
            let online = Vec::from_iter(self.hosts().await?.into_iter().filter(|host| !host.is_offline()));
            let networks =
                futures::future::try_join_all(online.iter().map(|host| self.proxmox.network(&host.name))).await?;
            for (host, network) in online.iter().zip(networks) {
                all.extend(network.addresses().map(|address| (address, host.name.to_string())));
            }
            Ok(all.into())
        };
        self.known.addresses.get((), ask).await
    }

    pub async fn mappings(&self) -> Result<Vec<PciMapping>, ApiError> {
        self.known.mappings.get((), self.proxmox.pci_mappings()).await
    }

    pub async fn cpu_models(&self, host: &HostName) -> Result<Vec<String>, ApiError> {
        self.known.cpu_models.get(host.clone(), self.proxmox.cpu_models(host)).await
    }

    pub async fn releases(&self) -> Result<Arc<[TalosVersion]>, FactoryError> {
        self.known.releases.get((), async { Ok(self.factory.briefly(self.factory.versions()).await?.into()) }).await
    }

    pub async fn extensions(&self, version: &TalosVersion) -> Result<Arc<[String]>, FactoryError> {
        self.known
            .extensions
            .get(version.clone(), async { Ok(self.factory.briefly(self.factory.extensions(version)).await?.into()) })
            .await
    }

    pub async fn register(&self, schematic: &Schematic) -> Result<(), FactoryError> {
        self.known.registered.get(schematic.id(), self.factory.register(schematic)).await
    }

    pub async fn host(&self, host: &HostName) -> Result<Arc<HostFacts>, Error> {
        let hosts = self.hosts().await?;
        let refuse = |summary, detail| Err(Error::about("host", summary, detail));
        match hosts.iter().find(|each| each.name == *host) {
            None => {
                let known = listed(hosts.iter().map(|each| &each.name));
                refuse("Unknown Proxmox host", format!("Proxmox has no host {host}. Its hosts are: {known}."))
            }
            Some(found) if found.is_offline() => {
                refuse("Proxmox host is offline", format!("{host} is offline. Bring it back, or name another host."))
            }
            Some(found) => {
                let ask = async {
                    let (storages, bridges) = tokio::try_join!(self.storages(), self.proxmox.bridges(host))?;
                    let storages = storages.iter().filter(|storage| storage.is_on(host)).cloned().collect();
                    Ok(Arc::new(HostFacts { host: host.clone(), cpus: found.cpus, storages, bridges }))
                };
                Ok(self.known.facts.get(host.clone(), ask).await?)
            }
        }
    }
}

impl Datacenter {
    /// The storages and bridges of a host. An unknown or offline host is refused.
    pub async fn host(&self, host: &HostName) -> Result<Arc<HostFacts>, Error> {
        self.inventory.host(host).await
    }

    /// Without a quorum Proxmox still stops a VM, but neither edits nor starts it.
    pub async fn require_quorum(&self) -> Result<(), Error> {
        let detail = "The Proxmox cluster has no quorum, and so is read-only. Nothing was changed. `pvecm status` on a host \
                      shows which are missing: bring them back, and apply again.";
        match self.proxmox.lacks_quorum().await {
            Ok(true) => Err(Error::refused("Proxmox has no quorum", detail)),
            Err(error) if !error.is_forbidden() => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Makes the next look at hosts, storages, bridges, pools and privileges a fresh one.
    pub fn forget_inventory(&self) {
        self.inventory.forget();
    }
}

/// The storages and bridges of one host that we are allowed to see.
#[derive(Debug)]
pub struct HostFacts {
    host: HostName,
    pub cpus: Option<u32>,
    storages: Vec<Storage>,
    pub bridges: Vec<Bridge>,
}

impl HostFacts {
    pub fn storage(&self, name: &StorageName) -> Option<&Storage> {
        self.storages.iter().find(|storage| storage.name == *name)
    }

    pub fn storages_for(&self, content: Content) -> impl Iterator<Item = &StorageName> {
        self.storages.iter().filter(move |storage| storage.takes(content)).map(|storage| &storage.name)
    }

    /// The storage for some content, if there is no choice.
    pub fn only_storage(&self, content: Content, subject: Subject) -> Result<StorageName, Finding> {
        let what = format!("storage for `{content}` content");
        self.only(self.storages_for(content).collect(), subject, &what, "Datastore.Audit")
    }

    /// The bridge, if there is no choice.
    pub fn only_bridge(&self, subject: Subject) -> Result<BridgeName, Finding> {
        self.only(self.bridges.iter().map(|bridge| &bridge.name).collect(), subject, "bridge", "SDN.Use")
    }

    /// Checks that a storage is there and takes some content.
    pub fn check_storage(&self, name: &StorageName, content: Content, subject: Subject) -> Result<(), Finding> {
        let (host, others) = (&self.host, listed(self.storages_for(content)));
        let fix = format!("Storages there that take `{content}` content: {others}.");
        match self.storage(name) {
            Some(storage) if storage.takes(content) => Ok(()),
            Some(_) => {
                let detail = format!("Storage {name} on {host} is not set up for `{content}` content. {fix}");
                Err(Finding::not_yet(subject, "Storage has the wrong content type", detail))
            }
            None => Err(Finding::not_yet(
                subject,
                "Unknown storage",
                format!("{host} has no enabled storage {name}. {fix}"),
            )),
        }
    }

    fn only<T: Clone + ToString>(
        &self,
        found: Vec<&T>,
        subject: Subject,
        what: &str,
        privilege: &str,
    ) -> Result<T, Finding> {
        let host = &self.host;
        match found[..] {
            [only] => Ok(only.clone()),
            [] => {
                let detail = format!(
                    "{host} shows no {what}. Add one, or grant the privilege {privilege}, without which it is hidden."
                );
                Err(Finding::not_yet(subject, format!("No {what}"), detail))
            }
            _ => {
                let detail = format!("{host} has more than one {what}: {}. Name the one to use.", listed(found));
                Err(Finding::error(subject, format!("More than one {what}"), detail))
            }
        }
    }
}
