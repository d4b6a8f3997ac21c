//! One look at a node that is being changed, and at its cluster.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use futures::future::OptionFuture;

use super::boot::{leased_address, remove_seed};
use super::health::{Watch, step};
use super::observe::{Comparison, Live};
use super::update::{Memory, Mode, Update};
use crate::kubernetes::Node;
use crate::lifecycle::cluster::{Permit, View, etcd, nodes};
use crate::lifecycle::datacenter::{Datacenter, Found, OwnedVm, VmListing};
use crate::lifecycle::decide::diff;
use crate::lifecycle::decide::diff::{Edit, Effect};
use crate::lifecycle::decide::etcd::{Condition, Etcd};
use crate::lifecycle::decide::planner::{ConfigGap, Gaps, Presence};
use crate::lifecycle::operation::{Ahead, Operation};
use crate::lifecycle::spec::{Bootstrap, Drift, Marker, NetworkSource, NodeSpec, Phase, Stage, Step, unset_mtu};
use crate::lifecycle::{Error, Subject, vm};
use crate::talos::api::TalosError;
use crate::talos::config::Role;

/// How long one reading of a look counts while another has yet to come in.
const FRESH: Duration = Duration::from_millis(250);

/// What a look shows of the node itself.
pub struct Observation {
    pub found: Found,
    pub live: Option<(Live, Comparison)>,
    pub presence: Presence,
    pub gaps: Gaps,
}

