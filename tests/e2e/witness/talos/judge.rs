//! A judge: Talos's packages in a program that answers each line of JSON with another.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Write};
use std::net::IpAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::IpNet;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use talos_lab::Lab;
use tempfile::NamedTempFile;

/// The user `nobody`.
const NOBODY: u32 = 65534;

/// A Talos that has a judge.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Talos {
    V1_13,
    V1_14,
}

impl Talos {
    pub const ALL: [Self; 2] = [Self::V1_13, Self::V1_14];

    pub fn minor(self) -> &'static str {
        match self {
            Self::V1_13 => "1.13",
            Self::V1_14 => "1.14",
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Self::V1_13 => "1.13.9",
            Self::V1_14 => "1.14.0",
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Request<'a> {
    /// Gives a guest that hardware, and starts Talos's controllers anew on it. Later requests are answered there.
    Boot(&'a Machine),
    /// The resources of a namespace and a type.
    Get(&'a str, &'a str),
    /// Reports a service as healthy.
    Healthy(&'a str),
    /// Applies a config in the mode `AUTO`.
    Apply(&'a str),
    /// A dry run from one config to another, which only 1.14 validates.
    Compare(&'a str, &'a str),
    /// Reads a `network-config`.
    Read(&'a str),
    /// Runs a program of `PATH` to its end.
    Run(&'a [&'a str]),
    /// Starts one, and leaves it running.
    Start(&'a [&'a str]),
}

/// What Talos finds when it boots.
#[derive(Clone, Default, Serialize)]
pub struct Machine {
    /// The MACs, from `eth0` on.
    pub nics: Vec<String>,
    /// What a DHCP server offers, by the name of the link.
    pub leases: BTreeMap<String, Lease>,
    /// What an IPv6 router offers, likewise.
    pub leases6: BTreeMap<String, Lease6>,
    /// The MTU that a NIC tells its driver, likewise.
    pub mtus: BTreeMap<String, u32>,
    /// An ISO, in base64.
    pub seed: Option<String>,
    /// The files of the STATE partition.
    pub state: BTreeMap<String, String>,
    #[serde(skip)]
    pub renumbering: Option<Renumbering>,
}

/// Talos takes no loopback address for a node's own. So in all that a judge reads and writes, the lab's `127.B.*` is
/// `172.B.*`.
#[derive(Clone, Copy)]
pub struct Renumbering(u8);

impl Renumbering {
    pub fn of(lab: &Lab) -> Self {
        Self(lab.address(1).octets()[1])
    }

    fn prefixes(self) -> [String; 2] {
        [127, 172].map(|first| format!("{first}.{}.", self.0))
    }

    /// An ISO for [`Machine::seed`]. No file in it changes its length.
    pub fn seed(self, iso: &[u8]) -> String {
        let ([ours, theirs], mut iso) = (self.prefixes(), iso.to_vec());
        for at in 0..iso.len() {
            if iso[at..].starts_with(ours.as_bytes()) {
                iso[at..][..theirs.len()].copy_from_slice(theirs.as_bytes());
            }
        }
        BASE64_STANDARD.encode(iso)
    }
}

#[derive(Clone, Serialize)]
pub struct Lease {
    pub address: IpNet,
    pub router: IpAddr,
    pub hostname: &'static str,
}

/// The advertisement of a router at `fe80::1`.
#[derive(Clone, Serialize)]
pub struct Lease6 {
    pub prefix: IpNet,
    /// What DHCPv6 gives. Without it, the prefix is for SLAAC.
    pub address: Option<IpAddr>,
}

/// The answer to [`Request::Apply`] and [`Request::Compare`].
#[derive(Debug, Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
pub enum Applied {
    Mode(Mode),
    Error(String),
}

#[derive(Clone, Copy, Debug, Deserialize, PartialEq)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Mode {
    Reboot,
    NoReboot,
}

/// A running judge, in namespaces of its own with no route out. Its log is shown if the test fails.
pub struct Judge {
    child: Child,
    answers: BufReader<ChildStdout>,
    log: NamedTempFile,
    renumbering: Option<Renumbering>,
}

impl Judge {
    pub fn start(talos: Talos) -> Self {
        let folder = PathBuf::from(std::env::var_os("TALOS_JUDGES").expect("TALOS_JUDGES names the judges' folder"));
        let program = folder.join(format!("judge-{}", talos.minor())).canonicalize().unwrap();
        let (mut command, log) = (Command::new("unshare"), NamedTempFile::new().unwrap());
        command.args(["--user", "--map-root-user", "--mount", "--net", "--pid", "--kill-child"]).arg(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir("/");
        if std::fs::metadata("/proc/self").unwrap().uid() == 0 {
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen().unwrap()).spawn().unwrap();
        Self { answers: BufReader::new(child.stdout.take().unwrap()), child, log, renumbering: None }
    }

    pub fn ask<T: DeserializeOwned>(&mut self, request: &Request<'_>) -> T {
        if let Request::Boot(machine) = request {
            self.renumbering = machine.renumbering;
        }
        let [ours, theirs] = self.renumbering.map(Renumbering::prefixes).unwrap_or_default();
        let (input, mut answer) = (self.child.stdin.as_mut().unwrap(), String::new());
        writeln!(input, "{}", serde_json::to_string(request).unwrap().replace(&ours, &theirs)).unwrap();
        self.answers.read_line(&mut answer).unwrap();
        let answer = answer.replace(&theirs, &ours);
        serde_json::from_str(&answer).unwrap_or_else(|error| panic!("{error}: {answer}"))
    }
}

impl Drop for Judge {
    fn drop(&mut self) {
        self.child.kill().and_then(|()| self.child.wait()).unwrap();
        if std::thread::panicking() {
            let log = std::fs::read_to_string(&self.log).unwrap_or_default();
            log.lines().skip(log.lines().count().saturating_sub(60)).for_each(|line| eprintln!("{line}"));
        }
    }
}
