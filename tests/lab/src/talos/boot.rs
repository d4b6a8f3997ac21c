//! From the power switch to a node that has its config, or has found that there is none.

use std::sync::Arc;
use std::time::Instant;

use super::config::Rejection;
use super::guest::Phase;
use super::network::{self, Link};
use super::nocloud::Seed;
use super::sequence::Step;
use super::{Api, Config, Guest, Os, Stage, System};
use crate::factory::{Format, Image, Platform};
use crate::proxmox::{Drive, Vm, VolumeId};
use crate::world::{Cause, World};
use crate::{BootedConfig, Event};

/// CPU models without the x86-64-v2 instructions that Talos is compiled for. `kvm64` is what an unset `cpu` means.
const OLD_CPUS: &str = "kvm64 kvm32 qemu64 qemu32 486 pentium pentium2 pentium3 athlon phenom coreduo core2duo \
    Conroe Penryn Opteron_G1 Opteron_G2 Opteron_G3";

enum Bootable {
    Talos(Image, Option<VolumeId>),
    Other,
}

impl World {
    pub fn power_on(&mut self, vm: u32, cause: Cause) {
        self.guests.insert(vm, Guest { started: Instant::now(), started_by: cause, phase: Phase::Unbootable });
        self.restart(vm, None);
        self.record(vm, |node| Event::PowerOn { node });
        if let Some(vm) = self.pve.vms.get_mut(&vm) {
            vm.stopped_by_api = false;
        }
    }

    pub fn power_off(&mut self, vm: u32, cause: Cause) {
        if cause == Cause::Api {
            self.count_disruption(vm);
        }
        if self.guests.contains_key(&vm) {
            self.record(vm, |node| Event::PowerOff { node });
        }
        if let (Some(_), Some(vm)) = (self.guests.remove(&vm), self.pve.vms.get_mut(&vm)) {
            vm.stopped_by_api = cause == Cause::Api;
            vm.unlinked.clear();
        }
    }

    /// Starts the guest afresh inside the same QEMU process.
    pub fn restart(&mut self, vm: u32, kexec: Option<VolumeId>) {
        self.count_disruption(vm);
        if self.system(vm).is_some() {
            self.record(vm, |node| Event::Reboot { node });
        }
        self.remember_seed(vm);
        let until = Instant::now() + 3 * self.beat();
        if let Some(guest) = self.guests.get_mut(&vm) {
            guest.phase = Phase::Firmware { until, kexec };
        }
    }

    pub fn is_in_firmware(&self, vm: u32) -> bool {
        self.guests.get(&vm).is_some_and(|guest| matches!(guest.phase, Phase::Firmware { .. }))
    }

    pub fn advance_guest(&mut self, vm: u32, now: Instant) {
        match self.guests.get(&vm).map(|guest| &guest.phase) {
            Some(&Phase::Firmware { until, kexec }) if now >= until => self.boot(vm, kexec),
            Some(&Phase::Other { off_at: Some(at) }) if now >= at => self.power_off(vm, Cause::Api),
            Some(Phase::Talos(_)) => {
                self.advance_sequence(vm, now);
                self.advance_services(vm, now);
                self.advance_watches(vm);
            }
            _ => {}
        }
    }

    pub fn print(&mut self, vm: u32, line: impl Into<String>) {
        if let Some(vm) = self.pve.vms.get_mut(&vm) {
            vm.print(line.into());
        }
    }

    /// The installation that a running node booted from.
    pub fn system(&self, vm: u32) -> Option<&System> {
        self.pve.volumes.get(&self.os(vm)?.disk?)?.system.as_ref()
    }

    pub fn system_mut(&mut self, vm: u32) -> Option<&mut System> {
        let disk = self.os(vm)?.disk?;
        self.pve.volumes.get_mut(&disk)?.system.as_mut()
    }

