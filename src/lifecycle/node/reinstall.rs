//! Installing Talos anew on a VM that stays, with its MACs, its address and its data disks.
//!
//! The node leaves as one that is deleted does, and comes back as a new one does, all in one turn. Its marker stays that of
//! a finished node, so nothing ever takes its VM for one that may be built again. One that was cut off starts over.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures::future::BoxFuture;

use super::boot::bring_up;
use super::create::{creation, first_seed, make_room};
use super::remove::{Return, leave_and_return};
use super::update::{Mode, Update};
use crate::lifecycle::cluster::{Permit, View, components, nodes};
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm};
use crate::lifecycle::decide::Mandate;
use crate::lifecycle::operation::{Operation, not_yet};
use crate::lifecycle::spec::{
    Drift, INSTALLER_DRIVE, Marker, Memo, NetworkSource, NodeSpec, Reinstall, SEED_DRIVE, VmSpec,
};
use crate::lifecycle::{Error, Finding, Subject, Unplanned, vm};
use crate::proxmox::ConfigEdit;
use crate::talos::config::Role;
use crate::talos::factory::Platform;

const EFI_DISK: &str = "efidisk0";
/// How long a drained node gets to stop its services.
const SHUTDOWN: Duration = Duration::from_secs(120);

/// What only a look at its VM shows to stand in the way.
pub async fn obstacles_to_reinstall(
    found: &Found,
    (known, wanted): (&NodeSpec, &NodeSpec),
) -> Result<Vec<Finding>, Error> {
    let erased = [known.vm.hardware.disk.key(), EFI_DISK.to_owned()];
    let mut findings = vm::held_by_snapshots(found, &erased[..1 + usize::from(boots_otherwise(known, wanted))]).await?;
    let is_disk = |key: &&str| found.config.get(key).is_some() && found.config.cdroms().all(|(drive, _)| drive != *key);
    findings.extend([INSTALLER_DRIVE, SEED_DRIVE].into_iter().filter(is_disk).map(|key| {
        let detail = format!(
            "{} has a disk at {key}, where a new installation needs a drive. `-replace` the node instead.",
            found.vm
        );
        Finding::error(Subject::Whole, "The node cannot be reinstalled", detail)
    }));
    Ok(findings)
}

fn boots_otherwise(known: &NodeSpec, wanted: &NodeSpec) -> bool {
    let boot = |node: &NodeSpec| (node.vm.hardware.settings.firmware, node.image.build.secure_boot);
    boot(known) != boot(wanted)
}

struct Reinstalling<'a> {
    update: Update<'a>,
    mandate: Mandate,
    /// What its marker is to say.
    record: Reinstall,
    /// The configuration that a new VM would get.
    fresh: ConfigEdit,
    /// Whether the keys that its firmware has enrolled may be others than it needs.
    renews_firmware: bool,
    /// It is off, and still has its old installation.
    is_stranded: AtomicBool,
}

impl Update<'_> {
    pub(super) async fn reinstall(self, dc: &Datacenter, op: &Operation, mandate: Mandate) -> Result<(), Error> {
        let Self { known, wanted, memo, .. } = self;
        let found = dc.index.require(self.vm).await?;
        let owned = self.restore_marker(dc, op, &found).await?;
        let (config, generation) =
            (wanted.render().map_err(Error::Refused)?.0, wanted.install_generation.to_be_bytes());
        let recipe = wanted.vm.recipe(&[&wanted.seed(&config).to_iso()?, &generation]);
        let earlier = owned.marker.unsettled_reinstall(&memo.revision);
        if !earlier.is_some_and(|earlier| earlier.is_done && earlier.recipe == recipe) {
            self.require_planned_host(&owned, mandate)?;
            if let obstacles @ [_, ..] = &obstacles_to_reinstall(&found, (known, wanted)).await?[..] {
                return Err(Error::Refused(obstacles.to_vec()));
            }
            let without_disk = &Memo { drift: [&memo.drift[..], &[Drift::Reinstall]].concat(), ..memo.clone() };
            vm::prepare(dc, op, (&found, &owned), (&known.blueprint(), &wanted.vm), without_disk).await?;
            // Only this platform reads a seed. The installer brings an adopted node's own back.
            let mut first_boot = wanted.clone();
            first_boot.image.build.platform = Platform::NoCloud;
            let reinstalling = Reinstalling {
                update: self,
                mandate,
                renews_firmware: boots_otherwise(known, wanted)
                    || earlier.is_some_and(|earlier| earlier.recipe != recipe),
                record: Reinstall { after: memo.revision.clone(), recipe, is_done: false },
                fresh: creation(dc, op, &first_boot).await?,
                is_stranded: AtomicBool::new(false),
            };
            let outcome = leave_and_return(dc, op, &wanted.cluster, (&owned, memo), &reinstalling).await;
            if reinstalling.is_stranded.load(Relaxed) {
                let tried = &NodeSpec { vm: self.around_boot_disk(), ..known.clone() };
                op.recover(&known.hostname, Box::pin(Update { wanted: tried, ..self }.put_back(dc, op))).await;
            }
            outcome?;
        }
        // A cloud-init drive could not stand beside the seed, and comes back with a restart.
        let restart = wanted.network_source() == NetworkSource::Drive;
        let mandate = Mandate { restart, outage: true, migration: mandate.migration, ..Mandate::default() };
        let update = Update { known: wanted, address: None, memo: &Memo::default(), mode: Mode::Edit, ..self };
        update.carry_out(dc, op, mandate).await
    }

    /// A VM that someone has moved since the plan is not moved back unannounced.
    fn require_planned_host(&self, owned: &OwnedVm, mandate: Mandate) -> Result<(), Error> {
        match mandate.migration || self.wanted.vm.may_stay_on(&owned.vm.host) {
            true => Ok(()),
            false => Err(Error::Unplanned(self.known.hostname.clone(), Unplanned::Migration)),
        }
    }

    /// Its VM with every edit but those that the new boot disk brings.
    fn around_boot_disk(&self) -> VmSpec {
        let (mut vm, was) = (self.wanted.vm.clone(), &self.known.vm.hardware);
        (vm.hardware.disk.size_gib, vm.hardware.settings.firmware) = (was.disk.size_gib, was.settings.firmware);
        vm
    }
}