impl Update<'_> {
    pub(super) async fn look(
        &self,
        permit: &Permit<'_>,
        memory: &Memory,
        is_waiting: bool,
    ) -> Result<(View, Observation), Error> {
        let (Permit { dc, op, .. }, cluster, node) = (permit, &self.wanted.cluster, self.wanted);
        let (began, expected) = (Instant::now(), self.address.filter(|_| node.role == Role::Worker));
        let ask_node = async {
            let mut early = Ahead::new(async { Some(Live::read(cluster, expected?).await) });
            let (found, is_running) = early.beside(dc.index.require_with_power(self.vm)).await?;
            let marked = self.restore_marker(dc, op, &found).await?;
            let counts = is_running && self.address_by(&marked.marker) == expected && began.elapsed() < FRESH;
            let early = OptionFuture::from(counts.then(|| early.answer())).await.flatten().flatten();
            let (owned, answer) = match is_running {
                true => self.reach(dc, op, (marked, early), memory.progress.touched).await?,
                false => (marked, None),
            };
            Ok::<_, Error>((found, is_running, owned, answer))
        };
        let ask_cluster = async |own: Option<&OwnedVm>| {
            let mut listing = permit.listing(is_waiting).await?;
            listing.owned.extend(own.map(|own| (own.vm.id, own.clone())));
            let etcd = etcd::observe(dc, cluster, &listing).await?;
            Ok::<_, Error>((listing, etcd, Instant::now()))
        };
        // A control plane's part in etcd is read after its boot id, or it could be that of the boot before.
        let meanwhile = OptionFuture::from((node.role == Role::Worker).then(|| ask_cluster(None)));
        let (seen, meanwhile) = tokio::join!(ask_node, meanwhile);
        let (found, is_running, owned, answer) = seen?;
        let (listing, etcd) = match meanwhile.transpose()? {
            Some((mut listing, etcd, ended)) if ended.elapsed() < FRESH && !owned.marker.is_control_plane() => {
                listing.owned.insert(self.vm.id, owned.clone());
                (listing, etcd)
            }
            _ => ask_cluster(Some(&owned)).await.map(|(listing, etcd, _)| (listing, etcd))?,
        };

        let (presence, live) = match answer {
            None if !is_running => (Presence::Off, None),
            None => (Presence::Unreachable("it has no address".to_owned()), None),
            Some(Ok(live)) => {
                let mut comparison = live.compare(node)?;
                live.guard(node, &comparison)?;
                live.guard_etcd(node).await?;
                if self.mode == Mode::Hold {
                    comparison = live.without_boot(&node.hostname, comparison)?;
                }
                (self.health(&live, &owned, &etcd, memory).await, Some((live, comparison)))
            }
            Some(Err(error)) => (self.absence(&error, &owned, &listing, &etcd, memory).await?, None),
        };
        let gaps = self.gaps(&found, &owned, &listing, live.as_ref(), memory);
        let step = Some(step(live.as_ref().map(|(live, _)| live), &etcd));
        let is_exclusive = node.role == Role::ControlPlane && etcd.is_fragile();
        Ok((View { owned, listing, etcd, step, is_exclusive }, Observation { found, live, presence, gaps }))
    }

    /// Writes a marker from the state if someone has erased it. Its Node tells whether it has a cordon of ours.
    pub(super) async fn restore_marker(
        &self,
        dc: &Datacenter,
        op: &Operation,
        found: &Found,
    ) -> Result<OwnedVm, Error> {
        let (NodeSpec { cluster, hostname, .. }, vm) = (self.wanted, found.vm.clone());
        if let Some(marker) = found.notes.marker.clone() {
            return Ok(OwnedVm { vm, marker });
        }
        let mut marker = self.wanted.lost_marker(self.vm, &found.config);
        let registered = cluster.kubernetes()?.nodes().await.ok();
        let is_bootstrapped = registered.is_some() || dc.index.is_bootstrapped(cluster).await?;
        (marker.address, marker.bootstrap) = (self.address, is_bootstrapped.then_some(Bootstrap::Done));
        if nodes::find(&registered.unwrap_or_default(), hostname).is_some_and(Node::has_our_cordon) {
            let (phase, tolerated) = (Phase::Begun, vec!["nodeReady".to_owned()]);
            marker.step = Some(Step { phase, boot_id: String::new(), had_quorum: true, tolerated, cordoned: true });
        }
        // With nothing to serve it, a worker that still has its seed has never opened its API.
        if marker.seed.is_some() && !is_bootstrapped && self.wanted.role == Role::Worker {
            marker.stage = Stage::Waiting;
        }
        vm::outlast_lock(op, &vm, &found.config).await?;
        dc.index.update_marker(&OwnedVm { vm, marker }, |_| {}).await
    }

    /// Where to ask for it first.
    fn address_by(&self, marker: &Marker) -> Option<IpAddr> {
        let arrived = marker.address.filter(|_| marker.address == self.wanted.static_address());
        arrived.or(self.address).or(marker.address)
    }

    /// Asks the node, unless it has been asked `early`, and then wherever DHCP has put it. Once it has answered, its marker
    /// is brought up to date.
    async fn reach(
        &self,
        dc: &Datacenter,
        op: &Operation,
        (mut owned, early): (OwnedVm, Option<Result<Live, TalosError>>),
        is_touched: bool,
    ) -> Result<(OwnedVm, Option<Result<Live, TalosError>>), Error> {
        let (cluster, mut address) = (&self.wanted.cluster, self.address_by(&owned.marker));
        let read = async |address: Option<IpAddr>| Some(Live::read(cluster, address?).await);
        let mut answer = if early.is_some() { early } else { read(address).await };
        if !matches!(answer, Some(Ok(_))) && self.wanted.static_address().is_none() {
            let leased = leased_address(self.wanted, &owned.vm).await;
            if leased.is_some() && leased != address {
                (address, answer) = (leased, read(leased).await);
            }
        }
        if let (Some(Ok(_)), Some(address)) = (&answer, address) {
            if owned.marker.address != Some(address) {
                owned = dc.index.update_marker(&owned, |marker| marker.address = Some(address)).await?;
            }
            // Talos remembers what a seed has told it, so one that no step speaks of has done its work.
            let is_left_over = owned.marker.step.is_none() && self.memo.has(&Drift::SeedLeft);
            if owned.marker.stage == Stage::Waiting || (owned.marker.seed.is_some() && is_left_over && !is_touched) {
                owned = remove_seed(dc, op, cluster, owned, address, &self.wanted.boot_advice()).await?;
            }
        }
        Ok((owned, answer))
    }

    async fn health(&self, live: &Live, owned: &OwnedVm, etcd: &Etcd, memory: &Memory) -> Presence {
        let (step, is_resumed) = (owned.marker.step.as_ref(), self.memo.has(&Drift::Step));
        let watch = Watch {
            has_news: memory.progress.touched || is_resumed,
            // An earlier run may have got no further than to apply a config.
            pods_may_be_old: memory.pods_restart || (is_resumed && step.is_some_and(|step| step.phase == Phase::Begun)),
            // A Talos with the agent never ends a boot without its channel, which a stopped VM loses before the upgrade.
            may_hang: !self.wanted.vm.hardware.settings.agent && live.runs_other_system(self.wanted),
        };
        let member = etcd.member(&self.wanted.hostname).filter(|_| self.is_renumbered() && memory.vm_configured);
        match live.health(&self.wanted.cluster, &owned.marker, etcd, watch).await {
            Presence::Up(None)
                if member.zip(owned.marker.address).is_some_and(|(own, at)| !own.addresses.contains(&at)) =>
            {
                Presence::Up(Some("etcd still has its old address".to_owned()))
            }
            presence => presence,
        }
    }

    async fn absence(
        &self,
        error: &TalosError,
        owned: &OwnedVm,
        listing: &VmListing,
        etcd: &Etcd,
        memory: &Memory,
    ) -> Result<Presence, Error> {
        let (marker, is_touched) = (&owned.marker, memory.progress.touched);
        if matches!(error, TalosError::Foreign(_)) && !is_touched {
            let detail = format!(
                "{} was left as it is: {error}. If it was rotated, give the cluster the new secrets as `machine_secrets`; \
                 if the node was reset, `-replace` it.",
                marker.hostname
            );
            return Err(Error::refused("The node has another CA", detail));
        }
        let is_known = |condition: &Condition| !matches!(condition, Condition::Unknown(_));
        let lacks_quorum = etcd.members.is_none() && etcd.machines.values().all(|machine| is_known(&machine.condition));
        let awaits_bootstrap = marker.stage == Stage::Waiting && !listing.is_bootstrapped(&self.wanted.cluster.id());
        let expects_quorum = marker.step.as_ref().is_some_and(|step| step.had_quorum);
        if self.wanted.role == Role::Worker && (awaits_bootstrap || (lacks_quorum && is_touched && !expects_quorum)) {
            return Ok(Presence::Closed);
        }
        let reached = match marker.address.filter(|_| !is_touched) {
            Some(address) => etcd::peers_reach(&self.wanted.cluster, listing, address, etcd::PEERS_PATIENCE).await,
            None => None,
        };
        Ok(if reached == Some(false) { Presence::Down } else { Presence::Unreachable(error.to_string()) })
    }

    fn gaps(
        &self,
        found: &Found,
        owned: &OwnedVm,
        listing: &VmListing,
        live: Option<&(Live, Comparison)>,
        memory: &Memory,
    ) -> Gaps {
        let (known, wanted, marker) = (self.known, self.wanted, &owned.marker);
        let seen = vm::observe(&known.vm, &wanted.vm, found);
        let edits = if memory.vm_configured { Vec::new() } else { diff::of_node_vm(&seen, wanted, &self.memo.limits) };
        let is_cold = |edit: &Edit| edit.effect == Effect::Restart || edit.subject == Subject::Setting("firmware");
        let awaits_bootstrap = marker.stage == Stage::Waiting && !listing.is_bootstrapped(&self.wanted.cluster.id());
        let is_outdated = || {
            let seed = |node: &NodeSpec| node.render().ok().map(|(config, _)| node.seed(&config));
            marker.step.is_some() || known.image.build != wanted.image.build || seed(known) != seed(wanted)
        };
        let gap = live.map_or(ConfigGap::None, |(_, comparison)| comparison.gap);
        let other_installer = (diff::has_other_installer(known, wanted) || self.memo.has(&Drift::HeldInstaller))
            && memory.installed.is_none();
        let has_other_network =
            self.needs_seed(owned) || !wanted.drive_edit(known, &found.config).is_empty() || self.is_renumbered();
        // What was changed in Proxmox since the plan waits for the next one, which names the reboot.
        let is_pending = (found.is_pending() && self.memo.drift.iter().any(Drift::takes_power_cycle))
            || self.memo.drift.iter().any(Drift::is_detachment);
        let has_other_labels = wanted.role == Role::Worker
            && (known.admin_labels() != wanted.admin_labels() || known.taints != wanted.taints);
        let gaps = Gaps {
            vm: edits.iter().any(|edit| edit.effect == Effect::Live),
            host: !wanted.vm.may_stay_on(&found.vm.host),
            power_cycle: edits.iter().any(is_cold) || ((has_other_network || is_pending) && !memory.vm_configured),
            second_boot: memory.vm_configured
                && !memory.booted_twice
                && self.needs_seed(owned)
                && unset_mtu(&known.interfaces, &wanted.interfaces).is_some(),
            system: live.is_some_and(|(live, _)| live.runs_other_system(wanted) || other_installer),
            installs_quietly: live.is_some_and(|(live, _)| live.version.installs_quietly()),
            vm_first: ((wanted.vm.hardware.settings.agent && !seen.hardware.settings.agent) || self.is_renumbered())
                && !memory.vm_configured,
            config: if gap == ConfigGap::Live && memory.must_boot { ConfigGap::AtBoot } else { gap },
            components: live.is_some_and(|(_, comparison)| comparison.restarts_component()),
            labels: !memory.labelled && (has_other_labels || self.memo.has(&Drift::Labels)),
            reinstall: awaits_bootstrap && !memory.vm_configured && is_outdated(),
        };
        let config = if gaps.config == ConfigGap::Live { ConfigGap::Live } else { ConfigGap::None };
        match self.mode {
            Mode::Edit => gaps,
            Mode::Adoption => {
                Gaps { vm: gaps.vm, labels: gaps.labels, config, components: gaps.components, ..Gaps::default() }
            }
            Mode::Hold => Gaps {
                vm: gaps.vm,
                host: gaps.host,
                labels: gaps.labels,
                config,
                components: gaps.components,
                ..Gaps::default()
            },
            Mode::WayBack => Gaps { vm: gaps.vm, power_cycle: !memory.vm_configured, config, ..Gaps::default() },
        }
    }

    fn has_other_network(&self) -> bool {
        self.known.interfaces != self.wanted.interfaces || self.is_renumbered() || self.memo.has(&Drift::HeldNetwork)
    }

    /// Whether it has to get to another address than it was last seen at.
    pub fn is_renumbered(&self) -> bool {
        let (was, is) = (self.known.static_address(), self.wanted.static_address());
        self.memo.has(&Drift::Renumbered) || (was != is && (is.is_none() || is != self.address))
    }

    /// A seed that an interrupted run left may hold a network that is no longer the wanted one.
    pub fn needs_seed(&self, owned: &OwnedVm) -> bool {
        owned.marker.stage == Stage::Ready
            && self.mode != Mode::Hold
            && self.wanted.network_source() == NetworkSource::Seed
            && (self.has_other_network() || owned.marker.seed.is_some())
    }
}
