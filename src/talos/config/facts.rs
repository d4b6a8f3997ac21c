//! What a config that we did not write says of its node.

use std::net::IpAddr;

use ipnet::IpNet;

use super::document::LEGACY;
use super::{Config, Role};
use crate::talos::yaml::{Node, Value};

fn is_on_data_disk(volume: &Node) -> bool {
    let selector = volume.find("provisioning.diskSelector.match").and_then(Node::as_str);
    selector.is_some_and(|selector| !selector.replace(' ', "").replace("!system_disk", "").contains("system_disk"))
}

impl Config {
    /// The machine type. `init` is an old name for the first control plane.
    pub fn role(&self) -> Option<Role> {
        match self.find(LEGACY, "machine.type")?.as_str()? {
            "init" => Some(Role::ControlPlane),
            kind => kind.parse().ok(),
        }
    }

    /// The hostname, if it is a fixed one.
    pub fn hostname(&self) -> Option<&str> {
        let given = self.find("HostnameConfig", "hostname").or_else(|| self.find(LEGACY, "machine.network.hostname"));
        given?.as_str().filter(|hostname| !hostname.is_empty())
    }

    /// Whether its Node goes by its hostname with the domain.
    pub fn registers_with_domain(&self) -> bool {
        let homes = [("KubeNodeConfig", "registerWithFQDN"), (LEGACY, "machine.kubelet.registerWithFQDN")];
        homes.into_iter().filter_map(|(kind, path)| self.find(kind, path)).any(|flag| flag.value == Value::Bool(true))
    }

    /// Whether it puts EPHEMERAL, and with that `/var`, on another disk than the system's.
    pub fn moves_ephemeral(&self) -> bool {
        let volume = self.position("VolumeConfig", "EPHEMERAL").and_then(|at| self.documents.get(at));
        volume.is_some_and(|volume| is_on_data_disk(&volume.root))
    }

    /// Whether a volume on a data disk could no longer be unlocked after a new installation, which has another salt. One
    /// that `boots_otherwise` loses what the TPM has sealed too.
    pub fn loses_keys(&self, boots_otherwise: bool) -> bool {
        let is_lost = |key: &Node| {
            key.get("lockToState").is_some_and(|flag| flag.value == Value::Bool(true))
                || (boots_otherwise && key.get("tpm").is_some())
        };
        let volumes = self.documents.iter().map(|document| &document.root).filter(|root| is_on_data_disk(root));
        volumes.filter_map(|volume| volume.find("encryption.keys")).any(|keys| keys.items().iter().all(is_lost))
    }

    /// Whether it names etcd's image, which then does not change with Talos.
    pub fn pins_etcd(&self) -> bool {
        self.find(LEGACY, "cluster.etcd.image").and_then(Node::as_str).is_some_and(|image| !image.is_empty())
    }

    /// The same config without any VIP, whoever wrote one.
    #[must_use]
    pub fn without_vips(mut self) -> Self {
        self.documents.retain(|document| document.kind.name != "Layer2VIPConfig");
        let network = self.root_or_insert(LEGACY).and_then(|root| root.get_mut("machine")?.get_mut("network"));
        network.into_iter().for_each(|network| network.walk_mut(&mut |node| drop(node.remove("vip"))));
        self
    }

    /// Whether it puts this address on a link.
    pub fn assigns(&self, address: IpAddr) -> bool {
        fn holds(node: &Node, address: IpAddr) -> bool {
            let is_it = |text: &str| text.parse::<IpNet>().map(|net| net.addr()).or(text.parse()) == Ok(address);
            let settings = ["addresses", "address", "cidr", "vlans"].into_iter().filter_map(|key| node.get(key));
            node.as_str().is_some_and(is_it) || node.items().iter().chain(settings).any(|each| holds(each, address))
        }
        let links = self.documents.iter().filter(|each| super::document::LINK_KINDS.contains(&each.kind.name));
        let mut homes = links.map(|link| &link.root).chain(self.find(LEGACY, "machine.network.interfaces"));
        homes.any(|home| holds(home, address))
    }
}
