//! From empty hosts to a cluster of three control planes and three workers.

use talos_lab::Options;
use talos_provider::talos::secrets::Secrets;

use crate::path::{length, slow_lab};
use crate::stack::{Stack, interleaved, medians};
use crate::table::{Goal, Table};
use crate::{median, timed};

const RUNS: usize = 5;

/// A task is one call to start it and one to hear that it has ended.
fn critical_path(Options { boot, task, latency, .. }: &Options) -> f64 {
    let beat = *boot / 4;
    let steps = [
        ("download the image", *task, 2),
        ("take an id and create the VM from the image", *task, 3),
        ("grow its disk, while the seed is uploaded; insert the seed", *task, 3),
        ("start it", *task, 2),
        ("boot, and see that it has", *boot, 1),
        ("eject and delete the seed, which a node may not keep", *task, 3),
        ("see that no etcd exists, mark the chosen node, and found etcd", beat, 3),
        ("two members join in turn while the API server starts; see that they have", 2 * beat, 1),
    ];
    length(&steps, *latency)
}

pub fn run(table: &mut Table) {
    let (options, path) = (slow_lab(), critical_path(&slow_lab()));
    let runs = interleaved(RUNS, |builder| {
        let (stack, mut cpu) = (Stack::new(builder, 3, options.clone()), 0.0);
        (timed(|| cpu = stack.build().cpu), cpu)
    });
    let seconds = medians(&runs, |run| run.0);
    let over = (seconds.0 / path, seconds.1.map(|peers| peers / path));
    table.add("Build 3+3: the lab's critical path", "s", (path, None), Goal::None);
    table.add("Build 3+3", "s", seconds, Goal::Share(1.0));
    table.add("Build 3+3, over the critical path", "x", over, Goal::AtMost(1.08));
    table.add("Build 3+3: CPU", "s", medians(&runs, |run| run.1), Goal::Share(0.3));
    let secrets = median((0..25).map(|_| timed(|| drop(Secrets::generate().unwrap()))).collect());
    table.add("Build 3+3: of its time, making the secrets", "s", (secrets, None), Goal::None);
}
