//! Looking at a node for a plan. Each party is asked once, briefly, and nothing is written.

use std::net::IpAddr;
use std::time::Duration;

use futures::FutureExt;

use super::boot::leased_address;
use super::observe::Live;
use crate::lifecycle::cluster::{etcd, nodes};
use crate::lifecycle::datacenter::{Datacenter, VmListing};
use crate::lifecycle::decide::planner::ConfigGap;
use crate::lifecycle::decide::{Etcd, Hold, diff};
use crate::lifecycle::error::Severity;
use crate::lifecycle::spec::{ClusterSpec, Drift, Memo, NodeSpec, Stage, VmRef, VmSpec};
use crate::lifecycle::vm::{self, Refreshed};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::TalosError;
use crate::talos::config::Role;
use crate::talos::factory::Build;

/// The most that a node's API or its guest agent may cost a plan.
const PATIENCE: Duration = Duration::from_secs(2);

/// How long a node may be silent before its peers are asked about it, while it still has time to answer.
const SUSPICION: Duration = Duration::from_millis(1200);

/// `None` only when the VM is proven gone.
pub async fn refresh(
    dc: &Datacenter,
    node: &NodeSpec,
    (vm, memo): (&VmRef, &Memo),
    address: Option<IpAddr>,
) -> Result<Option<Refreshed>, Error> {
    let Some((now, found)) = vm::look(dc, vm, &node.blueprint(), memo).await? else { return Ok(None) };
    let (cluster, marker, hostname) = (&node.cluster, found.notes.marker.as_ref(), &node.hostname);
    // An apply may have moved it without a word to its state.
    let address = marker.and_then(|marker| marker.address).filter(|_| node.static_address().is_some()).or(address);
    let mut now = Refreshed { address, ..now };
    if marker.is_some_and(|marker| marker.unsettled_reinstall(&memo.revision).is_some()) {
        now.await_reinstall(node);
        now.count_voters(dc, node, memo).await;
        return Ok(Some(now));
    }
    now.spare_from_replacement(node);
    now.drift.extend(memo.drift.iter().filter(|drift| drift.is_remembered()).cloned());
    now.drift
        .extend(node.static_address().filter(|own| address.is_some_and(|at| at != *own)).map(|_| Drift::Renumbered));
    let stage = marker.map_or(Stage::Ready, |marker| marker.stage);
    match marker {
        None => now.drift.push(Drift::MarkerErased),
        Some(marker) if marker.is_mid_step() || (marker.step.is_some() && now.vm.started) => {
            now.drift.push(Drift::Step);
        }
        Some(_) => {}
    }
    if !node.drive_edit(node, &found.config).is_empty() {
        now.drift.push(Drift::DriveAddresses);
    }
    if !now.vm.started || !stage.is_finished() {
        now.count_voters(dc, node, memo).await;
        return Ok(Some(now));
    }

    let ask_agent = async {
        let leased = tokio::time::timeout(PATIENCE, leased_address(node, &found.vm));
        if node.static_address().is_none() { leased.await.ok()? } else { None }
    };
    let read = async |address: Option<IpAddr>| tokio::time::timeout(PATIENCE, Live::read(cluster, address?)).await.ok();
    let ask_peers = is_down(dc, cluster, address).boxed().shared();
    let suspect = async {
        tokio::time::sleep(SUSPICION).await;
        ask_peers.clone().await;
        std::future::pending().await
    };
    let ask_node = async {
        let (leased, mut answer) = tokio::join!(ask_agent, read(address));
        if leased.is_some() && leased != address {
            (now.address, answer) = (leased, read(leased).await);
        }
        let is_silent = !matches!(answer, Some(Ok(_) | Err(TalosError::Foreign(_))));
        Ok::<_, Error>((answer, is_silent, is_silent && !found.vm.is_running().await?))
    };
    // Once begun, `ask_peers` may hold every slot for a call to Proxmox. It has to be driven while we wait for one.
    let (answer, is_silent, is_off) = tokio::select! {
        outcome = ask_node => outcome?,
        never = suspect => never,
    };
    if is_off {
        now.vm.started = false;
        return Ok(Some(now));
    }
    let is_down = is_silent && stage != Stage::Waiting && now.address == address && ask_peers.await;
    match answer {
        Some(Ok(live)) => {
            // Its zone is where it is now.
            let here = NodeSpec { vm: VmSpec { host: found.vm.host.clone(), ..node.vm.clone() }, ..node.clone() };
            now.compare(&here, &live);
            if now.build.is_none() {
                let faults =
                    tokio::time::timeout(PATIENCE, node.check_boot(&live.api)).await.into_iter().flatten().flatten();
                now.warnings.extend(faults.map(|fault| Finding { severity: Severity::Warning, ..fault }));
            }
            if node.role == Role::ControlPlane && marker.is_none_or(|marker| marker.bootstrap.is_some()) {
                let _ = tokio::time::timeout(PATIENCE, now.ask_etcd(dc, node, &live)).await;
            }
            if has_lost_labels(dc, node).await {
                now.drift.push(Drift::Labels);
            }
            if marker.is_some_and(|marker| marker.address != now.address) {
                now.drift.push(Drift::Address);
            }
            let lost = || node.lost_marker(vm, &found.config);
            if marker.map_or_else(|| lost().seed.is_some(), |marker| marker.seed.is_some() && marker.step.is_none()) {
                now.drift.push(Drift::SeedLeft);
            }
        }
        Some(Err(error @ TalosError::Foreign(_))) => now.drift.push(Drift::OtherCa(error.to_string())),

        // A worker's API is closed until the cluster is bootstrapped.
        _ if stage == Stage::Waiting => {}
        _ if is_down => now.drift.push(Drift::Down),
        silence => {
            let cause = silence
                .and_then(Result::err)
                .map_or("its Talos API does not answer".to_owned(), |error| error.to_string());
            let detail = format!("{} is running, but {cause}. Its state is kept as it was.", found.vm);
            now.warnings.push(Finding::warning(Subject::Whole, format!("Node {hostname} does not answer"), detail));
        }
    }
    if !now.has_answered {
        now.drift.extend(memo.drift.iter().filter(|drift| drift.is_inside()).cloned());
    }
    now.count_voters(dc, node, memo).await;
    Ok(Some(now))
}

