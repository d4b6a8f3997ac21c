//! The stand-in as a process: how Proxmox starts it, finds it, and learns that it has ended.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::SocketAddr;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;

use parking_lot::Mutex;

use super::link::{Link, Message};
use super::machine::{Machine, options};
use super::monitor::Qemu;
use super::tap::Tap;
use super::{Failure, Result, agent, monitor};
use crate::world::TICK;

const READY: &str = "ready\n";

/// Does what QEMU of this version would do with this command line, with the lab at this address for its guest.
///
/// With `-daemonize` it runs its own program again without that flag, and returns once the guest is on.
pub fn stand_in(version: [u32; 3], lab: SocketAddr, command_line: Vec<String>) -> Result<()> {
    let has = |flag: &str| command_line.iter().any(|argument| argument == flag);
    if has("--version") {
        let [major, minor, micro] = version;
        return Ok(writeln!(std::io::stdout(), "QEMU emulator version {major}.{minor}.{micro} (talos-lab)")?);
    }
    if has("-daemonize") { daemonize() } else { run(version, lab, Machine::parse(command_line)?) }
}

fn daemonize() -> Result<()> {
    let (reader, writer) = std::io::pipe()?;
    // Proxmox takes a process for a VM's only if it has this name.
    Command::new(std::env::current_exe()?)
        .arg0("kvm")
        .args(std::env::args().skip(1).filter(|argument| argument != "-daemonize"))
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .process_group(0)
        .spawn()?;
    let (mut reader, mut said) = (BufReader::new(reader), String::new());
    reader.read_line(&mut said)?;
    if said == READY {
        return Ok(());
    }
    reader.read_to_string(&mut said)?;
    Err(Failure(said.trim_start_matches("kvm: ").trim_end().into()))
}

fn run(version: [u32; 3], lab: SocketAddr, machine: Machine) -> Result<()> {
    let vm = machine.vm_id()?;
    let mut qemu = Qemu::new(version, machine.clone(), Link::connect(lab)?);
    for mut netdev in machine.values("-netdev").map(|value| options(value, "type")) {
        if let [Some(id), Some(name), Some(script)] = ["id", "ifname", "script"].map(|key| netdev.remove(key)) {
            qemu.taps.insert(id, Tap::open(name, &script)?);
        }
    }
    // The TPM's emulator ends when this connection does.
    let _tpm = machine.socket("tpmchar").map(UnixStream::connect).transpose()?;
    qemu.report()?;

    let qemu = Arc::new(Mutex::new(qemu));
    listen(machine.socket("qmp"), &qemu, monitor::serve)?;
    listen(machine.socket("qga0"), &qemu, agent::serve)?;
    for path in machine.values("-pidfile") {
        std::fs::write(path, format!("{}\n", std::process::id()))?;
    }
    std::io::stdout().write_all(READY.as_bytes())?;

    let by_guest = loop {
        std::thread::sleep(4 * TICK);
        let mut qemu = qemu.lock();
        if qemu.has_quit || !qemu.link.send(&Message::Look).is_ok_and(|guest| guest.is_on) {
            qemu.taps.clear();
            break !qemu.has_quit;
        }
    };
    // What Proxmox's `qmeventd` does when a VM's connection to it ends. It needs a cgroup to tell which VM that was.
    if machine.socket("qmp-event").is_some() {
        let arguments = ["cleanup", &vm.to_string(), "1", if by_guest { "1" } else { "0" }];
        Command::new("/usr/sbin/qm").args(arguments).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
    }
    Ok(())
}

fn listen(
    path: Option<String>,
    qemu: &Arc<Mutex<Qemu>>,
    serve: fn(&Mutex<Qemu>, &UnixStream) -> Result<()>,
) -> Result<()> {
    let Some(path) = path else { return Ok(()) };
    let _ = std::fs::remove_file(&path);
    let (listener, qemu) = (UnixListener::bind(path)?, qemu.clone());
    // One client at a time, as in QEMU. One that goes away is nothing to report.
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(serve(&qemu, &stream))));
    Ok(())
}
