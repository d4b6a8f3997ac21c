//! Carrying out what the planner has decided. No decision is made here.

use std::time::Duration;

use super::boot::remove_seed;
use super::create::creation;
use super::observe::{Comparison, Live};
use super::update::{Memory, Observation, Update};
use crate::lifecycle::cluster::{self, membership, nodes};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::planner::{Action, ConfigGap};
use crate::lifecycle::operation::Operation;
use crate::lifecycle::spec::{INSTALLER_DRIVE, Marker, Phase, SEED_DRIVE, Step};
use crate::lifecycle::{Error, vm};
use crate::nocloud::Seed;
use crate::proxmox::{ConfigEdit, VmConfig};
use crate::talos::api::{Applying, Stage, TalosError};
use crate::talos::factory::Install;

/// How long a drained node gets to stop its services.
const SHUTDOWN: Duration = Duration::from_secs(120);

impl Update<'_> {
    pub async fn act(
        &self,
        dc: &Datacenter,
        op: &Operation,
        action: Action,
        sight: &Observation,
        memory: &mut Memory,
    ) -> Result<(), Error> {
        let (cluster, Observation { owned, .. }, progress) = (&self.wanted.cluster, sight, &mut memory.progress);
        let live = || {
            sight
                .live
                .as_ref()
                .ok_or_else(|| Error::refused("The node does not answer", "It has stopped answering. Apply again."))
        };
        let migrates = action == Action::ConfigureVm && owned.vm.host != self.wanted.vm.host;
        if migrates || matches!(action, Action::Upgrade | Action::Reboot | Action::Stop | Action::Start) {
            self.eject_found_media(op, owned).await?;
        }
        match action {
            Action::Queue => progress.queued = true,
            Action::Claim => progress.claimed = cluster::claim(dc, cluster, owned, &step(sight)).await?.is_some(),
            Action::TakeLease => {
                dc.index.update_marker(owned, |marker| marker.lease = cluster::lease(dc)).await?;
                progress.claimed = true;
            }
            Action::Evict(id) => membership::evict(cluster, &sight.etcd, id).await?,
            Action::Pull => {
                let (image, (live, _)) = (&self.wanted.image, live()?);
                image.register(dc, op).await?;
                op.step(format!("pulling {}", image.installer));
                live.api.pull_installer(&live.version, &image.installer).await?;
                progress.pulled = true;
            }
            Action::Drain => {
                if sight.etcd.members.is_some() {
                    cluster::before_disruption(dc, op, cluster).await?;
                    cluster::drain(dc, op, cluster, owned, cluster.rollout.drain_timeout).await?;
                }
                progress.drained = true;
            }
            Action::Reconfigure => {
                let (live, Comparison { wanted, .. }) = live()?;
                op.step("applying its config");
                let is_applied = live.api.apply(wanted.text(), Applying::Now).await?;
                (memory.must_boot, progress.touched) = (!is_applied, progress.touched || is_applied);
            }
            Action::Upgrade | Action::Reboot | Action::Stop => {
                let has_restarted = self.restart(dc, op, action, sight, live()?).await?;
                progress.upgraded |= has_restarted && action == Action::Upgrade;
                progress.touched |= has_restarted;
            }
            Action::PowerOff => {
                op.step(format!("cutting the power of {}", owned.vm));
                owned.vm.shut_down(Duration::ZERO).await?;
            }
            Action::Start => {
                op.step(format!("starting {}", owned.vm));
                owned.vm.start().await?;
                progress.touched = true;
            }
            Action::ConfigureVm => {
                self.configure_vm(dc, op, sight).await?;
                memory.vm_configured = true;
            }
            Action::Rebuild => {
                self.rebuild(dc, op, sight).await?;
                memory.vm_configured = true;
            }
            Action::SetLabels => {
                nodes::set_labels(op, cluster, self.known, self.wanted).await?;
                memory.labelled = true;
            }
            Action::Release => {
                self.release(dc, op, sight).await?;
                progress.claimed = false;
            }
        }
        Ok(())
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
        dc: &Datacenter,
        op: &Operation,
        action: Action,
        sight: &Observation,
        (live, comparison): &(Live, Comparison),
    ) -> Result<bool, Error> {
        let (owned, image) = (&sight.owned, &self.wanted.image);
        let begin = |marker: &mut Marker| {
            marker.step = Some(Step {
                phase: Phase::Restarting,
                boot_id: live.boot_id.clone(),
                ..marker.step.take().unwrap_or_else(|| step(sight))
            });
        };
        dc.index.update_marker(owned, begin).await?;
        if matches!(comparison.gap, ConfigGap::Live | ConfigGap::AtBoot) {
            op.step("staging its config");
            live.api.apply(comparison.wanted.text(), Applying::AtBoot).await?;
        }
        let called = match action {
            Action::Stop => {
                op.step(format!("shutting down {}", owned.vm));
                return Ok(owned.vm.shut_down(SHUTDOWN).await.map(|()| true)?);
            }
            Action::Upgrade => {
                op.step(format!("upgrading Talos {} -> {}", live.version, image.build.version));
                let is_whole =
                    sight.etcd.voters().count() > 2 && sight.etcd.voters().all(|voter| sight.etcd.is_healthy(voter));
                live.api.upgrade(&live.version, &image.installer, !is_whole).await
            }
            _ => live.api.reboot().await,
        };
        let is_certain = match called {
            Err(TalosError::Unreachable(..)) => false,
            result => result.map(|()| true)?,
        };

        let wait = op.wait(format!("{} to reboot", self.wanted.hostname)).advising(self.wanted.boot_advice());
        loop {
            let Some(address) = owned.marker.address else { return Ok(true) };
            let ask = async {
                let node = self.wanted.cluster.talos()?.dial(address).await?;
                Ok::<_, Error>((node.boot_id().await?, node.stage().await?))
            };
            match ask.await {
                Ok((boot_id, _)) if boot_id != live.boot_id => return Ok(true),
                Ok((_, Stage::Running)) if !is_certain && wait.elapsed() > op.patience(Duration::from_secs(10)) => {
                    return Ok(false);
                }
                Ok(_) => wait.not_yet("it is still in the old boot").await,
                // DHCP may give it another address, which only the next look finds.
                Err(_) if self.wanted.static_address().is_none() && is_certain => return Ok(true),
                Err(error) => wait.not_yet(error).await,
            }
        }
    }

    /// Makes the VM's changes. Those that need it off are asked for only while it is.
    async fn configure_vm(
        &self,
        dc: &Datacenter,
        op: &Operation,
        Observation { found, owned, .. }: &Observation,
    ) -> Result<(), Error> {
        let specs = (&self.known.vm, &self.wanted.vm);
        let owned = vm::reshape(dc, op, (found, owned), specs, Some(&self.wanted.image)).await?;
        if !self.is_adoption && !self.wanted.drive_edit(&found.config).is_empty() {
            owned.vm.edit(|live| self.wanted.drive_edit(live)).await?;
        }
        if self.needs_seed(&owned) {
            self.insert(dc, op, &owned, &self.wanted.network_seed()).await?;
        } else if owned.marker.seed.is_some() && owned.vm.host != found.vm.host {
            self.insert(dc, op, &owned, &self.first_seed()?).await?;
        }
        Ok(())
    }

    /// For a worker that has never opened its API, and so can take its new config in no other way. It has never had a
    /// cluster to serve, so its boot disk holds nothing.
    async fn rebuild(&self, dc: &Datacenter, op: &Operation, sight: &Observation) -> Result<(), Error> {
        let node = self.wanted;
        dc.index.update_marker(&sight.owned, |marker| marker.step = Some(step(sight))).await?;
        let disk = node.vm.hardware.disk.key();
        let mut fresh = creation(dc, op, node).await?.set;
        self.configure_vm(dc, op, sight).await?;
        let owned = OwnedVm { vm: dc.proxmox.vm(node.vm.host.clone(), self.vm.id), marker: sight.owned.marker.clone() };
        op.step(format!("making a new boot disk for {}", owned.vm));
        owned.vm.wipe_slot(&disk).await?;

        fresh.retain(|key, _| [disk.as_str(), INSTALLER_DRIVE, "boot"].contains(&key.as_str()));
        let set = |live: &VmConfig| {
            if live.get(&disk).is_some() { Default::default() } else { fresh.clone() }
        };
        owned.vm.edit(|live| ConfigEdit { set: set(live), delete: Vec::new() }).await?;
        vm::fit(op, &owned.vm, &node.vm, node.image.install == Install::DiskImage).await?;
        self.insert(dc, op, &owned, &self.first_seed()?).await
    }

    fn first_seed(&self) -> Result<Seed, Error> {
        Ok(self.wanted.seed(&self.wanted.render().map_err(Error::Refused)?.0))
    }

    async fn insert(&self, dc: &Datacenter, op: &Operation, owned: &OwnedVm, seed: &Seed) -> Result<(), Error> {
        let OwnedVm { vm, marker } = vm::store_seed(dc, op, owned, &self.wanted.blueprint(), (seed, false)).await?;
        op.step(format!("inserting the seed into {vm}"));
        Ok(vm.edit(|_| ConfigEdit::default().with_cdrom(SEED_DRIVE, marker.seed.as_ref())).await?)
    }

    async fn release(&self, dc: &Datacenter, op: &Operation, sight: &Observation) -> Result<(), Error> {
        let mut owned = sight.owned.clone();
        if let (Some(_), Some(_), Some(address)) = (&sight.live, &owned.marker.seed, owned.marker.address) {
            owned = remove_seed(dc, op, &self.wanted.cluster, owned, address, &self.wanted.boot_advice()).await?;
        }
        let mut kept = owned.marker.step.clone().filter(|step| step.cordoned);
        if kept.is_some() && self.wanted.vm.started && sight.etcd.members.is_some() {
            cluster::uncordon(op, &self.wanted.cluster, &self.wanted.hostname).await?;
            kept = None;
        }
        // A node that is meant to be off keeps its cordon, and the step that says whose it is.
        let kept = kept.map(|step| Step { phase: Phase::Parked, ..step }).filter(|_| !self.wanted.vm.started);
        let contract = self.wanted.cluster.membership(self.wanted.role);
        let clear = |marker: &mut Marker| {
            (marker.step, marker.lease, marker.cluster) = (kept.clone(), None, Some(contract.clone()))
        };
        dc.index.update_marker(&owned, clear).await.map(drop)
    }
}

/// The record of how a node was before anything was done to it.
fn step(Observation { live, etcd, .. }: &Observation) -> Step {
    let live = live.as_ref().map(|(live, _)| live);
    Step {
        phase: Phase::Begun,
        boot_id: live.map(|live| live.boot_id.clone()).unwrap_or_default(),
        had_quorum: etcd.members.is_some(),
        tolerated: live.iter().flat_map(|live| &live.unmet).map(|unmet| unmet.name.clone()).collect(),
        cordoned: false,
    }
}
