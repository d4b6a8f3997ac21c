//! The one next thing to do to a node that stays: look, decide, act, and look again.

use std::time::Duration;

use super::etcd::{Condition, Etcd};
use super::gate::{self, Request};
use super::{Hold, Leave, Mandate, Next};
use crate::lifecycle::Unplanned;
use crate::lifecycle::spec::Phase;

/// How long a node that does not answer gets to come back by itself, as from a reboot that an earlier run set off.
const COMEBACK: Duration = Duration::from_secs(120);

/// Whether a node is there.
#[derive(Clone, Debug, PartialEq)]
pub enum Presence {
    /// Proxmox says that its VM is off.
    Off,
    /// A worker whose API cannot open, since no control plane can serve it.
    Closed,
    /// Its VM runs, but its peers say that it does not answer.
    Down,
    /// It does not answer us, and nobody says that it is down.
    Unreachable(String),
    /// It is on its way into or out of a boot.
    InTransit(String),
    /// It answers; with what ails it, if anything does.
    Up(Option<String>),
}

/// What it takes to give a node its config.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum ConfigGap {
    #[default]
    None,
    Live,
    AtBoot,
    /// Only the Talos that it is about to get can read it.
    AfterUpgrade,
}

/// Where a node differs from what is wanted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Gaps {
    /// Anything that Proxmox changes while it runs, its host included.
    pub vm: bool,
    pub host: bool,
    /// Anything that needs a new QEMU process or a new seed.
    pub power_cycle: bool,
    /// It has booted with its new seed, and may still have an MTU of the old one.
    pub second_boot: bool,
    /// Its Talos version or the contents of its image.
    pub system: bool,
    /// Its Talos can install another without rebooting, so that one restart does for a `power_cycle` too.
    pub installs_quietly: bool,
    /// It would not boot well before its `power_cycle`: Talos never finishes a boot without the channel of its guest
    /// agent, nor etcd one at an address that its config rules out.
    pub vm_first: bool,
    pub config: ConfigGap,
    /// That config restarts its kubelet or a static pod.
    pub components: bool,
    /// Labels or taints that only an administrator can set.
    pub labels: bool,
    /// It has never opened its API, and its seed is out of date.
    pub reinstall: bool,
}

/// What this run has done to the node so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    pub checked: bool,
    pub pulled: bool,
    pub drained: bool,
    pub upgraded: bool,
    /// It was started, restarted or reconfigured, and has to prove itself before anything more is done.
    pub touched: bool,
    pub released: bool,
}

/// Everything that the decision rests on.
pub struct Situation<'a> {
    pub request: Request<'a>,
    pub should_run: bool,
    pub presence: Presence,
    pub gaps: Gaps,
    pub progress: Progress,
    /// The step in its marker, and whether it has booted since.
    pub step: Option<(Phase, bool)>,
    /// The lock on its VM.
    pub lock: Option<&'a str>,
    pub mandate: Mandate,
    pub is_control_plane: bool,
    pub etcd: &'a Etcd,
}

impl Situation<'_> {
    /// The condition of a control plane that etcd does not have.
    fn outside(&self) -> Option<&Condition> {
        self.etcd.outsider(self.request.hostname).filter(|_| self.is_control_plane && self.should_run)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Look again for what its VM needs to start.
    Check,
    /// Fetch the installer, so that a bad one fails before anything goes down.
    Pull,
    /// The same, and then wait for its turn. A failure is left for that, where it stops the rollout.
    Prefetch,
    ConfigureVm,
    Reconfigure,
    Drain,
    /// Each of these four first stages the config, if the running Talos can read it.
    Upgrade,
    UpgradeAndStop,
    Reboot,
    Stop,
    /// Cut the power of a node that does not answer.
    PowerOff,
    Start,
    /// Make a new boot disk and seed.
    Rebuild,
    SetLabels,
    /// Uncordon it, and clear its step and lease.
    Release,
}

pub fn next(now: &Situation<'_>) -> Next<Action> {
    let Request { hostname, standing, is_taken, waited, .. } = now.request;
    match decide(now) {
        _ if is_taken => Next::Wait(Hold::Busy(hostname.to_owned())),
        Next::Do(_) | Next::Ask(_) if let Some(lock) = now.lock => Next::Wait(Hold::Locked(lock.to_owned())),
        // Its lease tells the others that it is being mended, so that they wait for it and do not give up.
        Next::Wait(Hold::Recovering(_) | Hold::Unreachable(_)) if is_mid_step(now) && !standing.claimed => {
            Next::Ask(Leave::Lease)
        }
        // A third voter may be about to come.
        refusal @ Next::Refuse(Hold::Unplanned(Unplanned::Outage)) => refusal.patiently(waited),
        failure @ Next::Refuse(Hold::RolledBack | Hold::Unplanned(_)) => failure,
        next => next.patiently(waited),
    }
}

fn is_mid_step(now: &Situation<'_>) -> bool {
    now.step.is_some_and(|(phase, _)| phase != Phase::Parked)
}

