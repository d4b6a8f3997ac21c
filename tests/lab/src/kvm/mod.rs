//! Nodes for a real Proxmox.
//!
//! Proxmox runs [`stand_in`] where it would run `kvm`. That process answers QEMU's monitor, and tells the lab what its
//! command line and every later hot-plug give the guest. The lab boots a simulated node from it, which runs for as
//! long as their connection lasts.

mod agent;
mod guests;
mod image;
mod link;
mod machine;
mod monitor;
mod process;
mod tap;

pub use self::guests::serve;
pub use self::process::stand_in;

/// What the stand-in says when it fails, in QEMU's words where Proxmox reads them.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(String);

impl From<std::io::Error> for Failure {
    fn from(error: std::io::Error) -> Self {
        Self(error.to_string())
    }
}

impl From<serde_json::Error> for Failure {
    fn from(error: serde_json::Error) -> Self {
        Self(error.to_string())
    }
}

type Result<T, E = Failure> = std::result::Result<T, E>;

/// Runs one of the host's programs, and returns its output.
fn run(command: &mut std::process::Command) -> Result<Vec<u8>> {
    let output = command.output().map_err(|error| Failure(format!("{}: {error}", command.get_program().display())))?;
    match output.status.success() {
        true => Ok(output.stdout),
        false => Err(Failure(String::from_utf8_lossy(&output.stderr).trim().into())),
    }
}
