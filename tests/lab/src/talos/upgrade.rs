//! The installer on a running node, and the two boot slots that it writes to.

use super::guest::Phase;
use super::{Os, System, Version};
use crate::Event;
use crate::factory::Image;
use crate::world::{Quirk, World};
use crate::yaml::Loose;

impl System {
    /// Makes the other slot the one to boot.
    pub fn revert(&mut self) -> Option<()> {
        std::mem::swap(&mut self.image, self.previous.as_mut()?);
        self.on_trial = false;
        Some(())
    }
}

/// The checks that an installer makes of its host. Nothing makes them earlier.
fn preflight(os: &Os, image: &Image) -> Result<(), String> {
    let [host, target] = [os.version(), image.version].map(Version::bare);
    if os.version().minor + 2 < image.version.minor {
        return Err(format!("host version {host} is too old to upgrade to Talos {target}"));
    }
    if os.version().minor > image.version.minor + 1 {
        return Err(format!("host version {host} is too new to downgrade to Talos {target}"));
    }
    if os.image.secure_boot && !image.secure_boot {
        return Err("the installer has no signed bootloader for Secure Boot".into());
    }
    // Later installers let an upgrade leave the range.
    let mut launches = os.config.iter().flat_map(|config| config.launches.values());
    let unsupported = launches.find_map(|launch| image.version.refuses_kubernetes(launch.version));
    unsupported.filter(|_| image.version.minor <= 10).map_or(Ok(()), Err)
}

impl World {
    /// What an installer makes of its `image`. Only the older calls hand it `extraKernelArgs`, and only those in effect.
    pub(super) fn as_installed(&self, vm: u32, image: Image, gets_extra_args: bool) -> Image {
        let Some(config) = self.os(vm).and_then(|os| os.config.as_ref()) else { return image };
        let is_uefi = self.pve.vms.get(&vm).is_some_and(|vm| vm.get("bios") == Some("ovmf"));
        let has_grub = !image.secure_boot && (!is_uefi || image.version.minor == 9);
        let install = &config.v1alpha1["machine"]["install"];
        let keeps_own = image.version.minor >= 12 && (install.is_null() || install["grubUseUKICmdline"].is_true());
        let extra = if gets_extra_args { install["extraKernelArgs"].texts() } else { Vec::new() };
        Image { grub_args: (has_grub && !keeps_own).then_some(extra), ..image }
    }

    /// Writes `image` to the other slot and makes that the one to boot. The running system is not touched.
    pub(super) fn run_upgrade(&mut self, vm: u32, image: Image) -> Result<(), String> {
        let os = self.os(vm).ok_or("the node is down")?;
        let checked = preflight(os, &image).and_then(|()| match self.has_quirk(vm, Quirk::InstallerFails) {
            true => Err("failed to install bootloader: input/output error".into()),
            false => Ok(()),
        });
        if let Err(why) = &checked {
            self.print(vm, format!("upgrade failed: {why}"));
        }
        checked?;
        self.write_slot(vm, image, true).ok_or_else(|| "system disk not found".into())
    }

    pub fn write_slot(&mut self, vm: u32, image: Image, on_trial: bool) -> Option<()> {
        let (running, version) = (self.os(vm)?.image.clone(), image.version.to_string());
        let system = self.system_mut(vm)?;
        (system.image, system.previous, system.on_trial) = (image, Some(running), on_trial);
        self.record(vm, |node| Event::Upgrade { node, version });
        Some(())
    }

    /// What an upgrade left for the start of a boot. Returns whether that has ended the boot.
    pub(super) fn upgrade_ends_boot(&mut self, vm: u32) -> bool {
        let on_trial = self.system(vm).is_some_and(|system| system.on_trial);
        if let Some(image) = self.system_mut(vm).and_then(|system| system.staged.take()) {
            // A failure is on the console, and the node comes back as it was.
            let _ = self.run_upgrade(vm, image);
            self.restart(vm, None);
        } else if on_trial && self.has_quirk(vm, Quirk::DiesOnUpgrade) {
            self.print(vm, "Kernel panic - not syncing: Attempted to kill init!");
            self.guests.entry(vm).and_modify(|guest| guest.phase = Phase::Unbootable);
        } else if on_trial && self.has_quirk(vm, Quirk::UpgradeBreaks) {
            self.print(vm, "boot sequence: failed; reverting to the previous system");
            self.system_mut(vm).and_then(System::revert);
            self.restart(vm, None);
        } else {
            return false;
        }
        true
    }
}
