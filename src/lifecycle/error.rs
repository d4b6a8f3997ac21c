//! Why something cannot be done, in a form that the edge can pin on an attribute.

use std::net::IpAddr;
use std::time::Duration;

use crate::kubernetes::KubernetesError;
use crate::nocloud::IsoError;
use crate::proxmox::ApiError;
use crate::talos::api::TalosError;
use crate::talos::credentials::CredentialsError;
use crate::talos::factory::FactoryError;

/// The setting that a finding is about.
#[derive(Clone, Debug, PartialEq)]
pub enum Subject {
    Whole,
    Setting(&'static str),
    Item(&'static str, usize),
    Entry(&'static str, String),
    /// A field of the boot disk, or of the data disk with this serial.
    Disk(Option<String>, &'static str),
    /// A field of the NIC at this position.
    Nic(usize, &'static str),
}

/// How bad a finding is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Severity {
    /// It will work.
    Warning,
    /// Something is missing that the same apply may yet make: a warning in a plan, and an error after that.
    NotYet,
    /// It will not work.
    Error,
}

/// One thing that the user should know, with what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub severity: Severity,
    pub subject: Subject,
    pub summary: String,
    /// The cause and the fix.
    pub detail: String,
}

impl Finding {
    pub fn error(subject: Subject, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Error, subject, summary: summary.into(), detail: detail.into() }
    }

    pub fn warning(subject: Subject, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: Severity::Warning, ..Self::error(subject, summary, detail) }
    }

    pub fn not_yet(subject: Subject, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { severity: Severity::NotYet, ..Self::error(subject, summary, detail) }
    }
}

/// Why a procedure stopped. The [`Operation`](super::Operation) adds what it was doing.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// We decided against it.
    #[error("{}", .0.iter().map(|finding| finding.detail.as_str()).collect::<Vec<_>>().join(" "))]
    Refused(Vec<Finding>),
    /// Another machine has an address that a guest was to get. One from a pool can be chosen again.
    #[error("{}", .1.detail)]
    Taken(IpAddr, Box<Finding>),
    /// Going on would do more than the plan has named.
    #[error(
        "{0} is no longer as its plan found it. The change would now take {1}, which the plan did not name, so that was \
         not done. Plan again to see it."
    )]
    Unplanned(String, Unplanned),
    #[error(transparent)]
    Proxmox(#[from] ApiError),
    #[error(transparent)]
    Talos(#[from] TalosError),
    #[error(transparent)]
    Factory(#[from] FactoryError),
    #[error(transparent)]
    Kubernetes(#[from] KubernetesError),
    #[error(transparent)]
    Seed(#[from] IsoError),
    #[error(transparent)]
    Credentials(#[from] CredentialsError),
    /// The user pressed Ctrl-C.
    #[error("interrupted. Apply again to go on")]
    Interrupted,
    #[error(
        "not done after {}{}",
        humantime::format_duration(*.limit),
        .last_seen.as_ref().map_or(String::new(), |seen| format!("; last seen: {seen}"))
    )]
    TimedOut {
        limit: Duration,
        /// Why the last look was not good enough.
        last_seen: Option<String>,
    },
}

/// What no apply does unless its plan has named it.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Unplanned {
    #[error("a reboot")]
    Restart,
    #[error("another change of its Talos")]
    System,
    #[error("a migration")]
    Migration,
    #[error("an outage of the Kubernetes API, since etcd has fewer than three voters")]
    Outage,
    #[error("another disk in the place of one that is missing")]
    Disk,
}

impl Error {
    /// A refusal that is about the resource as a whole.
    pub fn refused(summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Finding::error(Subject::Whole, summary, detail).into()
    }

    /// A refusal of the address of the NIC at this position.
    pub fn taken(address: IpAddr, nic: usize, detail: String) -> Self {
        let subject = Subject::Nic(nic, if address.is_ipv4() { "address" } else { "address6" });
        Self::Taken(address, Finding::error(subject, "Address is in use", detail).into())
    }

    /// A refusal that is about one of its attributes.
    pub fn about(setting: &'static str, summary: impl Into<String>, detail: impl Into<String>) -> Self {
        Finding::error(Subject::Setting(setting), summary, detail).into()
    }
}

impl From<Finding> for Error {
    fn from(finding: Finding) -> Self {
        Self::Refused(vec![finding])
    }
}

/// An error, and where in an operation it happened.
#[derive(Debug)]
pub struct Failure {
    /// What it was doing, such as "starting VM 100 on pve1".
    pub step: String,
    /// What to look at when that step does not end.
    pub advice: Option<String>,
    pub error: Error,
}

/// Names for a message.
pub fn listed<'a, T: ToString + 'a>(names: impl IntoIterator<Item = &'a T>) -> String {
    let mut names: Vec<String> = names.into_iter().map(ToString::to_string).collect();
    names.sort();
    if names.is_empty() { "none".to_owned() } else { names.join(", ") }
}
