//! The schema of the hardware attributes.

use tf_provider::schema::AttributeType::{self, AttributeMap, AttributeSingle, Bool, Number, String};
use tf_provider::schema::{Attribute, AttributeConstraint};

use super::settings::SettingsModel;
use crate::plugin::attributes as build;
use crate::plugin::attributes::{
    Attributes, computed, defaulted, object, objects, optional, required, string_map, strings,
};
use crate::resources::shared::placement::pool_schema;
use crate::resources::support::timeouts;

#[rustfmt::skip]
pub fn attributes() -> Attributes {
    let boot_disk = disk(
        defaulted(Number, "Its size in GiB. Default: `32`."),
        "Default: the host's only storage for `images` content, and kept.",
        "Default: `0`.",
    );
    let mut data_disk = disk(
        defaulted(Number, "Its size in GiB, which a new disk needs. Default: that of a disk that the VM was found with."),
        "Default: the boot disk's.",
        "Default: the first free one, and kept.",
    );
    data_disk.extend(build::attributes([
        ("volume", optional(String, "Instead of a disk of its own, one that exists: a volume such as \
            `tank:vm-9999-data`, or a device of the host such as `/dev/disk/by-id/ata-ST4000_Z1`, which needs a login \
            as `root@pam`. It is attached, and never destroyed. Default: none.")),
    ]));
    let mut all = build::attributes([
        ("name", required(String, "The VM's name in Proxmox, a DNS name.")),
        ("host", defaulted(String, "The Proxmox host that it runs on; naming another migrates it. Default: chosen among \
            `hosts` at creation, and then wherever among them it is.")),
        ("hosts", optional(strings(), "The candidates for a `host` that is unset. Default: its cluster's, else all.")),
        ("ha", optional(ha(), "Puts it under Proxmox's HA, which takes Sys.Console on `/`. Default: HA that others have \
            set up is left alone.")),
        ("vm_id", defaulted(Number, "The VM's id. Default: the next free one, and kept.")),
        ("description", optional(String, "The VM's notes, of at most 7,000 characters. The provider adds a hidden \
            marker after them. Default: none.")),
        ("pool", optional(String, "The resource pool that it belongs to. Default: none.")),
        ("secure_boot", defaulted(Bool, "Whether it boots with Secure Boot. Default: `false`.")),
        ("disk", defaulted(AttributeSingle(boot_disk), "The boot disk. Default: 32 GiB on `virtio`.")),
        ("data_disks", optional(AttributeMap(data_disk), "Further disks. Each key is its disk's serial, for a selector \
            such as `disk.serial == \"data\"`. Default: none.")),
        ("network", defaulted(nics(), "The NICs. Default: one, with DHCP.")),
        ("pci", optional(pci(), "Devices of the host to pass through. Default: none.")),
        ("firewall", optional(firewall(), "The VM's Proxmox firewall. It filters only while the \
            datacenter's firewall is on. Default: off.")),
        ("started", defaulted(Bool, "Whether it is powered on. Default: `true`.")),
        ("migration", optional(String, "How it gets to another `host` while it runs: `live`, or `restart`, which a \
            `cpu_type` of `host` needs between unlike hosts. Default: `live`.")),
        ("extra_config", optional(string_map(), "As text, any Proxmox key of the VM that has no attribute, such as \
            `vga`, or further options of one that has, such as `machine = \"viommu=virtio\"`. Default: none.")),
        ("timeouts", timeouts::attribute()),
        ("inherited", computed(string_map(), "What an imported, moved, adopted or cloned VM was found with, and keeps \
            until that attribute is first set.")),
        ("creation_id", computed(String, "Names this one creation of the VM. A VM whose marker says otherwise is never \
            touched.")),
        ("change", computed(String, "What the latest change to it does, counted, such as `#4: cores 2 -> 4; \
            restart`.")),
        ("drift", computed(strings(), "Differences found that no attribute shows. The next apply mends them.")),
    ]);
    all.extend(SettingsModel::attributes());
    all
}

#[rustfmt::skip]
fn disk(size: Attribute, default_storage: &str, default_slot: &str) -> Attributes {
    build::attributes([
        ("storage", defaulted(String, &format!("The storage that holds it; naming another moves it. \
            {default_storage}"))),
        ("size_gib", size),
        ("bus", defaulted(String, "`virtio`, `scsi` or `sata`; or `ide` for a disk that was found there. Default: \
            `virtio`.")),
        ("slot", defaulted(Number, &format!("Its place on the bus. {default_slot}"))),
        ("format", optional(String, "`raw`, `qcow2` or `vmdk`. Default: the storage's.")),
        ("cache", optional(String, "`none`, `directsync`, `writethrough`, `writeback` or `unsafe`. Default: \
            Proxmox's.")),
        ("discard", defaulted(Bool, "Whether the guest's trims free space. Default: `true`.")),
        ("ssd", defaulted(Bool, "Whether the guest sees an SSD; not on `virtio`. Default: `false`.")),
        ("iothread", defaulted(Bool, "Whether it has an I/O thread of its own. Default: `true`, except on `sata` and \
            `ide`.")),
        ("extra", optional(string_map(), "Any other Proxmox option of the disk, such as `backup`, as text. Default: \
            none.")),
    ])
}

