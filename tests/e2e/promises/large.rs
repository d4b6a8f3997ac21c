//! Turns in a cluster that is too large to read whole at each of them.

use std::time::Duration;

use serde_json::json;
use talos_lab::{Effect, Lab, Rule};

use super::Scene;
use crate::driver::{Config, Driver, Flags};
use crate::harness::eventually;

const WORKERS: usize = 16;

/// A working directory of its own, whose configuration gives these workers more cores. The first `done` have them already.
fn editor(scene: &Scene, done: usize, workers: std::ops::RangeInclusive<usize>) -> impl FnOnce() + Send + use<> {
    let (mut driver, mut config): (Driver, Config) = (scene.driver.copy(), scene.drafts.written.clone());
    (1..=done)
        .chain(workers)
        .for_each(|number| config.nodes.get_mut(&format!("w-{number}")).unwrap()["cores"] = json!(5));
    let plan = driver.plan(&config, &Flags::default(), None).unwrap().unwrap();
    move || driver.apply(&config, &plan, None).unwrap()
}

fn has_watcher(lab: &Lab) -> bool {
    lab.vms().iter().any(|vm| vm.config["description"].contains("\"watcher\""))
}

#[test]
fn a_process_that_has_stopped_reading_every_marker_still_sees_anothers_claim() {
    let scene = Scene::of(1, WORKERS);
    let lab = &*scene.lab;
    let idle = format!("/qemu/{}/config", lab.vm("w-16").unwrap().id);
    let reads_of_idle = || lab.requests().iter().filter(|request| request.path.ends_with(&idle)).count();

    let (alone, before) = (editor(&scene, 0, 1..=4), reads_of_idle());
    alone();
    assert!(reads_of_idle() - before <= 2, "{} reads in four turns", reads_of_idle() - before);
    assert!(!has_watcher(lab));

    overtake(&scene, [5, 6], 7, false);
    assert!(!has_watcher(lab));
    overtake(&scene, [8, 9], 10, true);
}

/// One process edits two workers, and is held up between their turns while another takes a third down. If that one
/// `is_blind`, it cannot read the marker that names the watcher.
fn overtake(scene: &Scene, [one, two]: [usize; 2], third: usize, is_blind: bool) {
    let (lab, patience) = (&*scene.lab, Duration::from_secs(120));
    let (watcher, other) = (editor(scene, one - 1, one..=two), editor(scene, one - 1, third..=third));
    let [one, two, third] = [one, two, third].map(|number| format!("w-{number}"));
    let first = lab.inject(Rule::proxmox("POST", "/status/start").times(1), Effect::Hold);
    std::thread::scope(|scope| {
        scope.spawn(watcher);
        assert!(first.wait_until_hit(patience) && has_watcher(lab));
        let (done, next) = if lab.vm(&one).unwrap().running { (&two, &one) } else { (&one, &two) };
        let paused = lab.inject(Rule::proxmox("GET", "/pending").on(next).times(1), Effect::Hold);
        first.release();
        assert!(paused.wait_until_hit(patience));
        let host = lab.vm(done).unwrap().host;
        if is_blind {
            lab.host_unreachable(&host);
        }
        let down = lab.inject(Rule::proxmox("POST", "/status/start").on(&third).times(1), Effect::Hold);
        scope.spawn(other);
        assert!(down.wait_until_hit(patience));
        lab.host_online(&host);
        paused.release();
        let waits = || lab.vm(next).unwrap().config["description"].contains(&format!("{third} is being changed"));
        eventually("the watcher waits, or has gone on", || waits() || scene.restarts(next) == 1);
        down.release();
    });
    assert_eq!((lab.max_workers_down(), [one, two, third].map(|name| scene.restarts(&name))), (1, [1; 3]));
}
