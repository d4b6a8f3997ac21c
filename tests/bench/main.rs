//! `make bench`: a release build in the lab, beside `bpg/proxmox` and `siderolabs/talos` if `PEERS` holds them.
//!
//! `docs/performance.md` has the method. `BENCH` picks parts by name, such as `start,render`.

#![allow(clippy::unwrap_used, clippy::print_stdout, reason = "a benchmark fails by panicking, and reports on stdout")]

#[path = "../e2e/harness/mod.rs"]
#[allow(dead_code, unused_imports, unused_macros, reason = "the tests use the rest")]
mod harness;

mod build;
mod compile;
mod path;
mod plan;
mod process;
mod stack;
mod table;
mod upgrade;

use table::Table;

type Part = fn(&mut Table);

fn main() {
    let wanted = std::env::var("BENCH").unwrap_or_default();
    let parts: [(&str, Part); 9] = [
        ("start", process::start),
        ("render", process::render),
        ("build", build::run),
        ("plan", plan::small),
        ("scale", plan::large),
        ("upgrade", upgrade::rolling),
        ("calls", upgrade::calls),
        ("demo", compile::demo),
        ("release", compile::release),
    ];
    let mut table = Table::default();
    for (name, measure) in parts.into_iter().filter(|(name, _)| wanted.is_empty() || wanted.contains(name)) {
        eprintln!("measuring: {name}");
        measure(&mut table);
    }
    println!("\n{table}");
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// How many seconds something takes.
fn timed(work: impl FnOnce()) -> f64 {
    let start = std::time::Instant::now();
    work();
    start.elapsed().as_secs_f64()
}