    fn boot(&mut self, id: u32, kexec: Option<VolumeId>) {
        let Some(vm) = self.pve.vms.get(&id) else { return };
        let cpu = vm.props("cpu", "cputype");
        let old_cpu = OLD_CPUS.split_whitespace().any(|old| old == cpu.get("cputype").unwrap_or("kvm64"));
        let mut phase = match kexec.and_then(|disk| self.bootable_disk(disk)).or_else(|| self.first_bootable(vm)) {
            Some(Bootable::Talos(..)) if old_cpu => {
                self.print(id, "This program can only be run on AMD64 processors with v2 microarchitecture support.");
                return self.restart(id, None);
            }
            Some(Bootable::Talos(image, disk)) => Phase::Talos(Box::new(Os::new(image, disk, vm.has_agent_port()))),
            Some(Bootable::Other) => Phase::Other { off_at: None },
            None => {
                self.print(id, "No bootable device.");
                Phase::Unbootable
            }
        };
        if let (Some(guest), Some(vm)) = (self.guests.get_mut(&id), self.pve.vms.get_mut(&id)) {
            vm.boots += usize::from(!matches!(phase, Phase::Unbootable));
            if let Phase::Talos(os) = &mut phase {
                // Up to 1.13 only the ISO has keys to enrol. A firmware without any boots what it is given.
                vm.has_keys |= os.image.secure_boot && (os.disk.is_none() || os.version().minor >= 14);
                os.is_verified = os.image.secure_boot && vm.has_keys && vm.get("efidisk0").is_some();
                os.disk_size = os.disk.and_then(|disk| self.pve.volumes.get(&disk)).map_or(0, |disk| disk.size);
            }
            guest.phase = phase;
        }
        self.start_talos(id);
    }

    fn first_bootable(&self, vm: &Vm) -> Option<Bootable> {
        let uefi = vm.get("bios") == Some("ovmf");
        let vendor_keys = uefi && vm.props("efidisk0", "file").flag("pre-enrolled-keys");
        let drives = vm.drives();
        let in_order = vm.boot_order().into_iter().filter_map(|key| drives.iter().find(|(own, ..)| *own == key));
        let mut candidates = in_order.filter_map(|(_, _, drive)| match drive.is_cdrom() {
            true => bootable_iso(self.medium(vm, drive)?),
            false => self.bootable_disk(self.pve.find_volume(&vm.host, &drive.file)?.0),
        });
        // Talos is not signed with the keys that Proxmox enrols, and its Secure Boot images have no BIOS loader.
        candidates.find(|candidate| match candidate {
            Bootable::Talos(image, _) => !vendor_keys && (uefi || !image.secure_boot),
            Bootable::Other => true,
        })
    }

    fn bootable_disk(&self, id: VolumeId) -> Option<Bootable> {
        let disk = self.pve.volumes.get(&id)?;
        match &disk.system {
            Some(system) => Some(Bootable::Talos(system.image.clone(), Some(id))),
            None => (!disk.bytes.is_empty()).then_some(Bootable::Other),
        }
    }

    fn medium<'a>(&'a self, vm: &'a Vm, drive: &Drive) -> Option<&'a [u8]> {
        let stored = || self.pve.find_volume(&vm.host, &drive.file).map(|(_, volume)| &volume.bytes);
        vm.unlinked.get(&drive.file).or_else(stored).map(|bytes| &bytes[..])
    }

    fn seed(&self, vm: u32) -> Option<Seed> {
        let vm = self.pve.vms.get(&vm)?;
        vm.drives().iter().find_map(|(_, _, drive)| match drive.is_cloud_init() {
            true => Some(Seed::from_cloud_init(vm)),
            false => Seed::from_iso(self.medium(vm, drive)?),
        })
    }

    fn start_talos(&mut self, vm: u32) -> Option<()> {
        let os = self.os(vm)?;
        let (version, nocloud, from_iso) = (os.version(), os.image.platform == Platform::NoCloud, os.disk.is_none());
        let is_installed = |disk| self.pve.volumes.get(&disk).is_some_and(|disk| disk.system.is_some());
        if from_iso && self.disks(vm).iter().filter_map(|disk| disk.volume).any(is_installed) {
            self.print(vm, "Talos is already installed to disk but booted from another media");
            return None;
        }

        if self.upgrade_ends_boot(vm) {
            return None;
        }

        let seed = self.seed(vm).filter(|_| nocloud);
        let fresh = seed.as_ref().map_or(Ok(None), |seed| seed.platform(version)).unwrap_or_else(|why| {
            self.print(vm, format!("restarting platform network config: {why}"));
            None
        });
        // In Talos the network that it saved races the seed. Here the saved one always comes first.
        let saved = self.system(vm).and_then(|system| system.platform.clone()).filter(|_| nocloud);
        if saved.is_some() {
            self.os_mut(vm)?.platform.clone_from(&saved);
            self.configure_network(vm);
        }
        let platform = fresh.or(saved);
        if let Some(system) = self.system_mut(vm) {
            system.platform.clone_from(&platform);
        }
        self.os_mut(vm)?.platform = platform;
        self.configure_network(vm);

        let saved = self.system(vm).and_then(|system| system.config.clone());
        if let Some(saved) = saved {
            return match saved.reload(version) {
                Ok(config) => self.boot_with(vm, config?),
                Err(why) => {
                    self.print(vm, format!("failed to validate on-disk config: {why}"));
                    None
                }
            };
        }
        let user_data = seed.and_then(|seed| seed.machine_config(version));
        let acquired = user_data.map_or(Ok(None), |user_data| Config::load(&user_data, version));
        match acquired {
            Ok(Some(config)) => self.adopt(vm, config)?,
            Ok(None) => {
                let os = self.os_mut(vm)?;
                (os.stage, os.api) = (Stage::Maintenance, Api::Maintenance);
            }
            // Talos tries again for ever. It does not fall back to maintenance mode.
            Err(Rejection::Unreadable(why)) => {
                self.print(vm, format!("failed to load config via platform nocloud: {why}"))
            }
            Err(Rejection::Invalid(why)) => {
                self.print(vm, format!("failed to validate config acquired via platform nocloud: {why}"));
            }
        }
        Some(())
    }

