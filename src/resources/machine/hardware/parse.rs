//! From the hardware attributes to a VM.

use std::collections::{BTreeMap, BTreeSet};

use super::disks::DataDisk;
use super::model::{CommonModel, PciModel};
use crate::lifecycle::spec::{Hosts, Notes, Placement, VmSpec};
use crate::nocloud::Interface;
use crate::proxmox::hardware::{
    Attachment, Extra, Firmware, Hardware, KeyUse, PciDevice, PciSource, Settings, key_use, options_of,
};
use crate::proxmox::{Properties, VmId, VolumeId};
use crate::resources::support::syntax::{self, word};
use crate::resources::support::{Input, TextMap};

/// The hardware attributes: the VM, and what they say about its guest.
pub struct Machine {
    pub vm: VmSpec,
    pub interfaces: Vec<Interface>,
    pub primary: usize,
}

impl CommonModel {
    /// Reads a model whose defaults are filled in and whose choices are made.
    pub fn parse(&self, input: &mut Input<'_>) -> Option<Machine> {
        let found = BTreeSet::from_iter(self.inheritance().into_keys());
        let (whole, input) = (input.is_written(), &mut input.sparing(found.clone()));
        let name = input.at("name").checked(&self.name, syntax::dns_name);
        let host = input.at("host").parse(&self.host);
        let id = input.at("vm_id").maybe_number(&self.vm_id, 100..=999_999_999);
        let notes = input.at("description").secret().maybe_checked(&self.description, check_notes);

        let pool = input.at("pool").optional(&self.pool, Input::parse);
        let settings = self.settings.parse(input);
        let disk = input.at("disk").known(&self.disk).and_then(|disk| disk.parse(&mut input.at("disk")));
        let data_disks = input.at("data_disks").map(&self.data_disks, |input, serial, disk| {
            input.require(
                is_serial(serial),
                "Invalid disk name",
                "is the disk's serial: use at most 20 letters, digits, hyphens, dots and underscores",
            )?;
            input.known(disk)?.parse_either(input)
        });
        let migration = input.at("migration").optional(&self.migration, Input::parse);
        let ha = input.at("ha").optional(&self.ha, |input, ha| input.known(ha)?.parse(input));
        let placement = self.parse_placement(input);
        let network = input.at("network").list(&self.network, |input, nic| input.known(nic)?.parse(input));
        let pci = input.at("pci").list(&self.pci, |input, device| input.known(device)?.parse(input));
        let firewall =
            input.at("firewall").optional(&self.firewall, |input, firewall| input.known(firewall)?.parse(input));
        let extra = input.at("extra_config").secret().entries(&self.extra_config, check_extra_key);

        let (network, firewall) = (network?, firewall?);
        let primaries: Vec<usize> = (0..network.len()).filter(|index| network[*index].2).collect();
        let (nics, interfaces) = network.into_iter().map(|(nic, interface, _)| (nic, interface)).unzip();
        let (mut own, mut attached) = (BTreeMap::new(), BTreeMap::new());
        for (serial, disk) in data_disks? {
            match disk {
                DataDisk::Own(disk) => drop(own.insert(serial, disk)),
                DataDisk::Attached(disk) => drop(attached.insert(serial, disk)),
            }
        }
        let hardware = Hardware {
            name: name?,
            settings: settings?,
            disk: disk?,
            data_disks: own,
            attached,
            nics,
            filtered: firewall.is_some(),
            pci: pci?,

            extra: extra?,
        };
        let secure_boot = self.secure_boot.as_option()?;
        let id = id?;
        if whole {
            check_together(&mut input.sparing(BTreeSet::new()), &hardware, (secure_boot, primaries.len()), &found)?;
            check_attached(input, &hardware, id)?;
            check_tied(input, &hardware, placement.as_ref()?, &found)?;
        }
        let notes = notes?.unwrap_or_default().trim_end().to_owned();
        let (started, migration) = (self.started.as_option()?, migration?.unwrap_or_default());
        let vm = VmSpec {
            host: host?,
            id,
            notes,
            pool: pool?,
            firewall,
            started,
            migration,
            ha: ha?,
            placement: placement?,
            hardware,
        };
        Some(Machine { vm, interfaces, primary: primaries.first().copied().unwrap_or_default() })
    }
}

