//! Talos's sequences: installing, upgrading, rebooting, shutting down and resetting. Each is a few steps, a beat apart.

use std::sync::Arc;
use std::time::Instant;

use super::etcd::Service;
use super::guest::{Event, Happening, Phase};
use super::{Config, Stage, System};
use crate::factory::Image;
use crate::world::{Cause, Quirk, World, uuid};

/// Stands for the five minutes that Talos gives its own drain.
const DRAIN_BEATS: u32 = 20;

pub enum Step {
    /// Leave maintenance mode with this config.
    Adopt(Arc<Config>),
    Install,
    StartServices,
    /// Wait for the node's own drain, but no longer than `until`.
    Drain {
        until: Instant,
        ending: Ending,
        actor: String,
    },
    Finish(Ending),
}

pub enum Ending {
    Reboot { kexec: bool },
    PowerOff { drains: bool },
    Upgrade { image: Box<Image>, kexec: bool },
    Reset { graceful: bool, reboot: bool, wipe: Wipe },
}

#[derive(Clone, Copy)]
pub enum Wipe {
    Disk,
    Partitions { state: bool, ephemeral: bool, etcd: bool },
}

impl World {
    /// Through the guest agent, after which Talos drains, or else ACPI. Firmware misses both, and nobody asks again.
    pub fn press_power_button(&mut self, vm: u32) {
        let (deaf, soon) = (self.has_quirk(vm, Quirk::IgnoresShutdown), Instant::now() + self.beat());
        let drains = self.os(vm).is_some_and(|os| os.agent_runs()) && !self.has_quirk(vm, Quirk::DeadAgent);
        match self.guests.get_mut(&vm).filter(|_| !deaf).map(|guest| &mut guest.phase) {
            Some(Phase::Other { off_at }) => *off_at = Some(soon),
            Some(Phase::Talos(_)) => drop(self.begin_sequence(vm, Ending::PowerOff { drains })),
            _ => {}
        }
    }

    /// Starts a sequence and returns its actor id. While another runs, the caller is told the same and nothing happens.
    pub(super) fn begin_sequence(&mut self, vm: u32, ending: Ending) -> String {
        let actor = uuid();
        let ignored = matches!(ending, Ending::PowerOff { .. }) && self.has_quirk(vm, Quirk::IgnoresShutdown);
        let (due, until) = (Instant::now() + self.beat(), Instant::now() + DRAIN_BEATS * self.beat());
        let Some(os) = self.os_mut(vm).filter(|_| !ignored) else { return actor };
        let (name, stage, locked) = match ending {
            Ending::PowerOff { .. } => ("shutdown", Stage::ShuttingDown, false),
            Ending::Upgrade { .. } => {
                ("upgrade", Stage::Upgrading, !matches!(os.stage, Stage::Booting | Stage::Running))
            }
            Ending::Reboot { .. } => (
                "reboot",
                Stage::Rebooting,
                matches!(os.stage, Stage::Installing | Stage::ShuttingDown | Stage::Upgrading),
            ),
            Ending::Reset { .. } => ("reset", Stage::Resetting, !matches!(os.stage, Stage::Booting | Stage::Running)),
        };
        os.events.push(Event { what: Happening::Sequence { name, locked }, actor: actor.clone() });
        if !locked && os.stage != stage {
            os.stage = stage;
            os.drains = matches!(
                ending,
                Ending::PowerOff { drains: true } | Ending::Upgrade { .. } | Ending::Reset { graceful: true, .. }
            );
            os.next_step = Some((due, Step::Drain { until, ending, actor: actor.clone() }));
        }
        actor
    }

    pub(super) fn advance_sequence(&mut self, vm: u32, now: Instant) -> Option<()> {
        if let Some((_, previous)) = self.os_mut(vm)?.rollback.take_if(|(due, _)| now >= *due) {
            self.activate_config(vm, previous);
        }
        match self.os_mut(vm)?.next_step.take_if(|(due, _)| now >= *due)?.1 {
            Step::Adopt(config) => self.adopt(vm, config),
            Step::Install => self.run_installer(vm),
            Step::StartServices => self.start_services(vm),
            Step::Drain { until, ending, actor } => self.drain(vm, now, until, ending, actor),
            Step::Finish(ending) => self.finish(vm, ending),
        }
    }

