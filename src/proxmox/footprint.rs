//! What a VM or a container takes of its host and of the network.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::request::{Request, segments};
use super::{ApiError, Client, Guest, MappingName, Properties, VmConfig};

/// What a guest has been promised, whether or not it runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Footprint {
    /// The most memory that it gets.
    pub memory_mib: u32,
    /// The mapping of each PCI device that it has to itself.
    pub devices: Vec<MappingName>,
    /// Its fixed addresses, and those of its gateways.
    pub addresses: BTreeSet<IpAddr>,
}

/// An address with or without its prefix.
pub(super) fn bare_address(text: &str) -> Option<IpAddr> {
    text.split('/').next()?.parse().ok()
}

impl VmConfig {
    /// That of a VM, or of a container, whose NICs name their addresses as `ipconfigN` does.
    pub fn footprint(&self) -> Footprint {
        let numbered = |stem: &'static str| {
            let values = self.0.iter().filter(move |(key, _)| key.trim_end_matches(char::is_numeric) == stem);
            values.map(|(_, value)| Properties::parse(value, ""))
        };
        let nics = numbered("ipconfig").chain(numbered("net"));
        let addresses = nics.flat_map(|nic| ["ip", "ip6", "gw", "gw6"].map(|name| bare_address(nic.get(name)?)));
        let addresses = addresses.flatten().collect();
        if self.get("template") == Some("1") {
            return Footprint { addresses, ..Footprint::default() };
        }
        let memory = Properties::parse(self.get("memory").unwrap_or_default(), "current");
        let whole = numbered("hostpci").filter(|device| device.get("mdev").is_none());
        Footprint {
            memory_mib: memory.get("current").and_then(|mib| mib.parse().ok()).unwrap_or(512),
            devices: whole.filter_map(|device| device.get("mapping")?.parse().ok()).collect(),
            addresses,
        }
    }
}

impl Client {
    /// That of a container; `None` if it has left its host.
    pub async fn container_footprint(&self, container: &Guest) -> Result<Option<Footprint>, ApiError> {
        let request = Request::get(segments!["nodes", container.host, "lxc", container.id, "config"]);
        match self.call::<VmConfig>(&request).await {
            Err(error) if error.is_vm_elsewhere() => Ok(None),
            result => result.map(|config| Some(config.footprint())),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn footprint(config: serde_json::Value) -> (u32, usize, Vec<String>) {
        let Footprint { memory_mib, devices, addresses } =
            serde_json::from_value::<VmConfig>(config).unwrap().footprint();
        (memory_mib, devices.len(), addresses.iter().map(ToString::to_string).collect())
    }

    #[test]
    fn vms_containers_and_templates_take_what_they_name() {
        let vm = json!({
            "memory": "current=2048", "ipconfig1": "ip=10.0.0.5/24,ip6=auto", "net0": "virtio=BC:24:11:00:00:01",
            "hostpci0": "mapping=gpu,pcie=1", "hostpci1": "mapping=gpu,mdev=nvidia-63", "hostpci2": "01:00",
        });
        assert_eq!(footprint(vm), (2048, 1, vec!["10.0.0.5".into()]));
        let container = json!({ "net0": "name=eth0,ip=dhcp,ip6=fd00::5/64,gw6=fd00::1", "lxc": [["a", "b"]] });
        assert_eq!(footprint(container), (512, 0, vec!["fd00::1".into(), "fd00::5".into()]));
        assert_eq!(footprint(json!({ "template": 1, "memory": 4096, "hostpci0": "mapping=gpu" })), (0, 0, vec![]));
    }
}
