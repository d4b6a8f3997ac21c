//! One decision of one operation in the model, and what must hold whenever it is carried out.

use std::time::Duration;

use fastrand::Rng;

use super::{Node, PAUSE, Power, Seat, World, hostname};
use crate::lifecycle::decide::departure::{self, Departure, Reach};
use crate::lifecycle::decide::etcd::removal::Removal;
use crate::lifecycle::decide::gate::{Absence, Peer, Request, Standing};
use crate::lifecycle::decide::planner::{self, Action, ConfigGap, Presence, Situation};
use crate::lifecycle::decide::{Hold, Leave, Mandate, Next, Waited};
use crate::lifecycle::spec::Phase;

const LIMIT: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Run {
    work: Work,
    standing: Standing,
    waited: Duration,
}

#[derive(Clone, Debug)]
pub enum Work {
    Create,
    Update(planner::Progress),
    /// With whether the node ran when that began.
    Delete(bool, departure::Progress),
}

impl Work {
    pub fn of(node: &Node) -> Self {
        match node.power {
            power if node.is_doomed => Self::Delete(power != Power::Off, Default::default()),
            Power::Absent => Self::Create,
            _ => Self::Update(Default::default()),
        }
    }
}

impl Run {
    pub fn new(work: Work) -> Self {
        Self { work, standing: Standing::default(), waited: Duration::ZERO }
    }
}

impl World {
    /// With `fails`, the operation ends, before its next action or with the reply to that lost.
    pub fn advance(&mut self, index: usize, fails: bool, random: &mut Rng) {
        let Some(mut run) = self.nodes[index].run.take().filter(|_| !(fails && random.bool())) else { return };
        let (etcd, node, hostname) = (self.etcd(), self.nodes[index].clone(), &hostname(index));
        let is_attended = |other: &Node| other.run.as_ref().is_some_and(|run| run.standing.claimed);
        let peers = self.nodes.iter().enumerate().filter(|(at, other)| {
            *at != index
                && other.is_control_plane == node.is_control_plane
                && (other.step.is_some() || (other.is_control_plane && is_attended(other)))
        });
        let absence = |other| if is_attended(other) { Absence::Attended } else { Absence::Stalled };
        let peers = Vec::from_iter(peers.map(|(at, other)| Peer { hostname: at.to_string(), absence: absence(other) }));
        let request = Request {
            hostname,
            standing: run.standing,
            has_step: node.step.is_some(),
            is_idle: etcd.outsider(hostname).is_some(),
            is_taken: false,
            coming: &[],
            peers: &peers,
            limit: if node.is_control_plane { 1 } else { self.max_workers },
            waited: Waited { time: run.waited, limit: LIMIT },
        };
        let ((voters, up), had_quorum) = (self.votes(), self.has_quorum());
        let ghost = etcd.members_without_vm().next().filter(|_| node.is_control_plane && node.power == Power::Absent);
        let next = match (&mut run.work, ghost) {
            (_, Some(ghost)) => Next::Ask(Leave::Evict(ghost.id)),
            (Work::Create, _) if node.power == Power::Absent => {
                self.nodes[index].power = Power::Booting;
                Next::Do(())
            }
            (Work::Create, _) => match etcd.lag(hostname).filter(|_| node.is_control_plane && had_quorum) {
                Some(lag) => Next::Wait(Hold::Recovering(lag)),
                None => Next::Done,
            },
            (Work::Update(progress), _) => {
                let presence = match node.power {
                    Power::On => Presence::Up(None),
                    Power::Booting => Presence::InTransit(String::new()),
                    Power::Hung if up > 0 => Presence::Down,
                    Power::Hung => Presence::Unreachable(String::new()),
                    Power::Off | Power::Absent => Presence::Off,
                };
                let now = Situation {
                    request,
                    should_run: true,
                    presence,
                    gaps: node.gaps,
                    progress: *progress,
                    step: node.step,
                    lock: None,
                    mandate: Mandate::ANY,
                    is_control_plane: node.is_control_plane,
                    etcd: &etcd,
                };
                carry_out(planner::next(&now), |action| self.update(index, action, progress, &mut run.standing))
            }
            (Work::Delete(..), _) if node.power == Power::Absent => Next::Done,
            (&mut Work::Delete(is_serving, ref mut progress), _) => {
                let initial_voters = self.initial_voters;
                let removal = Removal {
                    is_named: false,
                    hostname,
                    allowed: false,
                    is_replacement: false,
                    never_finished: false,
                    initial_voters,
                };
                let reach = match node.power {
                    Power::On => Reach::Answers,
                    _ if up > 0 => Reach::Down,
                    _ => Reach::Unreachable(String::new()),
                };
                let is_outside = etcd.is_shut_out(hostname);
                let next =
                    Departure { returns: false, removal, has_etcd: node.is_control_plane, is_outside, is_serving }
                        .next(&request, &reach, &etcd, progress);
                carry_out(next, |action| self.delete(index, action, is_serving, progress))
            }
        };
        match next {
            Next::Do(()) | Next::Wait(Hold::Busy(_)) => run.waited = Duration::ZERO,
            Next::Ask(Leave::Turn { .. }) => run.standing.queued = true,
            Next::Ask(Leave::Lease | Leave::Visit) => run.standing.claimed = true,
            Next::Ask(Leave::Claim { .. }) => {
                (run.standing.claimed, self.nodes[index].step) = (true, node.step.or(Some((Phase::Begun, false))))
            }
            Next::Ask(Leave::Evict(id)) => self.evict(id),
            Next::Wait(_) if run.waited < LIMIT => run.waited += PAUSE.max(run.waited / 2),
            Next::Wait(_) | Next::Refuse(_) | Next::Done => return,
        }
        self.nodes[index].run = (!fails).then_some(run);

        let has_stopped = node.power == Power::On && self.nodes[index].power != Power::On;
        if has_stopped && node.seat == Seat::Voter {
            assert!(!had_quorum || up == voters, "a second control plane down: {self:#?}");
        } else {
            assert!(!had_quorum || self.has_quorum(), "quorum lost: {self:#?}");
        }
        let ours = self.nodes.iter().filter(|node| !node.is_control_plane && node.step.is_some());
        assert!(ours.count() <= self.max_workers, "too many workers down: {self:#?}");
    }

