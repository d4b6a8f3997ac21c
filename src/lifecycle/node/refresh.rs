//! Looking at a node for a plan. Each party is asked once, briefly, and nothing is written.

use std::net::IpAddr;
use std::time::Duration;

use futures::FutureExt;

use super::boot::leased_address;
use super::observe::Live;
use crate::lifecycle::cluster::etcd;
use crate::lifecycle::datacenter::Datacenter;
use crate::lifecycle::decide::node_edits;
use crate::lifecycle::decide::planner::ConfigGap;
use crate::lifecycle::spec::{ClusterSpec, NodeSpec, Stage, VmRef, VmSpec};
use crate::lifecycle::vm::{self, Observed};
use crate::lifecycle::{Error, Finding, Subject};
use crate::talos::api::TalosError;
use crate::talos::factory::Build;

/// The most that a node's API or its guest agent may cost a plan.
const PATIENCE: Duration = Duration::from_secs(2);

/// How long a node may be silent before its peers are asked about it, while it still has time to answer.
const SUSPICION: Duration = Duration::from_millis(1200);

/// A node as it is now.
pub struct Refreshed {
    /// Its VM.
    pub vm: VmSpec,
    /// Its address, which DHCP may have changed.
    pub address: Option<IpAddr>,
    /// What it runs, if that is not what its state says.
    pub build: Option<Build>,
    /// Differences that no setting shows, and that an update mends.
    pub drift: Vec<String>,
    /// What could not be checked, or cannot be mended.
    pub warnings: Vec<Finding>,
}

/// `None` only when the VM is proven gone.
pub async fn refresh(
    dc: &Datacenter,
    cluster: &ClusterSpec,
    node: &NodeSpec,
    vm: &VmRef,
    address: Option<IpAddr>,
) -> Result<Option<Refreshed>, Error> {
    let Some(Observed { spec, found }) = vm::look(dc, vm, &node.vm).await? else { return Ok(None) };
    let mut now = Refreshed { vm: spec, address, build: None, drift: Vec::new(), warnings: Vec::new() };
    now.spare_from_replacement(node);
    let (marker, hostname) = (found.notes.marker.as_ref(), &node.hostname);
    let stage = marker.map_or(Stage::Ready, |marker| marker.stage);
    match marker {
        None => now.drift.push("the marker in the VM's notes was erased".to_owned()),
        Some(marker) if marker.is_mid_step() || (marker.step.is_some() && now.vm.started) => {
            now.drift.push("an earlier change did not end; it may need a drain and a reboot".to_owned());
        }
        Some(_) => {}
    }
    if !node.drive_edit(&found.config).is_empty() {
        now.drift.push("its cloud-init drive gives other addresses; drain; reboot".to_owned());
    }
    if !now.vm.started || !stage.is_finished() {
        return Ok(Some(now));
    }

    let ask_agent = async {
        let leased = tokio::time::timeout(PATIENCE, leased_address(cluster, node, &found.vm));
        if node.static_address().is_none() { leased.await.ok()?.ok()? } else { None }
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
            now.compare(cluster, node, &live);
            if marker.is_some_and(|marker| marker.address != now.address) {
                now.drift.push("the node's address has changed".to_owned());
            }
            if marker.is_some_and(|marker| marker.seed.is_some() && marker.step.is_none()) {
                now.drift.push("the VM still holds a seed".to_owned());
            }
        }
        Some(Err(error @ TalosError::Foreign(_))) => now.drift.push(error.to_string()),

        // A worker's API is closed until the cluster is bootstrapped.
        _ if stage == Stage::Waiting => {}
        _ if is_down => now.drift.push("its peers do not reach it; power-cycle".to_owned()),
        silence => {
            let cause = silence
                .and_then(Result::err)
                .map_or("its Talos API does not answer".to_owned(), |error| error.to_string());
            let detail = format!("{} is running, but {cause}. Its state is kept as it was.", found.vm);
            now.warnings.push(Finding::warning(Subject::Whole, format!("Node {hostname} does not answer"), detail));
        }
    }
    Ok(Some(now))
}

async fn is_down(dc: &Datacenter, cluster: &ClusterSpec, address: Option<IpAddr>) -> bool {
    let ask =
        async { etcd::peers_reach(cluster, &dc.index.cached(Clone::clone).await.ok()?, address?, PATIENCE).await };
    tokio::time::timeout(PATIENCE, ask).await == Ok(Some(false))
}

impl Refreshed {
    /// Taking back some changes by hand would read as an edit that replaces the node. They are kept out of its state.
    fn spare_from_replacement(&mut self, NodeSpec { vm: known, hostname, .. }: &NodeSpec) {
        let (was, is) = (&known.hardware, &mut self.vm.hardware);
        if std::mem::replace(&mut is.firmware, was.firmware) != was.firmware {
            self.drift.push("the firmware was changed; drain; reboot".to_owned());
        }
        if is.nics.len() < was.nics.len() {
            is.nics = was.nics.clone();
            self.drift.push("a NIC was removed; drain; reboot".to_owned());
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

    fn compare(&mut self, cluster: &ClusterSpec, node: &NodeSpec, live: &Live) {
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
        match live.compare(cluster, node) {
            Ok(comparison) if comparison.gap == ConfigGap::None => {}
            Ok(comparison) if comparison.differences.is_empty() => {
                self.drift.push("another config is staged".to_owned())
            }
            Ok(comparison) => {
                let takes = if comparison.gap == ConfigGap::AtBoot { "; drain; reboot" } else { "" };
                self.drift
                    .push(format!("the live config differs in {}{takes}", node_edits::paths(&comparison.differences)));
            }
            Err(error) => {
                let summary = format!("The config of {} could not be compared", node.hostname);
                self.warnings.push(Finding::warning(Subject::Whole, summary, error.to_string()));
            }
        }
    }
}