    fn run_installer(&mut self, vm: u32) -> Option<()> {
        let os = self.os(vm)?;
        let config = os.config.clone()?;
        let disks = self.disks(vm);
        let target =
            config.install.as_ref().and_then(|install| disks.iter().find(|d| !d.cdrom && d.is(&install.target)));
        let reference = config.install.as_ref().and_then(|install| install.image.clone());
        let reference = reference.unwrap_or_else(|| format!("ghcr.io/siderolabs/installer:{}", os.version()));

        let failure = match (target.and_then(|disk| disk.volume), self.factory.installer(&reference)) {
            // From 1.14 an installer without a disk waits for one instead of failing.
            (None, _) if os.version().minor >= 14 => {
                self.print(vm, "waiting for a disk that matches the install selector");
                return None;
            }
            (None, _) => "specified install disk does not exist".into(),
            (_, None) => format!("failed to pull image {reference:?}: not found"),
            _ if self.has_quirk(vm, Quirk::InstallFails) => "task \"upgrade\" failed: exit code 1".into(),
            (_, Some(image)) if os.image.secure_boot && !image.secure_boot => {
                format!("{reference} has no signed bootloader for Secure Boot")
            }
            (Some(disk), Some(image)) => {
                let kexec = (!image.secure_boot).then_some(disk);
                let system = System {
                    config: Some(config),
                    platform: os.platform.clone(),
                    ..System::new(self.as_installed(vm, image, true))
                };
                self.pve.volumes.get_mut(&disk)?.system = Some(system);
                self.restart(vm, kexec);
                return Some(());
            }
        };
        self.print(vm, format!("install sequence: failed: {failure}"));
        let (due, os) = (Instant::now() + self.beat(), self.os_mut(vm)?);
        let what = Happening::Failure { sequence: "install", cause: failure };
        os.events.push(Event { what, actor: String::new() });
        os.next_step = Some((due, Step::Finish(Ending::Reboot { kexec: false })));
        None
    }

    /// A budget delays the sequence but cannot stop it. Only an upgrade minds that Kubernetes does not answer.
    fn drain(&mut self, vm: u32, now: Instant, until: Instant, mut ending: Ending, actor: String) -> Option<()> {
        let os = self.os(vm)?;
        let Some(etcd) = os.kubelet.filter(|_| os.drains) else { return self.stop_services(vm, ending, actor) };
        let (answers, is_upgrade) = (self.kubernetes_answers(etcd), matches!(ending, Ending::Upgrade { .. }));
        let is_drained = self.kubernetes_node(vm).is_none_or(|node| node.spec.unschedulable)
            && self.evictable_pods(vm).all(|pod| pod.controller.is_none());
        if now < until && if answers { !is_drained } else { is_upgrade } {
            self.os_mut(vm)?.next_step = Some((now, Step::Drain { until, ending, actor }));
            return Some(());
        }
        if is_upgrade && !answers {
            self.print(vm, "upgrade sequence: failed: cannot get pods for the node");
            ending = Ending::Reboot { kexec: true };
        }
        self.stop_services(vm, ending, actor)
    }

    fn stop_services(&mut self, vm: u32, mut ending: Ending, actor: String) -> Option<()> {
        if matches!(ending, Ending::Reset { graceful: true, .. })
            && self.os(vm)?.is_control_plane()
            && let Err(why) = self.leave_etcd(vm)
        {
            self.print(vm, format!("reset sequence: failed to leave cluster: {why}"));
            ending = Ending::Reboot { kexec: true };
        }
        self.count_disruption(vm);
        let (due, os) = (Instant::now() + self.beat(), self.os_mut(vm)?);
        os.processes.clear();
        os.events.push(Event { what: Happening::Task("stopAllServices"), actor });
        (os.services_up, os.api_server_at, os.kubelet) = (false, None, None);
        if os.is_control_plane() {
            os.etcd = Service::Finished;
        }
        os.next_step = Some((due, Step::Finish(ending)));
        Some(())
    }

    fn finish(&mut self, vm: u32, ending: Ending) -> Option<()> {
        let os = self.os(vm)?;
        let (disk, can_kexec) = (os.disk, !os.image.secure_boot);
        if let Ending::Reset { wipe, .. } = ending
            && let Some(disk) = disk.and_then(|disk| self.pve.volumes.get_mut(&disk))
        {
            match (wipe, &mut disk.system) {
                (Wipe::Partitions { state, ephemeral, etcd }, Some(system)) => {
                    system.config.take_if(|_| state);
                    system.platform.take_if(|_| state);
                    system.etcd.take_if(|_| etcd);
                    system.snapshot.take_if(|_| ephemeral);
                }
                _ => (disk.system, disk.bytes) = Default::default(),
            }
        }
        let kexec = match ending {
            Ending::PowerOff { .. } | Ending::Reset { reboot: false, .. } => {
                self.power_off(vm, Cause::Api);
                return Some(());
            }
            // The call was answered long ago, so after a failure the node just comes back as it was.
            Ending::Upgrade { image, kexec } => {
                self.run_upgrade(vm, self.as_installed(vm, *image, true)).is_ok() && kexec
            }
            Ending::Reboot { kexec } => kexec,
            Ending::Reset { .. } => true,
        };
        self.count_reboot(vm);
        self.restart(vm, disk.filter(|_| can_kexec && kexec));
        Some(())
    }
}