    fn evict(&mut self, id: u64) {
        self.nodes[usize::try_from(id).unwrap() - 1].seat = Seat::Left;
    }

    fn update(&mut self, index: usize, action: Action, progress: &mut planner::Progress, standing: &mut Standing) {
        let node = &mut self.nodes[index];
        match action {
            Action::Check => progress.checked = true,
            Action::Pull => progress.pulled = true,
            Action::Prefetch => standing.queued = true,
            Action::ConfigureVm => {
                (node.gaps.vm, node.gaps.power_cycle) = (false, node.gaps.power_cycle && node.power != Power::Off)
            }
            Action::Reconfigure => (node.gaps.config, progress.touched) = (ConfigGap::None, true),
            Action::Drain => (node.is_cordoned, progress.drained) = (true, true),
            Action::Upgrade | Action::UpgradeAndStop | Action::Reboot | Action::Stop => {
                let upgrades = matches!(action, Action::Upgrade | Action::UpgradeAndStop);
                assert!(node.is_cordoned && standing.claimed, "{action:?} without a drain");
                node.gaps.system &= !upgrades;
                node.gaps.second_boot &= action != Action::Reboot;
                (node.gaps.config, node.step) = (ConfigGap::None, Some((Phase::Restarting, true)));
                node.power =
                    if matches!(action, Action::Stop | Action::UpgradeAndStop) { Power::Off } else { Power::Booting };
                (progress.upgraded, progress.touched) = (progress.upgraded || upgrades, true);
            }
            Action::PowerOff => node.power = Power::Off,
            Action::Start => (node.power, progress.touched) = (Power::Booting, true),
            Action::SetLabels => node.gaps.labels = false,
            Action::Release => (node.step, node.is_cordoned, standing.claimed) = (None, false, false),
            Action::Rebuild => unreachable!("every node has opened its API"),
        }
    }

    fn delete(
        &mut self,
        index: usize,
        action: departure::Action,
        is_serving: bool,
        progress: &mut departure::Progress,
    ) {
        let (has_quorum, node) = (self.has_quorum(), &mut self.nodes[index]);
        match action {
            departure::Action::Drain => (node.is_cordoned, progress.drained) = (true, true),
            departure::Action::Leave => (node.seat, progress.asked) = (Seat::Left, Some(Ok(()))),
            departure::Action::Evict(id) => {
                self.evict(id);
                progress.asked = Some(Ok(()));
            }
            departure::Action::Destroy => {
                assert!(node.seat != Seat::Voter, "a voter destroyed: {node:?}");
                assert!(
                    node.is_cordoned || !(is_serving && has_quorum && node.power == Power::On),
                    "no drain: {node:?}"
                );
                (node.power, node.step) = (Power::Absent, None);
            }
        }
    }
}

fn carry_out<A>(next: Next<A>, act: impl FnOnce(A)) -> Next<()> {
    match next {
        Next::Do(action) => {
            act(action);
            Next::Do(())
        }
        Next::Ask(leave) => Next::Ask(leave),
        Next::Wait(hold) => Next::Wait(hold),
        Next::Refuse(hold) => Next::Refuse(hold),
        Next::Done => Next::Done,
    }
}
