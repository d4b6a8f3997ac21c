//! The keys of a VM's configuration: what each may hold, and who may set it.

use super::params::Kind::{self, Bool, Int, MaxLength, Named, Number, OneOf, Pattern, Properties, Text};
use super::params::{COUNT, Field, POSITIVE, optional, required};
use crate::Pve;

/// The privilege that guards a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Cpu,
    Memory,
    Hardware,
    Options,
    Disk,
    Network,
    CloudInit,
    /// A key in no class is for `root@pam` alone.
    Root,
}

impl Class {
    pub fn privilege(self) -> Option<&'static str> {
        Some(match self {
            Self::Cpu => "VM.Config.CPU",
            Self::Memory => "VM.Config.Memory",
            Self::Hardware => "VM.Config.HWType",
            Self::Options => "VM.Config.Options",
            Self::Disk => "VM.Config.Disk",
            Self::Network => "VM.Config.Network",
            Self::CloudInit => "VM.Config.Cloudinit|VM.Config.Network",
            Self::Root => return None,
        })
    }
}

const VOLUME: &[Field] = &[
    required("file", Named("pve-volume-id-or-qm-path")),
    optional("import-from", Named("pve-volume-id-or-absolute-path")),
    optional("size", Named("disk-size")),
];
const FORMAT: &[Field] = &[optional("format", OneOf(&["raw", "qcow", "qed", "qcow2", "vmdk", "cloop"]))];
const DRIVE: &[Field] = &[
    optional("aio", OneOf(&["native", "threads", "io_uring"])),
    optional("backup detect_zeroes replicate shared snapshot", Bool),
    optional("cache", OneOf(&["none", "writethrough", "writeback", "unsafe", "directsync"])),
    optional("discard", OneOf(&["ignore", "on"])),
    optional("media", OneOf(&["cdrom", "disk"])),
    optional("rerror", OneOf(&["ignore", "report", "stop"])),
    optional("werror", OneOf(&["enospc", "ignore", "report", "stop"])),
    optional("serial", Pattern(r"[-%a-zA-Z0-9_.!~*'()]{1,60}")),
    optional("bps bps_rd bps_wr iops iops_rd iops_wr iops_max iops_rd_max iops_wr_max", COUNT),
    optional("bps_max_length bps_rd_max_length bps_wr_max_length", POSITIVE),
    optional("iops_max_length iops_rd_max_length iops_wr_max_length", POSITIVE),
    optional("mbps mbps_rd mbps_wr mbps_max mbps_rd_max mbps_wr_max", Number),
];
const EMULATED: &[Field] = &[optional("ssd", Bool), optional("wwn", Pattern("0x[0-9a-fA-F]{16}"))];
const PARAVIRTUAL: &[Field] = &[optional("iothread ro", Bool)];
const IDE: &[Field] = &[optional("model", Named("urlencoded"))];
const SCSI: &[Field] =
    &[optional("queues", Int(2, i64::MAX)), optional("scsiblock", Bool), optional("vendor product", MaxLength(16))];
const EFI: &[Field] = &[
    optional("efitype", OneOf(&["2m", "4m"])),
    optional("pre-enrolled-keys", Bool),
    optional("ms-cert", OneOf(&["2011", "2023", "2023w", "2023k"])),
];
const TPM: &[Field] = &[optional("version", OneOf(&["v1.2", "v2.0"]))];

