//! Names and ids. Each is checked when it is parsed, so none can break out of a URL or a property string.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Text that Proxmox would not accept as this kind of name.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidName(&'static str);

macro_rules! name {
    ($(#[$doc:meta])* $name:ident, $punctuation:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl TryFrom<String> for $name {
            type Error = InvalidName;

            fn try_from(text: String) -> Result<Self, InvalidName> {
                let starts_well = text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_');
                let plain = text.chars().all(|c| c.is_ascii_alphanumeric() || $punctuation.contains(c));
                if starts_well && plain { Ok(Self(text)) } else { Err(InvalidName($rule)) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidName;

            fn from_str(text: &str) -> Result<Self, InvalidName> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.0)
            }
        }
    };
}

name! {
    /// A Proxmox host. Proxmox says "node", a word that we keep for Talos and Kubernetes.
    HostName, "-", "write the host's short name as Proxmox shows it, such as pve1: letters, digits and hyphens"
}
name! {
    /// A storage. Unless it is shared, each host has files of its own under this one name.
    StorageName, "-_.", "write a storage's name, such as local-lvm: letters, digits, hyphens, dots and underscores"
}
name! {
    /// A host bridge or an SDN VNet.
    BridgeName, "-_.", "write a bridge's name, such as vmbr0: letters, digits, hyphens, dots and underscores"
}
name! {
    /// A resource pool.
    PoolName, "-_./", "write a pool's name: letters, digits, hyphens, dots and underscores, with / between levels"
}
name! {
    /// A cluster-wide name for a PCI device.
    MappingName, "-_", "write a resource mapping's name: letters, digits, hyphens and underscores"
}

/// The number of a VM, unique in its Proxmox cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "i64")]
pub struct VmId(u32);

impl VmId {
    /// The highest.
    pub const LAST: Self = Self(999_999_999);
}

impl TryFrom<i64> for VmId {
    type Error = InvalidName;

    fn try_from(id: i64) -> Result<Self, InvalidName> {
        match u32::try_from(id) {
            Ok(id @ 100..=999_999_999) => Ok(Self(id)),
            _ => Err(InvalidName("a VM id lies between 100 and 999999999")),
        }
    }
}

impl From<VmId> for i64 {
    fn from(id: VmId) -> Self {
        id.0.into()
    }
}

impl fmt::Display for VmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A disk or file on a storage, such as `local:iso/seed.iso`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct VolumeId {
    /// Where it is kept.
    pub storage: StorageName,
    name: String,
}

impl VolumeId {
    /// A file in one of a storage's content folders, under the name that Proxmox would give it.
    pub fn file(storage: StorageName, content: super::Content, file_name: &str) -> Self {
        let plain = |c: char| if c.is_ascii_alphanumeric() || "_.-".contains(c) { c } else { '_' };
        Self { storage, name: format!("{content}/{}", file_name.chars().map(plain).collect::<String>()) }
    }

    /// The content folder of a file; `None` for a disk.
    pub fn content(&self) -> Option<super::Content> {
        self.name.split_once('/')?.0.parse().ok()
    }

    /// The name without storage and folder.
    pub fn file_name(&self) -> &str {
        self.name.rsplit('/').next().unwrap_or_default()
    }

    /// The VM whose deletion destroys this disk. Proxmox goes by the name alone.
    pub fn owner(&self) -> Option<VmId> {
        let number = match self.name.split_once('/') {
            Some((folder, _)) if folder.parse::<u32>().is_ok() && self.name.matches('/').count() == 1 => folder,
            _ => self.file_name().strip_prefix("vm-").or(self.file_name().strip_prefix("base-"))?.split('-').next()?,
        };
        number.parse::<i64>().ok()?.try_into().ok()
    }
}

impl FromStr for VolumeId {
    type Err = InvalidName;

    fn from_str(text: &str) -> Result<Self, InvalidName> {
        const FORM: InvalidName = InvalidName("write a file as STORAGE:CONTENT/NAME, such as local:iso/talos.iso");
        let (storage, name) = text.split_once(':').ok_or(FORM)?;
        let unsafe_part = name.split('/').any(|part| matches!(part, "" | "." | ".."));
        if unsafe_part || name.chars().any(|c| c.is_control() || c == ',' || c == '=') {
            return Err(FORM);
        }
        Ok(Self { storage: storage.parse()?, name: name.to_owned() })
    }
}

impl TryFrom<String> for VolumeId {
    type Error = InvalidName;

    fn try_from(text: String) -> Result<Self, InvalidName> {
        text.parse()
    }
}

impl From<VolumeId> for String {
    fn from(volume: VolumeId) -> Self {
        volume.to_string()
    }
}

impl fmt::Display for VolumeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.storage, self.name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_leave_their_place() {
        for text in ["", "..", "a/b", "a,b", "a=b", "a b", "-a", "a?b"] {
            assert!(text.parse::<StorageName>().is_err(), "{text}");
        }
        for text in ["local", "local:", "local:iso/../x", "local:iso/a,media=disk", "/dev/sda"] {
            assert!(text.parse::<VolumeId>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_disk_belongs_to_the_vm_in_its_name() {
        let owner = |text: &str| text.parse::<VolumeId>().unwrap().owner().map(i64::from);
        assert_eq!(owner("lvm:vm-100-disk-0"), Some(100));
        assert_eq!(owner("nfs:9999/vm-9999-pvc-1.raw"), Some(9999));
        assert_eq!(owner("nfs:100/base-100-disk-0.qcow2/101/vm-101-disk-0.qcow2"), Some(101));
        assert_eq!(owner("local:iso/talos.iso"), None);
    }
}
