//! The keys of a VM's configuration: who manages each, and who may set it.

use super::{Disk, Nic};

/// Who manages a key.
#[derive(Debug, PartialEq)]
pub enum KeyUse {
    /// Nobody: it can be set as text.
    Free,
    /// The attribute of this name.
    Attribute(&'static str),
    /// The same, but other options than these may be added as text.
    Shared {
        /// Its name.
        attribute: &'static str,
        /// The option that may stand bare.
        main: &'static str,
        /// The options that are the attribute's.
        modelled: &'static [&'static str],
    },
    /// Proxmox or the provider itself.
    Reserved,
}

/// Who may set a key.
#[derive(Debug, PartialEq)]
pub enum Access {
    /// Anyone with this privilege on the VM.
    Privilege(&'static str),
    /// Only a password login as `root@pam`.
    Root,
    /// It depends on the value, or we do not know the key; Proxmox decides.
    Unknown,
}

/// `net3` is a `net`.
pub(super) fn family(key: &str) -> &str {
    key.trim_end_matches(|c: char| c.is_ascii_digit())
}

/// Who manages a key.
pub fn key_use(key: &str) -> KeyUse {
    let shared = |attribute, main, modelled| KeyUse::Shared { attribute, main, modelled };
    const VOLUME: &[&str] = &["file", "volume", "size", "format", "import-from"];
    KeyUse::Attribute(match family(key) {
        "cpu" => return shared("cpu_type", "cputype", &["cputype", "flags"]),
        "machine" => return shared("machine", "type", &["type"]),
        "agent" => return shared("agent", "enabled", &["enabled"]),
        "efidisk" => return shared("firmware", "file", VOLUME),
        "tpmstate" => return shared("tpm", "file", VOLUME),
        "virtio" | "scsi" | "sata" | "ide" => return shared("data_disks", "file", Disk::MODELLED),
        "net" => return shared("network", "model", Nic::MODELLED),
        "hostpci" => return shared("pci", "host", &["host", "mapping", "pcie", "rombar", "x-vga", "mdev"]),
        "name" => "name",
        "description" => "description",
        "tags" => "tags",
        "pool" => "pool",
        "vmid" => "vm_id",
        "node" => "host",
        "cores" => "cores",
        "sockets" => "sockets",
        "numa" if key == "numa" => "numa",
        "memory" => "memory_mib",
        "balloon" => "balloon_mib",
        "hugepages" => "hugepages",
        "bios" => "firmware",
        "onboot" => "start_on_boot",
        "start" => "started",
        // The CD-ROM drives and the boot order are ours; the rest are parameters of a call, not settings.
        "cdrom" | "boot" | "bootdisk" | "unused" | "template" | "lock" | "delete" | "revert" | "digest" | "force"
        | "skiplock" | "archive" | "storage" | "unique" | "live-restore" | "background_delay" => {
            return KeyUse::Reserved;
        }
        _ => return KeyUse::Free,
    })
}

/// Who may set a key that has no attribute.
pub fn key_access(key: &str, value: &str) -> Access {
    match family(key) {
        "keephugepages" | "affinity" | "args" | "hookscript" | "arch" | "vmgenid" | "ivshmem" | "parallel"
        | "spice_enhancements" | "amd-sev" | "intel-tdx" => Access::Root,
        "serial" if value != "socket" => Access::Root,
        "usb" if !value.contains("mapping=") && !value.contains("spice") => Access::Root,
        "startup" => Access::Privilege("Sys.Modify"),
        _ => Access::Unknown,
    }
}