    /// Goes on with the boot once there is a config: to the services, or from an ISO to the installer.
    pub(super) fn adopt(&mut self, vm: u32, config: Arc<Config>) -> Option<()> {
        self.save_config(vm, config.clone());
        self.boot_with(vm, config)
    }

    fn boot_with(&mut self, vm: u32, config: Arc<Config>) -> Option<()> {
        self.activate_config(vm, config.clone());
        let (beat, os) = (self.beat(), self.os_mut(vm)?);
        os.booted_with = Some(config.clone());
        let (stage, step, beats) = match os.disk {
            Some(_) => (Stage::Booting, Step::StartServices, 1),
            None => (Stage::Installing, Step::Install, 4),
        };
        (os.stage, os.api, os.next_step) = (stage, Api::Closed, Some((Instant::now() + beats * beat, step)));
        let booted =
            BootedConfig { node: os.hostname().into(), version: os.version().to_string(), config: config.text.clone() };
        self.ledger.booted_configs.push(booted);
        Some(())
    }

    pub fn save_config(&mut self, vm: u32, config: Arc<Config>) {
        if let Some(os) = self.os_mut(vm) {
            os.persisted = Some(config.clone());
        }
        if let Some(system) = self.system_mut(vm) {
            system.config = Some(config);
        }
    }

    pub fn activate_config(&mut self, vm: u32, config: Arc<Config>) {
        if let Some(os) = self.os_mut(vm) {
            os.config = Some(config);
        }
        self.configure_network(vm);
        self.advance_components(vm, Instant::now());
    }

    /// Works out the links, the addresses and the hostname again.
    pub fn configure_network(&mut self, id: u32) -> Option<()> {
        let (vm, os) = (self.pve.vms.get_mut(&id)?, self.guests.get_mut(&id)?.os_mut()?);
        let nics = vm.nics();
        let plugged = nics.iter().enumerate().filter(|(_, nic)| !nic.options.flag("link_down"));
        let physical = plugged.map(|(index, nic)| {
            let name = match os.image.platform {
                Platform::NoCloud => format!("eth{index}"),
                Platform::Metal => format!("ens{}", 18 + index),
            };
            Link::physical(name, &nic.mac, &nic.model)
        });
        let layers = os.platform.iter().map(|platform| &platform.network);
        let layers: Vec<_> = layers.chain(os.config.iter().map(|config| &config.network)).collect();
        let lease = |client: &str| self.options.dhcp.then(|| self.addresses.lease(client))?.map(Into::into);

        let before = std::mem::replace(&mut os.links, network::resolve(physical.collect(), &layers, lease));
        // Nothing resets an MTU within one boot.
        for link in &mut os.links {
            link.mtu = link.mtu.or(before.iter().find(|old| old.name == link.name).and_then(|old| old.mtu));
        }
        // Up to 1.11 a link has one VIP.
        if os.version().minor <= 11 {
            os.links.iter_mut().for_each(|link| link.vips = Vec::from_iter(link.vips.pop()));
        }
        let vips = os.vips();
        os.held_vips.retain(|vip| vips.contains(vip));
        os.fqdn = layers.iter().rev().find_map(|layer| layer.hostname.clone()).unwrap_or_else(|| {
            let identity = crate::digest::sha256(vm.get("smbios1").unwrap_or_default());
            format!("talos-{}-{}", &identity[..3], &identity[3..6])
        });
        vm.hostname = Some(os.hostname().into());
        Some(())
    }
}

fn bootable_iso(bytes: &[u8]) -> Option<Bootable> {
    let el_torito = bytes.get(17 * 2048 + 7..).is_some_and(|record| record.starts_with(b"EL TORITO"));
    let talos = Image::read(bytes).filter(|_| Format::of(bytes) == Format::Iso);
    talos.map(|image| Bootable::Talos(image, None)).or(el_torito.then_some(Bootable::Other))
}