fn decide(now: &Situation<'_>) -> Next<Action> {
    let Situation { gaps, progress, request, .. } = now;
    let may_come_back = request.waited.is_within(COMEBACK);
    let recovering = |seen: &str| Next::Wait(Hold::Recovering(seen.to_owned()));
    match &now.presence {
        _ if gaps.host && !now.mandate.migration => unplanned(Unplanned::Migration),
        Presence::Off if gaps.reinstall && now.should_run => Next::Do(Action::Rebuild),
        Presence::Off if gaps.vm || gaps.power_cycle => Next::Do(Action::ConfigureVm),
        Presence::Off if !now.should_run => finish(now),
        Presence::Off | Presence::Down if !request.standing.claimed => Next::Ask(Leave::Lease),
        Presence::Off => Next::Do(Action::Start),
        Presence::Closed if gaps.reinstall || gaps.power_cycle || !now.should_run => Next::Do(Action::PowerOff),
        Presence::Closed if gaps.vm => Next::Do(Action::ConfigureVm),
        Presence::Closed => finish(now),
        Presence::InTransit(seen) => recovering(seen),
        Presence::Unreachable(seen) if progress.touched => recovering(seen),
        Presence::Unreachable(seen) if is_mid_step(now) && may_come_back => Next::Wait(Hold::Unreachable(seen.clone())),
        Presence::Unreachable(seen) => Next::Refuse(Hold::Unreachable(seen.clone())),
        Presence::Down if progress.touched => recovering("its peers do not reach it"),
        // Its API may be all that is dead, and its vote still count.
        Presence::Down => quorum(now, false).unwrap_or(match () {
            () if may_come_back => recovering("it does not answer"),
            () if now.mandate.restart => Next::Do(Action::PowerOff),
            () => unplanned(Unplanned::Restart),
        }),
        Presence::Up(_) if gaps.system && progress.upgraded => Next::Refuse(Hold::RolledBack),
        Presence::Up(_) if now.outside() == Some(&Condition::Ailing) && !may_come_back => Next::Refuse(Hold::Evicted),
        // That MTU may be what ails it.
        Presence::Up(Some(ailment)) if progress.touched && (may_come_back || !gaps.second_boot) => recovering(ailment),
        Presence::Up(ailment) => while_up(now, ailment.as_deref()),
    }
}

fn unplanned(what: Unplanned) -> Next<Action> {
    Next::Refuse(Hold::Unplanned(what))
}

fn while_up(now: &Situation<'_>, ailment: Option<&str>) -> Next<Action> {
    let Situation { gaps, progress, request, mandate, .. } = now;
    let owes_restart =
        gaps.second_boot || now.step == Some((Phase::Restarting, false)) || now.outside() == Some(&Condition::Left);
    // A node that is to stay off could not show that an upgrade has worked.
    let upgrades = gaps.system && now.should_run;
    let goes_down = gaps.power_cycle || upgrades || gaps.config == ConfigGap::AtBoot || owes_restart || !now.should_run;
    let must_check = gaps.power_cycle && now.should_run && !progress.checked;
    let precaution = must_check.then_some(Action::Check).or((upgrades && !progress.pulled).then_some(Action::Pull));
    if upgrades && !mandate.system {
        return unplanned(Unplanned::System);
    }
    let goes_down_twice = upgrades && gaps.power_cycle && !gaps.installs_quietly;
    if (goes_down && now.should_run && !mandate.restart) || (goes_down_twice && !mandate.second_restart) {
        return unplanned(Unplanned::Restart);
    }
    if (goes_down || gaps.config != ConfigGap::None) && !(request.standing.claimed && is_mid_step(now)) {
        // Whoever has the turn waits for the lease that this node took while it was down.
        if request.standing.claimed {
            return Next::Do(Action::Release);
        }
        let live = || if goes_down { spare(now) } else { gate::alarm(now.etcd).filter(|_| gaps.components) };
        let obstacle = match gate::leave(request, true) {
            Some(Next::Ask(Leave::Turn { .. })) if upgrades && !progress.pulled => Some(Next::Do(Action::Prefetch)),
            obstacle => obstacle.or_else(live),
        };
        let stops = goes_down && !request.has_step && !request.is_idle;
        return obstacle.or(precaution.map(Next::Do)).unwrap_or(Next::Ask(Leave::Claim { stops }));
    }
    if goes_down {
        return spare(now).unwrap_or(Next::Do(match () {
            () if let Some(precaution) = precaution => precaution,
            () if !progress.drained => Action::Drain,
            () if upgrades && gaps.power_cycle && gaps.installs_quietly => Action::UpgradeAndStop,
            () if upgrades && !gaps.vm_first => Action::Upgrade,
            () if gaps.power_cycle || !now.should_run => Action::Stop,
            () => Action::Reboot,
        }));
    }
    match ailment {
        _ if gaps.vm => Next::Do(Action::ConfigureVm),
        _ if gaps.config != ConfigGap::None => Next::Do(Action::Reconfigure),
        Some(ailment) if request.has_step || now.outside().is_some() => {
            Next::Wait(Hold::Recovering(ailment.to_owned()))
        }
        _ if gaps.labels => gate::alarm(now.etcd).unwrap_or(Next::Do(Action::SetLabels)),
        _ => finish(now),
    }
}

fn finish(now: &Situation<'_>) -> Next<Action> {
    let is_parked = (!now.should_run || now.progress.released) && !is_mid_step(now);
    if now.request.standing.claimed || (now.step.is_some() && !is_parked) {
        Next::Do(Action::Release)
    } else {
        Next::Done
    }
}

/// What stands in the way of taking the node down, as its cluster is right now.
fn spare(now: &Situation<'_>) -> Option<Next<Action>> {
    if !now.is_control_plane {
        return gate::api(now.etcd, &now.request);
    }
    let outage = || gate::outage(now.etcd, &now.request, now.mandate.outage).filter(|_| now.should_run);
    gate::alarm(now.etcd).or_else(outage).or_else(|| quorum(now, !now.should_run))
}

fn quorum(now: &Situation<'_>, for_good: bool) -> Option<Next<Action>> {
    gate::quorum(now.etcd, now.request.hostname, for_good).filter(|_| now.is_control_plane)
}
