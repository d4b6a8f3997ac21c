//! The CPU models and flags that Proxmox lets a VM have.

use serde::Deserialize;

use super::request::{Request, segments};
use super::{ApiError, Client, HostName};

const FLAGS: [&str; 13] = [
    "aes",
    "amd-no-ssb",
    "amd-ssbd",
    "hv-evmcs",
    "hv-tlbflush",
    "ibpb",
    "md-clear",
    "pcid",
    "pdpe1gb",
    "spec-ctrl",
    "ssbd",
    "virt-ssbd",
    "nested-virt",
];

/// The flags that this major version takes; `None` for one that we do not know.
pub fn cpu_flags(major: u32) -> Option<&'static [&'static str]> {
    match major {
        8 => Some(&FLAGS[..12]),
        9 => Some(&FLAGS),
        _ => None,
    }
}

impl Client {
    /// The models that a host knows. Custom ones are listed only for those who may audit them.
    pub async fn cpu_models(&self, host: &HostName) -> Result<Vec<String>, ApiError> {
        #[derive(Deserialize)]
        struct Model {
            name: String,
        }
        let request = Request::get(segments!["nodes", host, "capabilities", "qemu", "cpu"]);
        Ok(self.call::<Vec<Model>>(&request).await?.into_iter().map(|model| model.name).collect())
    }
}
