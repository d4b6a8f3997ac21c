//! One release of `talosctl`, aimed at a cluster that the provider built.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::harness::{Project, Run, Running};

const PATIENCE: Duration = Duration::from_secs(120);

/// Which `talosctl`.
#[derive(Clone, Copy)]
pub enum Release {
    /// The one of 1.12 that all tests use.
    OnPath,
    /// `talosctl-MINOR` in the folder `TALOSCTLS`.
    Outside(&'static str),
}

pub struct Talosctl<'a> {
    pub project: &'a Project,
    release: Release,
}

impl<'a> Talosctl<'a> {
    pub fn new(project: &'a Project, release: Release) -> Self {
        project.output_file("talosconfig");
        Self { project, release }
    }

    /// A command line for the node at this place in the lab's subnet, through the first control plane.
    fn command(&self, node: u32, line: &str) -> Command {
        let [endpoint, node] = [super::CP, node].map(|place| self.project.lab().address(place).to_string());
        let mut command = match self.release {
            Release::OnPath => self.project.command("talosctl"),
            Release::Outside(minor) => {
                let folder = std::env::var("TALOSCTLS").expect("TALOSCTLS names a folder");
                self.project.unprivileged(&format!("{folder}/talosctl-{minor}"))
            }
        };
        command.args(line.split_whitespace()).args(["--talosconfig", "talosconfig", "-e", &endpoint, "-n", &node]);
        command
    }

    pub fn run(&self, node: u32, line: &str) -> Run {
        Running::start(&mut self.command(node, line)).wait()
    }

    /// Starts a command that goes on until it is dropped.
    pub fn follow(&self, node: u32, line: &str) -> Followed {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.command(node, line);
        command.stdin(Stdio::null()).stdout(writer.try_clone().unwrap()).stderr(writer);
        let child = command.spawn().unwrap_or_else(|error| panic!("{:?}: {error}", command.get_program()));
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|l| sender.send(l).ok())
        });
        Followed { child, lines, seen: Vec::new() }
    }
}

/// A running command, and what it has printed.
pub struct Followed {
    child: Child,
    lines: Receiver<String>,
    seen: Vec<String>,
}

impl Followed {
    /// The lines that follow, up to the first that `is_last` accepts.
    #[track_caller]
    pub fn until(&mut self, is_last: impl Fn(&str) -> bool) -> &[String] {
        let (first, deadline) = (self.seen.len(), Instant::now() + PATIENCE);
        while !self.seen[first..].last().is_some_and(|line| is_last(line)) {
            let line = self.lines.recv_timeout(deadline.saturating_duration_since(Instant::now()));
            let Ok(line) = line else { panic!("talosctl never said it:\n{}", self.seen.join("\n")) };
            self.seen.push(line);
        }
        &self.seen[first..]
    }

    /// The next event of `get --watch --output json`.
    #[track_caller]
    pub fn event(&mut self) -> Value {
        let lines = self.until(|line| line == "}").iter().skip_while(|line| *line != "{");
        serde_json::from_str(&String::from_iter(lines.map(String::as_str))).unwrap()
    }

    pub fn exit_code(mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
