//! The edits that Proxmox carries out, on a node and on any other VM alike.

use super::{Edit, Edits, Effect, Rule, rules};
use crate::lifecycle::Subject;
use crate::lifecycle::spec::{Hosts, Limits, Migration, VmSpec};
use crate::proxmox::hardware::{Attachment, Bus, Disk, DriveOptions, Hardware, Nic, Settings};

/// Gives each field of [`Settings`] its effect, and says whether a plan shows its `value` or only that it `changed`.
macro_rules! settings {
    ($($field:ident: $effect:ident, $words:ident;)+) => {
        /// The rules for the fields of [`Settings`].
        pub const SETTING_RULES: &[Rule] =
            &[$(Rule { paths: &[concat!(stringify!($field), ".*")], effect: Effect::$effect, exception: None }),+];

        fn of_settings(edits: &mut Edits, Settings { $($field),+ }: &Settings, new: &Settings) {
            $(edits.$words(Rule { paths: &[stringify!($field)], effect: Effect::$effect, exception: None }, $field, &new.$field);)+
        }

        fn undisturbed_settings(old: &Settings, new: &Settings) -> Settings {
            Settings { $($field: if Effect::$effect <= Effect::Live { new } else { old }.$field.clone()),+ }
        }
    };
}

settings! {
    tags: Live, changed;
    cores: Restart, value;
    sockets: Restart, value;
    cpu_type: Restart, value;
    cpu_flags: Restart, changed;
    numa: Restart, value;
    memory_mib: Restart, value;
    balloon_mib: Restart, value;
    hugepages: Restart, changed;
    machine: Restart, value;
    firmware: Replace, value;
    tpm: Restart, value;
    agent: Restart, value;
    start_on_boot: Live, value;
    protection: Live, changed;
    startup: Live, changed;
}

rules! {
    /// The rules for the rest of a VM.
    VM_RULES;
    NAME: ["name"] => Live;
    HOST: ["host"] => Live, but Restart "With `migration = \"restart\"` or a `pci` device it";
    HOSTS: ["hosts"] => Nothing, but Live "Taking its host out migrates it as another `host` would, which as a rule";
    MIGRATION: ["migration"] => Nothing;
    HA: ["ha.*"] => Live;
    VM_ID: ["vm_id"] => Replace;
    DESCRIPTION: ["description"] => Live;
    POOL: ["pool"] => Live;
    SECURE_BOOT: ["secure_boot"] => Replace;
    DISK_OPTIONS: ["disk.*", "data_disks.*"] => Restart;
    DISK_STORAGE: ["disk.storage", "disk.format", "data_disks.storage", "data_disks.format"]
        => Live, but Restart "Moving a boot disk with a `tpm`, or on Proxmox 8 a disk to thick LVM or CIFS,";
    BOOT_DISK_SIZE: ["disk.size_gib"] => Live, but Replace "Shrinking it";
    BOOT_DISK_SLOT: ["disk.bus", "disk.slot"] => Replace;
    DATA_DISKS: ["data_disks"] => Live, but Restart "Removing a disk, or adding one on `sata` or without `hotplug` for disks,";
    DATA_DISK_VOLUME: ["data_disks.volume"] => Restart, but Refused "Setting or unsetting it";
    DATA_DISK_SIZE: ["data_disks.size_gib"] => Live, but Refused "Shrinking it";
    DATA_DISK_SLOT: ["data_disks.bus", "data_disks.slot"] => Refused;
    NETWORK: ["network.*"] => Restart;
    ADDRESS_POOL: ["network.address_pool.*", "network.address_pool6.*"] => Nothing, but Restart "On a NIC that has no such address, setting it";
    PCI: ["pci.*"] => Restart;
    FIREWALL: ["firewall.*"] => Live;
    STARTED: ["started"] => Live, but Restart "Stopping is done like any edit that";
    EXTRA_CONFIG: ["extra_config"] => Restart;
    NOCLOUD: ["nocloud"] => Restart;
}

