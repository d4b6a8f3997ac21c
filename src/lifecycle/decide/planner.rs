//! The one next thing to do to a node. No I/O, clock or randomness: look, decide, act, and look again.

use super::etcd::Etcd;
use super::gate::{self, Hold, Peer, Verdict};
use crate::lifecycle::spec::Phase;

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
    /// Anything that needs a new QEMU process or a new seed.
    pub power_cycle: bool,
    /// Its Talos version or the contents of its image.
    pub system: bool,
    /// The channel of its guest agent. A Talos that has the agent never finishes a boot without it.
    pub channel: bool,
    pub config: ConfigGap,
    /// Labels or taints that only an administrator can set.
    pub labels: bool,
    /// It has never opened its API, and its seed is out of date.
    pub reinstall: bool,
}

/// What this run has done to the node so far.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Progress {
    /// It has this process's turn for its role.
    pub queued: bool,
    /// Its marker holds our lease.
    pub claimed: bool,
    pub pulled: bool,
    pub drained: bool,
    pub upgraded: bool,
    /// It was started, restarted or reconfigured, and has to prove itself before anything more is done.
    pub touched: bool,
}

/// Everything that the decision rests on.
pub struct Situation<'a> {
    pub hostname: &'a str,
    pub should_run: bool,
    pub presence: Presence,
    pub gaps: Gaps,
    pub progress: Progress,
    /// The step in its marker, and whether it has booted since.
    pub step: Option<(Phase, bool)>,
    /// Another process holds its lease.
    pub is_taken: bool,
    /// `None` for a worker.
    pub etcd: Option<&'a Etcd>,
    pub peers: &'a [Peer],
    /// How many of its role may be down.
    pub limit: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Action {
    /// Wait for this process's turn.
    Queue,
    /// Take the lease and record a step, unless another process got in first.
    Claim,
    /// Take the lease alone, for a node that is down already.
    TakeLease,
    /// Remove this etcd member, whose VM is gone.
    Evict(u64),
    /// Fetch the installer, so that a bad one fails before anything goes down.
    Pull,
    /// Make the VM's changes.
    ConfigureVm,
    Reconfigure,
    Drain,
    /// Each of these three first stages the config, if the running Talos can read it.
    Upgrade,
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

#[derive(Debug, PartialEq)]
pub enum Next {
    Do(Action),
    Wait(Hold),
    Refuse(Hold),
    Converged,
}

pub fn next(now: &Situation<'_>) -> Next {
    let Situation { gaps, progress, .. } = now;
    if now.is_taken {
        return Next::Wait(Hold::Busy(now.hostname.to_owned()));
    }
    match &now.presence {
        Presence::Off if gaps.reinstall && now.should_run => Next::Do(Action::Rebuild),
        Presence::Off if gaps.vm || gaps.power_cycle => Next::Do(Action::ConfigureVm),
        Presence::Off if !now.should_run => finish(now),
        Presence::Off | Presence::Down if !progress.claimed => Next::Do(Action::TakeLease),
        Presence::Off => Next::Do(Action::Start),
        Presence::Closed if gaps.reinstall || gaps.power_cycle || !now.should_run => Next::Do(Action::PowerOff),
        Presence::Closed if gaps.vm => Next::Do(Action::ConfigureVm),
        Presence::Closed => finish(now),
        Presence::InTransit(seen) => Next::Wait(Hold::Recovering(seen.clone())),
        Presence::Unreachable(seen) if progress.touched => Next::Wait(Hold::Recovering(seen.clone())),
        Presence::Down if progress.touched => Next::Wait(Hold::Recovering("its peers do not reach it".to_owned())),
        Presence::Unreachable(seen) => Next::Refuse(Hold::Unreachable(seen.clone())),
        // Its API may be all that is dead, and its vote still count.
        Presence::Down => spare(now, false).unwrap_or(Next::Do(Action::PowerOff)),
        Presence::Up(_) if gaps.system && progress.upgraded => Next::Refuse(Hold::RolledBack),
        Presence::Up(Some(ailment)) if progress.touched => Next::Wait(Hold::Recovering(ailment.clone())),
        Presence::Up(ailment) => while_up(now, ailment.as_deref()),
    }
}

fn while_up(now: &Situation<'_>, ailment: Option<&str>) -> Next {
    let Situation { gaps, progress, .. } = now;
    let owes_restart = now.step == Some((Phase::Restarting, false));
    let goes_down =
        gaps.power_cycle || gaps.system || gaps.config == ConfigGap::AtBoot || owes_restart || !now.should_run;
    let is_mid_step = now.step.is_some();
    if (goes_down || gaps.config != ConfigGap::None) && !(progress.claimed && is_mid_step) {
        // Whoever has the turn waits for the lease that this node took while it was down.
        if progress.claimed {
            return Next::Do(Action::Release);
        }
        // A node that is mid-step skips the queue, where those that wait for it may be holding the turn.
        if !progress.queued && !is_mid_step {
            return Next::Do(Action::Queue);
        }
        let refusal = obstacle(gate::room(now.peers, now.limit, is_mid_step));
        let refusal = refusal.or_else(|| spare(now, !now.should_run).filter(|_| goes_down));
        return refusal.unwrap_or(Next::Do(if gaps.system && !progress.pulled { Action::Pull } else { Action::Claim }));
    }
    if goes_down {
        return spare(now, !now.should_run).unwrap_or(Next::Do(match () {
            () if gaps.system && !progress.pulled => Action::Pull,
            () if !progress.drained => Action::Drain,
            () if gaps.system && !gaps.channel => Action::Upgrade,
            () if gaps.power_cycle || !now.should_run => Action::Stop,
            () => Action::Reboot,
        }));
    }
    match ailment {
        _ if gaps.vm => Next::Do(Action::ConfigureVm),
        _ if gaps.config != ConfigGap::None => Next::Do(Action::Reconfigure),
        Some(ailment) if is_mid_step => Next::Wait(Hold::Recovering(ailment.to_owned())),
        _ if gaps.labels => Next::Do(Action::SetLabels),
        _ => finish(now),
    }
}

fn finish(now: &Situation<'_>) -> Next {
    let is_parked = !now.should_run && matches!(now.step, Some((Phase::Parked, _)));
    if now.progress.claimed || (now.step.is_some() && !is_parked) { Next::Do(Action::Release) } else { Next::Converged }
}

/// What stands in the way of taking the node down, as etcd is right now.
fn spare(now: &Situation<'_>, for_good: bool) -> Option<Next> {
    obstacle(gate::quorum(now.etcd?, now.hostname, for_good))
}

fn obstacle(verdict: Verdict) -> Option<Next> {
    match verdict {
        Verdict::Go => None,
        Verdict::Evict(id) => Some(Next::Do(Action::Evict(id))),
        Verdict::Wait(hold) => Some(Next::Wait(hold)),
        Verdict::Refuse(hold) => Some(Next::Refuse(hold)),
    }
}