/// The same address or path means another device on another host.
fn check_tied(
    input: &mut Input<'_>,
    hardware: &Hardware,
    placement: &Placement,
    found: &BTreeSet<String>,
) -> Option<()> {
    let is_tied = hardware.pci.iter().any(|device| matches!(device.source, PciSource::Address(_)))
        || hardware.attached.values().any(|disk| disk.volume().is_none());
    let detail = "is unset, but a `pci` device with `id` or a disk's `volume` is a device of one host. Name that host";
    input.at("host").require(!is_tied || placement.hosts != Hosts::Any || !found.is_empty(), "Which host?", detail)
}

/// Proxmox goes by a volume's name alone, and destroys it with the VM that it is named after.
fn check_attached(input: &mut Input<'_>, hardware: &Hardware, id: Option<VmId>) -> Option<()> {
    hardware.attached.iter().try_for_each(|(serial, disk)| {
        let detail = "is named after this VM, so Proxmox would destroy it with the VM. Describe it by `bus`, `slot` and \
                      `size_gib` as the VM's own, or give the VM another `vm_id`";
        let is_own = id.is_some() && disk.volume().and_then(VolumeId::owner) == id;
        input.at("data_disks").key(serial).at("volume").require(!is_own, "The volume is the VM's own", detail)
    })
}

pub(super) fn is_serial(name: &str) -> bool {
    name.len() <= 20 && word("-_.")(name).is_ok()
}

/// What Proxmox would refuse only when the VM starts, or not at all. What it was `found` with all together stays.
fn check_together(
    input: &mut Input<'_>,
    hardware: &Hardware,
    (secure_boot, primaries): (bool, usize),
    found: &BTreeSet<String>,
) -> Option<()> {
    const CONFLICT: &str = "Conflicting hardware";
    let are_found = |paths: &[&str]| paths.iter().all(|path| found.contains(*path));
    let own = hardware.disks().map(|(_, disk)| disk.key());
    let slots = BTreeSet::from_iter(own.chain(hardware.attached.values().map(Attachment::key)));
    let macs: BTreeSet<_> = hardware.nics.iter().map(|nic| nic.mac).collect();
    let needs_q35 = hardware.pci.iter().any(|device| device.pcie) && !hardware.settings.machine.contains("q35");
    let options = hardware
        .data_disks
        .values()
        .map(|disk| &disk.options)
        .chain(hardware.attached.values().map(|disk| &disk.options));
    let has_own_serial = options.into_iter().any(|options| options.extra.contains_key("serial"));
    let Settings { memory_mib, balloon_mib, .. } = hardware.settings;
    if !are_found(&["balloon_mib", "memory_mib"]) {
        input.at("balloon_mib").number::<u32>(&i64::from(balloon_mib).into(), 0..=memory_mib.into())?;
    }
    let efi = hardware.extra.get("efidisk0").and_then(|text| options_of("efidisk0", text));
    let keys_twice =
        secure_boot && !found.contains("secure_boot") && efi.is_some_and(|efi| efi.get("pre-enrolled-keys").is_some());
    let twice = keys_twice
        .then(|| ("efidisk0", "sets `pre-enrolled-keys`, which `secure_boot` decides; leave it out".to_owned()));
    if let Some((key, why)) = hardware.extra_conflict().or(twice) {
        return input.at("extra_config").key(key).fail(CONFLICT, why);
    }
    let rules = [
        (
            "secure_boot",
            !secure_boot || hardware.settings.firmware == Firmware::Uefi,
            "needs `firmware` to be `uefi`; leave `firmware` out",
        ),
        (
            "hugepages",
            hardware.settings.hugepages.is_none() || hardware.settings.numa || are_found(&["hugepages", "numa"]),
            "needs `numa = true`",
        ),
        (
            "data_disks",
            slots.len() == hardware.data_disks.len() + hardware.attached.len() + 1,
            "puts two disks into one slot; change a `slot`, or leave it out",
        ),
        ("data_disks", !has_own_serial, "sets `serial` in `extra`, but a data disk's serial is its key"),
        ("network", hardware.nics.len() <= 32, "takes at most 32 NICs"),
        (
            "network",
            macs.len() == hardware.nics.len() || are_found(&["network"]),
            "gives two NICs one `mac`; change one of them",
        ),
        ("network", primaries == 1 || hardware.nics.is_empty(), "must have exactly one NIC with `primary = true`"),
        ("pci", hardware.pci.len() <= 16, "takes at most 16 devices"),
        (
            "pci",
            !needs_q35 || are_found(&["pci", "machine"]),
            "has a device with `pcie`, which needs `machine` to be `q35`",
        ),
    ];
    let verdicts = rules.map(|(name, holds, detail)| input.at(name).require(holds, CONFLICT, detail));
    verdicts.into_iter().collect()
}

