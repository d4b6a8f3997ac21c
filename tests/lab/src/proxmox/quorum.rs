//! The cluster's file system, which takes writes only with a quorum, and its locks.

use std::collections::BTreeSet;

use super::error::{Result, fail};

#[derive(Default)]
pub struct Quorum {
    pub is_lost: bool,
    /// The cluster locks that someone else holds.
    pub held: BTreeSet<String>,
}

impl Quorum {
    pub(super) fn check(&self) -> Result<()> {
        if self.is_lost { Err(fail("cluster not ready - no quorum?")) } else { Ok(()) }
    }

    /// Nothing asks for the quorum before it writes a VM's file, so the file system's own refusal comes out.
    pub(super) fn write_config(&self, host: &str, vm: u32) -> Result<()> {
        let draft = format!("/etc/pve/nodes/{host}/qemu-server/{vm}.conf.tmp.{}", std::process::id());
        if self.is_lost { Err(fail(format!("unable to open file '{draft}' - Permission denied"))) } else { Ok(()) }
    }

    /// Fails at once where Proxmox first waits for ten seconds.
    pub(super) fn lock(&self, name: &str) -> Result<()> {
        let why = match self.held.contains(name) {
            _ if self.is_lost => "no quorum!",
            true => "got lock request timeout",
            false => return Ok(()),
        };
        Err(fail(format!("cfs-lock '{name}' error: {why}")))
    }
}
