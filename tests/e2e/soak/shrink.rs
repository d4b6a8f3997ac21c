//! From a story that fails to a short one that fails alike.

use super::judge::Breach;
use super::story::{Apply, Step, Story};

/// Keeps each cut after which the story still fails in the same way, until none is left or the `replays` are used up.
pub fn shrink(failure: (Story, Breach), replays: u64, play: impl Fn(&Story) -> Result<(), Breach>) -> (Story, Breach) {
    let ((mut story, mut breach), mut next) = (failure, 0);
    for _ in 0..replays {
        let Some(simpler) = simpler(&story).into_iter().nth(next) else { break };
        match play(&simpler) {
            Err(found) if found.kind == breach.kind => (story, breach) = (simpler, found),
            _ => next += 1,
        }
    }
    (story, breach)
}

/// The story without one step, without one part of an apply, or on a smaller cluster.
fn simpler(story: &Story) -> Vec<Story> {
    let edited = |edit: &dyn Fn(&mut Story)| {
        let mut story = story.clone();
        edit(&mut story);
        story
    };
    let places = || 0..story.steps.len();
    let mut all = Vec::from_iter(places().map(|at| edited(&|story| drop(story.steps.remove(at)))));
    let cuts: [fn(&mut Apply); 4] = [
        |apply| apply.cut = None,
        |apply| apply.meanwhile = None,
        |apply| apply.flags.target = None,
        |apply| drop(apply.flags.replace.pop()),
    ];
    for (at, cut) in places().flat_map(|at| cuts.map(|cut| (at, cut))) {
        all.push(edited(&|story| {
            if let Step::Apply(apply) = &mut story.steps[at] {
                cut(apply);
            }
        }));
    }
    all.push(edited(&|story| story.workers = story.workers.saturating_sub(1)));
    all.push(edited(&|story| story.control_planes = story.control_planes.min(3)));
    all.retain(|simpler| simpler != story);
    all
}

#[test]
fn only_what_the_failure_needs_is_left() {
    let is_cut = |step: &Step| matches!(step, Step::Apply(Apply { cut: Some(_), .. }));
    let play = |story: &Story| match (story.steps.iter().any(is_cut), story.steps.contains(&Step::Untaint)) {
        (true, true) => super::judge::expect(false, "this kind", ()),
        (true, false) => super::judge::expect(false, "another kind", ()),
        _ => Ok(()),
    };
    let long = (0..).map(Story::draw).find(|story| story.steps.len() > 8 && story.steps.contains(&Step::Untaint));
    let (story, breach) = shrink((long.clone().unwrap(), play(&long.unwrap()).unwrap_err()), 100, play);
    assert_eq!((story.steps.len(), story.workers, breach.kind.as_str()), (2, 0, "this kind"), "{story}");
    assert!(!story.to_string().contains("planned before") && !story.to_string().contains(" -"), "{story}");
}
