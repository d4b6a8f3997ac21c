//! The planner against a model of a cluster, through random sequences of edits and failures.

use fastrand::Rng;

use super::etcd::Etcd;
use super::gate::Peer;
use super::planner::{Action, ConfigGap, Gaps, Next, Presence, Progress, Situation, next};
use crate::lifecycle::spec::Phase;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Power {
    #[default]
    On,
    Booting,
    Hung,
    Off,
}

#[derive(Clone, Debug, Default)]
struct Node {
    power: Power,
    gaps: Gaps,
    step: Option<(Phase, bool)>,
    is_cordoned: bool,
    /// The update that is at work on it, which a crash forgets.
    run: Option<Progress>,
}

/// The first `voters` nodes are control planes. Every update has a process of its own, so that no lock helps.
#[derive(Debug)]
struct World {
    nodes: Vec<Node>,
    voters: usize,
    max_workers: usize,
}

impl World {
    fn up(&self) -> usize {
        self.nodes[..self.voters].iter().filter(|node| node.power == Power::On).count()
    }

    fn has_quorum(&self) -> bool {
        2 * self.up() > self.voters
    }

    fn decide(&self, index: usize, progress: Progress) -> Next {
        let (node, is_voter) = (&self.nodes[index], index < self.voters);
        let letter = |node: &Node| match node.power {
            Power::On if self.has_quorum() => 'H',
            Power::On | Power::Booting => 'A',
            Power::Hung => 'U',
            Power::Off => 'S',
        };
        let etcd = Etcd::sketch(&self.nodes[..self.voters].iter().map(letter).collect::<String>());
        let others = self.nodes.iter().enumerate().filter(|(at, _)| *at != index && (*at < self.voters) == is_voter);
        let is_attended = |other: &Node| other.run.is_some_and(|run| run.claimed);
        let peers: Vec<Peer> = others
            .filter(|(_, other)| other.step.is_some() || (is_voter && is_attended(other)))
            .map(|(at, other)| Peer { hostname: at.to_string(), is_attended: is_attended(other) })
            .collect();
        next(&Situation {
            hostname: &format!("cp-{}", index + 1),
            should_run: true,
            presence: match node.power {
                Power::On => Presence::Up(None),
                Power::Booting => Presence::InTransit(String::new()),
                Power::Hung if self.up() > 0 => Presence::Down,
                Power::Hung => Presence::Unreachable(String::new()),
                Power::Off => Presence::Off,
            },
            gaps: node.gaps,
            progress,
            step: node.step,
            is_taken: false,
            etcd: is_voter.then_some(&etcd),
            peers: &peers,
            limit: if is_voter { 1 } else { self.max_workers },
        })
    }

    /// One decision of one update. With `fails`, its action may be refused, or done with the reply lost.
    fn advance(&mut self, index: usize, fails: bool, random: &mut Rng) {
        let Some(mut run) = self.nodes[index].run else { return };
        let action = match self.decide(index, run) {
            Next::Do(action) if !(fails && random.bool()) => action,
            Next::Wait(_) if !fails => return,
            _ => return self.nodes[index].run = None,
        };
        let (was_on, before) = (self.nodes[index].power == Power::On, self.up());
        let node = &mut self.nodes[index];
        match action {
            Action::Queue => run.queued = true,
            Action::Claim => (run.claimed, node.step) = (true, node.step.or(Some((Phase::Begun, false)))),
            Action::TakeLease => run.claimed = true,
            Action::Pull => run.pulled = true,
            Action::ConfigureVm => {
                (node.gaps.vm, node.gaps.power_cycle) = (false, node.gaps.power_cycle && node.power != Power::Off)
            }
            Action::Reconfigure => (node.gaps.config, run.touched) = (ConfigGap::None, true),
            Action::Drain => (node.is_cordoned, run.drained) = (true, true),
            Action::Upgrade | Action::Reboot | Action::Stop => {
                assert!(node.is_cordoned && run.claimed, "{action:?} without a drain");
                node.gaps.system &= action != Action::Upgrade;
                (node.gaps.config, node.step) = (ConfigGap::None, Some((Phase::Restarting, true)));
                node.power = if action == Action::Stop { Power::Off } else { Power::Booting };
                (run.upgraded, run.touched) = (run.upgraded || action == Action::Upgrade, true);
            }
            Action::PowerOff => node.power = Power::Off,
            Action::Start => (node.power, run.touched) = (Power::Booting, true),
            Action::SetLabels => node.gaps.labels = false,
            Action::Release => (node.step, node.is_cordoned, run.claimed) = (None, false, false),
            Action::Evict(_) | Action::Rebuild => unreachable!("no VM is ever lost here"),
        }
        node.run = (!fails).then_some(run);
        if was_on && node.power != Power::On {
            let ours = self.nodes[self.voters..].iter().filter(|node| node.step.is_some() && node.power != Power::On);
            assert!(index < self.voters || ours.count() <= self.max_workers, "too many workers down: {self:?}");
            let had_quorum = 2 * before > self.voters;
            assert!(
                index >= self.voters || !had_quorum || before == self.voters,
                "a second control plane down: {self:?}"
            );
        }
    }

    fn edit(&mut self, random: &mut Rng) {
        let config = [ConfigGap::None, ConfigGap::Live, ConfigGap::AtBoot][random.usize(..3)];
        let gaps = Gaps {
            vm: random.bool(),
            power_cycle: random.bool(),
            system: random.bool(),
            channel: false,
            config,
            labels: random.bool(),
            reinstall: false,
        };
        self.nodes.iter_mut().filter(|_| random.u8(..4) > 0).for_each(|node| node.gaps = gaps);
    }

    fn apply(&mut self, turns: usize, is_faulty: bool, random: &mut Rng) {
        self.nodes.iter_mut().for_each(|node| node.run = Some(Progress::default()));
        for _ in 0..turns {
            let index = random.usize(..self.nodes.len());
            match random.u8(..40) {
                0 if is_faulty => self.nodes[index].power = Power::Off,
                // With quorum gone as well, a hung control plane is a refusal that is meant.
                1 if is_faulty && index >= self.voters => self.nodes[index].power = Power::Hung,
                2..10 if self.nodes[index].power == Power::Booting => self.nodes[index].power = Power::On,
                roll => self.advance(index, is_faulty && roll == 10, random),
            }
            if self.nodes.iter().all(|node| node.run.is_none()) {
                break;
            }
        }
    }

    fn is_converged(&self) -> bool {
        let is_done = |node: &Node| {
            node.power == Power::On && node.gaps == Gaps::default() && node.step.is_none() && !node.is_cordoned
        };
        self.nodes.iter().all(is_done)
    }
}

#[test]
fn no_sequence_of_edits_and_failures_costs_quorum_and_all_converge() {
    for seed in 0..10_000 {
        let mut random = Rng::with_seed(seed);
        let voters = [1, 2, 3, 3, 5][random.usize(..5)];
        let nodes = vec![Node::default(); voters + random.usize(..4)];
        let mut world = World { nodes, voters, max_workers: random.usize(1..3) };
        for _ in 0..random.usize(1..3) {
            world.edit(&mut random);
            world.apply(random.usize(..120), true, &mut random);
        }
        let applies = (0..5).find(|_| {
            world.apply(3_000, false, &mut random);
            world.is_converged()
        });
        assert!(applies.is_some(), "seed {seed} never converges: {world:?}");
    }
}
