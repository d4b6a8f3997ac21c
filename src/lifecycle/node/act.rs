//! Carrying out what the planner has decided. No decision is made here.

use std::time::Duration;

use super::boot::remove_seed;
use super::create::{creation, first_seed};
use super::look::Observation;
use super::observe::{Comparison, Live};
use super::reboot::await_reboot;
use super::update::{Memory, Mode, Update};
use crate::lifecycle::cluster::components::{self, Applied, Restarts};
use crate::lifecycle::cluster::{Drained, Permit, View, nodes};
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::decide::Hold;
use crate::lifecycle::decide::planner::{Action, ConfigGap, Presence};
use crate::lifecycle::error::Subject;
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{INSTALLER_DRIVE, Phase, SEED_DRIVE, Step, free_drive};
use crate::lifecycle::{Error, vm};
use crate::nocloud::Seed;
use crate::proxmox::{ConfigEdit, Vm, VmConfig};
use crate::talos::api::{Applying, TalosError};
use crate::talos::factory::Install;
use crate::talos::version::TalosVersion;

/// How long a drained node gets to stop its services.
const SHUTDOWN: Duration = Duration::from_secs(120);

impl Update<'_> {
    pub(super) async fn act(
        &self,
        permit: &Permit<'_>,
        action: Action,
        view: &View,
        seen: &Observation,
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let (Permit { dc, op, cluster, .. }, owned, progress) = (permit, &view.owned, &mut memory.progress);
        let silence = || Error::refused("The node does not answer", "It has stopped answering. Apply again.");
        let live = || seen.live.as_ref().ok_or_else(silence);
        let migrates = action == Action::ConfigureVm && !self.wanted.vm.may_stay_on(&owned.vm.host);
        let upgrades = matches!(action, Action::Upgrade | Action::UpgradeAndStop);
        if migrates || upgrades || matches!(action, Action::Reboot | Action::Stop | Action::Start) {
            self.eject_found_media(op, owned).await?;
        }
        let is_ours_to_start = seen.presence == Presence::Off && owned.marker.is_mid_step();
        let strands = |error: &Error| match error {
            Error::Proxmox(error) => is_ours_to_start && !error.is_uncertain() && !error.is_undelivered(),
            _ => is_ours_to_start,
        };
        match action {
            Action::Check => {
                dc.require_now(&self.wanted.vm.host, self.wanted.vm.requisites()).await?;
                progress.checked = true;
            }
            Action::Pull => memory.pulled = Some(self.pull(dc, op, &live()?.0).await?),
            Action::Prefetch => {
                memory.pulled = self.pull(dc, op, &live()?.0).await.ok();
                permit.await_turn(&owned.marker, true).await?;
            }
            Action::Drain => {
                if permit.has_api(&view.etcd).await? {
                    permit.snapshot().await?;
                    memory.has_pods = permit.drain(owned, cluster.rollout.drain_timeout).await? == Drained::InPart;
                }
                progress.drained = true;
            }
            Action::Reconfigure => {
                let (live, comparison) = live()?;
                let expected = if seen.gaps.components { Restarts::Something } else { Restarts::Nothing };
                let applied = components::apply(op, &live.api, comparison.wanted.text(), expected).await?;
                memory.must_boot = applied == Applied::Not;
                memory.pods_restart |= applied == Applied::ToPods;
                progress.touched |= applied != Applied::Not;
            }
            Action::Upgrade | Action::UpgradeAndStop | Action::Reboot | Action::Stop => {
                if let Some(address) = owned.marker.address.filter(|_| seen.gaps.second_boot) {
                    remove_seed(dc, op, cluster, owned.clone(), address, &self.wanted.boot_advice()).await?;
                }
                let has_restarted = self.restart(permit, (action, memory.has_pods), view, live()?).await?;
                memory.booted_twice |= has_restarted && seen.gaps.second_boot;
                if has_restarted && upgrades {
                    memory.installed = Some(live()?.0.next_image(self.wanted).build.version);
                }
                progress.touched |= has_restarted;
            }
            Action::PowerOff => {
                op.step(format!("cutting the power of {}", owned.vm));
                owned.vm.shut_down(Duration::ZERO).await?;
            }
            Action::Start => {
                op.step(format!("starting {}", owned.vm));
                owned.vm.start().await.map_err(Error::from).inspect_err(|error| memory.is_stranded = strands(error))?;
                progress.touched = true;
            }
            Action::ConfigureVm => {
                let configured = self.configure_vm(dc, op, &seen.found, owned).await;
                configured.inspect_err(|error| memory.is_stranded = strands(error))?;
                memory.vm_configured = true;
            }
            Action::Rebuild => {
                self.rebuild(dc, op, &seen.found, view).await?;
                memory.vm_configured = true;
            }
            Action::SetLabels => {
                nodes::set_labels(op, self.known, self.wanted).await?;
                memory.labelled = true;
            }
            Action::Release => {
                if let Some((live, _)) = seen.live.as_ref().filter(|_| memory.installed.is_some()) {
                    let mut faults = self.wanted.check_boot(&live.api).await.into_iter().flatten();
                    memory.unheeded = faults.find(|fault| fault.subject == Subject::Setting("kernel_args"));
                }
                self.release(permit, view, seen).await?;
                progress.released = true;
            }
        }
        Ok(())
    }

    /// Returns the release of the installer, and the boot that has it now.
    async fn pull(&self, dc: &Datacenter, op: &Operation, live: &Live) -> Result<(TalosVersion, String), Error> {
        let image = live.next_image(self.wanted);
        image.register(dc, op).await?;
        op.step(format!("pulling {}", image.installer));
        live.api.pull_installer(&live.version, &image.installer).await?;
        Ok((image.build.version, live.boot_id.clone()))
    }

    /// An adopted VM may still hold the ISO that it was installed from. That halts Talos if it boots first, and blocks a
    /// migration or, once its file is deleted, a start.
    async fn eject_found_media(&self, op: &Operation, OwnedVm { vm, marker }: &OwnedVm) -> Result<(), Error> {
        if self.wanted.adopted.is_none() {
            return Ok(());
        }
        op.step(format!("ejecting the ISOs of {vm}"));
        Ok(vm.eject(|file| marker.seed.as_ref() != Some(file)).await?)
    }

    /// Stages the config and takes the node down. Returns whether it went: a call can get lost.
    async fn restart(
        &self,
        permit @ Permit { op, cluster, .. }: &Permit<'_>,
        (action, has_pods): (Action, bool),
        view: &View,
        (live, comparison): &(Live, Comparison),
    ) -> Result<bool, Error> {
        let (owned, image) = (&view.owned, &live.next_image(self.wanted));
        permit.begin_restart(view, &live.boot_id).await?;
        let upgrades = matches!(action, Action::Upgrade | Action::UpgradeAndStop);
        let active = live.active(&self.wanted.hostname)?;
        if let Some(config) = active.for_installer(comparison.wanted.config(), &image.kernel_args).filter(|_| upgrades)
        {
            op.step("giving its installer the kernel arguments");
            live.api.apply(&config.to_yaml(), Applying::Now).await?;
        }
        if matches!(comparison.gap, ConfigGap::Live | ConfigGap::AtBoot) {
            op.step("staging its config");
            live.api.apply(comparison.wanted.text(), Applying::AtBoot).await?;
        }
        if action == Action::UpgradeAndStop {
            op.step(format!("upgrading Talos {} -> {}", live.version, image.build.version));
            match live.api.install(&image.installer).await {
                Err(TalosError::Unreachable(..)) => return Ok(false),
                installed => installed?,
            }
        }
        if has_pods && permit.has_api(&view.etcd).await? {
            permit.drain(owned, cluster.rollout.drain_timeout).await?;
        }
        let called = match action {
            Action::Stop | Action::UpgradeAndStop => {
                op.step(format!("shutting down {}", owned.vm));
                return Ok(owned.vm.shut_down(SHUTDOWN).await.map(|()| true)?);
            }
            Action::Upgrade => {
                op.step(format!("upgrading Talos {} -> {}", live.version, image.build.version));
                let is_whole =
                    view.etcd.voters().count() > 2 && view.etcd.voters().all(|voter| view.etcd.is_healthy(voter));
                live.api.upgrade(&live.version, &image.installer, !is_whole).await
            }
            _ => live.api.reboot().await,
        };
        let Some(address) = owned.marker.address else { return Ok(called.map(|()| true)?) };
        let wait = op.wait(format!("{} to reboot", self.wanted.hostname)).advising(self.wanted.boot_advice());
        await_reboot(wait, cluster, (address, self.wanted.static_address().is_none()), &live.boot_id, called).await
    }

    /// Makes the VM's changes. Those that need it off are asked for only while it is.
    async fn configure_vm(&self, dc: &Datacenter, op: &Operation, found: &Found, owned: &OwnedVm) -> Result<(), Error> {
        let specs = (&self.known.vm, &self.wanted.vm);
        let owned = vm::reshape(dc, op, (found, owned), specs, Some(&self.wanted.image)).await?;
        if !matches!(self.mode, Mode::Adoption | Mode::Hold)
            && !self.wanted.drive_edit(self.known, &found.config).is_empty()
        {
            owned.vm.edit(|live| self.wanted.drive_edit(self.known, live)).await?;
        }
        if self.needs_seed(&owned) {
            self.insert(dc, op, &owned, &self.wanted.network_seed()).await?;
        } else if owned.marker.seed.is_some() && owned.vm.host != found.vm.host {
            self.insert(dc, op, &owned, &first_seed(dc, op, self.wanted).await?).await?;
        }
        // Its VM is off by now, and comes back there.
        let is_due = self.is_renumbered() || self.mode == Mode::WayBack;
        if let Some(address) = self.wanted.static_address().filter(|_| is_due) {
            dc.index.update_marker(&owned, |marker| marker.address = Some(address)).await?;
        }
        Ok(())
    }

    /// For a worker that has never opened its API, and so can take its new config in no other way. It has never had a
    /// cluster to serve, so its boot disk holds nothing.
    async fn rebuild(&self, dc: &Datacenter, op: &Operation, found: &Found, view: &View) -> Result<(), Error> {
        let node = self.wanted;
        dc.index.update_marker(&view.owned, |marker| marker.step = view.step.clone()).await?;
        let fresh = creation(dc, op, node).await?;
        self.configure_vm(dc, op, found, &view.owned).await?;
        let owned = OwnedVm { vm: dc.index.require(self.vm).await?.vm, marker: view.owned.marker.clone() };
        self.renew_boot_disk(op, &owned.vm, fresh, &[INSTALLER_DRIVE]).await?;
        self.insert(dc, op, &owned, &first_seed(dc, op, node).await?).await
    }

    /// Erases the boot disk of a VM that is off. It gets a new one, and these `keys` too, as a `fresh` VM would.
    pub(super) async fn renew_boot_disk(
        &self,
        op: &Operation,
        vm: &Vm,
        mut fresh: ConfigEdit,
        keys: &[&str],
    ) -> Result<(), Error> {
        let (node, disk) = (self.wanted, self.wanted.vm.hardware.disk.key());
        op.step(format!("making a new boot disk for {vm}"));
        vm.wipe_slot(&disk).await?;
        fresh.set.retain(|key, _| *key == disk || key == "boot" || keys.contains(&key.as_str()));
        vm.edit(|live| if live.get(&disk).is_some() { ConfigEdit::default() } else { fresh.clone() }).await?;
        vm::fit(op, vm, &node.vm, node.image.install == Install::DiskImage).await
    }

    pub(super) async fn insert(
        &self,
        dc: &Datacenter,
        op: &Operation,
        owned: &OwnedVm,
        seed: &Seed,
    ) -> Result<(), Error> {
        let OwnedVm { vm, marker } = vm::store_seed(dc, op, owned, &self.wanted.blueprint(), (seed, false)).await?;
        op.step(format!("inserting the seed into {vm}"));
        let load = |live: &VmConfig| {
            let (edit, holder) =
                (ConfigEdit::default(), live.cdroms().find(|(_, medium)| *medium == marker.seed && medium.is_some()));
            let key = holder.map_or(free_drive(live, &edit, SEED_DRIVE), |(key, _)| key);
            edit.with_cdrom(key, marker.seed.as_ref())
        };
        Ok(vm.edit(load).await?)
    }

    async fn release(&self, permit: &Permit<'_>, view: &View, seen: &Observation) -> Result<(), Error> {
        let mut owned = view.owned.clone();
        if let (Some(_), Some(_), Some(address)) = (&seen.live, &owned.marker.seed, owned.marker.address) {
            owned =
                remove_seed(permit.dc, permit.op, permit.cluster, owned, address, &self.wanted.boot_advice()).await?;
        }
        let mut kept = owned.marker.step.clone().filter(|step| step.cordoned);
        if kept.is_some() && self.wanted.vm.started && permit.has_api(&view.etcd).await? {
            if let Some(alarm) = view.etcd.alarms.first() {
                let detail = format!("{} stays cordoned, since {}.", self.wanted.hostname, Hold::Alarm(alarm.clone()));
                return Err(Error::refused("etcd has an alarm", detail));
            }
            permit.uncordon(&self.wanted.hostname).await?;
            kept = None;
        }
        // A node that is meant to be off keeps its cordon, and the step that says whose it is. So does one that has no
        // API to lift it yet, and the next plan shows that.
        let kept = kept.map(|step| Step { phase: Phase::Parked, ..step });
        let contract = self.wanted.cluster.membership(self.wanted.role);
        permit.release(&owned, |marker| (marker.step, marker.cluster) = (kept.clone(), Some(contract.clone()))).await
    }
}
