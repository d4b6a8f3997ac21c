//! Rebooting a node as it is, in its turn. It takes no description of the node, so any state can ask for it.

use std::net::IpAddr;
use std::time::Duration;

use super::health::{Watch, step};
use super::observe::Live;
use crate::lifecycle::Error;
use crate::lifecycle::cluster::{Permit, Procedure, View, etcd};
use crate::lifecycle::datacenter::{Datacenter, OwnedVm};
use crate::lifecycle::decide::planner::{self, Action, Gaps, Presence, Progress, Situation};
use crate::lifecycle::decide::{Hold, Mandate, Next, Request, Waited};
use crate::lifecycle::operation::{Operation, Setback, Wait, not_yet};
use crate::lifecycle::spec::{ClusterSpec, Marker};
use crate::talos::api::{Stage, TalosError};

/// Drains and reboots the node at `address`. The write that ends its step also makes a `record` in its marker.
pub async fn reboot(
    (dc, op, cluster): (&Datacenter, &Operation, &ClusterSpec),
    (owned, address): (&OwnedVm, IpAddr),
    record: &(dyn Fn(&mut Marker) + Sync),
) -> Result<(), Error> {
    let rebooting = Rebooting { owned, address, record, progress: Progress::default() };
    Permit::follow((dc, op, cluster), owned.vm.id, rebooting).await
}

struct Rebooting<'a> {
    owned: &'a OwnedVm,
    address: IpAddr,
    record: &'a (dyn Fn(&mut Marker) + Sync),
    progress: Progress,
}

impl Procedure for Rebooting<'_> {
    type Seen = (Presence, Option<Live>);
    type Action = Action;

    async fn observe(&self, permit: &Permit<'_>, is_waiting: bool) -> Result<(View, Self::Seen), Error> {
        let (Permit { dc, cluster, .. }, listing) = (permit, permit.listing(is_waiting).await?);
        let owned = listing.owned.get(&self.owned.vm.id).unwrap_or(self.owned).clone();
        let etcd = etcd::observe(dc, cluster, &listing).await?;
        let watch = Watch { has_news: self.progress.touched, ..Watch::default() };
        let (presence, live) = match Live::read(cluster, self.address).await {
            Ok(live) => (live.health(cluster, &owned.marker, &etcd, watch).await, Some(live)),
            Err(error) => (Presence::Unreachable(error.to_string()), None),
        };
        let (step, is_exclusive) =
            (Some(step(live.as_ref(), &etcd)), owned.marker.is_control_plane() && etcd.is_fragile());
        Ok((View { owned, listing, etcd, step, is_exclusive }, (presence, live)))
    }

    fn next(&self, request: Request<'_>, view: &View, (presence, live): &Self::Seen) -> Next<Action> {
        planner::next(&Situation {
            request,
            should_run: true,
            presence: presence.clone(),
            gaps: Gaps { second_boot: !self.progress.touched, ..Gaps::default() },
            progress: self.progress,
            step: view.step_taken(live.as_ref().map(|live| &*live.boot_id)),
            lock: None,
            mandate: Mandate::ANY,
            is_control_plane: view.owned.marker.is_control_plane(),
            etcd: &view.etcd,
        })
    }

    async fn act(
        &mut self,
        permit: &Permit<'_>,
        action: Action,
        view: &View,
        (_, live): &Self::Seen,
    ) -> Result<(), Setback> {
        let (Permit { op, cluster, .. }, marker) = (permit, &view.owned.marker);
        match (action, live) {
            (Action::Drain, _) => {
                permit.snapshot().await?;
                permit.drain(&view.owned, cluster.rollout.drain_timeout).await?;
                self.progress.drained = true;
            }
            (Action::Reboot, Some(live)) => {
                permit.begin_restart(view, &live.boot_id).await?;
                let (wait, called) = (op.wait(format!("{} to reboot", marker.hostname)), live.api.reboot().await);
                self.progress.touched |=
                    await_reboot(wait, cluster, (self.address, false), &live.boot_id, called).await?;
            }
            (Action::Release, _) => {
                if marker.step.as_ref().is_some_and(|step| step.cordoned) {
                    permit.uncordon(&marker.hostname).await?;
                }
                let end = |marker: &mut Marker| {
                    marker.step = None;
                    if self.progress.touched {
                        (self.record)(marker);
                    }
                };
                permit.release(&view.owned, end).await?;
            }
            // No other has a cause without a gap.
            _ => return Err(not_yet("it does not answer")),
        }
        Ok(())
    }

    fn awaits(&self) -> String {
        format!("{} and its cluster to be well", self.owned.marker.hostname)
    }

    fn refusal(&self, hold: Hold, _: &View) -> Error {
        Error::refused(
            "The node was left as it is",
            format!("{} cannot reboot now: {hold}.", self.owned.marker.hostname),
        )
    }
}

/// Waits until a node has left a boot, and says whether it has: what was `called` for that can get lost. One that has its
/// address by a lease may come back at another, which only the next look finds.
pub(super) async fn await_reboot(
    wait: Wait<'_>,
    cluster: &ClusterSpec,
    (address, is_leased): (IpAddr, bool),
    boot_id: &str,
    called: Result<(), TalosError>,
) -> Result<bool, Error> {
    let is_certain = match called {
        Err(TalosError::Unreachable(..)) => false,
        result => result.map(|()| true)?,
    };
    let talos = &cluster.talos()?;
    let look = |waited: Waited| async move {
        let ask = async {
            let node = talos.dial(address).await?;
            tokio::try_join!(node.boot_id(), node.stage())
        };
        match ask.await {
            Ok((now, _)) if now != boot_id => Ok(true),
            Ok((_, Stage::Running)) if !is_certain && !waited.is_within(Duration::from_secs(10)) => Ok(false),
            Ok(_) => Err(not_yet("it is still in the old boot")),
            Err(_) if is_leased && is_certain => Ok(true),
            Err(error) => Err(not_yet(error)),
        }
    };
    wait.until(look).await
}