/// Every difference between two VMs.
pub fn of_vm(old: &VmSpec, new: &VmSpec, limits: &Limits) -> Vec<Edit> {
    let VmSpec { host, id, notes, pool, firewall, started, migration: _, ha, placement: _, hardware } = old;
    // NICs are `filtered` exactly when there is a firewall.
    let Hardware { name, settings, disk, data_disks, attached: _, nics, filtered, pci, extra } = hardware;
    let (mut edits, is) = (Edits::default(), &new.hardware);
    id.zip(new.id).into_iter().for_each(|(old, new)| edits.value(VM_ID, old, new));
    if *host != new.host {
        let is_cold = !pci.is_empty() || new.migration == Migration::Restart;
        // A host that is left to us is chosen by the apply.
        let text = match new.placement.hosts {
            Hosts::Named => format!("migrate {host} -> {}", new.host),
            _ => format!("migrate away from {host}"),
        };
        edits.add(Subject::Setting("host"), HOST.effect(is_cold), text);
    }
    edits.value(NAME, name, &is.name);
    edits.changed(DESCRIPTION, notes, &new.notes);
    edits.changed(POOL, pool, &new.pool);
    edits.changed(HA, ha, &new.ha);
    edits.changed(FIREWALL, firewall, &new.firewall);
    of_settings(&mut edits, settings, &is.settings);
    // A NIC is exempt only from a firewall that there is, and one that comes or goes is an edit of its own.
    let filtering = |nic: &Nic| Nic { is_exempt: nic.is_exempt && *filtered && is.filtered, ..nic.clone() };
    let [old_nics, new_nics] = [nics, &is.nics].map(|nics| Vec::from_iter(nics.iter().map(filtering)));
    edits.changed(NETWORK, old_nics, new_nics);
    edits.changed(PCI, pci, &is.pci);
    // A key that moves between `extra_config` and an attribute of its own is that attribute's edit.
    let is_text = |(key, _): &(&String, &String)| !settings.has_key(key) && !is.settings.has_key(key);
    let [old_extra, new_extra] = [extra, &is.extra].map(|extra| Vec::from_iter(extra.iter().filter(is_text)));
    edits.changed(EXTRA_CONFIG, old_extra, new_extra);
    // Its TPM's state goes along, and only while it is off.
    let takes_tpm = settings.tpm && is.settings.tpm && disk.storage != is.disk.storage;
    of_disk(&mut edits, None, (disk, &is.disk), takes_tpm || moves_cold(limits, disk, &is.disk));
    of_attachments(&mut edits, hardware, is, limits);
    for (serial, disk) in &is.data_disks {
        match data_disks.get(serial) {
            Some(old) => of_disk(&mut edits, Some(serial), (old, disk), moves_cold(limits, old, disk)),
            None => edits.add(
                Subject::Entry("data_disks", serial.clone()),
                adding(disk.bus, limits),
                format!("add disk {serial}"),
            ),
        }
    }
    for serial in old.dropped_disks(new) {
        edits.add(Subject::Setting("data_disks"), DATA_DISKS.effect(true), format!("destroy disk {serial}"));
    }
    if *started != new.started {
        edits.add(Subject::Setting("started"), STARTED.effect(*started), if *started { "stop" } else { "start" });
    }
    edits.0
}

fn adding(bus: Bus, limits: &Limits) -> Effect {
    DATA_DISKS.effect(bus.is_emulated() || limits.plugs_no_disk)
}

fn moves_cold(limits: &Limits, old: &Disk, new: &Disk) -> bool {
    let is_cold = |disk: &Disk| limits.cold_storages.contains(&disk.storage);
    is_cold(new) && !is_cold(old) && old.options.extra.get("aio").is_none_or(|aio| aio == "io_uring")
}

