//! Rolling upgrades of Talos, which the peers cannot do.

use std::time::Duration;

use talos_lab::Options;

use crate::path::{length, slow_lab};
use crate::stack::{Builder, Stack};
use crate::table::{Goal, Table};
use crate::{median, timed};

const WORKERS: u32 = 20;
const WAVES: u32 = WORKERS / 4;

/// The five waves of workers. The three control planes go beside them, and take less. A call to Kubernetes
/// costs no time in the lab.
fn critical_path(Options { boot, task, latency, .. }: &Options) -> f64 {
    let beat = *boot / 4;
    let steps = [
        ("pull the installer; later nodes do so while they wait", beat, 1),
        ("each wave: claim the node, and see that nobody else has", Duration::ZERO, 2 * WAVES),
        ("each wave: record the restart", Duration::ZERO, WAVES),
        ("each wave: Talos checks the installer, drains and stops its services", 3 * beat * WAVES, WAVES),
        ("each wave: boot, and see that it is well", *boot * WAVES, WAVES),
        ("each wave: end the claim", Duration::ZERO, WAVES),
        ("delete the image that the nodes were made from", *task, 2),
    ];
    length(&steps, *latency)
}

pub fn rolling(table: &mut Table) {
    let path = critical_path(&slow_lab());
    let once = |flags: &[&str]| {
        let mut stack = Stack::new(Builder::Ours, WORKERS as usize, slow_lab());
        stack.build();
        timed(|| stack.upgrade(flags))
    };
    let seconds = median((0..3).map(|_| once(&["-parallelism=23"])).collect());
    table.add("Upgrade 3+20: the lab's critical path", "s", (path, None), Goal::None);
    table.add("Upgrade 3+20", "s", (seconds, None), Goal::None);
    table.add("Upgrade 3+20, over the critical path", "x", (seconds / path, None), Goal::AtMost(1.1));
    table.add("The same with the CLI's usual ten at once", "x", (once(&[]) / path, None), Goal::None);
}

pub fn calls(table: &mut Table) {
    let [small, large] = [20, 200].map(|nodes| {
        let mut stack = Stack::new(Builder::Ours, nodes - 3, Options::default());
        stack.build();
        let before = stack.project.lab().report().proxmox_calls;
        stack.upgrade(&[]);
        let calls = (stack.project.lab().report().proxmox_calls - before) as f64;
        table.add(&format!("Upgrade {nodes}: Proxmox calls"), "", (calls, None), Goal::None);
        calls
    });
    table.add("Upgrade: Proxmox calls at 200 over those at 20", "x", (large / small, None), Goal::AtMost(11.0));
}
