//! The least time that work can take in the lab.

use std::time::Duration;

use talos_lab::Options;

/// A lab in which waiting outweighs computing, as it does on real hosts.
pub fn slow_lab() -> Options {
    let [boot, task, latency] = [5000, 500, 20].map(Duration::from_millis);
    Options { boot, task, latency, ..Options::default() }
}

/// The seconds of steps that have to follow each other, each with the lab's time for it and the fewest calls that it takes.
pub fn length(steps: &[(&str, Duration, u32)], latency: Duration) -> f64 {
    let cost = |(what, time, calls): &(&str, Duration, u32)| {
        let seconds = (*time + latency * *calls).as_secs_f64();
        println!("critical path: {seconds:5.2} s  {what}");
        seconds
    };
    steps.iter().map(cost).sum()
}
