//! How a call fails, and what that says about whether it ran.

use super::{Fingerprint, VmId};

/// A failed call. No variant holds a request's parameters, which can be secret.
#[derive(Clone, Debug, thiserror::Error)]
pub enum ApiError {
    /// No connection was made, so nothing ran.
    #[error("no Proxmox endpoint answered ({tried}). Check `proxmox.endpoints` and the route to them")]
    Unreachable {
        /// Each endpoint with its failure.
        tried: String,
    },
    /// The certificate failed verification, so nothing was sent.
    #[error(
        "the certificate of {endpoint} is not trusted ({cause}). Give the cluster's CA (/etc/pve/pve-root-ca.pem) as \
         `proxmox.ca_pem`, or compare this fingerprint with the one under System > Certificates on that host and add \
         it to the `proxmox` settings:\n\n  fingerprints = [\"{fingerprint}\"]"
    )]
    Untrusted {
        /// Who presented it.
        endpoint: String,
        /// What it was.
        fingerprint: Fingerprint,
        /// Why it failed.
        cause: String,
    },
    /// The credentials are wrong or have expired.
    #[error(
        "Proxmox refused the credentials of {principal} (401). Check that it exists and has not expired, and check the \
         secret in {setting}"
    )]
    Unauthorized {
        /// The user or token id.
        principal: String,
        /// Where the secret is set.
        setting: &'static str,
    },
    /// The user has a second factor.
    #[error("{0} needs a second factor to log in. Use `proxmox.api_token` instead")]
    SecondFactor(String),
    /// Proxmox answered with an error.
    #[error("Proxmox answered {call} with {status}: {message}{}", hint(.message))]
    Refused {
        /// Method and path.
        call: String,
        /// The HTTP status. Missing objects give 500, not 404.
        status: u16,
        /// Proxmox's words.
        message: String,
    },
    /// The request left but no usable reply came: it may have run, or may still be running.
    #[error("{call} got no usable reply from Proxmox: {cause}")]
    Uncertain {
        /// Method and path.
        call: String,
        /// What went wrong.
        cause: String,
    },
    /// The HA manager took a request, and did not carry it out.
    #[error("Proxmox's HA did not {verb} VM {vm}. That VM's task history and `journalctl -u pve-ha-crm` say why")]
    HaFailed {
        /// Its id.
        vm: VmId,
        /// Such as `start`.
        verb: &'static str,
    },
    /// The HA manager takes no request for this VM, and we may not change that.
    #[error(
        "Proxmox's HA holds VM {0} in the state `error`. Run `ha-manager set vm:{0} --state disabled` and apply again, or \
         grant Sys.Console on / so that the provider can"
    )]
    HaError(VmId),
    /// A background task ended badly.
    #[error("Proxmox task {upid} failed: {status}{}\n\nThe end of its log:\n{log}", hint(.status))]
    Task {
        /// The task.
        upid: String,
        /// Its exit status.
        status: String,
        /// Its last lines.
        log: String,
    },
}

const READ_ONLY: [&str; 2] = ["unable to open file '/etc/pve/", "Permission denied"];

fn hint(message: &str) -> &'static str {
    match READ_ONLY.iter().all(|text| message.contains(text)) {
        true => ". /etc/pve is read-only while the host has no quorum; `pvecm status` there shows whether it has one",
        false => "",
    }
}

impl ApiError {
    /// Whether Proxmox's own words hold `text`. Most conditions can be told apart in no other way.
    pub fn says(&self, text: &str) -> bool {
        match self {
            Self::Refused { message, .. } | Self::Task { status: message, .. } => message.contains(text),
            _ => false,
        }
    }

    /// The VM is not on the host that was asked. It may well be on another.
    pub fn is_vm_elsewhere(&self) -> bool {
        self.says("Configuration file '") && self.says(".conf' does not exist")
    }

    /// Someone else held a lock, so the work did not start. A bare "got timeout" is not enough: a failed shutdown
    /// says that too.
    pub fn is_contention(&self) -> bool {
        ["can't lock file", "got lock request timeout", "no quorum", "VM is locked ("]
            .iter()
            .any(|text| self.says(text))
    }

    /// A backup has locked the VM, which can last for hours.
    pub fn is_backing_up(&self) -> bool {
        self.says("VM is locked (backup)")
    }

    /// The same error, in which Proxmox repeats none of these values nor a part of one.
    #[must_use]
    pub fn hiding<'a>(mut self, values: impl Iterator<Item = &'a String>) -> Self {
        let mut texts = match &mut self {
            Self::Refused { message, .. } => vec![message],
            Self::Task { status, log, .. } => vec![status, log],
            _ => Vec::new(),
        };
        let parts = values.flat_map(|value| std::iter::once(value.as_str()).chain(value.split([',', '=', ';', ' '])));
        for part in parts.filter(|part| !part.is_empty()) {
            // A few letters are in any sentence, so they count only in quotes.
            let needle = if part.len() < 4 { format!("'{part}'") } else { part.to_owned() };
            texts.iter_mut().for_each(|text| **text = text.replace(&needle, "(hidden)"));
        }
        self
    }

    /// The host could not write a VM's file, which is all that it says there of a lost quorum. Unlike contention, this
    /// comes last: a disk may have been made, grown or freed by then.
    pub fn is_read_only(&self) -> bool {
        READ_ONLY.iter().all(|text| self.says(text))
    }

    /// The call may have been carried out.
    pub fn is_uncertain(&self) -> bool {
        matches!(self, Self::Uncertain { .. }) || self.says("got no worker upid") || self.says("command timed out")
    }

    /// The call never reached the host that should run it.
    pub fn is_undelivered(&self) -> bool {
        matches!(self, Self::Unreachable { .. }) || self.is_unrelayed()
    }

    /// The host that we asked could not reach the one that the call is about.
    pub fn is_unrelayed(&self) -> bool {
        matches!(self, Self::Refused { status: 595, .. })
    }

    /// The caller lacks a privilege.
    pub fn is_forbidden(&self) -> bool {
        matches!(self, Self::Refused { status: 403, .. })
    }
}