pub const NIC_MODELS: &[&str] = &[
    "e1000",
    "e1000-82540em",
    "e1000-82544gc",
    "e1000-82545em",
    "e1000e",
    "i82551",
    "i82557b",
    "i82559er",
    "ne2k_isa",
    "ne2k_pci",
    "pcnet",
    "rtl8139",
    "virtio",
    "vmxnet3",
];
const NIC: &[Field] = &[
    optional("model", OneOf(NIC_MODELS)),
    optional("macaddr virtio e1000 e1000e rtl8139 vmxnet3", Named("mac-addr")),
    optional(
        "e1000-82540em e1000-82544gc e1000-82545em i82551 i82557b i82559er ne2k_isa ne2k_pci pcnet",
        Named("mac-addr"),
    ),
    optional("bridge", Named("pve-bridge-id")),
    optional("firewall link_down", Bool),
    optional("mtu", Int(1, 65520)),
    optional("queues", Int(0, 64)),
    optional("rate", Number),
    optional("tag", Int(1, 4094)),
    optional("trunks", Pattern("[0-9]+(-[0-9]+)?(;[0-9]+(-[0-9]+)?)*")),
];
const AGENT: &[Field] = &[
    required("enabled", Bool),
    optional("fstrim_cloned_disks freeze-fs-on-backup", Bool),
    optional("type", OneOf(&["virtio", "isa"])),
];
const AGENT_9: &[Field] = &[optional("freeze-fs", Bool)];
const MACHINE: &[Field] = &[
    optional("type", Pattern(r"pc|q35|pc(-i440fx|-q35)?-[0-9]+(\.[0-9]+)+(\+pve[0-9]+)?(\.pxe)?")),
    optional("viommu", OneOf(&["intel", "virtio"])),
    optional("enable-s3 enable-s4", Bool),
];
const VGA: &[Field] = &[
    optional("type", Pattern("cirrus|qxl[234]?|none|serial[0-3]|std|virtio|virtio-gl|vmware")),
    optional("memory", Int(4, 512)),
    optional("clipboard", OneOf(&["vnc"])),
];
const MEMORY: &[Field] = &[required("current", Int(16, i64::MAX))];
const KEYBOARDS: &[&str] = &[
    "de", "de-ch", "da", "en-gb", "en-us", "es", "fi", "fr", "fr-be", "fr-ca", "fr-ch", "hu", "is", "it", "ja", "lt",
    "mk", "nl", "no", "pl", "pt", "pt-br", "sv", "sl", "tr",
];
const NUMA: &[Field] = &[required("cpus", Text), optional("hostnodes policy", Text), optional("memory", Number)];
const USB: &[Field] = &[optional("host", Text), optional("mapping", Named("pve-configid")), optional("usb3", Bool)];
const AUDIO: &[Field] = &[
    required("device", OneOf(&["ich9-intel-hda", "intel-hda", "AC97"])),
    optional("driver", OneOf(&["spice", "none"])),
];
const OS_TYPES: &[&str] =
    &["other", "wxp", "w2k", "w2k3", "w2k8", "wvista", "win7", "win8", "win10", "win11", "l24", "l26", "solaris"];
const CONTROLLERS: &[&str] = &["lsi", "lsi53c810", "virtio-scsi-pci", "virtio-scsi-single", "megasas", "pvscsi"];

/// Splits `scsi12` into `scsi` and 12.
pub fn split(key: &str) -> (&str, Option<u32>) {
    let stem = key.trim_end_matches(|c: char| c.is_ascii_digit());
    let digits = &key[stem.len()..];
    match digits.parse::<u32>() {
        Ok(index) if index.to_string() == digits => (stem, Some(index)),
        _ => (key, None),
    }
}

