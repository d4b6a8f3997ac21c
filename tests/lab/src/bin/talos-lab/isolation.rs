//! A network namespace in which every IPv4 address is local, and from which nothing leads out.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{env, io};

/// Set to the id of the process that has entered one, which an `exec` keeps.
const ENTERED: &str = "TALOS_LAB_ISOLATED";
const SET_UP: &str = r#"ip link set lo up && ip route add local 0.0.0.0/0 dev lo table local && exec "$@""#;

/// Starts this program anew in one. It returns only if it is there already, or cannot get there.
pub fn enter() -> io::Result<()> {
    let id = std::process::id().to_string();
    if env::var(ENTERED).is_ok_and(|entered| entered == id) {
        return Ok(());
    }
    let mut unshare = Command::new("unshare");
    unshare.args(["--user", "--map-root-user", "--net", "sh", "-c", SET_UP, "sh"]).arg(env::current_exe()?);
    Err(unshare.args(env::args_os().skip(1)).env(ENTERED, id).exec())
}