#[rustfmt::skip]
fn nics() -> AttributeType {
    objects([
        ("bridge", defaulted(String, "The bridge or VNet. Default: the host's only one, and kept.")),
        ("vlan", optional(Number, "A VLAN that the host tags. Default: none.")),
        ("guest_vlan", optional(Number, "A VLAN that the guest tags; the addresses are on it. Default: none.")),
        ("mac", defaulted(String, "Its MAC address. Default: generated, and kept.")),
        ("mtu", optional(Number, "Its MTU, or `1` for that of its bridge. Default: Proxmox's.")),
        ("firewall", optional(Bool, "Whether it passes through the VM's `firewall`. Default: `true`.")),
        ("primary", defaulted(Bool, "Whether it gives the VM's `address`. Default: the first NIC does.")),
        ("dhcp", defaulted(Bool, "Whether it takes an IPv4 address from DHCP. Default: `true` unless it has a \
            fixed address.")),
        ("address", defaulted(String, "A fixed IPv4 address with its prefix, such as `192.0.2.11/24`. Default: one of \
            `address_pool`, and kept; else none.")),
        ("gateway", defaulted(String, "The IPv4 default route. One outside the subnet gets an on-link route. Default: \
            that of `address_pool`, and kept; else none.")),
        ("address_pool", defaulted(pool_schema(), "Where an `address` that is unset comes from. Default: for a new \
            node's primary NIC its cluster's, and kept; else none.")),
        ("address6", defaulted(String, "A fixed IPv6 address with its prefix, `auto` for SLAAC, or `dhcp`. Default: \
            one of `address_pool6`, and kept; else none.")),
        ("gateway6", defaulted(String, "The IPv6 default route. Default: that of `address_pool6`, and kept; else none.")),
        ("address_pool6", defaulted(pool_schema(), "The same for `address6`. Default: as for `address_pool`.")),
        ("extra", optional(string_map(), "Any other Proxmox option of the NIC, such as `queues`, as text. Default: \
            none.")),
    ])
}

/// The NICs as a seed takes them. The host's side is accepted too, so that one value can describe a VM and its seed.
pub fn guest_nics() -> AttributeType {
    let mut nics = nics();
    if let AttributeType::AttributeList(fields) = &mut nics {
        for (name, field) in fields {
            field.constraint = AttributeConstraint::Optional;
            match name.as_str() {
                "bridge" | "vlan" | "firewall" | "extra" => {
                    field.description.content = "Concerns the host alone; a seed passes over it. Default: none.".into()
                }
                "mac" => {
                    field.description.content =
                        "The MAC address that finds it. Default: it is the `ethN` of its position.".into()
                }
                "address_pool" | "address_pool6" => {
                    field.description.content = "A seed takes no address from it. Default: none.".into()
                }
                "address" | "gateway" | "address6" | "gateway6" => {
                    let words = field.description.content.split(" Default:").next().unwrap_or_default();
                    field.description.content = format!("{words} Default: none.")
                }
                "mtu" => field.description.content = "Its MTU. Default: the guest's own.".into(),
                _ => {}
            }
        }
    }
    nics
}

#[rustfmt::skip]
fn ha() -> AttributeType {
    object([
        ("max_restart", optional(Number, "How often a start that fails is tried again on one host. Default: `1`.")),
        ("max_relocate", optional(Number, "On how many other hosts it is then tried. Default: `1`.")),
    ])
}

#[rustfmt::skip]
fn pci() -> AttributeType {
    objects([
        ("mapping", optional(String, "The name of a PCI resource mapping. Set this or `id`. Default: none.")),
        ("id", optional(String, "Instead of `mapping`, the device's address on the host, such as `0000:01:00`. Needs a \
            login as `root@pam`. Default: none.")),
        ("pcie", defaulted(Bool, "Whether it sits on PCI Express. Default: `false`.")),
        ("rombar", defaulted(Bool, "Whether the guest sees its ROM. Default: `true`.")),
        ("primary_gpu", defaulted(Bool, "Whether it is the VM's display. Default: `false`.")),
        ("mdev", optional(String, "The type of mediated device to make of it. Default: none.")),
    ])
}

#[rustfmt::skip]
fn firewall() -> AttributeType {
    let rule = objects([
        ("direction", optional(String, "`in` or `out`. Default: `in`.")),
        ("action", optional(String, "`ACCEPT`, `DROP` or `REJECT`. Default: `ACCEPT`.")),
        ("enabled", optional(Bool, "Whether it is switched on. Default: `true`.")),
        ("interface", optional(String, "The one NIC that it is for, such as `net1` for the second. Default: all.")),
        ("protocol", optional(String, "Such as `tcp`. Default: any.")),
        ("ports", optional(String, "Destination ports, such as `6443,50000:50001`. Needs `protocol`. Default: any.")),
        ("source_ports", optional(String, "Source ports, written like `ports`. Default: any.")),
        ("icmp_type", optional(String, "Such as `echo-request`. Needs `protocol`. Default: any.")),
        ("source", optional(String, "Addresses, subnets, aliases or a `+set`, separated by commas. Default: any.")),
        ("destination", optional(String, "Where packets go, written like `source`. Default: any.")),
        ("macro", optional(String, "One of Proxmox's named services, such as `SSH`. Default: none.")),
        ("security_group", optional(String, "Instead of a rule of its own, the rules of this group. Default: none.")),
        ("log", optional(String, "The level at which matches are logged, such as `info`. Default: `nolog`.")),
        ("comment", optional(String, "A note. Default: none.")),
    ]);
    object([
        ("input_policy", defaulted(String, "For inbound packets that match no rule: `ACCEPT`, `DROP` or `REJECT`. \
            Default: `DROP`.")),
        ("output_policy", defaulted(String, "For outbound packets that match no rule: `ACCEPT`, `DROP` or `REJECT`. \
            Default: `ACCEPT`.")),
        ("rules", optional(rule, "The rules; the first that matches decides. Default: none.")),
    ])
}