impl PciModel {
    fn parse(&self, input: &mut Input<'_>) -> Option<PciDevice> {
        let mapping = input.at("mapping").optional(&self.mapping, Input::parse);
        let address = input.at("id").maybe_checked(&self.id, word(":.;"));
        let mdev = input.at("mdev").maybe_checked(&self.mdev, word("-_.:"));
        let source = match (mapping?, address?) {
            (Some(name), None) => PciSource::Mapping(name),
            (None, Some(address)) => PciSource::Address(address),
            _ => return input.fail("Which device?", "needs exactly one of `mapping` and `id`"),
        };
        let (pcie, rombar, primary_gpu) =
            (self.pcie.as_option()?, self.rombar.as_option()?, self.primary_gpu.as_option()?);
        Some(PciDevice { source, pcie, rombar, primary_gpu, mdev: mdev? })
    }
}

/// The `extra` of a disk or NIC.
pub fn extra_options(input: &mut Input<'_>, options: &TextMap, modelled: &[&str]) -> Option<Extra> {
    input.entries(options, |key, value| match key {
        _ if modelled.contains(&key) => Err("this option has an attribute of its own; use that".to_owned()),
        _ if !Properties::can_hold(value) => {
            Err("Proxmox cannot store an empty option, or one with a comma".to_owned())
        }
        _ => word("-_")(key).map_err(|fix| format!("in its key, {fix}")),
    })
}

fn check_extra_key(key: &str, value: &str) -> Result<(), String> {
    word("-_")(key).map_err(|fix| format!("in its key, {fix}"))?;
    let options = options_of(key, value);
    match key_use(key) {
        KeyUse::Attribute(attribute) => Err(format!("use the attribute `{attribute}` instead")),
        KeyUse::Reserved => Err("Proxmox or the provider manages this key; leave it out".to_owned()),
        _ if value.is_empty() || value.contains(char::is_control) => {
            Err("give it one line of text, or null".to_owned())
        }
        KeyUse::Shared { attribute, modelled, .. }
            if let Some(option) = modelled.iter().find(|option| options.iter().any(|it| it.get(option).is_some())) =>
        {
            let attribute = if *option == "flags" { "cpu_flags" } else { attribute };
            Err(format!("for `{option}`, use the attribute `{attribute}` instead; here it takes only other options"))
        }
        _ if options
            .is_some_and(|options| options.iter().count() < value.split(',').filter(|it| !it.is_empty()).count()) =>
        {
            Err("it sets an option twice; keep one of them".to_owned())
        }
        _ => Ok(()),
    }
}

fn check_notes(notes: &str) -> Result<(), &'static str> {
    if Notes::imitates_marker(notes) { Err("it holds the provider's own marker; take that line out") } else { Ok(()) }
}
