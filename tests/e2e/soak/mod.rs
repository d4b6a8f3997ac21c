//! Seeded random stories of edits, mistakes and interruptions. `docs/testing.md` gives the method.

mod advice;
pub mod edits;
pub mod hand;
pub mod judge;
pub mod play;
mod shrink;
pub mod story;
mod truth;

use std::collections::BTreeMap;
use std::sync::Mutex;

use self::judge::Breach;
use self::story::Story;

fn number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} has to be a number")))
}

/// Does `work` on each item, on several labs side by side.
fn side_by_side<T: Send>(items: impl Iterator<Item = T> + Send, work: impl Fn(T) + Sync) {
    let labs = number("SOAK_LABS", 3 * std::thread::available_parallelism().unwrap().get() as u64);
    let items = Mutex::new(items);
    let next = || items.lock().unwrap().next();
    std::thread::scope(|scope| (0..labs).for_each(|_| _ = scope.spawn(|| std::iter::from_fn(next).for_each(&work))));
}

#[test]
#[ignore = "`make soak` runs it"]
fn every_story_keeps_the_promises() {
    let first = number("SOAK_SEED", 0);
    soak((first..first + number("SOAK_STORIES", 2000)).map(Story::draw).collect(), number("SOAK_REPLAYS", 40));
}

#[test]
fn a_sample_of_stories_keeps_the_promises() {
    // A backup or an alarm may be waited out until a timeout.
    let is_quick = |story: &Story| !["BeginBackup", "FillEtcd"].iter().any(|slow| story.to_string().contains(slow));
    soak((0..).map(Story::draw).filter(is_quick).take(6).collect(), 0);
}

/// Plays the stories, and shrinks one of each kind that fails with at most so many `replays`.
fn soak(stories: Vec<Story>, replays: u64) {
    let count = stories.len();
    let failures = Mutex::new(BTreeMap::<String, Vec<(Story, Breach)>>::new());
    side_by_side(stories.into_iter(), |story| match play::play(&story) {
        Ok(()) => eprintln!("story {} passed", story.seed),
        Err(breach) => {
            eprintln!("story {} FAILED: {}", story.seed, breach.kind);
            failures.lock().unwrap().entry(breach.kind.clone()).or_default().push((story, breach));
        }
    });

    let failures = failures.into_inner().unwrap();
    let failed: usize = failures.values().map(Vec::len).sum();
    side_by_side(failures.into_values(), |alike| {
        let seeds = Vec::from_iter(alike.iter().map(|(story, _)| story.seed));
        let shortest = alike.into_iter().min_by_key(|(story, _)| story.steps.len()).unwrap();
        let (story, breach) = shrink::shrink(shortest, replays, play::play);
        eprintln!("\n== {}, in stories {seeds:?}\n{story}{}", breach.kind, breach.detail);
    });
    assert_eq!(failed, 0, "of {count} stories, {failed} broke a promise");
}
