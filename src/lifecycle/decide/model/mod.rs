//! The planners against a model of a cluster, through random sequences of edits, creates, deletes and failures.
//!
//! Every operation has a process of its own, so that no turn helps.

mod work;

use std::time::Duration;

use fastrand::Rng;

use self::work::{Run, Work};
use super::etcd::Etcd;
use super::planner::{ConfigGap, Gaps};
use crate::lifecycle::spec::Phase;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Power {
    #[default]
    On,
    Booting,
    Hung,
    Off,
    /// It has no VM.
    Absent,
}

/// Its place in etcd.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Seat {
    #[default]
    None,
    Learner,
    Voter,
    /// It tries to join again only at its next boot.
    Left,
}

#[derive(Clone, Debug, Default)]
struct Node {
    is_control_plane: bool,
    /// Its owner wants it gone.
    is_doomed: bool,
    power: Power,
    seat: Seat,
    gaps: Gaps,
    step: Option<(Phase, bool)>,
    is_cordoned: bool,
    /// The operation that is at work on it, which a crash forgets.
    run: Option<Run>,
}

#[derive(Debug)]
struct World {
    nodes: Vec<Node>,
    max_workers: usize,
    /// How many voters the apply began with.
    initial_voters: usize,
}

impl World {
    /// How many voters there are, and how many of them run.
    fn votes(&self) -> (usize, usize) {
        let voters = self.nodes.iter().filter(|node| node.seat == Seat::Voter);
        (voters.clone().count(), voters.filter(|node| node.power == Power::On).count())
    }

    fn has_quorum(&self) -> bool {
        let (voters, up) = self.votes();
        2 * up > voters
    }

    fn etcd(&self) -> Etcd {
        let letter = |node: &Node| match (node.seat, node.power) {
            _ if !node.is_control_plane => '-',
            (Seat::None | Seat::Left, Power::Absent) => '-',
            (Seat::None, Power::On) => 'E',
            (Seat::Left, Power::On) => 'l',
            (Seat::None | Seat::Left, _) => 'u',
            (_, Power::Absent) => 'G',
            (Seat::Learner, _) => 'L',
            (_, Power::On) if self.has_quorum() => 'H',
            (_, Power::On | Power::Booting) => 'A',
            (_, Power::Hung) => 'U',
            (_, Power::Off) => 'S',
        };
        let mut etcd = Etcd::sketch(&self.nodes.iter().map(letter).collect::<String>());
        for (index, node) in self.nodes.iter().enumerate() {
            etcd.machines.entry(hostname(index)).and_modify(|machine| machine.is_mid_step = node.step.is_some());
        }
        etcd
    }

    /// What a node does by itself. etcd takes one learner at a time, and none while a voter is down.
    fn live(&mut self, index: usize) {
        let (voters, up) = self.votes();
        let has_room = voters == up && self.nodes.iter().all(|node| node.seat != Seat::Learner);
        let (has_quorum, node) = (self.has_quorum(), &mut self.nodes[index]);
        match (node.power, node.seat) {
            (Power::Booting, Seat::Left) => (node.power, node.seat) = (Power::On, Seat::None),
            (Power::Booting, _) => node.power = Power::On,
            (Power::On, Seat::None) if node.is_control_plane && has_room => node.seat = Seat::Learner,
            (Power::On, Seat::Learner) if has_quorum => node.seat = Seat::Voter,
            _ => {}
        }
    }

    fn edit(&mut self, random: &mut Rng) {
        let config = [ConfigGap::None, ConfigGap::Live, ConfigGap::AtBoot][random.usize(..3)];
        let [vm, power_cycle, second_boot, system, installs_quietly, labels] = [(); 6].map(|()| random.bool());
        let gaps = Gaps { vm, power_cycle, second_boot, system, installs_quietly, labels, config, ..Gaps::default() };
        self.nodes
            .iter_mut()
            .filter(|node| node.power != Power::Absent && random.u8(..4) > 0)
            .for_each(|node| node.gaps = gaps);
        for _ in 0..random.usize(..3) {
            let is_control_plane = random.bool();
            self.nodes.push(Node { is_control_plane, power: Power::Absent, ..Node::default() });
        }
        // The first control plane stays, so that there is a cluster.
        self.nodes.iter_mut().skip(1).for_each(|node| node.is_doomed |= random.u8(..6) == 0);
        let (voters, up) = self.votes();
        if let Some(lost) = self.nodes.get_mut(random.usize(1..20)).filter(|_| voters >= 3 && up == voters) {
            (lost.power, lost.is_doomed, lost.step) = (Power::Absent, true, None);
        }
    }

    fn apply(&mut self, turns: usize, is_faulty: bool, random: &mut Rng) {
        self.initial_voters = self.votes().0;
        self.nodes.iter_mut().for_each(|node| node.run = Some(Run::new(Work::of(node))));
        for _ in 0..turns {
            let index = random.usize(..self.nodes.len());
            let node = &mut self.nodes[index];
            match random.u8(..40) {
                0 if is_faulty && node.power != Power::Absent => node.power = Power::Off,
                // With quorum gone as well, a hung control plane is a refusal that is meant.
                1 if is_faulty && node.power != Power::Absent && !node.is_control_plane => node.power = Power::Hung,
                2..10 => self.live(index),
                roll => self.advance(index, is_faulty && roll == 10, random),
            }
            if self.nodes.iter().all(|node| node.run.is_none() && node.power != Power::Booting) {
                break;
            }
        }
    }

    fn is_converged(&self) -> bool {
        self.nodes.iter().all(|node| match node.is_doomed {
            true => node.power == Power::Absent && matches!(node.seat, Seat::None | Seat::Left),
            false => {
                let is_settled = Gaps { installs_quietly: false, ..node.gaps } == Gaps::default()
                    && node.step.is_none()
                    && !node.is_cordoned;
                node.power == Power::On && is_settled && (node.seat == Seat::Voter) == node.is_control_plane
            }
        })
    }
}

fn hostname(index: usize) -> String {
    format!("cp-{}", index + 1)
}

#[test]
fn no_sequence_of_edits_creates_deletes_and_failures_costs_quorum_and_all_converge() {
    for seed in 0..3_000 {
        let mut random = Rng::with_seed(seed);
        let control_plane = Node { is_control_plane: true, seat: Seat::Voter, ..Node::default() };
        let nodes = [vec![control_plane; [1, 2, 3, 3, 5][random.usize(..5)]], vec![Node::default(); random.usize(..4)]];
        let mut world = World { nodes: nodes.concat(), max_workers: random.usize(1..3), initial_voters: 0 };
        for _ in 0..random.usize(1..3) {
            world.edit(&mut random);
            world.apply(random.usize(..200), true, &mut random);
        }
        let applies = (0..10).find(|attempt| {
            // No apply starts a VM that is to go, so its owner does once etcd turns out not to do without it.
            let needed = |node: &&mut Node| {
                *attempt >= 2 && node.is_doomed && node.power == Power::Off && node.seat == Seat::Voter
            };
            world.nodes.iter_mut().filter(needed).for_each(|node| node.power = Power::Booting);
            world.apply(3_000, false, &mut random);
            (0..world.nodes.len()).for_each(|index| world.live(index));
            world.is_converged()
        });
        assert!(applies.is_some(), "seed {seed} never converges: {world:#?}");
    }
}

/// What one round of a wait takes.
const PAUSE: Duration = Duration::from_secs(2);
