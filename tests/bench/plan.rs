//! Plans that find nothing to do.

use std::time::Duration;

use talos_lab::Options;

use crate::stack::{Builder, Cost, Stack, compare};
use crate::table::{Goal, Table};
use crate::timed;

/// Proxmox's listing has caught up, as it has long after an apply.
fn settled() -> Options {
    Options { status_lag: Duration::ZERO, ..Options::default() }
}

/// What a cluster cost to build, and to plan.
#[derive(Clone, Copy)]
struct Figures {
    apply: Cost,
    plan: Cost,
    calls: f64,
    connections: f64,
}

fn measure(stack: &Stack) -> Figures {
    let (lab, apply) = (stack.project.lab(), stack.build());
    let before = (lab.report().proxmox_calls, lab.talos_connections());
    let (run, plan) = stack.plan();
    run.never_says("does not answer");
    let (calls, connections) = (lab.report().proxmox_calls - before.0, lab.talos_connections() - before.1);
    Figures { apply, plan, calls: calls as f64, connections: connections as f64 }
}

fn add_counts(table: &mut Table, nodes: f64, (ours, peers): (Figures, Option<Figures>)) {
    let calls = (ours.calls, peers.map(|peers| peers.calls));
    table.add(&format!("Plan {nodes}: Proxmox calls"), "", calls, Goal::AtMost(nodes + 10.0));
    table.add(&format!("Plan {nodes}: Talos connections"), "", (ours.connections, None), Goal::AtMost(nodes));
}

pub fn small(table: &mut Table) {
    let options = Options { latency: Duration::from_millis(20), ..settled() };
    add_counts(table, 6.0, compare(|builder| measure(&Stack::new(builder, 3, options.clone()))));

    let stack = Stack::new(Builder::Ours, 3, options);
    stack.build();
    for vm in stack.project.lab().vms() {
        stack.project.lab().kill_agent(&vm.name);
        stack.project.lab().black_hole(&vm.name);
    }
    let seconds = timed(|| _ = stack.plan().0.says("does not answer"));
    table.add("Plan 6, every node and guest agent dead", "s", (seconds, None), Goal::AtMost(5.0));
}

pub fn large(table: &mut Table) {
    let small = measure(&Stack::new(Builder::Ours, 47, settled()));
    let (ours, peers) = compare(|builder| measure(&Stack::new(builder, 497, settled())));
    let both = |pick: fn(&Figures) -> f64| (pick(&ours), peers.as_ref().map(pick));
    add_counts(table, 500.0, (ours, peers));
    table.add("Plan 500: CPU", "s", both(|of| of.plan.cpu), Goal::Share(0.08));
    table.add("Plan 500: memory", "MiB", both(|of| of.plan.memory), Goal::AtMost(32.0));
    table.add("Apply 500: CPU", "s", both(|of| of.apply.cpu), Goal::None);
    table.add("Plan 50: CPU", "s", (small.plan.cpu, None), Goal::None);
    table.add("Apply 50: CPU", "s", (small.apply.cpu, None), Goal::None);
    table.add("Plan: CPU at 500 over CPU at 50", "x", (ours.plan.cpu / small.plan.cpu, None), Goal::AtMost(11.0));
    table.add("Apply: CPU at 500 over CPU at 50", "x", (ours.apply.cpu / small.apply.cpu, None), Goal::AtMost(11.0));
}