pub fn lookup(key: &str, release: Pve) -> Option<(Class, Kind)> {
    use Class::{CloudInit, Cpu, Disk, Hardware, Memory, Network, Options, Root};
    let nine = release == Pve::V9;
    Some(match split(key) {
        ("ide", Some(0..=3)) => (Disk, Properties(&[VOLUME, FORMAT, DRIVE, EMULATED, IDE])),
        ("sata", Some(0..=5)) => (Disk, Properties(&[VOLUME, FORMAT, DRIVE, EMULATED])),
        ("scsi", Some(0..=30)) => (Disk, Properties(&[VOLUME, FORMAT, DRIVE, EMULATED, PARAVIRTUAL, SCSI])),
        ("virtio", Some(0..=15)) => (Disk, Properties(&[VOLUME, FORMAT, DRIVE, PARAVIRTUAL])),
        ("efidisk", Some(0)) => (Disk, Properties(&[VOLUME, FORMAT, EFI])),
        ("tpmstate", Some(0)) if nine => (Disk, Properties(&[VOLUME, FORMAT, TPM])),
        ("tpmstate", Some(0)) => (Disk, Properties(&[VOLUME, TPM])),
        ("unused", Some(0..=255)) => (Disk, Named("pve-volume-id")),
        ("boot", None) => (Disk, Named("pve-qm-boot")),
        ("bootdisk", None) => (Disk, Pattern("(ide|sata|scsi|virtio)[0-9]+")),
        ("vmstatestorage", None) => (Disk, Named("pve-storage-id")),
        ("net", Some(0..=31)) => (Network, Properties(&[NIC])),

        ("cores" | "sockets" | "vcpus" | "smp", None) => (Cpu, POSITIVE),
        ("cpu", None) => (Cpu, Named("pve-vm-cpu-conf")),
        ("cpulimit", None) => (Cpu, Number),
        ("cpuunits", None) => (Cpu, Int(1, 262_144)),
        ("numa", None) => (Cpu, Bool),
        ("numa", Some(0..=7)) => (Cpu, Properties(&[NUMA])),
        ("memory", None) => (Memory, Properties(&[MEMORY])),
        ("balloon", None) => (Memory, COUNT),
        ("shares", None) => (Memory, Int(0, 50_000)),
        ("allow-ksm", None) if nine => (Memory, Bool),

        ("acpi" | "kvm" | "tablet", None) => (Hardware, Bool),
        ("machine", None) => (Hardware, Properties(&[MACHINE])),
        ("scsihw", None) => (Hardware, OneOf(CONTROLLERS)),
        ("smbios", Some(1)) => (Hardware, Named("pve-qm-smbios1")),
        ("vga", None) => (Hardware, Properties(&[VGA])),
        ("hotplug", None) => (Hardware, Named("pve-hotplug-features")),
        ("watchdog", None) => (Hardware, Named("pve-qm-watchdog")),
        ("audio", Some(0)) => (Hardware, Properties(&[AUDIO])),
        ("rng", Some(0)) => (Hardware, Named("pve-qm-rng")),
        ("serial", Some(0..=3)) => (Hardware, Pattern("/dev/.+|socket")),
        ("hostpci", Some(0..=15)) => (Hardware, Named("pve-qm-hostpci")),
        ("usb", Some(0..=13)) => (Hardware, Properties(&[USB])),

        ("name", None) => (Options, Named("dns-name")),
        ("description", None) => (Options, MaxLength(8192)),
        ("tags", None) => (Options, Named("pve-tag-list")),
        ("agent", None) if nine => (Options, Properties(&[AGENT, AGENT_9])),
        ("agent", None) => (Options, Properties(&[AGENT])),
        ("bios", None) => (Options, OneOf(&["seabios", "ovmf"])),
        ("ostype", None) => (Options, OneOf(OS_TYPES)),
        ("onboot" | "autostart" | "protection" | "template" | "localtime" | "reboot" | "tdf", None) => (Options, Bool),
        ("keyboard", None) => (Options, OneOf(KEYBOARDS)),
        ("startdate", None) => (Options, Text),
        ("migrate_downtime" | "migrate_speed", None) => (Options, Number),
        ("startup", None) => (Options, Named("pve-startup-order")),

        ("ciuser" | "cipassword" | "searchdomain", None) => (CloudInit, Text),
        ("citype", None) => (CloudInit, OneOf(&["configdrive2", "nocloud", "opennebula"])),
        ("ciupgrade", None) => (CloudInit, Bool),
        ("cicustom", None) => (CloudInit, Named("pve-qm-cicustom")),
        ("ipconfig", Some(0..=31)) => (CloudInit, Named("pve-qm-ipconfig")),
        ("nameserver", None) => (CloudInit, Named("address-list")),
        ("sshkeys", None) => (CloudInit, Named("urlencoded")),

        ("hugepages", None) => (Root, OneOf(&["any", "2", "1024"])),
        ("keephugepages" | "freeze", None) => (Root, Bool),
        ("arch", None) => (Root, OneOf(&["x86_64", "aarch64"])),
        ("affinity" | "args" | "hookscript" | "vmgenid" | "lock", None) => (Root, Text),
        ("ivshmem" | "spice_enhancements" | "amd-sev", None) | ("parallel", Some(0..=2)) => (Root, Text),
        ("intel-tdx", None) if nine => (Root, Text),
        _ => return None,
    })
}

pub fn is_drive(key: &str) -> bool {
    matches!(split(key), ("ide" | "sata" | "scsi" | "virtio" | "efidisk" | "tpmstate", Some(_)))
}

pub fn is_boot_device(key: &str) -> bool {
    matches!(split(key), ("ide" | "sata" | "scsi" | "virtio" | "net" | "hostpci" | "usb", Some(_)))
}

/// Whether the API returns this key as a JSON number. `memory` and `cpulimit` are not among them.
pub fn is_numeric(key: &str) -> bool {
    matches!(lookup(key, Pve::V9), Some((_, Bool | Int(..))))
}
