//! What people do to a cluster, as data. A step that finds nothing to work on is passed over, so any can be left out.

use std::fmt;

use fastrand::Rng;
use talos_lab::Rule;

use super::edits::Edit;
use super::hand::Hand;
use crate::driver::Flags;

#[derive(Clone, Debug, PartialEq)]
pub struct Story {
    pub seed: u64,
    pub control_planes: usize,
    pub workers: usize,
    /// It ends as if in [`Step::Settle`].
    pub steps: Vec<Step>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Edit(Edit),
    /// Undoes the edits that the latest apply was the first to see.
    TakeBack,
    ByHand(Hand),
    Untaint,
    Apply(Apply),
    /// Two applies at once, from copies of the state. The first copy is kept, with the edits of both.
    Race(Box<[(Option<Edit>, Flags); 2]>),
    /// Typos are mended, backups and alarms end, and applies follow until the plan is empty.
    Settle,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Apply {
    pub flags: Flags,
    /// What happens between the plan and its apply.
    pub meanwhile: Option<Hand>,
    pub cut: Option<(Ending, Moment)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ending {
    CtrlC,
    Kill,
}

/// The call after which an apply is cut off, if it makes that call.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Moment {
    Proxmox(&'static str, &'static str, usize),
    Talos(&'static str),
    Cordon,
}

impl Moment {
    fn draw(random: &mut Rng) -> Self {
        let any = [
            Self::Proxmox("POST", "/qemu$", 0),
            Self::Proxmox("POST", "/status/start", 0),
            Self::Proxmox("POST", "/status/start", 0),
            Self::Proxmox("POST", "/status/shutdown", 0),
            Self::Proxmox("POST", "/config", 0),
            Self::Proxmox("PUT", "/config", random.usize(..3)),
            Self::Proxmox("PUT", "/config", random.usize(..6)),
            Self::Talos("/ApplyConfiguration"),
            Self::Talos("/EtcdLeaveCluster"),
            Self::Talos("/Upgrade"),
            Self::Cordon,
        ];
        any[random.usize(..any.len())]
    }

    pub fn rule(self) -> Rule {
        let rule = match self {
            Self::Proxmox(method, path, earlier) => Rule::proxmox(method, path).skip(earlier),
            Self::Talos(path) => Rule::talos(path),
            Self::Cordon => Rule::kubernetes("PATCH", "/nodes/"),
        };
        rule.times(1)
    }
}

impl Story {
    pub fn draw(seed: u64) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (control_planes, workers) = ([1, 2, 3, 3, 3, 5][random.usize(..6)], random.usize(..4));
        let mut story = Self { seed, control_planes, workers, steps: Vec::new() };
        for _ in 0..random.usize(1..4) {
            story.add_episode(random);
        }
        story
    }

    /// The nodes that it begins with.
    pub fn nodes(&self) -> Vec<String> {
        let control_planes = (1..=self.control_planes).map(|n| format!("cp-{n}"));
        control_planes.chain((1..=self.workers).map(|n| format!("w-{n}"))).collect()
    }

    fn add_episode(&mut self, random: &mut Rng) {
        let nodes = self.nodes();
        let node = |random: &mut Rng| nodes[random.usize(..nodes.len())].clone();
        if random.u8(..10) == 0 {
            let mut side = || match random.u8(..5) {
                0 => (Some(Edit::Add("w-4".to_owned())), Flags::default()),
                1 | 2 => (Some(Edit::draw(random, &nodes)), Flags::default()),
                _ => (None, Flags { replace: vec![node(random)], target: None }),
            };
            return self.steps.extend([Step::Race(Box::new([side(), side()])), Step::Settle]);
        }
        self.steps.extend((0..random.usize(..4)).map(|_| Step::Edit(Edit::draw(random, &nodes))));
        self.steps.extend((random.u8(..3) == 0).then(|| Step::ByHand(Hand::draw(random, &nodes))));
        let mut apply = Apply::default();
        match random.u8(..10) {
            0 | 1 => apply.flags.replace.push(node(random)),
            2 => apply.flags.replace.extend(nodes.iter().filter(|_| random.bool()).cloned()),
            3 => apply.flags.target = Some(node(random)),
            _ => {}
        }
        apply.meanwhile = (random.u8(..5) == 0).then(|| Hand::draw(random, &nodes));
        let ending = if random.bool() { Ending::CtrlC } else { Ending::Kill };
        apply.cut = (random.u8(..5) < 2).then(|| (ending, Moment::draw(random)));
        let untaints = apply.cut.is_some() && random.bool();
        self.steps.push(Step::Apply(apply));
        self.steps.extend(untaints.then_some(Step::Untaint));
        self.steps.extend((random.u8(..3) == 0).then_some(Step::TakeBack));
        self.steps.extend((random.u8(..3) == 0).then_some(Step::Settle));
    }
}

fn spell(Flags { replace, target }: &Flags) -> String {
    let replace = replace.iter().map(|node| format!(" -replace={node}"));
    replace
        .chain(target.iter().map(|node| format!(" -target={node}")))
        .fold("apply".to_owned(), |all, flag| all + &flag)
}

impl fmt::Display for Story {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "  build {}+{}", self.control_planes, self.workers)?;
        self.steps.iter().try_for_each(|step| match step {
            Step::Edit(edit) => writeln!(f, "  {edit}"),
            Step::TakeBack => writeln!(f, "  take that back"),
            Step::ByHand(hand) => writeln!(f, "  by hand: {hand}"),
            Step::Untaint => writeln!(f, "  untaint"),
            Step::Settle => writeln!(f, "  settle"),
            Step::Apply(Apply { flags, meanwhile, cut }) => {
                let stale = meanwhile.iter().map(|hand| format!(", planned before: {hand}"));
                let cut = cut.iter().map(|(ending, moment)| format!(", {ending:?} after {moment:?}"));
                writeln!(f, "  {}{}", spell(flags), String::from_iter(stale.chain(cut)))
            }
            Step::Race(sides) => sides.iter().try_for_each(|(edit, flags)| {
                let edit = edit.as_ref().map(|edit| format!("{edit}, and ")).unwrap_or_default();
                writeln!(f, "  at once: {edit}{}", spell(flags))
            }),
        })
    }
}

#[test]
fn a_seed_always_gives_the_same_story_and_stories_have_every_kind_of_step() {
    let stories = Vec::from_iter((0..200).map(Story::draw));
    assert_eq!(stories, Vec::from_iter((0..200).map(Story::draw)));
    let text = String::from_iter(stories.iter().map(ToString::to_string));
    let kinds = ["build 1+", "build 2+", "build 3+", "build 5+", "mistype", "take that back", "by hand", "untaint"];
    for kind in kinds.into_iter().chain(["-replace", "-target", "planned before", "CtrlC", "Kill", "at once"]) {
        assert!(text.contains(kind), "{kind}");
    }
}
