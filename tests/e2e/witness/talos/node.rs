//! A judge that has booted: Talos's controllers at work on the links and files of a kernel of their own.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::time::{Duration, Instant};

use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use super::judge::{Applied, Judge, Machine, Request};
use crate::harness::Run;

/// The files of the STATE partition.
pub const SAVED_CONFIG: &str = "config.yaml";
pub const SAVED_NETWORK: &str = "platform-network.yaml";

/// How long a state has to last. Controllers tell nobody that they are done.
const QUIET: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
pub struct Resource<T> {
    pub version: String,
    pub spec: T,
}

#[derive(Deserialize)]
struct Exit {
    code: i32,
    stdout: String,
    stderr: String,
}

pub struct Node<'a>(&'a mut Judge);

impl<'a> Node<'a> {
    pub fn boot(judge: &'a mut Judge, machine: &Machine) -> Self {
        judge.ask::<IgnoredAny>(&Request::Boot(machine));
        Self(judge)
    }

    /// The resources of one type, such as `LinkStatuses.net`, by id.
    pub fn resources<T: DeserializeOwned>(&mut self, namespace: &str, kind: &str) -> BTreeMap<String, Resource<T>> {
        self.0.ask(&Request::Get(namespace, &format!("{kind}.talos.dev")))
    }

    /// The spec of a type's only resource, once there is one.
    pub fn only<T: DeserializeOwned>(&mut self, namespace: &str, kind: &str) -> Option<T> {
        self.resources(namespace, kind).into_values().next().map(|resource| resource.spec)
    }

    pub fn report_healthy(&mut self, service: &str) {
        self.0.ask::<IgnoredAny>(&Request::Healthy(service));
    }

    pub fn apply(&mut self, config: &str) -> Applied {
        self.0.ask(&Request::Apply(config))
    }

    /// What Talos has written to its STATE partition.
    pub fn state(&mut self) -> BTreeMap<String, String> {
        let read = |name: &str| {
            let read = self.run("cat", &[&format!("/system/state/{name}")]);
            (read.code == Some(0)).then(|| (name.to_owned(), read.stdout))
        };
        [SAVED_CONFIG, SAVED_NETWORK].into_iter().filter_map(read).collect()
    }

    /// Runs a program that sees the node's files and network.
    pub fn run(&mut self, program: &str, arguments: &[&str]) -> Run {
        let Exit { code, stdout, stderr } = self.0.ask(&Request::Run(&[&[program], arguments].concat()));
        Run { code: Some(code), stdout, stderr }
    }

    /// Starts such a program, which ends with the node.
    pub fn start(&mut self, program: &str, arguments: &[&str]) {
        self.0.ask::<IgnoredAny>(&Request::Start(&[&[program], arguments].concat()));
    }

    /// Waits until `look` finds something.
    #[track_caller]
    pub fn until<T>(&mut self, what: &str, look: impl Fn(&mut Self) -> Option<T>) -> T {
        let start = Instant::now();
        loop {
            if let Some(found) = look(self) {
                return found;
            }
            assert!(start.elapsed().as_secs() < 600, "never happened: {what}");
            std::thread::sleep(Duration::from_millis(500));
        }
    }

    /// Waits until `look` gives `expected`, and checks that it stays so.
    #[track_caller]
    pub fn settles_on<T: Debug + PartialEq>(&mut self, what: &str, expected: &T, look: impl Fn(&mut Self) -> T) {
        let start = Instant::now();
        while look(self) != *expected && start.elapsed().as_secs() < 180 {
            std::thread::sleep(Duration::from_millis(500));
        }
        std::thread::sleep(QUIET);
        assert_eq!(look(self), *expected, "{what}");
    }
}