fn of_attachments(edits: &mut Edits, old: &Hardware, new: &Hardware, limits: &Limits) {
    let at = |serial: &String, field| Subject::Disk(Some(serial.clone()), field);
    let owned = old.data_disks.keys().filter(|serial| new.attached.contains_key(*serial));
    for serial in owned.chain(old.attached.keys().filter(|serial| new.data_disks.contains_key(*serial))) {
        let text = format!("disk {serial} cannot change between being the VM's own and a `volume`");
        edits.add(at(serial, "volume"), DATA_DISK_VOLUME.effect(true), text);
    }
    for (serial, Attachment { backing, bus, slot, options }) in &new.attached {
        match old.attached.get(serial) {
            None => edits.add(at(serial, "volume"), adding(*bus, limits), format!("attach {backing} as disk {serial}")),
            Some(was) if (was.bus, was.slot) != (*bus, *slot) => {
                let text = format!("disk {serial} cannot move from {} to {bus}{slot}", was.key());
                edits.add(at(serial, "slot"), DATA_DISK_SLOT.effect, text);
            }
            Some(was) if was.backing != *backing => {
                edits.add(
                    at(serial, "volume"),
                    DATA_DISK_VOLUME.effect,
                    format!("attach {backing} in place of {}", was.backing),
                );
            }
            Some(was) => of_options(edits, Some(serial), &was.options, options),
        }
    }
    for (_, gone) in old.attached.iter().filter(|(serial, _)| !new.attached.contains_key(*serial)) {
        edits.add(Subject::Setting("data_disks"), DATA_DISKS.effect(true), format!("detach {}", gone.backing));
    }
}

fn of_options(edits: &mut Edits, serial: Option<&String>, old: &DriveOptions, new: &DriveOptions) {
    if (DriveOptions { keeps_serial: new.keeps_serial, ..old.clone() }) != *new {
        let name = serial.map_or("the boot disk".to_owned(), |serial| format!("disk {serial}"));
        edits.add(
            Subject::Disk(serial.cloned(), "cache"),
            DISK_OPTIONS.effect,
            format!("change the options of {name}"),
        );
    }
}

fn of_disk(edits: &mut Edits, serial: Option<&String>, (old, new): (&Disk, &Disk), moves_cold: bool) {
    let Disk { storage, size_gib, bus, slot, format, options } = old;
    let (name, size, place) = match serial {
        Some(serial) => (format!("disk {serial}"), DATA_DISK_SIZE, DATA_DISK_SLOT),
        None => ("the boot disk".to_owned(), BOOT_DISK_SIZE, BOOT_DISK_SLOT),
    };
    let mut add = |field, effect, text| edits.add(Subject::Disk(serial.cloned(), field), effect, text);
    if new.size_gib > *size_gib {
        add("size_gib", size.effect, format!("grow {name} {size_gib} -> {} GiB", new.size_gib));
    } else if new.size_gib < *size_gib {
        add(
            "size_gib",
            size.effect(true),
            format!("this would shrink {name}, and a disk cannot shrink from {size_gib} to {} GiB", new.size_gib),
        );
    }
    if (*bus, *slot) != (new.bus, new.slot) {
        let field = if *bus == new.bus { "slot" } else { "bus" };
        add(field, place.effect, format!("{name} cannot move from {} to {}", old.key(), new.key()));
    }
    if *storage != new.storage || (new.format.is_some() && *format != new.format) {
        let field = if *storage == new.storage { "format" } else { "storage" };
        add(field, DISK_STORAGE.effect(moves_cold), format!("move {name} to {}", new.storage));
    }
    of_options(edits, serial, options, &new.options);
}

/// A VM as near to `new` as it gets where it is, and without being started or stopped.
pub fn undisturbed(old: &VmSpec, new: &VmSpec) -> VmSpec {
    let (was, is) = (&old.hardware, &new.hardware);
    let is_plugged = |bus| adding(bus, &Limits::default()) == Effect::Live;
    let resized = |old: &Disk, new: &Disk| Disk {
        storage: new.storage.clone(),
        size_gib: new.size_gib,
        format: new.format,
        ..old.clone()
    };
    let mut hardware = Hardware {
        name: is.name.clone(),
        settings: undisturbed_settings(&was.settings, &is.settings),
        filtered: is.filtered,
        disk: resized(&was.disk, &is.disk),
        ..was.clone()
    };
    for (serial, disk) in &is.data_disks {
        let plugged = is_plugged(disk.bus).then(|| disk.clone());
        let live = was.data_disks.get(serial).map(|old| resized(old, disk)).or(plugged);
        hardware.data_disks.extend(live.map(|disk| (serial.clone(), disk)));
    }
    for (serial, disk) in is.attached.iter().filter(|(_, disk)| is_plugged(disk.bus)) {
        hardware.attached.entry(serial.clone()).or_insert_with(|| disk.clone());
    }
    VmSpec { host: old.host.clone(), started: old.started, hardware, ..new.clone() }
}
