//! A VM: its configuration file, its firewall and its power.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::talos::Boot;
use super::{Folder, text};
use crate::control::Outcome;
use crate::proxmox::{Firewall, IpSet, Vm};
use crate::world::{Cause, World};

type Fields = BTreeMap<String, String>;

#[derive(Serialize, Deserialize)]
pub struct SavedVm {
    host: String,
    pool: Option<String>,
    /// No client may delete it.
    foreign: bool,
    firewall: Option<SavedFirewall>,
    running: bool,
    /// Talos has enrolled its keys for Secure Boot.
    #[serde(default)]
    has_keys: bool,
    talos: Option<Boot>,
}

#[derive(Serialize, Deserialize)]
struct SavedFirewall {
    options: Fields,
    rules: Vec<Fields>,
    ipsets: BTreeMap<String, SavedIpSet>,
}

#[derive(Serialize, Deserialize)]
struct SavedIpSet {
    comment: Option<String>,
    entries: BTreeMap<String, Fields>,
}

impl SavedVm {
    pub fn of(world: &World, vm: &Vm, folder: &Folder) -> Outcome<Self> {
        if !vm.pending.is_empty() || !vm.unlinked.is_empty() || world.is_in_firmware(vm.id) {
            return Err(format!("VM {} is starting, has pending changes, or holds a deleted file", vm.id));
        }
        folder.write(&config_file(vm.id), write_config(&vm.config))?;
        Ok(Self {
            host: vm.host.clone(),
            pool: vm.pool.clone(),
            foreign: vm.foreign,
            firewall: world.pve.firewalls.get(&vm.id).map(SavedFirewall::of),
            running: world.guests.contains_key(&vm.id),
            has_keys: vm.has_keys,
            talos: world.os(vm.id).map(|os| Boot::of(world, vm.id, os, folder)).transpose()?,
        })
    }

    /// Makes the VM, and starts it if it ran.
    pub fn restore(&self, world: &mut World, id: u32, folder: &Folder) -> Outcome {
        let config = read_config(&folder.read_text(&config_file(id))?)?;
        let (host, pool) = (self.host.clone(), self.pool.clone());
        world
            .pve
            .vms
            .insert(id, Vm { id, host, config, pool, foreign: self.foreign, has_keys: self.has_keys, ..Vm::default() });
        world.pve.firewalls.extend(self.firewall.as_ref().map(|saved| (id, saved.firewall())));
        if self.running {
            world.start_vm(id, Cause::Hand).map_err(text)?;
        }
        // An installer goes on into its disk by kexec, even where the firmware would boot the ISO again.
        let is_installed = |disk: &_| world.pve.volumes.get(disk).is_some_and(|disk| disk.system.is_some());
        let installed = world.disks(id).iter().filter_map(|disk| disk.volume).find(is_installed);
        if self.talos.is_some() && installed.is_some() {
            world.restart(id, installed);
        }
        Ok(())
    }

    pub fn is_back(&self, world: &World, id: u32) -> bool {
        !world.is_in_firmware(id) && self.talos.as_ref().is_none_or(|boot| boot.is_back(world, id))
    }

    pub fn resume(&self, world: &mut World, id: u32, folder: &Folder) -> Outcome {
        self.talos.as_ref().map_or(Ok(()), |boot| boot.resume(world, id, folder))
    }
}

impl SavedFirewall {
    fn of(firewall: &Firewall) -> Self {
        let set = |set: &IpSet| SavedIpSet { comment: set.comment.clone(), entries: set.entries.clone() };
        let ipsets = firewall.ipsets.iter().map(|(name, each)| (name.clone(), set(each))).collect();
        Self { options: firewall.options.clone(), rules: firewall.rules.clone(), ipsets }
    }

    fn firewall(&self) -> Firewall {
        let set = |set: &SavedIpSet| IpSet { comment: set.comment.clone(), entries: set.entries.clone() };
        let ipsets = self.ipsets.iter().map(|(name, each)| (name.clone(), set(each))).collect();
        Firewall { options: self.options.clone(), rules: self.rules.clone(), ipsets }
    }
}

fn config_file(id: u32) -> String {
    format!("vms/{id}.conf")
}

/// Laid out like Proxmox's own file, except that the notes are not percent-encoded.
fn write_config(config: &Fields) -> String {
    let notes = config.get("description").into_iter().flat_map(|notes| notes.split('\n'));
    let keys = config.iter().filter(|(key, _)| *key != "description");
    notes.map(|line| format!("#{line}\n")).chain(keys.map(|(key, value)| format!("{key}: {value}\n"))).collect()
}

fn read_config(file: &str) -> Outcome<Fields> {
    let (mut config, mut notes) = (Fields::new(), Vec::new());
    for line in file.split_terminator('\n') {
        match (line.strip_prefix('#'), line.split_once(": ")) {
            (Some(note), _) => notes.push(note),
            (None, Some((key, value))) => drop(config.insert(key.into(), value.into())),
            (None, None) => return Err(format!("{line:?} is no line of a VM's configuration")),
        }
    }
    config.extend((!notes.is_empty()).then(|| ("description".into(), notes.join("\n"))));
    Ok(config)
}
