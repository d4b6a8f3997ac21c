//! What people do in Proxmox and with `talosctl`. None of it costs quorum by itself.

use std::fmt;

use fastrand::Rng;
use talos_lab::{Lab, Stage};

#[derive(Clone, Debug, PartialEq)]
pub struct Hand(pub Meddling, pub String);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Meddling {
    RaiseCores,
    BootFromNetwork,
    UnplugNic,
    DetachBootDisk,
    DetachDataDisk,
    OverwriteNotes,
    Stop,
    Delete,
    Migrate,
    /// It lasts until the story settles, as does an alarm.
    BeginBackup,
    FillEtcd,
    LeaveEtcd,
    UpgradeTalos,
    SetSysctl,
}

impl Hand {
    pub fn draw(random: &mut Rng, nodes: &[String]) -> Self {
        use Meddling::*;
        let in_proxmox =
            [RaiseCores, BootFromNetwork, UnplugNic, DetachDataDisk, OverwriteNotes, Stop, Delete, Migrate];
        let others = [DetachBootDisk, BeginBackup, FillEtcd, LeaveEtcd, UpgradeTalos, SetSysctl];
        Self(random.choice([&in_proxmox[..], &others].concat()).unwrap(), random.choice(nodes).unwrap().clone())
    }

    /// Does it, if it can be done.
    pub fn carry_out(&self, lab: &Lab) {
        let Self(meddling, name) = self;
        let is_well = |name: &str| lab.node(name).is_some_and(|node| node.stage == Stage::Running);
        let Some(vm) = lab.vm(name).filter(|vm| !vm.config.contains_key("lock")) else { return };
        let members = lab.report().etcd_members;
        let is_whole = members.iter().all(|member| is_well(member));
        let can_be_spared = !members.contains(name) || (members.len() >= 3 && is_whole);
        let is_member = members.contains(name) && is_well(name);
        let data_disk = vm.config.iter().find(|(_, options)| options.contains("serial=data"));
        match meddling {
            Meddling::RaiseCores => lab.edit_vm(name, &[("cores", "6")], &[]),
            Meddling::BootFromNetwork => lab.edit_vm(name, &[("boot", "order=net0")], &[]),
            Meddling::UnplugNic if can_be_spared => {
                lab.edit_vm(name, &[("net0", vm.config["net0"].split(',').next().unwrap())], &[]);
            }
            Meddling::DetachBootDisk if can_be_spared => lab.edit_vm(name, &[], &["virtio0"]),
            Meddling::DetachDataDisk if let Some((key, _)) = data_disk => lab.edit_vm(name, &[], &[key]),
            Meddling::OverwriteNotes => lab.edit_notes(vm.id, |_| "Mine.".to_owned()),
            Meddling::Stop if can_be_spared => lab.power_off(name),
            Meddling::Delete if can_be_spared && data_disk.is_none() => lab.delete_vm(name),
            Meddling::Migrate
                if !vm.config.iter().any(|(key, value)| key.starts_with("hostpci") || value.contains(":iso/")) =>
            {
                lab.migrate_vm(name, if vm.host == "pve3" { "pve1" } else { "pve3" });
            }
            Meddling::BeginBackup => lab.set_backing_up(vm.id, true),
            Meddling::FillEtcd if is_member => lab.fill_etcd(name),
            Meddling::LeaveEtcd if is_member && can_be_spared => lab.leave_etcd(name),
            Meddling::UpgradeTalos if is_well(name) && is_whole && can_be_spared => {
                lab.upgrade_by_hand(name, "v1.13.5")
            }
            Meddling::SetSysctl if is_well(name) => lab.edit_config(name, |config| match config.contains("sysctls:") {
                true => config.replace("vm.swappiness: \"1\"", "vm.swappiness: \"2\""),
                false => config.replacen("machine:\n", "machine:\n    sysctls: {vm.swappiness: \"2\"}\n", 1),
            }),
            _ => {}
        }
    }
}

/// Ends what passes by itself.
pub fn let_pass(lab: &Lab) {
    lab.vms().iter().for_each(|vm| lab.set_backing_up(vm.id, false));
    lab.disarm_etcd();
}

impl fmt::Display for Hand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} on {}", self.0, self.1)
    }
}