impl Return for Reinstalling<'_> {
    fn check(&self, owned: &OwnedVm) -> Result<(), Error> {
        self.update.require_planned_host(owned, self.mandate)
    }

    fn come_back<'a>(&'a self, permit: &'a Permit<'_>, view: &'a View) -> BoxFuture<'a, Result<(), Error>> {
        Box::pin(self.install_anew(permit, view))
    }
}

impl Reinstalling<'_> {
    async fn install_anew(
        &self,
        permit @ Permit { dc, op, cluster, .. }: &Permit<'_>,
        view: &View,
    ) -> Result<(), Error> {
        let (update @ Update { known, wanted, .. }, old) = (&self.update, &view.owned);
        let vacancies = &dc.clusters.get(cluster.id()).vacancies;
        vacancies.vacate(&old.marker.hostname, Some((&wanted.hostname, wanted.role)));
        let arrival = vacancies.arrive(&wanted.hostname, wanted.role);

        op.step(format!("shutting down {}", old.vm));
        old.vm.shut_down(SHUTDOWN).await?;
        let (found, specs) = (dc.index.require(update.vm).await?, (&known.vm, &update.around_boot_disk()));
        let reshaped = vm::reshape(dc, op, (&found, old), specs, None).await.inspect_err(|error| {
            let is_refusal = !matches!(error, Error::Proxmox(error) if error.is_uncertain() || error.is_undelivered());
            self.is_stranded.store(is_refusal && old.marker.unsettled_reinstall(&self.record.after).is_none(), Relaxed);
        })?;
        if view.listing.is_bootstrapped(&cluster.id()) {
            nodes::forget(dc, op, cluster, &old.marker.hostname, |_| true).await?;
        }

        let image = dc.image_label(&wanted.blueprint()).await?;
        let begin = |marker: &mut Marker| {
            (marker.reinstall, marker.step) = (Some(self.record.clone()), view.step.clone());
            (marker.hostname, marker.address) = (wanted.hostname.clone(), wanted.static_address().or(marker.address));
            (marker.cluster, marker.image) = (Some(cluster.membership(wanted.role)), image.clone());
        };
        let owned = dc.index.update_marker(&reshaped, begin).await?;
        self.renew(op, &owned).await?;
        make_room(dc, op, wanted).await?;
        update.insert(dc, op, &owned, &first_seed(dc, op, wanted).await?).await?;
        let seeded =
            dc.index.cached(|listing| listing.owned.get(&owned.vm.id).cloned()).await?.unwrap_or(owned.clone());
        let address = bring_up(dc, op, wanted, seeded, arrival).await?;
        if wanted.role == Role::ControlPlane && view.etcd.members.is_some() {
            let look = |_| async {
                let node = cluster.talos()?.dial(address).await?;
                components::lag(cluster, &node, false).await.map_or(Ok(()), |lag| Err(not_yet(lag)))
            };
            op.wait(format!("the API server of {}", wanted.hostname)).until(look).await?;
        }
        let done = Reinstall { is_done: true, ..self.record.clone() };
        permit.release(&owned, |marker| (marker.reinstall, marker.step) = (Some(done.clone()), None)).await
    }
}

impl Reinstalling<'_> {
    async fn renew(&self, op: &Operation, OwnedVm { vm, .. }: &OwnedVm) -> Result<(), Error> {
        let live = vm.config().await?.unwrap_or_default();
        let (mut keys, drive) = (vec![INSTALLER_DRIVE, SEED_DRIVE], live.cloud_init_drive().map(|(key, _)| key));
        for key in
            drive.into_iter().chain(self.renews_firmware.then_some(EFI_DISK)).filter(|key| live.get(key).is_some())
        {
            vm.wipe_slot(key).await?;
        }
        let mut fresh = self.fresh.clone();
        if self.renews_firmware {
            keys.extend(["bios", EFI_DISK]);
            fresh
                .delete
                .extend((live.get("bios").is_some() && !fresh.set.contains_key("bios")).then(|| "bios".to_owned()));
        }
        self.update.renew_boot_disk(op, vm, fresh, &keys).await
    }
}