async fn is_down(dc: &Datacenter, cluster: &ClusterSpec, address: Option<IpAddr>) -> bool {
    let ask =
        async { etcd::peers_reach(cluster, &dc.index.cached(Clone::clone).await.ok()?, address?, PATIENCE).await };
    tokio::time::timeout(PATIENCE, ask).await == Ok(Some(false))
}

async fn has_lost_labels(dc: &Datacenter, node: &NodeSpec) -> bool {
    if node.admin_labels().is_empty() && node.taints.is_empty() {
        return false;
    }
    let (work, read) =
        (dc.clusters.get(node.cluster.id()), async { node.cluster.kubernetes().ok()?.nodes().await.ok() });
    let read = async || tokio::time::timeout(PATIENCE, read).await.ok().flatten().unwrap_or_default();
    nodes::has_lost_labels(work.nodes.get_or_init(read).await, node)
}

impl Refreshed {
    /// What it has of its boot disk, its firmware and its Talos is about to be made anew.
    fn await_reinstall(&mut self, NodeSpec { vm: known, .. }: &NodeSpec) {
        let (was, is) = (&known.hardware, &mut self.vm.hardware);
        (is.disk, is.settings.firmware) = (was.disk.clone(), was.settings.firmware);
        self.vm.started = true;
        self.drift.retain(|drift| matches!(drift, Drift::Damage(damage) if !damage.is_of_boot_disk()));
        self.drift.push(Drift::Reinstall);
    }

