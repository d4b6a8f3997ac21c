//! Plans that find nothing to do.

use std::time::Duration;

use talos_lab::Options;

use crate::stack::{Builder, Cost, Stack, compare, interleaved, medians};
use crate::table::{Goal, Table};
use crate::{median, timed};

const RUNS: usize = 3;

/// Proxmox's listing has caught up, as it has long after an apply.
fn settled() -> Options {
    Options { status_lag: Duration::ZERO, ..Options::default() }
}

/// What one plan cost.
#[derive(Clone, Copy)]
struct Figures {
    cost: Cost,
    calls: f64,
    connections: f64,
}

/// A cluster with what it cost to build.
fn built(builder: Builder, workers: usize, options: Options) -> (Stack, Cost) {
    let stack = Stack::new(builder, workers, options);
    let cost = stack.build();
    (stack, cost)
}

fn measure(stack: &Stack) -> Figures {
    let lab = stack.project.lab();
    let before = (lab.report().proxmox_calls, lab.talos_connections());
    let (run, cost) = stack.plan();
    run.never_says("does not answer");
    let (calls, connections) = (lab.report().proxmox_calls - before.0, lab.talos_connections() - before.1);
    Figures { cost, calls: calls as f64, connections: connections as f64 }
}

fn add_counts(table: &mut Table, nodes: f64, plans: &(Vec<Figures>, Option<Vec<Figures>>)) {
    let (calls, (connections, _)) = (medians(plans, |of| of.calls), medians(plans, |of| of.connections));
    table.add(&format!("Plan {nodes}: Proxmox calls"), "", calls, Goal::AtMost(nodes + 10.0));
    table.add(&format!("Plan {nodes}: Talos connections"), "", (connections, None), Goal::AtMost(nodes));
}

pub fn small(table: &mut Table) {
    let options = Options { latency: Duration::from_millis(20), ..settled() };
    add_counts(table, 6.0, &interleaved(1, |builder| measure(&built(builder, 3, options.clone()).0)));

    let (stack, _) = built(Builder::Ours, 3, options);
    for vm in stack.project.lab().vms() {
        stack.project.lab().kill_agent(&vm.name);
        stack.project.lab().black_hole(&vm.name);
    }
    let seconds = timed(|| _ = stack.plan().0.says("does not answer"));
    table.add("Plan 6, every node and guest agent dead", "s", (seconds, None), Goal::AtMost(5.0));
}

pub fn large(table: &mut Table) {
    let (small_plan, small_apply) = {
        let (stack, apply) = built(Builder::Ours, 47, settled());
        (median((0..RUNS).map(|_| measure(&stack).cost.cpu).collect()), apply.cpu)
    };
    let (ours, peers) = compare(|builder| built(builder, 497, settled()));
    let plans =
        interleaved(RUNS, |builder| measure(&peers.as_ref().filter(|_| builder == Builder::Peers).unwrap_or(&ours).0));
    let (plan, apply) = (medians(&plans, |of| of.cost.cpu), (ours.1.cpu, peers.as_ref().map(|(_, cost)| cost.cpu)));
    add_counts(table, 500.0, &plans);
    table.add("Plan 500: CPU", "s", plan, Goal::Share(0.08));
    table.add("Plan 500: memory", "MiB", medians(&plans, |of| of.cost.memory), Goal::AtMost(32.0));
    table.add("Apply 500: CPU", "s", apply, Goal::None);
    table.add("Plan 50: CPU", "s", (small_plan, None), Goal::None);
    table.add("Apply 50: CPU", "s", (small_apply, None), Goal::None);
    table.add("Plan: CPU at 500 over CPU at 50", "x", (plan.0 / small_plan, None), Goal::AtMost(11.0));
    table.add("Apply: CPU at 500 over CPU at 50", "x", (apply.0 / small_apply, None), Goal::AtMost(11.0));
}
