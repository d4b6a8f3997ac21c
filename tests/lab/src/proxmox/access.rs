//! Logins and privileges.

use std::collections::BTreeSet;

use hyper::HeaderMap;

use super::error::{ApiError, Result};
use crate::Pve;
use crate::digest::sha256;
use crate::net::http::{header, percent_decode};
use crate::world::{unix_time, uuid};

pub const TOKEN_ID: &str = "terraform@pve!lab";
const USER: &str = "terraform@pve";
const ROOT: &str = "root@pam";

const GRANTED: &str = "VM.Allocate VM.Audit VM.PowerMgmt VM.Migrate VM.Clone VM.Config.CPU VM.Config.Memory \
    VM.Config.HWType VM.Config.Options VM.Config.Disk VM.Config.CDROM VM.Config.Network VM.Config.Cloudinit \
    Datastore.Audit Datastore.AllocateSpace Datastore.AllocateTemplate Datastore.Allocate SDN.Use Sys.Audit \
    Sys.AccessNetwork Pool.Audit Pool.Allocate Mapping.Audit Mapping.Use";
const WITHHELD: &str = "Sys.Modify Sys.Console Sys.PowerMgmt Sys.Syslog SDN.Audit SDN.Allocate Mapping.Modify \
    Permissions.Modify User.Modify VM.Backup VM.Console VM.Snapshot VM.Snapshot.Rollback Group.Allocate Realm.Allocate \
    Realm.AllocateUser Sys.Incoming";
const WITHHELD_9: &str = "VM.GuestAgent.FileRead VM.GuestAgent.FileSystemMgmt VM.GuestAgent.FileWrite \
    VM.GuestAgent.Unrestricted VM.Replicate";

pub struct Access {
    pub token_secret: String,
    /// What `terraform@pve` and its token hold on `/`.
    pub privileges: BTreeSet<String>,
    release: Pve,
    /// Signs tickets and derives passwords.
    key: String,
    /// Tickets of an earlier one have expired.
    pub epoch: u32,
}

/// An authenticated user or token.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub id: String,
    pub privileges: BTreeSet<String>,
}

impl Access {
    pub fn new(release: Pve) -> Self {
        Self { token_secret: uuid(), privileges: granted(release).collect(), release, key: uuid(), epoch: 0 }
    }

    pub fn password(&self, user: &str) -> Option<String> {
        [USER, ROOT].contains(&user).then(|| self.sign("password", user))
    }

    /// A ticket and its CSRF token. A live ticket passes for the password, which is how it is renewed.
    pub fn log_in(&self, user: &str, password: &str) -> Result<(String, String)> {
        if self.password(user).as_deref() != Some(password) && self.ticket_holder(password) != Some(user) {
            return Err(ApiError::new(401, "authentication failure"));
        }
        let claim = format!("PVE:{user}:{:08X}", unix_time());
        Ok((format!("{claim}::{}", self.sign(&format!("ticket {}", self.epoch), &claim)), self.sign("csrf", user)))
    }

    /// A ticket wins over a token when both are sent.
    pub fn authenticate(&self, headers: &HeaderMap, needs_csrf: bool) -> Result<Caller> {
        let rejected = || ApiError::bare(401, "Authentication failed!");
        let mut cookies = header(headers, "cookie").unwrap_or_default().split(';');
        if let Some(ticket) = cookies.find_map(|cookie| cookie.trim().strip_prefix("PVEAuthCookie=")) {
            let ticket = percent_decode(ticket);
            let user = self.ticket_holder(&ticket).ok_or_else(rejected)?;
            if needs_csrf && header(headers, "csrfpreventiontoken") != Some(&self.sign("csrf", user)) {
                return Err(ApiError::bare(401, "Permission denied - invalid csrf token"));
            }
            return Ok(self.caller(user));
        }
        match header(headers, "authorization").and_then(|value| value.strip_prefix("PVEAPIToken=")) {
            Some(token) if token == format!("{TOKEN_ID}={}", self.token_secret) => Ok(self.caller(TOKEN_ID)),
            Some(_) => Err(rejected()),
            None => Err(ApiError::bare(401, "No ticket")),
        }
    }

    fn caller(&self, id: &str) -> Caller {
        Caller {
            id: id.into(),
            privileges: if id == ROOT { all_privileges(self.release) } else { self.privileges.clone() },
        }
    }

    fn ticket_holder<'a>(&self, ticket: &'a str) -> Option<&'a str> {
        let (claim, signature) = ticket.split_once("::")?;
        claim.split(':').nth(1).filter(|_| signature == self.sign(&format!("ticket {}", self.epoch), claim))
    }

    fn sign(&self, purpose: &str, text: &str) -> String {
        sha256(format!("{}/{purpose}/{text}", self.key))[..32].into()
    }
}

/// Every privilege that a release has.
pub fn all_privileges(release: Pve) -> BTreeSet<String> {
    let withheld = [WITHHELD, if release == Pve::V9 { WITHHELD_9 } else { "" }].map(str::split_whitespace);
    granted(release).chain(withheld.into_iter().flatten().map(String::from)).collect()
}

fn granted(release: Pve) -> impl Iterator<Item = String> {
    let agent = match release {
        Pve::V8 => "VM.Monitor",
        Pve::V9 => "VM.GuestAgent.Audit",
    };
    GRANTED.split_whitespace().chain([agent]).map(String::from)
}

impl Caller {
    pub fn root() -> Self {
        Self { id: ROOT.into(), privileges: BTreeSet::new() }
    }

    pub fn is_root(&self) -> bool {
        self.id == ROOT
    }

    /// Whether it holds one of `privileges`, which are joined with `|`.
    pub fn may(&self, privileges: &str) -> bool {
        self.is_root() || privileges.split('|').any(|privilege| self.privileges.contains(privilege))
    }

    /// Every grant is on `/`, so `path` only words the refusal.
    pub fn need(&self, path: &str, privileges: &str) -> Result<()> {
        if self.may(privileges) { Ok(()) } else { Err(ApiError::forbidden(format_args!("{path}, {privileges}"))) }
    }
}
