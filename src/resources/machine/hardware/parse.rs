//! From the hardware attributes to a VM.

use std::collections::BTreeSet;

use super::model::{CommonModel, PciModel};
use crate::lifecycle::spec::{Notes, VmSpec};
use crate::nocloud::Interface;
use crate::proxmox::Properties;
use crate::proxmox::hardware::{Extra, Firmware, Hardware, KeyUse, PciDevice, PciSource, Settings, key_use};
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
        let name = input.at("name").checked(&self.name, syntax::dns_name);
        let host = input.at("host").parse(&self.host);
        let id = input.at("vm_id").maybe_number(&self.vm_id, 100..=999_999_999);
        let notes = input.at("description").secret().maybe_checked(&self.description, check_notes);

        let pool = input.at("pool").optional(&self.pool, Input::parse);
        let settings = self.settings.parse(input);
        let disk = input.at("disk").known(&self.disk).and_then(|disk| disk.parse(&mut input.at("disk")));
        let data_disks = input.at("data_disks").map(&self.data_disks, |input, serial, disk| {
            let is_serial = serial.len() <= 20 && word("-_.")(serial).is_ok();
            input.require(
                is_serial,
                "Invalid disk name",
                "is the disk's serial: use at most 20 letters, digits, hyphens, dots and underscores",
            )?;
            input.known(disk)?.parse(input)
        });
        let network = input.at("network").list(&self.network, |input, nic| input.known(nic)?.parse(input));
        let pci = input.at("pci").list(&self.pci, |input, device| input.known(device)?.parse(input));
        let firewall =
            input.at("firewall").optional(&self.firewall, |input, firewall| input.known(firewall)?.parse(input));
        let extra = input.at("extra_config").secret().entries(&self.extra_config, check_extra_key);

        let (network, firewall) = (network?, firewall?);
        let primaries: Vec<usize> = (0..network.len()).filter(|index| network[*index].2).collect();
        let (nics, interfaces) = network.into_iter().map(|(nic, interface, _)| (nic, interface)).unzip();
        let hardware = Hardware {
            name: name?,
            settings: settings?,
            disk: disk?,
            data_disks: data_disks?,
            nics,
            filtered: firewall.is_some(),
            pci: pci?,

            extra: extra?,
        };
        let secure_boot = self.secure_boot.as_option()?;
        check_together(input, &hardware, secure_boot, primaries.len())?;
        let notes = notes?.unwrap_or_default().trim_end().to_owned();
        let vm =
            VmSpec { host: host?, id: id?, notes, pool: pool?, firewall, started: self.started.as_option()?, hardware };
        Some(Machine { vm, interfaces, primary: primaries.first().copied().unwrap_or_default() })
    }
}

/// What Proxmox would refuse only when the VM starts, or not at all.
fn check_together(input: &mut Input<'_>, hardware: &Hardware, secure_boot: bool, primaries: usize) -> Option<()> {
    const CONFLICT: &str = "Conflicting hardware";
    let slots: BTreeSet<String> = hardware.disks().map(|(_, disk)| disk.key()).collect();
    let macs: BTreeSet<_> = hardware.nics.iter().map(|nic| nic.mac).collect();
    let needs_q35 = hardware.pci.iter().any(|device| device.pcie) && !hardware.settings.machine.contains("q35");
    let has_own_serial = hardware.data_disks.values().any(|disk| disk.extra.contains_key("serial"));
    let Settings { memory_mib, balloon_mib, .. } = hardware.settings;
    input.at("balloon_mib").number::<u32>(&i64::from(balloon_mib).into(), 0..=memory_mib.into())?;
    if let Some(key) = hardware.extra.keys().find(|key| hardware.settings.has_key(key)) {
        input.at("extra_config").key(key).require(
            false,
            CONFLICT,
            "is set by its own attribute too; keep one of them",
        )?;
    }
    let rules = [
        (
            "secure_boot",
            !secure_boot || hardware.settings.firmware == Firmware::Uefi,
            "needs `firmware` to be `uefi`; leave `firmware` out",
        ),
        ("hugepages", hardware.settings.hugepages.is_none() || hardware.settings.numa, "needs `numa = true`"),
        (
            "data_disks",
            slots.len() == hardware.data_disks.len() + 1,
            "puts two disks into one slot; change a `slot`, or leave it out",
        ),
        ("data_disks", !has_own_serial, "sets `serial` in `extra`, but a data disk's serial is its key"),
        ("network", hardware.nics.len() <= 32, "takes at most 32 NICs"),
        ("network", macs.len() == hardware.nics.len(), "gives two NICs one `mac`; change one of them"),
        ("network", primaries == 1 || hardware.nics.is_empty(), "must have exactly one NIC with `primary = true`"),
        ("pci", hardware.pci.len() <= 16, "takes at most 16 devices"),
        ("pci", !needs_q35, "has a device with `pcie`, which needs `machine` to be `q35`"),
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
    match key_use(key) {
        KeyUse::Attribute(attribute) => Err(format!("use the attribute `{attribute}` instead")),
        KeyUse::Reserved => Err("Proxmox or the provider manages this key; leave it out".to_owned()),
        KeyUse::Free if value.is_empty() || value.contains(char::is_control) => {
            Err("give it one line of text, or null".to_owned())
        }
        KeyUse::Free => Ok(()),
    }
}

fn check_notes(notes: &str) -> Result<(), &'static str> {
    if Notes::imitates_marker(notes) { Err("it holds the provider's own marker; take that line out") } else { Ok(()) }
}
