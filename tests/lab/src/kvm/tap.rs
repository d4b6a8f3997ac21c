//! The host's end of a NIC. It carries no packets, but Proxmox's own script plugs it into its bridge, or refuses to.

use std::process::Command;

use super::{Result, run};

/// A tap device, which goes when this is dropped.
pub struct Tap(String);

impl Tap {
    pub fn open(name: String, script: &str) -> Result<Self> {
        // Unlike QEMU's, these outlive a process that is killed.
        drop(Self(name.clone()));
        run(Command::new("ip").args(["tuntap", "add", &name, "mode", "tap"]))?;
        let tap = Self(name);
        run(Command::new(script).arg(&tap.0))?;
        Ok(tap)
    }
}

impl Drop for Tap {
    fn drop(&mut self) {
        let _ = run(Command::new("ip").args(["link", "delete", &self.0]));
    }
}
