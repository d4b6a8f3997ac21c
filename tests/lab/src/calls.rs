//! Names for calls that stay the same from one run to the next, so that a test can fail each call of a run in turn.

use std::fmt;

use crate::faults::Api;

/// The Talos methods that change nothing.
const TALOS_READS: &[&str] = &[
    "Disks",
    "EtcdAlarmList",
    "EtcdMemberList",
    "EtcdSnapshot",
    "EtcdStatus",
    "Events",
    "Get",
    "Kubeconfig",
    "List",
    "Memory",
    "Read",
    "ServiceList",
    "Version",
];

/// A call, without what differs between two runs of one operation.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Call {
    /// Who was called.
    pub api: Api,
    /// The HTTP method.
    pub method: String,
    /// With `{vmid}`, `{volume}` and a VM's `{node}` for those, and a task's type for its UPID.
    pub path: String,
    /// The node that it is about, or else the Proxmox host; neither for a call about a whole cluster.
    pub about: Option<String>,
    /// For a write, how many like it came before. For a read, how many writes about the same node or host did, or how
    /// many writes of any kind if it is about neither. The rounds of a poll therefore have one name.
    pub moment: usize,
}

impl Call {
    /// Whether it asks for a change.
    pub fn is_write(&self) -> bool {
        match self.api {
            Api::Talos => !TALOS_READS.iter().any(|read| self.path.rsplit('/').next() == Some(read)),
            _ => !matches!(self.method.as_str(), "GET" | "HEAD"),
        }
    }

    /// Whether the two differ at most in their moment.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.api, &self.method, &self.path, &self.about) == (other.api, &other.method, &other.path, &other.about)
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { api, method, path, about, moment } = self;
        write!(f, "{api:?} {method} {path} {}#{moment}", about.as_deref().unwrap_or_default())
    }
}

/// The calls since the count began, each once, in the order of their first arrival.
#[derive(Default)]
pub struct Calls(pub Vec<Call>);

impl Calls {
    /// Names a call that has just arrived. The last of `names` is the most exact.
    pub fn enter(&mut self, api: Api, method: &str, path: &str, names: &[String]) -> Call {
        let is_local = api != Api::Proxmox || path.starts_with("/nodes/");
        let about = names.last().filter(|_| is_local).cloned();
        let mut path = if api == Api::Proxmox { without_ids(path) } else { path.into() };
        // A node's host may be chosen afresh in each run.
        let host = path.strip_prefix("/nodes/").and_then(|rest| rest.split('/').next()).map(String::from);
        if let Some(host) = host.filter(|host| about.as_ref().is_some_and(|about| about != host)) {
            path = path.replacen(&host, "{node}", 1);
        }
        let mut call = Call { api, method: method.into(), path, about, moment: 0 };
        let is_write = call.is_write();
        let counts = |earlier: &&Call| match is_write {
            true => earlier.is_like(&call),
            false => (call.about.is_none() || earlier.about == call.about) && earlier.is_write(),
        };
        call.moment = self.0.iter().filter(counts).count();
        if !self.0.contains(&call) {
            self.0.push(call.clone());
        }
        call
    }
}

fn without_ids(path: &str) -> String {
    if let Some((storage, _)) = path.split_once("/content/") {
        return format!("{storage}/content/{{volume}}");
    }
    let segments = Vec::from_iter(path.split('/').map(|segment| match segment.split(':').collect::<Vec<_>>()[..] {
        ["UPID", _, _, _, _, kind, ..] => kind,
        _ if segment.parse::<u32>().is_ok() => "{vmid}",
        _ => segment,
    }));
    segments.join("/")
}
