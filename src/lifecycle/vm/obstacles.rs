//! What only a look at the VM itself shows to stand in the way of an edit.

use super::migrate;
use super::reshape::dropped_slots;
use crate::lifecycle::datacenter::{Datacenter, Found};
use crate::lifecycle::spec::VmSpec;
use crate::lifecycle::{Error, Finding, Subject};

impl VmSpec {
    /// Whether becoming `wanted` is an edit that can have such obstacles.
    pub fn may_meet_obstacles(&self, wanted: &Self) -> bool {
        let (was, is) = (&self.hardware, &wanted.hardware);
        let state_disks = ["efidisk0", "tpmstate0"];
        self.host != wanted.host
            || !self.dropped_disks(wanted).is_empty()
            || (was.settings.tpm && !is.settings.tpm)
            || (self.firewall.is_none() && wanted.firewall.is_some())
            || state_disks.iter().any(|key| was.extra.get(*key) != is.extra.get(*key))
    }

    pub async fn obstacles(&self, dc: &Datacenter, found: &Found, wanted: &Self) -> Result<Vec<Finding>, Error> {
        let mut findings = held_by_snapshots(found, &dropped_slots(&found.config, self, wanted)).await?;
        if !wanted.may_stay_on(&found.vm.host) {
            findings.extend(migrate::ties(dc, found, (self, wanted)).await?);
        }
        findings.extend(wanted.hardware.misdescribed(&found.config).map(|(key, option)| {
            let detail = format!(
                "{key} of {} was made with another `{option}`, which cannot change. Describe it as it is, or `-replace` the VM.",
                found.vm
            );
            Finding::error(Subject::Entry("extra_config", key), "This disagrees with the VM", detail)
        }));
        Ok(findings)
    }

    /// Warns of the rules that a VM has although its firewall is not in effect, and that `wanted` would replace.
    pub async fn dormant_rules(&self, found: &Found, wanted: &Self) -> Result<Option<Finding>, Error> {
        let Some(firewall) = wanted.firewall.as_ref().filter(|_| self.firewall.is_none()) else { return Ok(None) };
        let lost = found.vm.firewall_rules().await?.iter().filter(|rule| !firewall.rules.contains(rule)).count();
        let detail = format!(
            "The firewall of {} is not in effect, but has rules. This apply deletes the {lost} that `rules` does not list.",
            found.vm
        );
        Ok((lost > 0).then(|| Finding::warning(Subject::Setting("firewall"), "Other rules will be replaced", detail)))
    }
}

/// Proxmox refuses to destroy a volume that a snapshot holds, and says so only once the VM is off.
pub async fn held_by_snapshots(found: &Found, slots: &[String]) -> Result<Vec<Finding>, Error> {
    let snapshots = if slots.is_empty() { Vec::new() } else { found.vm.snapshots(&found.config).await? };
    let held = slots.iter().filter_map(|key| {
        let volume = found.config.volume(key)?;
        let (name, _) = snapshots.iter().find(|(_, config)| config.volume(key).as_ref() == Some(&volume))?;
        let detail = format!(
            "{volume} cannot be destroyed while the snapshot {name} of {} holds it. Delete that first.",
            found.vm
        );
        let setting = match () {
            () if key.starts_with("tpm") => "tpm",
            () if key.starts_with("efi") || found.config.boot_disk().as_ref() == Some(key) => "disk",
            () => "data_disks",
        };
        Some(Finding::error(Subject::Setting(setting), "A snapshot holds this disk", detail))
    });
    Ok(held.collect())
}