    /// Taking back some changes by hand would read as an edit that replaces the node. They are kept out of its state.
    fn spare_from_replacement(&mut self, NodeSpec { vm: known, hostname, .. }: &NodeSpec) {
        let (was, is) = (&known.hardware, &mut self.vm.hardware);
        if std::mem::replace(&mut is.settings.firmware, was.settings.firmware) != was.settings.firmware {
            self.drift.push(Drift::Firmware);
        }
        if is.nics.len() < was.nics.len() {
            is.nics = was.nics.clone();
            self.drift.push(Drift::NicRemoved);
        }
        let data = is
            .data_disks
            .iter_mut()
            .filter_map(|(serial, disk)| Some((Some(serial.clone()), disk, was.data_disks.get(serial)?)));
        for (serial, disk, known) in
            data.chain([(None, &mut is.disk, &was.disk)]).filter(|(_, disk, known)| disk.size_gib > known.size_gib)
        {
            let detail = format!(
                "A disk of {hostname} was grown to {0} GiB, and cannot shrink. Set `size_gib` to {0}.",
                disk.size_gib
            );
            self.warnings.push(Finding::warning(
                Subject::Disk(serial, "size_gib"),
                "A disk is larger than configured",
                detail,
            ));
            disk.size_gib = known.size_gib;
        }
    }

    /// Its own member usually says all. Only of one that is not healthy are the others asked.
    async fn ask_etcd(
        &mut self,
        dc: &Datacenter,
        NodeSpec { cluster, hostname, .. }: &NodeSpec,
        live: &Live,
    ) -> Option<()> {
        let own = etcd::ask(&live.api).await.ok()?;
        self.etcd_minor = own.data_minor;
        let etcd = match own.members {
            members @ Some(_) => Etcd { members, alarms: own.alarms, ..Etcd::default() },
            None => etcd::look(dc, cluster).await.ok()?,
        };
        self.voters = etcd.members.as_ref().map(|_| etcd.voters().count());
        self.drift.extend(etcd.outsider(hostname).map(|_| Drift::OutsideEtcd));
        let detail = format!(
            "No node of {} goes down meanwhile: {}.",
            cluster.name(),
            Hold::Alarm(etcd.alarms.first()?.clone())
        );
        self.warnings.push(Finding::warning(Subject::Whole, "etcd has an alarm", detail));
        Some(())
    }

    /// Where etcd has not said how many voters it has, there are no more than it last had, nor than there are VMs.
    async fn count_voters(&mut self, dc: &Datacenter, node: &NodeSpec, memo: &Memo) {
        let id = node.cluster.id();
        let count = |listing: &VmListing| listing.of(&id).filter(|each| each.marker.is_control_plane()).count();
        if node.role == Role::ControlPlane && self.voters.is_none() {
            let vms = tokio::time::timeout(PATIENCE, dc.index.cached(count)).await.ok().and_then(Result::ok);
            self.voters = vms.into_iter().chain(memo.voters.filter(|_| !self.has_answered)).min();
        }
    }

    fn compare(&mut self, node: &NodeSpec, live: &Live) {
        self.has_answered = true;
        if live.runs_other_system(node) {
            let build = &node.image.build;
            let schematic =
                live.schematic.clone().filter(|_| node.image.installer.contains(&build.schematic.to_string()));
            self.build = Some(Build {
                version: live.version.clone(),
                schematic: schematic.unwrap_or(build.schematic.clone()),
                ..build.clone()
            });
        }
        match live.compare(node) {
            Ok(comparison) if comparison.gap == ConfigGap::None => {}
            Ok(comparison) if comparison.differences.is_empty() => self.drift.push(Drift::StagedConfig),
            Ok(comparison) => {
                let (paths, at_boot) = (diff::paths(&comparison.differences), comparison.gap == ConfigGap::AtBoot);
                self.drift.push(Drift::Config { paths, at_boot });
            }
            Err(error) => {
                let summary = format!("The config of {} could not be compared", node.hostname);
                self.warnings.push(Finding::warning(Subject::Whole, summary, error.to_string()));
            }
        }
    }
}
